//! Reading objects as JSON. A field that is missing or of another type reads as empty.

use jiff::Timestamp;
use keelwright_object::Key;
use serde_json::Value;

pub(crate) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub(crate) fn number(object: &Value, pointer: &str) -> i64 {
    object.pointer(pointer).and_then(Value::as_i64).unwrap_or_default()
}

pub(crate) fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub(crate) fn key(object: &Value) -> Key {
    let field = |name| object["metadata"][name].as_str().unwrap_or_default();
    Key::new(field("namespace"), field("name"))
}

pub(crate) fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Whether a Node's or Pod's `Ready` condition is true.
pub(crate) fn is_ready(object: &Value) -> bool {
    let conditions = items(object, "/status/conditions");
    conditions.iter().any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// API servers keep whole seconds.
pub(crate) fn time(time: Timestamp) -> Value {
    format!("{time:.0}").into()
}
