//! Reporting and wording what an object waits for.

use keelwright_api::condition_types::DELETING;
use keelwright_api::meta::Condition;
use keelwright_api::replicas::listed;
use keelwright_engine::{Plan, Wait};
use keelwright_object::{Key, Kind};

pub(crate) fn hold<K: Kind, A>(plan: &mut Plan<K, A>, blocker: &Wait) {
    plan.wait(blocker.reason, &blocker.message);
}

/// Releases the object or names what its deletion waits for, and returns its `Deleting` condition.
pub(crate) fn conclude_deletion<K: Kind, A>(plan: &mut Plan<K, A>, outcome: Result<(), Wait>) -> Condition {
    let Err(Wait { reason, message }) = outcome else {
        plan.release();
        return Condition::new(DELETING, true, "DeletionCompleted");
    };
    plan.wait(reason, &message);
    Condition::new(DELETING, true, reason).with_message(message)
}

/// The first point of a summary's message, on one line.
pub(crate) fn first_point(message: &str) -> String {
    let point = message.split("\n* ").next().unwrap_or_default();
    point.lines().map(|line| line.trim().trim_start_matches("* ")).collect::<Vec<_>>().join(" ")
}

/// Like [`listed`], for objects in several namespaces.
pub(crate) fn listed_keys(kind: &str, keys: impl IntoIterator<Item = Key>) -> String {
    let names: Vec<String> = keys.into_iter().map(|key| key.to_string()).collect();
    listed(kind, names.iter().map(String::as_str))
}
