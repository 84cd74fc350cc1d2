//! The ConfigMaps and Secrets that hold a set's manifests.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use keelwright_api::addons::{ClusterResourceSet, ResourceKind, ResourceRef, ResourceStrategy, SetRecord};
use keelwright_engine::{Error, View, Wait};
use keelwright_manifest::yaml;
use keelwright_object::{ApiObject, Object};
use serde_json::Value;

use crate::reasons;

pub(super) struct Source {
    pub(super) reference: ResourceRef,
    pub(super) found: Result<Contents, Wait>,
}

pub(super) struct Contents {
    pub(super) holder: Object,
    /// Each key with its value, in the order of the keys.
    values: Vec<(String, Vec<u8>)>,
    /// The same as Cluster API's, so that taking its place applies nothing again.
    pub(super) hash: String,
}

/// Why a source's manifests cannot be read. It quotes no value, since the source may be a Secret.
#[derive(Debug, thiserror::Error)]
pub(super) enum ManifestError {
    #[error("its key {key} is not UTF-8 text")]
    NotText { key: String },
    #[error("its key {key}, {cause}")]
    Syntax { key: String, cause: String },
    #[error("its key {key} has an object without an apiVersion, a kind or a name")]
    Incomplete { key: String },
}

impl Source {
    pub(super) async fn read_all(set: &ClusterResourceSet, view: &View) -> Result<Vec<Self>, Error> {
        let mut sources = Vec::new();
        for reference in &set.spec.resources {
            let namespace = set.namespace();
            let name = &reference.name;
            let found = match reference.kind {
                ResourceKind::ConfigMap => {
                    view.get(namespace, name).await?.map(Contents::of_config_map).map(Ok)
                }
                ResourceKind::Secret => view.get(namespace, name).await?.map(Contents::of_secret),
            };
            let missing = || {
                Err(Wait {
                    reason: reasons::RESOURCE_MISSING,
                    message: format!("{reference} does not exist"),
                })
            };
            sources.push(Self { reference: reference.clone(), found: found.unwrap_or_else(missing) });
        }
        Ok(sources)
    }

    /// The contents, if a cluster with this record is to get them.
    pub(super) fn due(&self, set: &ClusterResourceSet, record: Option<&SetRecord>) -> Option<&Contents> {
        let contents = self.found.as_ref().ok()?;
        let follows_changes = set.spec.strategy == Some(ResourceStrategy::Reconcile);
        let has_it = record.iter().flat_map(|record| &record.resources).any(|entry| {
            (entry.kind, &entry.name) == (self.reference.kind, &self.reference.name)
                && entry.applied
                && (!follows_changes || entry.hash.as_ref() == Some(&contents.hash))
        });
        (!has_it).then_some(contents)
    }
}

impl Contents {
    fn new(holder: Object, values: Vec<(String, Vec<u8>)>) -> Self {
        let all: Vec<_> = values.iter().flat_map(|(_, value)| value).copied().collect();
        Self { holder, values, hash: format!("sha256:{}", keelwright_pki::sha256_hex(all)) }
    }

    pub(super) fn of_config_map(map: ConfigMap) -> Self {
        let holder = Object::of(&map);
        Self::new(holder, map.data.into_iter().flatten().map(|(key, text)| (key, text.into())).collect())
    }

    pub(super) fn of_secret(secret: Secret) -> Result<Self, Wait> {
        if secret.type_.as_deref() != Some(ClusterResourceSet::SECRET_TYPE) {
            let message =
                format!("Secret {} is not of the type {}", secret.name(), ClusterResourceSet::SECRET_TYPE);
            return Err(Wait { reason: reasons::WRONG_SECRET_TYPE, message });
        }
        let holder = Object::of(&secret);
        Ok(Self::new(holder, secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect()))
    }

    /// In an order in which they can be created. The error quotes no value.
    pub(super) fn objects(&self) -> Result<Vec<Value>, ManifestError> {
        let mut objects = Vec::new();
        for (key, bytes) in &self.values {
            let text = str::from_utf8(bytes).map_err(|_| ManifestError::NotText { key: key.clone() })?;
            let documents = yaml::parse_all(text.trim_start_matches('\u{feff}'));
            for document in documents
                .map_err(|error| ManifestError::Syntax { key: key.clone(), cause: error.to_string() })?
            {
                let start = objects.len();
                match document {
                    Value::Array(items) => objects.extend(items),
                    mut list
                        if list["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
                            && list["items"].is_array() =>
                    {
                        objects.extend(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default());
                    }
                    object => objects.push(object),
                }
                let is_named = |object: &Value| {
                    [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]]
                        .into_iter()
                        .all(Value::is_string)
                };
                if !objects[start..].iter().all(is_named) {
                    return Err(ManifestError::Incomplete { key: key.clone() });
                }
            }
        }
        objects.sort_by_key(|object| match object["kind"].as_str().unwrap_or_default() {
            "Namespace" | "CustomResourceDefinition" => 0,
            "ConfigMap" | "Secret" | "ServiceAccount" | "StorageClass" | "PriorityClass" | "LimitRange" => 1,
            _ => 2,
        });
        Ok(objects)
    }
}
