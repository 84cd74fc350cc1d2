//! Putting one resource's objects into a workload cluster.

use std::fmt;

use jiff::Timestamp;
use keelwright_api::addons::{ResourceRef, ResourceStrategy};
use keelwright_client::redaction::without_values;
use keelwright_client::{Part, Server, ServerError};
use keelwright_object::Key;
use keelwright_object::json::merge_patch;
use serde_json::{Value, json};

pub(crate) struct Delivery {
    pub(super) address: Address,
    pub(super) hash: String,
    pub(super) strategy: ResourceStrategy,
    pub(super) objects: Vec<Value>,
    pub(super) planned_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub(super) binding: Key,
    pub(super) set: String,
    /// Of the binding and the set, so that what is remembered of them does not pass to a namesake.
    pub(super) uids: [String; 2],
    pub(super) resource: ResourceRef,
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "apply {} of ClusterResourceSet {}", self.address.resource, self.address.set)
    }
}

impl Delivery {
    /// An object that is refused keeps no other back. The error is the first refusal.
    pub(super) async fn send(&self, workload: &dyn Server) -> Result<(), String> {
        let mut outcome = Ok(());
        for object in &self.objects {
            let Err(error) = self.put(object.clone(), workload).await else { continue };
            let kind = text(&object["kind"]);
            let name = text(&object["metadata"]["name"]);
            outcome = outcome.and(Err(format!("{kind} {name}: {}", without_values(&error.to_string()))));
            if matches!(error, ServerError::Unanswered(_)) {
                break;
            }
        }
        outcome
    }

    async fn put(&self, mut object: Value, workload: &dyn Server) -> Result<(), ServerError> {
        let api_version = text(&object["apiVersion"]);
        let unknown = || ServerError::Refused {
            code: 404,
            message: format!("the cluster does not serve it in {api_version}"),
        };
        let served = workload.discover(api_version, text(&object["kind"])).await?;
        let (resource, is_namespaced) = served.ok_or_else(unknown)?;
        let namespace = match text(&object["metadata"]["namespace"]) {
            _ if !is_namespaced => "",
            "" => "default",
            named => named,
        };
        let key = Key::new(namespace, text(&object["metadata"]["name"]));
        object["metadata"]["namespace"] = key.namespace.as_str().into();
        match workload.get(&resource, &key).await? {
            None => workload.create(&resource, &object).await.map(drop),
            Some(_) if self.strategy == ResourceStrategy::ApplyOnce => Ok(()),
            Some(live) => {
                workload.patch(&resource, &key, Part::Main, &overwrite(live, object)).await.map(drop)
            }
        }
    }
}

/// The patch that gives `live` the content of `wanted`. Of the metadata, labels and annotations are only added to.
pub(super) fn overwrite(mut live: Value, mut wanted: Value) -> Value {
    let mut metadata = json!({ "resourceVersion": live["metadata"]["resourceVersion"] });
    for name in ["labels", "annotations"] {
        if wanted["metadata"][name].is_object() {
            metadata[name] = wanted["metadata"][name].take();
        }
    }
    for fields in [&mut live, &mut wanted].into_iter().filter_map(Value::as_object_mut) {
        fields.retain(|name, _| name != "metadata" && name != "status");
    }
    let mut patch = merge_patch(&live, &wanted).unwrap_or(json!({}));
    patch["metadata"] = metadata;
    patch
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
