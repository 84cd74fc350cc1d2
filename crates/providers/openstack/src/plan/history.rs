//! What this process knows of an object's recent requests: which the cloud refused, and which creates were sent.
//! This is kept in memory only. Losing it costs one early retry, and leaves a recorded create unconfirmed.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use jiff::{SignedDuration, Timestamp};
use keelwright_engine::{Reason, Wait};

use super::SLOW_RETRY;
use crate::client::{CloudError, Refusal, Request};
use crate::reasons;

/// Short, because a conflict usually means that another change to the resource is under way.
const AFTER_CONFLICT: SignedDuration = SignedDuration::from_secs(5);

/// The history of one object.
#[derive(Clone)]
pub(crate) struct RequestHistory {
    sender: u64,
    /// By the digest of the request.
    refused: BTreeMap<String, Backoff>,
    /// The digests of the requests that the cloud does not implement.
    not_implemented: BTreeSet<String>,
    /// The latest create for each slot, unless it is known to have made nothing.
    sent: BTreeMap<String, Sent>,
}

#[derive(Clone)]
pub(crate) struct Backoff {
    pub(crate) wait: Wait,
    pub(crate) until: Timestamp,
}

#[derive(Clone)]
struct Sent {
    planned_at: i64,
    error: Option<String>,
}

impl Default for RequestHistory {
    fn default() -> Self {
        Self::of_sender(RandomState::new().hash_one(()))
    }
}

impl RequestHistory {
    pub(crate) fn of_sender(sender: u64) -> Self {
        Self { sender, refused: BTreeMap::new(), not_implemented: BTreeSet::new(), sent: BTreeMap::new() }
    }

    /// Identifies this history. It changes with a restart, and when the object moves away and back.
    pub(crate) fn sender(&self) -> u64 {
        self.sender
    }

    /// Call it before sending, because a deadline may end the step while the request is under way.
    pub(crate) fn sending(&mut self, request: &Request, planned_at: Timestamp) {
        if let Some(slot) = &request.slot {
            self.sent.insert(slot.clone(), Sent { planned_at: planned_at.as_second(), error: None });
        }
    }

    pub(crate) fn record(&mut self, request: &Request, error: &CloudError, now: Timestamp) {
        if let Some(slot) = &request.slot {
            match self.sent.get_mut(slot) {
                Some(sent) if error.may_have_taken_effect(request.service) => {
                    sent.error = Some(error.to_string())
                }
                _ => drop(self.sent.remove(slot)),
            }
        }
        if error.is_not_implemented() {
            self.not_implemented.insert(request.digest());
        }
        self.refused.retain(|_, backoff| now < backoff.until);
        let (reason, remedy, delay) = match error {
            _ if !error.is_refusal() => return,
            CloudError::Answered(_, refusal) => diagnose(refusal),
            _ => (reasons::REQUEST_REFUSED, "", SLOW_RETRY),
        };
        let wait = Wait { reason, message: format!("Cannot {request}: {error}{remedy}") };
        let until = now.saturating_add(delay).unwrap_or(now);
        self.refused.insert(request.digest(), Backoff { wait, until });
    }

    pub(crate) fn backoff(&self, request: &Request, now: Timestamp) -> Option<&Backoff> {
        self.refused.get(&request.digest()).filter(|backoff| now < backoff.until)
    }

    pub(crate) fn is_implemented(&self, request: &Request) -> bool {
        !self.not_implemented.contains(&request.digest())
    }

    pub(crate) fn was_sent(&self, slot: &str, planned_at: i64) -> bool {
        self.sent.get(slot).is_some_and(|sent| sent.planned_at == planned_at)
    }

    /// Why the latest create for the slot is unconfirmed, if this process saw it fail.
    pub(crate) fn cause(&self, slot: &str) -> Option<&str> {
        self.sent.get(slot)?.error.as_deref()
    }
}

/// The reason, the remedy to append to the message, and the back-off.
fn diagnose(refusal: &Refusal) -> (Reason, &'static str, SignedDuration) {
    // Only Neutron names its faults, so for the other services the message must do.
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
