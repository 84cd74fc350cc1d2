//! The parts that kinds play in a transfer.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use keelwright_api::addons::ClusterResourceSet;
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::{
    Cluster, ClusterClass, Machine, MachineDeployment, MachineHealthCheck, MachinePool, MachineSet,
};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::dev::{DevCluster, DevMachine, DevMachinePool};
use keelwright_api::ipam::{
    GlobalInClusterIPPool, GlobalInClusterPrefixPool, IPAddress, IPAddressClaim, InClusterIPPool,
    InClusterPrefixPool, metal3,
};
use keelwright_api::openstack::OpenStackFloatingIPPool;
use keelwright_engine::PAUSED;
use keelwright_object::{Object, Resource};
use serde_json::Value;

/// The kinds without a CRD that are transferred.
pub(crate) fn built_in() -> [Resource; 2] {
    [Resource::of::<Secret>(), Resource::of::<ConfigMap>()]
}

/// The kinds without a CRD that are not transferred, and that a moved object may own.
pub(crate) fn built_in_dependents() -> [Resource; 13] {
    [
        ("v1", "Service"),
        ("v1", "ServiceAccount"),
        ("v1", "PersistentVolumeClaim"),
        ("apps/v1", "DaemonSet"),
        ("apps/v1", "Deployment"),
        ("apps/v1", "StatefulSet"),
        ("batch/v1", "CronJob"),
        ("batch/v1", "Job"),
        ("networking.k8s.io/v1", "Ingress"),
        ("networking.k8s.io/v1", "NetworkPolicy"),
        ("policy/v1", "PodDisruptionBudget"),
        ("rbac.authorization.k8s.io/v1", "Role"),
        ("rbac.authorization.k8s.io/v1", "RoleBinding"),
    ]
    .map(|(api_version, kind)| Resource::named(api_version, kind))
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

/// Whether any number of clusters can draw on such an object, in any number of management clusters.
pub(crate) fn is_library(kind: &Resource) -> bool {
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
}

pub(crate) fn paused_condition(object: &Object) -> Option<&Value> {
    object.body["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == PAUSED)
}

/// Whether some controller can be expected to say when it has stopped working on the object.
pub(crate) fn reports_pause(object: &Object) -> bool {
    is_ours_to_report_on(&object.resource) || paused_condition(object).is_some()
}
