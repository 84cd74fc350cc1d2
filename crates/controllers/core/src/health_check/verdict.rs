//! What one health check makes of one Machine.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use keelwright_api::cluster::{Cluster, HealthChecks, Machine, MachineHealthCheck};
use keelwright_api::condition_types::{
    CONTROL_PLANE_INITIALIZED, HEALTH_CHECK_SUCCEEDED, INFRASTRUCTURE_READY, NODE_READY,
    REMOTE_CONNECTION_PROBE,
};
use keelwright_api::meta::{Condition, Conditions};
use keelwright_api::{annotations, replicas};
use keelwright_contract::membership::is_control_plane;
use keelwright_object::ApiObject;

use crate::members::{awaits_restored_host, has_reported};
use crate::provider::Part;
use crate::timing::{after, true_since, while_connected};

/// A condition that some infrastructure providers set on their machines.
const BOOTSTRAP_COMPLETED: &str = "BootstrapCompleted";

/// How long a symptom must last if the check has no timeout for it.
const LEAST_DURATION: i32 = 30;
/// Allows for a status that is written late, and for the two clusters' clocks.
const JOIN_SLACK: i32 = 60;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Healthy,
    /// It has no Node, and the check does not ask for one.
    Tolerated,
    /// Not known to be healthy. It fails at the given time unless something changes.
    Undecided(Option<Timestamp>),
    /// With the `HealthCheckSucceeded` condition that says why.
    Unhealthy(Condition),
}

/// One reason why a Machine may be unhealthy.
struct Symptom {
    reason: &'static str,
    text: String,
    due: Timestamp,
}

/// A Machine, and what can be seen of its Node.
pub(super) struct Target {
    pub(super) machine: Machine,
    pub(super) node: Option<Node>,
    /// The infrastructure machine, while that is not ready.
    pub(super) host: Option<Part>,
}

pub(super) fn judge(
    check: &MachineHealthCheck,
    target: &Target,
    cluster: &Cluster,
    now: Timestamp,
) -> Verdict {
    let Target { machine, node, .. } = target;
    if machine.annotation(annotations::REMEDIATE_MACHINE).is_some() {
        let text = format!("The Machine has the annotation {}", annotations::REMEDIATE_MACHINE);
        return unhealthy(check, &[Symptom { reason: "HasRemediateAnnotation", text, due: now }]);
    }
    let none = Conditions::default();
    let cluster = cluster.status.as_ref().map_or(&none, |status| &status.conditions);
    let can_start = cluster.is_true(INFRASTRUCTURE_READY)
        && (cluster.is_true(CONTROL_PLANE_INITIALIZED) || is_control_plane(machine));
    if !can_start || !has_reported(machine) {
        return Verdict::Undecided(None);
    }

    // Until its host is restored, a Machine's conditions describe the restore. Only its Node counts.
    let mut symptoms = Vec::new();
    if !awaits_restored_host(machine) {
        symptoms.extend(bootstrap_symptom(check, target, cluster));
        symptoms.extend(machine_symptoms(check, machine, cluster));
    }
    match (node, machine.status.as_ref().and_then(|status| status.node_ref.as_ref())) {
        (Some(node), _) => symptoms.extend(node_symptoms(check, node, cluster)),
        (None, Some(gone)) => symptoms.push(deletion_symptom(&gone.name, machine, cluster)),
        (None, None) => symptoms.extend(startup_symptom(check, machine, cluster)),
    }
    let (due, pending): (Vec<_>, Vec<_>) = symptoms.into_iter().partition(|symptom| symptom.due <= now);
    match pending.iter().map(|symptom| symptom.due).min() {
        _ if !due.is_empty() => unhealthy(check, &due),
        Some(deadline) => Verdict::Undecided((deadline < Timestamp::MAX).then_some(deadline)),
        None if node.is_some() => Verdict::Healthy,
        None => Verdict::Tolerated,
    }
}

fn unhealthy(check: &MachineHealthCheck, symptoms: &[Symptom]) -> Verdict {
    let reason = symptoms.first().map_or("Unhealthy", |symptom| symptom.reason);
    let texts: Vec<_> = symptoms.iter().map(|symptom| symptom.text.as_str()).collect();
    let message = format!("{} (MachineHealthCheck {})", texts.join("; "), check.name());
    Verdict::Unhealthy(Condition::new(HEALTH_CHECK_SUCCEEDED, false, reason).with_message(message))
}

