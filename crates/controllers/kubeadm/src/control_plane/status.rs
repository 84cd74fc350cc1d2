//! The status of a control plane, and the conditions that it owns on its Machines.

use jiff::SignedDuration;
use keelwright_api::condition_types::{
    self, AVAILABLE, CERTIFICATES_AVAILABLE, CONTROL_PLANE_COMPONENTS_HEALTHY, DELETING,
    ETCD_CLUSTER_HEALTHY, MACHINES_READY, MACHINES_UP_TO_DATE, ROLLING_OUT,
};
use keelwright_api::control_plane::KubeadmControlPlaneStatus;
use keelwright_api::labels;
use keelwright_api::meta::{Condition, ConditionStatus};
use keelwright_api::replicas::{Replicas, listed};
use keelwright_contract::in_place;
use keelwright_contract::legacy_status::{self, MACHINES_SPEC_UP_TO_DATE, Severity};
use keelwright_object::ApiObject;

use super::assessment::{AssessedReplica, Assessment};
use super::health::{self, unknown};
use super::observed::Observed;
use super::{ControlPlanePlan, has_stacked_etcd, membership, quorum, remediation, removal, skew};
use crate::{provisioned_endpoint, reasons};

const FASTEST_ETCD_RETRY: SignedDuration = SignedDuration::from_secs(1);
const SLOWEST_ETCD_RETRY: SignedDuration = SignedDuration::from_secs(60);

pub(super) fn report(plan: &mut ControlPlanePlan, assessment: &Assessment) {
    let Assessment { control_plane, cluster, observed, .. } = *assessment;
    let is_initialized = assessment.is_initialized();
    // The reconcile that first reports initialization writes no Machine. Every join waits for that status,
    // and a conflict on a Machine would delay it.
    if is_initialized == assessment.is_reported_initialized() {
        report_on_machines(plan, assessment);
    }
    let desired = control_plane.spec.replicas.unwrap_or(1);
    count_replicas(plan, observed, desired);

    let certificates = certificates(plan, assessment);
    let available = available(assessment, &certificates);
    let was_available =
        control_plane.status.as_ref().is_some_and(|status| status.conditions.is_true(AVAILABLE));
    let is_rolling = (plan.object.status.as_ref())
        .is_some_and(|status| status.replicas > Some(desired) && status.conditions.is_true(ROLLING_OUT));
    let is_news =
        available.is_true() != was_available || is_initialized != assessment.is_reported_initialized();
    if !is_news && (!was_available || is_rolling) {
        plan.mark_status_interim();
    }
    let mut conditions = vec![
        available,
        Condition::new(
            condition_types::INITIALIZED,
            is_initialized,
            if is_initialized { "Initialized" } else { "NotInitialized" },
        ),
        summarize(assessment, CONTROL_PLANE_COMPONENTS_HEALTHY, |type_| !health::is_about_etcd(type_)),
        Condition::new(DELETING, false, "NotDeleting"),
    ];
    // While the infrastructure is being made, nothing has been tried yet that could have failed.
    if certificates.is_true() || is_initialized || provisioned_endpoint(cluster).is_ok() {
        conditions.push(certificates);
    }
    if let Err(wait) = skew::require_supported(assessment) {
        conditions.push(Condition::new(ROLLING_OUT, false, "NotRollingOut").with_message(wait.message));
    }
    if has_stacked_etcd(control_plane) {
        let etcd = etcd_cluster(assessment);
        schedule_etcd_reading(plan, assessment, &etcd);
        conditions.push(etcd);
    }

    let status = plan.object.status.get_or_insert_default();
    status.conditions.extend(conditions);
    let is_up =
        legacy_status::condition(AVAILABLE, is_initialized, (Severity::Info, "WaitingForKubeadmInit"), "");
    legacy_status::set(&mut status.deprecated.v1beta1.common.conditions, is_up);
    status.initialization.control_plane_initialized = is_initialized.then_some(true);
    status.last_remediation = remediation::latest(assessment).or(status.last_remediation.take());
    status.selector = Some(format!("{}={},{}", labels::CLUSTER_NAME, cluster.name(), labels::CONTROL_PLANE));
}

