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
use crate::journal::{Journal, Lists, Phase, Role};
use crate::plan::barrier;
use crate::plan::fitness::{self, Placement};
use crate::plan::selection::{self, Selection};
use crate::session::together;
use crate::side::{Side, remove_in_waves};
use crate::{Error, Id, Outcome, Report, Session, Subject, arrival, hold};

const SOURCE: &str = "the source";
const TARGET: &str = "the target";
/// How often the source may turn out to have changed while it was copied.
const MOST_ROUNDS: usize = 5;
/// Controllers take their Leases a moment after their webhooks have begun to answer.
const LOOKS_FOR_PROVIDERS: usize = 4;

pub struct Move<'a> {
    pub source: &'a dyn Server,
    pub subject: Subject,
    pub session: &'a Session,
}

/// What one look at the source shows.
struct Look {
    selection: Selection,
    /// Everything that has this move's hold, selected or not.
    held: BTreeSet<Id>,
}

impl Look {
    /// What the clean-up needs.
    fn into_lists(self, placement: Placement, warnings: Vec<String>) -> Lists {
        let Self { selection, held } = self;
        let graph = &selection.cargo.graph;
        let moving = graph.nodes().filter(|node| !selection.cargo.shared.contains(&graph[*node].id));
        let is_staying = |id: &Id| graph.find(id).is_none() || selection.cargo.shared.contains(id);
        Lists {
            moved: graph.ids_in_waves(&moving.collect()),
            held: held.into_iter().filter(is_staying).collect(),
            bereaved: selection.bereaved.clone(),
            report: report(selection, placement, warnings),
            ..Lists::default()
        }
    }
}

