//! Sample objects for the tests of the planners.

use std::fmt::Display;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::meta::ContractRef;
use keelwright_contract::provider::{Contract, Missing, Provider};
use keelwright_engine::Plan;
use keelwright_object::{ApiObject, Kind, Object, Resource};
use serde_json::{Value, json};

use crate::provider::Part;

/// A time, in seconds after the start of a test.
pub(crate) fn at(seconds: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds)
}

/// An object in the namespace `ns`, unless `json` names another.
pub(crate) fn object<K: Kind>(name: &str, json: Value) -> K {
    serde_json::from_value(named(name, json)).unwrap()
}

fn named(name: &str, mut json: Value) -> Value {
    json["metadata"]["name"] = name.into();
    json["metadata"]["uid"] = format!("uid-{name}").into();
    if json["metadata"]["namespace"].is_null() {
        json["metadata"]["namespace"] = "ns".into();
    }
    json
}

pub(crate) fn mark_deleted(object: &mut impl ApiObject) {
    object.metadata_mut().deletion_timestamp = Some(Time(at(0)));
}

pub(crate) fn reference(kind: &str) -> ContractRef {
    ContractRef { api_group: "provider.test".into(), kind: kind.into(), name: "a".into() }
}

pub(crate) fn provider_object(kind: &str, json: Value) -> Object {
    Object::from_json(Resource::named("provider.test/v1", kind), named("a", json)).unwrap()
}

/// What `owner` finds at its reference to `kind`.
pub(crate) fn part(owner: &impl Kind, kind: &str, object: Option<&Object>, contract: Contract) -> Part {
    let missing = Missing { reference: reference(kind), kind_is_installed: true };
    let lookup = object.map(|object| Provider { object: object.clone(), contract }).ok_or(missing);
    Part::new(owner, &reference(kind), lookup)
}

pub(crate) fn condition(type_: &str, status: &str, message: &str) -> Value {
    json!({ "type": type_, "status": status, "message": message })
}

pub(crate) fn steps<K: Kind, A: Display>(plan: &Plan<K, A>) -> Vec<String> {
    plan.steps().iter().map(ToString::to_string).collect()
}

/// Each wait as `Reason: message`, one on a line.
pub(crate) fn waits<K: Kind, A>(plan: &Plan<K, A>) -> String {
    plan.waits()
        .iter()
        .map(|wait| format!("{}: {}", wait.reason, wait.message))
        .collect::<Vec<_>>()
        .join("\n")
}
