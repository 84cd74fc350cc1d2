//! One pool's part of the index.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use keelwright_engine::reasons::MANAGED_ELSEWHERE;
use keelwright_engine::restore;
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_object::{ApiObject, Key, Object};
use serde_json::json;

use super::entry::Record;
use crate::allocator::{AllocatedBlocks, Block, Layout, SpecError};
use crate::ids::{ClaimId, PoolKind};
use crate::restore::accounted_until;
use crate::state::{EXPECTED_CLAIMS, ExpectedClaims};

/// What claims depend on in a pool. It stays the same while the pool's expected claims and usage change.
#[derive(Debug, PartialEq)]
pub(crate) struct PoolConfig {
    /// Enough of the pool to refer to it and to tell whether it is paused.
    pub(crate) pool: Object,
    pub(crate) layout: Result<Layout, SpecError>,
    /// It takes new claims: none is still to be restored, and no other management cluster has taken it over.
    pub(crate) is_open: bool,
    /// See [`accounted_until`].
    pub(crate) accounted_until: Timestamp,
}

impl PoolConfig {
    pub(super) fn of(kind: PoolKind, pool: &Object) -> Self {
        let spec = &pool.body["spec"];
        let body = json!({ "spec": { "clusterName": spec["clusterName"] } });
        let mut stub = Object { resource: pool.resource(), metadata: pool.metadata.clone(), body };
        stub.metadata.resource_version = None;
        stub.remove_annotation(STATE_ANNOTATION);
        let mut conditions = pool.body["status"]["conditions"].as_array().into_iter().flatten();
        let is_managed_elsewhere = conditions.any(|condition| condition["reason"] == MANAGED_ELSEWHERE);
        Self {
            pool: stub,
            layout: kind.layout(spec),
            is_open: EXPECTED_CLAIMS.of(pool).is_some()
                && !restore::is_pending(pool)
                && !is_managed_elsewhere,
            accounted_until: accounted_until(pool),
        }
    }
}

/// How far a claim that is not being deleted has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClaimPhase {
    Pending,
    /// It came from another controller without its IPAddress, so any address may be its.
    AddressUnknown,
    Reserved,
    Allocated,
}

/// All claims of a pool, for the pool's own reconcile.
#[derive(Debug, Default)]
pub(crate) struct PoolSummary {
    pub(crate) phases: BTreeMap<ClaimId, ClaimPhase>,
    /// Also those whose claim is being deleted, or is not restored yet.
    pub(crate) holders: BTreeSet<(Block, ClaimId)>,
    /// The Clusters of the claims.
    pub(crate) clusters: BTreeSet<Key>,
    /// The claims in the phase [`ClaimPhase::Reserved`].
    pub(crate) reserved: BTreeMap<ClaimId, ReservedClaim>,
}

#[derive(Debug)]
pub(crate) struct ReservedClaim {
    pub(crate) since: Timestamp,
    pub(crate) cluster: Option<Key>,
}

#[derive(Default)]
pub(crate) struct PoolIndex {
    pub(crate) config: Option<Arc<PoolConfig>>,
    pub(crate) expected: ExpectedClaims,
    pub(crate) allocated: AllocatedBlocks<ClaimId>,
    /// The claims in the phase [`ClaimPhase::AddressUnknown`].
    pub(crate) address_unknown: BTreeSet<ClaimId>,
    /// The claims that are foreign or were restored, and when each was created here.
    restored: BTreeMap<ClaimId, Timestamp>,
    /// The same by time, so that a claim finds the latest without visiting all.
    restored_by_time: BTreeSet<(Timestamp, ClaimId)>,
    /// What Nodes have and no claim holds.
    pub(crate) node_addresses: BTreeSet<Block>,
    records: BTreeMap<ClaimId, Vec<Record>>,
}

impl PoolIndex {
    pub(super) fn is_empty(&self) -> bool {
        self.config.is_none() && self.records.is_empty()
    }

    pub(super) fn add(&mut self, claim: &ClaimId, record: &Record) {
        if let Some(block) = record.taken() {
            self.allocated.add(block, claim.clone());
        }
        self.records.entry(claim.clone()).or_default().push(record.clone());
    }

    pub(super) fn remove(&mut self, claim: &ClaimId, record: &Record) {
        if let Some(block) = record.taken() {
            self.allocated.remove(block, claim);
        }
        let Some(records) = self.records.get_mut(claim) else { return };
        if let Some(position) = records.iter().position(|other| other == record) {
            records.remove(position);
        }
        if records.is_empty() {
            self.records.remove(claim);
        }
    }

