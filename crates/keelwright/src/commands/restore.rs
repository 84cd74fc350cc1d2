//! `restore`: brings back the management state from a backup.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use keelwright_transfer::{Backup, Identities, Restore};

use crate::connection::Connection;
use crate::output;
use crate::transfer::{self, Transaction};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.hide(true)))]
pub(crate) struct Args {
    /// The file that `backup` wrote
    #[arg(long, value_name = "FILE", required_unless_present = "abort")]
    from: Option<PathBuf>,
    /// The file with the age private key of an encrypted backup, or - for standard input
    #[arg(short, long, value_name = "FILE")]
    identity: Option<PathBuf>,
    #[command(flatten)]
    transaction: Transaction,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    ensure!(args.connection.namespace.is_none(), "a backup is restored whole; leave out --namespace");
    let mut backup = None;
    if !args.transaction.abort
        && let Some(path) = &args.from
    {
        let identities = args.identity.as_deref().map(Identities::read).transpose()?;
        let read = backup.insert(Backup::read(path, identities.as_ref())?);
        output::note(format_args!("The backup is from {:.0}", read.created));
    }
    restore_into(backup, &args.connection, &args.transaction).await
}

/// With no backup, aborts.
pub(super) async fn restore_into(
    backup: Option<Backup>,
    into: &Connection,
    transaction: &Transaction,
) -> Result<()> {
    let management = into.connect().await?;
    let session = transfer::session(transaction.timeout)?;
    let restore = Restore { target: &*management.server, session: &session };
    let work = async {
        match backup {
            Some(backup) if transaction.dry_run => restore.dry_run(backup).await,
            Some(backup) => restore.run(backup).await,
            None => restore.abort().await,
        }
    };
    transaction.run_and_report(("restore", "Restored"), &session, work).await
}
