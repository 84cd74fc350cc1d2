//! A move: check, pause, copy, verify, commit, clean up, resume.

mod forget;
mod late_edits;

use std::collections::BTreeSet;
use std::time::Duration;

use keelwright_api::cluster::Cluster;
use keelwright_client::Server;
use keelwright_object::{Object, Resource};

use crate::error::Result;
use crate::graph::Graph;
use crate::journal::Journal;
use crate::journal_format::{JournalRole, Lists, Phase};
use crate::plan::pausing;
use crate::plan::preflight::{self, Placement};
use crate::plan::selection::{self, Selection};
use crate::session::concurrently;
use crate::side::Side;
use crate::{Error, Id, Outcome, Report, Session, Subject, hold, receive};

const SOURCE: &str = "the source";
const TARGET: &str = "the target";
/// How often the source may turn out to have changed while it was copied.
const MOST_ROUNDS: usize = 5;
/// Controllers take their Leases a moment after their webhooks have begun to answer.
const PROVIDER_CHECKS: usize = 4;

pub struct Move<'a> {
    pub source: &'a dyn Server,
    pub subject: Subject,
    pub session: &'a Session,
}

/// What one read of the source shows.
struct SourceView {
    selection: Selection,
    /// Everything that has this move's hold, selected or not.
    held: BTreeSet<Id>,
}

impl SourceView {
    /// What the clean-up needs.
    fn into_lists(self, placement: Placement, warnings: Vec<String>) -> Lists {
        let Self { selection, held } = self;
        let graph = &selection.to_copy.graph;
        let moving =
            graph.positions().filter(|position| !selection.to_copy.shared.contains(&graph[*position].id));
        let is_staying = |id: &Id| graph.find(id).is_none() || selection.to_copy.shared.contains(id);
        Lists {
            moved: graph.ids_in_waves(&moving.collect()),
            held: held.into_iter().filter(is_staying).collect(),
            orphaned: selection.orphaned.clone(),
            report: report(selection, placement, warnings),
            ..Lists::default()
        }
    }
}

