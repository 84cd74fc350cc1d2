//! Writes the status, with the engine's own conditions.

use jiff::Timestamp;
use keelwright_metrics::METRICS;
use keelwright_object::Kind;
use keelwright_object::json::to_json;
use serde_json::Value;

use super::Applier;
use crate::events::NewEvent;
use crate::reconcile::loops::{self, Subject};
use crate::{Error, Plan, Wait, Write, conditions, reasons};

/// When a status that has changed is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StatusWrite {
    Immediate,
    /// It may wait, so that a later one takes its place. See [`Plan::mark_status_interim`].
    Deferred,
    Skipped,
}

impl Applier<'_> {
    /// What went wrong in applying a plan. It is reported before what the planner waits for.
    pub(super) async fn failures(&self, step_error: Option<&Error>) -> Vec<Wait> {
        let mut failures = Vec::new();
        failures.extend(step_error.map(|error| Wait::new(reasons::STEP_FAILED, error)));
        failures.extend(self.refusals.iter().cloned());
        failures.extend(self.loop_reports().await);
        failures
    }

    pub(super) fn status_write_for<K, A>(
        &self,
        plan: &Plan<K, A>,
        failures: &[Wait],
        stored: &Value,
    ) -> StatusWrite {
        // A provisional plan writes a status only to say what it waits for, or to take that back.
        let has_nothing_to_say = plan.is_provisional
            && failures.is_empty()
            && plan.waits.is_empty()
            && !self.object.body["status"].is_object();
        if self.status_write == StatusWrite::Skipped || has_nothing_to_say {
            StatusWrite::Skipped
        } else if plan.is_interim && failures.is_empty() && !is_misleading(stored) {
            StatusWrite::Deferred
        } else {
            StatusWrite::Immediate
        }
    }

    /// Writes the engine's own conditions, and leaves the rest of the status as it is stored.
    pub(super) async fn report_conditions(
        &mut self,
        pause: Option<&str>,
        waits: &[Wait],
    ) -> Result<(), Error> {
        let stored = self.object.body["status"].clone();
        self.report(&stored, stored.clone(), pause, waits).await.map(drop)
    }

    /// Returns false if the loop breaker held the write.
    pub(super) async fn report(
        &mut self,
        old: &Value,
        mut new: Value,
        pause: Option<&str>,
        waits: &[Wait],
    ) -> Result<bool, Error> {
        self.memory.unreported = 0;
        let withheld_since = self.memory.withheld_since.take();
        self.memory.waiting =
            waits.first().map(|wait| METRICS.waits(&self.object.resource.kind, wait.reason.as_str()));
        if self.status_write == StatusWrite::Skipped {
            return Ok(true);
        }
        match self.secondary_condition {
            Some(_) if pause.is_some() => return Ok(true),
            Some(type_) => conditions::report_as_secondary(&mut new, type_, waits),
            None => conditions::report(&mut new, pause, waits),
        }
        let Some(write) = Write::replace_status(&self.object, old, new, self.now()) else { return Ok(true) };
        if self.status_write == StatusWrite::Deferred {
            self.memory.withheld_since = Some(withheld_since.unwrap_or(self.now()));
        }
        if self.status_due().is_some_and(|due| self.now() < due) {
            return Ok(true);
        }
        let is_written = self.write_own(&write).await?;
        self.memory.withheld_since = None;
        if is_written && let Some(wait) = waits.first() {
            let event = NewEvent::of_wait(wait, self.warnings, old);
            self.shared.events.record(&self.object, self.event_api_version, event, self.now());
        }
        Ok(is_written)
    }

    pub(super) fn status_due(&self) -> Option<Timestamp> {
        self.memory.withheld_since?.checked_add(self.shared.store.latency.interim_delay()).ok()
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
            reports.push(Wait::new(reasons::WRITE_LOOP, format!("{what}. Retries are slowed down")));
        }
        reports
    }
}

/// Whether the stored status is about an earlier spec, or about a pause or a failure that has ended.
fn is_misleading(object: &Value) -> bool {
    let (status, generation) = (&object["status"], &object["metadata"]["generation"]);
    let is_outdated = status.get("observedGeneration").is_some_and(|observed| observed != generation);
    is_outdated || conditions::reports_pause_or_failure(status)
}

/// The planner's status, with `observedGeneration` if it is to advance and the kind has such a field.
pub(super) fn planned_status<K: Kind>(mut object: Value, has_observed: bool) -> Value {
    let generation = object["metadata"]["generation"].clone();
    if has_observed && object["status"]["observedGeneration"] != generation {
        object["status"]["observedGeneration"] = generation;
        object = K::deserialize(&object).map_or(object, |typed| to_json(&typed));
    }
    object["status"].take()
}
