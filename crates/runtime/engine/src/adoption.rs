//! Taking over objects that Cluster API's own controllers made.

use keelwright_api::annotations::MANAGED_NODE_DOMAIN;
use keelwright_object::{ApiObject, Object};
use serde_json::{Map, Value, json};

use crate::propagation::{INHERITED, Inherited};

/// The field managers with which Cluster API's controllers propagate metadata.
const UPSTREAM_MANAGERS: [&str; 5] = [
    "capi-kubeadmcontrolplane",
    "capi-kubeadmcontrolplane-metadata",
    "capi-machinedeployment",
    "capi-machineset",
    "capi-machineset-metadata",
];

/// Whether some controller has worked on the object, and not in this management cluster: it has the finalizer, which
/// survives a move, and no status, which does not.
pub(crate) fn came_from_elsewhere(object: &Object, finalizer: Option<&str>) -> bool {
    finalizer.is_some_and(|name| object.has_finalizer(name))
        && object.body.pointer("/status/observedGeneration").is_none()
}

/// Adds the labels and annotations that Cluster API propagated to the cached object's [`Inherited`] record, so that
/// [`inherit`](crate::inherit) can remove them later. Only `managedFields` name them, and the cache drops those.
pub(crate) fn record_propagated_metadata(metadata: &mut Map<String, Value>, managed_fields: &Value) {
    let writers = managed_fields.as_array().into_iter().flatten();
    let theirs = writers.filter(|entry| UPSTREAM_MANAGERS.iter().any(|name| entry["manager"] == *name));
    let names = |map: &str| {
        let owned = theirs.clone().filter_map(|entry| entry["fieldsV1"]["f:metadata"][map].as_object());
        let names = owned.flat_map(Map::keys).filter_map(|field| field.strip_prefix("f:"));
        names.filter(|name| is_the_users(name)).map(str::to_owned).collect::<Vec<_>>()
    };
    let (labels, annotations) = (names("f:labels"), names("f:annotations"));
    if labels.is_empty() && annotations.is_empty() {
        return;
    }
    if let Some(all) = metadata.entry("annotations").or_insert(json!({})).as_object_mut() {
        let mut record = Inherited::read(all.get(INHERITED).and_then(Value::as_str));
        record.labels.extend(labels);
        record.annotations.extend(annotations);
        all.insert(INHERITED.to_owned(), record.text().into());
    }
}

/// Cluster API's controllers use the same field managers for their own keys, such as a hook. Those must stay.
fn is_the_users(name: &str) -> bool {
    let domain = name.split_once('/').map_or("", |(domain, _)| domain);
    domain.ends_with(MANAGED_NODE_DOMAIN) || !(domain.ends_with(".x-k8s.io") || domain == "keelwright.io")
}
