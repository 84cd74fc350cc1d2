//! The parts of a condition that no planner sets, and the two conditions that the engine owns.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::condition_types::{PAUSED, WAITING};
use keelwright_api::meta::Condition;
use keelwright_object::json::to_json;
use serde_json::{Value, json};

use crate::{Reason, Wait, reasons};

/// The engine's own reasons for a wait that is not part of ordinary work.
pub(crate) const FAILURES: [Reason; 5] = [
    reasons::STEP_FAILED,
    reasons::OBSERVE_FAILED,
    reasons::WRITE_LOOP,
    reasons::MALFORMED,
    reasons::NOTES_UNREADABLE,
];

/// Well below the API's limit of 32 KiB, since a message may quote a workload cluster.
const LONGEST_MESSAGE: usize = 10 * 1024;
const MOST_WAITS: usize = 10;

/// Fills in the time and generation of each condition that was just set, which shows by its missing time.
///
/// A condition keeps its time while its status holds, so an unchanged condition is no change at all.
pub(crate) fn stamp(old_status: &Value, new_status: &mut Value, generation: Option<i64>, now: Timestamp) {
    let earlier = old_status["conditions"].as_array().map_or(&[][..], Vec::as_slice);
    let conditions = new_status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten();
    for condition in
        conditions.filter(|condition| condition.is_object() && condition["lastTransitionTime"].is_null())
    {
        let unchanged = earlier
            .iter()
            .find(|old| old["type"] == condition["type"] && old["status"] == condition["status"]);
        condition["lastTransitionTime"] =
            unchanged.map_or_else(|| to_json(&Time(now)), |old| old["lastTransitionTime"].clone());
        if let Some(generation) = generation {
            condition["observedGeneration"] = generation.into();
        }
        if let Some(Value::String(message)) = condition.get_mut("message") {
            message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        }
    }
}

/// Puts the engine's own conditions into a status. A paused object keeps what it was waiting for, unless that was
/// its Cluster, which may have arrived paused.
pub(crate) fn report(status: &mut Value, pause: Option<&str>, waits: &[Wait]) {
    let mut conditions = take_conditions(status);
    let mut set = |condition| put(&mut conditions, &condition);
    match (pause, waits.first()) {
        (Some(why), _) => {
            set(Condition::new(PAUSED, true, "Paused").with_message(why));
            conditions.retain(|condition| {
                condition["type"] != WAITING || condition["reason"] != reasons::CLUSTER_MISSING.as_str()
            });
        }
        (None, first) => {
            set(Condition::new(PAUSED, false, "NotPaused"));
            match first {
                Some(first) => set(Condition::new(WAITING, true, first.reason).with_message(summary(waits))),
                None => conditions.retain(|condition| condition["type"] != WAITING),
            }
        }
    }
    status["conditions"] = conditions.into();
}

/// Whether a status says that the object is paused, or that reconciling it fails.
pub(crate) fn reports_pause_or_failure(status: &Value) -> bool {
    let mut reasons = status["conditions"].as_array().into_iter().flatten().map(|each| &each["reason"]);
    reasons.any(|reason| reason == PAUSED || FAILURES.iter().any(|failure| reason == failure))
}

/// Puts a secondary controller's one condition into a status.
pub(crate) fn report_as_secondary(status: &mut Value, type_: &str, waits: &[Wait]) {
    let condition = match waits.first() {
        Some(first) => Condition::new(type_, false, first.reason).with_message(summary(waits)),
        None => Condition::new(type_, true, "ReconcileSucceeded"),
    };
    let mut conditions = take_conditions(status);
    put(&mut conditions, &condition);
    status["conditions"] = conditions.into();
}

fn take_conditions(status: &mut Value) -> Vec<Value> {
    if !status.is_object() {
        *status = json!({});
    }
    status["conditions"].as_array_mut().map(std::mem::take).unwrap_or_default()
}

fn put(conditions: &mut Vec<Value>, condition: &Condition) {
    match conditions.iter_mut().find(|old| old["type"] == *condition.type_) {
        Some(old) => *old = to_json(condition),
        None => conditions.push(to_json(condition)),
    }
}

fn summary(waits: &[Wait]) -> String {
    let mut lines: Vec<String> = waits.iter().map(|wait| wait.message.clone()).collect();
    lines.dedup();
    if lines.len() > MOST_WAITS {
        let rest = lines.split_off(MOST_WAITS).len();
        lines.push(format!("and {rest} more"));
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reported(old: &Value, second: i64, waits: &[Wait]) -> Value {
        let mut new = old.clone();
        report(&mut new, None, waits);
        stamp(old, &mut new, Some(1), Timestamp::from_second(second).unwrap());
        new
    }

    #[test]
    fn reporting_the_same_again_changes_nothing() {
        let waits = [Wait::new(Reason::declared("Slow"), "Machine a is slow")];
        let first = reported(&Value::Null, 0, &waits);
        assert_eq!(reported(&first, 60, &waits), first);
    }

    #[test]
    fn a_wait_disappears_with_its_blocker() {
        let waiting = reported(&Value::Null, 0, &[Wait::new(Reason::declared("Slow"), "Machine a is slow")]);
        assert_eq!(waiting["conditions"][1]["message"], "Machine a is slow");
        assert_eq!(reported(&waiting, 60, &[]), reported(&Value::Null, 0, &[]));
    }

    #[test]
    fn a_pause_ends_only_the_wait_for_the_cluster() {
        for (reason, left) in [(reasons::CLUSTER_MISSING, 1), (reasons::STEP_FAILED, 2)] {
            let mut status = reported(&Value::Null, 0, &[Wait::new(reason, "")]);
            report(&mut status, Some("Cluster a has spec.paused set"), &[]);
            assert_eq!(status["conditions"].as_array().unwrap().len(), left);
        }
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let status =
            reported(&Value::Null, 0, &[Wait::new(Reason::declared("Long"), "€".repeat(LONGEST_MESSAGE))]);
        assert_eq!(status["conditions"][1]["message"], "€".repeat(LONGEST_MESSAGE / 3));
    }
}
