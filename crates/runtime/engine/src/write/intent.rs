//! Promise 2 for server-side apply: telling, without a request, whether an object is as it was meant.
//!
//! Only the API server can convert and default a foreign kind, so an object may never look like the intent
//! that made it. It therefore carries two digests: of that intent, and of what the server made of it. Unlike
//! a generation, these survive a restore and ignore the fields that others set.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use keelwright_client::APPLY_MANAGER;
use keelwright_object::json::to_json;
use keelwright_object::{ApiObject, Object};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Write;

/// A [`Record`] of the intent that was last applied.
pub(crate) const APPLIED: &str = "keelwright.io/applied";
/// A digest of the intended fields as the server stored them, if it stored other values than were sent.
pub(crate) const APPLIED_RESULT: &str = "keelwright.io/applied-result";

const FORMAT: u32 = 1;
const DIGEST_LENGTH: usize = 16;

/// The fields of an object that a planner decides, at one API version. All others are left to other writers.
#[derive(Clone, Debug, PartialEq)]
pub struct Intent {
    object: Object,
    record: Record,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Record {
    format: u32,
    spec: String,
    metadata: String,
    /// Set only in the cache, by [`mark_if_unowned`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_unowned: bool,
}

impl Record {
    fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|record: &Self| record.format == FORMAT)
    }
}

impl Intent {
    /// The object's owners are applied too, but never call for an apply: [`Plan::adopt`](crate::Plan::adopt)
    /// and [`Plan::share`](crate::Plan::share) keep those right.
    pub fn new(mut object: Object) -> Self {
        drop_null_members(&mut object.body);
        // A copy of another applied object must not carry its digests.
        object.remove_annotation(APPLIED);
        object.remove_annotation(APPLIED_RESULT);
        let record = Record {
            format: FORMAT,
            spec: digest(&json!([object.resource.api_version(), object.resource.kind, object.body])),
            metadata: digest(&metadata_of(&object)),
            is_unowned: false,
        };
        Self { object, record }
    }

    pub fn object(&self) -> &Object {
        &self.object
    }

    /// Hexadecimal digits that stand for the API version, the kind and the spec.
    pub fn spec_digest(&self) -> &str {
        &self.record.spec
    }

    /// Whether this is the intent that was last applied to `live`.
    pub fn was_applied_to(&self, live: &Object) -> bool {
        record_on(live).as_ref() == Some(&self.record)
    }

    /// As [`was_applied_to`](Self::was_applied_to), whatever the labels and annotations.
    pub fn spec_was_applied_to(&self, live: &Object) -> bool {
        record_on(live).is_some_and(|record| record.spec == self.record.spec)
    }

    /// The object to send.
    pub(crate) fn request(&self) -> Value {
        let mut object = self.object.clone();
        object.set_annotation(APPLIED, to_json(&self.record).to_string());
        to_json(&object)
    }

    /// The fields that keep `live`, which must be at the same API version, from being as meant. `None` if
    /// there is nothing to apply.
    pub(crate) fn outstanding(&self, live: &Object) -> Option<Vec<String>> {
        let comparison = self.compare(live);
        let is_applied = self.was_applied_to(live);
        let mut fields = comparison.lost;
        if !is_applied || live.annotation(APPLIED_RESULT) != Some(&comparison.digest) {
            fields.extend(comparison.altered);
        }
        (!is_applied || !fields.is_empty()).then_some(fields)
    }

    /// The fields that the server dropped, by its `answer` to this intent.
    pub(crate) fn lost_in(&self, answer: &Object) -> Vec<String> {
        self.compare(answer).lost
    }

    /// The write that accepts how the server spelled this intent in its `answer`. A field that it dropped
    /// is never accepted.
    pub(crate) fn accept(&self, answer: &Object) -> Option<Write> {
        let Comparison { altered, digest, .. } = self.compare(answer);
        if altered.is_empty() {
            return None;
        }
        Write::update(answer, |object| object.set_annotation(APPLIED_RESULT, digest))
    }

    fn compare(&self, live: &Object) -> Comparison {
        let mut comparison = Comparison::default();
        let mut found = vec![json!(self.record)];
        comparison.walk("metadata", &metadata_of(&self.object), &metadata_of(live), &mut found);
        for (name, wanted) in self.object.body.as_object().into_iter().flatten() {
            comparison.walk(name, wanted, &live.body[name], &mut found);
        }
        Comparison { digest: digest(&found.into()), ..comparison }
    }
}

