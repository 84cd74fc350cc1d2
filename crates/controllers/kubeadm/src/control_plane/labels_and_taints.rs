//! Whether kubeadm has marked a Node as part of the control plane. That is the last step of a join.

use k8s_openapi::api::core::v1::{Node, Taint};
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::meta::Condition;
use keelwright_api::{labels, taints};
use keelwright_engine::Unreachable;
use keelwright_object::ApiObject;

use super::health::{self, unknown};
use super::observed::{Replica, WorkloadState};

pub(super) const CONDITION: &str = "NodeKubeadmLabelsAndTaintsSet";

/// Each of these, in `skipPhases`, keeps kubeadm from marking the Node.
const PHASES: [&str; 4] = [
    "mark-control-plane",
    "control-plane-join",
    "control-plane-join/all",
    "control-plane-join/mark-control-plane",
];

pub(super) fn condition(replica: &Replica, workload: &Result<WorkloadState, Unreachable>) -> Condition {
    let name = match health::inspectable(CONDITION, replica, workload) {
        Ok((name, _)) => name,
        Err(condition) => return *condition,
    };
    let Some(node) = &replica.node else {
        return unknown(CONDITION, "InspectionFailed", format!("Node {name} does not exist"));
    };
    match replica.parts.config.as_ref().and_then(|config| missing(node, config)) {
        Some(what) => {
            Condition::new(CONDITION, false, "NotSet").with_message(format!("Node {name} lacks {what}"))
        }
        None => Condition::new(CONDITION, true, "Set"),
    }
}

fn missing(node: &Node, config: &KubeadmConfig) -> Option<String> {
    let init = &config.spec.init_configuration;
    let join = &config.spec.join_configuration;
    let (registration, skipped) = if join.control_plane.is_some() {
        (&join.node_registration, &join.skip_phases)
    } else {
        (&init.node_registration, &init.skip_phases)
    };
    if skipped.iter().any(|phase| PHASES.contains(&phase.as_str())) {
        return None;
    }
    if node.label(labels::NODE_ROLE_CONTROL_PLANE).is_none() {
        return Some(format!("the label {}", labels::NODE_ROLE_CONTROL_PLANE));
    }
    let usual = taint();
    let has_taint =
        |taints: &[Taint]| taints.iter().any(|one| one.key == usual.key && one.effect == usual.effect);
    let is_tainted = node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).is_some_and(has_taint);
    (registration.taints.as_deref().is_none_or(has_taint) && !is_tainted).then(|| {
        format!(
            "the taint {}:NoSchedule. For Nodes without it, set nodeRegistration.taints to []",
            taints::CONTROL_PLANE
        )
    })
}

fn taint() -> Taint {
    Taint { key: taints::CONTROL_PLANE.into(), effect: "NoSchedule".into(), ..Taint::default() }
}

/// A Node as kubeadm leaves it by default.
pub(super) fn marked_node(name: &str) -> Node {
    let mut node = Node::default();
    node.metadata.name = Some(name.to_owned());
    node.set_label(labels::NODE_ROLE_CONTROL_PLANE, "");
    node.spec.get_or_insert_default().taints = Some(vec![taint()]);
    node
}
