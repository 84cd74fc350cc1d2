//! The conditions of an object of any kind.

use keelwright_api::meta::Condition;
use keelwright_object::Object;

/// Those that can be parsed.
pub(crate) fn conditions(object: &Object) -> impl Iterator<Item = Condition> {
    let all = object.body["status"]["conditions"].as_array().into_iter().flatten();
    all.filter_map(|condition| serde::Deserialize::deserialize(condition).ok())
}

pub(crate) fn condition(object: &Object, type_: &str) -> Option<Condition> {
    conditions(object).find(|condition| condition.type_ == type_)
}

pub(crate) fn true_condition(object: &Object, type_: &str) -> Option<Condition> {
    condition(object, type_).filter(Condition::is_true)
}
