//! What must be known before a control plane deletes one of its Machines unasked.
//!
//! A Machine that works goes only once its replacement is Ready. One that does not goes only once that has lasted.

use crate::reasons;
use jiff::{SignedDuration, Timestamp};
use keelwright_api::meta::Condition;
use keelwright_api::replicas;
use keelwright_engine::Wait;

use super::ControlPlanePlan;
use super::survey::{Assessed, INFRASTRUCTURE_READY, READY, Survey};
use crate::blocker;

/// Longer than a reboot. Kubernetes gives the pods of an unreachable Node as long.
const LASTING: SignedDuration = SignedDuration::from_mins(5);
/// A host that is stopped while it joins can leave a dead voter behind, which may cost the quorum.
const JOIN_PATIENCE: SignedDuration = SignedDuration::from_mins(1);

/// Whether the rest of the control plane can do without this Machine, as far as their health goes.
pub(super) fn require_dispensable(survey: &Survey, chosen: &Assessed) -> Result<(), Wait> {
    if chosen.is_joining() {
        return require_stalled_join(survey, chosen, JOIN_PATIENCE);
    }
    if has_failed(survey, chosen) {
        // A dead member keeps a newcomer out of etcd, so it cannot wait for that one for ever.
        let mut joining = survey.staying_beside(chosen).filter(|other| other.is_joining());
        return joining.try_for_each(|other| require_stalled_join(survey, other, LASTING));
    }
    require_ready_replacements(survey, chosen)?;
    survey.staying_beside(chosen).try_for_each(Assessed::require_health)
}

/// A Machine that is not Ready itself need not wait for older ones, which did not come to replace it.
pub(super) fn require_ready_replacements(survey: &Survey, leaving: &Assessed) -> Result<(), Wait> {
    let counts = |other: &&Assessed| leaving.is_ready() || other.is_newer_than(leaving);
    survey.staying_beside(leaving).filter(counts).try_for_each(Assessed::require_ready)
}

/// Whether one of its control plane components has been down for long.
pub(super) fn has_failed(survey: &Survey, replica: &Assessed) -> bool {
    down_since(survey, replica).is_some_and(|since| after(since, LASTING) <= survey.now)
}

/// Whether the provider has said for long that the host of a Machine without a Node is not ready.
pub(super) fn has_failed_to_start(survey: &Survey, replica: &Assessed) -> bool {
    without_host_since(replica).is_some_and(|since| after(since, LASTING) <= survey.now)
}

pub(super) fn has_stayed_unready(survey: &Survey, replica: &Assessed) -> bool {
    unready_since(survey, replica).is_some_and(|since| after(since, LASTING) <= survey.now)
}

/// Asks for a pass whenever one of the verdicts above would change by time alone.
pub(super) fn schedule(plan: &mut ControlPlanePlan, survey: &Survey) {
    for replica in survey.replicas.iter().filter(|replica| replica.is_staying()) {
        let troubles =
            [down_since(survey, replica), unready_since(survey, replica), without_host_since(replica)]
                .into_iter()
                .flatten();
        let join = replica.is_joining().then(|| after(last_progress(survey, replica), JOIN_PATIENCE));
        for due in troubles.map(|since| after(since, LASTING)).chain(join).filter(|due| *due > survey.now) {
            plan.recheck_at(due);
        }
    }
}

fn require_stalled_join(survey: &Survey, joining: &Assessed, patience: SignedDuration) -> Result<(), Wait> {
    if after(last_progress(survey, joining), patience) <= survey.now {
        return Ok(());
    }
    Err(blocker(reasons::WAITING_FOR_JOIN, format!("Machine {} may still be joining", joining.name())))
}

/// A restore starts this clock again, as it does those of the conditions.
fn last_progress(survey: &Survey, joining: &Assessed) -> Timestamp {
    let machine = joining.machine();
    let steps =
        ["BootstrapConfigReady", INFRASTRUCTURE_READY].map(|type_| replicas::condition(machine, type_));
    let done = steps.into_iter().flatten().filter(|step| step.is_true()).filter_map(transition);
    let made = machine.metadata.creation_timestamp.as_ref().map(|time| time.0);
    while_connected(survey, done.chain(made).max())
}

fn down_since(survey: &Survey, replica: &Assessed) -> Option<Timestamp> {
    if replica.is_joining() {
        return Some(last_progress(survey, replica));
    }
    let problems = replica.health.iter().filter(|condition| !condition.is_true());
    problems.map(|problem| reported_since(survey, replica, &problem.type_)).min()
}

fn without_host_since(replica: &Assessed) -> Option<Timestamp> {
    let host = replicas::condition(replica.machine(), INFRASTRUCTURE_READY)?;
    if host.is_false() && replica.is_joining() { transition(host) } else { None }
}

fn unready_since(survey: &Survey, replica: &Assessed) -> Option<Timestamp> {
    (!replica.is_ready()).then(|| reported_since(survey, replica, READY))
}

/// Since when the Machine's status has said that this condition is not true. What it does not say yet began now.
fn reported_since(survey: &Survey, replica: &Assessed, type_: &str) -> Timestamp {
    let reported = replicas::condition(replica.machine(), type_).filter(|reported| !reported.is_true());
    while_connected(survey, reported.and_then(transition))
}

/// Time without a connection to the cluster says nothing about a Machine.
fn while_connected(survey: &Survey, since: Option<Timestamp>) -> Timestamp {
    let probe =
        survey.cluster.status.as_ref().and_then(|status| status.conditions.get("RemoteConnectionProbe"));
    match since {
        Some(since) if probe.is_none_or(Condition::is_true) => {
            since.max(probe.and_then(transition).unwrap_or(since))
        }
        _ => survey.now,
    }
}

fn transition(condition: &Condition) -> Option<Timestamp> {
    condition.last_transition_time.as_ref().map(|time| time.0)
}

fn after(since: Timestamp, span: SignedDuration) -> Timestamp {
    since.saturating_add(span).unwrap_or(Timestamp::MAX)
}
