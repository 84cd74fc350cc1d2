//! What the core's kinds report in `status.deprecated.v1beta1`, beyond what follows from their newer conditions.

use keelwright_api::cluster::{Cluster, Machine, MachineDeployment, MachinePool, MachineSet, MachineSpec};
use keelwright_api::condition_types::{
    CONTROL_PLANE_INITIALIZED, DELETING, INFRASTRUCTURE_READY, NODE_HEALTHY, READY,
};
use keelwright_api::meta::{Condition, ConditionStatus, LegacyCondition, LegacyStatus};
use keelwright_api::replicas::Replicas;
use keelwright_contract::legacy_status::Severity::{Error, Info, Warning};
use keelwright_contract::legacy_status::{
    self as legacy, BOOTSTRAP_READY, CONTROL_PLANE_READY, DRAINING_SUCCEEDED, MACHINES_CREATED,
    REPLICAS_READY, condition, holds, set,
};
use keelwright_engine::{Reason, Wait};
use keelwright_object::ApiObject;

use crate::provider::{Part, WAS_DELETED};
use crate::reasons;

const WAITING_FOR_INFRASTRUCTURE: &str = "WaitingForInfrastructure";

/// The provider's `Ready` under another type. Without one, `passed` decides: whether the object's milestone was
/// ever reached. A deletion ends that.
fn mirror(type_: &str, part: Option<&Part>, passed: Option<bool>, waiting: &str) -> LegacyCondition {
    match part.and_then(|part| part.legacy_condition(READY)) {
        Some(ready) => LegacyCondition { reason: ready.reason.clone(), ..legacy::mirror(type_, &ready) },
        None => condition(
            type_,
            passed == Some(true) && part.and_then(Part::object).is_some() && waiting != DELETING,
            (Info, waiting),
            "",
        ),
    }
}

fn bootstrap_ready(spec: &MachineSpec, config: Option<&Part>) -> LegacyCondition {
    if spec.bootstrap.data_secret_name.is_some() {
        return holds(BOOTSTRAP_READY);
    }
    mirror(BOOTSTRAP_READY, config, None, "WaitingForDataSecret")
}

/// The reason while a provider's object does not say why it is not ready.
fn waiting<'a>(owner: &impl ApiObject, part: Option<&Part>, reason: &'a str) -> &'a str {
    if !owner.is_deleting() {
        reason
    } else if part.and_then(Part::object).is_some() {
        DELETING
    } else {
        "Deleted"
    }
}

/// Takes over the first failure that a provider reports. The cluster autoscaler replaces a Machine that has one.
fn report_failure(status: &mut LegacyStatus, parts: [Option<&Part>; 2]) {
    let mut parts = parts.into_iter().flatten();
    status.failure_reason = parts.clone().find_map(|part| part.text("/status/failureReason"));
    status.failure_message = parts.find_map(|part| {
        legacy::failure_message(&format!("{part} has failed: {}", part.text("/status/failureMessage")?))
    });
}

pub(crate) fn of_cluster(cluster: &mut Cluster, infrastructure: Option<&Part>, control_plane: Option<&Part>) {
    let has_topology = cluster.spec.topology.is_some();
    let passed = cluster.status.get_or_insert_default().initialization.clone();
    let infrastructure_ready = if infrastructure.is_some() || has_topology {
        let reason = waiting(cluster, infrastructure, WAITING_FOR_INFRASTRUCTURE);
        mirror(INFRASTRUCTURE_READY, infrastructure, passed.infrastructure_provisioned, reason)
    } else {
        holds(INFRASTRUCTURE_READY)
    };
    let control_plane_ready = (control_plane.is_some() || has_topology).then(|| {
        let reason = waiting(cluster, control_plane, "WaitingForControlPlane");
        mirror(CONTROL_PLANE_READY, control_plane, passed.control_plane_initialized, reason)
    });
    let status = cluster.status.get_or_insert_default();
    let reason = if control_plane_ready.is_some() {
        "WaitingForControlPlaneProviderInitialized"
    } else {
        "MissingNodeRef"
    };
    let is_initialized = status.conditions.is_true(CONTROL_PLANE_INITIALIZED);
    let initialized = condition(CONTROL_PLANE_INITIALIZED, is_initialized, (Info, reason), "");

    let older = &mut status.deprecated.v1beta1;
    for each in [infrastructure_ready, initialized].into_iter().chain(control_plane_ready) {
        set(&mut older.conditions, each);
    }
    report_failure(older, [infrastructure, control_plane]);
}

