//! One look that does not find a recorded resource is no proof that it is gone: a database replica lags, or a
//! gateway answers 404 for the service. Unless we asked for the deletion, its absence must last before another is
//! made or its object is let go.

use crate::reasons;
use jiff::SignedDuration;
use keelwright_engine::state;
use keelwright_object::Kind;

use crate::plan::CloudPlan;

/// Followed by the slot. The value is [`EXPECTED`], or the second in which the resource was first missed.
const NOTE: &str = "openstack/missing/";
const EXPECTED: &str = "expected";

const LASTING: SignedDuration = SignedDuration::from_secs(30);
const POLL: SignedDuration = SignedDuration::from_secs(5);

impl<K: Kind> CloudPlan<K> {
    pub(crate) fn forget_absence(&mut self, slot: &str) {
        self.remove_note(&format!("{NOTE}{slot}"));
    }

    /// For a resource that is seen, and is being deleted at our request.
    pub(crate) fn expect_absence(&mut self, slot: &str) {
        self.set_note(&format!("{NOTE}{slot}"), EXPECTED);
    }

    pub(crate) fn note_absence(&mut self, slot: &str) {
        let (name, second) = (format!("{NOTE}{slot}"), self.now.as_second());
        if self.note(&name).is_none() {
            self.set_note(&name, second.to_string());
        }
    }

    /// Whether a slot in which nothing is seen can be taken to be empty. If not, the plan waits.
    pub(crate) fn is_gone(&mut self, slot: &str) -> bool {
        let since = self.note(&format!("{NOTE}{slot}")).and_then(|text| text.parse::<i64>().ok());
        if since.is_none_or(|since| self.now.as_second().saturating_sub(since) >= LASTING.as_secs()) {
            return true;
        }
        let (type_, role) = slot.split_once('/').unwrap_or_default();
        let message = format!(
            "The {type_} in the role {role} cannot be found. It counts as gone once that has lasted {} seconds",
            LASTING.as_secs()
        );
        self.wait(reasons::CONFIRMING_ABSENCE, message);
        self.recheck_in(POLL);
        false
    }

    /// As [`is_gone`](Self::is_gone), for all slots that start with `prefix`.
    pub(crate) fn are_gone(&mut self, prefix: &str) -> bool {
        let missing = state::notes_under(&self.outcome(), NOTE);
        missing.keys().filter(|slot| slot.starts_with(prefix)).all(|slot| self.is_gone(slot))
    }
}
