//! One read that misses a recorded resource does not prove that it is gone: a database replica may lag, or a gateway
//! may answer 404 for the service. Unless we asked for the deletion, the resource must stay missing for a while before
//! another is created or its object is released.

use jiff::SignedDuration;
use keelwright_object::Kind;

use super::CloudPlan;
use crate::reasons;
use crate::state::{ABSENCES, Absence};

const GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(30);
const POLL: SignedDuration = SignedDuration::from_secs(5);

impl<K: Kind> CloudPlan<K> {
    pub(crate) fn forget_absence(&mut self, slot: &str) {
        self.clear_state(&ABSENCES.at(slot));
    }

    /// For a resource that is seen, and is being deleted at our request.
    pub(crate) fn expect_absence(&mut self, slot: &str) {
        self.set_state(&ABSENCES.at(slot), &Absence::Expected);
    }

    pub(crate) fn record_absence(&mut self, slot: &str) {
        let field = ABSENCES.at(slot);
        let absence = self.state(&field).unwrap_or(Absence::Since(self.now.as_second()));
        self.set_state(&field, &absence);
    }

    /// Whether a slot in which nothing is seen can be taken to be empty. If not, the plan waits.
    pub(crate) fn is_gone(&mut self, slot: &str) -> bool {
        let Some(Absence::Since(since)) = self.state(&ABSENCES.at(slot)) else { return true };
        if self.now.as_second().saturating_sub(since) >= GRACE_PERIOD.as_secs() {
            return true;
        }
        let (type_, role) = slot.split_once('/').unwrap_or_default();
        let message = format!(
            "The {type_} in the role {role} cannot be found. It counts as gone once that has lasted {} seconds",
            GRACE_PERIOD.as_secs()
        );
        self.wait(reasons::CONFIRMING_ABSENCE, message);
        self.recheck_in(POLL);
        false
    }

    /// As [`is_gone`](Self::is_gone), for all slots that start with `prefix`.
    pub(crate) fn are_gone(&mut self, prefix: &str) -> bool {
        let missing = self.states(&ABSENCES);
        missing.keys().filter(|slot| slot.starts_with(prefix)).all(|slot| self.is_gone(slot))
    }
}
