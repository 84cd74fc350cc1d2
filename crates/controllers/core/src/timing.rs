//! Timeouts, and the time from which they count.

use jiff::{SignedDuration, Timestamp};
use keelwright_api::condition_types::REMOTE_CONNECTION_PROBE;
use keelwright_api::meta::{Condition, Conditions};
use keelwright_engine::Plan;
use keelwright_object::Kind;

pub(crate) fn after(time: Timestamp, span: SignedDuration) -> Timestamp {
    time.saturating_add(span).unwrap_or(Timestamp::MAX)
}

/// Whether `span` has passed since `start`. If not, there is a reconcile when it has.
pub(crate) fn has_elapsed<K: Kind, A>(
    plan: &mut Plan<K, A>,
    start: Timestamp,
    span: SignedDuration,
    now: Timestamp,
) -> bool {
    let end = after(start, span);
    if now < end {
        plan.recheck_at(end);
    }
    now >= end
}

/// The time as the API server stores it.
pub(crate) fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Time without a connection does not count. Kubelets that could not reach the API server either need a moment
/// to report once it is back.
pub(crate) fn while_connected(since: Timestamp, cluster: &Conditions) -> Timestamp {
    true_since(cluster.get(REMOTE_CONNECTION_PROBE)).map_or(since, |connected| connected.max(since))
}

pub(crate) fn true_since(condition: Option<&Condition>) -> Option<Timestamp> {
    Some(condition.filter(|condition| condition.is_true())?.last_transition_time.as_ref()?.0)
}
