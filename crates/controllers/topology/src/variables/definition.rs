//! Reads a variable's schema, and refuses one that is malformed or contradicts its own sample values.

use keelwright_api::admission::{self, Field};
use keelwright_api::cluster::{ValidationRule, VariableType};
use keelwright_go_template::Pattern;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::check::Checker;
use super::schema::{Rule, Schema};

const MAX_DEPTH: usize = 32;
const MAX_RULES: usize = 1000;
const MAX_PATTERN_MEMORY: usize = 256 << 20;

const RULES: &str = "x-kubernetes-validations";
const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
/// These say what a value is, whereas a branch of `anyOf` and its like only tests one.
const NOT_IN_BRANCHES: [&str; 5] = ["default", "additionalProperties", RULES, KEEPS_UNKNOWN, INT_OR_STRING];

/// Reads the schemas of one class, within one set of limits.
#[derive(Default)]
pub(super) struct SchemaReader {
    variable: String,
    checker: Checker,
    refusals: usize,
    rules: usize,
    pattern_memory: usize,
}

/// Where a schema stands in its variable's.
#[derive(Clone, Copy, Default)]
struct SchemaPosition<'a> {
    depth: usize,
    in_list: bool,
    /// Within `allOf`, `anyOf`, `oneOf` or `not`: the schema outside that describes the same value.
    outside: Option<&'a Schema>,
}

impl SchemaReader {
    pub(super) fn read(&mut self, variable: &str, field: &Field, json: &Value) -> Schema {
        self.variable = variable.to_owned();
        self.schema(field, json, SchemaPosition::default())
    }

    fn refuse(&mut self, field: &Field, cause: impl std::fmt::Display) {
        self.refusals += 1;
        field.refuse(format!("variable {:?}: {cause}", self.variable));
    }

    fn parse<T: DeserializeOwned + Default>(&mut self, field: &Field, json: &Value) -> T {
        T::deserialize(json).map_err(|error| self.refuse(field, error)).unwrap_or_default()
    }

    fn schema(&mut self, field: &Field, json: &Value, position: SchemaPosition) -> Schema {
        let mut schema = Schema::default();
        let refusals = self.refusals;
        let position = SchemaPosition { depth: position.depth + 1, ..position };
        match json {
            _ if position.depth > MAX_DEPTH => {
                self.refuse(field, format!("nested more than {MAX_DEPTH} deep"))
            }
            Value::Object(keywords) => {
                for (keyword, json) in keywords.iter().filter(|(_, json)| !json.is_null()) {
                    self.keyword(&mut schema, keyword, &field.at(keyword), json, position);
                }
                self.branches(&mut schema, field, keywords, position);
                self.check_shape(&schema, field, position);
            }
            _ => self.refuse(field, "must be a schema, such as {type: string}"),
        }
        // What follows takes the schema to be sound, and would otherwise only repeat its faults.
        if self.refusals == refusals && position.outside.is_none() {
            schema.rules = self.rules(&schema, field.at(RULES), &json[RULES], position);
        }
        if self.refusals == refusals {
            self.check_samples(&schema, field, &json["example"]);
        }
        schema
    }

    fn keyword(
        &mut self,
        schema: &mut Schema,
        keyword: &str,
        field: &Field,
        json: &Value,
        position: SchemaPosition,
    ) {
        let only_tests = |outside: &Schema| {
            NOT_IN_BRANCHES.contains(&keyword) || keyword == "type" && !outside.int_or_string
        };
        match keyword {
            _ if position.outside.is_some_and(only_tests) => {
                self.refuse(field, "is not allowed within allOf, anyOf, oneOf or not");
            }
            "type" => schema.type_ = self.parse(field, json),
            INT_OR_STRING => schema.int_or_string = self.parse(field, json),
            KEEPS_UNKNOWN => schema.keeps_unknown_fields = self.parse(field, json),
            "default" => schema.default = Some(json.clone()),
            "enum" => schema.choices = self.parse(field, json),
            "minimum" => schema.minimum.value = self.parse(field, json),
            "maximum" => schema.maximum.value = self.parse(field, json),
            "exclusiveMinimum" => schema.minimum.exclusive = self.parse(field, json),
            "exclusiveMaximum" => schema.maximum.exclusive = self.parse(field, json),
            "minLength" => schema.length.least = self.parse(field, json),
            "maxLength" => schema.length.most = self.parse(field, json),
            "pattern" => schema.pattern = self.pattern(field, json),
            "format" => schema.format = self.parse(field, json),
            "minItems" => schema.item_count.least = self.parse(field, json),
            "maxItems" => schema.item_count.most = self.parse(field, json),
            "uniqueItems" => schema.unique_items = self.parse(field, json),
            "minProperties" => schema.property_count.least = self.parse(field, json),
            "maxProperties" => schema.property_count.most = self.parse(field, json),
            "required" => schema.required = self.parse(field, json),
            "additionalProperties" => {
                schema.additional_properties = Some(self.schema(field, json, position).into())
            }
            "items" => {
                let position = SchemaPosition { in_list: true, ..position };
                schema.items =
                    self.member(field, json, position, |outside| outside.items.as_deref()).map(Box::new);
            }
            "properties" => {
                for (name, json) in self.parse::<Map<String, Value>>(field, json) {
                    let property =
                        self.member(&field.at(&name), &json, position, |outside| outside.field(&name));
                    let property = property.unwrap_or_default();
                    schema.defaulted.extend(property.default.as_ref().map(|_| name.clone()));
                    schema.properties.insert(name, property);
                }
            }
            "x-metadata" => admission::check_metadata(field, &self.parse(field, json)),
            "description" | "title" | "example" | "allOf" | "anyOf" | "oneOf" | "not" | RULES => {}
            _ => field
                .warn(format!("variable {:?}: this keyword is not supported, and is ignored", self.variable)),
        }
    }

