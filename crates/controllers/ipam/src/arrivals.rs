//! A pool that was made again from its manifest has no [roll](crate::roll) to say how many holders are still to
//! come. It goes by what it can see: for as long as objects turn up that were served elsewhere, any address that
//! looks free may be the next one's.

use jiff::Timestamp;
use keelwright_engine::{restore, state};
use keelwright_object::ApiObject;

/// On a pool: the second in which the user said that all holders were there.
pub(crate) const COMPLETE_NOTE: &str = "complete-at";

pub(crate) fn created_at(object: &impl ApiObject) -> Option<Timestamp> {
    object.metadata().creation_timestamp.as_ref().map(|time| time.0)
}

/// The time up to which the pool knows that no holder is missing.
pub(crate) fn accounted_until(pool: &impl ApiObject) -> Timestamp {
    if restore::was_restored(pool) {
        return Timestamp::MAX;
    }
    let second = state::note(pool, COMPLETE_NOTE).and_then(|text| text.parse().ok());
    second.and_then(|second| Timestamp::from_second(second).ok()).unwrap_or(Timestamp::MIN)
}

/// Until when the pool takes no new claims because of something that arrived at this time, if that is still ahead.
pub(crate) fn closed_until(
    arrival: Timestamp,
    accounted_until: Timestamp,
    now: Timestamp,
) -> Option<Timestamp> {
    restore::deadline(arrival, now).filter(|_| arrival.as_second() > accounted_until.as_second())
}
