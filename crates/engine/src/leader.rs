//! One active process for each group of controllers.

use std::time::Duration;

use kube_lease_manager::{LeaseManager, LeaseManagerBuilder, LeaseManagerError};
use tokio_util::sync::CancellationToken;

use crate::Engine;
use crate::setup::SYSTEM_NAMESPACE;

const LEASE_SECONDS: u64 = 30;
/// The lease is renewed when this much of it is left.
const GRACE_SECONDS: u64 = 20;
/// Shorter than the grace period, so that a leader that is cut off stops before another starts.
const REQUEST_DEADLINE: Duration = Duration::from_secs(8);
const RETRY: Duration = Duration::from_secs(1);

/// A process that stands for election.
pub struct Candidate {
    client: kube::Client,
    identity: String,
}

impl Candidate {
    /// A process that comes back under the same `identity` leads again at once.
    pub fn new(mut config: kube::Config, identity: String) -> Result<Self, kube::Error> {
        config.connect_timeout = Some(REQUEST_DEADLINE);
        config.read_timeout = Some(REQUEST_DEADLINE);
        Ok(Self { client: config.try_into()?, identity })
    }

    /// Runs a new engine for each term in which this process holds the group's lease, until `stop`.
    pub async fn lead(&self, group: &str, engine: impl Fn() -> Engine, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            if let Err(error) = self.term(group, &engine, stop).await {
                tracing::warn!(
                    "the {group} controllers stand still, for their lease cannot be held: {error}"
                );
                stop.run_until_cancelled(tokio::time::sleep(RETRY)).await;
            }
        }
    }

    async fn term(
        &self,
        group: &str,
        engine: impl Fn() -> Engine,
        stop: &CancellationToken,
    ) -> Result<(), LeaseManagerError> {
        let Some(lease) = stop.run_until_cancelled(self.win(group)).await.transpose()? else { return Ok(()) };
        tracing::info!("running the {group} controllers");
        tokio::select! {
            () = engine().run() => {}
            lost = lease.changed() => return lost.map(drop),
            () = stop.cancelled() => {}
        }
        lease.release().await
    }

    async fn win(&self, group: &str) -> Result<LeaseManager, LeaseManagerError> {
        let builder = LeaseManagerBuilder::new(self.client.clone(), format!("keelwright-{group}"))
            .with_namespace(SYSTEM_NAMESPACE)
            .with_identity(&self.identity)
            .with_duration(LEASE_SECONDS)
            .with_grace(GRACE_SECONDS);
        let lease = builder.build().await?;
        while !lease.changed().await? {}
        Ok(lease)
    }
}
