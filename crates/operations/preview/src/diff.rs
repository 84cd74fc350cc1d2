//! How two versions of an object differ, field by field.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use keelwright_api::annotations;
use keelwright_api::cluster::Machine;
use serde_json::{Value, json};

use crate::sandbox::{Author, LocalWrite};
use crate::secrets::{is_secret_name, looks_secret};
use crate::{Action, FieldChange, ObjectChange};

/// What programs record on objects for themselves.
const BOOKKEEPING: [&str; 15] = [
    annotations::REVISION,
    annotations::DESIRED_REPLICAS,
    annotations::MAX_REPLICAS,
    annotations::CONVERSION_DATA,
    annotations::OLDER_SPELLING,
    "keelwright.io/adopted-under-template",
    "keelwright.io/applied",
    "keelwright.io/applied-result",
    "keelwright.io/binding-seen",
    "keelwright.io/created",
    "keelwright.io/inherited",
    "keelwright.io/intent",
    "keelwright.io/notes",
    "keelwright.io/set-aside-owners",
    annotations::LAST_APPLIED,
];

/// The fields by which the items of a list are told apart, if one is unique.
const ITEM_KEYS: [&str; 4] = ["name", "class", "path", "key"];

/// `None` if there is nothing to show. Machines that come and go are shown as rollouts.
pub(crate) fn of_local_write(local_write: &LocalWrite) -> Option<ObjectChange> {
    let is_turnover = local_write.before.is_none() || local_write.after.is_none();
    if local_write.author == Author::Part
        || (local_write.author != Author::User && local_write.resource.is::<Machine>() && is_turnover)
    {
        return None;
    }
    let (action, fields) = match (&local_write.before, &local_write.after) {
        (None, None) => return None,
        (None, Some(_)) => (Action::Create, Vec::new()),
        (Some(_), None) => (Action::Delete, Vec::new()),
        (Some(_), Some(_)) => match local_write.before().zip(local_write.after())? {
            (before, after) if is_deleting(&after) && !is_deleting(&before) => (Action::Delete, Vec::new()),
            (before, after) => {
                let fields = between(&before, &after, local_write.author == Author::User);
                (Action::Change, Some(fields).filter(|fields| !fields.is_empty())?)
            }
        },
    };
    Some(ObjectChange {
        action,
        api_version: local_write.resource.api_version(),
        kind: local_write.resource.kind.to_string(),
        namespace: local_write.key.namespace.clone(),
        name: local_write.key.name.clone(),
        fields,
    })
}

fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub(crate) fn of_input(before: &Value, after: &Value) -> Vec<FieldChange> {
    between(before, after, true)
}

pub(crate) fn of_specs(before: &Value, after: &Value) -> Vec<FieldChange> {
    let mut found = Vec::new();
    walk(&Place::default().member("spec"), before.get("spec"), after.get("spec"), &mut found);
    found
}

/// Owners and finalizers are the controllers' business unless the user wrote the object.
fn between(before: &Value, after: &Value, is_input: bool) -> Vec<FieldChange> {
    let mut found = Vec::new();
    let root = Place::default();
    let parts = ["labels", "annotations", "finalizers", "ownerReferences"];
    for part in &parts[..if is_input { 4 } else { 2 }] {
        let [old, new] = [before, after].map(|object| {
            let mut value = object["metadata"].get(part)?.clone();
            if let Some(members) = value.as_object_mut() {
                members.retain(|name, _| !BOOKKEEPING.contains(&name.as_str()));
            }
            Some(value).filter(|value| *value != json!({}) && *value != json!([]))
        });
        walk(&root.member("metadata").member(part), old.as_ref(), new.as_ref(), &mut found);
    }
    // A ConfigMap may hold manifests, Secrets among them.
    let holds_data = matches!(after["kind"].as_str(), Some("Secret" | "ConfigMap"));
    for name in member_names([Some(before), Some(after)]) {
        if !matches!(name, "apiVersion" | "kind" | "metadata" | "status") {
            let place = root.member(name).secret_if(holds_data && !matches!(name, "type" | "immutable"));
            walk(&place, before.get(name), after.get(name), &mut found);
        }
    }
    found
}

#[derive(Default)]
struct Place {
    path: String,
    is_secret: bool,
}

