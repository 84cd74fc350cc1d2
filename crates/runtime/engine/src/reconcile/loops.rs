//! Promise 2's safety net: a write that keeps repeating without converging is slowed down and reported.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use keelwright_client::{APPLY_MANAGER, FIELD_MANAGER};
use keelwright_object::{Key, Resource, fingerprint};
use serde_json::Value;

use crate::{Verb, Write};

/// How often the same value may be written to the same field in a row before that counts as a loop.
const TOLERATED_REPEATS: u32 = 8;
/// The streak length for a field that the server drops. It gets the longest delay at once.
const DROPPED: u32 = u32::MAX;
/// A write that was needed again only after this long had converged in between.
const QUIET_PERIOD: SignedDuration = SignedDuration::from_mins(1);
const FIRST_DELAY: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_DELAY: SignedDuration = SignedDuration::from_mins(5);

/// What a step changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Subject {
    Field {
        resource: Resource,
        key: Key,
        path: String,
    },
    /// A step with no fields, by its text.
    Step(String),
    Action(String),
}

/// The subjects of a step, each with the fingerprint of the value that it gets.
pub(super) type Footprint = Vec<(Subject, u64)>;

pub(super) fn footprint(write: &Write) -> Footprint {
    let step = |value| vec![(Subject::Step(write.to_string()), value)];
    match &write.verb {
        Verb::Patch(..) => {
            write.fields().into_iter().map(|(path, value)| (field(write, path), fingerprint(value))).collect()
        }
        Verb::Apply { intent, fields } if fields.is_empty() => step(fingerprint(&intent.request())),
        Verb::Apply { fields, .. } => applied_fields(write, fields),
        _ => step(fingerprint(&write.observed.uid)),
    }
}

/// Some fields of an apply. A new intent is a new attempt at each of them.
pub(super) fn applied_fields(write: &Write, paths: &[String]) -> Footprint {
    let Verb::Apply { intent, .. } = &write.verb else { return Footprint::new() };
    let value = fingerprint(&intent.request());
    paths.iter().map(|path| (field(write, path.clone()), value)).collect()
}

fn field(write: &Write, path: String) -> Subject {
    Subject::Field { resource: write.resource.clone(), key: write.key.clone(), path }
}

/// The recent steps of one object's reconciles, by the fingerprints of their subjects.
#[derive(Default)]
pub(super) struct LoopBreaker(BTreeMap<u64, Streak>);

struct Streak {
    value: u64,
    length: u32,
    last: Timestamp,
    /// Kept only for a loop or an action, to save memory. Nearly all streaks are single writes, which are never
    /// reported.
    subject: Option<Box<Subject>>,
}

impl Streak {
    fn new(subject: Subject, value: u64, length: u32, last: Timestamp) -> Self {
        let is_of_interest = length >= TOLERATED_REPEATS || matches!(subject, Subject::Action(_));
        Self { value, length, last, subject: is_of_interest.then(|| subject.into()) }
    }

    fn next_allowed(&self) -> Timestamp {
        let excess = self.length.checked_sub(TOLERATED_REPEATS);
        let delay = excess
            .map_or(SignedDuration::ZERO, |excess| LONGEST_DELAY.min(FIRST_DELAY * (1 << excess.min(10))));
        self.last.saturating_add(delay).unwrap_or(self.last)
    }

    fn expiry(&self) -> Timestamp {
        self.next_allowed().saturating_add(QUIET_PERIOD).unwrap_or(self.last)
    }
}

impl LoopBreaker {
    pub(super) fn allows(&self, footprint: &Footprint, now: Timestamp) -> bool {
        footprint.iter().all(|(subject, value)| {
            self.0.get(&fingerprint(subject)).is_none_or(|streak| {
                streak.value != *value || streak.length < TOLERATED_REPEATS || streak.next_allowed() <= now
            })
        })
    }

    pub(super) fn record(&mut self, footprint: Footprint, now: Timestamp) {
        for (subject, value) in footprint {
            let id = fingerprint(&subject);
            let earlier =
                self.0.get(&id).filter(|streak| streak.value == value).map_or(0, |streak| streak.length);
            self.0.insert(id, Streak::new(subject, value, earlier.saturating_add(1), now));
        }
    }

    /// Starts the longest delay at once, for fields that the server dropped from an apply.
    pub(super) fn record_dropped(&mut self, dropped: Footprint, now: Timestamp) {
        for (subject, value) in dropped {
            self.0.insert(fingerprint(&subject), Streak::new(subject, value, DROPPED, now));
        }
    }

    /// Forgets the dropped fields that no step asks for any more.
    pub(super) fn reset_unless_planned(&mut self, planned: &Footprint) {
        self.0.retain(|id, streak| {
            streak.length != DROPPED || planned.iter().any(|(subject, _)| fingerprint(subject) == *id)
        });
    }

    /// Forgets the streaks that have ended. An action has converged as soon as it is no longer planned, since no
    /// other writer can undo it and trigger a reconcile.
    pub(super) fn expire(&mut self, planned_actions: &[String], now: Timestamp) {
        self.0.retain(|_, streak| {
            now < streak.expiry()
                && !matches!(streak.subject.as_deref(), Some(Subject::Action(text)) if !planned_actions.contains(text))
        });
    }

