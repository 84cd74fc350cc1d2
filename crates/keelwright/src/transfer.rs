//! What `move`, `backup` and `restore` share: their progress, their report and their advice after a failure.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use keelwright_api::duration;
use keelwright_transfer::{Error, Id, Outcome, Progress, Report, Session};

use crate::{output, progress};

const REMEDY: &str = "Repeat the command to continue, or add --abort to undo it if it is not committed yet";
/// Where there is no terminal, a step reports after this many parts.
const PARTS_PER_LINE: usize = 500;

/// The flags of the commands that are transactions.
#[derive(clap::Args)]
pub(crate) struct Transaction {
    /// Run every check, and write nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Undo an unfinished run that is not committed yet
    #[arg(long, conflicts_with = "dry_run")]
    pub(crate) abort: bool,
    /// How long to wait for controllers to pause, and for block-move annotations to go
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    pub(crate) timeout: Duration,
    #[command(flatten)]
    pub(crate) report: output::Report,
}

impl Transaction {
    /// Runs `work` and prints its report. `verbs` name the command, as in `("move", "Moved")`.
    pub(crate) async fn run_and_report(
        &self,
        verbs: (&str, &str),
        session: &Session,
        work: impl Future<Output = Result<Report, Error>>,
    ) -> Result<()> {
        let advised = async {
            work.await.map_err(|error| match error {
                Error::Superseded => error.into(),
                _ if session.has_written_journal() => anyhow!("{error}\n{REMEDY}"),
                _ => error.into(),
            })
        };
        let report = progress::interruptible(REMEDY, advised).await?;
        self.report.print(describe(&report, verbs), &report)
    }
}

/// A session that shows its progress on stderr.
pub(crate) fn session(timeout: Duration) -> Result<Session> {
    let style =
        ProgressStyle::with_template("{bar:40} {pos}/{len}").unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = std::sync::Mutex::new(None::<ProgressBar>);
    let start = Instant::now();
    Ok(Session::new(timeout, move |progress| {
        let say = |text: &str| output::note(format_args!("[{:>3}s] {text}", start.elapsed().as_secs()));
        let (name, done, total) = match progress {
            Progress::Step { name, done, total } => (name, done, total),
            Progress::Note(text) => return say(text),
        };
        let Ok(mut bar) = bar.lock() else { return };
        if done == 0 {
            say(name);
            let new = || {
                ProgressBar::new(total as u64).with_style(style.clone()).with_finish(ProgressFinish::AndClear)
            };
            *bar = (total > 0).then(|| keelwright_downloads::bars().add(new()));
        } else if done == total {
            *bar = None;
        } else if keelwright_downloads::bars().is_hidden() && done % PARTS_PER_LINE == 0 {
            say(&format!("{name}: {done} of {total}"));
        }
        if let Some(bar) = &*bar {
            bar.set_position(done as u64);
        }
    })?)
}

/// Such as "7 objects: 1 Cluster, 6 Machine".
pub(crate) fn count_by_kind(ids: &[Id]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for id in ids {
        *counts.entry(&id.kind).or_default() += 1;
    }
    let kinds: Vec<_> = counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    match ids {
        [] => "no objects".into(),
        [only] => only.to_string(),
        _ => format!("{} objects: {}", ids.len(), kinds.join(", ")),
    }
}

fn describe(report: &Report, (verb, done): (&str, &str)) -> String {
    let (carried, shared) =
        if report.moved.is_empty() { (&report.copied, &[][..]) } else { (&report.moved, &report.copied[..]) };
    let mut text = match report.outcome {
        Outcome::Done => format!("{done} {}", count_by_kind(carried)),
        Outcome::DryRun => format!("Would {verb} {}", count_by_kind(carried)),
        Outcome::NothingToDo => "Nothing to do".into(),
        Outcome::Aborted => format!("The {verb} is undone"),
    };
    if !report.already_there.is_empty() {
        let _ = write!(text, "\nAlready there, and kept: {}", count_by_kind(&report.already_there));
    }
    let mut section = |title: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            let _ = write!(text, "\n{title}:\n  {}", lines.join("\n  "));
        }
    };
    section("Shared, so on both sides", shared.iter().map(Id::to_string).collect());
    section(
        "Left behind",
        report.left_behind.iter().map(|left| format!("{}: {}", left.object, left.reason)).collect(),
    );
    section("Warnings", report.warnings.clone());
    text
}
