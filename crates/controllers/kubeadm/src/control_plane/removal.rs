//! How a deleted Machine leaves: its etcd member goes while the host still runs, and then its hook.
//!
//! Nothing is remembered between reconciles. Each step follows from live membership, so a crash loses nothing.

use keelwright_api::annotations::{KCP_CLEANUP_HOOK, PRE_TERMINATE_HOOK_PREFIX};
use keelwright_api::cluster::Machine;
use keelwright_api::condition_types::DELETING;
use keelwright_api::replicas;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::Wait;
use keelwright_etcd::Member;
use keelwright_object::ApiObject;

use super::assessment::{AssessedReplica, Assessment};
use super::membership::{self, Change, Membership};
use super::{Action, ControlPlanePlan, health, machines};
use crate::reasons;

/// Takes one step for one of the Machines that are being deleted.
pub(super) fn advance(plan: &mut ControlPlanePlan, assessment: &Assessment) -> Result<(), Wait> {
    let leaving: Vec<_> = assessment.replicas.iter().filter(|replica| !replica.is_staying()).collect();
    if let Some(released) = leaving.iter().find(|replica| !is_held(replica.machine())) {
        return match late_member(assessment, released) {
            Some(change) => change_etcd(plan, assessment, change),
            None => Err(still_deleting(released)),
        };
    }
    // One that has left etcd finishes first. One that cannot leave yet must not hold up another, which may
    // be just what it waits for.
    let next = leaving.into_iter().map(|replica| (replica, next_change(assessment, replica)));
    let furthest = next.min_by_key(|(_, change)| (change.is_err(), matches!(change, Ok(Some(_)))));
    let Some((replica, change)) = furthest else { return Ok(()) };
    match change? {
        Some(change) => change_etcd(plan, assessment, change),
        None => {
            machines::release(plan, replica.machine());
            Err(still_deleting(replica))
        }
    }
}

/// A host that was still joining when it was let go can add a member until it stops.
fn late_member(assessment: &Assessment, released: &AssessedReplica) -> Option<Change> {
    let membership = assessment.etcd_reading()?.as_ref().ok()?;
    retire(assessment, membership, member_of(assessment, released, membership).ok()??).ok()
}

/// Whether the next step for a deleted Machine may follow from a change in etcd, which wakes nobody.
pub(super) fn depends_on_etcd(replica: &AssessedReplica) -> bool {
    if is_held(replica.machine()) {
        waits_only_for_us(replica.machine())
    } else {
        !replica.is_staying() && replica.is_joining()
    }
}

pub(super) fn is_held(machine: &Machine) -> bool {
    machine.annotation(KCP_CLEANUP_HOOK).is_some()
}

/// The drain and the other hooks may need the node's API server, and that needs the node's etcd member.
fn waits_only_for_us(machine: &Machine) -> bool {
    let mut annotations = machine.metadata.annotations.iter().flatten().map(|(name, _)| name);
    machine.is_deleting()
        && replicas::condition(machine, DELETING)
            .is_some_and(|phase| phase.reason == "WaitingForPreTerminateHook")
        && !annotations.any(|name| name.starts_with(PRE_TERMINATE_HOOK_PREFIX) && name != KCP_CLEANUP_HOOK)
}

fn still_deleting(replica: &AssessedReplica) -> Wait {
    Wait::new(reasons::WAITING_FOR_MACHINE_DELETION, format!("Machine {} is being deleted", replica.name()))
}

/// `None` once the Machine may go.
fn next_change(assessment: &Assessment, leaving: &AssessedReplica) -> Result<Option<Change>, Wait> {
    if !waits_only_for_us(leaving.machine()) {
        return Err(still_deleting(leaving));
    }
    if assessment.is_unfinished_start() {
        return Ok(None);
    }
    safe_change(assessment, leaving).map_err(|wait| {
        let message = format!("Machine {} cannot leave yet. {}", leaving.name(), wait.message);
        // Forcing is suggested only if etcd cannot be read. After any other refusal it is known to do harm.
        if assessment.membership().is_ok() {
            return Wait::new(wait.reason, message);
        }
        let message = format!(
            "{message}. To force it out, remove its annotation {KCP_CLEANUP_HOOK}. That skips the removal of \
             its etcd member, and can destroy the cluster"
        );
        Wait::new(wait.reason, message)
    })
}

/// Whether a deleted Machine stays until something changes about the others.
pub(super) fn is_stuck(assessment: &Assessment, leaving: &AssessedReplica) -> bool {
    is_held(leaving.machine()) && safe_change(assessment, leaving).is_err()
}

