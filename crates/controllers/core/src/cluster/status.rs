//! Sums a Cluster up: counters, conditions, its phase, and what it waits for.
//!
//! Messages name the objects concerned and leave the details to them. Quoting those would turn every step
//! of a Machine into a write to its Cluster.

use std::collections::BTreeSet;

use keelwright_api::cluster::{Cluster, ClusterPhase, ClusterReplicas, ClusterStatus, Machine, MachineSet};
use keelwright_api::condition_types::{
    AVAILABLE, CONTROL_PLANE_AVAILABLE, CONTROL_PLANE_INITIALIZED, INFRASTRUCTURE_READY, READY,
    REMOTE_CONNECTION_PROBE, ROLLING_OUT, SCALING_DOWN, SCALING_UP, UP_TO_DATE, WORKERS_AVAILABLE,
};
use keelwright_api::labels;
use keelwright_api::meta::{Condition, ConditionStatus, Conditions, Summary};
use keelwright_api::naming::label_value;
use keelwright_api::replicas::{self, Replicas, count_versions, listed};
use keelwright_engine::Reason;
use keelwright_object::ApiObject;

use super::{ClusterPlan, Observed, has_standalone_control_plane};
use crate::machine::is_standalone;
use crate::provider::Part;
use crate::waiting::first_point;
use crate::{machine_set, reasons};

const CONTROL_PLANE_MACHINES_READY: &str = "ControlPlaneMachinesReady";
const WORKER_MACHINES_READY: &str = "WorkerMachinesReady";
const CONTROL_PLANE_MACHINES_UP_TO_DATE: &str = "ControlPlaneMachinesUpToDate";
const WORKER_MACHINES_UP_TO_DATE: &str = "WorkerMachinesUpToDate";

pub(super) fn plan(plan: &mut ClusterPlan, observed: &Observed) {
    let mut status = plan.object.status.clone().unwrap_or_default();
    let control_plane = &observed.control_plane_machines;
    let workers = &observed.worker_machines;
    let control_plane_counts =
        observed.control_plane.as_ref().map_or_else(|| count(control_plane, None), Part::replicas);
    // A topology's controller owns the upgrade plans.
    status.control_plane =
        ClusterReplicas { upgrade_plan: status.control_plane.upgrade_plan, ..control_plane_counts };
    status.workers = ClusterReplicas { upgrade_plan: status.workers.upgrade_plan, ..count_workers(observed) };
    status.phase = Some(phase(&plan.object));

    let conditions = &mut status.conditions;
    conditions.set(probe(observed, conditions));
    conditions.extend([
        workers_available(observed),
        Replicas::of(control_plane).all_ready(CONTROL_PLANE_MACHINES_READY),
        Replicas::of(workers).all_ready(WORKER_MACHINES_READY),
        compared(control_plane).all_up_to_date(CONTROL_PLANE_MACHINES_UP_TO_DATE),
        compared(workers).all_up_to_date(WORKER_MACHINES_UP_TO_DATE),
        Replicas::of(control_plane.iter().chain(workers)).remediating(),
    ]);
    conditions.extend([ROLLING_OUT, SCALING_UP, SCALING_DOWN].map(|type_| activity(type_, observed)));
    conditions.set(available(&plan.object, observed, conditions));
    if !plan.object.is_deleting() {
        let blockers =
            [topology_blocker(&plan.object, conditions), blocker(&plan.object, observed, conditions)];
        for (reason, message) in blockers.into_iter().flatten() {
            plan.wait(reason, message);
        }
    }
    plan.object.status = Some(status);
}

