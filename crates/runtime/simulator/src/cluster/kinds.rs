//! The kinds that a simulated cluster serves, and what it admits.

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

pub(crate) struct Served {
    pub(crate) resource: fn() -> Resource,
    pub(crate) is_namespaced: bool,
    pub(crate) short_names: &'static [&'static str],
    /// Gives the object as its Rust type sees it.
    retype: fn(&Value) -> serde_json::Result<Value>,
}

const fn served<K: Kind>(is_namespaced: bool, short_names: &'static [&'static str]) -> Served {
    let retype = |object: &Value| serde_json::to_value(K::deserialize(object)?);
    Served { resource: Resource::of::<K>, is_namespaced, short_names, retype }
}

pub(crate) static SERVED: [Served; 15] = [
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

/// Refuses what controllers could not read, and fields that would be lost.
pub(super) fn admit(
    api: &MemoryServer,
    resource: &Resource,
    is_new: bool,
    object: &Value,
) -> Result<(), String> {
    let served = SERVED.iter().find(|served| (served.resource)() == *resource);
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
