//! Well-known taint keys.

/// Keeps pods off a new Node until its Machine's labels have reached it.
pub const UNINITIALIZED: &str = "node.cluster.x-k8s.io/uninitialized";
/// Steers pods away from a Node that a rollout will replace.
pub const OUTDATED_REVISION: &str = "node.cluster.x-k8s.io/outdated-revision";
/// kubeadm's taint on control plane Nodes.
pub const CONTROL_PLANE: &str = crate::labels::NODE_ROLE_CONTROL_PLANE;
