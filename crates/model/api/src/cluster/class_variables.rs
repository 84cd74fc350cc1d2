//! The variables of a ClusterClass.

use serde_json::Value;

use crate::{meta::*, schema::*};

impl ClusterClassStatusVariableDefinition {
    /// The `from` of a variable that the class itself defines.
    pub const INLINE: &str = "inline";
}

objects! {
    /// A setting that each Cluster can give its own value.
    pub struct ClusterClassVariable {
        required {
            /// The name by which Clusters and patches refer to it.
            name: String where text(256),
            /// Whether each Cluster must have a value. A default counts as one.
            required: bool,
            /// The values that are allowed.
            schema: VariableSchema,
        }
        optional {
            /// Notes for other tools, as v1beta1 held them. Use x-metadata in the schema instead.
            #[serde(rename = "deprecatedV1Beta1Metadata")]
            deprecated_v1beta1_metadata: TemplateMeta,
        }
    }

    /// The values that a variable allows.
    pub struct VariableSchema {
        required {
            /// A schema in the dialect of CustomResourceDefinitions.
            #[serde(rename = "openAPIV3Schema")]
            #[schemars(with = "VariableSchemaProps")]
            open_api_v3_schema: Value,
        }
    }

    /// The schema of a variable, or of a part of one.
    // It only shapes the CRD, which cannot be recursive. Code reads schemas as JSON, at every depth.
    pub struct VariableSchemaProps where (not_empty()) {
        optional {
            /// What the value means, for people.
            description: Option<String> where text(4096),
            /// A sample value.
            example: Option<Value> where any_json(),
            /// The JSON type of the value.
            type_: Option<VariableType>,
            /// For an object with fixed fields: the schema of each, by name.
            properties: Option<Value> where any_json(),
            /// For an object that is a map: the schema of its values.
            additional_properties: Option<Value> where any_json(),
            /// The most fields that an object may have.
            max_properties: Option<i64>,
            /// The fewest fields that an object may have.
            min_properties: Option<i64>,
            /// The fields that an object must have.
            required: Vec<String> where list(1000).of(text(256)),
            /// For an array: the schema of its items.
            items: Option<Value> where any_json(),
            /// The most items that an array may have.
            max_items: Option<i64>,
            /// The fewest items that an array may have.
            min_items: Option<i64>,
            /// Whether an array's items must all differ.
            unique_items: Option<bool>,
            /// A well-known form that a string must have, such as ipv4 or date-time.
            format: Option<String> where text(32),
            /// The most characters that a string may have.
            max_length: Option<i64>,
            /// The fewest characters that a string may have.
            min_length: Option<i64>,
            /// A regular expression that a string must match.
            pattern: Option<String> where text(512),
            /// The upper bound of a number.
            maximum: Option<i64>,
            /// Whether the upper bound itself is ruled out.
            exclusive_maximum: Option<bool>,
            /// The lower bound of a number.
            minimum: Option<i64>,
            /// Whether the lower bound itself is ruled out.
            exclusive_minimum: Option<bool>,
            /// Whether an object may have fields that the schema does not name.
            #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
            x_preserve_unknown_fields: Option<bool>,
            /// The only values that are allowed.
            enum_: Vec<Value> where list(100).or_empty().of(any_json()),
            /// The value to use where a Cluster gives none.
            default: Option<Value> where any_json(),
            /// CEL rules that the value must satisfy.
            #[serde(rename = "x-kubernetes-validations")]
            x_validations: Vec<ValidationRule> where list(100).keyed_by(&["rule"]),
            /// Notes for other tools. They have no effect on clusters.
            #[serde(rename = "x-metadata")]
            x_metadata: TemplateMeta,
            /// Whether the value may be either an integer or a string.
            #[serde(rename = "x-kubernetes-int-or-string")]
            x_int_or_string: Option<bool>,
            /// Schemas of which the value must satisfy every one.
            all_of: Option<Value> where any_json(),
            /// Schemas of which the value must satisfy exactly one.
            one_of: Option<Value> where any_json(),
            /// Schemas of which the value must satisfy at least one.
            any_of: Option<Value> where any_json(),
            /// A schema that the value must not satisfy.
            not: Option<Value> where any_json(),
        }
    }

    /// A rule in CEL.
    pub struct ValidationRule {
        required {
            /// An expression that must be true. The value is self, and on an update the stored one is oldSelf.
            rule: String where text(4096),
        }
        optional {
            /// What the user is told when the rule does not hold.
            message: Option<String> where text(512),
            /// An expression that gives the message. It wins over message, unless it fails.
            message_expression: Option<String> where text(1024),
            /// The sort of fault, for programs.
            reason: Option<ValidationReason> where defaults_to("FieldValueInvalid"),
            /// The field to blame, as a path below the value, such as .disk.size.
            field_path: Option<String> where text(512),
        }
    }

    /// A variable that a Cluster can set.
    pub struct ClusterClassStatusVariable {
        required {
            /// The variable's name.
            name: String where text(256),
            /// Each definition of the variable.
            definitions: Vec<ClusterClassStatusVariableDefinition> where list(100),
        }
        optional {
            /// Whether the definitions disagree.
            definitions_conflict: Option<bool>,
        }
    }

    /// One definition of a variable.
    pub struct ClusterClassStatusVariableDefinition {
        required {
            /// Where it comes from: inline, for the class's own spec.
            from: String where text(256),
            /// Whether each Cluster must have a value.
            required: bool,
            /// The values that are allowed.
            schema: VariableSchema,
        }
        optional {
            /// Notes for other tools, as v1beta1 held them.
            #[serde(rename = "deprecatedV1Beta1Metadata")]
            deprecated_v1beta1_metadata: TemplateMeta,
        }
    }
}

choices! {
    /// The JSON type of a value.
    pub enum VariableType {
        Object = "object",
        Array = "array",
        String = "string",
        Integer = "integer",
        Number = "number",
        Boolean = "boolean",
    }

    /// The sort of fault that a broken rule reports.
    pub enum ValidationReason { FieldValueInvalid, FieldValueForbidden, FieldValueRequired, FieldValueDuplicate }
}
