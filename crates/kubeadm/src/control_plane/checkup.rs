//! Reading etcd at intervals while all looks well, because an alarm can leave its pods ready.
//!
//! The times are kept in memory, so that nothing is written at rest. A restart costs one early reading.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use jiff::{SignedDuration, Timestamp};

use super::observed::Observed;
use super::survey::Survey;
use super::{ControlPlanePlan, has_stacked_etcd};

const INTERVAL: SignedDuration = SignedDuration::from_mins(10);

/// When each control plane's etcd is read next, by UID.
#[derive(Default)]
pub(super) struct Checkups(Mutex<BTreeMap<String, Timestamp>>);

impl Checkups {
    pub(super) fn next(&self, uid: &str) -> Option<Timestamp> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(uid).copied()
    }

    /// Only good news puts off the next reading: the pass that reports bad news may fail.
    pub(super) fn record(&self, uid: &str, observed: &Observed, now: Timestamp) {
        let Some(reading) = observed.workload.as_ref().ok().and_then(|state| state.etcd.as_ref()) else {
            return;
        };
        let mut times = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Dropping what is overdue also forgets the control planes that are gone.
        times.retain(|other, due| other != uid && *due > now);
        if reading.as_ref().is_ok_and(|etcd| etcd.members.iter().all(|member| etcd.problem(member).is_none()))
        {
            times.insert(uid.to_owned(), after(now));
        }
    }
}

fn after(reading: Timestamp) -> Timestamp {
    reading.saturating_add(INTERVAL).unwrap_or(Timestamp::MAX)
}

pub(super) fn schedule(plan: &mut ControlPlanePlan, survey: &Survey) {
    let next = survey.etcd_reading().map(|_| after(survey.now)).or(survey.observed.next_checkup);
    if let Some(due) = next.filter(|due| *due > survey.now && has_stacked_etcd(survey.control_plane)) {
        plan.recheck_at(due);
    }
}
