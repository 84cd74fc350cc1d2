//! Deleting the Machines that a health check has failed. Scaling then makes their successors.
//!
//! An [`Attempt`] is stored on the control plane before the deletion, and passes from there to the successor.
//! Both are Cluster API's annotations, so the count of retries survives a crash, a restore and a takeover.

use std::cmp::Reverse;

use crate::reasons;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::annotations::{
    PAUSED, REMEDIATE_MACHINE, REMEDIATION_FOR, REMEDIATION_IN_PROGRESS, SKIP_REMEDIATION,
};
use keelwright_api::cluster::Machine;
use keelwright_api::control_plane::LastRemediation;
use keelwright_api::meta::Condition;
use keelwright_api::replicas::{self, HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED, awaits_remediation};
use keelwright_engine::Reason;
use keelwright_engine::Wait;
use keelwright_object::ApiObject;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::survey::{Assessed, Survey};
use super::{ControlPlanePlan, departure, desired_replicas, evidence, health, machines};

const DEFAULT_MIN_HEALTHY_SECONDS: i32 = 3600;

const DEFERRED: Reason = reasons::REMEDIATION_DEFERRED;
const IMPOSSIBLE: Reason = reasons::CANNOT_BE_REMEDIATED;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attempt {
    machine: String,
    timestamp: Time,
    retry_count: u16,
}

impl Attempt {
    fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    fn after(&self, seconds: i32) -> Timestamp {
        self.timestamp.0.saturating_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
    }
}

/// Why a Machine is not deleted now.
struct Hold {
    reason: Reason,
    cause: String,
    until: Option<Timestamp>,
}

fn hold(reason: Reason, cause: impl ToString) -> Hold {
    Hold { reason, cause: cause.to_string(), until: None }
}

impl From<Wait> for Hold {
    fn from(wait: Wait) -> Self {
        hold(DEFERRED, wait.message)
    }
}

pub(super) fn is_wanted(replica: &Assessed) -> bool {
    let is_exempt =
        [SKIP_REMEDIATION, PAUSED].iter().any(|name| replica.machine().annotation(name).is_some());
    replica.is_staying() && awaits_remediation(replica.machine()) && !is_exempt
}

/// Deletes the most broken of the Machines that may go. Says whether there was one.
pub(super) fn advance(plan: &mut ControlPlanePlan, survey: &Survey) -> bool {
    if !is_awaiting_successor(survey) {
        conclude(plan);
    }
    let mut failed = Vec::from_iter(survey.replicas.iter().filter(|replica| is_wanted(replica)));
    failed.sort_by_key(|replica| {
        let machine = replica.machine();
        let urgency = (
            machine.annotation(REMEDIATE_MACHINE).is_some(),
            replica.is_joining(),
            !replica.has(health::ETCD_MEMBER),
            !replica.is_healthy(),
        );
        (Reverse(urgency), replica.seniority())
    });
    for replica in failed {
        match attempt(survey, replica) {
            Ok(attempt) => {
                plan.object.set_annotation(REMEDIATION_IN_PROGRESS, json!(attempt).to_string());
                plan.delete(replica.machine());
                return true;
            }
            Err(Hold { reason, cause, until }) => {
                plan.wait(reason, format!("Machine {} has failed its health check. {cause}", replica.name()));
                until.into_iter().for_each(|time| plan.recheck_at(time));
            }
        }
    }
    false
}

/// Whether the stored attempt has led to a deletion, and not yet to a new Machine.
fn is_awaiting_successor(survey: &Survey) -> bool {
    let stored = survey.control_plane.annotation(REMEDIATION_IN_PROGRESS);
    stored.and_then(Attempt::parse).is_some_and(|attempt| {
        !survey.replicas.iter().any(|replica| {
            (replica.name() == attempt.machine && replica.is_staying())
                || replica.machine().annotation(REMEDIATION_FOR) == stored
        })
    })
}

pub(super) fn conclude(plan: &mut ControlPlanePlan) {
    plan.object.remove_annotation(REMEDIATION_IN_PROGRESS);
}

pub(super) fn mark_successor(machine: &mut Machine, plan: &ControlPlanePlan) {
    if let Some(attempt) = plan.object.annotation(REMEDIATION_IN_PROGRESS) {
        machine.set_annotation(REMEDIATION_FOR, attempt);
    }
}

fn attempt(survey: &Survey, failed: &Assessed) -> Result<Attempt, Hold> {
    let retry_count = retry_count(survey, failed.machine())?;
    // A broken Machine may be just what keeps a deleted one from leaving.
    let may_overtake = |leaving: &Assessed| !failed.is_healthy() && departure::is_stuck(survey, leaving);
    if let Some(leaving) = survey.replicas.iter().find(|other| !other.is_staying() && !may_overtake(other)) {
        return Err(hold(DEFERRED, format!("Machine {} is being deleted first", leaving.name())));
    }
    machines::require_creatable(survey)?;
    // A cluster that never started has nothing to lose.
    if !(survey.is_unfinished_start() && failed.is_joining()) {
        require_safety(survey, failed)?;
    }
    Ok(Attempt { machine: failed.name().to_owned(), timestamp: Time(survey.now), retry_count })
}

