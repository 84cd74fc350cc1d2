//! The kinds that a simulated cluster serves, and what it admits.

use std::sync::LazyLock;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{
    ConfigMap, Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, Secret,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use keelwright_object::{Key, Kind, Resource};
use serde_json::Value;

use crate::MemoryServer;
use crate::json::text;

const MAX_OBJECTS: usize = 20_000;

/// The kinds that are only stored, as the API version, the namespaced kinds and the others.
const STORED: [(&str, &[&str], &[&str]); 12] = [
    ("v1", &["LimitRange", "ReplicationController", "ResourceQuota", "Service", "ServiceAccount"], &[]),
    (
        "admissionregistration.k8s.io/v1",
        &[],
        &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"],
    ),
    ("apiextensions.k8s.io/v1", &[], &["CustomResourceDefinition"]),
    ("apiregistration.k8s.io/v1", &[], &["APIService"]),
    ("apps/v1", &["ReplicaSet", "StatefulSet"], &[]),
    ("autoscaling/v2", &["HorizontalPodAutoscaler"], &[]),
    ("batch/v1", &["CronJob", "Job"], &[]),
    ("coordination.k8s.io/v1", &["Lease"], &[]),
    ("networking.k8s.io/v1", &["Ingress", "NetworkPolicy"], &["IngressClass"]),
    ("resource.k8s.io/v1", &["ResourceClaim"], &["DeviceClass", "ResourceSlice"]),
    ("scheduling.k8s.io/v1", &[], &["PriorityClass"]),
    ("storage.k8s.io/v1", &["CSIStorageCapacity"], &["CSIDriver", "CSINode", "StorageClass"]),
];

pub(crate) struct Served {
    pub(crate) resource: Resource,
    pub(crate) is_namespaced: bool,
    pub(crate) short_names: &'static [&'static str],
    /// Gives the object as its Rust type sees it.
    retype: fn(&Value) -> serde_json::Result<Value>,
}

fn served<K: Kind>(is_namespaced: bool, short_names: &'static [&'static str]) -> Served {
    let retype = |object: &Value| serde_json::to_value(K::deserialize(object)?);
    Served { resource: Resource::of::<K>(), is_namespaced, short_names, retype }
}

fn stored(api_version: &str, kind: &str, is_namespaced: bool) -> Served {
    let resource = Resource::named(api_version, kind);
    Served { resource, is_namespaced, short_names: &[], retype: |object| Ok(object.clone()) }
}

pub(crate) static SERVED: LazyLock<Vec<Served>> = LazyLock::new(|| {
    let mut all = vec![
        served::<ConfigMap>(true, &["cm"]),
        served::<Namespace>(false, &["ns"]),
        served::<Node>(false, &["no"]),
        served::<PersistentVolume>(false, &["pv"]),
        served::<PersistentVolumeClaim>(true, &["pvc"]),
        served::<Pod>(true, &["po"]),
        served::<Secret>(true, &[]),
        served::<DaemonSet>(true, &["ds"]),
        served::<Deployment>(true, &["deploy"]),
        served::<PodDisruptionBudget>(true, &["pdb"]),
        served::<ClusterRole>(false, &[]),
        served::<ClusterRoleBinding>(false, &[]),
        served::<Role>(true, &[]),
        served::<RoleBinding>(true, &[]),
        served::<VolumeAttachment>(false, &[]),
    ];
    for (api_version, namespaced, others) in STORED {
        all.extend(namespaced.iter().map(|kind| stored(api_version, kind, true)));
        all.extend(others.iter().map(|kind| stored(api_version, kind, false)));
    }
    all
});

/// Refuses what controllers could not read, and fields that would be lost.
pub(super) fn admit(
    api: &MemoryServer,
    resource: &Resource,
    is_new: bool,
    object: &Value,
) -> Result<(), String> {
    let served = SERVED.iter().find(|served| served.resource == *resource);
    let served = served.ok_or("a simulated cluster does not serve this kind")?;
    let known = (served.retype)(object).map_err(|cause| cause.to_string())?;
    if let Some(path) = unknown_field(object, &known) {
        return Err(format!("unknown field {:?}", path.trim_start_matches('.')));
    }
    let namespace = Key::new("", text(object, "/metadata/namespace"));
    if is_new && served.is_namespaced && api.existing(&Resource::of::<Namespace>(), &namespace).is_err() {
        return Err(format!("the namespace {:?} does not exist", namespace.name));
    }
    if is_new && api.count() >= MAX_OBJECTS {
        return Err(format!("a simulated cluster holds at most {MAX_OBJECTS} objects"));
    }
    Ok(())
}

fn unknown_field(sent: &Value, known: &Value) -> Option<String> {
    match sent {
        Value::Object(members) => members.iter().find_map(|(name, member)| {
            let rest = known.get(name).map_or(Some(String::new()), |known| unknown_field(member, known))?;
            Some(format!(".{name}{rest}"))
        }),
        Value::Array(elements) => (elements.iter().enumerate()).find_map(|(index, element)| {
            Some(format!("[{index}]{}", unknown_field(element, &known[index])?))
        }),
        _ => None,
    }
}
