//! Takes the steps of a plan, one by one.

use std::time::Duration;

use crate::reasons;
use keelwright_client::ServerError;
use keelwright_object::ApiObject;

use super::Applier;
use crate::events::News;
use crate::pass::loops::{self, Footprint, Subject};
use crate::{Controller, Error, Step, Verb, Wait, Write};

const ACTION_DEADLINE: Duration = Duration::from_secs(5 * 60);

/// How far the steps of a plan got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    NothingToDo,
    Made,
    /// The loop breaker or a pause stopped them.
    Held,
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
        self.shared.events.record(&self.object, news, self.now());
        self.memory.loops.record(footprint, self.now());
        self.memory.loops.trip(futile, self.now());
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

/// The step, if it applies to an object that exists. Later steps do not rest on that, so one field that is
/// fought over need not hold them up.
pub(super) fn repair<A>(step: &Step<A>) -> Option<&Write> {
    match step {
        Step::Write(write @ Write { verb: Verb::Apply { .. }, .. }) if !write.creates() => Some(write),
        _ => None,
    }
}
