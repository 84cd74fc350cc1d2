//! Folds several conditions into one, such as `Ready` or `Available`.

use super::{Condition, ConditionGate, ConditionStatus, Conditions, Polarity};

/// False if any part is bad, else Unknown if any part is unknown or missing, else True.
///
/// The message has a line `* Type: message` for each part that explains the result, in the order given.
#[must_use]
pub struct Summary<'a> {
    conditions: &'a Conditions,
    parts: Vec<Part<'a>>,
}

struct Part<'a> {
    type_: &'a str,
    /// True stands for the good state, whatever the condition's polarity.
    verdict: ConditionStatus,
    message: &'a str,
    reason: &'a str,
}

impl<'a> Summary<'a> {
    pub fn of(conditions: &'a Conditions) -> Self {
        Self { conditions, parts: Vec::new() }
    }

    /// Counts a condition that should be True.
    pub fn positive(self, type_: &'a str) -> Self {
        self.count(type_, Polarity::Positive)
    }

    /// Counts a condition that should be False, such as `Deleting`.
    pub fn negative(self, type_: &'a str) -> Self {
        self.count(type_, Polarity::Negative)
    }

    /// Counts a condition that should be True, unless it is absent.
    pub fn if_present(self, type_: &'a str) -> Self {
        if self.conditions.get(type_).is_some() { self.positive(type_) } else { self }
    }

    /// Counts the user's readiness or availability gates.
    pub fn gates(self, gates: &'a [ConditionGate]) -> Self {
        gates
            .iter()
            .fold(self, |all, gate| all.count(&gate.condition_type, gate.polarity.unwrap_or_default()))
    }

    fn count(mut self, type_: &'a str, polarity: Polarity) -> Self {
        if self.parts.iter().any(|part| part.type_ == type_) {
            return self;
        }
        let (verdict, message, reason) = match self.conditions.get(type_) {
            None => (ConditionStatus::Unknown, "Condition not yet reported", ""),
            Some(found) => {
                let verdict = match found.status {
                    ConditionStatus::Unknown => ConditionStatus::Unknown,
                    _ => (found.is_true() == (polarity == Polarity::Positive)).into(),
                };
                (verdict, found.message.as_str(), found.reason.as_str())
            }
        };
        self.parts.push(Part { type_, verdict, message, reason });
        self
    }

    /// The result. For the type `Ready`, its reason is `Ready`, `NotReady` or `ReadyUnknown`.
    pub fn condition(self, type_: &str) -> Condition {
        let any = |verdict| self.parts.iter().any(|part| part.verdict == verdict);
        let summary = if any(ConditionStatus::False) {
            Condition::new(type_, false, format!("Not{type_}"))
        } else if any(ConditionStatus::Unknown) {
            Condition::new(type_, ConditionStatus::Unknown, format!("{type_}Unknown"))
        } else {
            Condition::new(type_, true, type_)
        };
        let explains = |part: &&Part<'_>| {
            if summary.is_true() { !part.message.is_empty() } else { part.verdict != ConditionStatus::True }
        };
        let lines: Vec<_> = self.parts.iter().filter(explains).map(Part::bullet).collect();
        summary.with_message(lines.join("\n"))
    }
}

impl Part<'_> {
    fn bullet(&self) -> String {
        let text = if self.message.is_empty() { self.reason } else { self.message };
        if text.contains('\n') || text.starts_with("* ") {
            format!("* {}:\n  {}", self.type_, text.replace('\n', "\n  "))
        } else {
            format!("* {}: {text}", self.type_)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conditions() -> Conditions {
        Conditions::from_iter([
            Condition::new("Fine", true, "Fine").with_message("all good"),
            Condition::new("Deleting", false, "NotDeleting"),
            Condition::new("Broken", false, "OutOfDisk"),
            Condition::new("Nested", false, "Several").with_message("* A: one\n* B: two"),
        ])
    }

    #[test]
    fn false_beats_unknown_and_only_problems_are_listed() {
        let all = conditions();
        let ready =
            Summary::of(&all).positive("Fine").positive("Absent").positive("Broken").condition("Ready");
        let message = "* Absent: Condition not yet reported\n* Broken: OutOfDisk";
        assert_eq!(ready, Condition::new("Ready", false, "NotReady").with_message(message));
    }

    #[test]
    fn a_missing_part_makes_the_summary_unknown_unless_it_is_optional() {
        let all = conditions();
        assert_eq!(Summary::of(&all).positive("Absent").condition("Ready").reason, "ReadyUnknown");
        let ready = Summary::of(&all).positive("Fine").if_present("Absent").condition("Ready");
        assert_eq!(ready, Condition::new("Ready", true, "Ready").with_message("* Fine: all good"));
    }

    #[test]
    fn negative_parts_are_good_when_false() {
        let all = conditions();
        assert!(Summary::of(&all).negative("Deleting").condition("Ready").is_true());
        let gates = [ConditionGate { condition_type: "Fine".into(), polarity: Some(Polarity::Negative) }];
        assert!(Summary::of(&all).gates(&gates).condition("Ready").is_false());
    }

    #[test]
    fn a_summary_of_summaries_is_indented_and_lists_each_part_once() {
        let all = conditions();
        let available = Summary::of(&all).positive("Nested").positive("Nested").condition("Available");
        assert_eq!(available.message, "* Nested:\n  * A: one\n  * B: two");
    }
}
