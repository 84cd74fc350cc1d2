//! Finds unknown fields and wrong types without a server. Rules about values are left to the server.

#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::yaml::{Content, Node};
use crate::{Document, Problem};

/// A custom resource's schema leaves its metadata undescribed.
static METADATA: LazyLock<Value> = LazyLock::new(|| {
    let (string, integer, list) =
        (json!({"type": "string"}), json!({"type": "integer"}), json!({"type": "array"}));
    let strings = json!({"type": "object", "additionalProperties": string});
    json!({"type": "object", "properties": {
        "name": string, "generateName": string, "namespace": string, "labels": strings, "annotations": strings,
        "finalizers": {"type": "array", "items": string}, "ownerReferences": list, "managedFields": list,
        "uid": string, "selfLink": string, "resourceVersion": string, "generation": integer,
        "creationTimestamp": string, "deletionTimestamp": string, "deletionGracePeriodSeconds": integer,
    }})
});

/// The structural schemas of some custom resources.
pub struct Schemas(Vec<Schema>);

struct Schema {
    group: String,
    kind: String,
    version: String,
    root: Value,
}

impl Schemas {
    /// Takes the served versions of CustomResourceDefinitions.
    pub fn new<'a>(definitions: impl IntoIterator<Item = &'a Value>) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let schemas = definitions.into_iter().flat_map(|definition| {
            let spec = &definition["spec"];
            let served = spec["versions"].as_array().into_iter().flatten().filter(|v| v["served"] == true);
            served.map(move |version| {
                let mut root = version["schema"]["openAPIV3Schema"].clone();
                if let Some(properties) = root.get_mut("properties").and_then(Value::as_object_mut) {
                    properties
                        .extend(["apiVersion", "kind"].map(|key| (key.into(), json!({"type": "string"}))));
                    properties.insert("metadata".into(), METADATA.clone());
                }
                let (group, kind) = (text(&spec["group"]), text(&spec["names"]["kind"]));
                Schema { group, kind, version: text(&version["name"]), root }
            })
        });
        Self(schemas.collect())
    }

    /// The document's problems in the order of their lines. Of other kinds, only the metadata is checked.
    pub fn check(&self, document: &Document) -> Vec<Problem> {
        let mut walk = Walk { document, problems: Vec::new() };
        let newest = self.versions(document).max_by_key(|schema| &schema.version);
        if let Some(schema) = self.exact(document) {
            walk.check(&document.node, schema, "");
        } else if let Some(Schema { group, version, .. }) = newest {
            let cause =
                format!("{} is not served; write the object for {group}/{version}", document.version());
            walk.problems.push(document.problem("apiVersion", cause));
        } else if let Some(metadata) = document.node.field("metadata") {
            walk.check(metadata, &METADATA, "metadata");
        }
        walk.problems.sort_by_key(|problem| problem.line);
        walk.problems
    }

    /// The document without its empty fields (`key:` and no value), which server-side apply refuses
    /// and plain `kubectl apply` takes for absent. A null stays wherever it may be meant.
    pub fn without_nulls(&self, document: &Document) -> Value {
        let mut value = document.value().clone();
        drop_nulls(&mut value, self.exact(document).unwrap_or(&Value::Null));
        value
    }

    /// The API version and kind that resemble those of a document which no server knows.
    pub fn resembling(&self, document: &Document) -> Option<(String, &str)> {
        let kind = closest(document.kind(), self.0.iter().map(|schema| schema.kind.as_str()))?;
        let schema =
            self.0.iter().filter(|schema| schema.kind == kind).max_by_key(|schema| &schema.version)?;
        Some((format!("{}/{}", schema.group, schema.version), kind))
    }

    fn versions(&self, document: &Document) -> impl Iterator<Item = &Schema> {
        self.0.iter().filter(|schema| schema.group == document.group() && schema.kind == document.kind())
    }

    fn exact(&self, document: &Document) -> Option<&Value> {
        self.versions(document).find(|schema| schema.version == document.version()).map(|schema| &schema.root)
    }
}

