//! What kube-apiserver does with a custom resource's schema: it prunes, defaults and validates.
//!
//! As there, a value that a write leaves alone is not validated again. Of the CEL rules, only `self == oldSelf` is
//! evaluated.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps as Schema, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use keelwright_object::Resource;
use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Map, Value};

pub(crate) static CRDS: LazyLock<Vec<CustomResourceDefinition>> = LazyLock::new(keelwright_api::crds);

/// Does nothing for a kind that is not ours.
pub(crate) fn enforce(resource: &Resource, old: Option<&Value>, new: &mut Value) -> Result<(), String> {
    let crd =
        CRDS.iter().find(|crd| crd.spec.names.kind == resource.kind && crd.spec.group == resource.group);
    let version =
        crd.and_then(|crd| crd.spec.versions.iter().find(|version| version.name == resource.version));
    let Some(schema) = version.and_then(|version| version.schema.as_ref()?.open_api_v3_schema.as_ref())
    else {
        return Ok(());
    };
    // The API server knows these three itself.
    let Some(members) = new.as_object_mut() else { return Err("must be an object".into()) };
    let own = ["apiVersion", "kind", "metadata"].map(|name| members.remove_entry(name));
    let outcome = conform_members(schema, members, old);
    members.extend(own.into_iter().flatten());
    outcome
}

fn conform(schema: &Schema, value: &mut Value, old: Option<&Value>) -> Result<(), String> {
    if old == Some(value) {
        return Ok(());
    }
    check_type(schema, value)?;
    match value {
        Value::Object(members) => conform_members(schema, members, old)?,
        Value::Array(items) => conform_items(schema, items, old)?,
        Value::String(text) => check_text(schema, text)?,
        Value::Number(number) => {
            within("the value", number.as_f64().unwrap_or_default(), schema.minimum, schema.maximum)?
        }
        Value::Bool(_) | Value::Null => {}
    }
    if schema.enum_.as_ref().is_some_and(|allowed| allowed.iter().all(|one| one.0 != *value)) {
        return Err(format!(": {value} is not supported"));
    }
    let is_immutable =
        schema.x_kubernetes_validations.iter().flatten().any(|rule| rule.rule == "self == oldSelf");
    if is_immutable && old.is_some_and(|old| old != value) { Err(": is immutable".into()) } else { Ok(()) }
}

fn check_type(schema: &Schema, value: &Value) -> Result<(), String> {
    let fits = match schema.type_.as_deref() {
        Some("object") => value.is_object(),
        Some("array") => value.is_array(),
        Some("string") => value.is_string(),
        Some("integer") => value.is_i64(),
        Some("number") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        _ => schema.x_kubernetes_int_or_string != Some(true) || value.is_i64() || value.is_string(),
    };
    if fits { Ok(()) } else { Err(format!(": {value} has the wrong type")) }
}

fn conform_members(
    schema: &Schema,
    members: &mut Map<String, Value>,
    old: Option<&Value>,
) -> Result<(), String> {
    let schema_of = |name: &str| match &schema.additional_properties {
        Some(JSONSchemaPropsOrBool::Schema(each)) => Some(&**each),
        _ => schema.properties.as_ref()?.get(name),
    };
    let keeps_unknown = schema.x_kubernetes_preserve_unknown_fields == Some(true);
    members.retain(|name, member| schema_of(name).map_or(keeps_unknown, |_| !member.is_null()));
    for (name, property) in schema.properties.iter().flatten() {
        if let Some(default) = &property.default {
            members.entry(name).or_insert_with(|| default.0.clone());
        }
    }
    for (name, member) in members.iter_mut() {
        let Some(schema) = schema_of(name) else { continue };
        conform(schema, member, old.and_then(|old| old.get(name)))
            .map_err(|fault| format!(".{name}{fault}"))?;
    }
    if let Some(name) = schema.required.iter().flatten().find(|name| !members.contains_key(*name)) {
        return Err(format!(".{name}: is required"));
    }
    count_within("the number of fields", members.len(), schema.min_properties, schema.max_properties)
}

