//! Well-known annotation keys.

/// Stops all changes to the object that carries it.
pub const PAUSED: &str = "cluster.x-k8s.io/paused";
/// On a Cluster: its deletion is refused.
pub const DELETION_PROTECTION: &str = "keelwright.io/deletion-protection";
/// The object is being deleted because it has moved, so nothing behind it may be cleaned up.
pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
/// Where a client-side `kubectl apply` keeps the manifest.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Makes a move wait.
pub const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";
/// On an infrastructure cluster that something other than its provider looks after.
pub const MANAGED_BY: &str = "cluster.x-k8s.io/managed-by";
/// The name of the template that the object was made from.
pub const CLONED_FROM_NAME: &str = "cluster.x-k8s.io/cloned-from-name";
/// The `Kind.group` of the template that the object was made from.
pub const CLONED_FROM_GROUP_KIND: &str = "cluster.x-k8s.io/cloned-from-groupkind";
/// Holds what an older API version has no field for.
pub const CONVERSION_DATA: &str = "cluster.x-k8s.io/conversion-data";
/// Holds how an object was written in an older API version, where the stored one cannot tell.
pub const OLDER_SPELLING: &str = "keelwright.io/older-spelling";

/// On the entry of a MachineDeployment or MachinePool in a topology: keep it at its version.
pub const DEFER_UPGRADE: &str = "topology.cluster.x-k8s.io/defer-upgrade";
/// Like [`DEFER_UPGRADE`], and for all later entries too.
pub const HOLD_UPGRADE_SEQUENCE: &str = "topology.cluster.x-k8s.io/hold-upgrade-sequence";
/// On a Cluster: how many MachineDeployments, and how many MachinePools, may be upgraded at once. 1 if absent.
pub const UPGRADE_CONCURRENCY: &str = "topology.cluster.x-k8s.io/upgrade-concurrency";
/// On a Cluster in mid-upgrade: the version that the control plane is to reach next.
pub const UPGRADE_STEP: &str = "topology.internal.cluster.x-k8s.io/upgrade-step";
/// A Cluster's upgrade does not start while it has an annotation with this prefix.
pub const BEFORE_UPGRADE_HOOK_PREFIX: &str = "before-upgrade.hook.cluster.cluster.x-k8s.io";
/// Tells a provider's webhook that a dry run only asks what a template would look like.
pub const TOPOLOGY_DRY_RUN: &str = "topology.cluster.x-k8s.io/dry-run";
/// On a Cluster: allow a topology to be added although the Cluster was made without one.
pub const UNSAFE_SKIP_CLASS_CHECK: &str = "unsafe.topology.cluster.x-k8s.io/disable-update-class-name-check";
/// On a Cluster: allow any change of its topology's version.
pub const UNSAFE_SKIP_VERSION_CHECK: &str = "unsafe.topology.cluster.x-k8s.io/disable-update-version-check";

/// On a Machine: remove it first when scaling down.
pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
/// On a Machine: health checks count it as unhealthy.
pub const REMEDIATE_MACHINE: &str = "cluster.x-k8s.io/remediate-machine";
/// On a Machine: health checks leave it alone.
pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
/// On a Machine: delete it without a drain.
pub const EXCLUDE_NODE_DRAINING: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
/// On a Machine: delete it without waiting for its volumes to detach.
pub const EXCLUDE_WAIT_FOR_NODE_VOLUME_DETACH: &str =
    "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach";
/// A Machine's drain waits while it has an annotation with this prefix.
pub const PRE_DRAIN_HOOK_PREFIX: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io";
/// A Machine's infrastructure stays while it has an annotation with this prefix.
pub const PRE_TERMINATE_HOOK_PREFIX: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io";
/// On a Machine or its bootstrap config: when its certificates expire, in RFC 3339.
pub const CERTIFICATES_EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";

/// On a MachineSet: create no Machines.
pub const DISABLE_MACHINE_CREATE: &str = "cluster.x-k8s.io/disable-machine-create";
/// On a MachineSet: the preflight checks to skip, separated by commas, or `All`.
pub const SKIP_PREFLIGHT_CHECKS: &str = "machineset.cluster.x-k8s.io/skip-preflight-checks";
/// The position of a MachineSet in its MachineDeployment's history.
pub const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
/// On a MachineSet: its MachineDeployment's replicas when it was last scaled.
pub const DESIRED_REPLICAS: &str = "machinedeployment.clusters.x-k8s.io/desired-replicas";
/// On a MachineSet: [`DESIRED_REPLICAS`] plus the surge.
pub const MAX_REPLICAS: &str = "machinedeployment.clusters.x-k8s.io/max-replicas";
/// Something outside Cluster API decides the number of replicas.
pub const REPLICAS_MANAGED_BY: &str = "cluster.x-k8s.io/replicas-managed-by";
/// The fewest replicas that the cluster autoscaler may ask for.
pub const AUTOSCALER_MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
/// The most replicas that the cluster autoscaler may ask for.
pub const AUTOSCALER_MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";

/// On a KubeadmControlPlane: do not upgrade CoreDNS.
pub const SKIP_COREDNS: &str = "controlplane.cluster.x-k8s.io/skip-coredns";
/// On a KubeadmControlPlane: do not upgrade kube-proxy.
pub const SKIP_KUBE_PROXY: &str = "controlplane.cluster.x-k8s.io/skip-kube-proxy";
/// On a KubeadmControlPlane that has deleted an unhealthy Machine and not yet replaced it.
pub const REMEDIATION_IN_PROGRESS: &str = "controlplane.cluster.x-k8s.io/remediation-in-progress";
/// On a control plane Machine that replaces an unhealthy one.
pub const REMEDIATION_FOR: &str = "controlplane.cluster.x-k8s.io/remediation-for";
/// The hook that keeps a control plane Machine running until its etcd member is removed.
pub const KCP_CLEANUP_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";

/// On a Node: the name of its Cluster.
pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
/// On a Node: the namespace of its Cluster.
pub const CLUSTER_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
/// On a Node: the name of its Machine.
pub const MACHINE: &str = "cluster.x-k8s.io/machine";
/// On a Node: the kind of its Machine's owner.
pub const OWNER_KIND: &str = "cluster.x-k8s.io/owner-kind";
/// On a Node: the name of its Machine's owner.
pub const OWNER_NAME: &str = "cluster.x-k8s.io/owner-name";
/// On a Node: the labels that came from its Machine.
pub const LABELS_FROM_MACHINE: &str = "cluster.x-k8s.io/labels-from-machine";
/// On a Node: the annotations that came from its Machine.
pub const ANNOTATIONS_FROM_MACHINE: &str = "cluster.x-k8s.io/annotations-from-machine";
/// On a Node: the taints that came from its Machine.
pub const TAINTS_FROM_MACHINE: &str = "cluster.x-k8s.io/taints-from-machine";
/// A Machine's annotations in this domain or below are copied to its Node.
pub const MANAGED_NODE_DOMAIN: &str = "node.cluster.x-k8s.io";
