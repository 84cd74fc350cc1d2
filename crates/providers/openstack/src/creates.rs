//! Creates whose effect has not been seen.
//!
//! Each is noted on the object before it is sent, so it stays in doubt across a crash or a move. Only a refusal
//! proves that it made nothing. An error from a gateway or a broken connection says nothing about the service.

use crate::reasons;
use jiff::{SignedDuration, Timestamp};
use keelwright_engine::state;
use keelwright_object::{ApiObject, Kind};
use serde::{Deserialize, Serialize};

use crate::client::Request;
use crate::plan::CloudPlan;

const NOTE: &str = "openstack/creates";

/// How long nothing must show of a create before it is repeated. If it lands later, the duplicate is deleted.
const BEFORE_RETRY: SignedDuration = SignedDuration::from_mins(2);
/// Longer, because nothing looks for a resource once its object is gone.
const BEFORE_RELEASE: SignedDuration = SignedDuration::from_mins(5);
const POLL: SignedDuration = SignedDuration::from_secs(5);
/// Keeps the note small when a service fails for days.
const MOST_KEPT: usize = 64;

/// Times are in seconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Create {
    /// The type and role of what it makes, such as `port/port-0`.
    pub(crate) slot: String,
    /// Tells it from the other noted creates for the slot. The first is 1.
    pub(crate) number: u32,
    pub(crate) at: i64,
    /// The [`Setbacks`](crate::refusals::Setbacks) that know whether it was sent.
    sender: u64,
    /// The first pass after its request had ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    since: Option<i64>,
    /// The duplicate that it turned out to have made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<String>,
}

impl Create {
    fn is_in_doubt(&self, patience: SignedDuration, now: Timestamp) -> bool {
        self.id.is_none() && now < self.doubted_until(patience, now)
    }

    fn doubted_until(&self, patience: SignedDuration, now: Timestamp) -> Timestamp {
        let since = self.since.and_then(|second| Timestamp::from_second(second).ok()).unwrap_or(now);
        since.saturating_add(patience).unwrap_or(since)
    }
}

/// Oldest first.
pub(crate) fn noted(owner: &impl ApiObject) -> Vec<Create> {
    state::note(owner, NOTE).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

impl<K: Kind> CloudPlan<K> {
    /// Drops the creates that this process knows to have been refused or never sent.
    pub(crate) fn review_creates(&mut self) {
        let mut creates = noted(&self.object);
        creates.retain(|create| {
            create.since.is_some()
                || create.sender != self.setbacks.sender()
                || self.setbacks.was_sent(&create.slot, create.at)
        });
        for create in &mut creates {
            create.since.get_or_insert(self.now.as_second());
        }
        while creates.len() > MOST_KEPT && !creates[0].is_in_doubt(BEFORE_RELEASE, self.now) {
            creates.remove(0);
        }
        self.edit_creates(|all| *all = creates);
    }

    pub(crate) fn edit_creates(&mut self, edit: impl FnOnce(&mut Vec<Create>)) {
        edit(&mut self.creates);
        if self.creates.is_empty() {
            self.remove_note(NOTE);
        } else {
            let text = serde_json::json!(self.creates).to_string();
            self.set_note(NOTE, text);
        }
    }

    pub(crate) fn next_create_number(&self, slot: &str) -> u32 {
        let numbers = self.creates.iter().filter(|create| create.slot == slot).map(|create| create.number);
        numbers.max().unwrap_or(0).saturating_add(1)
    }

    /// Notes a request that is about to become a step. The engine stores notes before it takes steps.
    pub(crate) fn note_create(&mut self, request: &Request) {
        let Some(slot) = request.slot.clone() else { return };
        let (number, at) = (self.next_create_number(&slot), self.now.as_second());
        let create = Create { slot, number, at, sender: self.setbacks.sender(), since: None, id: None };
        self.edit_creates(|all| all.push(create));
    }

    /// Whether a create for this slot may be sent. If not, the plan waits.
    pub(crate) fn may_create(&mut self, slot: &str) -> bool {
        self.is_gone(slot) && self.has_no_doubt(BEFORE_RETRY, |other| other == slot)
    }

    /// Whether nothing is still to appear in the slots that start with `prefix`. If something may, the plan waits.
    pub(crate) fn expects_nothing(&mut self, prefix: &str) -> bool {
        self.has_no_doubt(BEFORE_RELEASE, |slot| slot.starts_with(prefix))
    }

    fn has_no_doubt(&mut self, patience: SignedDuration, concerns: impl Fn(&str) -> bool) -> bool {
        let is_open = |create: &&Create| concerns(&create.slot) && create.is_in_doubt(patience, self.now);
        let Some(create) = self.creates.iter().rfind(is_open) else { return true };
        let (type_, role) = create.slot.split_once('/').unwrap_or_default();
        let cause = self.setbacks.cause(&create.slot).map(|cause| format!(" ({cause})")).unwrap_or_default();
        let message = format!(
            "A request to create the {type_} in the role {role} may yet take effect{cause}. Waiting until it \
             does, or until {:.0}",
            create.doubted_until(patience, self.now)
        );
        self.wait(reasons::REQUEST_IN_DOUBT, message);
        self.recheck_in(POLL);
        false
    }
}