pub(crate) fn of_machine(machine: &mut Machine, config: Option<&Part>, host: &Part) {
    let is_deleting = machine.is_deleting();
    let reason = waiting(machine, Some(host), WAITING_FOR_INFRASTRUCTURE);
    let status = machine.status.get_or_insert_default();
    let (newer, older) = (&status.conditions, &mut status.deprecated.v1beta1);
    set(&mut older.conditions, bootstrap_ready(&machine.spec, config));
    let provisioned = status.initialization.infrastructure_provisioned;
    set(&mut older.conditions, mirror(INFRASTRUCTURE_READY, Some(host), provisioned, reason));
    if let Some(health) = newer.get(NODE_HEALTHY) {
        set(&mut older.conditions, node_healthy(health, machine.spec.provider_id.is_some()));
    }
    report_deletion(&mut older.conditions, newer.get(DELETING).filter(|deleting| deleting.is_true()));

    report_failure(older, [Some(host), config]);
    if let Some(lost) = newer.get(INFRASTRUCTURE_READY).filter(|ready| ready.reason == WAS_DELETED)
        && provisioned == Some(true)
        && !is_deleting
    {
        older.failure_reason = Some("InvalidConfiguration".into());
        older.failure_message = legacy::failure_message(&lost.message);
    }
}

fn node_healthy(newer: &Condition, has_provider_id: bool) -> LegacyCondition {
    let (status, explanation) = match newer.reason.as_str() {
        "InspectionFailed" if has_provider_id => (ConditionStatus::False, (Warning, "NodeProvisioning")),
        "InspectionFailed" => (ConditionStatus::False, (Info, "WaitingForNodeRef")),
        "NodeDeleted" => (newer.status, (Error, "NodeNotFound")),
        "ConnectionDown" => (newer.status, (Warning, "NodeInspectionFailed")),
        _ => (newer.status, (Warning, "NodeConditionsFailed")),
    };
    condition(NODE_HEALTHY, status, explanation, &newer.message)
}

/// Control plane providers wait for a hook's condition to be false before they do what the hook is for.
fn report_deletion(conditions: &mut Vec<LegacyCondition>, deleting: Option<&Condition>) {
    const STEPS: [(&str, Reason, &str); 4] = [
        ("PreDrainDeleteHookSucceeded", reasons::WAITING_FOR_PRE_DRAIN_HOOK, "WaitingExternalHook"),
        (DRAINING_SUCCEEDED, reasons::DRAINING_NODE, "Draining"),
        ("VolumeDetachSucceeded", reasons::WAITING_FOR_VOLUME_DETACH, "WaitingForVolumeDetach"),
        ("PreTerminateDeleteHookSucceeded", reasons::WAITING_FOR_PRE_TERMINATE_HOOK, "WaitingExternalHook"),
    ];
    const AFTERWARDS: [Reason; 3] = [
        reasons::WAITING_FOR_INFRASTRUCTURE_DELETION,
        reasons::WAITING_FOR_BOOTSTRAP_DELETION,
        reasons::DELETING_NODE,
    ];
    let reached = deleting.and_then(|deleting| {
        let mut order = STEPS.iter().map(|(_, reason, _)| *reason).chain(AFTERWARDS);
        Some((order.position(|reason| deleting.reason == reason)?, &deleting.message))
    });
    for (step, (type_, _, reason)) in STEPS.into_iter().enumerate() {
        match reached {
            Some((current, message)) if step <= current => {
                set(conditions, condition(type_, step < current, (Info, reason), message));
            }
            _ => conditions.retain(|present| present.type_ != type_),
        }
    }
}

