//! A pool that was created again from its manifest has lost its [`ExpectedClaims`](crate::state::ExpectedClaims), so
//! it cannot count the claims that are still to be restored. While restored objects keep appearing, any address that
//! looks free may belong to the next one, so the pool takes no new claims.

use jiff::Timestamp;
use keelwright_engine::restore;
use keelwright_object::ApiObject;

use crate::state::RESTORE_COMPLETED_AT;

pub(crate) fn created_at(object: &impl ApiObject) -> Option<Timestamp> {
    object.metadata().creation_timestamp.as_ref().map(|time| time.0)
}

/// Claims that were restored up to this time do not close the pool. A restored pool counts its claims instead.
pub(crate) fn accounted_until(pool: &impl ApiObject) -> Timestamp {
    if restore::was_restored(pool) {
        return Timestamp::MAX;
    }
    RESTORE_COMPLETED_AT.of(pool).unwrap_or(Timestamp::MIN)
}

/// Until when the pool takes no new claims because an object was restored at this time. `None` if that is over.
pub(crate) fn closed_until(
    restored_at: Timestamp,
    accounted_until: Timestamp,
    now: Timestamp,
) -> Option<Timestamp> {
    if restored_at.as_second() <= accounted_until.as_second() {
        return None;
    }
    restore::deadline(restored_at, now)
}
