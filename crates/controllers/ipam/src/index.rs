//! An in-memory index of the allocations in all pools. It may be stale, so it only says which address to try. The
//! ledger of AddressReservations in the API server decides who gets it.
//!
//! An address counts as taken wherever it appears: in an AddressReservation, in an IPAddress, or in the persisted
//! state of a claim, paused or not.

mod entry;
mod pool_index;

use std::collections::BTreeMap;
use std::sync::Arc;

use keelwright_api::ipam::AddressReservation;
use keelwright_engine::{Error, Index, View};
use keelwright_object::{Object, Resource};

pub(crate) use self::entry::{CLUSTER_ANNOTATION, IndexEntry, Record};
pub(crate) use self::pool_index::{ClaimPhase, PoolConfig, PoolIndex, PoolSummary};
use crate::ids::{ClaimApi, ClaimId, PoolId, PoolKind};
use crate::state::{EXPECTED_CLAIMS, NODE_ADDRESSES};

/// A part of the index that a reconcile can watch. The parts are small, so that serving one claim wakes no other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum WatchKey {
    /// The records of one claim.
    Claim(ClaimId),
    /// Whether its pool has admitted this claim.
    Admitted(String),
    PoolConfig(PoolId),
    /// What only claims without an address depend on: restored and foreign claims, and what is known of Nodes.
    NewClaimInputs(PoolId),
    /// An address may have become free.
    AddressReleased(PoolId),
    /// The records of all the pool's claims.
    AllClaims(PoolId),
}

#[derive(Default)]
struct AllocationIndex {
    pools: BTreeMap<PoolId, PoolIndex>,
    empty: PoolIndex,
}

/// Reads one pool's part of the index. A change to one of `watched` triggers another reconcile.
pub(crate) fn read<T>(
    view: &View,
    pool: &PoolId,
    watched: &[WatchKey],
    read: impl FnOnce(&PoolIndex) -> T,
) -> Result<T, Error> {
    view.read_index(watched, |index: &AllocationIndex| read(index.pools.get(pool).unwrap_or(&index.empty)))
}

impl Index for AllocationIndex {
    type Topic = WatchKey;

    fn kinds() -> Vec<Resource> {
        let mut kinds = Vec::from(PoolKind::ALL.map(PoolKind::resource));
        for api in [ClaimApi::InCluster, ClaimApi::Metal3] {
            kinds.extend([api.claim_kind(), api.address_kind()]);
        }
        kinds.push(Resource::of::<AddressReservation>());
        kinds
    }

    fn replace(&mut self, old: Option<&Object>, new: Option<&Object>) -> Vec<WatchKey> {
        match old.or(new).and_then(PoolId::of) {
            Some(pool) => self.replace_pool(pool, new),
            None => self.replace_entry(old.and_then(IndexEntry::of), new.and_then(IndexEntry::of)),
        }
    }
}

impl AllocationIndex {
    fn replace_pool(&mut self, id: PoolId, pool: Option<&Object>) -> Vec<WatchKey> {
        let config = pool.map(|pool| Arc::new(PoolConfig::of(id.kind, pool)));
        let expected = pool.and_then(|pool| EXPECTED_CLAIMS.of(pool)).unwrap_or_default();
        let node_addresses = pool.and_then(|pool| NODE_ADDRESSES.of(pool)).unwrap_or_default().blocks();
        self.edit(&id, |index| {
            let admissions = index.expected.admitted.symmetric_difference(&expected.admitted);
            let mut changed: Vec<_> = admissions.cloned().map(WatchKey::Admitted).collect();
            if index.config != config {
                changed.push(WatchKey::PoolConfig(id.clone()));
            }
            if index.node_addresses != node_addresses
                || index.expected.awaited_clusters != expected.awaited_clusters
            {
                changed.push(WatchKey::NewClaimInputs(id.clone()));
            }
            index.config = config;
            index.expected = expected;
            index.node_addresses = node_addresses;
            changed
        })
    }

    fn replace_entry(&mut self, old: Option<IndexEntry>, new: Option<IndexEntry>) -> Vec<WatchKey> {
        let mut changed = Vec::new();
        if old == new {
            return changed;
        }
        if let Some(IndexEntry { pool, claim, record }) = &new {
            self.edit(pool, |index| index.add(claim, record));
        }
        if let Some(IndexEntry { pool, claim, record }) = &old {
            self.edit(pool, |index| index.remove(claim, record));
            if record.taken().is_some() {
                changed.push(WatchKey::AddressReleased(pool.clone()));
            }
        }
        for IndexEntry { pool, claim, .. } in old.into_iter().chain(new) {
            if self.edit(&pool, |index| index.update_address_unknown(&claim) | index.update_restored(&claim))
            {
                changed.push(WatchKey::NewClaimInputs(pool.clone()));
            }
            changed.extend([WatchKey::Claim(claim), WatchKey::AllClaims(pool)]);
        }
        changed
    }

    fn edit<T>(&mut self, pool: &PoolId, edit: impl FnOnce(&mut PoolIndex) -> T) -> T {
        let index = self.pools.entry(pool.clone()).or_default();
        let answer = edit(index);
        if index.is_empty() {
            self.pools.remove(pool);
        }
        answer
    }
}
