//! The source's half of a move alone, for Clusters that are to run on without this management cluster.

use keelwright_api::cluster::Cluster;
use keelwright_api::hosts::HostCluster;
use keelwright_engine::manager::Superseded;
use keelwright_object::{ApiObject, Resource};

use super::{Move, SOURCE, clean_up, finish, report};
use crate::error::Result;
use crate::graph::Vertex;
use crate::journal::Journal;
use crate::journal_format::{JournalRole, Phase};
use crate::plan::preflight::Placement;
use crate::plan::selection::Selection;
use crate::side::Side;
use crate::{Error, Outcome, Report};

impl Move<'_> {
    /// Deletes the objects of superseded Clusters, but not their machines or other resources.
    pub async fn forget(&self, is_dry_run: bool) -> Result<Report> {
        self.drop_objects(is_dry_run, unless_superseded).await
    }

    /// The same for a cluster on Hosts, which needs no manager to keep running.
    pub async fn release(&self, is_dry_run: bool) -> Result<Report> {
        self.drop_objects(is_dry_run, unless_on_hosts).await
    }

    async fn drop_objects(&self, is_dry_run: bool, objection: Objection) -> Result<Report> {
        let report = self.session.retry(|| self.attempt_to_drop(is_dry_run, objection)).await?;
        Ok(self.session.with_request_count(report))
    }

    async fn attempt_to_drop(&self, is_dry_run: bool, objection: Objection) -> Result<Report> {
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
                if count_clusters(&selection, objection)? == 0 {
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
            count_clusters(&view.selection, objection)?;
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

/// Why a Cluster's objects must stay.
type Objection = fn(&Vertex) -> Option<String>;

/// Its objects may be the only ones there are.
fn unless_superseded(cluster: &Vertex) -> Option<String> {
    let is_ours = Superseded::of(&cluster.object).is_none();
    is_ours.then(|| format!("no other management cluster has taken {} over", cluster.id))
}

/// Nothing could find another provider's servers and addresses again.
fn unless_on_hosts(cluster: &Vertex) -> Option<String> {
    if cluster.object.body["spec"]["infrastructureRef"]["kind"] != *Resource::of::<HostCluster>().kind {
        return Some(format!(
            "{} does not run on Hosts, and its infrastructure would be left without an owner",
            cluster.id
        ));
    }
    cluster.object.is_deleting().then(|| format!("{} is being deleted", cluster.id))
}

fn count_clusters(selection: &Selection, objection: Objection) -> Result<usize> {
    let clusters: Vec<_> =
        selection.moving().filter(|vertex| vertex.object.resource.is::<Cluster>()).collect();
    Error::unless_empty(clusters.iter().copied().filter_map(objection).collect()).map(|()| clusters.len())
}
