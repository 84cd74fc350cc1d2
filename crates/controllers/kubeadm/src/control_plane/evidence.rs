//! What must be known before a control plane deletes one of its Machines unasked.
//!
//! A Machine that works goes only once its replacement is Ready. One that does not goes only once that has lasted.

use jiff::{SignedDuration, Timestamp};
use keelwright_api::condition_types::{BOOTSTRAP_CONFIG_READY, INFRASTRUCTURE_READY, READY};
use keelwright_api::replicas;
use keelwright_engine::Wait;

use super::ControlPlanePlan;
use super::assessment::{AssessedReplica, Assessment};
use super::timing::{after, transition, while_connected};
use crate::reasons;

/// Longer than a reboot. Kubernetes gives the pods of an unreachable Node as long.
const FAILURE_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);
/// A host that is stopped while it joins can leave a dead voter behind, which may cost the quorum.
const JOIN_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);

/// Whether the rest of the control plane can do without this Machine, as far as their health goes.
pub(super) fn require_dispensable(assessment: &Assessment, chosen: &AssessedReplica) -> Result<(), Wait> {
    if chosen.is_joining() {
        return require_stalled_join(assessment, chosen, JOIN_TIMEOUT);
    }
    if has_failed(assessment, chosen) {
        // A dead member keeps a joining Machine out of etcd, so it cannot wait for that join for ever.
        let mut joining = assessment.staying_beside(chosen).filter(|other| other.is_joining());
        return joining.try_for_each(|other| require_stalled_join(assessment, other, FAILURE_TIMEOUT));
    }
    require_ready_replacements(assessment, chosen)?;
    assessment.staying_beside(chosen).try_for_each(AssessedReplica::require_health)
}

/// A Machine that is not Ready itself need not wait for older ones, which did not come to replace it.
pub(super) fn require_ready_replacements(
    assessment: &Assessment,
    leaving: &AssessedReplica,
) -> Result<(), Wait> {
    let counts = |other: &&AssessedReplica| leaving.is_ready() || other.is_newer_than(leaving);
    assessment.staying_beside(leaving).filter(counts).try_for_each(AssessedReplica::require_ready)
}

/// Whether one of its control plane components has been down for long.
pub(super) fn has_failed(assessment: &Assessment, replica: &AssessedReplica) -> bool {
    down_since(assessment, replica).is_some_and(|since| after(since, FAILURE_TIMEOUT) <= assessment.now)
}

/// Whether the provider has said for long that the host of a Machine without a Node is not ready.
pub(super) fn has_failed_to_start(assessment: &Assessment, replica: &AssessedReplica) -> bool {
    without_host_since(replica).is_some_and(|since| after(since, FAILURE_TIMEOUT) <= assessment.now)
}

pub(super) fn has_stayed_unready(assessment: &Assessment, replica: &AssessedReplica) -> bool {
    unready_since(assessment, replica).is_some_and(|since| after(since, FAILURE_TIMEOUT) <= assessment.now)
}

/// Asks for a reconcile whenever one of the verdicts above would change by time alone.
pub(super) fn schedule(plan: &mut ControlPlanePlan, assessment: &Assessment) {
    for replica in assessment.replicas.iter().filter(|replica| replica.is_staying()) {
        let troubles = [
            down_since(assessment, replica),
            unready_since(assessment, replica),
            without_host_since(replica),
        ]
        .into_iter()
        .flatten();
        let join = replica.is_joining().then(|| after(last_progress(assessment, replica), JOIN_TIMEOUT));
        for due in troubles
            .map(|since| after(since, FAILURE_TIMEOUT))
            .chain(join)
            .filter(|due| *due > assessment.now)
        {
            plan.recheck_at(due);
        }
    }
}

fn require_stalled_join(
    assessment: &Assessment,
    joining: &AssessedReplica,
    timeout: SignedDuration,
) -> Result<(), Wait> {
    if after(last_progress(assessment, joining), timeout) <= assessment.now {
        return Ok(());
    }
    Err(Wait::new(reasons::WAITING_FOR_JOIN, format!("Machine {} may still be joining", joining.name())))
}

/// A restore starts this clock again, as it does those of the conditions.
fn last_progress(assessment: &Assessment, joining: &AssessedReplica) -> Timestamp {
    let machine = joining.machine();
    let steps =
        [BOOTSTRAP_CONFIG_READY, INFRASTRUCTURE_READY].map(|type_| replicas::condition(machine, type_));
    let done = steps.into_iter().flatten().filter(|step| step.is_true()).filter_map(transition);
    let made = machine.metadata.creation_timestamp.as_ref().map(|time| time.0);
    while_connected(assessment.cluster, done.chain(made).max(), assessment.now)
}

fn down_since(assessment: &Assessment, replica: &AssessedReplica) -> Option<Timestamp> {
    if replica.is_joining() {
        return Some(last_progress(assessment, replica));
    }
    let problems = replica.health.iter().filter(|condition| !condition.is_true());
    problems.map(|problem| reported_since(assessment, replica, &problem.type_)).min()
}

fn without_host_since(replica: &AssessedReplica) -> Option<Timestamp> {
    let host = replicas::condition(replica.machine(), INFRASTRUCTURE_READY)?;
    if host.is_false() && replica.is_joining() { transition(host) } else { None }
}

fn unready_since(assessment: &Assessment, replica: &AssessedReplica) -> Option<Timestamp> {
    (!replica.is_ready()).then(|| reported_since(assessment, replica, READY))
}

/// Since when the Machine's status has said that this condition is not true. What it does not say yet began now.
fn reported_since(assessment: &Assessment, replica: &AssessedReplica, type_: &str) -> Timestamp {
    let reported = replicas::condition(replica.machine(), type_).filter(|reported| !reported.is_true());
    while_connected(assessment.cluster, reported.and_then(transition), assessment.now)
}
