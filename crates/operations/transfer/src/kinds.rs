//! How a transfer treats each kind.

use k8s_openapi::api::core::v1::{ConfigMap, Endpoints, Secret};
use keelwright_api::addons::ClusterResourceSet;
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::{
    Cluster, ClusterClass, Machine, MachineDeployment, MachineHealthCheck, MachinePool, MachineSet,
};
use keelwright_api::condition_types::PAUSED;
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::dev::{DevCluster, DevMachine, DevMachinePool};
use keelwright_api::hosts::{Host, HostCluster, HostMachine};
use keelwright_api::ipam::{
    GlobalInClusterIPPool, GlobalInClusterPrefixPool, IPAddress, IPAddressClaim, InClusterIPPool,
    InClusterPrefixPool, metal3,
};
use keelwright_api::openstack::OpenStackFloatingIPPool;
use keelwright_object::{Object, Resource};
use serde_json::Value;

/// The kinds without a CRD that are transferred.
pub(crate) fn built_in() -> [Resource; 2] {
    [Resource::of::<Secret>(), Resource::of::<ConfigMap>()]
}

/// The kinds without a CRD that are not transferred, and that a moved object may own.
pub(crate) fn built_in_dependents() -> Vec<Resource> {
    let regular = [
        ("v1", "LimitRange"),
        ("v1", "Pod"),
        ("v1", "PodTemplate"),
        ("v1", "ReplicationController"),
        ("v1", "ResourceQuota"),
        ("v1", "Service"),
        ("v1", "ServiceAccount"),
        ("v1", "PersistentVolumeClaim"),
        ("apps/v1", "ControllerRevision"),
        ("apps/v1", "DaemonSet"),
        ("apps/v1", "Deployment"),
        ("apps/v1", "ReplicaSet"),
        ("apps/v1", "StatefulSet"),
        ("autoscaling/v2", "HorizontalPodAutoscaler"),
        ("batch/v1", "CronJob"),
        ("batch/v1", "Job"),
        ("coordination.k8s.io/v1", "Lease"),
        ("discovery.k8s.io/v1", "EndpointSlice"),
        ("networking.k8s.io/v1", "Ingress"),
        ("networking.k8s.io/v1", "NetworkPolicy"),
        ("policy/v1", "PodDisruptionBudget"),
        ("rbac.authorization.k8s.io/v1", "Role"),
        ("rbac.authorization.k8s.io/v1", "RoleBinding"),
        ("resource.k8s.io/v1", "ResourceClaim"),
        ("resource.k8s.io/v1", "ResourceClaimTemplate"),
        ("storage.k8s.io/v1", "CSIStorageCapacity"),
    ];
    let regular = regular.map(|(api_version, kind)| Resource::named(api_version, kind));
    regular.into_iter().chain([Resource::of::<Endpoints>()]).collect()
}

pub(crate) fn our_pools() -> [Resource; 6] {
    [
        Resource::of::<InClusterIPPool>(),
        Resource::of::<GlobalInClusterIPPool>(),
        Resource::of::<InClusterPrefixPool>(),
        Resource::of::<GlobalInClusterPrefixPool>(),
        Resource::of::<metal3::IPPool>(),
        Resource::of::<OpenStackFloatingIPPool>(),
    ]
}

pub(crate) fn is_built_in(kind: &Resource) -> bool {
    kind.group.is_empty()
}

pub(crate) fn is_our_pool(kind: &Resource) -> bool {
    our_pools().iter().any(|pool| pool.group == kind.group && pool.kind == kind.kind)
}

pub(crate) fn is_claim(kind: &Resource) -> bool {
    kind.is::<IPAddressClaim>() || kind.is::<metal3::IPClaim>()
}

pub(crate) fn is_address(kind: &Resource) -> bool {
    kind.is::<IPAddress>() || kind.is::<metal3::IPAddress>()
}

/// Whether any number of clusters can use such an object, in any number of management clusters.
pub(crate) fn is_reusable(kind: &Resource) -> bool {
    kind.is::<ClusterClass>() || kind.is::<ClusterResourceSet>()
}

/// Whether a controller of ours reports `Paused` on every object of the kind.
pub(crate) fn is_ours_to_report_on(kind: &Resource) -> bool {
    kind.is::<Cluster>()
        || kind.is::<Machine>()
        || kind.is::<MachineSet>()
        || kind.is::<MachineDeployment>()
        || kind.is::<MachinePool>()
        || kind.is::<MachineHealthCheck>()
        || kind.is::<KubeadmConfig>()
        || kind.is::<KubeadmControlPlane>()
        || kind.is::<DevCluster>()
        || kind.is::<DevMachine>()
        || kind.is::<DevMachinePool>()
        || kind.is::<Host>()
        || kind.is::<HostCluster>()
        || kind.is::<HostMachine>()
}

pub(crate) fn paused_condition(object: &Object) -> Option<&Value> {
    object.body["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == PAUSED)
}

/// Whether some controller can be expected to say when it has stopped working on the object.
pub(crate) fn reports_pause(object: &Object) -> bool {
    is_ours_to_report_on(&object.resource) || paused_condition(object).is_some()
}
