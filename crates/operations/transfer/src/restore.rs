//! A restore: the target's half of a move, fed from a backup.

use std::collections::BTreeSet;

use keelwright_api::cluster::Cluster;
use keelwright_client::Server;

use crate::error::Result;
use crate::journal::Journal;
use crate::journal_format::{JournalRole, Phase};
use crate::plan::ObjectsToCopy;
use crate::plan::preflight::Placement;
use crate::side::Side;
use crate::{Backup, Error, Outcome, Report, Session, receive};

const TARGET: &str = "the management cluster";

pub struct Restore<'a> {
    pub target: &'a dyn Server,
    pub session: &'a Session,
}

impl Restore<'_> {
    /// Brings back what the target lacks, or finishes an earlier run with the same backup.
    pub async fn run(&self, backup: Backup) -> Result<Report> {
        let id = backup.digest();
        let to_copy = backup.into_objects_to_copy();
        Ok(self.session.with_request_count(self.session.retry(|| self.attempt(&id, &to_copy)).await?))
    }

    /// Runs every check and writes nothing.
    pub async fn dry_run(&self, backup: Backup) -> Result<Report> {
        let to_copy = &backup.into_objects_to_copy();
        let check = || async move {
            let target = &Side::open(TARGET, self.target, self.session).await?;
            match Journal::read(target).await? {
                Some(journal) => Err(journal.blocking_error()),
                None => self.check(target, to_copy).await,
            }
        };
        Ok(self.session.with_request_count(self.session.retry(check).await?))
    }

    /// Removes what an uncommitted restore has made.
    pub async fn abort(&self) -> Result<Report> {
        let undo = || async move {
            let target = &Side::open(TARGET, self.target, self.session).await?;
            match Journal::read(target).await? {
                Some(journal)
                    if journal.entry.role == JournalRole::Restore
                        && journal.entry.phase != Phase::Committed =>
                {
                    receive::discard(target, journal).await.map(|()| Outcome::Aborted)
                }
                Some(other) => Err(other.blocking_error()),
                None => Ok(if self.session.has_written_journal() {
                    Outcome::Aborted
                } else {
                    Outcome::NothingToDo
                }),
            }
        };
        Ok(self.session.with_request_count(Report::of(self.session.retry(undo).await?)))
    }

    async fn check(&self, target: &Side<'_>, to_copy: &ObjectsToCopy) -> Result<Report> {
        self.session.step("Checking", 0);
        let (placement, _) = receive::check(target, to_copy, &BTreeSet::new()).await?;
        let outcome = if placement.to_make.is_empty() { Outcome::NothingToDo } else { Outcome::DryRun };
        let copied = placement.to_make.iter().map(|position| to_copy.graph[*position].id.clone()).collect();
        Ok(Report { outcome, copied, ..report(to_copy, placement) })
    }

    async fn attempt(&self, id: &str, to_copy: &ObjectsToCopy) -> Result<Report> {
        let target = &Side::open(TARGET, self.target, self.session).await?;
        let mut journal = match Journal::read(target).await? {
            Some(mut journal) if journal.entry.id == id && journal.entry.phase != Phase::Aborting => {
                journal.take_over().await?;
                journal
            }
            Some(other) => return Err(other.blocking_error()),
            None => {
                let report = self.check(target, to_copy).await?;
                if report.outcome == Outcome::NothingToDo {
                    return Ok(report);
                }
                if self.session.has_written_journal() {
                    return Err(Error::Superseded);
                }
                Journal::begin(target, id, JournalRole::Restore).await?
            }
        };
        if journal.entry.phase == Phase::Copying {
            journal.lists.report =
                report(to_copy, receive::copy_and_verify(target, &mut journal, to_copy, None).await?);
            journal.enter(Phase::Committed).await?;
        }
        let mut report = journal.lists.report.clone();
        report.copied = journal.lists.made.iter().cloned().collect();
        report.warnings.extend(receive::activate(target, journal).await?);
        Ok(report)
    }
}

fn report(to_copy: &ObjectsToCopy, placement: Placement) -> Report {
    let Placement { to_make, already_there, outdated, mut warnings, .. } = placement;
    let restored = || to_make.iter().map(|position| &to_copy.graph[*position]);
    if restored().any(|vertex| vertex.object.resource.is::<Cluster>()) {
        warnings.push(
            "a restore cannot know what has happened since the backup. Later edits are undone, a machine that was \
             made since runs on without a Machine, and a Machine that was deleted since is back without its host. \
             Run `keelwright doctor` to find both"
                .into(),
        );
    }
    if restored().any(|vertex| vertex.is_pool) {
        warnings.push(
            "a pool does not know which addresses were given out since the backup. Exclude from it any that \
             something other than a Node has"
                .into(),
        );
    }
    Report { already_there, left_behind: outdated, warnings, ..Report::default() }
}