    /// Returns whether `address_unknown` has changed.
    pub(super) fn update_address_unknown(&mut self, claim: &ClaimId) -> bool {
        if self.phase(claim) == Some(ClaimPhase::AddressUnknown) {
            self.address_unknown.insert(claim.clone())
        } else {
            self.address_unknown.remove(claim)
        }
    }

    /// Returns whether `restored` has changed. An IPAddress without its claim counts.
    pub(super) fn update_restored(&mut self, claim: &ClaimId) -> bool {
        let records = self.records(claim);
        let has_claim = records.iter().any(|record| matches!(record, Record::Claim { .. }));
        let restored_at = records.iter().find_map(|record| match record {
            Record::Claim { restored_at, .. } => *restored_at,
            Record::Address { created_at, .. } if !has_claim => *created_at,
            _ => None,
        });
        let before = match restored_at {
            Some(time) => self.restored.insert(claim.clone(), time),
            None => self.restored.remove(claim),
        };
        if let Some(time) = before {
            self.restored_by_time.remove(&(time, claim.clone()));
        }
        if let Some(time) = restored_at {
            self.restored_by_time.insert((time, claim.clone()));
        }
        before != restored_at
    }

    /// The foreign or restored claim that was created here last, and when.
    pub(crate) fn last_restored(&self) -> Option<&(Timestamp, ClaimId)> {
        self.restored_by_time.last()
    }

    pub(crate) fn records(&self, claim: &ClaimId) -> &[Record] {
        self.records.get(claim).map_or(&[], Vec::as_slice)
    }

    /// The reservations, by UID, that the claim with this UID uses or still may. One that leaves this list never
    /// returns: UIDs are not reused, a stored address is final, and so is abandoning a reservation.
    pub(crate) fn reservations(&self, claim: &ClaimId, claim_uid: &str) -> Vec<(&String, Block)> {
        let records = self.records(claim);
        let is_wanted = |reservation: &String, block: Block| {
            records.iter().any(|record| {
                let Record::Claim { uid, stored_address, abandoned, .. } = record else { return false };
                uid == claim_uid
                    && stored_address.is_none_or(|stored| stored == block)
                    && !abandoned.contains(reservation)
            })
        };
        let reservations = records.iter().filter_map(|record| match record {
            Record::Reservation { uid, claim_uid: holder, block, .. } if holder == claim_uid => {
                Some((uid, *block))
            }
            _ => None,
        });
        reservations.filter(|(uid, block)| is_wanted(uid, *block)).collect()
    }

    /// A claim with a record that takes any part of `block`, and for which `counts` is true.
    pub(crate) fn find(&self, block: Block, counts: impl Fn(&ClaimId, &Record) -> bool) -> Option<&ClaimId> {
        let has_record = |(block, claim): &(Block, &ClaimId)| {
            self.records(claim).iter().any(|record| record.taken() == Some(*block) && counts(claim, record))
        };
        self.allocated.overlapping(block).find(has_record).map(|(_, claim)| claim)
    }

    fn phase(&self, claim: &ClaimId) -> Option<ClaimPhase> {
        let records = self.records(claim);
        records.iter().find_map(|record| match record {
            Record::Claim { is_deleting: false, uid, is_foreign, .. } => {
                Some(if records.iter().any(|record| record.allocated().is_some()) {
                    ClaimPhase::Allocated
                } else if *is_foreign {
                    ClaimPhase::AddressUnknown
                } else if !self.reservations(claim, uid).is_empty() {
                    ClaimPhase::Reserved
                } else {
                    ClaimPhase::Pending
                })
            }
            _ => None,
        })
    }

    /// Visits every claim, so only the pool's rate-limited reconcile may call it, and never that of a claim.
    pub(crate) fn summary(&self) -> PoolSummary {
        let mut summary = PoolSummary::default();
        for (claim, records) in &self.records {
            let phase = self.phase(claim);
            let cluster =
                records.iter().find_map(Record::cluster).map(|name| Key::new(&claim.key.namespace, name));
            if phase == Some(ClaimPhase::Reserved) {
                let times = records.iter().filter_map(|record| match record {
                    Record::Reservation { created_at, .. } => *created_at,
                    _ => None,
                });
                if let Some(since) = times.min() {
                    summary.reserved.insert(claim.clone(), ReservedClaim { since, cluster: cluster.clone() });
                }
            }
            summary.clusters.extend(cluster);
            if let Some(phase) = phase {
                summary.phases.insert(claim.clone(), phase);
            }
            summary
                .holders
                .extend(records.iter().filter_map(|record| Some((record.allocated()?, claim.clone()))));
        }
        summary
    }
}
