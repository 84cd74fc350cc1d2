use std::time::Duration;

use anyhow::Result;
use keelwright_api::cluster::Cluster;
use keelwright_api::duration;
use keelwright_object::Resource;

use crate::connection::{self, Connection};
use crate::deletion::{self, Deletion};
use crate::output::Consent;
use crate::progress;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Delete a cluster with all its machines, and wait until it is gone
    Cluster(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster
    #[arg(value_parser = connection::name)]
    name: String,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "20m", value_parser = duration::parse)]
    timeout: Duration,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(Command::Cluster(args): Command) -> Result<()> {
    let management = args.connection.connect().await?;
    let key = management.key(&args.name);
    let clusters = [management.require(&Resource::of::<Cluster>(), &key).await?];
    let deletion = Deletion::prepare(&management, &clusters).await?;
    args.consent.obtain(&format!("delete {}", deletion.subject())).await?;
    progress::interruptible(deletion::REMEDY, deletion.run(args.timeout)).await
}