fn report_on_machines(plan: &mut ControlPlanePlan, assessment: &Assessment) {
    let mut replicas: Vec<_> = assessment.replicas.iter().collect();
    // A young Machine changes often, and a conflict over it ends the reconcile.
    replicas.sort_by_key(|replica| replica.age_rank());
    for replica in replicas {
        let remediation = remediation::condition(assessment, replica);
        if !replica.is_staying() && remediation.is_none() {
            continue;
        }
        plan.update_status(replica.machine(), |machine| {
            let conditions = &mut machine.status.get_or_insert_default().conditions;
            conditions.extend(remediation);
            if replica.is_staying() {
                conditions.set(in_place::up_to_date(replica.machine(), replica.drift.condition()));
                conditions.extend(replica.health.iter().chain([&replica.labels_and_taints]).cloned());
            }
        });
    }
}

/// The part of the status that follows from the Machines alone.
pub(super) fn count_replicas(plan: &mut ControlPlanePlan, observed: &Observed, desired: i32) {
    let replicas = Replicas::of(observed.replicas.iter().map(|replica| &replica.machine));
    let blockers: Vec<_> = plan.waits().iter().map(|wait| wait.message.clone()).collect();
    let status = plan.object.status.get_or_insert_default();
    status.replicas = Some(replicas.count());
    status.ready_replicas = Some(replicas.ready());
    status.available_replicas = Some(replicas.available());
    status.up_to_date_replicas = Some(replicas.up_to_date());
    status.versions = replicas.versions();
    status.version = status.versions.first().map(|oldest| oldest.version.clone());
    status.conditions.extend([
        replicas.all_ready(MACHINES_READY),
        replicas.all_up_to_date(MACHINES_UP_TO_DATE),
        replicas.rolling_out(),
        replicas.scaling_up(desired, &blockers),
        replicas.scaling_down(desired),
        replicas.remediating(),
    ]);
    count_legacy_replicas(status, observed, desired);
}

fn count_legacy_replicas(status: &mut KubeadmControlPlaneStatus, observed: &Observed, desired: i32) {
    let machines: Vec<_> = observed.replicas.iter().map(|replica| &replica.machine).collect();
    let ready = legacy_status::ready_replicas(machines.iter().copied());
    let older = &mut status.deprecated.v1beta1;
    older.updated_replicas = status.up_to_date_replicas;
    older.ready_replicas = Some(ready);
    older.unavailable_replicas = status.replicas.map(|count| count - ready);

    let conditions = &mut older.common.conditions;
    legacy_status::report_machines(conditions, &machines, desired, status.ready_replicas.unwrap_or(0));
    let is_rolling = status.conditions.is_true(ROLLING_OUT);
    // As in Cluster API, it appears with the first rollout.
    if is_rolling || legacy_status::get(conditions, MACHINES_SPEC_UP_TO_DATE).is_some() {
        let explanation = (Severity::Warning, "RollingUpdateInProgress");
        legacy_status::set(
            conditions,
            legacy_status::condition(MACHINES_SPEC_UP_TO_DATE, !is_rolling, explanation, ""),
        );
    }
}

fn certificates(plan: &ControlPlanePlan, assessment: &Assessment) -> Condition {
    let config = &assessment.control_plane.spec.kubeadm_config_spec.cluster_configuration;
    let Err(problem) = assessment.observed.key_pairs.files(assessment.cluster, config) else {
        return Condition::new(CERTIFICATES_AVAILABLE, true, "Available");
    };
    // The wait, if there is one, also has the remedy.
    let wait =
        plan.waits().iter().find(|wait| wait.reason == reasons::CERTIFICATES_UNAVAILABLE).unwrap_or(&problem);
    Condition::new(CERTIFICATES_AVAILABLE, false, "NotAvailable").with_message(&wait.message)
}

