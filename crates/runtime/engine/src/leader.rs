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

const EXPIRY: Duration = Duration::from_secs(30);
/// A leader that could not renew for this long stops, well before another may start.
const ABDICATION: Duration = Duration::from_secs(20);
const RENEWAL: Duration = Duration::from_secs(8);
const RETRY: Duration = Duration::from_secs(2);

/// A process that stands for election.
pub struct Candidate {
    leases: Api<Lease>,
    identity: String,
    shard: Shard,
    /// A Lease without which this process takes no other.
    anchor: Option<String>,
}

/// The Lease, in [`SYSTEM_NAMESPACE`], that names the leader of a group of controllers with no [`Shard`].
pub fn lease_name(group: &str) -> String {
    format!("keelwright-{group}")
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// The version of a Lease that a candidate last saw, and since when.
#[derive(Default)]
struct Sighting(Option<(Option<String>, Instant)>);

impl Sighting {
    fn is_open_to(&mut self, identity: &str, lease: &Lease, now: Instant) -> bool {
        let version = &lease.metadata.resource_version;
        self.0.take_if(|(seen, _)| seen != version);
        let (_, since) = self.0.get_or_insert_with(|| (version.clone(), now));
        holder(lease).is_none_or(|holder| holder == identity) || now >= *since + EXPIRY
    }
}

impl Candidate {
    /// A process that comes back under the same `identity` leads again at once.
    pub fn new(client: Client, identity: String, shard: Shard) -> Self {
        Self { leases: Api::namespaced(client, SYSTEM_NAMESPACE), identity, shard, anchor: None }
    }

    /// Stands for other groups only while it leads `group`, so that equal replicas never split the groups.
    pub fn anchored_to(self, group: &str) -> Self {
        Self { anchor: Some(self.shard.lease_name(group)), ..self }
    }

    /// Runs a new engine for each term in which this process holds the group's Lease, until `stop`.
    pub async fn lead(&self, group: &str, engine: impl Fn() -> Engine, stop: &CancellationToken) {
        let name = self.shard.lease_name(group);
        stop.run_until_cancelled(self.serve_terms(group, &name, engine)).await;
        // Giving the Lease up only spares a successor the wait.
        let _ = timeout(RETRY, self.release(&name)).await;
    }

    async fn serve_terms(&self, group: &str, name: &str, engine: impl Fn() -> Engine) -> Infallible {
        loop {
            let won_at = self.win(name).await;
            tracing::info!("running the {group} controllers");
            let _leading = METRICS.leads(group);
            tokio::select! {
                () = engine().run() => {}
                () = self.hold(name, won_at) => {}
            }
            tracing::warn!("the {group} controllers stand still, because their Lease could not be renewed");
        }
    }

    /// Returns a time before the write that took the Lease.
    async fn win(&self, name: &str) -> Instant {
        let mut sighting = Sighting::default();
        loop {
            let start = Instant::now();
            match timeout(RENEWAL, self.claim(name, &mut sighting)).await {
                Ok(Ok(true)) => return start,
                Ok(Err(error)) => tracing::warn!("cannot take the Lease {name}: {error}"),
                Ok(Ok(false)) | Err(_) => {}
            }
            sleep(RETRY).await;
        }
    }

    async fn hold(&self, name: &str, mut renewed_at: Instant) {
        loop {
            tokio::time::sleep_until(renewed_at + RENEWAL).await;
            let Ok(time) = timeout_at(renewed_at + ABDICATION, self.win(name)).await else { return };
            renewed_at = time;
        }
    }

    async fn claim(&self, name: &str, sighting: &mut Sighting) -> Result<bool, kube::Error> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: EXPIRY.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let stored = self.leases.get_opt(name).await?;
        let is_open =
            stored.as_ref().is_none_or(|lease| sighting.is_open_to(&self.identity, lease, Instant::now()));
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
        let (mut sighting, start) = (Sighting::default(), Instant::now());
        for version in 0..3 {
            assert!(!sighting.is_open_to("us", &held_by("them", version), start + EXPIRY * version));
        }
        assert!(sighting.is_open_to("us", &held_by("them", 2), start + EXPIRY * 3));
    }

    #[test]
    fn a_released_lease_and_our_own_are_open_at_once() {
        for holder in ["", "us"] {
            assert!(Sighting::default().is_open_to("us", &held_by(holder, 1), Instant::now()));
        }
    }
}