fn require_safety(survey: &Survey, failed: &Assessed) -> Result<(), Hold> {
    if survey.replicas.len() == 1 {
        return Err(hold(IMPOSSIBLE, "It is the only Machine, so the cluster would be lost with it"));
    }
    survey.require_complete_machines_but(is_lost)?;
    survey.membership()?;
    let may_yet_join = |other: &&Assessed| other.is_staying() && other.is_joining() && !is_wanted(other);
    if let Some(joining) = survey.replicas.iter().find(may_yet_join) {
        return Err(hold(DEFERRED, format!("Machine {} is still joining", joining.name())));
    }
    // One whose components work is still of use, so it goes only from a whole control plane.
    if failed.is_healthy() {
        survey.replicas.iter().try_for_each(Assessed::require_health)?;
        if survey.replicas.len() < desired_replicas(survey.control_plane) {
            return Err(hold(DEFERRED, "A missing Machine is added first"));
        }
        if survey.replicas.len() > desired_replicas(survey.control_plane) {
            evidence::require_ready_replacements(survey, failed)?;
        }
    }
    departure::safe_change(survey, failed).map(drop).map_err(|wait| hold(IMPOSSIBLE, wait.message))
}

/// Whether missing parts mean that the Machine is dead. One that is only half restored still serves.
fn is_lost(replica: &Assessed) -> bool {
    (is_wanted(replica) || !replica.is_staying())
        && !replica.is_joining()
        && !replica.has(health::API_SERVER_POD)
}

/// Which retry it would be to replace this Machine, if `spec.remediation` allows that one now.
fn retry_count(survey: &Survey, machine: &Machine) -> Result<u16, Hold> {
    let Some(text) = machine.annotation(REMEDIATION_FOR) else { return Ok(0) };
    let previous = Attempt::parse(text)
        .ok_or_else(|| hold(IMPOSSIBLE, format!("Its annotation {REMEDIATION_FOR} is damaged; remove it")))?;
    let limits = &survey.control_plane.spec.remediation;

    // Time that it has spent failing is no healthy period, so waiting never refills the budget.
    let verdict = replicas::condition(machine, HEALTH_CHECK_SUCCEEDED);
    let failed_at = verdict.and_then(|verdict| verdict.last_transition_time.as_ref());
    let proven_at = previous.after(limits.min_healthy_period_seconds.unwrap_or(DEFAULT_MIN_HEALTHY_SECONDS));
    if failed_at.map_or(survey.now, |time| time.0) >= proven_at {
        return Ok(0);
    }
    if let Some(most) = limits.max_retry.filter(|most| i32::from(previous.retry_count) >= *most) {
        let cause = format!(
            "spec.remediation.maxRetry ({most}) is used up. Correct the cause, and then delete the Machine"
        );
        return Err(hold(IMPOSSIBLE, cause));
    }
    let allowed_at = previous.after(limits.retry_period_seconds.unwrap_or(0));
    if survey.now < allowed_at {
        let cause = format!("spec.remediation.retryPeriodSeconds allows the next retry at {allowed_at}");
        return Err(Hold { until: Some(allowed_at), ..hold(DEFERRED, cause) });
    }
    Ok(previous.retry_count.saturating_add(1))
}

/// What a failed Machine says about its remediation.
pub(super) fn condition(survey: &Survey, replica: &Assessed) -> Option<Condition> {
    let Hold { reason, cause, .. } = match is_wanted(replica) {
        true => attempt(survey, replica).err()?,
        false if awaits_remediation(replica.machine()) && !replica.is_staying() => {
            hold(reasons::MACHINE_DELETING, "The Machine is being deleted")
        }
        false => return None,
    };
    Some(Condition::new(OWNER_REMEDIATED, false, reason).with_message(cause))
}

pub(super) fn latest(survey: &Survey) -> Option<LastRemediation> {
    let finished = survey.replicas.iter().map(|replica| replica.machine().annotation(REMEDIATION_FOR));
    let stored = finished.chain([survey.control_plane.annotation(REMEDIATION_IN_PROGRESS)]).flatten();
    let Attempt { machine, timestamp, retry_count } =
        stored.filter_map(Attempt::parse).max_by_key(|attempt| attempt.timestamp.0)?;
    Some(LastRemediation { machine, retry_count: retry_count.into(), time: Some(timestamp) })
}