impl Move<'_> {
    /// Carries out the move, or whatever an earlier run has left of it.
    pub async fn run(&self, target: &dyn Server) -> Result<Report> {
        Ok(self.session.with_request_count(self.session.retry(|| self.attempt(target)).await?))
    }

    /// Runs every check and writes nothing. Without a target, only the source is checked.
    pub async fn dry_run(&self, target: Option<&dyn Server>) -> Result<Report> {
        let check = || async move {
            let (source, target) = self.open(target).await?;
            let mut report = self.check(&source, target.as_ref()).await?;
            if target.is_none() {
                report.warnings.push("no target was given, so none was checked".into());
            }
            Ok(report)
        };
        Ok(self.session.with_request_count(self.session.retry(check).await?))
    }

    /// Undoes an uncommitted move. Without the target, its copies stay there, paused, until an abort with it.
    pub async fn abort(&self, target: Option<&dyn Server>) -> Result<Report> {
        Ok(self.session.with_request_count(self.session.retry(|| self.undo(target)).await?))
    }

    async fn open<'s>(&'s self, target: Option<&'s dyn Server>) -> Result<(Side<'s>, Option<Side<'s>>)> {
        let source = Side::open(SOURCE, self.source, self.session).await?;
        let Some(target) = target else { return Ok((source, None)) };
        let target = open_target(&source, target).await?;
        Ok((source, Some(target)))
    }

    async fn attempt(&self, target: &dyn Server) -> Result<Report> {
        let source = &Side::open(SOURCE, self.source, self.session).await?;
        let target = &open_target(source, target).await?;
        let role = JournalRole::Source { target: target.identity.clone(), subject: self.subject.clone() };
        let mut outbound = match Journal::read(source).await? {
            Some(mut journal) if journal.entry.role == role && journal.entry.phase != Phase::Aborting => {
                journal.take_over().await?;
                journal
            }
            Some(other) => return Err(other.blocking_error()),
            None => {
                let report = self.check(source, Some(target)).await?;
                if report.outcome == Outcome::NothingToDo {
                    return Ok(report);
                }
                if self.session.has_written_journal() {
                    return Err(Error::Superseded);
                }
                Journal::begin(source, &self.session.runner, role).await?
            }
        };
        let mut inbound = match (Journal::read(target).await?, outbound.entry.phase) {
            (Some(journal), _)
                if journal.entry.id == outbound.entry.id && journal.entry.phase != Phase::Aborting =>
            {
                journal
            }
            (_, Phase::CleanedUp) => return finish(outbound, Vec::new()).await,
            (Some(other), _) => return Err(other.blocking_error()),
            (None, Phase::Copying) => {
                Journal::begin(
                    target,
                    &outbound.entry.id,
                    JournalRole::Target { source: source.identity.clone() },
                )
                .await?
            }
            (None, _) => {
                return Err(Error::refused(
                    "the move is committed, but the target's journal is gone, so nothing more is deleted from the source",
                ));
            }
        };
        if outbound.entry.phase == Phase::Copying {
            outbound.lists = self.copy(source, target, &outbound, &mut inbound).await?;
            self.session.step("Committing", 0);
            outbound.enter(Phase::Committed).await?;
        }
        inbound.enter(Phase::Committed).await?;
        let mut warnings = Vec::new();
        if outbound.entry.phase == Phase::Committed {
            let originals = late_edits::Originals::read(&outbound, target).await?;
            warnings = originals.carry_edits().await?;
            warnings.extend(clean_up(&outbound, |id| originals.remove(id)).await?.into_iter().flatten());
            outbound.enter(Phase::CleanedUp).await?;
        }
        warnings.extend(receive::activate(target, inbound).await?);
        finish(outbound, warnings).await
    }

    async fn read_source(
        &self,
        source: &Side<'_>,
        unmoved_objects: &[Object],
        transfer: &str,
    ) -> Result<SourceView> {
        let objects = source.survey(Some(&self.subject.namespace), None).await?;
        let held = objects.iter().filter(|object| hold::is_held_by(object, transfer)).map(Id::of).collect();
        let graph = Graph::new(objects.into_iter().chain(unmoved_objects.iter().cloned()));
        let mut selection = selection::for_move(&graph, &source.catalog, &self.subject);
        Error::unless_empty(std::mem::take(&mut selection.obstacles))?;
        Ok(SourceView { selection, held })
    }

    async fn check(&self, source: &Side<'_>, target: Option<&Side<'_>>) -> Result<Report> {
        self.session.step("Checking", 0);
        for side in [source].into_iter().chain(target) {
            if let Some(journal) = Journal::read(side).await? {
                return Err(journal.blocking_error());
            }
        }
        let (unmoved_objects, mut warnings) = source.unmoved_objects(&self.subject.namespace).await?;
        let SourceView { selection, .. } = self.read_source(source, &unmoved_objects, "").await?;
        if selection.moving().next().is_none() {
            return self.nothing_to_move(target).await;
        }
        let mut placement = Placement::default();
        if let Some(target) = target {
            (placement, _) = receive::check(target, &selection.to_copy, &BTreeSet::new()).await?;
            check_providers(source, target, &selection).await?;
        }
        let obstacles =
            selection.to_copy.graph.vertices().filter_map(|vertex| pausing::obstacle(&vertex.object));
        warnings.extend(obstacles.map(|obstacle| format!("the move will wait while {obstacle}")));
        let moved = selection.moving().map(|vertex| vertex.id.clone()).collect();
        Ok(Report { outcome: Outcome::DryRun, moved, ..report(selection, placement, warnings) })
    }

    async fn nothing_to_move(&self, target: Option<&Side<'_>>) -> Result<Report> {
        if let Some(name) = &self.subject.cluster {
            let cluster = Id::new(&Resource::of::<Cluster>(), &self.subject.namespace, name);
            match target {
                Some(target) if target.find(&cluster).await?.is_some() => {}
                _ => return Err(Error::refused(format!("the source has no {cluster}"))),
            }
        }
        Ok(Report::of(Outcome::NothingToDo))
    }

    /// Copies until a read of the source shows nothing new, and returns what the clean-up needs.
    async fn copy(
        &self,
        source: &Side<'_>,
        target: &Side<'_>,
        outbound: &Journal<'_>,
        inbound: &mut Journal<'_>,
    ) -> Result<Lists> {
        let (unmoved_objects, warnings) = source.unmoved_objects(&self.subject.namespace).await?;
        self.session.step("Pausing the source", 0);
        let mut copied = self.pause_source(source, &unmoved_objects, outbound).await?.selection;
        for _ in 0..MOST_ROUNDS {
            let placement =
                receive::copy_and_verify(target, inbound, &copied.to_copy, Some(outbound)).await?;
            let copied_at = source.revision().await?.0.parse().ok();
            let view = self.pause_source(source, &unmoved_objects, outbound).await?;
            if pausing::is_unchanged(&copied.to_copy, &view.selection.to_copy) {
                return Ok(Lists { copied_at, ..view.into_lists(placement, warnings) });
            }
            copied = view.selection;
        }
        Err(Error::refused(
            "something keeps changing the source's objects although they are paused; stop it first",
        ))
    }

    /// Pauses what moves, and returns the source as read after its controllers have reported `Paused`.
    async fn pause_source(
        &self,
        source: &Side<'_>,
        unmoved_objects: &[Object],
        outbound: &Journal<'_>,
    ) -> Result<SourceView> {
        let transfer = &outbound.entry.id;
        let mut wait = self.session.wait();
        loop {
            let view = self.read_source(source, unmoved_objects, transfer).await?;
            // Had another run committed meanwhile, this read could show a source that is half cleaned up.
            outbound.confirm().await?;
            let lacks_hold =
                |object: &Object| !hold::is_held_by(object, transfer) || !hold::is_paused(object);
            let not_held: Vec<_> = view
                .selection
                .moving()
                .filter(|vertex| vertex.needs_hold() && lacks_hold(&vertex.object))
                .collect();
            let outdated = pausing::outdated_reports(&view.selection);
            if !not_held.is_empty() && !outdated.is_empty() {
                wait.on(outdated).await?;
                continue;
            }
            concurrently(
                not_held.iter().map(|vertex| source.edit(&vertex.id, |object| hold::place(object, transfer))),
            )
            .await?;
            let awaited = if outbound.entry.forgets() { pausing::not_yet_paused } else { pausing::blockers };
            let mut blockers = awaited(&view.selection);
            blockers.extend(not_held.iter().map(|vertex| format!("{} was not paused yet", vertex.id)));
            if blockers.is_empty() {
                return Ok(view);
            }
            if wait.is_overdue() {
                let silent = pausing::to_remind(&view.selection);
                concurrently(
                    silent.map(|vertex| source.edit(&vertex.id, |object| hold::remind(object, transfer))),
                )
                .await?;
            }
            wait.on(blockers).await?;
        }
    }

    async fn undo(&self, target: Option<&dyn Server>) -> Result<Report> {
        let (source, target) = &self.open(target).await?;
        let mut report = Report::of(if self.session.has_written_journal() {
            Outcome::Aborted
        } else {
            Outcome::NothingToDo
        });
        if let Some(mut outbound) = Journal::read(source).await? {
            let subject = match (&outbound.entry.role, outbound.entry.phase) {
                (JournalRole::Source { target: peer, subject }, Phase::Copying | Phase::Aborting) => {
                    if target.as_ref().is_some_and(|target| target.identity != *peer) {
                        return Err(Error::refused(
                            "the unfinished move has another target; name that one, or none",
                        ));
                    }
                    subject.clone()
                }
                _ => return Err(outbound.blocking_error()),
            };
            // From this write on the copies can never become active, so the source need not wait for their removal.
            outbound.enter(Phase::Aborting).await?;
            let objects = source.survey(Some(&subject.namespace), None).await?;
            let held = objects.iter().filter(|object| hold::is_held_by(object, &outbound.entry.id));
            source.release(&held.map(Id::of).collect::<Vec<_>>(), &outbound.entry.id).await?;
            let has_copies = !outbound.entry.forgets();
            outbound.close().await?;
            report.outcome = Outcome::Aborted;
            if target.is_none() && has_copies {
                report
                    .warnings
                    .push("any copies in the target stay there, paused, until an abort that names it".into());
            }
        }
        let Some(target) = target else { return Ok(report) };
        let role = JournalRole::Target { source: source.identity.clone() };
        match Journal::read(target).await?.filter(|inbound| inbound.entry.role == role) {
            Some(inbound) if inbound.entry.phase == Phase::Committed => Err(inbound.blocking_error()),
            Some(inbound) => receive::discard(target, inbound).await.map(|()| Report::of(Outcome::Aborted)),
            None => Ok(report),
        }
    }
}

