//! A variable's schema, compiled.

use std::collections::BTreeMap;

use keelwright_api::cluster::VariableType;
use keelwright_go_template::Pattern;
use serde_json::Value;

use super::budget::{MAX_SIZE, size};
use super::expression::Expression;

#[derive(Default)]
pub(super) struct Schema {
    pub(super) type_: Option<VariableType>,
    pub(super) int_or_string: bool,
    pub(super) default: Option<Value>,
    pub(super) choices: Vec<Value>,

    pub(super) minimum: Limit,
    pub(super) maximum: Limit,

    pub(super) length: Count,
    pub(super) pattern: Option<(String, Pattern)>,
    pub(super) format: String,

    pub(super) items: Option<Box<Schema>>,
    pub(super) item_count: Count,
    pub(super) unique_items: bool,

    pub(super) properties: BTreeMap<String, Schema>,
    /// The names of the properties that have a default.
    pub(super) defaulted: Vec<String>,
    pub(super) additional_properties: Option<Box<Schema>>,
    pub(super) keeps_unknown_fields: bool,
    pub(super) required: Vec<String>,
    pub(super) property_count: Count,

    pub(super) all_of: Vec<Schema>,
    pub(super) any_of: Vec<Schema>,
    pub(super) one_of: Vec<Schema>,
    pub(super) not: Option<Box<Schema>>,

    pub(super) rules: Vec<Rule>,
}

/// One entry of `x-kubernetes-validations`.
pub(super) struct Rule {
    pub(super) source: String,
    pub(super) test: Expression,
    pub(super) message: Option<String>,
    pub(super) explanation: Option<Expression>,
    /// From the rule's value to the field that is blamed, such as `.limits.cpu`.
    pub(super) path: String,
}

#[derive(Default)]
pub(super) struct Limit {
    pub(super) value: Option<i64>,
    pub(super) exclusive: bool,
}

#[derive(Default)]
pub(super) struct Count {
    pub(super) least: usize,
    pub(super) most: Option<usize>,
}

impl Schema {
    pub(super) fn field(&self, name: &str) -> Option<&Schema> {
        self.properties.get(name).or(self.additional_properties.as_deref())
    }

    /// A null counts as absent. A default gets the defaults of its own fields in turn.
    pub(super) fn fill_defaults(&self, value: &mut Value, added: &mut usize) {
        if *added > MAX_SIZE {
            return;
        }
        if let (Value::Null, Some(default)) = (&value, &self.default) {
            *added += size(default);
            *value = default.clone();
        }
        match (value, &self.items) {
            (Value::Array(items), Some(schema)) => {
                for item in items {
                    schema.fill_defaults(item, added);
                }
            }
            (Value::Object(fields), _) => {
                for name in &self.defaulted {
                    fields.entry(name).or_insert_with(|| {
                        *added += name.len() / 16;
                        Value::Null
                    });
                }
                for (name, field) in fields {
                    if let Some(schema) = self.field(name) {
                        schema.fill_defaults(field, added);
                    }
                }
            }
            _ => {}
        }
    }
}
