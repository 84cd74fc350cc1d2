//! The status of a control plane, and the conditions that it owns on its Machines.

use jiff::SignedDuration;
use keelwright_api::labels;
use keelwright_api::meta::{Condition, ConditionStatus};
use keelwright_api::replicas::{Replicas, listed};
use keelwright_object::ApiObject;

use super::health::{self, ETCD_CLUSTER, unknown};
use super::observed::Observed;
use super::survey::{Assessed, Survey};
use super::{ControlPlanePlan, departure, has_stacked_etcd, membership, quorum, remediation, skew};
use crate::key_pairs;

const FASTEST_ETCD_RETRY: SignedDuration = SignedDuration::from_secs(1);
const SLOWEST_ETCD_RETRY: SignedDuration = SignedDuration::from_secs(60);

pub(super) fn report(plan: &mut ControlPlanePlan, survey: &Survey) {
    let Survey { control_plane, cluster, observed, .. } = *survey;
    let is_initialized = survey.is_initialized();
    // Every join waits for this news, and a write to a Machine that loses a conflict would put it off.
    if is_initialized == survey.is_reported_initialized() {
        report_on_machines(plan, survey);
    }
    count_replicas(plan, observed, control_plane.spec.replicas.unwrap_or(1));

    let certificates = certificates(plan, survey);
    let available = available(survey, &certificates);
    let was_available =
        control_plane.status.as_ref().is_some_and(|status| status.conditions.is_true("Available"));
    if !available.is_true() && !was_available && is_initialized == survey.is_reported_initialized() {
        plan.interim();
    }
    let mut conditions = vec![
        available,
        Condition::new(
            "Initialized",
            is_initialized,
            if is_initialized { "Initialized" } else { "NotInitialized" },
        ),
        certificates,
        summarize(survey, "ControlPlaneComponentsHealthy", |type_| !health::is_about_etcd(type_)),
        Condition::new("Deleting", false, "NotDeleting"),
    ];
    if let Err(wait) = skew::require_supported(survey) {
        conditions.push(Condition::new("RollingOut", false, "NotRollingOut").with_message(wait.message));
    }
    if has_stacked_etcd(control_plane) {
        let etcd = etcd_cluster(survey);
        schedule_etcd_reading(plan, survey, &etcd);
        conditions.push(etcd);
    }

    let status = plan.object.status.get_or_insert_default();
    status.conditions.extend(conditions);
    status.initialization.control_plane_initialized = is_initialized.then_some(true);
    status.last_remediation = remediation::latest(survey).or(status.last_remediation.take());
    status.selector = Some(format!("{}={},{}", labels::CLUSTER_NAME, cluster.name(), labels::CONTROL_PLANE));
}

fn report_on_machines(plan: &mut ControlPlanePlan, survey: &Survey) {
    let mut replicas = Vec::from_iter(&survey.replicas);
    // A young Machine changes often, and a conflict over it ends the pass.
    replicas.sort_by_key(|replica| replica.seniority());
    for replica in replicas {
        let remediation = remediation::condition(survey, replica);
        if !replica.is_staying() && remediation.is_none() {
            continue;
        }
        plan.update_status(replica.machine(), |machine| {
            let conditions = &mut machine.status.get_or_insert_default().conditions;
            conditions.extend(remediation);
            if replica.is_staying() {
                conditions.set(replica.drift.condition());
                conditions.extend(replica.health.iter().chain([&replica.labels_and_taints]).cloned());
            }
        });
    }
}

/// The part of the status that follows from the Machines alone.
pub(super) fn count_replicas(plan: &mut ControlPlanePlan, observed: &Observed, desired: i32) {
    let replicas = Replicas::of(observed.replicas.iter().map(|replica| &replica.machine));
    let blockers = Vec::from_iter(plan.waits().iter().map(|wait| wait.message.clone()));
    let status = plan.object.status.get_or_insert_default();
    status.replicas = Some(replicas.count());
    status.ready_replicas = Some(replicas.ready());
    status.available_replicas = Some(replicas.available());
    status.up_to_date_replicas = Some(replicas.up_to_date());
    status.versions = replicas.versions();
    status.version = status.versions.first().map(|oldest| oldest.version.clone());
    status.conditions.extend([
        replicas.all_ready("MachinesReady"),
        replicas.all_up_to_date("MachinesUpToDate"),
        replicas.rolling_out(),
        replicas.scaling_up(desired, &blockers),
        replicas.scaling_down(desired),
        replicas.remediating(),
    ]);
}

