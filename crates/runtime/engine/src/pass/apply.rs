//! Carries out a plan and reports on it.

mod report;
mod steps;

use std::time::Duration;

use crate::reasons;
use jiff::Timestamp;
use keelwright_client::Part;
use keelwright_object::json::to_json;
use keelwright_object::{ApiObject, Object};

use self::report::{is_misleading, planned_status};
use self::steps::{Progress, repair};
use super::gate::{self, Belonging, Gate};
use super::{Memory, Outcome, loops};
use crate::engine::Shared;
use crate::{Controller, Effects, Error, Plan, Step, Verb, View, Wait, Write};

/// A pass that took steps is followed by another at once, so its status would be outdated as it is written.
/// The limit keeps an object that is always busy from never reporting.
const MOST_UNREPORTED_PASSES: u32 = 3;

const AGAIN_NOW: Outcome = Outcome::Done { again_in: Some(Duration::ZERO) };

pub(super) struct Applier<'a> {
    shared: &'a Shared,
    view: &'a View,
    effects: Effects,
    /// The pass's own object, as last seen or written.
    object: Object,
    memory: &'a mut Memory,
    /// Steps that were refused without ending the pass.
    refusals: Vec<Wait>,
    finalizer: Option<&'static str>,
    gate: fn(&Object, &Belonging) -> Gate,
    secondary_condition: Option<&'static str>,
    reports: bool,
    /// Whether the status may be held back.
    is_interim: bool,
    /// Until when an outage that the pass has met is kept out of every status.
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
        // A deletion tells at once what it waits for, and has no good status to keep.
        let grace_ends = view.grace_ends().filter(|end| shared.clock.now() < *end && !object.is_deleting());
        Self {
            shared,
            view,
            effects,
            object,
            memory,
            refusals: Vec::new(),
            finalizer: C::FINALIZER,
            gate: gate::of::<C>,
            secondary_condition: C::SECONDARY_CONDITION,
            reports: C::HAS_STATUS && grace_ends.is_none(),
            is_interim: false,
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
        let stored = self.object.body["status"].clone();
        self.report(&stored, stored.clone(), pause, waits).await?;
        Ok(self.done(None))
    }

    pub(super) async fn apply<C: Controller>(
        mut self,
        controller: &C,
        stored: &C::Object,
        mut plan: Plan<C::Object, C::Action>,
    ) -> Result<Outcome, Error> {
        let awaits_restore = self.prepare::<C>(stored, &mut plan);
        let (old, new) = (to_json(stored), to_json(&plan.object));
        let own = Write::replace(stored, &old, &new);
        let mut progress = self.take_steps(controller, own, std::mem::take(&mut plan.steps)).await;
        if progress.as_ref().is_err_and(|error| self.memory.expects(error)) {
            return progress.map(|_| Outcome::Failed);
        }
        if !self.is_still_open().await? {
            return Ok(AGAIN_NOW);
        }
        let has_succeeded =
            self.refusals.is_empty() && matches!(progress, Ok(Progress::NothingToDo | Progress::Made));
        if has_succeeded && plan.releases && stored.is_deleting() {
            if self.release().await? {
                return Ok(AGAIN_NOW);
            }
            progress = Ok(Progress::Held);
        }
        let has_changed_things = has_succeeded && matches!(progress, Ok(Progress::Made));
        if has_changed_things && self.memory.unreported < MOST_UNREPORTED_PASSES {
            self.memory.unreported += 1;
            return Ok(AGAIN_NOW);
        }

        let mut waits =
            Vec::from_iter(progress.as_ref().err().map(|error| Wait::new(reasons::STEP_FAILED, error)));
        waits.extend(self.refusals.iter().cloned());
        waits.extend(self.loop_reports().await);
        self.is_interim = plan.is_interim && waits.is_empty() && !is_misleading(&old);
        waits.append(&mut plan.waits);
        // A provisional plan writes a status only to say what it waits for, or to take that back.
        self.reports &= !plan.is_provisional || !waits.is_empty() || self.object.body["status"].is_object();
        let status = planned_status::<C::Object>(new, !awaits_restore && self.secondary_condition.is_none());
        if !self.report(&old["status"], status, None, &waits).await? {
            let stored = self.object.body["status"].clone();
            self.report(&stored, stored.clone(), None, &waits).await?;
        }
        progress?;
        Ok(match (has_changed_things, self.refusals.is_empty()) {
            (true, _) => AGAIN_NOW,
            (false, true) => self.done(plan.recheck),
            (false, false) => Outcome::Failed,
        })
    }

    /// Adds the engine's rules to a plan, and returns whether it waits for restored children.
    fn prepare<C: Controller>(&mut self, stored: &C::Object, plan: &mut Plan<C::Object, C::Action>) -> bool {
        if self.grace_ends.is_some() {
            plan.steps.retain(|step| {
                !matches!(step, Step::Write(Write { verb: Verb::Patch(Part::Status, _), .. }))
            });
        }
        let has_our_finalizer = C::FINALIZER.is_some_and(|ours| stored.has_finalizer(ours));
        let came_from_elsewhere =
            has_our_finalizer && self.object.body.pointer("/status/observedGeneration").is_none();
        let is_held = plan.hold_for_restore(stored, came_from_elsewhere);
        let only_releases = plan.releases && plan.steps.is_empty();
        if self.secondary_condition.is_some() {
            plan.record_secondary_state();
        } else if !is_held && !plan.is_provisional && !only_releases {
            plan.record_state(C::FINALIZER.is_some());
            if let Some(ours) = C::FINALIZER.filter(|_| !has_our_finalizer) {
                plan.object.metadata_mut().finalizers.get_or_insert_default().push(ours.to_owned());
            }
        }
        let actions = plan.steps.iter().filter(|step| matches!(step, Step::Act(_))).map(ToString::to_string);
        self.memory.loops.expire(&actions.collect::<Vec<_>>(), self.now());
        let repairs = plan.steps.iter().filter_map(repair).flat_map(loops::footprint);
        self.memory.loops.reset_unless_planned(&repairs.collect());
        is_held
    }

    /// Observing and stepping take time, and nothing may be written once a pause has been seen.
    async fn is_still_open(&self) -> Result<bool, Error> {
        let resource = &self.object.resource;
        let Some(entry) = self.view.entry(resource, &self.object.key()).await? else { return Ok(false) };
        let changed = (!self.is_at(entry.version)).then(|| entry.object(resource)).transpose()?;
        let object = changed.as_ref().unwrap_or(&self.object);
        let belonging = Belonging::of(object, self.view).await?;
        Ok(!matches!((self.gate)(object, &belonging), Gate::Paused(_) | Gate::HandsOff))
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
                .retain(|name| Some(name.as_str()) != self.finalizer);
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
        // The floor keeps a time that has passed from spinning.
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
        self.memory.unconfirmed.recent.extend(self.effects.take_doubts());
    }
}