impl Move<'_> {
    /// Carries out the move, or whatever an earlier run has left of it.
    pub async fn run(&self, target: &dyn Server) -> Result<Report> {
        Ok(self.session.sign(self.session.persist(|| self.attempt(target)).await?))
    }

    /// Runs every check and writes nothing. Without a target, only the source is checked.
    pub async fn dry_run(&self, target: Option<&dyn Server>) -> Result<Report> {
        let rehearse = || async move {
            let (source, target) = self.open(target).await?;
            let mut report = self.check(&source, target.as_ref()).await?;
            if target.is_none() {
                report.warnings.push("no target was given, so none was checked".into());
            }
            Ok(report)
        };
        Ok(self.session.sign(self.session.persist(rehearse).await?))
    }

    /// Undoes an uncommitted move. Without the target, its copies stay there, paused, until an abort with it.
    pub async fn abort(&self, target: Option<&dyn Server>) -> Result<Report> {
        Ok(self.session.sign(self.session.persist(|| self.undo(target)).await?))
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
        let role = Role::Source { target: target.identity.clone(), subject: self.subject.clone() };
        let mut outbound = match Journal::read(source).await? {
            Some(mut journal) if journal.entry.role == role && journal.entry.phase != Phase::Aborting => {
                journal.take_over().await?;
                journal
            }
            Some(other) => return Err(other.is_in_the_way()),
            None => {
                let report = self.check(source, Some(target)).await?;
                if report.outcome == Outcome::NothingToDo {
                    return Ok(report);
                }
                if self.session.has_led() {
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
            (Some(other), _) => return Err(other.is_in_the_way()),
            (None, Phase::Copying) => {
                Journal::begin(target, &outbound.entry.id, Role::Target { source: source.identity.clone() })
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
        warnings.extend(arrival::activate(target, inbound).await?);
        finish(outbound, warnings).await
    }

    async fn look(&self, source: &Side<'_>, bystanders: &[Object], transfer: &str) -> Result<Look> {
        let objects = source.survey(Some(&self.subject.namespace), None).await?;
        let held = objects.iter().filter(|object| hold::is_held_by(object, transfer)).map(Id::of).collect();
        let graph = Graph::new(objects.into_iter().chain(bystanders.iter().cloned()));
        let mut selection = selection::for_move(&graph, &source.catalog, &self.subject);
        Error::unless_empty(std::mem::take(&mut selection.obstacles))?;
        Ok(Look { selection, held })
    }

    async fn check(&self, source: &Side<'_>, target: Option<&Side<'_>>) -> Result<Report> {
        self.session.step("Checking", 0);
        for side in [source].into_iter().chain(target) {
            if let Some(journal) = Journal::read(side).await? {
                return Err(journal.is_in_the_way());
            }
        }
        let (bystanders, mut warnings) = source.bystanders(&self.subject.namespace).await?;
        let Look { selection, .. } = self.look(source, &bystanders, "").await?;
        if selection.moving().next().is_none() {
            return self.nothing_to_move(target).await;
        }
        let mut placement = Placement::default();
        if let Some(target) = target {
            (placement, _) = arrival::check(target, &selection.cargo, &BTreeSet::new()).await?;
            check_providers(source, target, &selection).await?;
        }
        let objections =
            selection.cargo.graph.vertices().filter_map(|vertex| barrier::objection(&vertex.object));
        warnings.extend(objections.map(|objection| format!("the move will wait while {objection}")));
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

    /// Copies until a look at the source shows nothing new, and returns what the clean-up needs.
    async fn copy(
        &self,
        source: &Side<'_>,
        target: &Side<'_>,
        outbound: &Journal<'_>,
        inbound: &mut Journal<'_>,
    ) -> Result<Lists> {
        let (bystanders, warnings) = source.bystanders(&self.subject.namespace).await?;
        self.session.step("Pausing the source", 0);
        let mut copied = self.standstill(source, &bystanders, outbound).await?.selection;
        for _ in 0..MOST_ROUNDS {
            let placement = arrival::fill(target, inbound, &copied.cargo, Some(outbound)).await?;
            let copied_at = source.revision().await?.0.parse().ok();
            let look = self.standstill(source, &bystanders, outbound).await?;
            if barrier::is_unchanged(&copied.cargo, &look.selection.cargo) {
                return Ok(Lists { copied_at, ..look.into_lists(placement, warnings) });
            }
            copied = look.selection;
        }
        Err(Error::refused(
            "something keeps changing the source's objects although they are paused; stop it first",
        ))
    }

    /// Pauses what moves, and returns a look that was taken after its controllers had said so.
    async fn standstill(
        &self,
        source: &Side<'_>,
        bystanders: &[Object],
        outbound: &Journal<'_>,
    ) -> Result<Look> {
        let transfer = &outbound.entry.id;
        let mut wait = self.session.wait();
        loop {
            let look = self.look(source, bystanders, transfer).await?;
            // Had another run committed meanwhile, this look could show a source that is half cleaned up.
            outbound.confirm().await?;
            let is_loose = |object: &Object| !hold::is_held_by(object, transfer) || !hold::is_paused(object);
            let loose = Vec::from_iter(
                look.selection.moving().filter(|vertex| vertex.needs_hold() && is_loose(&vertex.object)),
            );
            let outdated = barrier::outdated_reports(&look.selection);
            if !loose.is_empty() && !outdated.is_empty() {
                wait.on(outdated).await?;
                continue;
            }
            together(
                loose.iter().map(|vertex| source.edit(&vertex.id, |object| hold::place(object, transfer))),
            )
            .await?;
            let awaited = if outbound.entry.forgets() { barrier::unheard } else { barrier::blockers };
            let mut blockers = awaited(&look.selection);
            blockers.extend(loose.iter().map(|vertex| format!("{} was not paused yet", vertex.id)));
            if blockers.is_empty() {
                return Ok(look);
            }
            wait.on(blockers).await?;
        }
    }

    async fn undo(&self, target: Option<&dyn Server>) -> Result<Report> {
        let (source, target) = &self.open(target).await?;
        let mut report =
            Report::of(if self.session.has_led() { Outcome::Aborted } else { Outcome::NothingToDo });
        if let Some(mut outbound) = Journal::read(source).await? {
            let subject = match (&outbound.entry.role, outbound.entry.phase) {
                (Role::Source { target: peer, subject }, Phase::Copying | Phase::Aborting) => {
                    if target.as_ref().is_some_and(|target| target.identity != *peer) {
                        return Err(Error::refused(
                            "the unfinished move has another target; name that one, or none",
                        ));
                    }
                    subject.clone()
                }
                _ => return Err(outbound.is_in_the_way()),
            };
            // From this write on the copies can never become active, so the source need not wait for their removal.
            outbound.enter(Phase::Aborting).await?;
            let objects = source.survey(Some(&subject.namespace), None).await?;
            let held = objects.iter().filter(|object| hold::is_held_by(object, &outbound.entry.id));
            source.release(&Vec::from_iter(held.map(Id::of)), &outbound.entry.id).await?;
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
        let role = Role::Target { source: source.identity.clone() };
        match Journal::read(target).await?.filter(|inbound| inbound.entry.role == role) {
            Some(inbound) if inbound.entry.phase == Phase::Committed => Err(inbound.is_in_the_way()),
            Some(inbound) => arrival::discard(target, inbound).await.map(|()| Report::of(Outcome::Aborted)),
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
    let (here, mut looks) = (source.providers().await?, 1);
    loop {
        let missing =
            fitness::missing_providers(&selection.cargo, &source.catalog, &here, &target.providers().await?);
        if missing.is_empty() || looks == LOOKS_FOR_PROVIDERS {
            return Error::unless_empty(missing);
        }
        looks += 1;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Without what has moved, which the journal lists anyway.
fn report(selection: Selection, placement: Placement, mut warnings: Vec<String>) -> Report {
    warnings.extend(placement.warnings);
    Report {
        copied: selection.cargo.shared.into_iter().collect(),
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
    let (source, lists) = (outbound.side, &outbound.lists);
    let moved: BTreeSet<_> = lists.moved.iter().flatten().collect();
    let detachments = lists.bereaved.iter().map(|id| {
        source.edit(id, |object| {
            let has_moved =
                |owner: &_| Id::of_owner(owner, &id.namespace).iter().any(|owner| moved.contains(owner));
            object
                .metadata
                .owner_references
                .iter_mut()
                .for_each(|owners| owners.retain(|owner| !has_moved(owner)));
        })
    });
    together(detachments).await?;
    remove_in_waves(
        &lists.moved,
        source.session.step("Cleaning up the source", moved.len()),
        outbound,
        remove,
    )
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
