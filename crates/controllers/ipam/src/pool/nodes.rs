//! The addresses that Nodes have and no claim holds, as after an older backup is restored.
//!
//! A pool reads the Nodes of the clusters that it serves, and stores those addresses in the write that admits a claim.
//! So no claim takes its address before it knows of them, and they stay known while a cluster does not answer.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use keelwright_api::cluster::Cluster;
use keelwright_engine::manager::Superseded;
use keelwright_engine::restore::{self, restored_at};
use keelwright_engine::{Error, Plan, Unreachable, View, Wait};
use keelwright_object::{ApiObject, Key, Kind};

use crate::allocator::{Block, Layout};
use crate::index::PoolSummary;
use crate::restore::created_at;
use crate::state::{NODE_ADDRESSES, NODES_READ, NodeAddresses, RESTORE_COMPLETED_AT, WaitingClaims};

/// How long a claim waits for Nodes that cannot be read. Its machine may be what brings the cluster back.
pub(crate) const NODE_READ_TIMEOUT: SignedDuration = SignedDuration::from_mins(3);

/// A cluster that the pool serves.
pub(super) struct ServedCluster {
    key: Key,
    cluster: Option<Cluster>,
    nodes: NodeList,
}

enum NodeList {
    Read(Vec<Block>),
    /// The first answer, or the first failure, is seconds away.
    Loading,
    /// The Cluster or its kubeconfig is not here.
    NoAccess,
    Unreadable,
}

impl NodeList {
    async fn read(cluster: &Key, view: &View) -> Self {
        match view.list_if_reachable(cluster).await {
            Ok(Ok(nodes)) => Self::Read(addresses(&nodes)),
            Ok(Err(Unreachable::NoKubeconfig)) => Self::NoAccess,
            Err(Error::Loading) => Self::Loading,
            Ok(Err(_)) | Err(_) => Self::Unreadable,
        }
    }
}

impl ServedCluster {
    /// Never waits for the cluster.
    pub(super) async fn observe(key: Key, view: &View) -> Result<Self, Error> {
        let (cluster, nodes) = match view.get::<Cluster>(&key.namespace, &key.name).await {
            Ok(Some(cluster)) => (Some(cluster), NodeList::read(&key, view).await),
            // One bad Cluster must not stop the pool for the others.
            Ok(None) | Err(Error::Malformed { .. }) => (None, NodeList::NoAccess),
            Err(error) => return Err(error),
        };
        Ok(Self { key, cluster, nodes })
    }

    pub(super) fn key(&self) -> &Key {
        &self.key
    }

    pub(super) fn takeover(&self) -> Option<Wait> {
        Superseded::of_pool_serving(self.cluster.as_ref()?)
    }

    /// The Cluster's entry in [`NODES_READ`], if it was restored and its Nodes are read now or were before.
    pub(super) fn read_since_restore(&self, before: &BTreeSet<String>) -> Option<String> {
        let cluster = self.cluster.as_ref().filter(|cluster| restore::was_restored(*cluster))?;
        let digest = format!("{:.12}", keelwright_pki::sha256_hex(cluster.uid()));
        (matches!(self.nodes, NodeList::Read(_)) || before.contains(&digest)).then_some(digest)
    }

    /// A restored cluster may have machines that its backup lacks, and only its Nodes or the user can tell.
    pub(super) fn may_have_unknown_nodes<P: Kind>(&self, plan: &Plan<P>) -> bool {
        let Some(restored) = self.cluster.as_ref().and_then(restored_at) else { return false };
        let is_overridden = plan.state(&RESTORE_COMPLETED_AT).is_some_and(|completed| completed >= restored);
        self.is_initialized()
            && !is_overridden
            && self.read_since_restore(&plan.state(&NODES_READ).unwrap_or_default()).is_none()
    }

    fn is_initialized(&self) -> bool {
        let status = self.cluster.as_ref().and_then(|cluster| cluster.status.as_ref());
        status.is_some_and(|status| status.initialization.control_plane_initialized == Some(true))
    }

    /// A cluster's own claims wait whenever it may have Nodes that cannot be read. Other clusters' claims wait only
    /// for the first attempt to read them, so a cluster that is known to be unreachable delays no other.
    pub(super) fn waiting_claims(&self, pool: &impl ApiObject, now: Timestamp) -> Option<WaitingClaims> {
        let is_recent =
            |time: Option<Timestamp>| time.and_then(|time| restore::deadline(time, now)).is_some();
        let Some(cluster) = &self.cluster else {
            return is_recent(restored_at(pool)).then_some(WaitingClaims::OfPool);
        };
        // A restore may have dropped the status.
        let was_just_restored = is_recent(restored_at(cluster));
        let is_initialized = self.is_initialized();
        match self.nodes {
            NodeList::Read(_) => None,
            NodeList::Loading | NodeList::NoAccess if was_just_restored => Some(WaitingClaims::OfPool),
            NodeList::Loading if is_initialized && is_recent(created_at(pool)) => Some(WaitingClaims::OfPool),
            NodeList::Loading => Some(WaitingClaims::OfCluster),
            // A new cluster needs addresses before it can answer.
            NodeList::NoAccess | NodeList::Unreadable => {
                (is_initialized || was_just_restored).then_some(WaitingClaims::OfCluster)
            }
        }
    }
}

fn addresses(nodes: &[Node]) -> Vec<Block> {
    let listed = nodes.iter().filter_map(|node| node.status.as_ref()?.addresses.as_ref()).flatten();
    listed.filter_map(|entry| Block::single(&entry.address)).collect()
}

impl NodeAddresses {
    /// Of a cluster that cannot be read, what was last seen stays until the Cluster is gone.
    pub(super) fn next(
        pool: &impl ApiObject,
        served: &[ServedCluster],
        layout: &Layout,
        summary: &PoolSummary,
        now: Timestamp,
    ) -> Self {
        let mut last = NODE_ADDRESSES.of(pool).unwrap_or_default();
        let held: BTreeSet<Block> = summary.holders.iter().map(|(block, _)| *block).collect();
        let of_cluster = |served: &ServedCluster| {
            let key = served.key.to_string();
            let blocks: BTreeSet<String> = match &served.nodes {
                NodeList::Read(addresses) => {
                    let blocks = addresses.iter().filter_map(|address| layout.block_with(*address));
                    blocks.filter(|block| !held.contains(block)).map(|block| block.to_string()).collect()
                }
                _ if served.cluster.is_none() && served.waiting_claims(pool, now).is_none() => return None,
                _ => last.0.remove(&key)?,
            };
            (!blocks.is_empty()).then_some((key, blocks))
        };
        Self(served.iter().filter_map(of_cluster).collect())
    }

    /// For the pool's Ready condition.
    pub(super) fn message(&self) -> Option<String> {
        let (cluster, blocks) = self.0.first_key_value()?;
        Some(format!(
            "It skips the addresses that Nodes have and no claim holds: {} in all, such as {} in Cluster {cluster}",
            self.blocks().len(),
            blocks.first()?
        ))
    }
}
