//! All objects of a side, without what is random, timed or prose.

use std::sync::LazyLock;

use keelwright_harness::fleet::{items, name};
use regex::Regex;
use serde_json::{Map, Value, json};

use super::differences::Facts;
use super::side::Side;

/// Patterns, and what replaces them.
static RANDOM: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
    [
        (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME"),
        (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}[-0-9a-f]*", "UID"),
        (r#""machine-template-hash":"[^"]*""#, r#""machine-template-hash":"HASH""#),
        (r"machine-template-hash=[\w-]+", "machine-template-hash=HASH"),
        (r"\b240(\.\d+){3}\b", "ADDRESS"),
        // A generated name ends in random letters, or in a hash.
        (r"-([bcdfghjklmnpqrstvwxz2456789]{5}|[0-9a-f]{5}|[0-9a-f]{10})\b", "-*"),
    ]
    .map(|(pattern, replacement)| (Regex::new(pattern).unwrap(), replacement))
});

pub(super) fn without_random_parts(value: &Value) -> Value {
    let replace = |text: String, (pattern, by): &(Regex, &str)| pattern.replace_all(&text, *by).into_owned();
    serde_json::from_str(&RANDOM.iter().fold(value.to_string(), replace)).unwrap()
}

/// Makes a map of a list whose order means nothing.
fn index(object: &mut Value, pointer: &str, entry: impl Fn(&Value) -> (&Value, Value)) {
    if let Some(list) = object.pointer_mut(pointer) {
        let entries = list.as_array().unwrap().iter().map(entry);
        *list = Map::from_iter(entries.map(|(key, value)| (key.as_str().unwrap().to_owned(), value))).into();
    }
}

fn words(object: &Value, fields: &[&str]) -> Value {
    let present = fields.iter().filter(|field| !object[**field].is_null());
    let words = present
        .map(|field| object[*field].as_str().map_or(format!("{field}={}", object[*field]), str::to_owned));
    Vec::from_iter(words).join(" ").into()
}

fn comparable(mut object: Value) -> Value {
    for conditions in ["/status/conditions", "/status/deprecated/v1beta1/conditions"] {
        index(&mut object, conditions, |each| {
            (&each["type"], words(each, &["status", "reason", "severity"]))
        });
    }
    let owner = ["apiVersion", "name", "controller", "blockOwnerDeletion"];
    index(&mut object, "/metadata/ownerReferences", |each| (&each["kind"], words(each, &owner)));
    index(&mut object, "/spec/topology/variables", |each| (&each["name"], each["value"].clone()));
    index(&mut object, "/metadata/finalizers", |each| (each, true.into()));
    index(&mut object, "/spec/readinessGates", |each| (&each["conditionType"], words(each, &["polarity"])));
    // A simulated cluster picks any port, and a reconcile that fails records no generation.
    for pointer in [
        "/spec/controlPlaneEndpoint/port",
        "/spec/template/spec/controlPlaneEndpoint/port",
        "/status/observedGeneration",
    ] {
        object.pointer_mut(pointer).map(Value::take);
    }
    let metadata = &object["metadata"];
    json!({
        "labels": metadata["labels"],
        "annotations": metadata["annotations"],
        "owners": metadata["ownerReferences"],
        "finalizers": metadata["finalizers"],
        "spec": object["spec"],
        "status": object["status"],
        "type": object["type"],
        "keys": object["data"].as_object().map(|data| Map::from_iter(data.keys().map(|key| (key.clone(), true.into())))),
    })
}

/// The resources of Cluster API's groups, with Secrets and ConfigMaps.
pub(super) fn resources(side: &Side) -> String {
    let all = side.plane().kubectl("api-resources --namespaced -o name").ok();
    let ours = all.lines().filter(|name| name.ends_with(".cluster.x-k8s.io") && !name.contains("clusterctl"));
    Vec::from_iter(ours.chain(["secrets", "configmaps"])).join(",")
}

/// Each path starts with an object's kind and name.
pub(super) fn facts(side: &Side, resources: &str) -> Facts {
    let all = Vec::from_iter(items(side.plane(), resources).iter().map(without_random_parts));
    let key = |object: &Value| format!("{} {} ", object["kind"].as_str().unwrap(), name(object));
    let (keys, mut facts) = (Vec::from_iter(all.iter().map(key)), Facts::default());
    for (key, object) in keys.iter().zip(all) {
        facts.add(key, &json!({ "count": keys.iter().filter(|other| *other == key).count() }));
        facts.add(key, &comparable(object));
    }
    facts
}
