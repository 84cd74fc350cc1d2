//! Carries out a plan and reports on it.

mod report;
mod steps;

use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use keelwright_api::labels;
use keelwright_client::Part;
use keelwright_object::json::to_json;
use keelwright_object::{ApiObject, Kind, Object};

use self::report::{StatusWrite, planned_status};
use self::steps::{Progress, repair};
use super::gate::{self, ClusterLookup, Gate};
use super::{Memory, Outcome, loops};
use crate::shared::Shared;
use crate::{Controller, Effects, Error, Plan, Reason, Step, Verb, View, Wait, Write, adoption};

/// A reconcile that took steps is followed by another at once, so its status would be outdated as it is written.
/// The limit keeps an object that is always busy from never reporting.
const MOST_UNREPORTED_RECONCILES: u32 = 3;

const AGAIN_NOW: Outcome = Outcome::Done { again_in: Some(Duration::ZERO) };

/// Whether the restore barrier has cut a plan down to its adoptions.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Barrier {
    Open,
    AwaitingChildren,
}

/// Makes the writes of one reconcile.
pub(super) struct Applier<'a> {
    shared: &'a Shared,
    view: &'a View,
    effects: Effects,
    /// The reconcile's own object, as last seen or written.
    object: Object,
    memory: &'a mut Memory,
    /// Steps that were refused without ending the reconcile.
    refusals: Vec<Wait>,
    finalizer: Option<&'static str>,
    topology_finalizer: Option<&'static str>,
    gate: fn(&Object, &ClusterLookup) -> Gate,
    secondary_condition: Option<&'static str>,
    warnings: &'static [Reason],
    event_api_version: Option<&'static str>,
    status_write: StatusWrite,
    /// Until when an outage that the reconcile has met is kept out of every status.
    grace_ends: Option<Timestamp>,
}

impl<'a> Applier<'a> {
    pub(super) fn new<C: Controller>(
        shared: &'a Shared,
        view: &'a View,
        object: Object,
        memory: &'a mut Memory,
    ) -> Self {
        let effects = Effects::new(shared, view.workload_store());
        // An object that is being deleted gets no grace: it has no healthy status to protect.
        let grace_ends = view.grace_ends().filter(|end| shared.clock.now() < *end && !object.is_deleting());
        Self {
            shared,
            view,
            effects,
            object,
            memory,
            refusals: Vec::new(),
            finalizer: C::FINALIZER,
            topology_finalizer: C::TOPOLOGY_FINALIZER,
            gate: gate::of::<C>,
            secondary_condition: C::SECONDARY_CONDITION,
            warnings: C::WARNINGS,
            event_api_version: C::EVENT_API_VERSION,
            status_write: if C::HAS_STATUS && grace_ends.is_none() {
                StatusWrite::Immediate
            } else {
                StatusWrite::Skipped
            },
            grace_ends,
        }
    }

    pub(super) fn leave_alone(self) -> Outcome {
        self.memory.waiting = None;
        Outcome::Done { again_in: None }
    }

    /// Writes the engine's own conditions and nothing else.
    pub(super) async fn only_report(mut self, pause: Option<&str>, waits: &[Wait]) -> Result<Outcome, Error> {
        self.memory.loops.expire(&[], self.now());
        self.report_conditions(pause, waits).await?;
        Ok(self.done(None))
    }

    /// Writes the object itself, takes the steps, and then releases the finalizer or writes the status.
    pub(super) async fn apply<C: Controller>(
        mut self,
        controller: &C,
        stored: &C::Object,
        mut plan: Plan<C::Object, C::Action>,
    ) -> Result<Outcome, Error> {
        let barrier = self.prepare::<C>(stored, &mut plan);
        let (old, new) = (to_json(stored), to_json(&plan.object));
        let own = Write::replace(stored, &old, &new);
        let mut progress = match self.take_steps(controller, own, std::mem::take(&mut plan.steps)).await {
            Err(error) if self.memory.is_transient_conflict(&error) => return Err(error),
            Ok(_) if !self.refusals.is_empty() => Ok(Progress::Refused),
            progress => progress,
        };
        if !self.is_still_open().await? {
            return Ok(AGAIN_NOW);
        }

        if plan.releases
            && stored.is_deleting()
            && matches!(progress, Ok(Progress::NothingToDo | Progress::Made))
        {
            if self.release().await? {
                return Ok(AGAIN_NOW);
            }
            progress = Ok(Progress::Held);
        }
        if matches!(progress, Ok(Progress::Made)) && self.memory.unreported < MOST_UNREPORTED_RECONCILES {
            self.memory.unreported += 1;
            return Ok(AGAIN_NOW);
        }

        let mut waits = self.failures(progress.as_ref().err()).await;
        self.status_write = self.status_write_for(&plan, &waits, &old);
        waits.append(&mut plan.waits);
        let has_observed = barrier == Barrier::Open && self.secondary_condition.is_none();
        let status = planned_status::<C::Object>(new, has_observed);
        if !self.report(&old["status"], status, None, &waits).await? {
            // The loop breaker holds the planner's status, and the user must still learn why.
            self.report_conditions(None, &waits).await?;
        }

        Ok(match progress? {
            Progress::Made => AGAIN_NOW,
            Progress::Refused => Outcome::Failed,
            Progress::NothingToDo | Progress::Held => self.done(plan.recheck),
        })
    }

