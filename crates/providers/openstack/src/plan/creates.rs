//! Creates whose effect has not been seen.
//!
//! Each is stored on the object before it is sent, so that a crash or a move cannot lose it. Only a refusal
//! proves that it made nothing. An error from a gateway or a broken connection says nothing about the service.

use jiff::{SignedDuration, Timestamp};
use keelwright_object::Kind;

use super::CloudPlan;
use crate::client::Request;
use crate::reasons;
use crate::state::{CREATES, UnconfirmedCreate};

/// How long a create stays unconfirmed before it is repeated. If it takes effect later, the duplicate is deleted.
const BEFORE_RETRY: SignedDuration = SignedDuration::from_mins(2);
/// Longer, because nothing looks for a resource once its object is gone.
const BEFORE_RELEASE: SignedDuration = SignedDuration::from_mins(5);
const POLL: SignedDuration = SignedDuration::from_secs(5);
/// Keeps the state small when a service fails for days.
const MOST_KEPT: usize = 64;

impl UnconfirmedCreate {
    fn is_pending(&self, timeout: SignedDuration, now: Timestamp) -> bool {
        self.id.is_none() && now < self.pending_until(timeout, now)
    }

    fn pending_until(&self, timeout: SignedDuration, now: Timestamp) -> Timestamp {
        let since = self.since.and_then(|second| Timestamp::from_second(second).ok()).unwrap_or(now);
        since.saturating_add(timeout).unwrap_or(since)
    }
}

impl<K: Kind> CloudPlan<K> {
    /// Drops the creates that this process knows to have been refused or never sent.
    pub(super) fn load_creates(&mut self) {
        let mut creates = CREATES.of(&self.object).unwrap_or_default();
        creates.retain(|create| {
            create.since.is_some()
                || create.sender != self.history.sender()
                || self.history.was_sent(&create.slot, create.at)
        });
        for create in &mut creates {
            create.since.get_or_insert(self.now.as_second());
        }
        while creates.len() > MOST_KEPT && !creates[0].is_pending(BEFORE_RELEASE, self.now) {
            creates.remove(0);
        }
        self.edit_creates(|all| *all = creates);
    }

    pub(crate) fn edit_creates(&mut self, edit: impl FnOnce(&mut Vec<UnconfirmedCreate>)) {
        edit(&mut self.creates);
        if self.creates.is_empty() {
            self.plan.clear_state(&CREATES);
        } else {
            self.plan.set_state(&CREATES, &self.creates);
        }
    }

    pub(crate) fn next_create_number(&self, slot: &str) -> u32 {
        let numbers = self.creates.iter().filter(|create| create.slot == slot).map(|create| create.number);
        numbers.max().unwrap_or(0).saturating_add(1)
    }

    /// Records a request that is about to become a step. The engine stores state before it takes steps.
    pub(super) fn record_create(&mut self, request: &Request) {
        let Some(slot) = request.slot.clone() else { return };
        let number = self.next_create_number(&slot);
        let at = self.now.as_second();
        let create =
            UnconfirmedCreate { slot, number, at, sender: self.history.sender(), since: None, id: None };
        self.edit_creates(|all| all.push(create));
    }

    /// Whether a create for this slot may be sent. If not, the plan waits.
    pub(super) fn may_create(&mut self, slot: &str) -> bool {
        self.is_gone(slot) && self.has_no_pending_create(BEFORE_RETRY, |other| other == slot)
    }

    /// Whether nothing is still to appear in the slots that start with `prefix`. If something may, the plan waits.
    pub(crate) fn expects_nothing(&mut self, prefix: &str) -> bool {
        self.has_no_pending_create(BEFORE_RELEASE, |slot| slot.starts_with(prefix))
    }

    fn has_no_pending_create(&mut self, timeout: SignedDuration, concerns: impl Fn(&str) -> bool) -> bool {
        let is_open =
            |create: &&UnconfirmedCreate| concerns(&create.slot) && create.is_pending(timeout, self.now);
        let Some(create) = self.creates.iter().rfind(is_open) else { return true };
        let (type_, role) = create.slot.split_once('/').unwrap_or_default();
        let cause = self.history.cause(&create.slot).map(|cause| format!(" ({cause})")).unwrap_or_default();
        let message = format!(
            "A request to create the {type_} in the role {role} may yet take effect{cause}. Waiting until it \
             does, or until {:.0}",
            create.pending_until(timeout, self.now)
        );
        self.wait(reasons::REQUEST_IN_DOUBT, message);
        self.recheck_in(POLL);
        false
    }
}
