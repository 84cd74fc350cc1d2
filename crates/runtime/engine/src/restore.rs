//! Promise 4: a restore changes nothing. The objects of a move or a backup arrive in any order and with new UIDs, so
//! a controller must not act on what is merely not here yet.
//!
//! The engine's barrier holds back an owner until its children are back. Controllers that wait for something else use
//! the facts in this module, and the user can end every such wait with one annotation.

mod barrier;

use jiff::{SignedDuration, Timestamp};
use keelwright_object::ApiObject;

use crate::state::State;

/// Set to `true` by the user, to say that nothing more will be restored.
pub const RESTORE_COMPLETE: &str = "keelwright.io/restore-complete";

/// How long a restored object waits for what it cannot count. A backup may lack that altogether, so the wait must end.
pub const TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

/// Whether the object came from a move or a backup, at any time.
pub fn was_restored(object: &impl ApiObject) -> bool {
    State::of(object).identity != object.uid()
}

/// When the object came here, if it [was restored](was_restored).
pub fn restored_at(object: &impl ApiObject) -> Option<Timestamp> {
    let created = object.metadata().creation_timestamp.as_ref()?;
    was_restored(object).then_some(created.0)
}

/// When the wait for more objects ends, counted from one that was `restored` at this time. `None` if it has ended.
pub fn deadline(restored: Timestamp, now: Timestamp) -> Option<Timestamp> {
    restored.checked_add(TIMEOUT).ok().filter(|end| now < *end)
}

/// Whether the object was restored and its controller has not yet resumed work, so its children may be incomplete.
pub fn is_pending(object: &impl ApiObject) -> bool {
    State::of(object).uid != object.uid()
}

/// Whether the user has ended the object's wait with [`RESTORE_COMPLETE`].
pub fn is_overridden(object: &impl ApiObject) -> bool {
    object.annotation(RESTORE_COMPLETE) == Some("true")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::object;

    #[test]
    fn only_the_value_true_overrides() {
        for (value, overrides) in [("true", true), ("false", false), ("", false)] {
            let mut owner = object("a", "uid");
            owner.set_annotation(RESTORE_COMPLETE, value);
            assert_eq!(is_overridden(&owner), overrides, "{value}");
        }
    }
}
