//! Server-side apply: who owns which field, kept in `metadata.managedFields` as kube-apiserver keeps it.
//!
//! There are no schemas here. So maps are merged by field, and a list is replaced whole unless it holds owner
//! references or the object's field sets show its keys.

use serde_json::{Map, Value, json};

use crate::json::items;

/// The manager of every write that is not an apply.
const UPDATER: &str = "others";

/// The object after `manager` has applied `config` to `live`, winning every conflict.
pub fn applied(live: Option<&Value>, config: &Value, manager: &str) -> Value {
    let mut object = live.cloned().unwrap_or_else(|| json!({}));
    let is_own = |entry: &Value| entry["manager"] == manager && entry["operation"] == "Apply";
    let (own, mut others): (Vec<Value>, Vec<Value>) =
        items(&object, "/metadata/managedFields").iter().cloned().partition(is_own);
    let claims = Claims {
        own: own.first().map_or(&Value::Null, |entry| &entry["fieldsV1"]),
        others: others.iter().map(|entry| &entry["fieldsV1"]).collect(),
    };
    let mut fields = merge(&mut object, config, "", &claims);
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|name, _| !matches!(name.as_str(), "f:apiVersion" | "f:kind" | "f:status"));
    }
    if let Some(metadata) = fields["f:metadata"].as_object_mut() {
        metadata
            .retain(|name, _| matches!(name.as_str(), "f:labels" | "f:annotations" | "f:ownerReferences"));
    }
    if let Some(changed) = live.and_then(|live| changes(live, &object)) {
        others.iter_mut().for_each(|entry| subtract(&mut entry["fieldsV1"], &changed));
    }
    others.insert(0, entry(manager, "Apply", config, fields));
    object["metadata"]["managedFields"] = others.into();
    object
}

/// Takes the fields that an ordinary write changes away from the managers that applied them. Ownership is tracked
/// only for objects that have been applied. If a client sends other `managedFields`, those are stored.
pub(super) fn updated(old: &Value, new: &mut Value) {
    let entries = items(old, "/metadata/managedFields");
    if entries.is_empty() || entries != items(new, "/metadata/managedFields") {
        return;
    }
    let Some(mut changed) = changes(old, new) else { return };
    let mut entries = entries.to_vec();
    entries.iter_mut().for_each(|entry| subtract(&mut entry["fieldsV1"], &changed));
    keep_present(&mut changed, new);
    match entries.iter_mut().find(|entry| entry["manager"] == UPDATER) {
        Some(entry) => json_patch::merge(&mut entry["fieldsV1"], &changed),
        None => entries.push(entry(UPDATER, "Update", new, changed)),
    }
    new["metadata"]["managedFields"] = entries.into();
}