fn field_schema<'s>(parent: &'s Value, key: &str) -> Option<&'s Value> {
    parent["properties"].get(key).or(parent.get("additionalProperties"))
}

fn drop_nulls(value: &mut Value, schema: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| drop_nulls(item, &schema["items"])),
        // The server reads a label without a value as an empty one.
        Value::Object(fields) if *schema != *METADATA => fields.retain(|key, field| {
            let Some(schema) = field_schema(schema, key) else { return true };
            drop_nulls(field, schema);
            !field.is_null() || schema["nullable"] == true
        }),
        _ => {}
    }
}

struct Walk<'a> {
    document: &'a Document,
    problems: Vec<Problem>,
}

impl Walk<'_> {
    fn check(&mut self, node: &Node, schema: &Value, path: &str) {
        if let Some(cause) = mismatch(&node.content, schema) {
            return self.problems.push(self.document.problem_at(node, path, cause));
        }
        match &*node.content {
            Content::Scalar(_) => {}
            Content::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.check(item, &schema["items"], &format!("{path}[{index}]"));
                }
            }
            Content::Map(fields) => {
                for (key, field) in fields {
                    let dot = if path.is_empty() { "" } else { "." };
                    self.check_field(key, field, schema, &format!("{path}{dot}{}", key.escape_debug()));
                }
            }
        }
    }

    fn check_field(&mut self, key: &str, node: &Node, parent: &Value, path: &str) {
        if let Some(schema) = field_schema(parent, key) {
            return self.check(node, schema, path);
        }
        let embedded = parent["x-kubernetes-embedded-resource"] == true;
        let open = parent["type"] != "object" || parent["x-kubernetes-preserve-unknown-fields"] == true;
        if open || (embedded && matches!(key, "apiVersion" | "kind" | "metadata")) {
            return;
        }
        let known = parent["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
        let hint = closest(key, known.map(String::as_str)).map(|name| format!("; did you mean {name}?"));
        // An unknown field's value is beside the point, so it gets no hint about variables.
        let cause = format!("unknown field{}", hint.unwrap_or_default());
        self.problems.push(Problem { cause, ..self.document.problem_at(node, path, "") });
    }
}

/// Says how the content's type differs from the schema's, without quoting the content.
fn mismatch(content: &Content, schema: &Value) -> Option<String> {
    const INTEGER: &str = "an integer";
    const STRING: &str = "a string";
    const BOOLEAN: &str = "true or false";
    const NUMBER: &str = "a number";
    let found = match content {
        // A null stands for an absent field.
        Content::Scalar(Value::Null) => return None,
        Content::Scalar(Value::Bool(_)) => BOOLEAN,
        Content::Scalar(Value::Number(number)) if number.is_f64() => NUMBER,
        Content::Scalar(Value::Number(_)) => INTEGER,
        Content::Scalar(_) => STRING,
        Content::List(_) => "a list",
        Content::Map(_) => "a map",
    };
    let expected: &[&str] = match schema["type"].as_str() {
        _ if schema["x-kubernetes-int-or-string"] == true => &[INTEGER, STRING],
        Some("number") if found == INTEGER => return None,
        Some("number") => &[NUMBER],
        Some("integer") => &[INTEGER],
        Some("string") => &[STRING],
        Some("boolean") => &[BOOLEAN],
        Some("array") => &["a list"],
        Some("object") => &["a map"],
        _ => return None,
    };
    let hint = match content {
        Content::Scalar(_) if expected == [STRING] => "; put the value in quotes",
        _ => "",
    };
    (!expected.contains(&found)).then(|| format!("expected {}, found {found}{hint}", expected.join(" or ")))
}

/// The candidate of which `word` may be a misspelling.
fn closest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let tolerance = (word.len() / 3).clamp(1, 3);
    let near = candidates.filter(|candidate| candidate.len().abs_diff(word.len()) <= tolerance);
    let scored = near.map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate));
    scored.min().filter(|(distance, _)| *distance <= tolerance).map(|(_, candidate)| candidate)
}
