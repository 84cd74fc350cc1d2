//! Resolves the host of the API endpoint.

use std::net::IpAddr;
use std::time::Duration;

use jiff::SignedDuration;
use keelwright_engine::Wait;

use crate::reasons;

pub(super) const RETRY: SignedDuration = SignedDuration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(10);

/// The address that the endpoint's host stands for, IPv4 if it has one.
pub(super) async fn resolve(host: &str) -> Result<String, Wait> {
    let found = tokio::time::timeout(DEADLINE, tokio::net::lookup_host((host, 0))).await;
    let addresses = found.into_iter().flatten().flatten().map(|socket| socket.ip());
    addresses.min().as_ref().map(IpAddr::to_string).ok_or_else(|| Wait {
        reason: reasons::ENDPOINT_UNRESOLVED,
        message: format!("spec.controlPlaneEndpoint.host {host} does not resolve to an address"),
    })
}
