//! Requests that must not be repeated at once: those that the cloud refused, and creates that it may still be
//! working on. This is kept in memory only. Losing it costs one early retry.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use keelwright_engine::Wait;
use reqwest::Method;

use crate::client::{CloudError, Refusal, Request};
use crate::plan::SLOW_RETRY;

/// A conflict is mostly with other work on the same resource, which ends by itself.
const AFTER_CONFLICT: SignedDuration = SignedDuration::from_secs(5);

/// Those of one object, by the digest of the request.
#[derive(Clone, Default)]
pub(crate) struct Setbacks(BTreeMap<String, Setback>);

#[derive(Clone)]
pub(crate) struct Setback {
    pub(crate) wait: Wait,
    pub(crate) until: Timestamp,
    is_in_doubt: bool,
}

impl Setbacks {
    pub(crate) fn record(&mut self, request: &Request, error: &CloudError, now: Timestamp) {
        self.0.retain(|_, setback| now < setback.until);
        let is_in_doubt = matches!(error, CloudError::Unanswered(_)) && request.method == Method::POST;
        let (reason, remedy, delay) = match error {
            _ if is_in_doubt => ("RequestInDoubt", ". It may yet take effect", SLOW_RETRY),
            _ if !error.is_refusal() => return,
            CloudError::Answered(_, refusal) => diagnose(refusal),
            _ => ("RequestRefused", "", SLOW_RETRY),
        };
        let wait = Wait { reason, message: format!("Cannot {request}: {error}{remedy}") };
        let until = now.saturating_add(delay).unwrap_or(now);
        self.0.insert(request.digest(), Setback { wait, until, is_in_doubt });
    }

    pub(crate) fn of(&self, request: &Request, now: Timestamp) -> Option<&Setback> {
        self.0.get(&request.digest()).filter(|setback| now < setback.until)
    }

    pub(crate) fn in_doubt(&self, now: Timestamp) -> Option<&Setback> {
        self.0.values().find(|setback| setback.is_in_doubt && now < setback.until)
    }
}

fn diagnose(refusal: &Refusal) -> (&'static str, &'static str, SignedDuration) {
    let is_over_quota = refusal.status == 413 || refusal.message.to_lowercase().contains("quota");
    match refusal.kind.as_str() {
        // It comes as a 404, and says nothing about whether the floating IP exists.
        "ExternalGatewayForFloatingIPNotFound" => (
            "NoRouteToExternalNetwork",
            ". Join the subnet to the external network with a router, or do without the floating IP",
            SLOW_RETRY,
        ),
        "IpAddressGenerationFailure" | "ExternalIpAddressExhausted" => {
            ("AddressesExhausted", ". Free an address there, or have a subnet added", SLOW_RETRY)
        }
        _ if is_over_quota => {
            ("QuotaExceeded", ". Free some, or have the project's quota raised", SLOW_RETRY)
        }
        _ if refusal.status == 409 => ("Conflict", "", AFTER_CONFLICT),
        _ => ("RequestRefused", "", SLOW_RETRY),
    }
}
