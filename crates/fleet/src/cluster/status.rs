//! Sums a Cluster up: counters, conditions, its phase, and what it waits for.
//!
//! Messages name the objects concerned and leave the details to them. Quoting those would turn every step
//! of a Machine into a write to its Cluster.

use jiff::{SignedDuration, Timestamp};
use keelwright_api::cluster::{Cluster, ClusterPhase, ClusterReplicas, Machine, MachineSet};
use keelwright_api::meta::{Condition, ConditionStatus, Conditions, Summary};
use keelwright_api::replicas::{self, Replicas, UP_TO_DATE, listed};
use keelwright_engine::ApiObject;

use super::initialization::CONTROL_PLANE_AVAILABLE;
use super::{CONNECTED, CONTROL_PLANE_INITIALIZED, ClusterPlan, Observed, has_standalone_control_plane};
use crate::machine::is_standalone;
use crate::machine_set;
use crate::provider::{INFRASTRUCTURE_READY, Part};
use crate::waiting::{first_point, is_brief_outage};

const AVAILABLE: &str = "Available";
const WORKERS_AVAILABLE: &str = "WorkersAvailable";

/// How long a cluster stays Available while its API server does not answer.
const OUTAGE_GRACE: SignedDuration = SignedDuration::from_secs(50);

pub(super) fn plan(plan: &mut ClusterPlan, observed: &Observed, now: Timestamp) {
    let mut status = plan.object.status.clone().unwrap_or_default();
    let (control_plane, workers) = (&observed.control_plane_machines, &observed.worker_machines);
    let control_plane_counts =
        observed.control_plane.as_ref().map_or_else(|| count(control_plane, None), Part::replicas);
    // A topology's controller owns the upgrade plans.
    status.control_plane =
        ClusterReplicas { upgrade_plan: status.control_plane.upgrade_plan, ..control_plane_counts };
    status.workers = ClusterReplicas {
        upgrade_plan: status.workers.upgrade_plan,
        ..count(workers, Some(desired_workers(observed)))
    };
    status.phase = Some(phase(&plan.object));

    let conditions = &mut status.conditions;
    conditions.extend(probe(plan, observed, conditions, now));
    conditions.extend([
        workers_available(observed),
        Replicas::of(control_plane).all_ready("ControlPlaneMachinesReady"),
        Replicas::of(workers).all_ready("WorkerMachinesReady"),
        compared(control_plane).all_up_to_date("ControlPlaneMachinesUpToDate"),
        compared(workers).all_up_to_date("WorkerMachinesUpToDate"),
        Replicas::of(control_plane.iter().chain(workers)).remediating(),
    ]);
    conditions.extend(["RollingOut", "ScalingUp", "ScalingDown"].map(|type_| activity(type_, observed)));
    conditions.set(available(&plan.object, observed, conditions));
    if !plan.object.is_deleting() {
        let blockers =
            [topology_blocker(&plan.object, conditions), blocker(&plan.object, observed, conditions)];
        blockers.into_iter().flatten().for_each(|(reason, message)| plan.wait(reason, message));
    }
    plan.object.status = Some(status);
}

/// Without a `desired` number, as many are wanted as there are.
fn count(machines: &[Machine], desired: Option<i32>) -> ClusterReplicas {
    let group = Replicas::of(machines);
    ClusterReplicas {
        desired_replicas: desired.or(Some(group.count())),
        replicas: Some(group.count()),
        up_to_date_replicas: Some(group.up_to_date()),
        ready_replicas: Some(group.ready()),
        available_replicas: Some(group.available()),
        versions: group.versions(),
        upgrade_plan: Vec::new(),
    }
}

fn desired_workers(observed: &Observed) -> i32 {
    let deployments = observed.deployments.iter().filter_map(|deployment| deployment.spec.replicas);
    let sets = standalone_sets(observed).filter_map(|set| set.spec.replicas);
    let machines = observed.worker_machines.iter().filter(|machine| is_standalone(machine)).map(|_| 1);
    deployments.chain(sets).chain(machines).fold(0, i32::saturating_add)
}

fn standalone_sets(observed: &Observed) -> impl Iterator<Item = &MachineSet> {
    observed.sets.iter().filter(|set| machine_set::is_standalone(set))
}

/// The Machines that an owner has compared with its template. The others have nothing to be up to date with.
fn compared(machines: &[Machine]) -> Replicas<'_> {
    Replicas::of(machines.iter().filter(|machine| replicas::condition(machine, UP_TO_DATE).is_some()))
}

/// `None` while the last verdict stands.
fn probe(
    plan: &mut ClusterPlan,
    observed: &Observed,
    conditions: &Conditions,
    now: Timestamp,
) -> Option<Condition> {
    let failed = Condition::new(CONNECTED, false, "ProbeFailed");
    match &observed.outage {
        None => Some(Condition::new(CONNECTED, true, "ProbeSucceeded")),
        Some(outage) if conditions.is_true(CONNECTED) && is_brief_outage(plan, outage, OUTAGE_GRACE, now) => {
            None
        }
        Some(outage) if conditions.is_true(CONTROL_PLANE_INITIALIZED) => {
            Some(failed.with_message(format!("There is no connection, because {outage}")))
        }
        Some(_) => Some(failed.with_message("There is no connection yet")),
    }
}