    /// Adds the engine's rules to a plan.
    fn prepare<C: Controller>(
        &mut self,
        stored: &C::Object,
        plan: &mut Plan<C::Object, C::Action>,
    ) -> Barrier {
        if self.grace_ends.is_some() {
            plan.steps.retain(|step| {
                !matches!(step, Step::Write(Write { verb: Verb::Patch(Part::Status, _), .. }))
            });
        }
        let came_from_elsewhere = adoption::came_from_elsewhere(&self.object, self.finalizer);
        let barrier = if plan.hold_for_restore(stored, came_from_elsewhere) {
            Barrier::AwaitingChildren
        } else {
            Barrier::Open
        };
        if self.secondary_condition.is_some() {
            plan.record_secondary_state();
        } else if barrier == Barrier::Open {
            self.add_state_and_finalizer(stored, plan);
        }
        self.forget_ended_loops(&plan.steps);
        barrier
    }

    fn add_state_and_finalizer<K: Kind, A>(&self, stored: &K, plan: &mut Plan<K, A>) {
        let only_releases = plan.releases && plan.steps.is_empty();
        if plan.is_provisional || only_releases {
            return;
        }
        plan.record_state(self.finalizer.is_some());
        let is_of_topology = stored.label(labels::TOPOLOGY_OWNED).is_some() && !stored.is_deleting();
        let wanted = self.finalizer.into_iter().chain(self.topology_finalizer.filter(|_| is_of_topology));
        for ours in wanted.filter(|name| !stored.has_finalizer(name)) {
            plan.object.metadata_mut().finalizers.get_or_insert_default().push(ours.to_owned());
        }
    }

    fn forget_ended_loops<A: Display>(&mut self, steps: &[Step<A>]) {
        let actions = steps.iter().filter(|step| matches!(step, Step::Act(_))).map(ToString::to_string);
        self.memory.loops.expire(&actions.collect::<Vec<_>>(), self.now());
        let repairs = steps.iter().filter_map(repair).flat_map(loops::footprint);
        self.memory.loops.reset_unless_planned(&repairs.collect());
    }

    /// Observing and stepping take time, and nothing may be written once a pause has been seen.
    async fn is_still_open(&self) -> Result<bool, Error> {
        let resource = &self.object.resource;
        let Some(entry) = self.view.entry(resource, &self.object.key()).await? else { return Ok(false) };
        let changed = (!self.is_at(entry.version)).then(|| entry.object(resource)).transpose()?;
        let object = changed.as_ref().unwrap_or(&self.object);
        let lookup = ClusterLookup::of(object, self.view).await?;
        Ok(!matches!((self.gate)(object, &lookup), Gate::Paused(_) | Gate::HandsOff))
    }

    fn is_at(&self, version: u64) -> bool {
        Some(version.to_string()) == self.object.metadata.resource_version
    }

    /// Returns false if the loop breaker held the write.
    async fn release(&mut self) -> Result<bool, Error> {
        let write = Write::update(&self.object, |object| {
            object
                .metadata
                .finalizers
                .get_or_insert_default()
                .retain(|name| ![self.finalizer, self.topology_finalizer].contains(&Some(name.as_str())));
        });
        let Some(write) = write else { return Ok(false) };
        let is_released = self.write_own(&write).await?;
        if is_released {
            tracing::info!("{:?}: released", self.object);
        }
        Ok(is_released)
    }

    /// Returns false if the loop breaker held the write.
    async fn write_own(&mut self, write: &Write) -> Result<bool, Error> {
        let footprint = loops::footprint(write);
        if !self.memory.loops.allows(&footprint, self.now()) {
            return Ok(false);
        }
        let written = self.effects.write_returning(write).await?;
        tracing::debug!("{write}");
        self.memory.loops.record(footprint, self.now());
        if let Some(written) = written.and_then(|json| Object::from_json(write.resource.clone(), json).ok()) {
            self.object = written;
        }
        Ok(true)
    }

    fn done(&self, recheck: Option<Timestamp>) -> Outcome {
        let now = self.now();
        let times = [recheck, self.memory.loops.next_change(now), self.status_due(), self.grace_ends];
        let earliest = times.into_iter().flatten().min();
        // The minimum prevents a busy loop if the time is already past.
        let delay = |time| {
            Duration::try_from(now.duration_until(time)).unwrap_or_default().max(Duration::from_millis(100))
        };
        Outcome::Done { again_in: earliest.map(delay) }
    }

    fn now(&self) -> Timestamp {
        self.shared.clock.now()
    }
}

impl Drop for Applier<'_> {
    fn drop(&mut self) {
        self.memory.unconfirmed.recent.extend(self.effects.take_unconfirmed());
    }
}
