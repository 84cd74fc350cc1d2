//! The health of one control plane Machine's static pods and etcd member, as conditions.

use k8s_openapi::api::core::v1::{Node, Pod};
use keelwright_api::meta::{Condition, ConditionStatus};
use keelwright_api::replicas;
use keelwright_engine::Unreachable;
use keelwright_object::ApiObject;

use super::observed::{Replica, WorkloadState};

pub(super) const API_SERVER_POD: &str = "APIServerPodHealthy";
pub(super) const ETCD_POD: &str = "EtcdPodHealthy";
pub(super) const ETCD_MEMBER: &str = "EtcdMemberHealthy";

/// Each condition's type and the component whose pod it is about.
const CHECKS: [(&str, Option<&str>); 5] = [
    (API_SERVER_POD, Some("kube-apiserver")),
    ("ControllerManagerPodHealthy", Some("kube-controller-manager")),
    ("SchedulerPodHealthy", Some("kube-scheduler")),
    (ETCD_POD, Some("etcd")),
    (ETCD_MEMBER, None),
];

pub(super) fn checks(has_stacked_etcd: bool) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
    CHECKS.into_iter().filter(move |(type_, _)| has_stacked_etcd || !is_about_etcd(type_))
}

pub(super) fn is_about_etcd(type_: &str) -> bool {
    matches!(type_, ETCD_POD | ETCD_MEMBER)
}

pub(super) fn condition_types(has_stacked_etcd: bool) -> impl Iterator<Item = &'static str> {
    checks(has_stacked_etcd).map(|(type_, _)| type_)
}

pub(super) fn of(
    replica: &Replica,
    workload: &Result<WorkloadState, Unreachable>,
    has_stacked_etcd: bool,
) -> Vec<Condition> {
    let check = |(type_, component): (&str, Option<&str>)| {
        let (node, workload) = match inspectable(type_, replica, workload) {
            Ok(found) => found,
            Err(condition) => return *condition,
        };
        let Some(component) = component else { return member(replica, node, workload) };
        match &replica.node {
            None => {
                Condition::new(type_, false, "Failed").with_message(format!("Node {node} does not exist"))
            }
            Some(found) if is_silent(found) => {
                unknown(type_, "InspectionFailed", format!("Node {node} has stopped reporting"))
            }
            Some(_) => static_pod(type_, &pod_name(component, node), workload),
        }
    };
    checks(has_stacked_etcd).map(check).collect()
}

/// The name of the Machine's Node and what is known of its cluster, or the condition that says what is missing.
pub(super) fn inspectable<'a>(
    type_: &str,
    replica: &'a Replica,
    workload: &'a Result<WorkloadState, Unreachable>,
) -> Result<(&'a str, &'a WorkloadState), Box<Condition>> {
    let node =
        replica.node_name().ok_or_else(|| unknown(type_, "InspectionFailed", "The Machine has no Node"))?;
    let unreachable = |_| unknown(type_, "ConnectionDown", "The cluster's API server cannot be reached");
    Ok((node, workload.as_ref().map_err(unreachable)?))
}

/// The Machine's static pods that have crashed, unless its kubelet could not show their logs anyway.
pub(super) fn crashed_pods<'a>(replica: &'a Replica, pods: &'a [Pod]) -> impl Iterator<Item = &'a Pod> {
    let node = replica.node.as_ref().filter(|node| !is_silent(node));
    let names = node
        .into_iter()
        .flat_map(|node| checks(true).filter_map(|(_, component)| Some(pod_name(component?, node.name()))));
    names.filter_map(|name| pods.iter().find(|pod| pod.name() == name && !is_ready(pod) && has_crashed(pod)))
}

/// The kubelet names a static pod after its node.
pub(super) fn pod_name(component: &str, node: &str) -> String {
    format!("{component}-{node}")
}

/// Whether there is a pod to forward a port to.
pub(super) fn runs_etcd(pods: &[Pod], node: &str) -> bool {
    let name = pod_name("etcd", node);
    pods.iter().any(|pod| pod.name() == name && phase(pod) == Some("Running"))
}

fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

/// What such a Node last said about its pods proves nothing.
fn is_silent(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "Unknown")
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn has_crashed(pod: &Pod) -> bool {
    let mut containers = pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
    containers.any(|container| container.restart_count > 0) || phase(pod) == Some("Failed")
}

fn static_pod(type_: &str, name: &str, workload: &WorkloadState) -> Condition {
    let bad = |reason, problem: &str| {
        Condition::new(type_, false, reason).with_message(format!("Pod {name} {problem}"))
    };
    match (workload.static_pods.iter().find(|pod| pod.name() == name), workload.crash_logs.get(name)) {
        (None, _) => bad("DoesNotExist", "does not exist"),
        (Some(pod), _) if is_ready(pod) => Condition::new(type_, true, "Running"),
        (Some(pod), _) if !has_crashed(pod) => bad("Provisioning", "is not ready"),
        (Some(_), None) => bad("Failed", "has crashed and is not ready"),
        (Some(_), Some(log)) => bad("Failed", &format!("has crashed and is not ready. Its log ends:\n{log}")),
    }
}

fn member(replica: &Replica, node: &str, workload: &WorkloadState) -> Condition {
    let problem = match &workload.etcd {
        Some(Ok(membership)) => match membership.named(node) {
            Some(member) => membership.problem(member),
            None => Some(format!("etcd has no member {node}")),
        },
        Some(Err(cause)) => {
            return unknown(ETCD_MEMBER, "InspectionFailed", format!("etcd cannot be read: {cause}"));
        }
        // etcd was not asked, so its last answer stands.
        None if replicas::is_true(&replica.machine, ETCD_MEMBER) => None,
        None => return unknown(ETCD_MEMBER, "InspectionFailed", "etcd has not been read yet"),
    };
    match problem {
        Some(problem) => Condition::new(ETCD_MEMBER, false, "NotHealthy").with_message(problem),
        None => healthy_member(),
    }
}

pub(super) fn healthy_member() -> Condition {
    Condition::new(ETCD_MEMBER, true, "Healthy")
}

pub(super) fn unknown(type_: &str, reason: &str, message: impl Into<String>) -> Condition {
    Condition::new(type_, ConditionStatus::Unknown, reason).with_message(message)
}
