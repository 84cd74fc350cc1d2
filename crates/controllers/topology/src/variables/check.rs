//! Checks a value against its schema. No violation quotes the value, which may be a secret.

use std::{cell::OnceCell, cmp::Ordering, collections::HashSet, fmt::Write, mem};

use keelwright_api::{admission::Field, cluster::VariableType};
use serde_json::{Map, Number, Value};

use super::budget::{Budget, MAX_WORK, size, text_size};
use super::schema::{Count, Schema};
use super::{evaluator::Evaluator, formats};

const MAX_SHOWN_CHOICES: usize = 20;

pub(super) struct Violation {
    /// Such as `.pools[2].name`.
    path: String,
    cause: String,
}

impl Violation {
    /// `value` is the field of `parent` that holds what was checked.
    pub(super) fn report(&self, variable: &str, parent: &Field, value: &str) {
        parent.at(&format!("{value}{}", self.path)).refuse(format!("variable {variable:?}: {}", self.cause));
    }
}

/// Checks values within one budget.
#[derive(Default)]
pub(super) struct Checker {
    budget: Budget,
    evaluator: OnceCell<Evaluator>,
    path: String,
    violations: Vec<Violation>,
    has_given_up: bool,
}

/// What becomes of a field that a schema does not name.
#[derive(Clone, Copy, PartialEq)]
enum Unknown {
    Refused,
    /// In the items of a list that keeps them.
    KeptHere,
    /// In a branch of `anyOf` and its like, which describes only part of a value.
    KeptBelow,
}

impl Checker {
    pub(super) fn evaluator(&self) -> &Evaluator {
        self.evaluator.get_or_init(|| Evaluator::new(self.budget.clone()))
    }

    pub(super) fn fill_defaults(&self, schema: &Schema, value: &mut Value) {
        if !self.budget.is_spent() {
            let mut added = 0;
            schema.fill_defaults(value, &mut added);
            self.budget.allows(added);
        }
    }

    pub(super) fn violations(
        &mut self,
        schema: &Schema,
        value: &Value,
        old: Option<&Value>,
    ) -> Vec<Violation> {
        self.value(schema, value, Unknown::Refused);
        // Rules may rely on the schema.
        if self.violations.is_empty() {
            self.rules(schema, value, old);
        }
        if self.budget.is_spent() {
            self.violations.clear();
            if !mem::replace(&mut self.has_given_up, true) {
                self.violation(format!(
                    "checking takes more than {MAX_WORK} steps; simplify the rules or values"
                ));
            }
        }
        mem::take(&mut self.violations)
    }

    fn violation(&mut self, cause: impl Into<String>) {
        let violation = Violation { path: self.path.clone(), cause: cause.into() };
        self.budget.allows(10 + text_size(violation.path.len() + violation.cause.len()));
        self.violations.push(violation);
    }

    fn below(&mut self, step: std::fmt::Arguments, check: impl FnOnce(&mut Self)) {
        let length = self.path.len();
        if self.budget.allows(1) && self.path.write_fmt(step).is_ok() {
            check(self);
        }
        self.path.truncate(length);
    }

    fn in_field(&mut self, name: &str, check: impl FnOnce(&mut Self)) {
        self.below(format_args!(".{name:.253}"), check);
    }

    fn value(&mut self, schema: &Schema, value: &Value, unknown: Unknown) {
        if !self.budget.allows(1 + schema.choices.iter().map(size).sum::<usize>()) {
            return;
        }
        if let Some(wanted) = wanted_type(schema, value) {
            return self.violation(format!("must be {wanted}, not {}", type_of(value)));
        }
        if !schema.choices.is_empty() && !schema.choices.contains(value) {
            let shown: Vec<_> = schema.choices.iter().take(MAX_SHOWN_CHOICES).map(Value::to_string).collect();
            let more = if shown.len() < schema.choices.len() { ", ..." } else { "" };
            self.violation(format!("must be one of {:.1000}{more}", shown.join(", ")));
        }
        let unknown = if schema.keeps_unknown_fields && unknown == Unknown::Refused {
            Unknown::KeptHere
        } else {
            unknown
        };
        match value {
            Value::Number(number) => self.number(schema, number),
            Value::String(text) => self.text(schema, text),
            Value::Array(items) => self.list(schema, items, unknown),
            Value::Object(fields) => self.object(schema, fields, unknown),
            Value::Null | Value::Bool(_) => {}
        }
        self.branches(schema, value);
    }

    fn number(&mut self, schema: &Schema, number: &Number) {
        let limits = [
            (&schema.minimum, Ordering::Less, ["at least", "more than"]),
            (&schema.maximum, Ordering::Greater, ["at most", "less than"]),
        ];
        for (limit, beyond, words) in limits {
            let Some(bound) = limit.value else { continue };
            let order = match number.as_i64() {
                Some(whole) => whole.cmp(&bound),
                None => number.as_f64().unwrap_or_default().total_cmp(&(bound as f64)),
            };
            if order == beyond || limit.exclusive && order.is_eq() {
                self.violation(format!("must be {} {bound}", words[usize::from(limit.exclusive)]));
            }
        }
        if schema.format == "int32" && number.as_i64().is_some_and(|whole| i32::try_from(whole).is_err()) {
            self.violation("must have the format int32");
        }
    }