impl Place {
    fn member(&self, name: &str) -> Self {
        let path = if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            format!("{}[{name}]", self.path)
        } else if self.path.is_empty() {
            name.to_owned()
        } else {
            format!("{}.{name}", self.path)
        };
        Self { path, is_secret: self.is_secret || is_secret_name(name) }
    }

    fn item(&self, label: &str) -> Self {
        Self { path: format!("{}[{label}]", self.path), is_secret: self.is_secret }
    }

    fn secret_if(self, condition: bool) -> Self {
        Self { is_secret: self.is_secret || condition, ..self }
    }
}

fn walk(place: &Place, before: Option<&Value>, after: Option<&Value>, found: &mut Vec<FieldChange>) {
    let before = before.filter(|value| !value.is_null());
    let after = after.filter(|value| !value.is_null());
    if before == after {
        return;
    }
    let sides = [before, after];
    let known = found.len();
    let present = || sides.into_iter().flatten();
    if present().all(Value::is_object) {
        for name in member_names(sides) {
            let place = place.member(name).secret_if(present().any(|pair| is_value_of_secret(pair, name)));
            walk(&place, before.and_then(|old| old.get(name)), after.and_then(|new| new.get(name)), found);
        }
    } else if present().all(|side| side.as_array().is_some_and(|items| items.iter().all(Value::is_object))) {
        walk_items(
            place,
            sides.map(|side| side.and_then(Value::as_array).map_or(&[][..], Vec::as_slice)),
            found,
        );
    }
    // An empty object or list can mean something, as `inMemory: {}` does.
    if found.len() == known {
        found.push(change(place, before, after));
    }
}

/// Whether this member is the value of a variable, an argument or a JSON patch that is named like a secret.
fn is_value_of_secret(pair: &Value, member: &str) -> bool {
    let names = ["name", "path", "key"]
        .into_iter()
        .filter_map(|field| pair[field].as_str())
        .flat_map(|name| name.split('/'));
    matches!(member, "value" | "valueFrom" | "schema") && names.into_iter().any(is_secret_name)
}

fn walk_items(place: &Place, sides: [&[Value]; 2], found: &mut Vec<FieldChange>) {
    let is_unique = |key: &&str| {
        sides.iter().all(|items| {
            items.iter().filter_map(|item| item[*key].as_str()).collect::<BTreeSet<_>>().len() == items.len()
        })
    };
    // In a secret list, a name may be the secret.
    let key = if place.is_secret { None } else { ITEM_KEYS.into_iter().find(is_unique) };
    let label = |(index, item): (usize, &Value)| match key.and_then(|key| item[key].as_str()) {
        Some(name) => name.to_owned(),
        None => index.to_string(),
    };
    let [old_order, new_order] = sides.map(|items| items.iter().enumerate().map(label).collect::<Vec<_>>());
    let old: BTreeMap<_, _> = old_order.iter().zip(sides[0]).collect();
    let new: BTreeMap<_, _> = new_order.iter().zip(sides[1]).collect();
    for label in old_order.iter().chain(new_order.iter().filter(|label| !old.contains_key(label))) {
        let item = place.item(label);
        let mut fields = Vec::new();
        walk(&item, old.get(label).copied(), new.get(label).copied(), &mut fields);
        // The path says it already.
        let repeats_key = |field: &FieldChange| key.is_some_and(|key| field.path == item.member(key).path);
        let has_more = fields.len() > 1;
        found.extend(fields.into_iter().filter(|field| !(has_more && repeats_key(field))));
    }
    let stayed = |order: &[String], other: &BTreeMap<&String, &Value>| {
        order.iter().filter(|label| other.contains_key(label)).cloned().collect::<Vec<_>>()
    };
    if stayed(&old_order, &new) != stayed(&new_order, &old) {
        found.push(change(place, Some(&json!(old_order)), Some(&json!(new_order))));
    }
}

fn member_names(sides: [Option<&Value>; 2]) -> BTreeSet<&str> {
    sides
        .into_iter()
        .flatten()
        .filter_map(Value::as_object)
        .flat_map(|members| members.keys())
        .map(String::as_str)
        .collect()
}

fn change(place: &Place, before: Option<&Value>, after: Option<&Value>) -> FieldChange {
    let action = match (before, after) {
        (None, _) => Action::Create,
        (_, None) => Action::Delete,
        _ => Action::Change,
    };
    let hidden = place.is_secret || before.into_iter().chain(after).any(looks_secret);
    let [before, after] = if hidden { [None, None] } else { [before.cloned(), after.cloned()] };
    FieldChange { action, path: place.path.clone(), before, after, hidden }
}