/// Marks a cached object that was applied once, and then restored without its `managedFields`. The tool that
/// restored it owns its fields, so no apply would ever remove one.
pub(crate) fn mark_if_unowned(metadata: &mut Map<String, Value>, managed_fields: &Value) {
    let Some(text) = metadata.get_mut("annotations").and_then(|all| all.get_mut(APPLIED)) else { return };
    let mut ours =
        managed_fields.as_array().into_iter().flatten().filter(|entry| entry["manager"] == APPLY_MANAGER);
    let field = format!("f:{APPLIED}");
    if ours.all(|entry| entry["fieldsV1"]["f:metadata"]["f:annotations"].get(&field).is_none())
        && let Some(record) = text.as_str().and_then(Record::parse)
    {
        *text = to_json(&Record { is_unowned: true, ..record }).to_string().into();
    }
}

/// The write that takes the fields of a [marked](mark_if_unowned) object from their owners, so that the next apply
/// alone owns those that it sets. With no entry at all, the API server would make up an owner for every field.
pub(crate) fn reset_ownership(live: &Object) -> Option<Write> {
    if live.is_deleting() || !record_on(live)?.is_unowned {
        return None;
    }
    let entry = ManagedFieldsEntry {
        manager: Some(APPLY_MANAGER.into()),
        operation: Some("Apply".into()),
        api_version: Some(live.resource.api_version()),
        fields_type: Some("FieldsV1".into()),
        fields_v1: Some(FieldsV1(json!({ "f:metadata": { "f:name": {} } }))),
        ..ManagedFieldsEntry::default()
    };
    Write::update(live, |object| object.metadata.managed_fields = Some(vec![entry]))
}

#[derive(Default)]
struct Comparison {
    /// Fields that the object lacks.
    lost: Vec<String>,
    /// Fields with another value, which may be another spelling of the same.
    altered: Vec<String>,
    /// Of the intent and the altered values.
    digest: String,
}

impl Comparison {
    fn walk(&mut self, path: &str, wanted: &Value, live: &Value, found: &mut Vec<Value>) {
        if let Some(members) = wanted.as_object() {
            for (name, member) in members {
                self.walk(&format!("{path}.{name}"), member, &live[name], found);
            }
        } else if wanted != live {
            let lost = self.lost.len();
            find_lost(path, wanted, live, &mut self.lost);
            if !live.is_null() || self.lost.len() == lost {
                self.altered.push(path.to_owned());
                found.push(json!([path, live]));
            }
        }
    }
}

/// Go's encoder leaves out empty values, so the absence of one loses nothing.
fn find_lost(path: &str, wanted: &Value, live: &Value, lost: &mut Vec<String>) {
    match (wanted, live) {
        (Value::Object(members), _) => {
            for (name, member) in members {
                find_lost(&format!("{path}.{name}"), member, &live[name], lost);
            }
        }
        (Value::Array(items), Value::Array(stored)) => {
            // Where other writers share a list, or the server sorts it, positions say nothing.
            let has_field = |name: &String| stored.iter().any(|item| !item[name].is_null());
            let members = items.iter().filter_map(Value::as_object).flatten();
            for (name, member) in members.filter(|(name, _)| !has_field(name)) {
                find_lost(&format!("{path}[].{name}"), member, &Value::Null, lost);
            }
        }
        (_, Value::Null) if !is_empty(wanted) && !lost.iter().any(|known| known == path) => {
            lost.push(path.to_owned())
        }
        _ => {}
    }
}

fn is_empty(value: &Value) -> bool {
    value == false || value == "" || value == 0 || value.as_array().is_some_and(Vec::is_empty)
}

/// A list is applied whole, so nulls within one are kept.
fn drop_null_members(value: &mut Value) {
    if let Value::Object(members) = value {
        members.retain(|_, member| !member.is_null());
        members.values_mut().for_each(drop_null_members);
    }
}

fn metadata_of(object: &Object) -> Value {
    let maps = [("labels", &object.metadata.labels), ("annotations", &object.metadata.annotations)];
    let filled = maps.into_iter().filter(|(_, map)| map.as_ref().is_some_and(|map| !map.is_empty()));
    filled.map(|(name, map)| (name.to_owned(), json!(map))).collect::<Map<_, _>>().into()
}

