//! JSON that is built from optional fields.

use serde_json::Value;

/// Removes nulls, and the objects that are then empty. Lists are left as they are.
pub(crate) fn drop_unset(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(drop_unset);
        fields.retain(|_, field| !field.is_null() && field.as_object().is_none_or(|inner| !inner.is_empty()));
    }
}
