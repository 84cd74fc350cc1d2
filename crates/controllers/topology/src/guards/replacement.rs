//! `kubectl replace` with the original manifest drops all that the controllers have added to a Cluster. With a
//! topology, that includes the references, without which the Cluster would get a second set of parts.

use keelwright_api::admission::Request;
use keelwright_engine::state::STATE_ANNOTATION;
use serde_json::{Value, json};

const REFERENCES: [&str; 2] = ["infrastructureRef", "controlPlaneRef"];

/// No other edit drops a reference, since admission refuses that.
pub(super) fn is_replacement(request: &Request) -> bool {
    let (Some(new), Some(old)) = (request.object, request.old) else { return false };
    let is_dropped = |name: &&str| new["spec"][name].is_null() && !old["spec"][name].is_null();
    new["spec"]["topology"].is_object() && REFERENCES.iter().any(is_dropped)
}

/// The Cluster of a replacement, with what the controllers had added to it.
pub(super) fn completed(request: &Request) -> Option<Value> {
    let (mut cluster, old) = (request.object?.clone(), request.old?);
    let in_spec = REFERENCES.into_iter().chain(["controlPlaneEndpoint"]).map(|name| ("spec", name));
    for (part, name) in in_spec.chain([("metadata", "finalizers")]) {
        if cluster[part][name].is_null() {
            json_patch::merge(&mut cluster, &json!({ part: { name: old[part][name] } }));
        }
    }
    if let Some(state) = old["metadata"]["annotations"].get(STATE_ANNOTATION) {
        json_patch::merge(
            &mut cluster,
            &json!({ "metadata": { "annotations": { STATE_ANNOTATION: state } } }),
        );
    }
    Some(cluster)
}
