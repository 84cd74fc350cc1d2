//! What is remembered between two readings of etcd: when the next is due, and which members have fallen silent.
//!
//! An alarm can leave etcd's pods ready, so it is read at intervals while all looks well. All this is kept in
//! memory, so that nothing is written at rest. A restart costs one early reading, and starts the grace again.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::{SignedDuration, Timestamp};
use keelwright_api::replicas;
use keelwright_engine::OUTAGE_GRACE;
use keelwright_object::Key;

use super::membership::Membership;
use super::observed::{Observed, Replica};
use super::survey::{Assessed, Survey};
use super::{ControlPlanePlan, has_stacked_etcd, health};

const INTERVAL: SignedDuration = SignedDuration::from_mins(10);
const SILENT_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Default)]
pub(super) struct Checkup {
    /// Until when etcd's last answer stands, if that was a good one.
    pub(super) next: Option<Timestamp>,
    /// By Node: the first of the readings in a row that its member has not answered.
    silent_since: BTreeMap<String, Timestamp>,
}

/// For each control plane.
#[derive(Default)]
pub(super) struct Checkups(Mutex<BTreeMap<Key, Checkup>>);

impl Checkups {
    pub(super) fn get(&self, key: &Key) -> Checkup {
        self.lock().get(key).cloned().unwrap_or_default()
    }

    /// Only good news puts off the next reading: the pass that reports bad news may fail.
    pub(super) fn record(&self, key: Key, observed: &Observed, now: Timestamp) {
        let Some(reading) = observed.workload.as_ref().ok().and_then(|state| state.etcd.as_ref()) else {
            return;
        };
        let is_well = |etcd: &Membership| etcd.members.iter().all(|member| etcd.problem(member).is_none());
        let silent =
            observed.replicas.iter().filter_map(Replica::node_name).filter(|node| is_silent(reading, node));
        let checkup = Checkup {
            next: reading.as_ref().is_ok_and(is_well).then(|| after(now, INTERVAL)),
            silent_since: silent
                .map(|node| (node.to_owned(), observed.checkup.silent_since(node, now)))
                .collect(),
        };
        self.lock().insert(key, checkup);
    }

    pub(super) fn forget(&self, key: &Key) {
        self.lock().remove(key);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Key, Checkup>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Checkup {
    fn silent_since(&self, node: &str, now: Timestamp) -> Timestamp {
        self.silent_since.get(node).copied().unwrap_or(now)
    }
}

fn is_silent(reading: &Result<Membership, String>, node: &str) -> bool {
    reading
        .as_ref()
        .map_or(true, |etcd| etcd.named(node).is_some_and(|member| !etcd.responsive.contains(&member.id)))
}

/// Whether a healthy member has only just stopped answering. That holds changes up, and shows in no condition.
pub(super) fn is_within_grace(survey: &Survey, replica: &Assessed) -> bool {
    let (Some(reading), Some(node)) = (survey.etcd_reading(), replica.replica.node_name()) else {
        return false;
    };
    is_silent(reading, node)
        && replica.has(health::ETCD_POD)
        && replicas::is_true(replica.machine(), health::ETCD_MEMBER)
        && survey.now < after(survey.observed.checkup.silent_since(node, survey.now), OUTAGE_GRACE)
}

fn after(reading: Timestamp, span: SignedDuration) -> Timestamp {
    reading.saturating_add(span).unwrap_or(Timestamp::MAX)
}

pub(super) fn schedule(plan: &mut ControlPlanePlan, survey: &Survey) {
    let is_undecided = survey.replicas.iter().any(|replica| is_within_grace(survey, replica));
    let interval = if is_undecided { SILENT_INTERVAL } else { INTERVAL };
    let next = survey.etcd_reading().map(|_| after(survey.now, interval)).or(survey.observed.checkup.next);
    if let Some(due) = next.filter(|due| *due > survey.now && has_stacked_etcd(survey.control_plane)) {
        plan.recheck_at(due);
    }
}