/// A healthy etcd member knows a leader, so one wholly healthy Machine also vouches for the quorum.
fn available(assessment: &Assessment, certificates: &Condition) -> Condition {
    let problem = if !assessment.is_initialized() {
        "The control plane is not initialized yet".to_owned()
    } else if let Err(loss) = quorum::require(assessment) {
        loss.message
    } else if let Err(unreachable) = &assessment.observed.workload {
        format!("The control plane cannot be reached: {unreachable}")
    } else if !assessment.replicas.iter().any(AssessedReplica::is_healthy) {
        "No Machine has all of its control plane components healthy".to_owned()
    } else if !certificates.is_true() {
        certificates.message.clone()
    } else {
        return Condition::new(AVAILABLE, true, "Available");
    };
    Condition::new(AVAILABLE, false, "NotAvailable").with_message(problem)
}

/// Sums up some of the health conditions of the Machines that have a Node and are staying.
fn summarize(assessment: &Assessment, type_: &str, counts: impl Fn(&str) -> bool) -> Condition {
    let joined = assessment.replicas.iter().filter(|replica| replica.is_staying() && !replica.is_joining());
    let with = |status: ConditionStatus| {
        let has_it = |replica: &&AssessedReplica| {
            replica.health.iter().any(|one| counts(&one.type_) && one.status == status)
        };
        let names: Vec<_> = joined.clone().filter(has_it).map(AssessedReplica::name).collect();
        (!names.is_empty()).then(|| listed("Machine", names))
    };
    if let Some(machines) = with(ConditionStatus::False) {
        Condition::new(type_, false, "NotHealthy").with_message(format!("Not healthy on {machines}"))
    } else if let Some(machines) = with(ConditionStatus::Unknown) {
        unknown(type_, "HealthUnknown", format!("Not known to be healthy on {machines}"))
    } else if with(ConditionStatus::True).is_none() {
        unknown(type_, "InspectionFailed", "No Machine has a Node")
    } else {
        Condition::new(type_, true, "Healthy")
    }
}

fn etcd_cluster(assessment: &Assessment) -> Condition {
    if let Err(loss) = quorum::require(assessment) {
        return Condition::new(ETCD_CLUSTER_HEALTHY, false, loss.reason).with_message(loss.message);
    }
    let summary = summarize(assessment, ETCD_CLUSTER_HEALTHY, health::is_about_etcd);
    let all_have_nodes = !assessment.replicas.iter().any(AssessedReplica::is_joining);
    if let Some(Ok(membership)) = assessment.etcd_reading()
        && all_have_nodes
        && summary.is_true()
        && let Some(member) = assessment.unclaimed(membership).next()
    {
        let message = format!("etcd member {} belongs to no Machine", membership::label(member));
        return Condition::new(ETCD_CLUSTER_HEALTHY, false, "NotHealthy").with_message(message);
    }
    summary
}

/// etcd cannot be watched. While it is unhealthy it is polled, at intervals that grow with time.
fn schedule_etcd_reading(plan: &mut ControlPlanePlan, assessment: &Assessment, etcd: &Condition) {
    let held = assessment
        .replicas
        .iter()
        .find(|replica| removal::depends_on_etcd(replica))
        .map(AssessedReplica::machine);
    if assessment.etcd_reading().is_none() || (etcd.is_true() && held.is_none()) {
        return;
    }
    let previous = assessment
        .control_plane
        .status
        .as_ref()
        .and_then(|status| status.conditions.get(ETCD_CLUSTER_HEALTHY));
    let unhealthy_since = previous
        .filter(|previous| previous.status == etcd.status)
        .and_then(|same| same.last_transition_time.as_ref());
    let since = held.map_or(unhealthy_since, |machine| machine.metadata.deletion_timestamp.as_ref());
    let age = since.map(|since| assessment.now.duration_since(since.0)).unwrap_or_default();
    let delay = (age / 8).clamp(FASTEST_ETCD_RETRY, SLOWEST_ETCD_RETRY);
    plan.recheck_in(delay);
}
