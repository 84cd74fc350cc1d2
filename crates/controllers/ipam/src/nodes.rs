//! The addresses that Nodes have and no claim holds, as after an older backup is restored.
//!
//! A pool reads the Nodes of the clusters that it serves, and notes those addresses in the write that admits a claim.
//! So no claim takes its address before it knows of them, and they stay known while a cluster does not answer.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use keelwright_api::cluster::Cluster;
use keelwright_engine::manager::Superseded;
use keelwright_engine::restore::{self, restored_at};
use keelwright_engine::{Error, Unreachable, View, Wait, state};
use keelwright_object::{ApiObject, Key};
use serde::{Deserialize, Serialize};

use crate::allocator::{Block, Layout};
use crate::arrivals::created_at;
use crate::book::Census;

pub(crate) const NODES_NOTE: &str = "node-addresses";

/// How long a claim waits for Nodes that cannot be read. Its machine may be what brings the cluster back.
pub(crate) const PATIENCE: SignedDuration = SignedDuration::from_mins(3);

/// A cluster that the pool serves.
pub(crate) struct Served {
    key: Key,
    cluster: Option<Cluster>,
    nodes: Nodes,
}

enum Nodes {
    Read(Vec<Block>),
    /// The first answer, or the first failure, is seconds away.
    Loading,
    /// The Cluster or its kubeconfig is not here.
    NoAccess,
    Unreadable,
}

impl Nodes {
    async fn read(cluster: &Key, view: &View) -> Self {
        match view.list_if_reachable(cluster).await {
            Ok(Ok(nodes)) => Self::Read(addresses(&nodes)),
            Ok(Err(Unreachable::NoKubeconfig)) => Self::NoAccess,
            Err(Error::Loading) => Self::Loading,
            Ok(Err(_)) | Err(_) => Self::Unreadable,
        }
    }
}

/// Whose claims wait for a cluster's Nodes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Waiters {
    OfCluster,
    OfPool,
}

impl Served {
    /// Never waits for the cluster.
    pub(crate) async fn observe(key: Key, view: &View) -> Result<Self, Error> {
        let (cluster, nodes) = match view.get::<Cluster>(&key.namespace, &key.name).await {
            Ok(Some(cluster)) => (Some(cluster), Nodes::read(&key, view).await),
            // One bad Cluster must not stop the pool for the others.
            Ok(None) | Err(Error::Malformed { .. }) => (None, Nodes::NoAccess),
            Err(error) => return Err(error),
        };
        Ok(Self { key, cluster, nodes })
    }

    pub(crate) fn key(&self) -> &Key {
        &self.key
    }

    pub(crate) fn takeover(&self) -> Option<Wait> {
        Superseded::of_pool_serving(self.cluster.as_ref()?)
    }

    /// A cluster's own claims wait whenever it may have Nodes that cannot be read. Other clusters' claims wait only
    /// for a first look at it, and never for one that is known not to answer.
    pub(crate) fn waiters(&self, pool: &impl ApiObject, now: Timestamp) -> Option<Waiters> {
        let is_recent =
            |time: Option<Timestamp>| time.is_some_and(|time| now.duration_since(time) < restore::TIMEOUT);
        let Some(cluster) = &self.cluster else {
            return is_recent(restored_at(pool)).then_some(Waiters::OfPool);
        };
        // A restore may have dropped the status.
        let has_just_arrived = is_recent(restored_at(cluster));
        let is_initialized = (cluster.status.as_ref())
            .is_some_and(|status| status.initialization.control_plane_initialized == Some(true));
        match self.nodes {
            Nodes::Read(_) => None,
            Nodes::Loading | Nodes::NoAccess if has_just_arrived => Some(Waiters::OfPool),
            Nodes::Loading if is_initialized && is_recent(created_at(pool)) => Some(Waiters::OfPool),
            Nodes::Loading => Some(Waiters::OfCluster),
            // A new cluster needs addresses before it can answer.
            Nodes::NoAccess | Nodes::Unreadable => {
                (is_initialized || has_just_arrived).then_some(Waiters::OfCluster)
            }
        }
    }
}

fn addresses(nodes: &[Node]) -> Vec<Block> {
    let listed = nodes.iter().filter_map(|node| node.status.as_ref()?.addresses.as_ref()).flatten();
    listed.filter_map(|entry| Block::single(&entry.address)).collect()
}

/// The pool's addresses that Nodes have and no claim holds, by the namespace and name of their Cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeAddresses(BTreeMap<String, BTreeSet<String>>);

impl NodeAddresses {
    pub(crate) fn of(pool: &impl ApiObject) -> Self {
        state::note(pool, NODES_NOTE).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    pub(crate) fn to_note(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| serde_json::json!(self).to_string())
    }

    pub(crate) fn clusters(&self) -> impl Iterator<Item = Key> {
        self.0.keys().filter_map(|key| key.split_once('/')).map(|(namespace, name)| Key::new(namespace, name))
    }

    pub(crate) fn blocks(&self) -> BTreeSet<Block> {
        self.0.values().flatten().filter_map(|text| Block::parse(text)).collect()
    }

    /// Of a cluster that cannot be read, what was last seen stays until the Cluster is gone.
    pub(crate) fn next(
        pool: &impl ApiObject,
        served: &[Served],
        layout: &Layout,
        census: &Census,
        now: Timestamp,
    ) -> Self {
        let (mut last, held) =
            (Self::of(pool), BTreeSet::from_iter(census.holders.iter().map(|(block, _)| *block)));
        let of_cluster = |served: &Served| {
            let key = served.key.to_string();
            let blocks: BTreeSet<String> = match &served.nodes {
                Nodes::Read(addresses) => {
                    let blocks = addresses.iter().filter_map(|address| layout.block_with(*address));
                    blocks.filter(|block| !held.contains(block)).map(|block| block.to_string()).collect()
                }
                _ if served.cluster.is_none() && served.waiters(pool, now).is_none() => return None,
                _ => last.0.remove(&key)?,
            };
            (!blocks.is_empty()).then_some((key, blocks))
        };
        Self(served.iter().filter_map(of_cluster).collect())
    }

    /// For the pool's Ready condition.
    pub(crate) fn remark(&self) -> Option<String> {
        let (cluster, blocks) = self.0.first_key_value()?;
        Some(format!(
            "It skips the addresses that Nodes have and no claim holds: {} in all, such as {} in Cluster {cluster}",
            self.blocks().len(),
            blocks.first()?
        ))
    }
}
