//! The part of a status that exists only for clients of v1beta1.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::*;

/// Fields that will go away together with the API version that they come from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Deprecated<T: Default + PartialEq> {
    /// Status fields of v1beta1 that have no place in v1beta2.
    #[serde(default, skip_serializing_if = "is_default")]
    pub v1beta1: T,
}

objects! {
    /// A condition in the form of v1beta1.
    pub struct LegacyCondition where (stored_with(&["lastTransitionTime"])) {
        required {
            /// What the condition is about.
            type_: String where text(256),
            /// True, False or Unknown.
            status: String,
        }
        optional {
            /// How bad a False status is: Error, Warning or Info.
            severity: Option<String> where text(32).or_empty(),
            /// Why, as one CamelCase word for programs.
            reason: Option<String> where text(256),
            /// Why, for people.
            message: Option<String> where text(10240),
            /// When the status last changed.
            last_transition_time: Option<Time>,
        }
    }

    /// The v1beta1 status of a kind that had only conditions.
    pub struct LegacyConditions {
        optional {
            /// Conditions in the form of v1beta1.
            conditions: Vec<LegacyCondition>,
        }
    }

    /// The v1beta1 status of a kind that could fail for good.
    pub struct LegacyStatus {
        optional {
            /// Conditions in the form of v1beta1.
            conditions: Vec<LegacyCondition>,
            /// A permanent failure, as one word for programs.
            failure_reason: Option<String>,
            /// A permanent failure, for people.
            failure_message: Option<String> where text(10240),
        }
    }
}