fn entry(manager: &str, operation: &str, object: &Value, fields: Value) -> Value {
    json!({
        "manager": manager,
        "operation": operation,
        "apiVersion": object["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    })
}

/// What was owned at and below one place before an apply.
struct Claims<'a> {
    own: &'a Value,
    others: Vec<&'a Value>,
}

impl Claims<'_> {
    fn at(&self, step: &str) -> Self {
        Self { own: &self.own[step], others: self.others.iter().filter_map(|set| set.get(step)).collect() }
    }

    /// The fields that identify the items of a list, if anybody owns such an item.
    fn list_keys(&self) -> Option<Vec<String>> {
        let mut steps = self.others.iter().chain([&self.own]).filter_map(|set| set.as_object()).flatten();
        let key = steps.find_map(|(step, _)| step.strip_prefix("k:"))?;
        Some(serde_json::from_str::<Map<String, Value>>(key).ok()?.keys().cloned().collect())
    }

    /// Whether a value goes once the applier no longer asks for it.
    fn is_only_own(&self) -> bool {
        !self.own.is_null() && self.others.is_empty()
    }
}

/// Returns the set of the fields in `config`.
fn merge(live: &mut Value, config: &Value, name: &str, claims: &Claims) -> Value {
    let keys = if name == "ownerReferences" { Some(vec!["uid".to_owned()]) } else { claims.list_keys() };
    match (config, keys) {
        (Value::Object(wanted), _) => {
            let mut members = live.as_object_mut().map(std::mem::take).unwrap_or_default();
            let fields = merge_members(&mut members, wanted, claims);
            *live = members.into();
            fields
        }
        (Value::Array(wanted), Some(keys)) => {
            let mut items = live.as_array_mut().map(std::mem::take).unwrap_or_default();
            let fields = merge_items(&mut items, wanted, &keys, claims);
            *live = items.into();
            fields
        }
        _ => {
            live.clone_from(config);
            json!({})
        }
    }
}

fn merge_members(members: &mut Map<String, Value>, wanted: &Map<String, Value>, claims: &Claims) -> Value {
    members.retain(|name, member| {
        wanted.contains_key(name) || release(member, name, &claims.at(&format!("f:{name}")))
    });
    let merged = wanted.iter().map(|(name, config)| {
        let step = format!("f:{name}");
        let fields = merge(members.entry(name).or_insert(Value::Null), config, name, &claims.at(&step));
        (step, fields)
    });
    merged.collect()
}

fn merge_items(items: &mut Vec<Value>, wanted: &[Value], keys: &[String], claims: &Claims) -> Value {
    let step =
        |item: &Value| format!("k:{}", keys.iter().map(|key| (key, item[key].clone())).collect::<Value>());
    items.retain(|item| {
        wanted.iter().any(|config| step(config) == step(item)) || !claims.at(&step(item)).is_only_own()
    });
    let merged = wanted.iter().map(|config| {
        let own = step(config);
        let place = items.iter().position(|item| step(item) == own).unwrap_or_else(|| {
            items.push(Value::Null);
            items.len() - 1
        });
        let fields = merge(&mut items[place], config, "", &claims.at(&own));
        (own, fields)
    });
    merged.collect()
}

/// Takes the applier's share out of a value that it no longer asks for, and returns whether the rest stays.
fn release(value: &mut Value, name: &str, claims: &Claims) -> bool {
    // Who added which owner is not recorded for ordinary writes.
    if claims.is_only_own() && name != "ownerReferences" {
        return false;
    }
    if claims.own.as_object().is_some_and(|below| !below.is_empty()) {
        let nothing = if value.is_array() { json!([]) } else { json!({}) };
        merge(value, &nothing, name, claims);
    }
    true
}

/// The set of the fields that differ, except those that cannot be owned.
fn changes(old: &Value, new: &Value) -> Option<Value> {
    if old == new {
        return None;
    }
    let names = [old, new].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    let names =
        names.filter(|name| !matches!(name.as_str(), "resourceVersion" | "ownerReferences" | "status"));
    let below: Map<String, Value> =
        names.filter_map(|name| Some((format!("f:{name}"), changes(&old[name], &new[name])?))).collect();
    (!below.is_empty() || !old.is_object() || !new.is_object()).then(|| below.into())
}

fn subtract(set: &mut Value, changed: &Value) {
    let (Some(set), Some(changed)) = (set.as_object_mut(), changed.as_object()) else { return };
    set.retain(|step, below| match changed.get(step) {
        None => true,
        Some(leaf) if *leaf == json!({}) => false,
        Some(changed) => {
            subtract(below, changed);
            *below != json!({})
        }
    });
}

/// Nobody owns a field that is not there.
fn keep_present(set: &mut Value, object: &Value) {
    if let Some(set) = set.as_object_mut() {
        set.retain(|step, below| {
            let value = step.strip_prefix("f:").and_then(|name| object.get(name));
            let is_leaf = *below == json!({});
            value.inspect(|value| keep_present(below, value)).is_some() && (is_leaf || *below != json!({}))
        });
    }
}
