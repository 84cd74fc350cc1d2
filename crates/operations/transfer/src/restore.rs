//! A restore: the target's half of a move, fed from a backup.

use std::collections::BTreeSet;

use keelwright_api::cluster::Cluster;
use keelwright_client::Server;

use crate::error::Result;
use crate::journal::{Journal, Phase, Role};
use crate::plan::Cargo;
use crate::plan::fitness::Placement;
use crate::side::Side;
use crate::{Backup, Error, Outcome, Report, Session, arrival};

const TARGET: &str = "the management cluster";

pub struct Restore<'a> {
    pub target: &'a dyn Server,
    pub session: &'a Session,
}

impl Restore<'_> {
    /// Brings back what the target lacks, or finishes an earlier run with the same backup.
    pub async fn run(&self, backup: Backup) -> Result<Report> {
        let (id, cargo) = (backup.digest(), backup.into_cargo());
        Ok(self.session.sign(self.session.persist(|| self.attempt(&id, &cargo)).await?))
    }

    /// Runs every check and writes nothing.
    pub async fn dry_run(&self, backup: Backup) -> Result<Report> {
        let cargo = &backup.into_cargo();
        let rehearse = || async move {
            let target = &Side::open(TARGET, self.target, self.session).await?;
            match Journal::read(target).await? {
                Some(journal) => Err(journal.is_in_the_way()),
                None => self.check(target, cargo).await,
            }
        };
        Ok(self.session.sign(self.session.persist(rehearse).await?))
    }

    /// Removes what an uncommitted restore has made.
    pub async fn abort(&self) -> Result<Report> {
        let undo = || async move {
            let target = &Side::open(TARGET, self.target, self.session).await?;
            match Journal::read(target).await? {
                Some(journal)
                    if journal.entry.role == Role::Restore && journal.entry.phase != Phase::Committed =>
                {
                    arrival::discard(target, journal).await.map(|()| Outcome::Aborted)
                }
                Some(other) => Err(other.is_in_the_way()),
                None => Ok(if self.session.has_led() { Outcome::Aborted } else { Outcome::NothingToDo }),
            }
        };
        Ok(self.session.sign(Report::of(self.session.persist(undo).await?)))
    }

    async fn check(&self, target: &Side<'_>, cargo: &Cargo) -> Result<Report> {
        self.session.step("Checking", 0);
        let (placement, _) = arrival::check(target, cargo, &BTreeSet::new()).await?;
        let outcome = if placement.to_make.is_empty() { Outcome::NothingToDo } else { Outcome::DryRun };
        let copied = placement.to_make.iter().map(|node| cargo.graph[*node].id.clone()).collect();
        Ok(Report { outcome, copied, ..report(cargo, placement) })
    }

    async fn attempt(&self, id: &str, cargo: &Cargo) -> Result<Report> {
        let target = &Side::open(TARGET, self.target, self.session).await?;
        let mut journal = match Journal::read(target).await? {
            Some(mut journal) if journal.entry.id == id && journal.entry.phase != Phase::Aborting => {
                journal.take_over().await?;
                journal
            }
            Some(other) => return Err(other.is_in_the_way()),
            None => {
                let report = self.check(target, cargo).await?;
                if report.outcome == Outcome::NothingToDo {
                    return Ok(report);
                }
                if self.session.has_led() {
                    return Err(Error::Superseded);
                }
                Journal::begin(target, id, Role::Restore).await?
            }
        };
        if journal.entry.phase == Phase::Copying {
            journal.lists.report = report(cargo, arrival::fill(target, &mut journal, cargo, None).await?);
            journal.enter(Phase::Committed).await?;
        }
        let mut report = journal.lists.report.clone();
        report.copied = journal.lists.made.iter().cloned().collect();
        report.warnings.extend(arrival::activate(target, journal).await?);
        Ok(report)
    }
}

fn report(cargo: &Cargo, placement: Placement) -> Report {
    let Placement { to_make, already_there, outdated, mut warnings, .. } = placement;
    let restored = || to_make.iter().map(|node| &cargo.graph[*node]);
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
