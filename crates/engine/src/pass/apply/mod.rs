//! Carries out a plan and reports on it.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::gate::{self, Belonging, Gate};
use super::loops::{self, Footprint, Subject};
use super::{Memory, Outcome};
use crate::engine::Shared;
use crate::events::News;
use crate::metrics::METRICS;
use crate::object::to_json;
use crate::{
    ApiObject, Controller, Effects, Error, Kind, Object, Plan, ServerError, Step, Verb, View, Wait, Write,
    conditions,
};

const ACTION_DEADLINE: Duration = Duration::from_secs(5 * 60);
/// A pass that took steps is followed by another at once, so its status would be outdated as it is written.
/// The limit keeps an object that is always busy from never reporting.
const MOST_UNREPORTED_PASSES: u32 = 3;

/// A conflict ends by itself once the cache has caught up. One that does not is a failure like any other.
const MOST_UNREPORTED_CONFLICTS: u32 = 8;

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
    guest_condition: Option<&'static str>,
    reports: bool,
    /// Whether the status may be held back.
    is_interim: bool,
}

/// How far the steps of a plan got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    NothingToDo,
    Made,
    /// The loop breaker or a pause stopped them.
    Held,
}

impl<'a> Applier<'a> {
    pub(super) fn new<C: Controller>(
        shared: &'a Shared,
        view: &'a View,
        object: Object,
        memory: &'a mut Memory,
    ) -> Self {
        let effects = Effects::new(shared.store.clone(), view.workload.lock().clone());
        Self {
            shared,
            view,
            effects,
            object,
            memory,
            refusals: Vec::new(),
            finalizer: C::FINALIZER,
            guest_condition: C::GUEST_CONDITION,
            reports: C::HAS_STATUS,
            is_interim: false,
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
        let is_waiting_for_arrivals = self.prepare::<C>(stored, &mut plan);
        let (old, new) = (to_json(stored), to_json(&plan.object));
        let own = Write::replace(stored, &old, &new);
        let mut progress = self.take_steps(controller, own, std::mem::take(&mut plan.steps)).await;
        let is_conflict = progress.as_ref().is_err_and(Error::is_stale_view);
        self.memory.conflicts = if is_conflict { self.memory.conflicts.saturating_add(1) } else { 0 };
        if is_conflict && self.memory.conflicts <= MOST_UNREPORTED_CONFLICTS {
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

        let mut waits = Vec::from_iter(progress.as_ref().err().map(|error| Wait::new("StepFailed", error)));
        waits.extend(self.refusals.iter().cloned());
        waits.extend(self.loop_reports().await);
        self.is_interim = plan.is_interim && waits.is_empty() && !is_misleading(&old);
        waits.append(&mut plan.waits);
        // A provisional plan writes a status only to say what it waits for, or to take that back.
        self.reports &= !plan.is_provisional || !waits.is_empty() || self.object.body["status"].is_object();
        let status =
            planned_status::<C::Object>(new, !is_waiting_for_arrivals && self.guest_condition.is_none());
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
        let has_our_finalizer = C::FINALIZER.is_some_and(|ours| stored.has_finalizer(ours));
        let came_from_elsewhere =
            has_our_finalizer && self.object.body.pointer("/status/observedGeneration").is_none();
        let is_held = plan.hold_for_arrivals(stored, came_from_elsewhere);
        let only_releases = plan.releases && plan.steps.is_empty();
        if self.guest_condition.is_some() {
            plan.record_guest_notes();
        } else if !is_held && !plan.is_provisional && !only_releases {
            plan.record_notes(C::FINALIZER.is_some());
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

    async fn take_steps<C: Controller>(
        &mut self,
        controller: &C,
        own: Option<Write>,
        steps: Vec<Step<C::Action>>,
    ) -> Result<Progress, Error> {
        let mut progress =
            if own.is_none() && steps.is_empty() { Progress::NothingToDo } else { Progress::Made };
        match own {
            Some(own) if !self.is_still_open().await? || !self.write_own(&own).await? => {
                return Ok(Progress::Held);
            }
            // That write succeeded only because the object was as we saw it.
            Some(_) => {}
            None if steps.iter().any(|step| matches!(step, Step::Adopt(_))) => {
                self.confirm_unchanged().await?
            }
            None => {}
        }
        for step in steps {
            let footprint = match &step {
                Step::Write(write) | Step::Adopt(write) | Step::Workload(write) => loops::footprint(write),
                Step::Act(action) => vec![(Subject::Action(action.to_string()), 0)],
            };
            let is_allowed = self.memory.loops.allows(&footprint, self.now());
            if !is_allowed && repair(&step).is_some() {
                progress = Progress::Held;
                continue;
            }
            if !is_allowed || !self.is_still_open().await? {
                return Ok(Progress::Held);
            }
            self.take_step(controller, step, footprint).await?;
        }
        Ok(progress)
    }

    async fn take_step<C: Controller>(
        &mut self,
        controller: &C,
        step: Step<C::Action>,
        footprint: Footprint,
    ) -> Result<(), Error> {
        let (text, news) = (step.to_string(), News::of_step(&step));
        if matches!(step, Step::Workload(_) | Step::Act(_)) {
            self.view.give_up_seat();
        }
        let mut futile = Footprint::new();
        match step {
            Step::Write(write) | Step::Adopt(write) => {
                futile = loops::applied_fields(&write, &self.effects.write_listing_losses(&write).await?);
            }
            Step::Workload(write) => match self.effects.write_in_workload(&write).await {
                Err(Error::Server { source: ServerError::Refused { code, message }, .. })
                    if write.verb == Verb::Evict && !matches!(code, 404 | 409) =>
                {
                    self.refusals.push(Wait::new(
                        "EvictionRefused",
                        format!("Pod {} was not evicted: {message}", write.key),
                    ));
                    return Ok(());
                }
                result => result?,
            },
            Step::Act(action) => {
                let result =
                    tokio::time::timeout(ACTION_DEADLINE, controller.act(action, &self.effects)).await;
                result.map_err(|_| Error::Deadline(format!("the step \"{text}\"")))??;
            }
        }
        tracing::info!("{:?}: {text}", self.object);
        self.shared.events.record(&self.object, news, self.now());
        self.memory.loops.record(footprint, self.now());
        self.memory.loops.trip(futile, self.now());
        Ok(())
    }

    /// Observing and stepping take time, and nothing may be written once a pause has been seen.
    async fn is_still_open(&self) -> Result<bool, Error> {
        let resource = &self.object.resource;
        let Some(entry) = self.view.entry(resource, &self.object.key()).await? else { return Ok(false) };
        let changed = (!self.is_at(entry.version)).then(|| entry.object(resource)).transpose()?;
        let object = changed.as_ref().unwrap_or(&self.object);
        let belonging = Belonging::of(object, self.view).await?;
        Ok(!matches!(gate::decide(object, &belonging, self.finalizer), Gate::Paused(_) | Gate::HandsOff))
    }

    fn is_at(&self, version: u64) -> bool {
        Some(version.to_string()) == self.object.metadata.resource_version
    }

    /// An owner that is being deleted with `--cascade=orphan` must not take its children back because the
    /// cache still shows it alive.
    async fn confirm_unchanged(&self) -> Result<(), Error> {
        let current = self.shared.store.fetch(&self.object.resource, &self.object.key()).await?;
        if current.is_some_and(|current| self.is_at(current.version)) {
            return Ok(());
        }
        Err(Error::server(
            "adopt",
            ServerError::Refused { code: 409, message: "the owner has changed".into() },
        ))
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
    async fn report(
        &mut self,
        old: &Value,
        mut new: Value,
        pause: Option<&str>,
        waits: &[Wait],
    ) -> Result<bool, Error> {
        self.memory.unreported = 0;
        let withheld_since = self.memory.withheld_since.take();
        self.memory.waiting =
            waits.first().map(|wait| METRICS.waits(&self.object.resource.kind, wait.reason));
        if !self.reports {
            return Ok(true);
        }
        match self.guest_condition {
            Some(_) if pause.is_some() => return Ok(true),
            Some(type_) => conditions::report_as_guest(&mut new, type_, waits),
            None => conditions::report(&mut new, pause, waits),
        }
        let Some(write) = Write::replace_status(&self.object, old, new, self.now()) else { return Ok(true) };
        self.memory.withheld_since = self.is_interim.then(|| withheld_since.unwrap_or(self.now()));
        if self.status_due().is_some_and(|due| self.now() < due) {
            return Ok(true);
        }
        let is_written = self.write_own(&write).await?;
        self.memory.withheld_since = None;
        let news = waits.first().filter(|_| is_written).and_then(|wait| News::of_wait(wait, old));
        self.shared.events.record(&self.object, news, self.now());
        Ok(is_written)
    }

    fn status_due(&self) -> Option<Timestamp> {
        self.memory.withheld_since?.checked_add(self.shared.store.strain.patience()).ok()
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

    async fn loop_reports(&self) -> Vec<Wait> {
        let mut reports = Vec::new();
        for subject in self.memory.loops.loops() {
            let what = match subject {
                Subject::Step(text) | Subject::Action(text) => {
                    format!("The step \"{text}\" keeps being needed again")
                }
                Subject::Field { resource, key, path } => {
                    let object = self.shared.store.server.get(resource, key).await.ok().flatten();
                    let writer = object.and_then(|object| loops::other_writer(&object, path));
                    let suspect = writer.map_or("a webhook or conversion".into(), |name| {
                        format!("the field manager \"{name}\"")
                    });
                    format!(
                        "{path} of {} {key} does not keep its value; {suspect} seems to undo it",
                        resource.kind
                    )
                }
            };
            reports.push(Wait::new("WriteLoop", format!("{what}. Retries are slowed down")));
        }
        reports
    }

    fn done(&self, recheck: Option<Timestamp>) -> Outcome {
        let now = self.now();
        let earliest =
            recheck.into_iter().chain(self.memory.loops.next_change(now)).chain(self.status_due()).min();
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
        self.memory.doubts.extend(self.effects.take_doubts());
    }
}

/// The step, if it applies to an object that exists. Later steps do not rest on that, so one field that is
/// fought over need not hold them up.
fn repair<A>(step: &Step<A>) -> Option<&Write> {
    match step {
        Step::Write(write @ Write { verb: Verb::Apply { .. }, .. }) if !write.creates() => Some(write),
        _ => None,
    }
}

/// Whether the stored status is about an earlier spec, or about a pause or a failure that has ended.
fn is_misleading(object: &Value) -> bool {
    let (status, generation) = (&object["status"], &object["metadata"]["generation"]);
    let is_outdated = status.get("observedGeneration").is_some_and(|observed| observed != generation);
    is_outdated || conditions::tells_of_a_standstill(status)
}

/// The planner's status, with `observedGeneration` if it is to advance and the kind has such a field.
fn planned_status<K: Kind>(mut object: Value, has_observed: bool) -> Value {
    let generation = object["metadata"]["generation"].clone();
    if has_observed && object["status"]["observedGeneration"] != generation {
        object["status"]["observedGeneration"] = generation;
        object = K::deserialize(&object).map_or(object, |typed| to_json(&typed));
    }
    let mut status = object["status"].take();
    if has_observed {
        conditions::drop_predecessors_status(&mut status);
    }
    status
}
