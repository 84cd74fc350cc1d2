//! What this process knows of an object's recent requests: which the cloud refused, and which creates were sent.
//! This is kept in memory only. Losing it costs one early retry, and leaves a noted create [in doubt](crate::creates).

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use crate::reasons;
use jiff::{SignedDuration, Timestamp};
use keelwright_engine::Reason;
use keelwright_engine::Wait;

use crate::client::{CloudError, Refusal, Request};
use crate::plan::SLOW_RETRY;

/// A conflict is mostly with other work on the same resource, which ends by itself.
const AFTER_CONFLICT: SignedDuration = SignedDuration::from_secs(5);

/// Those of one object.
#[derive(Clone)]
pub(crate) struct Setbacks {
    sender: u64,
    /// By the digest of the request.
    refused: BTreeMap<String, Setback>,
    /// The latest create for each slot, unless it is known to have made nothing.
    sent: BTreeMap<String, Sent>,
}

#[derive(Clone)]
pub(crate) struct Setback {
    pub(crate) wait: Wait,
    pub(crate) until: Timestamp,
}

#[derive(Clone)]
struct Sent {
    planned_at: i64,
    error: Option<String>,
}

impl Default for Setbacks {
    fn default() -> Self {
        Self::of_sender(RandomState::new().hash_one(()))
    }
}

impl Setbacks {
    pub(crate) fn of_sender(sender: u64) -> Self {
        Self { sender, refused: BTreeMap::new(), sent: BTreeMap::new() }
    }

    /// Differs after a restart, and when the object has been away.
    pub(crate) fn sender(&self) -> u64 {
        self.sender
    }

    /// Call it first, because a deadline may end the step while the request is under way.
    pub(crate) fn sending(&mut self, request: &Request, planned_at: Timestamp) {
        let sent = Sent { planned_at: planned_at.as_second(), error: None };
        self.sent.extend(request.slot.clone().map(|slot| (slot, sent)));
    }

    pub(crate) fn record(&mut self, request: &Request, error: &CloudError, now: Timestamp) {
        if let Some(slot) = &request.slot {
            match self.sent.get_mut(slot) {
                Some(sent) if error.leaves_doubt(request.service) => sent.error = Some(error.to_string()),
                _ => drop(self.sent.remove(slot)),
            }
        }
        self.refused.retain(|_, setback| now < setback.until);
        let (reason, remedy, delay) = match error {
            _ if !error.is_refusal() => return,
            CloudError::Answered(_, refusal) => diagnose(refusal),
            _ => (reasons::REQUEST_REFUSED, "", SLOW_RETRY),
        };
        let wait = Wait { reason, message: format!("Cannot {request}: {error}{remedy}") };
        let until = now.saturating_add(delay).unwrap_or(now);
        self.refused.insert(request.digest(), Setback { wait, until });
    }

    pub(crate) fn of(&self, request: &Request, now: Timestamp) -> Option<&Setback> {
        self.refused.get(&request.digest()).filter(|setback| now < setback.until)
    }

    pub(crate) fn was_sent(&self, slot: &str, planned_at: i64) -> bool {
        self.sent.get(slot).is_some_and(|sent| sent.planned_at == planned_at)
    }

    /// Why the latest create for the slot is in doubt, if this process saw it fail.
    pub(crate) fn cause(&self, slot: &str) -> Option<&str> {
        self.sent.get(slot)?.error.as_deref()
    }
}

fn diagnose(refusal: &Refusal) -> (Reason, &'static str, SignedDuration) {
    let is_over_quota = refusal.status == 413 || refusal.message.to_lowercase().contains("quota");
    match refusal.kind.as_str() {
        // It comes as a 404, and says nothing about whether the floating IP exists.
        "ExternalGatewayForFloatingIPNotFound" => (
            reasons::NO_ROUTE_TO_EXTERNAL_NETWORK,
            ". Join the subnet to the external network with a router, or do without the floating IP",
            SLOW_RETRY,
        ),
        "IpAddressGenerationFailure" | "ExternalIpAddressExhausted" => {
            (reasons::ADDRESSES_EXHAUSTED, ". Free an address there, or have a subnet added", SLOW_RETRY)
        }
        _ if is_over_quota => {
            (reasons::QUOTA_EXCEEDED, ". Free some, or have the project's quota raised", SLOW_RETRY)
        }
        _ if refusal.status == 409 => (reasons::CONFLICT, "", AFTER_CONFLICT),
        _ => (reasons::REQUEST_REFUSED, "", SLOW_RETRY),
    }
}
