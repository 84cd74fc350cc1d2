//! How a deleted Machine leaves: its etcd member goes while the host still runs, and then its hook.
//!
//! Nothing is remembered between passes. Each step follows from live membership, so a crash loses nothing.

use crate::reasons;
use keelwright_api::annotations::{KCP_CLEANUP_HOOK, PRE_TERMINATE_HOOK_PREFIX};
use keelwright_api::cluster::Machine;
use keelwright_api::replicas;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::Wait;
use keelwright_etcd::Member;
use keelwright_object::ApiObject;

use super::membership::{self, Change, Membership};
use super::survey::{Assessed, Survey};
use super::{Action, ControlPlanePlan, health, machines};
use crate::blocker;

/// Takes one step for one of the Machines that are being deleted.
pub(super) fn advance(plan: &mut ControlPlanePlan, survey: &Survey) -> Result<(), Wait> {
    let leaving = Vec::from_iter(survey.replicas.iter().filter(|replica| !replica.is_staying()));
    if let Some(released) = leaving.iter().find(|replica| !is_held(replica.machine())) {
        return match late_member(survey, released) {
            Some(change) => change_etcd(plan, survey, change),
            None => Err(still_deleting(released)),
        };
    }
    // One that has left etcd finishes first. One that cannot leave yet must not hold up another, which may
    // be just what it waits for.
    let next = leaving.into_iter().map(|replica| (replica, next_change(survey, replica)));
    let furthest = next.min_by_key(|(_, change)| (change.is_err(), matches!(change, Ok(Some(_)))));
    let Some((replica, change)) = furthest else { return Ok(()) };
    match change? {
        Some(change) => change_etcd(plan, survey, change),
        None => {
            machines::release(plan, replica.machine());
            Err(still_deleting(replica))
        }
    }
}

/// A host that was still joining when it was let go can add a member until it stops.
fn late_member(survey: &Survey, released: &Assessed) -> Option<Change> {
    let membership = survey.etcd_reading()?.as_ref().ok()?;
    retire(survey, membership, member_of(survey, released, membership).ok()??).ok()
}

/// Whether the next step for a deleted Machine may follow from a change in etcd, which wakes nobody.
pub(super) fn depends_on_etcd(replica: &Assessed) -> bool {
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
        && replicas::condition(machine, "Deleting")
            .is_some_and(|phase| phase.reason == "WaitingForPreTerminateHook")
        && !annotations.any(|name| name.starts_with(PRE_TERMINATE_HOOK_PREFIX) && name != KCP_CLEANUP_HOOK)
}

fn still_deleting(replica: &Assessed) -> Wait {
    blocker(reasons::WAITING_FOR_MACHINE_DELETION, format!("Machine {} is being deleted", replica.name()))
}

/// `None` once the Machine may go.
fn next_change(survey: &Survey, leaving: &Assessed) -> Result<Option<Change>, Wait> {
    if !waits_only_for_us(leaving.machine()) {
        return Err(still_deleting(leaving));
    }
    if survey.is_unfinished_start() {
        return Ok(None);
    }
    safe_change(survey, leaving).map_err(|wait| {
        let message = format!("Machine {} cannot leave yet. {}", leaving.name(), wait.message);
        // Any other refusal is there because forcing it is known to do harm.
        if survey.membership().is_ok() {
            return blocker(wait.reason, message);
        }
        let message = format!(
            "{message}. To force it out, remove its annotation {KCP_CLEANUP_HOOK}. That skips the removal of \
             its etcd member, and can destroy the cluster"
        );
        blocker(wait.reason, message)
    })
}

/// Whether a deleted Machine stays until something changes about the others.
pub(super) fn is_stuck(survey: &Survey, leaving: &Assessed) -> bool {
    is_held(leaving.machine()) && safe_change(survey, leaving).is_err()
}

