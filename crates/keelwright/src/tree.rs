//! A cluster as a tree of its objects, and what it is waiting for. Nothing here does I/O.

mod build;
mod node;
mod render;
#[cfg(test)]
mod tests;

use keelwright_api::cluster::Cluster;
use keelwright_api::meta::Condition;
use keelwright_object::Key;
use serde::Serialize;

pub(crate) use self::build::{build, kinds};
pub(crate) use self::node::{Blocker, Node};
pub(crate) use self::render::{Layout, Row};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Tree {
    pub(crate) namespace: String,
    /// Whether the machines exist only in the controllers' memory.
    pub(crate) simulated: bool,
    /// Whether the cluster is available, with all the machines that its current spec asks for.
    pub(crate) settled: bool,
    /// Never empty unless the cluster is settled.
    pub(crate) waiting_for: Vec<Blocker>,
    pub(crate) cluster: Node,
}

impl Tree {
    pub(crate) fn key(&self) -> Key {
        Key::new(&self.namespace, &self.cluster.name)
    }

    /// The objects for which more waiting cannot help, by namespace and `Kind/name`.
    pub(crate) fn failures(&self) -> impl Iterator<Item = Key> {
        let failed = self.waiting_for.iter().filter(|blocker| blocker.is_final());
        failed.map(|blocker| Key::new(&self.namespace, &blocker.object))
    }

    /// The condition that asks the user to correct the Cluster or its class.
    pub(crate) fn topology_blocker(&self) -> Option<&Condition> {
        let condition = self.cluster.conditions.get(Cluster::TOPOLOGY_RECONCILED);
        condition.filter(|condition| keelwright_topology::needs_correction(&condition.reason))
    }

    /// The cluster's name within a sentence.
    pub(crate) fn title(&self) -> String {
        format!("{}{}", self.cluster.name, if self.simulated { " (simulated)" } else { "" })
    }
}