fn workers_available(observed: &Observed) -> Condition {
    let verdicts = observed.deployments.iter().map(|deployment| {
        let condition = deployment.status.as_ref().and_then(|status| status.conditions.get(AVAILABLE));
        (deployment.name(), condition.map_or(ConditionStatus::Unknown, |condition| condition.status))
    });
    let lacking: Vec<_> = verdicts.filter(|(_, verdict)| *verdict != ConditionStatus::True).collect();
    if lacking.is_empty() {
        return Condition::new(
            WORKERS_AVAILABLE,
            true,
            if observed.deployments.is_empty() { "NoWorkers" } else { AVAILABLE },
        );
    }
    let condition = if lacking.iter().any(|(_, verdict)| *verdict == ConditionStatus::False) {
        Condition::new(WORKERS_AVAILABLE, false, "NotAvailable")
    } else {
        Condition::new(WORKERS_AVAILABLE, ConditionStatus::Unknown, "AvailableUnknown")
    };
    condition.with_message(format!(
        "Not available: {}",
        listed("MachineDeployment", lacking.iter().map(|(name, _)| *name))
    ))
}

/// True while the condition of this type is true on the control plane or a group of workers.
fn activity(type_: &str, observed: &Observed) -> Condition {
    let control_plane = observed
        .control_plane
        .iter()
        .filter(|part| part.condition(type_).is_some_and(|found| found.is_true()));
    let deployments = observed
        .deployments
        .iter()
        .filter(|each| each.status.as_ref().is_some_and(|status| status.conditions.is_true(type_)));
    let sets = standalone_sets(observed)
        .filter(|each| each.status.as_ref().is_some_and(|status| status.conditions.is_true(type_)));
    let mut lines: Vec<String> = control_plane.map(|part| format!("* {part}")).collect();
    for (kind, names) in [
        ("MachineDeployment", Vec::from_iter(deployments.map(ApiObject::name))),
        ("MachineSet", Vec::from_iter(sets.map(ApiObject::name))),
    ] {
        lines.extend((!names.is_empty()).then(|| format!("* {}", listed(kind, names))));
    }
    if lines.is_empty() {
        Condition::new(type_, false, format!("Not{type_}"))
    } else {
        Condition::new(type_, true, type_).with_message(lines.join("\n"))
    }
}

fn available(cluster: &Cluster, observed: &Observed, conditions: &Conditions) -> Condition {
    if cluster.is_deleting() {
        return Condition::new(AVAILABLE, false, "NotAvailable")
            .with_message("* Deleting: the Cluster is being deleted");
    }
    Summary::of(conditions)
        .positive(INFRASTRUCTURE_READY)
        .positive(CONTROL_PLANE_AVAILABLE)
        .positive(CONNECTED)
        .positive(WORKERS_AVAILABLE)
        .gates(&cluster.spec.availability_gates)
        .gates(&observed.class_gates)
        .condition(AVAILABLE)
}

/// What the topology's controller waits for, so that `Waiting` is the one place to look.
fn topology_blocker(cluster: &Cluster, conditions: &Conditions) -> Option<(&'static str, String)> {
    cluster.spec.topology.as_ref()?;
    let unmet = conditions.get(Cluster::TOPOLOGY_RECONCILED).filter(|found| !found.is_true())?;
    let reason = if unmet.reason == "RestoreIncomplete" { "RestoreIncomplete" } else { "WaitingForTopology" };
    Some((reason, unmet.message.clone()))
}

/// The earliest thing that keeps the Cluster from being Available. All that follows it waits too.
fn blocker(
    cluster: &Cluster,
    observed: &Observed,
    conditions: &Conditions,
) -> Option<(&'static str, String)> {
    let unmet =
        |type_| conditions.get(type_).filter(|found| !found.is_true()).map(|found| found.message.clone());
    let provisioned =
        cluster.status.as_ref().and_then(|status| status.initialization.infrastructure_provisioned);
    if provisioned != Some(true) || !conditions.is_true(INFRASTRUCTURE_READY) {
        let of_part = observed.infrastructure.as_ref().map(|part| part.blocker("is not ready"));
        return Some(("WaitingForInfrastructure", of_part.or_else(|| unmet(INFRASTRUCTURE_READY))?));
    }
    if has_standalone_control_plane(cluster) && cluster.spec.control_plane_endpoint.authority().is_none() {
        return Some((
            "WaitingForEndpoint",
            "No provider supplies spec.controlPlaneEndpoint. Set its host and port".into(),
        ));
    }
    if let Some(message) = unmet(CONTROL_PLANE_INITIALIZED).or_else(|| unmet(CONTROL_PLANE_AVAILABLE)) {
        let of_part = observed.control_plane.as_ref().map(|part| part.blocker("is not available"));
        return Some(("WaitingForControlPlane", of_part.unwrap_or(message)));
    }
    (unmet(CONNECTED).map(|message| ("WaitingForConnection", message)))
        .or_else(|| unmet(WORKERS_AVAILABLE).map(|message| ("WaitingForWorkers", message)))
        .or_else(|| unmet(AVAILABLE).map(|message| ("WaitingForCondition", first_point(&message))))
}

fn phase(cluster: &Cluster) -> ClusterPhase {
    let spec = &cluster.spec;
    let provisioned =
        cluster.status.as_ref().and_then(|status| status.initialization.infrastructure_provisioned);
    if cluster.is_deleting() {
        ClusterPhase::Deleting
    } else if provisioned == Some(true) && spec.control_plane_endpoint.authority().is_some() {
        ClusterPhase::Provisioned
    } else if spec.infrastructure_ref.is_some() || spec.control_plane_ref.is_some() {
        ClusterPhase::Provisioning
    } else {
        ClusterPhase::Pending
    }
}
