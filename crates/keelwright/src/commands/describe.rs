use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use jiff::Timestamp;
use keelwright_api::cluster::Cluster;
use keelwright_object::Resource;

use crate::connection::{self, Connection};
use crate::management::Watcher;
use crate::output::{self, Report};
use crate::tree::{self, Layout};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show a cluster's objects as a tree, and below it what the cluster is waiting for
    Cluster(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster
    #[arg(value_parser = connection::name)]
    name: String,
    #[command(flatten)]
    layout: Layout,
    /// Use colours, unless NO_COLOR is set [default: on a terminal]
    #[arg(short, long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    color: Option<bool>,
    #[command(flatten)]
    report: Report,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(Command::Cluster(args): Command) -> Result<()> {
    let management = args.connection.connect().await?;
    let key = management.key(&args.name);
    management.require(&Resource::of::<Cluster>(), &key).await?;
    let clusters = [key];
    let watcher = Watcher::start(&management, &clusters).await?;
    let tree =
        tree::build(watcher.snapshot(), &clusters).pop().context("the cluster has just been deleted")?;
    let colour = args.color.unwrap_or_else(|| io::stdout().is_terminal()) && output::colour_is_allowed();
    args.report.print(tree::render(&tree, &args.layout, Timestamp::now(), colour), &tree)
}
