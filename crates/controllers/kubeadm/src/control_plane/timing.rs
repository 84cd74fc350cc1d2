//! Timeouts, and the time from which they count.

use jiff::{SignedDuration, Timestamp};
use keelwright_api::cluster::Cluster;
use keelwright_api::condition_types::REMOTE_CONNECTION_PROBE;
use keelwright_api::meta::Condition;

pub(super) fn after(since: Timestamp, span: SignedDuration) -> Timestamp {
    since.saturating_add(span).unwrap_or(Timestamp::MAX)
}

/// Time without a connection to the cluster says nothing about a Machine.
pub(super) fn while_connected(cluster: &Cluster, since: Option<Timestamp>, now: Timestamp) -> Timestamp {
    let probe = cluster.status.as_ref().and_then(|status| status.conditions.get(REMOTE_CONNECTION_PROBE));
    match since {
        Some(since) if probe.is_none_or(Condition::is_true) => {
            since.max(probe.and_then(transition).unwrap_or(since))
        }
        _ => now,
    }
}

pub(super) fn transition(condition: &Condition) -> Option<Timestamp> {
    condition.last_transition_time.as_ref().map(|time| time.0)
}
