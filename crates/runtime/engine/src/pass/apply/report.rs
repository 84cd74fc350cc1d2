//! Writes the status, with the engine's own conditions.

use crate::reasons;
use jiff::Timestamp;
use keelwright_metrics::METRICS;
use keelwright_object::Kind;
use keelwright_object::json::to_json;
use serde_json::Value;

use super::Applier;
use crate::events::News;
use crate::pass::loops::{self, Subject};
use crate::{Error, Wait, Write, conditions};

impl Applier<'_> {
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
        if !self.reports {
            return Ok(true);
        }
        match self.secondary_condition {
            Some(_) if pause.is_some() => return Ok(true),
            Some(type_) => conditions::report_as_secondary(&mut new, type_, waits),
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

    pub(super) fn status_due(&self) -> Option<Timestamp> {
        self.memory.withheld_since?.checked_add(self.shared.store.strain.patience()).ok()
    }

    pub(super) async fn loop_reports(&self) -> Vec<Wait> {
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
pub(super) fn is_misleading(object: &Value) -> bool {
    let (status, generation) = (&object["status"], &object["metadata"]["generation"]);
    let is_outdated = status.get("observedGeneration").is_some_and(|observed| observed != generation);
    is_outdated || conditions::tells_of_a_standstill(status)
}

/// The planner's status, with `observedGeneration` if it is to advance and the kind has such a field.
pub(super) fn planned_status<K: Kind>(mut object: Value, has_observed: bool) -> Value {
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
