//! `release cluster`.

use anyhow::Result;
use keelwright_transfer::{Error, Move, Outcome, Subject};

use crate::connection::{self, Connection};
use crate::output::{self, Consent};
use crate::transfer::{self, Transaction};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Drop the objects and the Hosts of a cluster, and leave it running
    Cluster(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster
    #[arg(value_parser = connection::name)]
    name: String,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    transaction: Transaction,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(Command::Cluster(args): Command) -> Result<()> {
    let Args { name, consent, transaction, connection } = args;
    let management = connection.connect().await?;
    let subject = Subject { namespace: management.namespace().into(), cluster: Some(name) };
    if !transaction.dry_run && !transaction.abort {
        consent.obtain(&format!("drop {subject}, its keys and its Hosts from {}", management.name)).await?;
    }
    let session = transfer::session(transaction.timeout)?;
    let releasing = Move { source: &*management.server, subject, session: &session };
    let work = async {
        if transaction.abort {
            releasing.abort(None).await
        } else {
            let report = releasing.release(transaction.dry_run).await?;
            // A misspelt name must not look like a cluster that is now safe from `down`.
            if report.outcome == Outcome::NothingToDo {
                return Err(Error::Refused(vec![format!("{} does not exist", releasing.subject)]));
            }
            if report.outcome == Outcome::Done {
                output::note(
                    "The cluster keeps running. Keelwright's public keys stay in its machines' authorized_keys.",
                );
            }
            Ok(report)
        }
    };
    transaction.run_and_report(("release", "Released"), &session, work).await
}