async fn open_target<'a>(source: &Side<'a>, target: &'a dyn Server) -> Result<Side<'a>> {
    let target = Side::open(TARGET, target, source.session).await?;
    if source.identity == target.identity {
        return Err(Error::refused("the source and the target are the same cluster"));
    }
    Ok(target)
}

async fn check_providers(source: &Side<'_>, target: &Side<'_>, selection: &Selection) -> Result<()> {
    let here = source.providers().await?;
    let mut attempts = 1;
    loop {
        let missing = preflight::missing_providers(
            &selection.to_copy,
            &source.catalog,
            &here,
            &target.providers().await?,
        );
        if missing.is_empty() || attempts == PROVIDER_CHECKS {
            return Error::unless_empty(missing);
        }
        attempts += 1;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// The report without the moved objects, which the journal lists separately.
fn report(selection: Selection, placement: Placement, mut warnings: Vec<String>) -> Report {
    warnings.extend(placement.warnings);
    Report {
        copied: selection.to_copy.shared.into_iter().collect(),
        already_there: placement.already_there,
        left_behind: selection.left_behind,
        warnings,
        ..Report::default()
    }
}

async fn clean_up<'j, T, F: Future<Output = Result<T>>>(
    outbound: &'j Journal<'_>,
    remove: impl Fn(&'j Id) -> F,
) -> Result<Vec<T>> {
    let source = outbound.side;
    let lists = &outbound.lists;
    let moved: BTreeSet<_> = lists.moved.iter().flatten().collect();
    let updates = lists.orphaned.iter().map(|id| {
        source.edit(id, |object| {
            let has_moved =
                |owner: &_| Id::of_owner(owner, &id.namespace).iter().any(|owner| moved.contains(owner));
            if let Some(owners) = &mut object.metadata.owner_references {
                owners.retain(|owner| !has_moved(owner));
            }
        })
    });
    concurrently(updates).await?;
    outbound
        .remove_in_waves(&lists.moved, source.session.step("Cleaning up the source", moved.len()), remove)
        .await
}

async fn finish(mut outbound: Journal<'_>, warnings: Vec<String>) -> Result<Report> {
    let Lists { moved, held, mut report, .. } = std::mem::take(&mut outbound.lists);
    if !held.is_empty() {
        outbound.side.release(&held, &outbound.entry.id).await?;
    }
    outbound.close().await?;
    report.moved = moved.concat();
    report.moved.sort();
    report.warnings.extend(warnings);
    Ok(report)
}
