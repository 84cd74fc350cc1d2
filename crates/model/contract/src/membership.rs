//! Which Cluster an object belongs to, and in which role.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelwright_api::labels;
use keelwright_object::ApiObject;
use serde_json::Value;

/// The Cluster that an object names itself, as opposed to through its owners.
pub fn cluster_named_by<'a>(metadata: &'a ObjectMeta, spec: &'a Value) -> Option<&'a str> {
    let label = metadata.labels.as_ref().and_then(|all| all.get(labels::CLUSTER_NAME)).map(String::as_str);
    [spec["clusterName"].as_str(), label].into_iter().flatten().find(|name| !name.is_empty())
}

/// Whether a Machine, or one of its parts, belongs to the control plane.
pub fn is_control_plane(object: &impl ApiObject) -> bool {
    object.label(labels::CONTROL_PLANE).is_some()
}