/// The next change to etcd that lets this Machine go, if the cluster can do without it.
pub(super) fn safe_change(
    assessment: &Assessment,
    leaving: &AssessedReplica,
) -> Result<Option<Change>, Wait> {
    let membership = assessment.membership()?;
    let mut others = assessment.replicas.iter().filter(|other| other.name() != leaving.name());
    if !others.clone().any(|other| other.has(health::API_SERVER_POD)) {
        return Err(Wait::new(
            reasons::WAITING_FOR_HEALTHY_MACHINES,
            "No other Machine runs a healthy API server",
        ));
    }
    // Nothing would be left to fall back on if the last successor turned out to be broken. A Machine that has left
    // etcd is no fallback.
    if let [successor] = others.clone().collect::<Vec<_>>()[..]
        && successor.is_newer_than(leaving)
        && leaving.has(health::API_SERVER_POD)
        && membership.is_none_or(|membership| leaving.member(membership).is_some())
    {
        successor.require_ready()?;
    }
    let Some(membership) = membership else { return Ok(None) };
    let Some(member) = member_of(assessment, leaving, membership)? else { return Ok(None) };

    let lacks_a_vote = |other: &&AssessedReplica| {
        other.is_staying() && other.member(membership).is_none_or(|own| own.is_learner)
    };
    // A healthy member stays until the joining Machine votes. A broken one goes now, since it may be what
    // blocks the join.
    if membership.problem(member).is_none()
        && let Some(joining) = others.find(lacks_a_vote)
    {
        let message = format!("Machine {} does not vote in etcd yet", joining.name());
        return Err(Wait::new(reasons::WAITING_FOR_ETCD, message));
    }
    retire(assessment, membership, member).map(Some)
}

fn member_of<'a>(
    assessment: &Assessment<'a>,
    leaving: &AssessedReplica,
    membership: &'a Membership,
) -> Result<Option<&'a Member>, Wait> {
    if !leaving.is_joining() {
        return Ok(leaving.member(membership));
    }
    // A join can add a member and then fail before there is a Node to know it by.
    let Some(unclaimed) = assessment.unclaimed(membership).next() else { return Ok(None) };
    match assessment.staying_beside(leaving).find(|other| other.member(membership).is_none()) {
        None => Ok(Some(unclaimed)),
        Some(other) => {
            let member = membership::label(unclaimed);
            Err(Wait::new(
                reasons::WAITING_FOR_ETCD,
                format!("etcd member {member} may be its own or that of Machine {}", other.name()),
            ))
        }
    }
}

/// Removes a member that outlived its Machine. Says whether there was one.
pub(super) fn remove_leftover_member(
    plan: &mut ControlPlanePlan,
    assessment: &Assessment,
) -> Result<bool, Wait> {
    let (Some(Ok(membership)), Ok(workload)) = (assessment.etcd_reading(), &assessment.observed.workload)
    else {
        return Ok(false);
    };
    // While some Machine lacks its member, an unclaimed one may be just that.
    let all_have_members = assessment.replicas.iter().all(|replica| replica.member(membership).is_some());
    if !all_have_members {
        return Ok(false);
    }
    let Some(leftover) = assessment.unclaimed(membership).next() else {
        return Ok(false);
    };
    if workload.member_nodes.contains(&leftover.name) {
        let name = &leftover.name;
        let message =
            format!("etcd member {name} belongs to no Machine. Restore its Machine, or delete Node {name}");
        return Err(Wait::new(reasons::UNKNOWN_ETCD_MEMBER, message));
    }
    change_etcd(plan, assessment, retire(assessment, membership, leftover)?).map(|()| true)
}

/// Leadership goes to the Machine that is likely to stay longest, so that it moves only once.
fn retire(assessment: &Assessment, membership: &Membership, member: &Member) -> Result<Change, Wait> {
    membership.retire(member, |candidate| {
        let replica =
            assessment.replicas.iter().find(|replica| replica.member(membership) == Some(candidate))?;
        Some((replica.is_staying(), !replica.drift.is_outdated(), replica.age_rank()))
    })
}

fn change_etcd(plan: &mut ControlPlanePlan, assessment: &Assessment, change: Change) -> Result<(), Wait> {
    let authority = assessment.observed.key_pairs.key_pair(Purpose::Etcd, assessment.cluster)?;
    plan.act(Action::ChangeEtcd { change, authority });
    Ok(())
}
