//! The part of a schema that conversion needs. It stays in memory, where the whole schema would take megabytes.

use serde_json::Value;

use crate::{schema, text};

pub(crate) struct Shape {
    type_: Type,
    /// In the order of their names. `None` if the schema names no fields.
    fields: Option<Box<[Field]>>,
    /// Of the items of a list, or the values of a map.
    members: Option<Box<Shape>>,
    refuses_blank: bool,
}

struct Field {
    name: Box<str>,
    is_required: bool,
    shape: Shape,
}

#[derive(Clone, Copy)]
enum Type {
    Unknown,
    Any,
    Object,
    Array,
    Integer,
    Number,
    String,
    Boolean,
    IntOrString,
}

impl Shape {
    pub(crate) fn of(schema: &Value) -> Self {
        let has = |keyword: &str| schema.get(keyword).is_some();
        let (type_, refuses_blank) = match text(&schema["type"]) {
            "object" => (Type::Object, has("minProperties") || has("required")),
            "array" => (Type::Array, has("minItems")),
            "integer" => (Type::Integer, schema.as_object().is_some_and(schema::is_port)),
            "number" => (Type::Number, false),
            "string" => (Type::String, has("minLength")),
            "boolean" => (Type::Boolean, false),
            _ if schema["x-kubernetes-int-or-string"] == true => (Type::IntOrString, false),
            _ => (Type::Unknown, false),
        };
        let field = |(name, inner): (&String, &Value)| Field {
            name: name.as_str().into(),
            is_required: schema::lists(&schema["required"], name),
            shape: Self::of(inner),
        };
        let mut fields: Option<Box<[Field]>> =
            schema["properties"].as_object().map(|fields| fields.iter().map(field).collect());
        if let Some(fields) = &mut fields {
            fields.sort_by(|one, other| one.name.cmp(&other.name));
        }
        let members = schema.get("items").or(schema.get("additionalProperties"));
        Self {
            type_: if schema["x-kubernetes-preserve-unknown-fields"] == true { Type::Any } else { type_ },
            fields,
            members: members.map(|inner| Self::of(inner).into()),
            refuses_blank,
        }
    }

    fn field(&self, name: &str) -> Option<&Field> {
        let fields = self.fields.as_deref()?;
        fields.get(fields.binary_search_by(|field| (*field.name).cmp(name)).ok()?)
    }

    /// Whether every field is known and has the right type.
    pub(crate) fn fits(&self, value: &Value) -> bool {
        let members = self.members.as_deref();
        match (self.type_, value) {
            (Type::Object, Value::Object(fields)) => fields.iter().all(|(name, value)| {
                let inner = self.field(name).map(|field| &field.shape).or(members);
                inner.is_some_and(|inner| inner.fits(value))
            }),
            (Type::Array, Value::Array(items)) => {
                items.iter().all(|item| members.is_some_and(|inner| inner.fits(item)))
            }
            (Type::Integer, Value::Number(number)) => number.is_i64(),
            (Type::Any, _)
            | (Type::String | Type::IntOrString, Value::String(_))
            | (Type::Number | Type::IntOrString, Value::Number(_))
            | (Type::Boolean, Value::Bool(_)) => true,
            _ => false,
        }
    }

    /// Removes the fields that the schema lacks, such as objects that a conversion has left empty.
    pub(crate) fn prune(&self, value: &mut Value) {
        match (value, &self.members) {
            (Value::Array(items), Some(inner)) => items.iter_mut().for_each(|item| inner.prune(item)),
            (Value::Object(fields), _) if self.fields.is_some() => {
                fields.retain(|name, value| self.field(name).map(|field| field.shape.prune(value)).is_some());
            }
            _ => {}
        }
    }

    /// Removes the blanks that [`schema::allow_blanks`] lets in and this schema refuses.
    pub(crate) fn drop_blanks(&self, value: &mut Value) {
        match (value, &self.members) {
            (Value::Array(items), Some(inner)) => items.iter_mut().for_each(|item| inner.drop_blanks(item)),
            (Value::Object(fields), _) => fields.retain(|name, value| {
                let Some(Field { is_required, shape, .. }) = self.field(name) else { return true };
                shape.drop_blanks(value);
                *is_required || !shape.refuses_as_blank(value)
            }),
            _ => {}
        }
    }

    fn refuses_as_blank(&self, value: &Value) -> bool {
        let is_blank = match (self.type_, value) {
            (Type::Object | Type::Any, Value::Object(fields)) => fields.is_empty(),
            (Type::Array, Value::Array(items)) => items.is_empty(),
            (Type::String, Value::String(text)) => text.is_empty(),
            (Type::Integer, other) => *other == 0,
            _ => false,
        };
        is_blank && self.refuses_blank
    }
}
