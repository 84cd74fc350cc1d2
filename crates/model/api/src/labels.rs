//! Well-known label keys.

/// On everything that belongs to a Cluster: the Cluster's name.
pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
/// Marks a control plane Machine. The value is empty.
pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
/// The name of a Machine's control plane, as a [`label_value`](crate::naming::label_value).
pub const CONTROL_PLANE_NAME: &str = "cluster.x-k8s.io/control-plane-name";
/// The name of a Machine's MachineSet, as a [`label_value`](crate::naming::label_value).
pub const SET_NAME: &str = "cluster.x-k8s.io/set-name";
/// The name of the MachineDeployment above a MachineSet or Machine.
pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
/// The name of a Machine's MachinePool.
pub const POOL_NAME: &str = "cluster.x-k8s.io/pool-name";
/// Tells apart the MachineSets of one MachineDeployment, and their Machines.
pub const MACHINE_TEMPLATE_HASH: &str = "machine-template-hash";
/// On a Node whose machine the infrastructure may take away at any time.
pub const INTERRUPTIBLE: &str = "cluster.x-k8s.io/interruptible";
/// On a Pod: `skip` or `wait-completed` changes how a drain treats it.
pub const DRAIN: &str = "cluster.x-k8s.io/drain";
/// On objects that a Cluster's topology manages.
pub const TOPOLOGY_OWNED: &str = "topology.cluster.x-k8s.io/owned";
/// The name of the entry in a Cluster's topology that a MachineDeployment, or a part of one, is made from.
pub const TOPOLOGY_DEPLOYMENT_NAME: &str = "topology.cluster.x-k8s.io/deployment-name";
/// Like [`TOPOLOGY_DEPLOYMENT_NAME`], for a MachinePool.
pub const TOPOLOGY_POOL_NAME: &str = "topology.cluster.x-k8s.io/pool-name";

/// On a CRD: the provider that it belongs to.
pub const PROVIDER: &str = "cluster.x-k8s.io/provider";
/// On a CRD: its versions that follow the v1beta2 contract, joined by `_`.
pub const CONTRACT_V1BETA2: &str = "cluster.x-k8s.io/v1beta2";
/// On a CRD: its versions that follow the v1beta1 contract, joined by `_`.
pub const CONTRACT_V1BETA1: &str = "cluster.x-k8s.io/v1beta1";
/// On a CRD: without it, `clusterctl move` leaves the kind's objects behind.
pub const CLUSTERCTL: &str = "clusterctl.cluster.x-k8s.io";
/// On an object or CRD: move it although no Cluster owns it.
pub const MOVE: &str = "clusterctl.cluster.x-k8s.io/move";
/// Like [`MOVE`], along with all that the object owns.
pub const MOVE_HIERARCHY: &str = "clusterctl.cluster.x-k8s.io/move-hierarchy";

/// kubeadm's mark on a control plane Node.
pub const NODE_ROLE_CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
/// A Machine's labels with this prefix are copied to its Node.
pub const NODE_ROLE_PREFIX: &str = "node-role.kubernetes.io";
/// A Machine's labels in this domain or below are copied to its Node.
pub const NODE_RESTRICTION_DOMAIN: &str = "node-restriction.kubernetes.io";
/// A Machine's labels in this domain or below are copied to its Node.
pub const MANAGED_NODE_DOMAIN: &str = "node.cluster.x-k8s.io";
