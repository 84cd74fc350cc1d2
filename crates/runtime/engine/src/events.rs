//! Kubernetes events: the history that conditions do not keep.
//!
//! Each costs a write, so there are few: a Machine made or deleted, and a reconcile that began to fail. They are sent
//! in the background, and dropped if the queue is full.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::Machine;
use keelwright_client::Server;
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::conditions::FAILURES;
use crate::{Reason, Step, Verb, Wait};

const MOST_UNSENT: usize = 1024;
const LONGEST_MESSAGE: usize = 1024;

/// By default it records nothing.
#[derive(Clone, Default)]
pub(crate) struct EventRecorder(Option<mpsc::Sender<Value>>);

/// An event that is yet to be recorded.
#[derive(Debug, PartialEq)]
pub(crate) struct NewEvent {
    type_: &'static str,
    reason: &'static str,
    message: String,
}

impl NewEvent {
    pub(crate) fn of_step<A>(step: &Step<A>) -> Option<Self> {
        let Step::Write(write) = step else { return None };
        let (reason, done) = match write.verb {
            _ if !write.resource.is::<Machine>() => return None,
            Verb::Create(_) => ("MachineCreated", "Created"),
            Verb::Delete => ("MachineDeleted", "Deleted"),
            _ => return None,
        };
        Some(Self { type_: "Normal", reason, message: format!("{done} Machine {}", write.key.name) })
    }

    /// A failure that the status did not report before.
    pub(crate) fn of_wait(wait: &Wait, warnings: &[Reason], earlier: &Value) -> Option<Self> {
        let mut conditions = earlier["conditions"].as_array().into_iter().flatten();
        let is_failure = FAILURES.contains(&wait.reason) || warnings.contains(&wait.reason);
        let is_new = is_failure && !conditions.any(|old| old["reason"] == wait.reason);
        is_new.then(|| Self { type_: "Warning", reason: wait.reason.as_str(), message: wait.message.clone() })
    }
}

impl EventRecorder {
    /// Its task ends with its last clone.
    pub(crate) fn sending_to(server: Arc<dyn Server>) -> Self {
        let (sender, mut unsent) = mpsc::channel(MOST_UNSENT);
        tokio::spawn(async move {
            while let Some(event) = unsent.recv().await {
                if let Err(error) = server.create(&Resource::of::<Event>(), &event).await {
                    tracing::debug!("an event was lost: {error}");
                }
            }
        });
        Self(Some(sender))
    }

    pub(crate) fn record(
        &self,
        object: &Object,
        api_version: Option<&str>,
        event: Option<NewEvent>,
        now: Timestamp,
    ) {
        let (Some(sender), Some(NewEvent { type_, reason, message })) = (&self.0, event) else { return };
        let namespace = if object.namespace().is_empty() { "default" } else { object.namespace() };
        let _ = sender.try_send(json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "namespace": namespace, "generateName": format!("{}-", object.resource.kind.to_lowercase()) },
            "involvedObject": {
                "apiVersion": api_version.map_or_else(|| object.resource.api_version(), str::to_owned),
                "kind": object.resource.kind,
                "namespace": object.namespace(),
                "name": object.name(),
                "uid": object.uid(),
            },
            "type": type_,
            "reason": reason,
            "message": message[..message.floor_char_boundary(LONGEST_MESSAGE)],
            "source": { "component": "keelwright" },
            "firstTimestamp": Time(now),
            "lastTimestamp": Time(now),
            "count": 1,
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reasons;

    #[test]
    fn a_failure_is_an_event_once_and_an_ordinary_wait_never() {
        let reported = json!({ "conditions": [{ "type": "Waiting", "reason": "StepFailed" }] });
        let is_event = |reason, earlier| NewEvent::of_wait(&Wait::new(reason, "why"), &[], earlier).is_some();
        let named = Wait::new(reasons::CLUSTER_MISSING, "why");
        assert!(NewEvent::of_wait(&named, &[named.reason], &reported).is_some());
        assert!(is_event(reasons::STEP_FAILED, &Value::Null) && is_event(reasons::WRITE_LOOP, &reported));
        assert!(
            !is_event(reasons::STEP_FAILED, &reported) && !is_event(reasons::CLUSTER_MISSING, &Value::Null)
        );
    }
}
