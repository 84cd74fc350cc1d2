//! The state of one cluster.

use keelwright_api::cluster::Cluster;
use keelwright_api::meta::Condition;
use keelwright_object::Key;
use serde::Serialize;

use crate::node::{Blocker, TreeNode};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tree {
    pub namespace: String,
    /// Whether the machines exist only in the controllers' memory.
    pub simulated: bool,
    /// Whether the cluster is available, with all the machines that its current spec asks for.
    pub settled: bool,
    /// Never empty unless the cluster is settled.
    pub waiting_for: Vec<Blocker>,
    pub cluster: TreeNode,
}

impl Tree {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.cluster.name)
    }

    /// The objects for which more waiting cannot help, by namespace and `Kind/name`.
    pub fn failures(&self) -> impl Iterator<Item = Key> {
        let failed = self.waiting_for.iter().filter(|blocker| blocker.is_final());
        failed.map(|blocker| Key::new(&self.namespace, &blocker.object))
    }

    /// The condition that asks the user to correct the Cluster or its class.
    pub fn topology_blocker(&self) -> Option<&Condition> {
        let condition = self.cluster.conditions.get(Cluster::TOPOLOGY_RECONCILED);
        condition.filter(|condition| keelwright_topology::needs_correction(&condition.reason))
    }

    /// The cluster's name within a sentence.
    pub fn title(&self) -> String {
        format!("{}{}", self.cluster.name, if self.simulated { " (simulated)" } else { "" })
    }
}