    fn count(&mut self, limits: &Count, count: usize, what: &str) {
        if count < limits.least {
            self.violation(format!("has too few {what}: the least is {}", limits.least));
        }
        if let Some(most) = limits.most.filter(|most| count > *most) {
            self.violation(format!("has too many {what}: the most is {most}"));
        }
    }

    fn text(&mut self, schema: &Schema, text: &str) {
        let weight = schema.pattern.as_ref().map_or(1, |(_, pattern)| pattern.weight());
        if !self.budget.allows(text_size(text.len() * weight)) {
            return;
        }
        self.count(&schema.length, text.chars().count(), "characters");
        if let Some((source, _)) = schema.pattern.as_ref().filter(|(_, pattern)| !pattern.is_match(text)) {
            self.violation(format!("must match {source}"));
        }
        if !formats::admits(&schema.format, text) {
            self.violation(format!("must have the format {}", schema.format));
        }
    }

    fn list(&mut self, schema: &Schema, items: &[Value], unknown: Unknown) {
        self.count(&schema.item_count, items.len(), "items");
        if !schema.unique_items && schema.items.is_none() {
            return;
        }
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            self.below(format_args!("[{index}]"), |checker| {
                if schema.unique_items && checker.budget.allows(size(item)) && !seen.insert(item) {
                    checker.violation("repeats an earlier item");
                }
                if let Some(schema) = &schema.items {
                    checker.value(schema, item, unknown);
                }
            });
        }
    }

    fn object(&mut self, schema: &Schema, fields: &Map<String, Value>, unknown: Unknown) {
        self.count(&schema.property_count, fields.len(), "properties");
        self.budget.allows(schema.required.len());
        for name in schema.required.iter().filter(|name| !fields.contains_key(*name)) {
            self.in_field(name, |checker| checker.violation("is required"));
        }
        let below = if unknown == Unknown::KeptBelow { unknown } else { Unknown::Refused };
        for (name, field) in fields {
            self.in_field(name, |checker| match schema.field(name) {
                Some(schema) => checker.value(schema, field, below),
                None if unknown == Unknown::Refused => checker.violation("is not in the schema"),
                None => {}
            });
        }
    }

    fn branches(&mut self, schema: &Schema, value: &Value) {
        schema.all_of.iter().for_each(|branch| self.value(branch, value, Unknown::KeptBelow));
        if !schema.any_of.is_empty() && !schema.any_of.iter().any(|branch| self.fits(branch, value)) {
            self.violation("fits none of the schemas under anyOf");
        }
        let fitting = schema.one_of.iter().filter(|branch| self.fits(branch, value)).count();
        if !schema.one_of.is_empty() && fitting != 1 {
            self.violation(format!("must fit exactly one of the schemas under oneOf, but fits {fitting}"));
        }
        if schema.not.as_ref().is_some_and(|branch| self.fits(branch, value)) {
            self.violation("must not fit the schema under not");
        }
    }

    fn fits(&mut self, branch: &Schema, value: &Value) -> bool {
        let known = self.violations.len();
        self.value(branch, value, Unknown::KeptBelow);
        self.violations.drain(known..).len() == 0
    }

    fn rules(&mut self, schema: &Schema, value: &Value, old: Option<&Value>) {
        for rule in &schema.rules {
            if let Some(cause) = rule.failure_message(schema, value, old, self.evaluator()) {
                self.below(format_args!("{}", rule.path), |checker| checker.violation(cause));
            }
        }
        if let (Value::Array(items), Some(schema)) = (value, &schema.items) {
            for (index, item) in items.iter().enumerate() {
                self.below(format_args!("[{index}]"), |checker| checker.rules(schema, item, None));
            }
        }
        for (name, field) in value.as_object().into_iter().flatten() {
            if let Some(schema) = schema.field(name) {
                self.in_field(name, |checker| {
                    checker.rules(schema, field, old.and_then(|old| old.get(name)))
                });
            }
        }
    }
}

/// What the value should have been, if it is of another type.
fn wanted_type(schema: &Schema, value: &Value) -> Option<&'static str> {
    let is_integer =
        value.as_f64().is_some_and(|number| number.fract() == 0.0 && number.abs() <= i64::MAX as f64);
    let (fits, wanted) = match schema.type_ {
        _ if schema.int_or_string => (is_integer || value.is_string(), "an integer or a string"),
        None => return None,
        Some(VariableType::Boolean) => (value.is_boolean(), "a boolean"),
        Some(VariableType::Integer) => (is_integer, "an integer"),
        Some(VariableType::Number) => (value.is_number(), "a number"),
        Some(VariableType::String) => (value.is_string(), "a string"),
        Some(VariableType::Array) => (value.is_array(), "a list"),
        Some(VariableType::Object) => (value.is_object(), "an object"),
    };
    (!fits).then_some(wanted)
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(number) if number.is_f64() => "a decimal number",
        Value::Number(_) => "an integer",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}