/// Whether the Cluster is still changing, and nothing has changed that other controllers wait for.
pub(super) fn is_interim(before: &Cluster, after: &Cluster) -> bool {
    let [before, after] = [before, after].map(|cluster| cluster.status.clone().unwrap_or_default());
    let marks = |status: &ClusterStatus| {
        [INFRASTRUCTURE_READY, CONTROL_PLANE_INITIALIZED, REMOTE_CONNECTION_PROBE, AVAILABLE]
            .map(|type_| status.conditions.is_true(type_))
    };
    let is_complete = |counts: &ClusterReplicas| {
        [counts.replicas, counts.available_replicas]
            .iter()
            .flatten()
            .all(|count| Some(*count) == counts.desired_replicas)
    };
    let is_at_rest = after.conditions.is_true(AVAILABLE)
        && !after.conditions.is_true(ROLLING_OUT)
        && is_complete(&after.control_plane)
        && is_complete(&after.workers);
    !is_at_rest && marks(&before) == marks(&after) && before.failure_domains == after.failure_domains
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

/// A pool that has no Machines counts its hosts itself.
fn count_workers(observed: &Observed) -> ClusterReplicas {
    let machines = &observed.worker_machines;
    let mut sum = count(machines, Some(desired_workers(observed)));
    let with_machines: BTreeSet<_> = machines.iter().filter_map(|one| one.label(labels::POOL_NAME)).collect();
    let without = observed.pools.iter().filter(|pool| !with_machines.contains(&*label_value(pool.name())));
    let mut versions = std::mem::take(&mut sum.versions);
    for pool in without.filter_map(|pool| pool.status.as_ref()) {
        for (total, more) in [
            (&mut sum.replicas, pool.replicas),
            (&mut sum.ready_replicas, pool.ready_replicas),
            (&mut sum.available_replicas, pool.available_replicas),
            (&mut sum.up_to_date_replicas, pool.up_to_date_replicas),
        ] {
            *total = total.map(|total| total.saturating_add(more.unwrap_or(0)));
        }
        versions.extend_from_slice(&pool.versions);
    }
    sum.versions = count_versions(versions.iter().filter_map(|each| Some((&*each.version, each.replicas?))));
    sum
}

fn desired_workers(observed: &Observed) -> i32 {
    let deployments = observed.deployments.iter().filter_map(|deployment| deployment.spec.replicas);
    let pools = observed.pools.iter().filter_map(|pool| pool.spec.replicas);
    let sets = standalone_sets(observed).filter_map(|set| set.spec.replicas);
    let machines = observed.worker_machines.iter().filter(|machine| is_standalone(machine)).map(|_| 1);
    deployments.chain(pools).chain(sets).chain(machines).fold(0, i32::saturating_add)
}

fn standalone_sets(observed: &Observed) -> impl Iterator<Item = &MachineSet> {
    observed.sets.iter().filter(|set| machine_set::is_standalone(set))
}

/// The Machines that an owner has compared with its template. The others have nothing to be up to date with.
fn compared(machines: &[Machine]) -> Replicas<'_> {
    Replicas::of(machines.iter().filter(|machine| replicas::condition(machine, UP_TO_DATE).is_some()))
}

fn probe(observed: &Observed, conditions: &Conditions) -> Condition {
    let failed = Condition::new(REMOTE_CONNECTION_PROBE, false, "ProbeFailed");
    match &observed.outage {
        None => Condition::new(REMOTE_CONNECTION_PROBE, true, "ProbeSucceeded"),
        Some(outage) if conditions.is_true(CONTROL_PLANE_INITIALIZED) => {
            failed.with_message(format!("There is no connection, because {outage}"))
        }
        Some(_) => failed.with_message("There is no connection yet"),
    }
}

/// A MachineDeployment, a MachinePool, or a MachineSet that no MachineDeployment manages.
struct Group<'a> {
    kind: &'static str,
    name: &'a str,
    conditions: Option<&'a Conditions>,
}

impl Group<'_> {
    fn verdict(&self, type_: &str) -> ConditionStatus {
        self.conditions.and_then(|all| all.get(type_)).map_or(ConditionStatus::Unknown, |found| found.status)
    }
}

/// Those that report whether they are available, which a MachineSet does not.
fn deployments_and_pools(observed: &Observed) -> impl Iterator<Item = Group<'_>> {
    let deployments = observed.deployments.iter().map(|each| Group {
        kind: "MachineDeployment",
        name: each.name(),
        conditions: each.status.as_ref().map(|status| &status.conditions),
    });
    deployments.chain(observed.pools.iter().map(|each| Group {
        kind: "MachinePool",
        name: each.name(),
        conditions: each.status.as_ref().map(|status| &status.conditions),
    }))
}

/// One list of names for each kind.
fn named(groups: &[Group]) -> Vec<String> {
    let kinds = groups.chunk_by(|a, b| a.kind == b.kind);
    kinds.filter_map(|alike| Some(listed(alike.first()?.kind, alike.iter().map(|each| each.name)))).collect()
}

