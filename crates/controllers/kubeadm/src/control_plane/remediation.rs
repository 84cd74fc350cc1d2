//! Deleting the Machines that a health check has failed. Scaling then makes their successors.
//!
//! An [`Attempt`] is stored on the control plane before the deletion, and passes from there to the successor.
//! Both are Cluster API's annotations, so the count of retries survives a crash, a restore and a takeover.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::annotations::{REMEDIATE_MACHINE, REMEDIATION_FOR, REMEDIATION_IN_PROGRESS};
use keelwright_api::cluster::Machine;
use keelwright_api::condition_types::{HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED};
use keelwright_api::control_plane::LastRemediation;
use keelwright_api::meta::Condition;
use keelwright_api::replicas::{self, awaits_remediation};
use keelwright_engine::{Reason, Wait};
use keelwright_object::ApiObject;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::assessment::{AssessedReplica, Assessment};
use super::{ControlPlanePlan, desired_replicas, evidence, health, machines, removal, timing};
use crate::reasons;

const DEFAULT_MIN_HEALTHY_SECONDS: i32 = 3600;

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
        timing::after(self.timestamp.0, SignedDuration::from_secs(seconds.into()))
    }
}

/// Why a Machine is not deleted now.
struct Deferral {
    reason: Reason,
    cause: String,
    until: Option<Timestamp>,
}

fn deferral(reason: Reason, cause: impl ToString) -> Deferral {
    Deferral { reason, cause: cause.to_string(), until: None }
}

impl From<Wait> for Deferral {
    fn from(wait: Wait) -> Self {
        deferral(reasons::REMEDIATION_DEFERRED, wait.message)
    }
}

/// Deletes the most broken of the Machines that may go. Says whether there was one.
pub(super) fn advance(plan: &mut ControlPlanePlan, assessment: &Assessment) -> bool {
    if !is_awaiting_successor(assessment) {
        conclude(plan);
    }
    let mut failed: Vec<_> =
        assessment.replicas.iter().filter(|replica| replica.needs_remediation()).collect();
    failed.sort_by_key(|replica| {
        let machine = replica.machine();
        let urgency = (
            machine.annotation(REMEDIATE_MACHINE).is_some(),
            replica.is_joining(),
            !replica.has(health::ETCD_MEMBER),
            !replica.is_healthy(),
        );
        (Reverse(urgency), replica.age_rank())
    });
    for replica in failed {
        match attempt(assessment, replica) {
            Ok(attempt) => {
                plan.object.set_annotation(REMEDIATION_IN_PROGRESS, json!(attempt).to_string());
                plan.delete(replica.machine());
                return true;
            }
            Err(Deferral { reason, cause, until }) => {
                plan.wait(reason, format!("Machine {} has failed its health check. {cause}", replica.name()));
                if let Some(time) = until {
                    plan.recheck_at(time);
                }
            }
        }
    }
    false
}

/// Whether the stored attempt has led to a deletion, and not yet to a new Machine.
fn is_awaiting_successor(assessment: &Assessment) -> bool {
    let stored = assessment.control_plane.annotation(REMEDIATION_IN_PROGRESS);
    stored.and_then(Attempt::parse).is_some_and(|attempt| {
        !assessment.replicas.iter().any(|replica| {
            (replica.name() == attempt.machine && replica.is_staying())
                || replica.machine().annotation(REMEDIATION_FOR) == stored
        })
    })
}

pub(super) fn conclude(plan: &mut ControlPlanePlan) {
    plan.object.remove_annotation(REMEDIATION_IN_PROGRESS);
}

fn attempt(assessment: &Assessment, failed: &AssessedReplica) -> Result<Attempt, Deferral> {
    let retry_count = retry_count(assessment, failed.machine())?;
    // A broken Machine may be just what keeps a deleted one from leaving.
    let may_overtake =
        |leaving: &AssessedReplica| !failed.is_healthy() && removal::is_stuck(assessment, leaving);
    if let Some(leaving) =
        assessment.replicas.iter().find(|other| !other.is_staying() && !may_overtake(other))
    {
        return Err(deferral(
            reasons::REMEDIATION_DEFERRED,
            format!("Machine {} is being deleted first", leaving.name()),
        ));
    }
    machines::require_creatable(assessment)?;
    // A cluster that never started has nothing to lose.
    if !(assessment.is_unfinished_start() && failed.is_joining()) {
        require_safety(assessment, failed)?;
    }
    Ok(Attempt { machine: failed.name().to_owned(), timestamp: Time(assessment.now), retry_count })
}

