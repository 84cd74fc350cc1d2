//! Reading and deleting Nodes, for the controllers of Machines, pools and Clusters.

use std::fmt;

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use keelwright_engine::{Effects, Write};

pub(crate) fn node_condition<'a>(node: &'a Node, type_: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

/// Whether the Node's kubelet has stopped reporting.
pub(crate) fn is_silent(node: &Node) -> bool {
    node_condition(node, "Ready").is_some_and(|ready| ready.status == "Unknown")
}

/// A write to the workload cluster whose failure holds nothing up.
#[derive(Debug, PartialEq)]
pub(crate) struct BestEffortWrite(pub(crate) Write);

impl BestEffortWrite {
    pub(crate) async fn run(self, effects: &Effects) {
        if let Err(error) = effects.write_in_workload(&self.0).await {
            tracing::warn!("giving up: {error}");
        }
    }
}

impl fmt::Display for BestEffortWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "try once more to {}", self.0)
    }
}
