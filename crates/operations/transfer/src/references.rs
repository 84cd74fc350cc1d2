//! The objects that a spec names. Providers' schemas are unknown, so references are known by their shape.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use keelwright_api::cluster::ClusterClass;
use keelwright_api::ipam::metal3;
use keelwright_api::openstack::OpenStackClusterIdentity;
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub(crate) struct Reference {
    /// `None` if the reference names only a kind.
    pub(crate) group: Option<String>,
    pub(crate) kind: String,
    /// Where the object is, unless its kind has no namespaces.
    pub(crate) namespace: String,
    pub(crate) name: String,
}

pub(crate) fn of(object: &Object) -> Vec<Reference> {
    let mut found = Vec::new();
    collect(object, "spec", &object.body["spec"], &mut found);
    found
}

fn collect(object: &Object, field: &str, value: &Value, found: &mut Vec<Reference>) {
    found.extend(reference(object, field, value));
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(name, member)| collect(object, name, member, found))
        }
        Value::Array(items) => items.iter().for_each(|item| collect(object, field, item, found)),
        _ => {}
    }
}

fn reference(object: &Object, field: &str, value: &Value) -> Option<Reference> {
    let text = |name: &str| value[name].as_str().filter(|text| !text.is_empty());
    let (group, kind, name) = match (value.as_str(), text("kind")) {
        (Some(name), _) => {
            let names_a_secret =
                ["secretName", "SecretName", "secretRef"].iter().any(|end| field.ends_with(end));
            names_a_secret.then_some((Some(String::new()), "Secret".to_owned(), name))?
        }
        (None, Some(kind)) => {
            let in_version =
                text("apiVersion").map(|version| version.split_once('/').map_or("", |parts| parts.0));
            (text("apiGroup").or(in_version).map(str::to_owned), kind.to_owned(), text("name")?)
        }
        (None, None) => {
            let name = text("name")?;
            let Resource { group, kind, .. } = implied_kind(object, field, value)?;
            (Some(group.into_owned()), kind.into_owned(), name)
        }
    };
    // Whoever can write an object must not thereby get another namespace's Secrets carried off.
    let may_reach_out = object.namespace().is_empty() || field == "classRef";
    let namespace = text("namespace").unwrap_or(object.namespace());
    (may_reach_out || namespace == object.namespace()).then(|| Reference {
        group,
        kind,
        namespace: namespace.to_owned(),
        name: name.to_owned(),
    })
}

fn implied_kind(object: &Object, field: &str, value: &Value) -> Option<Resource> {
    match field {
        "identityRef" if value["type"] == "ClusterIdentity" => {
            Some(Resource::of::<OpenStackClusterIdentity>())
        }
        "classRef" => Some(Resource::of::<ClusterClass>()),
        "pool" if object.resource.group == metal3::GROUP => Some(Resource::of::<metal3::IPPool>()),
        "customHAProxyConfigTemplateRef" | "configMapRef" => Some(Resource::of::<ConfigMap>()),
        "secret" | "secretRef" | "identityRef" | "userDataRef" => Some(Resource::of::<Secret>()),
        _ => field.ends_with("SecretRef").then(Resource::of::<Secret>),
    }
}