fn conform_items(schema: &Schema, items: &mut [Value], old: Option<&Value>) -> Result<(), String> {
    let key_of =
        |item: &Value| match (schema.x_kubernetes_list_type.as_deref(), &schema.x_kubernetes_list_map_keys) {
            (Some("map"), Some(keys)) => {
                Some(keys.iter().map(|key| item[key].to_string()).collect::<String>())
            }
            (Some("set"), _) => Some(item.to_string()),
            _ => None,
        };
    let mut keys = BTreeSet::new();
    for (index, item) in items.iter_mut().enumerate() {
        let key = key_of(item);
        let old = key.as_ref().and_then(|_| old?.as_array()?.iter().find(|old| key_of(old) == key));
        if let Some(JSONSchemaPropsOrArray::Schema(each)) = &schema.items {
            conform(each, item, old).map_err(|fault| format!("[{index}]{fault}"))?;
        }
        if key.is_some_and(|key| !keys.insert(key)) {
            return Err(format!("[{index}]: is a duplicate"));
        }
    }
    count_within("the number of items", items.len(), schema.min_items, schema.max_items)
}

fn check_text(schema: &Schema, text: &str) -> Result<(), String> {
    static COMPILED: Mutex<BTreeMap<String, Result<Regex, regex::Error>>> = Mutex::new(BTreeMap::new());
    if let Some(pattern) = &schema.pattern {
        let mut compiled = COMPILED.lock();
        let regex = compiled.entry(pattern.clone()).or_insert_with(|| Regex::new(pattern));
        if !regex.as_ref().is_ok_and(|regex| regex.is_match(text)) {
            return Err(format!(": {text:?} does not match {pattern}"));
        }
    }
    count_within("the length", text.chars().count(), schema.min_length, schema.max_length)
}

fn count_within(what: &str, count: usize, least: Option<i64>, most: Option<i64>) -> Result<(), String> {
    within(what, i64::try_from(count).unwrap_or(i64::MAX), least, most)
}

fn within<T: PartialOrd + Copy + std::fmt::Display>(
    what: &str,
    found: T,
    least: Option<T>,
    most: Option<T>,
) -> Result<(), String> {
    match (least, most) {
        (Some(least), _) if found < least => Err(format!(": {what} must be at least {least}")),
        (_, Some(most)) if found > most => Err(format!(": {what} must be at most {most}")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use keelwright_api::cluster::Machine;
    use keelwright_api::openstack::OpenStackServer;
    use serde_json::json;

    use super::*;

    fn machine(patch: &Value) -> Value {
        let infrastructure = json!({ "apiGroup": "a.test", "kind": "Vm", "name": "a" });
        let spec = json!({ "clusterName": "c", "bootstrap": {}, "infrastructureRef": infrastructure });
        let mut machine = json!({ "metadata": { "name": "m" }, "spec": spec });
        json_patch::merge(&mut machine, patch);
        machine
    }

    #[test]
    fn unknown_fields_go_and_invalid_ones_are_named() {
        let (kind, plain) = (Resource::of::<Machine>(), machine(&json!({})));
        let mut pruned = machine(&json!({ "spec": { "unknown": 1 } }));
        assert_eq!((enforce(&kind, None, &mut pruned), &pruned), (Ok(()), &plain));
        let ready = json!({ "type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z" });
        for (patch, fault) in [
            (json!({ "spec": { "clusterName": null } }), ".spec.clusterName: is required"),
            (json!({ "spec": { "clusterName": "other" } }), ".spec.clusterName: is immutable"),
            (json!({ "spec": { "version": 1 } }), ".spec.version: 1 has the wrong type"),
            (
                json!({ "spec": { "minReadySeconds": -1 } }),
                ".spec.minReadySeconds: the value must be at least 0",
            ),
            (json!({ "spec": { "infrastructureRef": { "kind": "a b" } } }), "does not match"),
            (json!({ "status": { "conditions": [ready, ready] } }), ".status.conditions[1]: is a duplicate"),
        ] {
            let found = enforce(&kind, Some(&plain), &mut machine(&patch)).unwrap_err();
            assert!(found.contains(fault), "{found}");
        }
        assert!(enforce(&Resource::of::<OpenStackServer>(), None, &mut json!({ "spec": {} })).is_err());
    }
}
