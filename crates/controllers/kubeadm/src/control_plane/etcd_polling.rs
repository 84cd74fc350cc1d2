//! What is remembered between two readings of etcd: when the next is due, and which members have fallen silent.
//!
//! An alarm can leave etcd's pods ready, so it is read at intervals while all looks well. All this is kept in
//! memory, so that nothing is written at rest. A restart costs one early reading, and starts the grace again.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::{SignedDuration, Timestamp};
use keelwright_object::Key;

use super::assessment::{Assessment, is_within_grace};
use super::membership::{Membership, is_silent};
use super::observed::{EtcdHistory, Observed, Replica};
use super::timing::after;
use super::{ControlPlanePlan, has_stacked_etcd};

const INTERVAL: SignedDuration = SignedDuration::from_mins(10);
const SILENT_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

/// For each control plane.
#[derive(Default)]
pub(super) struct EtcdHistories(Mutex<BTreeMap<Key, EtcdHistory>>);

impl EtcdHistories {
    pub(super) fn get(&self, key: &Key) -> EtcdHistory {
        self.lock().get(key).cloned().unwrap_or_default()
    }

    /// Only a healthy reading puts off the next one, because the reconcile that reports a problem may fail.
    pub(super) fn record(&self, key: Key, observed: &Observed, now: Timestamp) {
        let Some(reading) = observed.workload.as_ref().ok().and_then(|state| state.etcd.as_ref()) else {
            return;
        };
        let is_well = |etcd: &Membership| etcd.members.iter().all(|member| etcd.problem(member).is_none());
        let silent =
            observed.replicas.iter().filter_map(Replica::node_name).filter(|node| is_silent(reading, node));
        let etcd_history = EtcdHistory {
            next: reading.as_ref().is_ok_and(is_well).then(|| after(now, INTERVAL)),
            silent_since: silent
                .map(|node| (node.to_owned(), observed.etcd_history.silent_since(node, now)))
                .collect(),
        };
        self.lock().insert(key, etcd_history);
    }

    pub(super) fn forget(&self, key: &Key) {
        self.lock().remove(key);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Key, EtcdHistory>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn schedule(plan: &mut ControlPlanePlan, assessment: &Assessment) {
    let is_undecided = assessment.replicas.iter().any(|replica| is_within_grace(assessment, replica));
    let interval = if is_undecided { SILENT_INTERVAL } else { INTERVAL };
    let next = assessment
        .etcd_reading()
        .map(|_| after(assessment.now, interval))
        .or(assessment.observed.etcd_history.next);
    if let Some(due) = next.filter(|due| *due > assessment.now && has_stacked_etcd(assessment.control_plane))
    {
        plan.recheck_at(due);
    }
}
