//! The ways in which one value is spelt differently in an older version.
//!
//! A value of the wrong type passes through as it is, for the schema to refuse.

use keelwright_api::duration;
use serde_json::{Map, Value, json};

use crate::context::Context;
use crate::{Error, path, schema, text};

/// Most providers have this version, and a reference to a kind that is not installed must name one.
const LIKELIEST_VERSION: &str = "v1beta1";
pub(crate) const DURATION_PATTERN: &str = r"^\+?(0|([0-9.]+(h|m|s|ms|us|µs|μs|ns))+)$";

#[derive(Clone, Copy)]
pub(crate) enum Form {
    Same,
    /// `5m0s`, now 300.
    Duration,
    /// A flag that had the opposite meaning.
    Negated,
    /// A map of flags, now a list of names and values.
    Arguments,
    /// A map of objects, now a list in which each has a `name`.
    ByName,
    /// An ObjectReference, now a group, kind and name.
    Reference,
    /// An ObjectReference, now an API version, kind and name.
    TemplateReference,
    /// An ObjectReference, now a name.
    NodeReference,
}

impl Form {
    pub(crate) fn up(self, value: Value, field: String, context: &mut Context) -> Result<Value, Error> {
        Ok(match (self, value) {
            (Self::Duration, Value::String(text)) => {
                let parsed = duration::parse(&text);
                let parsed = parsed.map_err(|error| Error::Field { field, cause: error.to_string() })?;
                i32::try_from(parsed.as_secs()).unwrap_or(i32::MAX).into()
            }
            (Self::Negated, Value::Bool(flag)) => (!flag).into(),
            (Self::Arguments, Value::Object(flags)) => {
                flags.into_iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
            }
            (Self::ByName, Value::Object(entries)) => {
                let named = |(name, mut entry): (String, Value)| {
                    path::put(&mut entry, "name", name.into());
                    entry
                };
                entries.into_iter().map(named).collect()
            }
            (Self::NodeReference, Value::Object(reference)) => only(reference, &["name"]),
            (Self::Reference | Self::TemplateReference, Value::Object(mut reference)) => {
                let namespace = reference.get("namespace").map_or("", text);
                if !namespace.is_empty() && namespace != context.namespace {
                    context.ineffective.push(path::join(&field, "namespace"));
                }
                if let Self::TemplateReference = self {
                    return Ok(only(reference, &["apiVersion", "kind", "name"]));
                }
                let group = reference.get("apiVersion").and_then(|version| text(version).rsplit_once('/'));
                let group = group.map(|(group, _)| ("apiGroup".to_owned(), Value::from(group)));
                reference.extend(group);
                only(reference, &["apiGroup", "kind", "name"])
            }
            (_, value) => value,
        })
    }

    pub(crate) fn down(self, mut value: Value, context: &Context) -> Value {
        match (self, &mut value) {
            (Self::Duration, Value::Number(seconds)) => seconds.as_u64().map_or(value, spell_duration),
            (Self::Negated, Value::Bool(flag)) => (!*flag).into(),
            (Self::Arguments | Self::ByName, Value::Array(items)) => {
                let entry = |mut item: Value| {
                    let name = text(&path::take(&mut item, "name")?).to_owned();
                    Some((name, if let Self::ByName = self { item } else { path::take(&mut item, "value")? }))
                };
                items.drain(..).filter_map(entry).collect::<Map<_, _>>().into()
            }
            (Self::NodeReference, Value::Object(reference)) => {
                reference.extend([("apiVersion".into(), "v1".into()), ("kind".into(), "Node".into())]);
                value
            }
            (Self::Reference | Self::TemplateReference, Value::Object(reference)) => {
                if let Some(Value::String(group)) = reference.remove("apiGroup") {
                    let version = (context.references)(&group, reference.get("kind").map_or("", text));
                    let version = version.as_deref().unwrap_or(LIKELIEST_VERSION);
                    reference.insert("apiVersion".into(), format!("{group}/{version}").into());
                }
                if !context.namespace.is_empty() {
                    reference.insert("namespace".into(), context.namespace.into());
                }
                value
            }
            _ => value,
        }
    }

    /// The older schema of a value, given the stored one.
    pub(crate) fn schema(self, mut stored: Value) -> Value {
        match self {
            Self::Same | Self::Negated => stored,
            Self::Duration => json!({ "type": "string", "maxLength": 64, "pattern": DURATION_PATTERN }),
            Self::Arguments => map_of(stored["items"]["properties"]["value"].take(), &stored),
            Self::ByName => {
                let mut entry = stored["items"].take();
                schema::take(&mut entry, "name");
                map_of(entry, &stored)
            }
            Self::Reference | Self::TemplateReference | Self::NodeReference => {
                let mut reference = json!({ "type": "object", "x-kubernetes-map-type": "atomic" });
                for name in ["apiVersion", "kind", "name", "namespace", "uid", "resourceVersion", "fieldPath"]
                {
                    let field = schema::take(&mut stored, name).unwrap_or(json!({ "type": "string" }));
                    schema::put(&mut reference, name, field);
                }
                reference
            }
        }
    }
}

fn only(mut fields: Map<String, Value>, names: &[&str]) -> Value {
    fields.retain(|name, _| names.contains(&name.as_str()));
    fields.into()
}

fn map_of(entry: Value, list: &Value) -> Value {
    json!({ "type": "object", "additionalProperties": entry, "maxProperties": list["maxItems"] })
}

/// As Go prints it.
fn spell_duration(seconds: u64) -> Value {
    Value::String(match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    })
}