/// The next change to etcd that lets this Machine go, if the cluster can do without it.
pub(super) fn safe_change(survey: &Survey, leaving: &Assessed) -> Result<Option<Change>, Wait> {
    let membership = survey.membership()?;
    let mut others = survey.replicas.iter().filter(|other| other.name() != leaving.name());
    if !others.clone().any(|other| other.has(health::API_SERVER_POD)) {
        return Err(blocker(
            reasons::WAITING_FOR_HEALTHY_MACHINES,
            "No other Machine runs a healthy API server",
        ));
    }
    // Nothing would be left to fall back on if the last successor turned out to be broken.
    if let [successor] = others.clone().collect::<Vec<_>>()[..]
        && successor.is_newer_than(leaving)
        && leaving.has(health::API_SERVER_POD)
    {
        successor.require_ready()?;
    }
    let Some(membership) = membership else { return Ok(None) };
    let Some(member) = member_of(survey, leaving, membership)? else { return Ok(None) };

    let lacks_a_vote =
        |other: &&Assessed| other.is_staying() && other.member(membership).is_none_or(|own| own.is_learner);
    // A sound member waits for the newcomer. A broken one may be what keeps the newcomer out.
    if let Some(joining) = others.find(lacks_a_vote).filter(|_| membership.problem(member).is_none()) {
        let message = format!("Machine {} does not vote in etcd yet", joining.name());
        return Err(blocker(reasons::WAITING_FOR_ETCD, message));
    }
    retire(survey, membership, member).map(Some)
}

fn member_of<'a>(
    survey: &Survey<'a>,
    leaving: &Assessed,
    membership: &'a Membership,
) -> Result<Option<&'a Member>, Wait> {
    if !leaving.is_joining() {
        return Ok(leaving.member(membership));
    }
    // A join can add a member and then fail before there is a Node to know it by.
    let Some(unclaimed) = survey.unclaimed(membership).next() else { return Ok(None) };
    match survey.staying_beside(leaving).find(|other| other.member(membership).is_none()) {
        None => Ok(Some(unclaimed)),
        Some(other) => {
            let member = membership::label(unclaimed);
            Err(blocker(
                reasons::WAITING_FOR_ETCD,
                format!("etcd member {member} may be its own or that of Machine {}", other.name()),
            ))
        }
    }
}

/// Removes a member that outlived its Machine. Says whether there was one.
pub(super) fn remove_leftover_member(plan: &mut ControlPlanePlan, survey: &Survey) -> Result<bool, Wait> {
    let (Some(Ok(membership)), Ok(workload)) = (survey.etcd_reading(), &survey.observed.workload) else {
        return Ok(false);
    };
    // While some Machine lacks its member, an unclaimed one may be just that.
    let all_have_members = survey.replicas.iter().all(|replica| replica.member(membership).is_some());
    let Some(leftover) = survey.unclaimed(membership).next().filter(|_| all_have_members) else {
        return Ok(false);
    };
    if workload.member_nodes.contains(&leftover.name) {
        let name = &leftover.name;
        let message =
            format!("etcd member {name} belongs to no Machine. Restore its Machine, or delete Node {name}");
        return Err(blocker(reasons::UNKNOWN_ETCD_MEMBER, message));
    }
    change_etcd(plan, survey, retire(survey, membership, leftover)?).map(|()| true)
}

/// Leadership goes to the Machine that is likely to stay longest, so that it moves only once.
fn retire(survey: &Survey, membership: &Membership, member: &Member) -> Result<Change, Wait> {
    membership.retire(member, |heir| {
        let replica = survey.replicas.iter().find(|replica| replica.member(membership) == Some(heir))?;
        Some((replica.is_staying(), !replica.drift.is_outdated(), replica.seniority()))
    })
}

fn change_etcd(plan: &mut ControlPlanePlan, survey: &Survey, change: Change) -> Result<(), Wait> {
    let authority = survey.observed.key_pairs.key_pair(Purpose::Etcd, survey.cluster)?;
    plan.act(Action::ChangeEtcd { change, authority });
    Ok(())
}
