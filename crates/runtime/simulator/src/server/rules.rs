//! What kube-apiserver does to an object on its way into storage. Nothing here has state.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelwright_client::{Part, Preconditions};
use keelwright_object::Resource;
use keelwright_object::json::drop_nulls;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Refusal;
use crate::json::{self, is_deleting, items, number, text};

/// Metadata that only the server sets.
const SYSTEM_FIELDS: [&str; 6] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];
const DEFAULT_GRACE_SECONDS: i64 = 30;
/// What etcd accepts by default.
const MAX_OBJECT_BYTES: usize = 1536 * 1024;

fn has_status(resource: &Resource) -> bool {
    match &*resource.group {
        "" => !matches!(&*resource.kind, "Secret" | "ConfigMap" | "ServiceAccount" | "Event"),
        group => !matches!(group, "rbac.authorization.k8s.io" | "coordination.k8s.io"),
    }
}

fn has_generation(resource: &Resource) -> bool {
    resource.is::<Pod>() || (!resource.group.is_empty() && has_status(resource))
}

/// Checks the shape that all other code relies on, and drops what the server would not store.
pub(super) fn normalize(resource: &Resource, object: &mut Value) -> Result<(), Refusal> {
    if !object["metadata"].is_object() {
        return Err(Refusal::bad_request("the object has no metadata"));
    }
    if serde_json::to_vec(object).is_ok_and(|bytes| bytes.len() > MAX_OBJECT_BYTES) {
        return Err(Refusal::too_large("an object", MAX_OBJECT_BYTES));
    }
    drop_nulls(object);
    ObjectMeta::deserialize(&object["metadata"])
        .map_err(|cause| Refusal::bad_request(format!("the object's metadata is malformed: {cause}")))?;
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|_, value| *value != json!({}) && *value != json!([]) && *value != "");
    }
    object["apiVersion"] = resource.api_version().into();
    object["kind"] = resource.kind.as_ref().into();
    if resource.is::<Secret>() {
        let strings = take(object, "stringData");
        for (name, value) in strings.as_object().into_iter().flatten() {
            json_patch::merge(object, &json!({ "data": { name: BASE64_STANDARD.encode(text(value, "")) } }));
        }
        if text(object, "/type").is_empty() {
            object["type"] = "Opaque".into();
        }
    }
    Ok(())
}

fn take(object: &mut Value, name: &str) -> Value {
    object.as_object_mut().and_then(|members| members.remove(name)).unwrap_or_default()
}

fn copy(name: &str, from: &Value, to: &mut Value) {
    match from.get(name) {
        Some(value) => to[name] = value.clone(),
        None => drop(take(to, name)),
    }
}

pub(super) fn created(
    resource: &Resource,
    mut object: Value,
    uid: String,
    now: Timestamp,
) -> Result<Value, Refusal> {
    check_metadata(resource, &object)?;
    if !text(&object, "/metadata/resourceVersion").is_empty() {
        return Err(Refusal::internal("resourceVersion should not be set on objects to be created"));
    }
    let metadata = &mut object["metadata"];
    SYSTEM_FIELDS.iter().for_each(|name| drop(take(metadata, name)));
    metadata["uid"] = uid.into();
    metadata["creationTimestamp"] = json::time(now);
    if has_generation(resource) {
        metadata["generation"] = 1.into();
    }
    // A kubelet registers its Node together with the status.
    if !resource.is::<Node>() {
        take(&mut object, "status");
    }
    if resource.is::<Pod>() {
        object["status"] = json!({ "phase": "Pending" });
    }
    Ok(object)
}

/// The object to store when a client sends `sent` for one part of `old`.
pub(super) fn updated(
    resource: &Resource,
    old: &Value,
    part: Part,
    mut sent: Value,
) -> Result<Value, Refusal> {
    let name = text(old, "/metadata/name");
    let differs = |field| sent["metadata"].get(field).is_some_and(|value| *value != old["metadata"][field]);
    if part == Part::Status && !has_status(resource) {
        return Err(Refusal::no_such_path());
    }
    if json::key(&sent) != json::key(old) {
        return Err(Refusal::bad_request("the name or namespace of the object does not match the URL"));
    }
    if differs("resourceVersion") {
        let cause =
            "the object has been modified; please apply your changes to the latest version and try again";
        return Err(Refusal::conflict(resource, name, cause));
    }
    if part == Part::Status {
        let mut new = old.clone();
        copy("status", &sent, &mut new);
        return Ok(new);
    }
    if differs("uid") {
        return Err(Refusal::invalid(resource, name, "metadata.uid: field is immutable"));
    }
    let finalizers = |object| items(object, "/metadata/finalizers");
    if is_deleting(old) && finalizers(&sent).iter().any(|finalizer| !finalizers(old).contains(finalizer)) {
        let cause =
            "metadata.finalizers: Forbidden: no new finalizers can be added if the object is being deleted";
        return Err(Refusal::invalid(resource, name, cause));
    }
    check_metadata(resource, &sent)?;
    copy("status", old, &mut sent);
    SYSTEM_FIELDS.iter().for_each(|field| copy(field, &old["metadata"], &mut sent["metadata"]));
    if !content(old).eq(content(&sent)) {
        next_generation(&mut sent);
    }
    Ok(sent)
}

