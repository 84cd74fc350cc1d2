//! Machines that have failed, before or after they joined.

use jiff::SignedDuration;
use keelwright_api::condition_types::{BOOTSTRAP_CONFIG_READY, INFRASTRUCTURE_READY, NODE_READY};
use keelwright_api::meta::Condition;
use keelwright_contract::membership::is_control_plane;
use keelwright_object::{ApiObject, Object};

use crate::Survey;
use crate::clusters::is_active;
use crate::conditions::{condition, conditions};
use crate::finding::{Found, about};

/// The default of a health check's `nodeStartupTimeoutSeconds`.
const NODE_STARTUP: SignedDuration = SignedDuration::from_mins(10);
/// A new Node is not Ready until its network plugin runs.
const NETWORK_STARTUP: SignedDuration = SignedDuration::from_mins(5);
/// An etcd member joins as a learner, and a component restarts when it loses its lease in a rollout.
const COMPONENT_STARTUP: SignedDuration = SignedDuration::from_mins(1);

const ETCD_MEMBER_HEALTHY: &str = "EtcdMemberHealthy";

pub(crate) fn node_of(machine: &Object) -> Option<&str> {
    machine.body["status"]["nodeRef"]["name"].as_str()
}

pub(crate) fn failed_bootstraps(survey: &Survey) -> Vec<Found> {
    describe(survey, "Correct the cause", |machine| failure_to_start(survey, machine))
}

pub(crate) fn unhealthy(survey: &Survey) -> Vec<Found> {
    describe(survey, "Correct the cause, or start its host if that is down", |machine| {
        if failure_to_start(survey, machine).is_some() { None } else { health_problem(survey, machine) }
    })
}

fn describe(survey: &Survey, repair: &str, problem: impl Fn(&Object) -> Option<String>) -> Vec<Found> {
    let mut found = Vec::new();
    for cluster in survey.clusters().filter(|cluster| is_active(cluster)) {
        for machine in survey.machines_of(cluster).filter(|machine| !machine.is_deleting()) {
            let Some(problem) = problem(machine) else { continue };
            let remedy = if is_control_plane(machine) && !etcd_can_spare(survey, cluster, machine) {
                format!("{repair}. Keep the Machine, since etcd cannot spare a member now")
            } else {
                let (namespace, name) = (machine.namespace(), machine.name());
                format!(
                    "{repair}. If it stays so, `kubectl delete machine -n {namespace} {name}` has its owner make another"
                )
            };
            found.push(about(machine, problem, remedy));
        }
    }
    found
}

/// Whether most members run without this Machine, so that its removal can finish.
fn etcd_can_spare(survey: &Survey, cluster: &Object, machine: &Object) -> bool {
    let members =
        survey.machines_of(cluster).filter(|other| is_control_plane(*other) && node_of(other).is_some());
    let members: Vec<_> = members.collect();
    let runs = |member: &Object| condition(member, NODE_READY).is_some_and(|ready| ready.is_true());
    let others: Vec<_> = members.iter().filter(|other| other.name() != machine.name()).collect();
    let healthy =
        others.iter().filter(|other| runs(other) && health_problem(survey, other).is_none()).count();
    // The member itself votes for its removal.
    let votes = healthy + usize::from(runs(machine));
    survey.lost_quorum(cluster).is_none()
        && (members.is_empty() || (votes > members.len() / 2 && healthy > others.len() / 2))
}

/// The contract has no word for a failure, so this goes by the reasons that providers use.
fn failure_to_start(survey: &Survey, machine: &Object) -> Option<String> {
    let is_provisioned = machine.body["status"]["initialization"]["infrastructureProvisioned"] == true;
    let is_up = is_provisioned && node_of(machine).is_some();
    let is_failure = |report: &Condition| {
        let has_failed = ["Failed", "Error", "NeverJoins"].iter().any(|word| report.reason.ends_with(word));
        let is_about_bootstrap = report.reason == "Failed"
            || report.type_.contains("Bootstrap")
            || report.reason.contains("Bootstrap");
        report.is_false() && has_failed && (!is_up || is_about_bootstrap)
    };
    if let Some(host) = survey.referent(machine, "/spec/infrastructureRef")
        && let Some(failure) = conditions(host).find(is_failure)
    {
        return Some(format!("{host:?} has failed to start: {}", failure.message));
    }
    let host = condition(machine, INFRASTRUCTURE_READY)?;
    if !host.is_true() {
        // Without bootstrap data, the host is not what it waits for.
        let data = condition(machine, BOOTSTRAP_CONFIG_READY).filter(Condition::is_true)?;
        let is_overdue = node_of(machine).is_none()
            && [data, host.clone()]
                .iter()
                .all(|since| survey.has_lasted(since.last_transition_time.as_ref(), NODE_STARTUP));
        return is_overdue.then(|| format!("Its host has not become ready in 10 minutes: {}", host.message));
    }
    let is_overdue =
        node_of(machine).is_none() && survey.has_lasted(host.last_transition_time.as_ref(), NODE_STARTUP);
    is_overdue.then(|| {
        "Its host has run for over 10 minutes, and has registered no Node. The host's boot log says why"
            .into()
    })
}

fn health_problem(survey: &Survey, machine: &Object) -> Option<String> {
    let node = node_of(machine)?;
    let is_provisioned = machine.body["status"]["initialization"]["infrastructureProvisioned"] == true;
    // A host can count as provisioned while it still starts. It has then been unready since before it had its data.
    let started = condition(machine, BOOTSTRAP_CONFIG_READY).and_then(|data| data.last_transition_time);
    let is_down = |host: &Condition| {
        let since = &host.last_transition_time;
        is_provisioned
            && host.is_false()
            && (*since > started || survey.has_lasted(since.as_ref(), NODE_STARTUP))
    };
    if let Some(host) = condition(machine, INFRASTRUCTURE_READY).filter(is_down) {
        return Some(format!("Its host is not ready: {}", host.message));
    }
    let is_broken = |report: &Condition| {
        (report.type_.ends_with("PodHealthy") || report.type_ == ETCD_MEMBER_HEALTHY)
            && report.is_false()
            && ["Failed", "NotHealthy"].contains(&&*report.reason)
            && survey.has_lasted(report.last_transition_time.as_ref(), COMPONENT_STARTUP)
    };
    if let Some(component) = conditions(machine).find(is_broken) {
        return Some(format!("{} is false: {}", component.type_, component.message));
    }
    // Any other reason is about the connection to the cluster.
    let ready = condition(machine, NODE_READY)?;
    let counts = match ready.reason.as_str() {
        "NodeDeleted" | "NodeReadyUnknown" => true,
        "NodeNotReady" => survey.has_lasted(ready.last_transition_time.as_ref(), NETWORK_STARTUP),
        _ => false,
    };
    counts.then(|| format!("Node {node} is not Ready: {}", ready.message))
}
