//! Finds a Machine's Node and reports its health.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use keelwright_api::cluster::{Machine, NodeRef};
use keelwright_api::condition_types::{NODE_HEALTHY, NODE_READY};
use keelwright_api::meta::{Condition, ConditionStatus};
use keelwright_api::replicas::listed;
use keelwright_engine::Unreachable;
use keelwright_object::ApiObject;

use super::MachinePlan;
use crate::nodes::node_condition;

/// Node conditions that bear on health, each with its good status.
const HEALTH_CONDITIONS: [(&str, &str); 4] =
    [("Ready", "True"), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")];

/// What is known about a Machine's Node.
pub(super) enum NodeLookup<'a> {
    Found(&'a Node),
    Absent,
    /// With a sentence that names the Nodes.
    Ambiguous(String),
    Unreachable(&'a Unreachable),
}

impl<'a> NodeLookup<'a> {
    pub(super) fn of(machine: &Machine, nodes: &'a Result<Vec<Node>, Unreachable>) -> Self {
        match nodes.as_deref() {
            Err(unreachable) => Self::Unreachable(unreachable),
            Ok([]) => Self::Absent,
            Ok([node]) => Self::Found(node),
            Ok(nodes) => match nodes.iter().find(|node| Some(node.name()) == name(machine)) {
                Some(node) => Self::Found(node),
                None => Self::Ambiguous(format!(
                    "{} have the same provider ID. Delete the stale one",
                    listed("Node", nodes.iter().map(Node::name))
                )),
            },
        }
    }

    pub(super) fn node(&self) -> Option<&'a Node> {
        if let Self::Found(node) = self { Some(node) } else { None }
    }
}

/// The name of the Node that the Machine has or had.
pub(super) fn name(machine: &Machine) -> Option<&str> {
    Some(&machine.status.as_ref()?.node_ref.as_ref()?.name)
}

pub(super) fn report(plan: &mut MachinePlan, node_lookup: &NodeLookup<'_>, now: Timestamp) {
    let unknown = ConditionStatus::Unknown;
    let (verdict, reason, message) = match (node_lookup, name(&plan.object)) {
        (NodeLookup::Found(node), _) => return report_found(&mut plan.object, node),
        (NodeLookup::Unreachable(unreachable), known) => {
            if let Some(end) = unreachable.nodes_stand_until()
                && known.is_some()
                && now < end
            {
                return plan.recheck_at(end);
            }
            (unknown, "ConnectionDown", format!("The Node cannot be inspected, because {unreachable}"))
        }
        (NodeLookup::Ambiguous(message), _) => (unknown, "InspectionFailed", message.clone()),
        (NodeLookup::Absent, Some(name)) => {
            (false.into(), "NodeDeleted", format!("Node {name} has been deleted"))
        }
        (NodeLookup::Absent, None) => match &plan.object.spec.provider_id {
            Some(id) => (unknown, "InspectionFailed", format!("No Node has the provider ID {id} yet")),
            None => (unknown, "InspectionFailed", "The host has no provider ID yet".to_owned()),
        },
    };
    let both =
        [NODE_READY, NODE_HEALTHY].map(|type_| Condition::new(type_, verdict, reason).with_message(&message));
    plan.object.status.get_or_insert_default().conditions.extend(both);
}

fn report_found(machine: &mut Machine, node: &Node) {
    let status = machine.status.get_or_insert_default();
    status.node_ref = Some(NodeRef { name: node.name().to_owned() });
    status.node_info = node.status.as_ref().and_then(|status| status.node_info.clone());
    status.conditions.extend([
        node_summary(node, "Ready", &HEALTH_CONDITIONS[..1]),
        node_summary(node, "Healthy", &HEALTH_CONDITIONS),
    ]);
}

/// The condition `Node<quality>`. It quotes no healthy Node condition, so heartbeats change nothing.
fn node_summary(node: &Node, quality: &str, expected: &[(&str, &str)]) -> Condition {
    let mut is_bad = false;
    let mut lines = Vec::new();
    for (type_, good) in expected {
        let Some(found) = node_condition(node, type_) else {
            lines.push(format!("* Node.{type_}: not reported yet"));
            continue;
        };
        if found.status != *good {
            is_bad |= found.status != "Unknown";
            let detail =
                found.message.as_ref().filter(|message| !message.is_empty()).unwrap_or(&found.status);
            lines.push(format!("* Node.{type_}: {detail}"));
        }
    }
    let type_ = format!("Node{quality}");
    let condition = match (is_bad, lines.is_empty()) {
        (true, _) => Condition::new(&type_, false, format!("NodeNot{quality}")),
        (false, false) => Condition::new(&type_, ConditionStatus::Unknown, format!("{type_}Unknown")),
        (false, true) => Condition::new(&type_, true, &type_),
    };
    condition.with_message(lines.join("\n"))
}
