//! What claims and pools keep in their persisted state. The names and encodings are a released format.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use keelwright_engine::state::{Declared, Field};
use keelwright_object::Key;
use serde::{Deserialize, Serialize};

use crate::allocator::Block;

pub(crate) const OF_CLAIM: &[&dyn Declared] = &[&ADDRESS, &POOL, &ABANDONED_RESERVATIONS];
pub(crate) const OF_POOL: &[&dyn Declared] =
    &[&EXPECTED_CLAIMS, &NODE_ADDRESSES, &NODES_READ, &RESTORE_COMPLETED_AT];

/// The claim's address. It never changes once it is stored.
pub(crate) const ADDRESS: Field<Block> = Field::new("address", Block::to_string, Block::parse);
/// The pool that [`ADDRESS`] is from, as a [`PoolId`](crate::ids::PoolId) is displayed.
pub(crate) const POOL: Field<String> = Field::text("pool");
/// The UIDs of reservations that the claim will never use. While a claim has no address, only these are safe to
/// delete: a stale reconcile that still wants one fails, because storing this changed the claim's resourceVersion.
pub(crate) const ABANDONED_RESERVATIONS: Field<Vec<String>> = Field::new(
    "renounced",
    |uids| uids.join(" "),
    |text| Some(text.split_whitespace().map(Into::into).collect()),
);

pub(crate) const EXPECTED_CLAIMS: Field<ExpectedClaims> = Field::json("roll");
pub(crate) const NODE_ADDRESSES: Field<NodeAddresses> = Field::sorted_json("node-addresses");
/// The restored Clusters whose Nodes the pool has read, each as a short digest of its UID.
pub(crate) const NODES_READ: Field<BTreeSet<String>> = Field::sorted_json("nodes-read");
/// When the user last said that all of the pool's claims were restored.
pub(crate) const RESTORE_COMPLETED_AT: Field<Timestamp> = Field::seconds("complete-at");

/// The claims that a pool waits for after a restore. Every claim that has stored an address is counted or named here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ExpectedClaims {
    /// How many claims have an address.
    #[serde(rename = "held")]
    pub(crate) allocated: usize,
    /// The claims that may store an address now. They are named, because a backup does not say which of them have.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) admitted: BTreeSet<String>,
    /// The Clusters whose Nodes must be read before some claim is admitted.
    #[serde(rename = "unread", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) awaited_clusters: BTreeMap<String, WaitingClaims>,
}

/// Which claims wait for a cluster's Nodes to be read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum WaitingClaims {
    OfCluster,
    OfPool,
    /// All of the pool's, with no timeout.
    UntilRead,
}

impl WaitingClaims {
    pub(crate) fn includes_all(self) -> bool {
        self != Self::OfCluster
    }
}

/// The pool's addresses that Nodes have and no claim holds, by the namespace and name of their Cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeAddresses(pub(crate) BTreeMap<String, BTreeSet<String>>);

impl NodeAddresses {
    pub(crate) fn clusters(&self) -> impl Iterator<Item = Key> {
        self.0.keys().filter_map(|key| key.split_once('/')).map(|(namespace, name)| Key::new(namespace, name))
    }

    pub(crate) fn blocks(&self) -> BTreeSet<Block> {
        self.0.values().flatten().filter_map(|text| Block::parse(text)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expected_claims_keep_their_released_format() {
        let text = r#"{"held":1,"admitted":["IPClaim ns/a"],"unread":{"ns/c":"OfCluster","ns/d":"OfPool"}}"#;
        let expected: ExpectedClaims = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&expected).unwrap(), text);
    }
}
