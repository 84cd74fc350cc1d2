mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use keelwright_manifest::Problem;
use keelwright_preview::Preview;
use serde::Serialize;

use super::up::docker::{self, Needs};
use crate::apply::{self, Applier, Batch};
use crate::connection::{Choice, Connection, Purpose};
use crate::output::{self, Report};

/// Raised when a field of the JSON form goes or changes its meaning.
const FORMAT: u32 = 1;
const WOULD_CHANGE: u8 = 3;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A manifest, a folder of manifests, or `-` for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Exit with status 3 if anything would change
    #[arg(long)]
    detailed_exitcode: bool,
    /// Who will apply the manifests, which decides what becomes of a field that they drop [default: whoever
    /// has applied most of each object]
    #[arg(long, value_name = "NAME")]
    field_manager: Option<String>,
    #[command(flatten)]
    report: Report,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Plan {
    format: u32,
    changes: bool,
    refused: Vec<Problem>,
    /// The Clusters to which their class could not be applied, as `namespace/name`.
    blocked: Vec<String>,
    /// Of the objects that were not refused.
    #[serde(flatten)]
    preview: Preview,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let (preview, refused) = preview(&args).await?;
    let blocked = preview.clusters.iter().filter(|cluster| cluster.is_blocked()).map(text::title).collect();
    let plan = Plan { format: FORMAT, changes: preview.has_changes(), refused, blocked, preview };
    args.report.print(text::render(&plan.preview, &plan.refused), &plan)?;
    if !plan.refused.is_empty() || !plan.blocked.is_empty() {
        Ok(ExitCode::FAILURE)
    } else if plan.changes && args.detailed_exitcode {
        Ok(WOULD_CHANGE.into())
    } else {
        Ok(ExitCode::SUCCESS)
    }
}

async fn preview(args: &Args) -> Result<(Preview, Vec<Problem>)> {
    let documents = match apply::read(&args.files)? {
        Ok(documents) => documents,
        Err(problems) => return Ok((Preview::default(), problems.into())),
    };
    let choice = args.connection.choose(Purpose::Manifests).await?.announced(output::note);
    // Only on the local plane does `up` make the node images, and so refuse a version that has none.
    let needing_images =
        if matches!(choice, Choice::Local { .. }) { docker::as_stored(&documents) } else { Vec::new() };
    if let Err(problems) = Needs::of(&needing_images) {
        return Ok((Preview::default(), problems.into()));
    }
    let management = choice.connect().await?;
    let applier = args.field_manager.as_deref().map_or(Applier::AsBefore, Applier::FieldManager);
    let namespace = args.connection.namespace.as_deref();
    let (batch, refused) =
        Batch::dry_run(&management, &documents, namespace, |body, _| Some(body), applier).await?;
    if let Err(problems) = Needs::of_applied_templates(&needing_images, &management).await? {
        return Ok((Preview::default(), [refused, problems.into()].concat()));
    }
    let preview =
        keelwright_preview::preview(management.server.clone(), batch.into_edits(), Timestamp::now()).await?;
    Ok((preview, refused))
}