fn machine_symptoms(check: &MachineHealthCheck, machine: &Machine, cluster: &Conditions) -> Vec<Symptom> {
    let symptoms = check.spec.checks.unhealthy_machine_conditions.iter().filter_map(|rule| {
        let found = replicas::condition(machine, &rule.type_).filter(|found| found.status == rule.status)?;
        let since = while_connected(found.last_transition_time.as_ref()?.0, cluster);
        Some(Symptom {
            reason: "UnhealthyMachine",
            text: format!(
                "The Machine's condition {} has been {} for {} s",
                rule.type_, rule.status, rule.timeout_seconds
            ),
            due: later(since, rule.timeout_seconds),
        })
    });
    symptoms.collect()
}

fn node_symptoms(check: &MachineHealthCheck, node: &Node, cluster: &Conditions) -> Vec<Symptom> {
    let conditions = node.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default();
    let symptoms = check.spec.checks.unhealthy_node_conditions.iter().filter_map(|rule| {
        let found =
            conditions.iter().find(|found| found.type_ == rule.type_ && found.status == rule.status)?;
        let since = found.last_transition_time.as_ref().or(node.metadata.creation_timestamp.as_ref());
        let since = while_connected(since.map(|time| time.0).unwrap_or_default(), cluster);
        Some(Symptom {
            reason: "UnhealthyNode",
            text: format!(
                "The Node's condition {} has been {} for {} s",
                rule.type_, rule.status, rule.timeout_seconds
            ),
            due: later(since, rule.timeout_seconds),
        })
    });
    symptoms.collect()
}

/// It counts from when the Machine's own controller missed the Node too.
fn deletion_symptom(node: &str, machine: &Machine, cluster: &Conditions) -> Symptom {
    let missed = replicas::condition(machine, NODE_READY).filter(|found| found.is_false());
    let since = missed.and_then(|found| found.last_transition_time.as_ref());
    let due = since.map_or(Timestamp::MAX, |time| later(while_connected(time.0, cluster), LEAST_DURATION));
    Symptom { reason: "NodeDeleted", text: format!("Node {node} was deleted"), due }
}

/// A bootstrap can fail after its Node has joined, and that Node may look healthy. A host that was ready once
/// is not judged so: its provider may only have lost its way to the cloud.
fn bootstrap_symptom(check: &MachineHealthCheck, target: &Target, cluster: &Conditions) -> Option<Symptom> {
    let unready =
        replicas::condition(&target.machine, INFRASTRUCTURE_READY).filter(|found| found.is_false())?;
    let unready_since = unready.last_transition_time.as_ref()?.0;
    let reason = "BootstrapFailed";
    let bootstrap = target.host.as_ref().and_then(|host| host.condition(BOOTSTRAP_COMPLETED));
    if bootstrap.is_some_and(|found| found.is_false() && found.reason == "Failed") {
        let text = "The provider reports that the bootstrap failed".to_owned();
        return Some(Symptom { reason, text, due: later(unready_since, LEAST_DURATION) });
    }
    let joined = target.node.as_ref()?.metadata.creation_timestamp.as_ref()?.0;
    let seconds = startup_timeout(check)?;
    (unready_since <= later(joined, JOIN_SLACK)).then(|| Symptom {
        reason,
        text: format!("The host did not become ready within {seconds} s after its Node joined"),
        due: later(while_connected(joined, cluster), seconds),
    })
}

/// `None` if the user has turned it off.
fn startup_timeout(check: &MachineHealthCheck) -> Option<i32> {
    let given = check.spec.checks.node_startup_timeout_seconds;
    Some(given.unwrap_or(HealthChecks::DEFAULT_NODE_STARTUP_TIMEOUT_SECONDS)).filter(|seconds| *seconds > 0)
}

/// The clock starts when the last thing that a join needs was there. A restore starts it again.
fn startup_symptom(check: &MachineHealthCheck, machine: &Machine, cluster: &Conditions) -> Option<Symptom> {
    let seconds = startup_timeout(check)?;
    let needs = [INFRASTRUCTURE_READY, CONTROL_PLANE_INITIALIZED, REMOTE_CONNECTION_PROBE]
        .map(|type_| cluster.get(type_));
    let needs = needs.into_iter().chain([replicas::condition(machine, INFRASTRUCTURE_READY)]);
    let made = machine.metadata.creation_timestamp.as_ref().map(|time| time.0);
    let since = needs.filter_map(true_since).chain(made).max()?;
    let text = format!("No Node joined within {seconds} s");
    Some(Symptom { reason: "NodeStartupTimeout", text, due: later(since, seconds) })
}

fn later(time: Timestamp, seconds: i32) -> Timestamp {
    after(time, SignedDuration::from_secs(seconds.into()))
}