    /// Frees the memory of ordinary writes, when no reconcile has come to [`expire`](Self::expire) them.
    pub(super) fn sweep(&mut self, now: Timestamp) {
        self.0.retain(|_, streak| streak.length >= TOLERATED_REPEATS || now < streak.expiry());
        if self.0.is_empty() {
            // An emptied `BTreeMap` keeps its root node allocated.
            self.0 = BTreeMap::new();
        }
    }

    pub(super) fn loops(&self) -> BTreeSet<&Subject> {
        self.looping().filter_map(|streak| streak.subject.as_deref()).collect()
    }

    fn looping(&self) -> impl Iterator<Item = &Streak> {
        self.0.values().filter(|streak| streak.length >= TOLERATED_REPEATS)
    }

    /// When a held step may be tried again, or a loop ends.
    pub(super) fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let times = self.looping().flat_map(|streak| [streak.next_allowed(), streak.expiry()]);
        // A loop that ended during this reconcile is still reported, so one more must follow.
        times.filter(|time| *time > now).min().or_else(|| self.looping().map(Streak::expiry).max())
    }
}

/// Who else writes the field at `path`, by the object's `managedFields`: its owner or, since a removed field
/// has none, whoever wrote last.
pub(super) fn other_writer(object: &Value, path: &str) -> Option<String> {
    fn covers(fields: &Value, path: &str) -> bool {
        fields.as_object().into_iter().flatten().any(|(name, inner)| {
            let rest = name.strip_prefix("f:").and_then(|name| path.strip_prefix(name));
            rest.is_some_and(|rest| {
                rest.is_empty() || rest.strip_prefix('.').is_some_and(|rest| covers(inner, rest))
            })
        })
    }
    let others = object["metadata"]["managedFields"].as_array()?.iter().filter(|entry| {
        let could_write_it = entry["subresource"] != "status" || path.starts_with("status");
        could_write_it && entry["manager"] != FIELD_MANAGER && entry["manager"] != APPLY_MANAGER
    });
    let likeliest = others.max_by_key(|entry| (covers(&entry["fieldsV1"], path), entry["time"].as_str()))?;
    likeliest["manager"].as_str().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use keelwright_object::ApiObject;
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    fn label(value: &str) -> Footprint {
        footprint(&Write::update(&object("a", "uid"), |edited| edited.set_label("tier", value)).unwrap())
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_write_that_is_undone_every_second_slows_down_and_recovers() {
        let mut breaker = LoopBreaker::default();
        let mut written = Vec::new();
        for second in 0..100 {
            breaker.expire(&[], at(second));
            if breaker.allows(&label("gold"), at(second)) {
                breaker.record(label("gold"), at(second));
                written.push(second);
            }
        }
        assert_eq!(written, [0, 1, 2, 3, 4, 5, 6, 7, 12, 22, 42, 82]);
        assert!(
            matches!(breaker.loops().first(), Some(Subject::Field { path, .. }) if path == "metadata.labels.tier")
        );
        assert!(breaker.allows(&label("silver"), at(100)));

        breaker.expire(&[], at(1000));
        assert_eq!(breaker.next_change(at(1000)), None);
    }

    #[test]
    fn a_field_that_the_server_drops_is_held_at_once_and_only_while_it_is_wanted() {
        let mut breaker = LoopBreaker::default();
        breaker.record_dropped(label("gold"), at(0));
        breaker.reset_unless_planned(&label("gold"));
        assert_eq!([299, 300].map(|second| breaker.allows(&label("gold"), at(second))), [false, true]);
        assert_eq!(breaker.loops().len(), 1);

        breaker.reset_unless_planned(&Footprint::new());
        assert_eq!(breaker.loops().len(), 0);
    }

    #[test]
    fn following_a_value_back_and_forth_is_no_loop() {
        let mut breaker = LoopBreaker::default();
        for value in ["gold", "silver"].iter().cycle().take(100) {
            assert!(breaker.allows(&label(value), at(0)));
            breaker.record(label(value), at(0));
        }
        assert_eq!(breaker.next_change(at(0)), None);
        for (second, kept) in [(59, 1), (60, 0)] {
            breaker.sweep(at(second));
            assert_eq!(breaker.0.len(), kept);
        }
    }

    #[test]
    fn the_other_writer_is_the_one_that_owns_the_field() {
        let object = json!({ "metadata": { "managedFields": [
            { "manager": "gitops", "time": "2026-01-01T00:00:00Z", "fieldsV1": { "f:metadata": { "f:labels": { "f:a.io/b": {} } } } },
            { "manager": "kubectl", "time": "2026-01-02T00:00:00Z", "fieldsV1": { "f:spec": {} } },
            { "manager": FIELD_MANAGER, "time": "2026-01-03T00:00:00Z", "fieldsV1": {} },
        ] } });
        assert_eq!(other_writer(&object, "metadata.labels.a.io/b").as_deref(), Some("gitops"));
        assert_eq!(other_writer(&object, "metadata.labels.removed").as_deref(), Some("kubectl"));
    }
}
