//! Sums a Machine up: Ready, Available, its phase, and what it waits for.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::{Machine, MachinePhase};
use keelwright_api::condition_types::{
    AVAILABLE, BOOTSTRAP_CONFIG_READY, HEALTH_CHECK_SUCCEEDED, INFRASTRUCTURE_READY, NODE_HEALTHY, READY,
    UPDATING,
};
use keelwright_api::meta::{Condition, Conditions, Summary};
use keelwright_contract::in_place;
use keelwright_engine::Reason;
use keelwright_object::ApiObject;

use super::{MachinePlan, Observed, node};
use crate::provider::Milestone;
use crate::reasons;
use crate::timing::{has_elapsed, whole_seconds};
use crate::waiting::first_point;

pub(super) fn plan(plan: &mut MachinePlan, observed: &Observed, now: Timestamp) {
    let before = plan.object.status.get_or_insert_default().conditions.clone();
    let ready = ready(&plan.object, &before);
    let available = if ready.is_true() {
        let earlier = before.get(READY).filter(|earlier| earlier.is_true());
        let since = earlier.and_then(|earlier| earlier.last_transition_time.as_ref());
        availability(plan, since.map_or(whole_seconds(now), |time| time.0), now)
    } else {
        Condition::new(AVAILABLE, false, "NotReady")
    };
    if !plan.object.is_deleting()
        && !before.is_true(UPDATING)
        && let Some((reason, message)) = blocker(&plan.object, observed, &before, &ready)
    {
        plan.wait(reason, message);
    }

    let phase = Some(phase(&plan.object));
    let status = plan.object.status.get_or_insert_default();
    status.conditions.extend([ready, available]);
    if status.phase != phase {
        status.phase = phase;
        status.last_updated = Some(Time(whole_seconds(now)));
    }
}

fn ready(machine: &Machine, conditions: &Conditions) -> Condition {
    if machine.is_deleting() {
        // Owners quote this message, so the progress of a drain stays out of it.
        return Condition::new(READY, false, "NotReady")
            .with_message("* Deleting: the Machine is being deleted");
    }
    if conditions.is_true(UPDATING) {
        return Condition::new(READY, false, "NotReady")
            .with_message("* Updating: the Machine is being updated in place");
    }
    Summary::of(conditions)
        .positive(BOOTSTRAP_CONFIG_READY)
        .positive(INFRASTRUCTURE_READY)
        .positive(NODE_HEALTHY)
        .if_present(HEALTH_CHECK_SUCCEEDED)
        .gates(&machine.spec.readiness_gates)
        .condition(READY)
}

fn availability(plan: &mut MachinePlan, ready_since: Timestamp, now: Timestamp) -> Condition {
    let seconds = plan.object.spec.min_ready_seconds.unwrap_or(0);
    if seconds <= 0 || has_elapsed(plan, ready_since, SignedDuration::from_secs(seconds.into()), now) {
        return Condition::new(AVAILABLE, true, AVAILABLE);
    }
    let reason = reasons::WAITING_FOR_MIN_READY_SECONDS;
    plan.wait(reason, format!("It has not yet been Ready for the {seconds} s of spec.minReadySeconds"));
    Condition::new(AVAILABLE, false, reason)
}

/// The earliest thing that keeps the Machine from being Ready. All that follows it waits too.
fn blocker(
    machine: &Machine,
    observed: &Observed,
    conditions: &Conditions,
    ready: &Condition,
) -> Option<(Reason, String)> {
    let host = &observed.infrastructure;
    if let Some(config) = &observed.bootstrap
        && (machine.spec.bootstrap.data_secret_name.is_none() || !conditions.is_true(BOOTSTRAP_CONFIG_READY))
    {
        return Some((reasons::WAITING_FOR_BOOTSTRAP_DATA, config.quoted_blocker("is not ready", READY)));
    }
    if host.has_reached(Milestone::Provisioned) && machine.spec.provider_id.is_none() {
        return Some((reasons::WAITING_FOR_INFRASTRUCTURE, host.blocker("has not set spec.providerID")));
    }
    if machine.spec.provider_id.is_none() || !conditions.is_true(INFRASTRUCTURE_READY) {
        return Some((reasons::WAITING_FOR_INFRASTRUCTURE, host.quoted_blocker("is not ready", READY)));
    }
    if let Some(health) = conditions.get(NODE_HEALTHY).filter(|health| !health.is_true()) {
        let message = match node::name(machine) {
            Some(name) if health.message.starts_with("* ") => {
                format!("Node {name} is not healthy: {}", first_point(&health.message))
            }
            _ => health.message.clone(),
        };
        return Some((reasons::WAITING_FOR_NODE, message));
    }
    (!ready.is_true()).then(|| (reasons::WAITING_FOR_CONDITION, first_point(&ready.message)))
}

fn phase(machine: &Machine) -> MachinePhase {
    let provisioned =
        machine.status.as_ref().and_then(|status| status.initialization.infrastructure_provisioned);
    if machine.is_deleting() {
        MachinePhase::Deleting
    } else if in_place::is_updating(machine) {
        MachinePhase::Updating
    } else if node::name(machine).is_some() && provisioned == Some(true) {
        MachinePhase::Running
    } else if machine.spec.provider_id.is_some() {
        MachinePhase::Provisioned
    } else if machine.spec.bootstrap.data_secret_name.is_some() {
        MachinePhase::Provisioning
    } else {
        MachinePhase::Pending
    }
}
