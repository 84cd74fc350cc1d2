//! Structural schemas, as JSON. Paths are those of the objects that they describe.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionVersion;
use serde_json::{Map, Value, json};

pub(crate) fn of(version: &CustomResourceDefinitionVersion) -> Value {
    json!(version.schema.as_ref().map(|validation| &validation.open_api_v3_schema))
}

/// `name[]` stands for the items of a list.
pub(crate) fn find<'a>(object: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    path.split('.').try_fold(object, |object, step| {
        let field = object.get_mut("properties")?.get_mut(step.trim_end_matches("[]"))?;
        if step.ends_with("[]") { field.get_mut("items") } else { Some(field) }
    })
}

/// Removes a field, and the objects on the way that have no other.
pub(crate) fn take(object: &mut Value, path: &str) -> Option<Value> {
    let Some((name, rest)) = path.split_once('.') else {
        make_optional(object, path);
        return object.get_mut("properties")?.as_object_mut()?.remove(path);
    };
    let inner = find(object, name)?;
    let taken = take(inner, rest);
    if inner["properties"] == json!({}) {
        take(object, name);
    }
    taken
}

pub(crate) fn put(object: &mut Value, path: &str, field: Value) {
    let Some((name, rest)) = path.split_once('.') else { return object["properties"][path] = field };
    let inner = &mut object["properties"][name];
    inner["type"] = "object".into();
    put(inner, rest, field);
}

pub(crate) fn make_optional(object: &mut Value, path: &str) {
    let (holder, name) = match path.rsplit_once('.') {
        Some((parent, name)) => (find(object, parent), name),
        None => (Some(object), path),
    };
    let Some(keywords) = holder.and_then(Value::as_object_mut) else { return };
    if let Some(Value::Array(mut required)) = keywords.remove("required") {
        required.retain(|other| other != name);
        // The API server drops an empty list, so every later apply would count as a change.
        keywords.extend((!required.is_empty()).then(|| ("required".to_owned(), required.into())));
    }
}

/// Calls `visit` with every schema in this one, and whether its value must be there.
pub(crate) fn walk(schema: &mut Value, is_required: bool, visit: &impl Fn(&mut Map<String, Value>, bool)) {
    let Some(keywords) = schema.as_object_mut() else { return };
    visit(keywords, is_required);
    let required = keywords.get("required").cloned().unwrap_or_default();
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("items" | "additionalProperties", inner) => walk(inner, true, visit),
            ("properties", Value::Object(fields)) => {
                fields.iter_mut().for_each(|(name, field)| walk(field, lists(&required, name), visit));
            }
            _ => {}
        }
    }
}

pub(crate) fn lists(names: &Value, name: &str) -> bool {
    names.as_array().is_some_and(|names| names.iter().any(|listed| listed == name))
}

/// Lets an optional field be empty, and a port be 0.
pub(crate) fn allow_blanks(keywords: &mut Map<String, Value>, is_required: bool) {
    keywords.remove("minProperties");
    if !is_required {
        let bounds = if is_port(keywords) { &["minimum"][..] } else { &["minItems", "minLength"] };
        keywords.retain(|keyword, value| !bounds.contains(&keyword.as_str()) || value.as_f64() != Some(1.0));
    }
}

pub(crate) fn is_port(keywords: &Map<String, Value>) -> bool {
    let bound = |keyword: &str| keywords.get(keyword).and_then(Value::as_f64);
    (bound("minimum"), bound("maximum")) == (Some(1.0), Some(65535.0))
}