/// The Machines whose Node is ready, and those of them that have been so for long enough.
fn ready_and_available(machines: &[Machine], template: &MachineSpec) -> (i32, i32) {
    let ready = legacy::ready_replicas(machines);
    let must_last = template.min_ready_seconds.is_some_and(|seconds| seconds > 0);
    (ready, if must_last { Replicas::of(machines).available().min(ready) } else { ready })
}

pub(crate) fn of_set(set: &mut MachineSet, machines: &[Machine], desired: i32, blocker: Option<&Wait>) {
    let template = &set.spec.template;
    let (ready, available) = ready_and_available(machines, &template.spec);
    let has_labels = |machine: &&Machine| {
        template.metadata.labels.iter().all(|(key, value)| machine.label(key) == Some(value))
    };
    let older = &mut set.status.get_or_insert_default().deprecated.v1beta1;
    older.fully_labeled_replicas = Some(Replicas::of(machines.iter().filter(has_labels)).count());
    older.ready_replicas = Some(ready);
    older.available_replicas = Some(available);
    legacy::report_machines(
        &mut older.common.conditions,
        &machines.iter().collect::<Vec<_>>(),
        desired,
        ready,
    );
    if let Some(Wait { reason, message }) = blocker {
        let reason = if *reason == reasons::PREFLIGHT_CHECK_FAILED {
            reason.as_str()
        } else {
            "MachineCreationFailed"
        };
        legacy::set(
            &mut older.common.conditions,
            condition(MACHINES_CREATED, false, (Error, reason), message),
        );
    }
}

pub(crate) fn ready_of(set: &MachineSet) -> Option<&LegacyCondition> {
    legacy::get(&set.status.as_ref()?.deprecated.v1beta1.common.conditions, READY)
}

/// `wanted` is what its sets ask for in all, which includes a rollout's surge.
pub(crate) fn of_deployment(
    deployment: &mut MachineDeployment,
    machines: &[Machine],
    current: Option<&MachineSet>,
    wanted: i32,
) {
    const SET_READY: &str = "MachineSetReady";
    let (ready, available) = ready_and_available(machines, &deployment.spec.template.spec);
    let status = deployment.status.get_or_insert_default();
    let older = &mut status.deprecated.v1beta1;
    older.updated_replicas = status.up_to_date_replicas;
    older.ready_replicas = Some(ready);
    older.available_replicas = Some(available);
    older.unavailable_replicas = Some(wanted.saturating_sub(available).max(0));
    let set_ready = match current.and_then(ready_of) {
        Some(ready) => legacy::mirror(SET_READY, ready),
        None => condition(SET_READY, false, (Info, "WaitingForMachineSet"), ""),
    };
    set(&mut older.conditions, set_ready);
}

pub(crate) fn of_pool(pool: &mut MachinePool, config: Option<&Part>, infrastructure: &Part) {
    let reason = waiting(pool, Some(infrastructure), WAITING_FOR_INFRASTRUCTURE);
    let status = pool.status.get_or_insert_default();
    let [count, ready, available] =
        [status.replicas, status.ready_replicas, status.available_replicas].map(Option::unwrap_or_default);
    let older = &mut status.deprecated.v1beta1;
    older.ready_replicas = Some(ready);
    older.available_replicas = Some(available);
    older.unavailable_replicas = Some(count.saturating_sub(available).max(0));
    for each in [
        bootstrap_ready(&pool.spec.template.spec, config),
        mirror(
            INFRASTRUCTURE_READY,
            Some(infrastructure),
            status.initialization.infrastructure_provisioned,
            reason,
        ),
        condition(REPLICAS_READY, ready == count, (Info, "WaitingForReplicasReady"), ""),
    ] {
        set(&mut older.common.conditions, each);
    }
    report_failure(&mut older.common, [Some(infrastructure), config]);
}
