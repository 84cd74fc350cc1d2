//! Objects of kinds that have no Rust type.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::json::to_json;
use crate::{ApiObject, Resource};

/// An object of any kind.
#[derive(Clone, PartialEq)]
pub struct Object {
    pub resource: Resource,
    pub metadata: ObjectMeta,
    /// A JSON object with every top-level field but `apiVersion`, `kind` and `metadata`.
    pub body: Value,
}

impl Object {
    pub fn from_json(resource: Resource, json: Value) -> Result<Self, serde_json::Error> {
        let Value::Object(mut body) = json else {
            return Err(serde::de::Error::custom("it is not a JSON object"));
        };
        body.remove("apiVersion");
        body.remove("kind");
        let metadata = body.remove("metadata").map(parse_metadata).transpose()?.unwrap_or_default();
        Ok(Self { resource, metadata, body: Value::Object(body) })
    }

    /// The untyped form of a typed object.
    pub fn of(object: &impl ApiObject) -> Self {
        let mut body = to_json(object);
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|name, _| !matches!(name.as_str(), "apiVersion" | "kind" | "metadata"));
        }
        Self { resource: object.resource(), metadata: object.metadata().clone(), body }
    }

    /// The field at a JSON pointer such as `/spec/providerID`, if it is there and has this type.
    pub fn field<T: DeserializeOwned>(&self, pointer: &str) -> Option<T> {
        T::deserialize(self.body.pointer(pointer)?).ok()
    }

    pub fn parse<K: DeserializeOwned>(&self) -> Result<K, serde_json::Error> {
        <K as Deserialize>::deserialize(to_json(self))
    }
}

/// Any client can set the times in `managedFields`, also to one that our types cannot hold.
fn parse_metadata(mut metadata: Value) -> Result<ObjectMeta, serde_json::Error> {
    let writers = metadata.as_object_mut().and_then(|fields| fields.remove("managedFields"));
    let managed_fields = writers.and_then(|writers| serde_json::from_value(writers).ok());
    Ok(ObjectMeta { managed_fields, ..serde_json::from_value(metadata)? })
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("apiVersion", &self.resource.api_version())?;
        map.serialize_entry("kind", &self.resource.kind)?;
        map.serialize_entry("metadata", &self.metadata)?;
        for (name, value) in self.body.as_object().into_iter().flatten() {
            map.serialize_entry(name, value)?;
        }
        map.end()
    }
}

/// Shows no content, because the object may be a Secret.
impl std::fmt::Debug for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.resource.kind, self.key())
    }
}

impl ApiObject for Object {
    fn resource(&self) -> Resource {
        self.resource.clone()
    }

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