fn require_safety(assessment: &Assessment, failed: &AssessedReplica) -> Result<(), Deferral> {
    if assessment.replicas.len() == 1 {
        return Err(deferral(
            reasons::CANNOT_BE_REMEDIATED,
            "It is the only Machine, so the cluster would be lost with it",
        ));
    }
    assessment.require_complete_machines_but(is_lost)?;
    assessment.membership()?;
    let may_yet_join =
        |other: &&AssessedReplica| other.is_staying() && other.is_joining() && !other.needs_remediation();
    if let Some(joining) = assessment.replicas.iter().find(may_yet_join) {
        return Err(deferral(
            reasons::REMEDIATION_DEFERRED,
            format!("Machine {} is still joining", joining.name()),
        ));
    }
    // One whose components work is still of use, so it goes only from a whole control plane.
    if failed.is_healthy() {
        assessment.replicas.iter().try_for_each(AssessedReplica::require_health)?;
        if assessment.replicas.len() < desired_replicas(assessment.control_plane) {
            return Err(deferral(reasons::REMEDIATION_DEFERRED, "A missing Machine is added first"));
        }
        if assessment.replicas.len() > desired_replicas(assessment.control_plane) {
            evidence::require_ready_replacements(assessment, failed)?;
        }
    }
    removal::safe_change(assessment, failed)
        .map(drop)
        .map_err(|wait| deferral(reasons::CANNOT_BE_REMEDIATED, wait.message))
}

/// Whether missing parts mean that the Machine is dead. One that is only half restored still serves.
fn is_lost(replica: &AssessedReplica) -> bool {
    (replica.needs_remediation() || !replica.is_staying())
        && !replica.is_joining()
        && !replica.has(health::API_SERVER_POD)
}

/// Which retry it would be to replace this Machine, if `spec.remediation` allows that one now.
fn retry_count(assessment: &Assessment, machine: &Machine) -> Result<u16, Deferral> {
    let Some(text) = machine.annotation(REMEDIATION_FOR) else { return Ok(0) };
    let previous = Attempt::parse(text).ok_or_else(|| {
        deferral(
            reasons::CANNOT_BE_REMEDIATED,
            format!("Its annotation {REMEDIATION_FOR} is damaged; remove it"),
        )
    })?;
    let limits = &assessment.control_plane.spec.remediation;

    // Time that it has spent failing is no healthy period, so waiting never refills the budget.
    let verdict = replicas::condition(machine, HEALTH_CHECK_SUCCEEDED);
    let failed_at = verdict.and_then(|verdict| verdict.last_transition_time.as_ref());
    let proven_at = previous.after(limits.min_healthy_period_seconds.unwrap_or(DEFAULT_MIN_HEALTHY_SECONDS));
    if failed_at.map_or(assessment.now, |time| time.0) >= proven_at {
        return Ok(0);
    }
    if let Some(most) = limits.max_retry.filter(|most| i32::from(previous.retry_count) >= *most) {
        let cause = format!(
            "spec.remediation.maxRetry ({most}) is used up. Correct the cause, and then delete the Machine"
        );
        return Err(deferral(reasons::CANNOT_BE_REMEDIATED, cause));
    }
    let allowed_at = previous.after(limits.retry_period_seconds.unwrap_or(0));
    if assessment.now < allowed_at {
        let cause = format!("spec.remediation.retryPeriodSeconds allows the next retry at {allowed_at}");
        return Err(Deferral { until: Some(allowed_at), ..deferral(reasons::REMEDIATION_DEFERRED, cause) });
    }
    Ok(previous.retry_count.saturating_add(1))
}

/// What a failed Machine says about its remediation.
pub(super) fn condition(assessment: &Assessment, replica: &AssessedReplica) -> Option<Condition> {
    let Deferral { reason, cause, .. } = if replica.needs_remediation() {
        attempt(assessment, replica).err()?
    } else if awaits_remediation(replica.machine()) && !replica.is_staying() {
        deferral(reasons::MACHINE_DELETING, "The Machine is being deleted")
    } else {
        return None;
    };
    Some(Condition::new(OWNER_REMEDIATED, false, reason).with_message(cause))
}

pub(super) fn latest(assessment: &Assessment) -> Option<LastRemediation> {
    let finished = assessment.replicas.iter().map(|replica| replica.machine().annotation(REMEDIATION_FOR));
    let stored = finished.chain([assessment.control_plane.annotation(REMEDIATION_IN_PROGRESS)]).flatten();
    let Attempt { machine, timestamp, retry_count } =
        stored.filter_map(Attempt::parse).max_by_key(|attempt| attempt.timestamp.0)?;
    Some(LastRemediation { machine, retry_count: retry_count.into(), time: Some(timestamp) })
}
