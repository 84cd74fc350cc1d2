//! What a MachineDeployment reports, on itself and on its Machines.

use std::cmp::Ordering;

use keelwright_api::cluster::{Machine, MachineDeployment, MachineDeploymentPhase};
use keelwright_api::condition_types::{AVAILABLE, MACHINES_READY, MACHINES_UP_TO_DATE, UP_TO_DATE};
use keelwright_api::meta::{Condition, ConditionStatus};
use keelwright_api::replicas::Replicas;
use keelwright_api::selector;
use keelwright_contract::in_place;
use keelwright_engine::Plan;
use keelwright_object::ApiObject;

use crate::members;

/// The `UpToDate` condition of a Machine with these differences from the spec.
pub(super) fn up_to_date(differences: &[String]) -> Condition {
    let reason = if differences.is_empty() { "UpToDate" } else { "NotUpToDate" };
    Condition::new(UP_TO_DATE, differences.is_empty(), reason).with_message(differences.join("\n"))
}

/// Gives each Machine its `UpToDate` condition, and returns the Machines as they will then be. A status that
/// is computed from those never calls a rollout complete that has yet to begin.
pub(super) fn label_machines<'a>(
    plan: &mut Plan<MachineDeployment>,
    verdicts: impl Iterator<Item = (&'a [Machine], Condition)>,
) -> Vec<Machine> {
    let written = members::written::<Machine>(plan);
    let mut labelled = Vec::new();
    for (machines, verdict) in verdicts {
        for machine in machines {
            let verdict = in_place::up_to_date(machine, verdict.clone());
            if !written.contains(machine.name()) {
                members::report(plan, machine, std::slice::from_ref(&verdict));
            }
            let mut machine = machine.clone();
            machine.status.get_or_insert_default().conditions.set(verdict);
            labelled.push(machine);
        }
    }
    labelled
}

pub(super) fn report(
    plan: &mut Plan<MachineDeployment>,
    machines: &[Machine],
    fewest_available: Option<usize>,
) {
    let blockers: Vec<_> = plan.waits().iter().map(|wait| wait.message.clone()).collect();
    let deployment = &mut plan.object;
    let is_deleting = deployment.is_deleting();
    let desired = if is_deleting { 0 } else { deployment.spec.replicas.unwrap_or(0) };
    let group = Replicas::of(machines);
    let count = usize::try_from(group.available()).unwrap_or(0);
    let available = match fewest_available {
        None => Condition::new(AVAILABLE, ConditionStatus::Unknown, "InvalidSpec"),
        Some(needed) if count >= needed => Condition::new(AVAILABLE, true, "Available"),
        Some(needed) => Condition::new(AVAILABLE, false, "NotAvailable")
            .with_message(format!("{count} of the {needed} replicas that it needs are available")),
    };

    let status = deployment.status.get_or_insert_default();
    status.selector = Some(selector::to_query(&deployment.spec.selector)).filter(|query| !query.is_empty());
    status.replicas = Some(group.count());
    status.ready_replicas = Some(group.ready());
    status.available_replicas = Some(group.available());
    status.up_to_date_replicas = Some(group.up_to_date());
    status.versions = group.versions();
    status.phase = Some(match group.count().cmp(&desired) {
        Ordering::Less => MachineDeploymentPhase::ScalingUp,
        Ordering::Equal if !is_deleting => MachineDeploymentPhase::Running,
        _ => MachineDeploymentPhase::ScalingDown,
    });
    status.conditions.extend([
        available,
        group.rolling_out(),
        group.all_ready(MACHINES_READY),
        group.all_up_to_date(MACHINES_UP_TO_DATE),
        group.scaling_up(desired, &blockers),
        group.scaling_down(desired),
        group.remediating(),
        group.deleting(is_deleting),
    ]);
    if [group.count(), group.available(), group.up_to_date()] != [desired; 3] {
        plan.mark_status_interim();
    }
}
