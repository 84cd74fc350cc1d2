//! What is remembered between two readings of etcd: when the next is due, and which members have fallen silent.
//!
//! An alarm can leave etcd's pods ready, so it is read at intervals while all looks well. All this is kept in
//! memory, so that nothing is written at rest. A restart costs one early reading, and starts the grace again.

use jiff::{SignedDuration, Timestamp};

use super::assessment::{Assessment, is_within_grace};
use super::membership::{Membership, is_silent};
use super::observed::{EtcdHistory, Observed, Replica};
use super::timing::after;
use super::{ControlPlanePlan, has_stacked_etcd};

const INTERVAL: SignedDuration = SignedDuration::from_mins(10);
const SILENT_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

/// The history with this reconcile's reading, if it has one. Only a healthy reading puts off the next, because the
/// reconcile that reports a problem may fail.
pub(super) fn next_history(observed: &Observed, now: Timestamp) -> Option<EtcdHistory> {
    let reading = observed.workload.as_ref().ok()?.etcd.as_ref()?;
    let is_well = |etcd: &Membership| etcd.members.iter().all(|member| etcd.problem(member).is_none());
    let silent =
        observed.replicas.iter().filter_map(Replica::node_name).filter(|node| is_silent(reading, node));
    Some(EtcdHistory {
        next: reading.as_ref().is_ok_and(is_well).then(|| after(now, INTERVAL)),
        silent_since: silent
            .map(|node| (node.to_owned(), observed.etcd_history.silent_since(node, now)))
            .collect(),
    })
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