    /// The schema of a property or item. `find` gives its counterpart outside a branch.
    fn member<'a>(
        &mut self,
        field: &Field,
        json: &Value,
        position: SchemaPosition<'a>,
        find: impl Fn(&'a Schema) -> Option<&'a Schema>,
    ) -> Option<Schema> {
        let outside = position.outside.map(find);
        if matches!(outside, Some(None)) {
            self.refuse(field, "must also be described outside allOf, anyOf, oneOf or not");
            return None;
        }
        Some(self.schema(field, json, SchemaPosition { outside: outside.flatten(), ..position }))
    }

    fn pattern(&mut self, field: &Field, json: &Value) -> Option<(String, Pattern)> {
        if self.pattern_memory > MAX_PATTERN_MEMORY {
            self.refuse(
                field,
                format!("the class's patterns need more than {} MiB", MAX_PATTERN_MEMORY >> 20),
            );
            return None;
        }
        let source: String = self.parse(field, json);
        let pattern = Pattern::new(&source).map_err(|cause| self.refuse(field, cause)).ok();
        // Finding that one is too large takes time as well.
        self.pattern_memory += pattern.as_ref().map_or(MAX_PATTERN_MEMORY / 16, Pattern::memory);
        Some((source, pattern?))
    }

    fn branches(
        &mut self,
        schema: &mut Schema,
        field: &Field,
        keywords: &Map<String, Value>,
        position: SchemaPosition,
    ) {
        let position = SchemaPosition { outside: Some(position.outside.unwrap_or(schema)), ..position };
        let given = |keyword| keywords.get(keyword).filter(|json| !json.is_null());
        let not = given("not").map(|json| self.schema(&field.at("not"), json, position).into());
        let branches = ["allOf", "anyOf", "oneOf"].map(|keyword| {
            let list: Vec<Value> =
                given(keyword).map(|json| self.parse(&field.at(keyword), json)).unwrap_or_default();
            field.at(keyword).items(&list).map(|(field, json)| self.schema(&field, json, position)).collect()
        });
        [schema.all_of, schema.any_of, schema.one_of] = branches;
        schema.not = not;
    }

    fn check_shape(&mut self, schema: &Schema, field: &Field, position: SchemaPosition) {
        let cause = match schema.type_ {
            _ if position.outside.is_some() => return,
            _ if schema.int_or_string && schema.keeps_unknown_fields => {
                format!("{INT_OR_STRING} excludes {KEEPS_UNKNOWN}")
            }
            _ if schema.additional_properties.is_some() && !schema.properties.is_empty() => {
                "properties excludes additionalProperties".to_owned()
            }
            None if !schema.int_or_string && !schema.keeps_unknown_fields => "needs a type".to_owned(),
            Some(VariableType::Array) if schema.items.is_none() => "an array needs items".to_owned(),
            _ => return,
        };
        self.refuse(field, cause);
    }

    fn rules(&mut self, schema: &Schema, list: Field, json: &Value, position: SchemaPosition) -> Vec<Rule> {
        let given = self.parse::<Option<Vec<ValidationRule>>>(&list, json).unwrap_or_default();
        self.rules += given.len();
        if self.rules > MAX_RULES && !given.is_empty() {
            self.refuse(&list, format!("a class is limited to {MAX_RULES} rules"));
            return Vec::new();
        }
        let compile = |(field, rule): (Field, _)| {
            let compiled = Rule::compile(rule, schema, position.in_list, self.checker.evaluator());
            compiled.map_err(|(part, cause)| self.refuse(&field.at(part), cause)).ok()
        };
        list.items(&given).filter_map(compile).collect()
    }

    fn check_samples(&mut self, schema: &Schema, field: &Field, example: &Value) {
        let choices = schema.choices.iter().enumerate().map(|(index, it)| (format!("enum[{index}]"), it));
        let samples = choices.chain([("example".to_owned(), example)]).filter(|(_, it)| !it.is_null());
        let samples = samples.chain(schema.default.iter().map(|default| ("default".to_owned(), default)));
        for (keyword, sample) in samples {
            let mut value = sample.clone();
            self.checker.fill_defaults(schema, &mut value);
            // A Cluster that keeps the default must be able to change in other ways.
            let old = (keyword == "default").then_some(&value);
            for violation in self.checker.violations(schema, &value, old) {
                self.refusals += 1;
                violation.report(&self.variable, field, &keyword);
            }
        }
    }
}