fn record_on(live: &Object) -> Option<Record> {
    Record::parse(live.annotation(APPLIED)?)
}

fn digest(value: &Value) -> String {
    let mut digits = keelwright_pki::sha256_hex(value.to_string());
    digits.truncate(DIGEST_LENGTH);
    digits
}

#[cfg(test)]
mod tests {
    use keelwright_object::Resource;

    use super::*;
    use crate::Verb;

    fn intent(spec: Value) -> Intent {
        let json = json!({ "metadata": { "name": "a", "labels": { "tier": "gold" } }, "spec": spec });
        Intent::new(Object::from_json(Resource::named("g.io/v1", "Vm"), json).unwrap())
    }

    /// The object after an apply that the server answered with this spec.
    fn stored(intent: &Intent, spec: Value) -> Object {
        let mut json = intent.request();
        json["spec"] = spec;
        let answer = Object::from_json(intent.object.resource.clone(), json.clone()).unwrap();
        if let Some(Write { verb: Verb::Patch(_, patch), .. }) = intent.accept(&answer) {
            json_patch::merge(&mut json, &patch);
        }
        Object::from_json(answer.resource, json).unwrap()
    }

    #[test]
    fn fields_that_others_set_call_for_no_apply() {
        let intent = intent(json!({ "size": 1 }));
        let mut live = stored(&intent, json!({ "size": 1, "zone": "a" }));
        live.set_label("theirs", "x");
        assert_eq!(live.annotation(APPLIED_RESULT), None);
        assert_eq!(intent.outstanding(&live), None);
    }

    #[test]
    fn the_servers_spelling_is_accepted_until_somebody_changes_it() {
        let intent = intent(json!({ "wait": "1m", "spot": false, "disks": [{ "size": 1 }] }));
        let mut live = stored(&intent, json!({ "wait": "1m0s", "disks": [{ "size": 1, "type": "ssd" }] }));
        assert_eq!(intent.outstanding(&live), None);

        live.body["spec"]["wait"] = "2m0s".into();
        assert!(intent.outstanding(&live).unwrap().contains(&"spec.wait".to_owned()));
    }

    #[test]
    fn a_field_that_the_server_drops_stays_outstanding() {
        let intent = intent(json!({ "wait": "1m", "zone": "a", "disks": [{ "size": 1, "fast": true }] }));
        let live = stored(&intent, json!({ "wait": "1m0s", "disks": [{ "size": 1 }] }));
        assert_eq!(intent.outstanding(&live).unwrap(), ["spec.disks[].fast", "spec.zone"]);
    }

    #[test]
    fn dropping_a_field_or_changing_a_label_calls_for_an_apply() {
        let mut live = stored(&intent(json!({ "size": 1, "zone": "a" })), json!({ "size": 1, "zone": "a" }));
        assert_eq!(intent(json!({ "size": 1 })).outstanding(&live), Some(Vec::new()));

        live.set_label("tier", "tin");
        let outstanding = intent(json!({ "size": 1, "zone": "a" })).outstanding(&live);
        assert_eq!(outstanding.unwrap(), ["metadata.labels.tier"]);
    }

    #[test]
    fn an_object_that_lost_its_field_ownership_is_applied_again_and_keeps_its_spec_digest() {
        let intent = intent(json!({ "size": 1 }));
        let fields = json!({ "f:metadata": { "f:annotations": { format!("f:{APPLIED}"): {} } } });
        for (manager, is_lost) in [(APPLY_MANAGER, false), ("kubectl-create", true)] {
            let mut json = intent.request();
            let owners = json!([{ "manager": manager, "fieldsV1": fields }]);
            mark_if_unowned(json["metadata"].as_object_mut().unwrap(), &owners);
            let live = Object::from_json(intent.object.resource.clone(), json).unwrap();
            assert_eq!([reset_ownership(&live).is_some(), intent.outstanding(&live).is_some()], [is_lost; 2]);
            assert!(intent.spec_was_applied_to(&live), "a template would be rotated");
        }
    }

    #[test]
    fn the_first_format_stays_as_it_is() {
        let request = intent(json!({ "size": 1 })).request();
        assert_eq!(
            request["metadata"]["annotations"][APPLIED],
            r#"{"format":1,"metadata":"3d2d43e11ec244e9","spec":"d1b2d0923f5da1e4"}"#
        );
    }
}
