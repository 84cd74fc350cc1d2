//! The source's half of a move alone, for Clusters that another management cluster has taken over already.

use keelwright_api::cluster::Cluster;
use keelwright_engine::manager::Superseded;

use super::{Move, SOURCE, clean_up, finish, report};
use crate::error::Result;
use crate::journal::Journal;
use crate::journal_format::{JournalRole, Phase};
use crate::plan::preflight::Placement;
use crate::plan::selection::Selection;
use crate::side::Side;
use crate::{Error, Outcome, Report};

impl Move<'_> {
    /// Deletes the objects of superseded Clusters, but not their machines or other resources.
    pub async fn forget(&self, is_dry_run: bool) -> Result<Report> {
        Ok(self.session.with_request_count(self.session.retry(|| self.attempt_to_forget(is_dry_run)).await?))
    }

    async fn attempt_to_forget(&self, is_dry_run: bool) -> Result<Report> {
        let source = &Side::open(SOURCE, self.source, self.session).await?;
        let role = JournalRole::Source { target: String::new(), subject: self.subject.clone() };
        let mut journal = match Journal::read(source).await? {
            Some(mut journal)
                if journal.entry.role == role && journal.entry.phase != Phase::Aborting && !is_dry_run =>
            {
                journal.take_over().await?;
                journal
            }
            Some(other) => return Err(other.blocking_error()),
            None => {
                self.session.step("Checking", 0);
                let (unmoved_objects, warnings) = source.unmoved_objects(&self.subject.namespace).await?;
                let selection = self.read_source(source, &unmoved_objects, "").await?.selection;
                if count_superseded(&selection)? == 0 {
                    return Ok(Report::of(Outcome::NothingToDo));
                }
                if is_dry_run {
                    let moved = selection.moving().map(|vertex| vertex.id.clone()).collect();
                    let rest = report(selection, Placement::default(), warnings);
                    return Ok(Report { outcome: Outcome::DryRun, moved, ..rest });
                }
                if self.session.has_written_journal() {
                    return Err(Error::Superseded);
                }
                Journal::begin(source, &self.session.runner, role).await?
            }
        };
        if journal.entry.phase == Phase::Copying {
            let (unmoved_objects, warnings) = source.unmoved_objects(&self.subject.namespace).await?;
            self.session.step("Pausing the source", 0);
            let view = self.pause_source(source, &unmoved_objects, &journal).await?;
            // One may have been taken back or created since the check. Now that they are held, none can be.
            count_superseded(&view.selection)?;
            journal.lists = view.into_lists(Placement::default(), warnings);
            journal.enter(Phase::Committed).await?;
        }
        if journal.entry.phase == Phase::Committed {
            clean_up(&journal, |id| source.remove(id)).await?;
            journal.enter(Phase::CleanedUp).await?;
        }
        finish(journal, Vec::new()).await
    }
}

/// Fails if any other Cluster would go, whose objects may be the only ones there are.
fn count_superseded(selection: &Selection) -> Result<usize> {
    let clusters = selection.moving().filter(|vertex| vertex.object.resource.is::<Cluster>());
    let (superseded, ours): (Vec<_>, Vec<_>) =
        clusters.partition(|vertex| Superseded::of(&vertex.object).is_some());
    let refusals =
        ours.iter().map(|vertex| format!("no other management cluster has taken {} over", vertex.id));
    Error::unless_empty(refusals.collect()).map(|()| superseded.len())
}
