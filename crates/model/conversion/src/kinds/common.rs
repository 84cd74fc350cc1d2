//! Changes that many kinds share.

use serde_json::{Value, json};

use crate::change::Change::{self, Declared, Implied};
use crate::change::{moved, within};
use crate::form::Form::{Duration, TemplateReference};

pub(super) const CORE: &str = "cluster.x-k8s.io";
pub(super) const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

pub(super) fn of_type(name: &str) -> Value {
    json!({ "type": name })
}

pub(super) fn atomic(path: &'static str) -> Change {
    Declared(path, json!({ "x-kubernetes-map-type": "atomic" }))
}

/// A status whose conditions were replaced.
pub(super) fn status(more: impl IntoIterator<Item = Change>) -> Change {
    let conditions =
        [moved("conditions", "deprecated.v1beta1.conditions"), moved("v1beta2.conditions", "conditions")];
    within("status", conditions.into_iter().chain(more).collect::<Vec<_>>())
}

pub(super) fn failure() -> Vec<Change> {
    vec![
        moved("failureReason", "deprecated.v1beta1.failureReason"),
        moved("failureMessage", "deprecated.v1beta1.failureMessage"),
    ]
}

/// The counts of replicas that every owner of Machines has.
pub(super) fn ready_replicas() -> Vec<Change> {
    vec![
        moved("readyReplicas", "deprecated.v1beta1.readyReplicas"),
        moved("v1beta2.readyReplicas", "readyReplicas"),
        moved("v1beta2.availableReplicas", "availableReplicas"),
        moved("v1beta2.upToDateReplicas", "upToDateReplicas"),
    ]
}

/// This change must come before [`ready_replicas`], which gives the name another meaning.
pub(super) fn available_replicas() -> Vec<Change> {
    vec![moved("availableReplicas", "deprecated.v1beta1.availableReplicas")]
}

pub(super) fn updated_replicas() -> Vec<Change> {
    vec![moved("updatedReplicas", "deprecated.v1beta1.updatedReplicas")]
}

pub(super) fn unavailable_replicas() -> Vec<Change> {
    vec![moved("unavailableReplicas", "deprecated.v1beta1.unavailableReplicas")]
}

pub(super) fn deletion_timeouts() -> Vec<Change> {
    vec![
        Duration.moved("nodeDrainTimeout", "deletion.nodeDrainTimeoutSeconds"),
        Duration.moved("nodeVolumeDetachTimeout", "deletion.nodeVolumeDetachTimeoutSeconds"),
        Duration.moved("nodeDeletionTimeout", "deletion.nodeDeletionTimeoutSeconds"),
    ]
}

/// How workers are replaced. `max_in_flight` is where the limit on remediations went.
pub(super) fn worker_strategy(max_in_flight: &'static str) -> Vec<Change> {
    vec![
        moved("strategy.remediation.maxInFlight", max_in_flight),
        moved("strategy.rollingUpdate.deletePolicy", "deletion.order"),
        moved("strategy", "rollout.strategy"),
        rolling_by_default(),
    ]
}

pub(super) fn rolling_by_default() -> Change {
    within("rollout.strategy", [Implied("type", "RollingUpdate")])
}

pub(super) fn health_check() -> Vec<Change> {
    let startup = json!({ "x-kubernetes-validations": [{
        "rule": "duration(self) == duration('0s') || duration(self) >= duration('30s')",
        "message": "must be at least 30s, or 0s to turn the check off",
    }] });
    let timeout = || [Duration.moved("timeout", "timeoutSeconds")];
    vec![
        Declared("nodeStartupTimeout", startup),
        Duration.moved("nodeStartupTimeout", "checks.nodeStartupTimeoutSeconds"),
        within("unhealthyConditions[]", timeout()),
        moved("unhealthyConditions", "checks.unhealthyNodeConditions"),
        within("unhealthyMachineConditions[]", timeout()),
        moved("unhealthyMachineConditions", "checks.unhealthyMachineConditions"),
        moved("maxUnhealthy", "remediation.triggerIf.unhealthyLessThanOrEqualTo"),
        moved("unhealthyRange", "remediation.triggerIf.unhealthyInRange"),
        TemplateReference.moved("remediationTemplate", "remediation.templateRef"),
    ]
}
