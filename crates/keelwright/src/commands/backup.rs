//! `backup`: the management state, in one file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use keelwright_transfer::{Backup, Recipient};
use serde_json::json;

use crate::connection::Connection;
use crate::{output, transfer};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.help("Back up only this namespace [default: all]")))]
pub(crate) struct Args {
    /// The file to write. It holds the clusters' private keys
    #[arg(long, value_name = "FILE")]
    to: PathBuf,
    /// Encrypt the file to this age public key. Can be repeated
    #[arg(short, long, value_name = "KEY")]
    recipient: Vec<String>,
    #[command(flatten)]
    report: output::Report,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    // A usage error would quote the value, which may be a private key given by mistake.
    let recipients =
        args.recipient.iter().map(|key| key.parse().map_err(|why| anyhow!("--recipient: {why}")));
    let recipients: Vec<Recipient> = recipients.collect::<Result<_>>()?;
    let management = args.connection.connect().await?;
    // A backup waits for no controller.
    let session = transfer::session(Duration::ZERO)?;
    let backup = Backup::take(&*management.server, args.connection.namespace.as_deref(), &session).await?;
    backup.write(&args.to, &recipients)?;
    announce("Saved", &backup, &args.to, &args.report)
}

pub(super) fn announce(verb: &str, backup: &Backup, path: &Path, report: &output::Report) -> Result<()> {
    let (objects, path) = (backup.ids(), path.display().to_string());
    let text = format!("{verb} in {path}: {}", transfer::count_by_kind(&objects));
    report.print(text, &json!({ "path": path, "created": backup.created, "objects": objects }))
}
