//! A hold is a transfer's pause: the pause that every provider honours, with an annotation that names the transfer
//! and what the user had set before.

use keelwright_api::annotations::PAUSED;
use keelwright_api::cluster::Cluster;
use keelwright_object::{ApiObject, Object};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const HELD_BY: &str = "keelwright.io/held-by";

#[derive(Serialize, Deserialize)]
struct Hold {
    transfer: String,
    /// The value of a Cluster's `spec.paused`, or of any other object's pause annotation.
    before: Value,
    /// How often the annotation was changed only to have the object reconciled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reminders: Option<u32>,
}

impl Hold {
    fn store(&self, object: &mut Object) {
        object.set_annotation(HELD_BY, serde_json::to_string(self).unwrap_or_default());
    }
}

fn of(object: &Object) -> Option<Hold> {
    serde_json::from_str(object.annotation(HELD_BY)?).ok()
}

pub(crate) fn is_held_by(object: &Object, transfer: &str) -> bool {
    of(object).is_some_and(|hold| hold.transfer == transfer)
}

/// Whether an update leaves the hold as it is, apart from a reminder.
pub(crate) fn is_kept(old: &Object, new: &Object) -> bool {
    let terms = |object| of(object).map(|hold| (hold.transfer, hold.before));
    terms(old) == terms(new)
}

/// Whether it has the sort of pause that a hold sets.
pub(crate) fn is_paused(object: &Object) -> bool {
    !matches!(pause(object), Value::Null | Value::Bool(false))
}

/// Changes nothing if the hold is in force already.
pub(crate) fn place(object: &mut Object, transfer: &str) {
    if !is_held_by(object, transfer) {
        Hold { transfer: transfer.into(), before: pause(object), reminders: None }.store(object);
    }
    if !is_paused(object) {
        set_pause(object, true.into());
    }
}

/// Changes the annotation and pauses nothing, for a controller that does not watch its object's Cluster. The pause
/// annotation would not do: Metal3 then ignores a machine, and leaves its host unpaused.
pub(crate) fn remind(object: &mut Object, transfer: &str) {
    let earlier = of(object).filter(|hold| hold.transfer == transfer);
    let hold = earlier.unwrap_or(Hold { transfer: transfer.into(), before: pause(object), reminders: None });
    Hold { reminders: Some(hold.reminders.unwrap_or(0).wrapping_add(1)), ..hold }.store(object);
}

/// Changes nothing unless this transfer holds the object.
pub(crate) fn lift(object: &mut Object, transfer: &str) {
    if let Some(hold) = of(object).filter(|hold| hold.transfer == transfer) {
        object.remove_annotation(HELD_BY);
        set_pause(object, hold.before);
    }
}

fn pause(object: &Object) -> Value {
    if object.resource.is::<Cluster>() {
        object.body["spec"]["paused"].clone()
    } else {
        object.annotation(PAUSED).into()
    }
}

pub(crate) fn set_pause(object: &mut Object, value: Value) {
    if !object.resource.is::<Cluster>() {
        return match value {
            Value::Null => object.remove_annotation(PAUSED),
            Value::String(text) => object.set_annotation(PAUSED, text),
            other => object.set_annotation(PAUSED, other.to_string()),
        };
    }
    if !value.is_null() {
        object.body["spec"]["paused"] = value;
    } else if let Some(Value::Object(spec)) = object.body.get_mut("spec") {
        spec.remove("paused");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::objects;

    #[test]
    fn lifting_a_hold_leaves_exactly_what_the_user_had_set() {
        let all = objects(
            "Cluster a {spec: {}}
             Cluster b {spec: {paused: false}}
             Cluster c {spec: {paused: true}}
             IPPool d {metadata: {annotations: {}}}
             IPPool e {metadata: {annotations: {cluster.x-k8s.io/paused: ''}}}",
        );
        for mut before in all {
            before.metadata.annotations.get_or_insert_default();
            let mut object = before.clone();
            place(&mut object, "ours");
            place(&mut object, "ours");
            remind(&mut object, "ours");
            lift(&mut object, "another");
            assert!(is_paused(&object), "{object:?}");
            lift(&mut object, "ours");
            assert_eq!(object, before);
        }
    }

    #[test]
    fn a_reminder_keeps_the_hold_and_another_transfer_does_not() {
        let kind = keelwright_object::Resource::named("cluster.x-k8s.io/v1beta2", "ClusterClass");
        let mut held = Object::from_json(kind, serde_json::json!({ "metadata": { "name": "a" } })).unwrap();
        place(&mut held, "ours");
        let [mut reminded, mut taken, mut lifted] = [(); 3].map(|()| held.clone());
        remind(&mut reminded, "ours");
        place(&mut taken, "another");
        lift(&mut lifted, "ours");
        assert_eq!([reminded, taken, lifted].map(|new| is_kept(&held, &new)), [true, false, false]);
    }
}
