//! Conditions, as every status reports them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::*;

const MAX_MESSAGE: u32 = 32768;

choices! {
    /// Whether a condition holds.
    pub enum ConditionStatus { Unknown, True, False }
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

objects! {
    /// One fact about an object's state.
    pub struct Condition where (stored_with(&["lastTransitionTime"])) {
        required {
            /// What the condition is about, in CamelCase, with an optional domain prefix.
            type_: String where qualified_name(316),
            /// Whether it holds.
            status: ConditionStatus,
            /// Why, as one CamelCase word for programs.
            // Providers on the v1beta1 contract leave out the reason and the message.
            #[serde(default)]
            #[schemars(!default)]
            reason: String where text(1024).matching("[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?"),
            /// Why, for people. May be empty.
            #[serde(default)]
            #[schemars(!default)]
            message: String where text(MAX_MESSAGE).or_empty(),
        }
        optional {
            /// The metadata.generation that the condition was computed from.
            observed_generation: Option<i64> where at_least(0),
            /// When the status last changed.
            last_transition_time: Option<Time>,
        }
    }
}

impl Condition {
    /// A condition without a time or generation. The engine adds those when it writes the status.
    pub fn new(
        type_: impl Into<String>,
        status: impl Into<ConditionStatus>,
        reason: impl Into<String>,
    ) -> Self {
        Self { type_: type_.into(), status: status.into(), reason: reason.into(), ..Self::default() }
    }

    /// Sets the message, cut to the schema's limit so that a long one cannot block the whole status.
    #[must_use]
    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        self.message = message.into();
        self.message.truncate(self.message.floor_char_boundary(MAX_MESSAGE as usize));
        self
    }

    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }

    pub fn is_false(&self) -> bool {
        self.status == ConditionStatus::False
    }
}

/// What is known about the object's state, with at most one condition of each type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Conditions(#[schemars(transform = list(32).or_empty().keyed_by(&["type"]))] Vec<Condition>);

impl Conditions {
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.type_ == type_)
    }

    pub fn is_true(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(Condition::is_true)
    }

    /// An absent or Unknown condition is neither true nor false.
    pub fn is_false(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(Condition::is_false)
    }

    /// Replaces the condition of the same type in place, or appends.
    pub fn set(&mut self, condition: Condition) {
        match self.0.iter_mut().find(|present| present.type_ == condition.type_) {
            Some(present) => *present = condition,
            None => self.0.push(condition),
        }
    }

    pub fn remove(&mut self, type_: &str) {
        self.0.retain(|condition| condition.type_ != type_);
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Condition> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> std::slice::IterMut<'_, Condition> {
        self.0.iter_mut()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Extend<Condition> for Conditions {
    fn extend<I: IntoIterator<Item = Condition>>(&mut self, conditions: I) {
        conditions.into_iter().for_each(|condition| self.set(condition));
    }
}

impl FromIterator<Condition> for Conditions {
    fn from_iter<I: IntoIterator<Item = Condition>>(conditions: I) -> Self {
        let mut all = Self::default();
        all.extend(conditions);
        all
    }
}

impl IntoIterator for Conditions {
    type Item = Condition;
    type IntoIter = std::vec::IntoIter<Condition>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Conditions {
    type Item = &'a Condition;
    type IntoIter = std::slice::Iter<'a, Condition>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn setting_a_condition_again_keeps_its_place() {
        let conditions = Conditions::from_iter([
            Condition::new("Ready", false, "NotReady"),
            Condition::new("Paused", false, "NotPaused"),
            Condition::new("Ready", true, "Ready"),
        ]);
        assert_eq!(
            json!(conditions),
            json!([
                { "type": "Ready", "status": "True", "reason": "Ready", "message": "" },
                { "type": "Paused", "status": "False", "reason": "NotPaused", "message": "" },
            ])
        );
    }

    #[test]
    fn a_condition_of_the_older_contract_is_readable() {
        let older = json!([{ "type": "Ready", "status": "False", "severity": "Info" }]);
        let conditions: Conditions = serde_json::from_value(older).unwrap();
        assert!(conditions.is_false("Ready"));
        assert!(!conditions.is_false("Absent") && !conditions.is_true("Absent"));
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let condition = Condition::new("Ready", false, "NotReady").with_message("€".repeat(20_000));
        assert_eq!(condition.message, "€".repeat(10_922));
    }
}
