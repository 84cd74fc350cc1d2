//! One cached object: compact JSON, and the queries that find it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelwright_api::cluster::Cluster;
use keelwright_api::condition_types::{
    CONTROL_PLANE_INITIALIZED, INFRASTRUCTURE_READY, REMOTE_CONNECTION_PROBE,
};
use keelwright_client::parse_version;
use keelwright_contract::membership::cluster_named_by;
use keelwright_contract::owners;
use keelwright_object::{Key, Object, Resource, fingerprint};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::lenient::{self, BadField, Leniency};
use crate::write::mark_if_unowned;
use crate::{Error, adoption};

/// A way to look objects up, and to be woken when the answer changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Query {
    All,
    Name(Key),
    /// As `Name`, but only a change to the [outline](Entry::outline) wakes.
    Outline(Key),
    Namespace(String),
    Cluster(Key),
    Orphans(Key),
    Owner {
        group: String,
        kind: String,
        key: Key,
    },
    ProviderId(String),
}

impl Query {
    /// Whether the object could be in the answer, whatever it holds.
    pub(crate) fn may_find(&self, object: &Key) -> bool {
        match self {
            Self::All | Self::ProviderId(_) => true,
            Self::Name(key) | Self::Outline(key) => key == object,
            Self::Namespace(namespace) => *namespace == object.namespace,
            Self::Cluster(key) | Self::Orphans(key) | Self::Owner { key, .. } => {
                key.namespace == object.namespace
            }
        }
    }
}

pub(crate) struct Entry {
    pub(crate) key: Key,
    pub(crate) uid: String,
    /// Resource versions of one kind are decimal numbers that grow; Kubernetes guarantees their order.
    pub(crate) version: u64,
    /// False if only the metadata is here.
    pub(crate) is_whole: bool,
    /// The queries that need an index.
    pub(crate) indexed: Box<[Query]>,
    /// For a Cluster, the part that its members' planners see. It leaves out the counters and summaries, which change
    /// with every Machine and would wake all the others.
    pub(crate) outline: Option<Box<str>>,
    owner_versions: Box<[OwnerVersion]>,
    json: Box<str>,
}

/// Fingerprints of an owner's UID and of the API version at which it is named.
#[derive(Clone, Copy)]
pub(crate) struct OwnerVersion {
    uid: u64,
    api_version: u64,
}

impl OwnerVersion {
    pub(crate) fn new(uid: &str, api_version: &str) -> Self {
        Self { uid: fingerprint(&uid), api_version: fingerprint(&api_version) }
    }
}

impl Entry {
    pub(crate) fn new(mut object: Value, is_whole: bool) -> Self {
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut)
            && let Some(writers) = metadata.remove("managedFields")
        {
            adoption::record_propagated_metadata(metadata, &writers);
            mark_if_unowned(metadata, &writers);
        }
        let text = |pointer: &str| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let key = Key::new(text("/metadata/namespace"), text("/metadata/name"));
        let beside = |name: &str| Key::new(&key.namespace, name);

