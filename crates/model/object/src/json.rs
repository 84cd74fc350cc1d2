//! Objects as JSON.

use serde::Serialize;
use serde_json::{Map, Value, json};

/// API types have string keys and no fallible serializer, so this cannot lose anything.
pub fn to_json(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

/// The JSON merge patch from `old` to `new`, or `None` if they mean the same.
///
/// Fields that neither side has, because our types do not know them, stay untouched on the server.
pub fn merge_patch(old: &Value, new: &Value) -> Option<Value> {
    let (Value::Object(old_members), Value::Object(new_members)) = (old, new) else {
        return (old != new).then(|| new.clone());
    };
    if old_members == new_members {
        return None;
    }
    let mut patch = Map::new();
    for (name, old_member) in old_members {
        if !new_members.contains_key(name) && !old_member.is_null() {
            patch.insert(name.clone(), Value::Null);
        }
    }
    for (name, new_member) in new_members {
        if let Some(change) = merge_patch(old_members.get(name).unwrap_or(&Value::Null), new_member) {
            // The server drops these when they are empty, so writing them would never converge.
            let is_metadata_list =
                matches!(name.as_str(), "labels" | "annotations" | "finalizers" | "ownerReferences");
            let adds_nothing =
                !old_members.contains_key(name) && (change == json!({}) || change == json!([]));
            if !(is_metadata_list && adds_nothing) {
                patch.insert(name.clone(), change);
            }
        }
    }
    (!patch.is_empty()).then_some(Value::Object(patch))
}

/// Removes the members that are null, at every depth.
pub fn drop_nulls(json: &mut Value) {
    match json {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
