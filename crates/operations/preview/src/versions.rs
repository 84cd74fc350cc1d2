//! Our own kinds are previewed in their stored versions, in whichever a manifest or a class names them.

use keelwright_object::{Object, Resource};
use serde_json::json;

/// The stored version of a resource, if this is an older one of ours.
pub(crate) fn stored(resource: &Resource) -> Option<Resource> {
    let api_version = keelwright_conversion::stored_version(&resource.api_version(), &resource.kind)?;
    Some(Resource::named(api_version, &resource.kind))
}

pub(crate) fn as_stored(object: Object) -> Object {
    let convert = |stored| Object::from_json(stored, keelwright_conversion::as_stored(json!(object))).ok();
    stored(&object.resource).and_then(convert).unwrap_or(object)
}