fn certificates(plan: &ControlPlanePlan, survey: &Survey) -> Condition {
    let config = &survey.control_plane.spec.kubeadm_config_spec.cluster_configuration;
    let Err(problem) = survey.observed.key_pairs.files(survey.cluster, config) else {
        return Condition::new("CertificatesAvailable", true, "Available");
    };
    // The wait, if there is one, also has the remedy.
    let wait = plan.waits().iter().find(|wait| wait.reason == key_pairs::UNAVAILABLE).unwrap_or(&problem);
    Condition::new("CertificatesAvailable", false, "NotAvailable").with_message(&wait.message)
}

/// A healthy etcd member knows a leader, so one wholly healthy Machine also vouches for the quorum.
fn available(survey: &Survey, certificates: &Condition) -> Condition {
    let problem = if !survey.is_initialized() {
        "The control plane is not initialized yet".to_owned()
    } else if let Err(loss) = quorum::require(survey) {
        loss.message
    } else if let Err(unreachable) = &survey.observed.workload {
        format!("The control plane cannot be reached: {unreachable}")
    } else if !survey.replicas.iter().any(Assessed::is_healthy) {
        "No Machine has all of its control plane components healthy".to_owned()
    } else if !certificates.is_true() {
        certificates.message.clone()
    } else {
        return Condition::new("Available", true, "Available");
    };
    Condition::new("Available", false, "NotAvailable").with_message(problem)
}

/// Sums up some of the health conditions of the Machines that have a Node and are staying.
fn summarize(survey: &Survey, type_: &str, counts: impl Fn(&str) -> bool) -> Condition {
    let joined = survey.replicas.iter().filter(|replica| replica.is_staying() && !replica.is_joining());
    let with = |status: ConditionStatus| {
        let has_it =
            |replica: &&Assessed| replica.health.iter().any(|one| counts(&one.type_) && one.status == status);
        let names = Vec::from_iter(joined.clone().filter(has_it).map(Assessed::name));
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

fn etcd_cluster(survey: &Survey) -> Condition {
    if let Err(loss) = quorum::require(survey) {
        return Condition::new(ETCD_CLUSTER, false, loss.reason).with_message(loss.message);
    }
    let summary = summarize(survey, ETCD_CLUSTER, health::is_about_etcd);
    let all_have_nodes = !survey.replicas.iter().any(Assessed::is_joining);
    if let Some(Ok(membership)) = survey.etcd_reading()
        && let Some(member) =
            survey.unclaimed(membership).next().filter(|_| all_have_nodes && summary.is_true())
    {
        let message = format!("etcd member {} belongs to no Machine", membership::label(member));
        return Condition::new(ETCD_CLUSTER, false, "NotHealthy").with_message(message);
    }
    summary
}

/// Nothing tells us when etcd gets better, so it is asked again, the less often the longer it has been ill.
fn schedule_etcd_reading(plan: &mut ControlPlanePlan, survey: &Survey, etcd: &Condition) {
    let held =
        survey.replicas.iter().find(|replica| departure::depends_on_etcd(replica)).map(Assessed::machine);
    if survey.etcd_reading().is_none() || (etcd.is_true() && held.is_none()) {
        return;
    }
    let previous =
        survey.control_plane.status.as_ref().and_then(|status| status.conditions.get(ETCD_CLUSTER));
    let ill_since = previous
        .filter(|previous| previous.status == etcd.status)
        .and_then(|same| same.last_transition_time.as_ref());
    let since = held.map_or(ill_since, |machine| machine.metadata.deletion_timestamp.as_ref());
    let age = since.map(|since| survey.now.duration_since(since.0)).unwrap_or_default();
    let delay = (age / 8).clamp(FASTEST_ETCD_RETRY, SLOWEST_ETCD_RETRY);
    plan.recheck_at(survey.now.saturating_add(delay).unwrap_or(survey.now));
}
