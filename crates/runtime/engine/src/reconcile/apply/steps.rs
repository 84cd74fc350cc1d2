//! Takes the steps of a plan, one by one.

use std::time::Duration;

use keelwright_client::ServerError;
use keelwright_object::ApiObject;

use super::Applier;
use crate::events::NewEvent;
use crate::reconcile::loops::{self, Footprint, Subject};
use crate::{Controller, Error, Step, Verb, Wait, Write, reasons};

const ACTION_DEADLINE: Duration = Duration::from_secs(5 * 60);

/// How far the steps of a plan got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    NothingToDo,
    Made,
    /// The loop breaker or a pause stopped them.
    Held,
    /// An eviction was refused, which does not stop the steps after it.
    Refused,
}

impl Applier<'_> {
    pub(super) async fn take_steps<C: Controller>(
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
        let (text, event) = (step.to_string(), NewEvent::of_step(&step));
        if matches!(step, Step::Workload(_) | Step::Act(_)) {
            self.view.release_permit();
        }
        let mut dropped = Footprint::new();
        match step {
            Step::Write(write) | Step::Adopt(write) => {
                dropped =
                    loops::applied_fields(&write, &self.effects.write_and_find_dropped_fields(&write).await?);
            }
            Step::Workload(write) => match self.effects.write_in_workload(&write).await {
                Err(Error::Server { source: ServerError::Refused { code, message }, .. })
                    if write.verb == Verb::Evict && !matches!(code, 404 | 409) =>
                {
                    self.refusals.push(Wait::new(
                        reasons::EVICTION_REFUSED,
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
        self.shared.events.record(&self.object, self.event_api_version, event, self.now());
        self.memory.loops.record(footprint, self.now());
        self.memory.loops.record_dropped(dropped, self.now());
        Ok(())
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
}

/// The write, if the step is a server-side apply to an object that exists. Later steps do not depend on it, so they
/// go ahead even if the loop breaker holds it.
pub(super) fn repair<A>(step: &Step<A>) -> Option<&Write> {
    match step {
        Step::Write(write @ Write { verb: Verb::Apply { .. }, .. }) if !write.creates() => Some(write),
        _ => None,
    }
}