fn workers_available(observed: &Observed) -> Condition {
    let (available, lacking): (Vec<_>, Vec<_>) =
        deployments_and_pools(observed).partition(|group| group.verdict(AVAILABLE) == ConditionStatus::True);
    if lacking.is_empty() {
        return Condition::new(
            WORKERS_AVAILABLE,
            true,
            if available.is_empty() { "NoWorkers" } else { AVAILABLE },
        );
    }
    let condition = if lacking.iter().any(|group| group.verdict(AVAILABLE) == ConditionStatus::False) {
        Condition::new(WORKERS_AVAILABLE, false, "NotAvailable")
    } else {
        Condition::new(WORKERS_AVAILABLE, ConditionStatus::Unknown, "AvailableUnknown")
    };
    condition.with_message(format!("Not available: {}", named(&lacking).join("; ")))
}

/// True while the condition of this type is true on the control plane or a group of workers.
fn activity(type_: &str, observed: &Observed) -> Condition {
    let control_plane = observed
        .control_plane
        .iter()
        .filter(|part| part.condition(type_).is_some_and(|found| found.is_true()));
    let sets = standalone_sets(observed).map(|each| Group {
        kind: "MachineSet",
        name: each.name(),
        conditions: each.status.as_ref().map(|status| &status.conditions),
    });
    let groups = deployments_and_pools(observed).chain(sets);
    let groups: Vec<_> = groups.filter(|group| group.verdict(type_) == ConditionStatus::True).collect();
    let busy = control_plane.map(Part::to_string).chain(named(&groups));
    let lines: Vec<_> = busy.map(|names| format!("* {names}")).collect();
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
        .positive(REMOTE_CONNECTION_PROBE)
        .positive(WORKERS_AVAILABLE)
        .gates(&cluster.spec.availability_gates)
        .gates(&observed.class_gates)
        .condition(AVAILABLE)
}

/// What the topology's controller waits for, so that `Waiting` is the one place to look.
fn topology_blocker(cluster: &Cluster, conditions: &Conditions) -> Option<(Reason, String)> {
    cluster.spec.topology.as_ref()?;
    let unmet = conditions.get(Cluster::TOPOLOGY_RECONCILED).filter(|found| !found.is_true())?;
    let reason = if unmet.reason == reasons::RESTORE_INCOMPLETE {
        reasons::RESTORE_INCOMPLETE
    } else {
        reasons::WAITING_FOR_TOPOLOGY
    };
    Some((reason, unmet.message.clone()))
}

/// The earliest thing that keeps the Cluster from being Available. All that follows it waits too.
fn blocker(cluster: &Cluster, observed: &Observed, conditions: &Conditions) -> Option<(Reason, String)> {
    let unmet =
        |type_| conditions.get(type_).filter(|found| !found.is_true()).map(|found| found.message.clone());
    let provisioned =
        cluster.status.as_ref().and_then(|status| status.initialization.infrastructure_provisioned);
    if provisioned != Some(true) || !conditions.is_true(INFRASTRUCTURE_READY) {
        let of_part = observed.infrastructure.as_ref().map(|part| part.quoted_blocker("is not ready", READY));
        return Some((reasons::WAITING_FOR_INFRASTRUCTURE, of_part.or_else(|| unmet(INFRASTRUCTURE_READY))?));
    }
    if has_standalone_control_plane(cluster) && cluster.spec.control_plane_endpoint.authority().is_none() {
        return Some((
            reasons::WAITING_FOR_ENDPOINT,
            "No provider supplies spec.controlPlaneEndpoint. Set its host and port".into(),
        ));
    }
    if let Some(message) = unmet(CONTROL_PLANE_INITIALIZED).or_else(|| unmet(CONTROL_PLANE_AVAILABLE)) {
        let of_part =
            observed.control_plane.as_ref().map(|part| part.quoted_blocker("is not available", AVAILABLE));
        return Some((reasons::WAITING_FOR_CONTROL_PLANE, of_part.unwrap_or(message)));
    }
    (unmet(REMOTE_CONNECTION_PROBE).map(|message| (reasons::WAITING_FOR_CONNECTION, message)))
        .or_else(|| unmet(WORKERS_AVAILABLE).map(|message| (reasons::WAITING_FOR_WORKERS, message)))
        .or_else(|| unmet(AVAILABLE).map(|message| (reasons::WAITING_FOR_CONDITION, first_point(&message))))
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