fn content(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let members = object.as_object().into_iter().flatten();
    members.filter(|(name, _)| !matches!(name.as_str(), "apiVersion" | "metadata"))
}

fn next_generation(object: &mut Value) {
    if let Some(generation) = object["metadata"]["generation"].as_i64() {
        object["metadata"]["generation"] = generation.saturating_add(1).into();
    }
}

fn check_metadata(resource: &Resource, object: &Value) -> Result<(), Refusal> {
    let name = text(object, "/metadata/name");
    let is_word = |word: &str, limit, inner: fn(char) -> bool| {
        let edge = |c: char| c.is_ascii_alphanumeric();
        word.len() <= limit && word.starts_with(edge) && word.ends_with(edge) && word.chars().all(inner)
    };
    // Only the names of roles and their bindings may be more than a DNS name.
    let is_name = is_word(name, 253, |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
        || (resource.group == "rbac.authorization.k8s.io" && !name.is_empty());
    let is_label_value = |value: &str| {
        value.is_empty() || is_word(value, 63, |c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let mut labels = object["metadata"]["labels"].as_object().into_iter().flatten();
    let owners = items(object, "/metadata/ownerReferences");
    let cause = if !is_name {
        "metadata.name: Invalid value: must be a lowercase RFC 1123 subdomain".to_owned()
    } else if let Some((label, _)) = labels.find(|(_, value)| !is_label_value(text(value, ""))) {
        format!(
            "metadata.labels: Invalid value for {label}: must be at most 63 letters, digits, '-', '_' or '.'"
        )
    } else if owners.iter().any(|owner| text(owner, "/uid").is_empty()) {
        "metadata.ownerReferences.uid: Invalid value: \"\": uid must not be empty".to_owned()
    } else if owners.iter().filter(|owner| owner["controller"] == true).count() > 1 {
        "metadata.ownerReferences: Invalid value: Only one reference can have Controller set to true"
            .to_owned()
    } else {
        return Ok(());
    };
    Err(Refusal::invalid(resource, name, &cause))
}

pub(super) fn check_preconditions(
    resource: &Resource,
    object: &Value,
    only_if: &Preconditions,
) -> Result<(), Refusal> {
    for (field, expected) in [("uid", &only_if.uid), ("resourceVersion", &only_if.resource_version)] {
        let actual = text(&object["metadata"][field], "");
        if let Some(expected) = expected.as_deref().filter(|expected| *expected != actual) {
            let cause =
                format!("the {field} in the precondition ({expected}) does not match the record ({actual})");
            return Err(Refusal::conflict(resource, text(object, "/metadata/name"), &cause));
        }
    }
    Ok(())
}

/// The object with its deletion begun. Deleting again can only shorten the grace period.
pub(super) fn marked(resource: &Resource, old: &Value, grace_seconds: Option<i64>, now: Timestamp) -> Value {
    let has_kubelet = resource.is::<Pod>()
        && !text(old, "/spec/nodeName").is_empty()
        && !matches!(text(old, "/status/phase"), "Succeeded" | "Failed");
    let requested = grace_seconds.or(old["spec"]["terminationGracePeriodSeconds"].as_i64());
    let grace = if has_kubelet { requested.unwrap_or(DEFAULT_GRACE_SECONDS).max(0) } else { 0 };
    let mut new = old.clone();
    if !is_deleting(old) {
        next_generation(&mut new);
    } else if grace >= number(old, "/metadata/deletionGracePeriodSeconds") {
        return new;
    }
    let deadline = now.saturating_add(SignedDuration::from_secs(grace)).unwrap_or(Timestamp::MAX);
    new["metadata"]["deletionTimestamp"] = json::time(deadline);
    new["metadata"]["deletionGracePeriodSeconds"] = grace.into();
    new
}

/// Whether the object is deleted and nothing keeps it.
pub(super) fn is_finished(object: &Value) -> bool {
    is_deleting(object)
        && items(object, "/metadata/finalizers").is_empty()
        && number(object, "/metadata/deletionGracePeriodSeconds") == 0
}
