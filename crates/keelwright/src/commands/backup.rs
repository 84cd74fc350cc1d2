//! `backup`: the management state, in one file.

mod index;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use keelwright_transfer::{Backup, Contents, Recipient};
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
    consent: output::Consent,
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
    let contents = Contents::of(backup.objects());
    if let Some(loss) = loss(&args.to, &contents, args.connection.namespace.as_deref()) {
        let action =
            format!("replace {} with a backup of {}, and lose {loss}", args.to.display(), management.name);
        args.consent.obtain(&action).await?;
    }
    backup.write(&args.to, &recipients)?;
    if !recipients.is_empty() {
        index::write(&args.to, contents)?;
    }
    announce("Saved", &backup, &args.to, &args.report)
}

/// What would go with the file at `path`, if `new` took its place.
fn loss(path: &Path, new: &Contents, namespace: Option<&str>) -> Option<String> {
    if !fs::metadata(path).is_ok_and(|existing| existing.is_file() && existing.len() > 0) {
        return None;
    }
    let readable = || Backup::read(path, None).ok().map(|old| Contents::of(old.objects()));
    let Some(old) = index::read(path).or_else(readable) else {
        return Some("what it holds, which is damaged, no backup, or encrypted and without its index".into());
    };
    let lost = old.lost_to(new, namespace);
    (!lost.is_empty()).then(|| format!("its copy of {}", output::some_of(lost)))
}

pub(super) fn announce(verb: &str, backup: &Backup, path: &Path, report: &output::Report) -> Result<()> {
    let (objects, path) = (backup.ids(), path.display().to_string());
    let text = format!("{verb} in {path}: {}", transfer::count_by_kind(&objects));
    report.print(text, &json!({ "path": path, "created": backup.created, "objects": objects }))
}