        let metadata: ObjectMeta = serde::Deserialize::deserialize(&object["metadata"]).unwrap_or_default();
        let owners = owners::all(&metadata);
        let is_orphan = owners.iter().all(|owner| owner.controller != Some(true));
        let cluster_name = cluster_named_by(&metadata, &object["spec"]);
        let orphan = if is_orphan { cluster_name.map(|name| Query::Orphans(beside(name))) } else { None };
        let owners = owners.into_iter().map(|owner| Query::Owner {
            group: owners::group_of(&owner).to_owned(),
            key: beside(&owner.name),
            kind: owner.kind,
        });
        let cluster = cluster_name.map(|name| Query::Cluster(beside(name)));
        let provider_id = object["spec"]["providerID"].as_str().map(|id| Query::ProviderId(id.to_owned()));
        Self {
            uid: text("/metadata/uid").to_owned(),
            version: parse_version(text("/metadata/resourceVersion")),
            is_whole,
            indexed: owners.chain(cluster).chain(orphan).chain(provider_id).collect(),
            outline: outline(&object),
            owner_versions: (metadata.owner_references.iter().flatten())
                .map(|owner| OwnerVersion::new(&owner.uid, &owner.api_version))
                .collect(),
            json: compact(&object),
            key,
        }
    }

    /// Every query whose answer includes this entry.
    pub(crate) fn queries(&self) -> impl Iterator<Item = Query> {
        let direct =
            [Query::All, Query::Name(self.key.clone()), Query::Namespace(self.key.namespace.clone())];
        direct.into_iter().chain(self.indexed.iter().cloned())
    }

    pub(crate) fn names_at_another_version(&self, owner: OwnerVersion) -> bool {
        self.owner_versions
            .iter()
            .any(|named| named.uid == owner.uid && named.api_version != owner.api_version)
    }

    /// Roughly the memory that it takes, with its keys and index entries.
    pub(crate) fn size(&self) -> usize {
        self.json.len() + 256 * (2 + self.indexed.len())
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self, resource: &Resource) -> Result<T, Error> {
        self.parse_with(resource, Leniency::Status)
    }

    pub(crate) fn parse_with<T: DeserializeOwned>(
        &self,
        resource: &Resource,
        leniency: Leniency,
    ) -> Result<T, Error> {
        self.parse_text(&self.json, resource, leniency)
    }

    pub(crate) fn outlined_cluster(&self) -> Result<Cluster, Error> {
        let outline = self.outline.as_deref().unwrap_or(&self.json);
        let mut cluster: Cluster = self.parse_text(outline, &Resource::of::<Cluster>(), Leniency::Status)?;
        cluster.metadata.resource_version = Some(self.version.to_string());
        Ok(cluster)
    }

    pub(crate) fn object(&self, resource: &Resource) -> Result<Object, Error> {
        Object::from_json(resource.clone(), self.parse(resource)?)
            .map_err(|cause| self.malformed(resource, &BadField { field: "metadata".into(), cause }))
    }

    fn parse_text<T: DeserializeOwned>(
        &self,
        json: &str,
        resource: &Resource,
        leniency: Leniency,
    ) -> Result<T, Error> {
        let parsed = serde_json::from_str(json).or_else(|_| lenient::parse(json, leniency));
        parsed.map_err(|bad_field| self.malformed(resource, &bad_field))
    }

    fn malformed(&self, resource: &Resource, BadField { field, cause }: &BadField) -> Error {
        // The parser quotes the value that it could not take.
        let cause = if resource.kind == "Secret" { "it cannot be decoded".into() } else { cause.to_string() };
        let cause = cause.split(" at line ").next().unwrap_or_default();
        let cause = if field.is_empty() { cause.to_owned() } else { format!("{field}: {cause}") };
        Error::Malformed { object: format!("{} {}", resource.kind, self.key), cause }
    }
}

fn outline(object: &Value) -> Option<Box<str>> {
    if object["kind"] != "Cluster" {
        return None;
    }
    let mut outline = object.clone();
    outline["metadata"].as_object_mut()?.remove("resourceVersion");
    if let Some(status) = outline.get_mut("status").and_then(Value::as_object_mut) {
        status.retain(|name, _| matches!(name.as_str(), "initialization" | "failureDomains" | "conditions"));
        if let Some(conditions) = status.get_mut("conditions").and_then(Value::as_array_mut) {
            conditions.retain(|each| {
                matches!(
                    each["type"].as_str(),
                    Some(INFRASTRUCTURE_READY | CONTROL_PLANE_INITIALIZED | REMOTE_CONNECTION_PROBE)
                )
            });
        }
    }
    Some(compact(&outline))
}

/// A copy, because an allocator need not give back the spare room of a string that is shrunk.
fn compact(object: &Value) -> Box<str> {
    object.to_string().as_str().into()
}
