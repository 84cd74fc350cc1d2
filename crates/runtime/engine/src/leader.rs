//! One active process for each group of controllers.
//!
//! Every write to a Lease is conditional on the version that was read, and no process compares its clock
//! with another's: a Lease has expired once a candidate has seen it unchanged for long enough.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use keelwright_contract::SYSTEM_NAMESPACE;
use keelwright_metrics::METRICS;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{Engine, Shard};

const LEASE_DURATION: Duration = Duration::from_secs(30);
/// A leader that could not renew for this long stops, well before another may start.
const RENEW_DEADLINE: Duration = Duration::from_secs(20);
const RENEW_INTERVAL: Duration = Duration::from_secs(8);
const RETRY_PERIOD: Duration = Duration::from_secs(2);

/// A process that takes part in leader election.
pub struct Candidate {
    leases: Api<Lease>,
    identity: String,
    shard: Shard,
    /// A Lease without which this process takes no other.
    anchor: Option<String>,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// The version of a Lease that a candidate last saw, and since when.
#[derive(Default)]
struct ObservedLease(Option<(Option<String>, Instant)>);

impl ObservedLease {
    fn is_open_to(&mut self, identity: &str, lease: &Lease, now: Instant) -> bool {
        let version = &lease.metadata.resource_version;
        self.0.take_if(|(seen, _)| seen != version);
        let (_, since) = self.0.get_or_insert_with(|| (version.clone(), now));
        holder(lease).is_none_or(|holder| holder == identity) || now >= *since + LEASE_DURATION
    }
}

impl Candidate {
    /// A process that comes back under the same `identity` leads again at once.
    pub fn new(client: Client, identity: String, shard: Shard) -> Self {
        Self { leases: Api::namespaced(client, SYSTEM_NAMESPACE), identity, shard, anchor: None }
    }

    /// Competes for other groups only while it leads `group`, so that equal replicas never split the groups between
    /// them.
    pub fn anchored_to(self, group: &str) -> Self {
        Self { anchor: Some(self.shard.lease_name(group)), ..self }
    }

    /// Runs a new engine for each term in which this process holds the group's Lease, until `stop`.
    pub async fn lead(&self, group: &str, engine: impl Fn() -> Engine, stop: &CancellationToken) {
        let name = self.shard.lease_name(group);
        stop.run_until_cancelled(self.serve_terms(group, &name, engine)).await;
        // Releasing may fail: the next leader then waits for the Lease to expire.
        let _ = timeout(RETRY_PERIOD, self.release(&name)).await;
    }

    async fn serve_terms(&self, group: &str, name: &str, engine: impl Fn() -> Engine) -> Infallible {
        loop {
            let acquired_at = self.acquire(name).await;
            tracing::info!("running the {group} controllers");
            let _leading = METRICS.leads(group);
            tokio::select! {
                () = engine().run() => {}
                () = self.keep_renewing(name, acquired_at) => {}
            }
            tracing::warn!("the {group} controllers stand still, because their Lease could not be renewed");
        }
    }

    /// Returns a time before the write that took the Lease.
    async fn acquire(&self, name: &str) -> Instant {
        let mut observed = ObservedLease::default();
        loop {
            let start = Instant::now();
            match timeout(RENEW_INTERVAL, self.try_acquire(name, &mut observed)).await {
                Ok(Ok(true)) => return start,
                Ok(Err(error)) => tracing::warn!("cannot take the Lease {name}: {error}"),
                Ok(Ok(false)) | Err(_) => {}
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    async fn keep_renewing(&self, name: &str, mut renewed_at: Instant) {
        loop {
            tokio::time::sleep_until(renewed_at + RENEW_INTERVAL).await;
            let Ok(time) = timeout_at(renewed_at + RENEW_DEADLINE, self.acquire(name)).await else { return };
            renewed_at = time;
        }
    }

    async fn try_acquire(&self, name: &str, observed: &mut ObservedLease) -> Result<bool, kube::Error> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: LEASE_DURATION.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let stored = self.leases.get_opt(name).await?;
        let is_open =
            stored.as_ref().is_none_or(|lease| observed.is_open_to(&self.identity, lease, Instant::now()));
        if !is_open || !self.may_take(name).await? {
            return Ok(false);
        }
        let written = match stored {
            Some(lease) => self.leases.replace(name, &PostParams::default(), &Lease { spec, ..lease }).await,
            None => {
                let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
                self.leases.create(&PostParams::default(), &Lease { metadata, spec }).await
            }
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            written => written.map(|_| true),
        }
    }

    async fn may_take(&self, name: &str) -> Result<bool, kube::Error> {
        let Some(anchor) = self.anchor.as_deref().filter(|anchor| *anchor != name) else { return Ok(true) };
        Ok(self.leases.get_opt(anchor).await?.is_some_and(|lease| holder(&lease) == Some(&self.identity)))
    }

    async fn release(&self, name: &str) -> Result<(), kube::Error> {
        let mut lease = self.leases.get(name).await?;
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.take_if(|holder| *holder == self.identity).is_some() {
            self.leases.replace(name, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its renewal lies far in the past by our clock.
    fn held_by(holder: &str, version: u32) -> Lease {
        let spec = LeaseSpec {
            holder_identity: Some(holder.into()),
            renew_time: Some(MicroTime(Timestamp::UNIX_EPOCH)),
            ..LeaseSpec::default()
        };
        let metadata = ObjectMeta { resource_version: Some(version.to_string()), ..ObjectMeta::default() };
        Lease { metadata, spec: Some(spec) }
    }

    #[test]
    fn a_lease_expires_only_by_staying_unchanged_whatever_its_holders_clock_says() {
        let (mut observed, start) = (ObservedLease::default(), Instant::now());
        for version in 0..3 {
            assert!(!observed.is_open_to("us", &held_by("them", version), start + LEASE_DURATION * version));
        }
        assert!(observed.is_open_to("us", &held_by("them", 2), start + LEASE_DURATION * 3));
    }

    #[test]
    fn a_released_lease_and_our_own_are_open_at_once() {
        for holder in ["", "us"] {
            assert!(ObservedLease::default().is_open_to("us", &held_by(holder, 1), Instant::now()));
        }
    }
}
