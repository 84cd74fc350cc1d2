//! `move`: hands clusters to another management cluster.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ArgGroup;
use keelwright_transfer::{Backup, Move, Subject};

use super::{backup, restore};
use crate::connection::{self, Connection};
use crate::output::Consent;
use crate::transfer::{self, Transaction};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("destination").required(true).multiple(true).args([
    "to_kubeconfig", "to_directory", "from_directory", "dry_run", "abort", "forget"
])))]
pub(crate) struct Args {
    /// The management cluster to move to
    #[arg(long, value_name = "FILE")]
    to_kubeconfig: Option<PathBuf>,
    /// The context within that kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME", conflicts_with = "to_directory")]
    to_kubeconfig_context: Option<String>,
    /// Move only this cluster [default: everything in the namespace]
    #[arg(long, value_name = "NAME", value_parser = connection::name)]
    cluster: Option<String>,
    /// Write the objects to a new or empty folder, and leave the source as it is
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["to_kubeconfig", "from_directory", "abort"])]
    to_directory: Option<PathBuf>,
    /// Read the objects from a folder that --to-directory has filled
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["kubeconfig", "kubeconfig_context", "cluster"])]
    from_directory: Option<PathBuf>,
    /// Drop the objects of clusters that another management cluster has taken over, and leave those running
    #[arg(long, conflicts_with_all = ["to_kubeconfig", "to_kubeconfig_context", "to_directory", "from_directory"])]
    forget: bool,
    /// Go on although some kind cannot be listed. Those of it that a moved object owns are deleted
    #[arg(long)]
    ignore_unreadable_kinds: bool,
    /// Accepted as clusterctl spells it. API warnings are never shown
    #[arg(long, hide = true, value_name = "SET", value_parser = ["default", "all"])]
    hide_api_warnings: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    transaction: Transaction,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let transaction = &args.transaction;
    let to = Connection {
        kubeconfig: args.to_kubeconfig.clone(),
        kubeconfig_context: args.to_kubeconfig_context.clone(),
        local: args.connection.local && args.from_directory.is_some(),
        namespace: None,
        is_destination: true,
    };
    if let Some(folder) = &args.from_directory {
        let is_named = to.kubeconfig.is_some() || to.kubeconfig_context.is_some();
        ensure!(!(to.local && is_named), "--local and --to-kubeconfig both name the destination; give one");
        let backup = if transaction.abort { None } else { Some(Backup::read_directory(folder)?) };
        return restore::restore_into(backup, &to, transaction).await;
    }
    let source = args.connection.connect().await?;
    let subject = Subject { namespace: source.namespace().into(), cluster: args.cluster.clone() };
    let session =
        transfer::session(transaction.timeout)?.ignoring_unreadable_kinds(args.ignore_unreadable_kinds);
    if let Some(folder) = &args.to_directory {
        return save(&Backup::of_a_move(&*source.server, &subject, &session).await?, folder, transaction);
    }
    if args.forget && !transaction.dry_run && !transaction.abort {
        args.consent.obtain(&format!("drop the objects of {subject} from {}", source.name)).await?;
    }
    let target = if to.kubeconfig.is_some() { Some(to.connect().await?) } else { None };
    let target = target.as_ref().map(|target| &*target.server);
    let moving = Move { source: &*source.server, subject, session: &session };
    let work = async {
        match target {
            _ if transaction.abort => moving.abort(target).await,
            _ if args.forget => moving.forget(transaction.dry_run).await,
            Some(target) if !transaction.dry_run => moving.run(target).await,
            _ => moving.dry_run(target).await,
        }
    };
    let verbs = if args.forget { ("drop", "Dropped") } else { ("move", "Moved") };
    transaction.run_and_report(verbs, &session, work).await
}

fn save(backup: &Backup, folder: &Path, transaction: &Transaction) -> Result<()> {
    if !transaction.dry_run {
        backup.write_directory(folder)?;
    }
    backup::announce(
        if transaction.dry_run { "Would save" } else { "Saved" },
        backup,
        folder,
        &transaction.report,
    )
}
