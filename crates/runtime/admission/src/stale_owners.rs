//! Keeps the garbage collector from deleting restored objects.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use keelwright_client::{Server, ServerError};
use keelwright_contract::owners;
use keelwright_object::json::to_json;
use keelwright_object::{Key, Resource};
use serde::Deserialize;
use serde_json::Value;

/// Moves a new object's references to Cluster API owners that are not there, or not under that UID, into an
/// annotation. The garbage collector would otherwise delete a restored object before its owner could adopt it.
pub async fn set_stale_owners_aside(
    object: &mut Value,
    namespace: &str,
    server: &dyn Server,
) -> Result<(), ServerError> {
    let Ok(mut metadata) = ObjectMeta::deserialize(&object["metadata"]) else { return Ok(()) };
    let mut kept = Vec::new();
    let mut stale = Vec::new();
    for reference in metadata.owner_references.take().unwrap_or_default() {
        let is_stale = owners::is_cluster_api_group(owners::group_of(&reference))
            && is_gone(&reference, namespace, server).await?;
        if is_stale { stale.push(reference) } else { kept.push(reference) }
    }
    if !stale.is_empty() {
        stale.extend(owners::set_aside(&metadata));
        owners::store_set_aside(&mut metadata, &stale);
        object["metadata"]["ownerReferences"] = to_json(&kept);
        object["metadata"]["annotations"] = to_json(&metadata.annotations);
    }
    Ok(())
}

async fn is_gone(
    reference: &OwnerReference,
    namespace: &str,
    server: &dyn Server,
) -> Result<bool, ServerError> {
    let resource = Resource::named(&reference.api_version, &reference.kind);
    let mut owner = match server.get(&resource, &Key::new(namespace, &reference.name)).await {
        // We could never put back a reference to a kind that we may not read.
        Err(ServerError::Refused { code: 403, .. }) => return Ok(false),
        answer => answer?,
    };
    if owner.is_none() {
        // The reference does not say whether its kind has namespaces.
        owner = server.get(&resource, &Key::new("", &reference.name)).await.unwrap_or_default();
    }
    Ok(owner.is_none_or(|owner| owner["metadata"]["uid"] != *reference.uid))
}
