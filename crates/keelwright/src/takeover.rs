//! What `install` and `run` say and ask before they take Cluster API's place.

use std::time::Duration;

use anyhow::{Context, Result};
use keelwright_admission::Guard;
use keelwright_engine::Shard;
use keelwright_install::{Takeover, Target};
use kube::Client;

use crate::connection::{Connection, Purpose};
use crate::management::{self, explain};
use crate::output;

const FIRST_ANSWER: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct TakeoverFlags {
    /// Take over from Cluster API although something is in use that Keelwright does not support
    #[arg(long)]
    allow_unsupported: bool,
}

impl TakeoverFlags {
    /// Says what there is to take over, and fails if that must not be done. It changes nothing.
    pub(crate) async fn prepare(
        &self,
        target: &Target,
        groups: &[&str],
        shard: &Shard,
        guards: &[Guard],
        flags: &[String],
    ) -> Result<Takeover> {
        let mut takeover = target.find_predecessors(groups, shard).await?;
        if !takeover.is_empty() {
            target.examine(&mut takeover, guards).await?;
            takeover.compare_node_sync(flags);
            output::note(&takeover);
            takeover.check(self.allow_unsupported)?;
        }
        Ok(takeover)
    }
}

/// The manifests of a dry run are of use without a cluster, so only one that the user named must answer.
pub(crate) async fn cluster_to_look_at(connection: &Connection) -> Result<Option<Client>> {
    let reached = async {
        let choice = connection.choose(Purpose::Other).await?.announced(output::note);
        let client = management::client(choice.config().await?)?;
        let answer = tokio::time::timeout(FIRST_ANSWER, client.apiserver_version()).await;
        answer.context("it does not answer")?.map_err(explain)?;
        anyhow::Ok(client)
    };
    match reached.await {
        Err(cause) if connection.choice_as_flags().is_empty() => {
            output::note(format_args!("No cluster was checked for anything to take over: {cause:#}"));
            Ok(None)
        }
        reached => reached.map(Some).context("cannot check the cluster for anything to take over"),
    }
}
