//! Changes that many kinds share.

use serde_json::{Value, json};

use crate::change::Change::{self, Declared, Derived, Implied, Mirrored};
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

/// A status whose conditions were replaced. `mirrored` pairs older types with the newer ones that stand in for them.
pub(super) fn status(mirrored: &'static [(&str, &str)], more: impl IntoIterator<Item = Change>) -> Change {
    let conditions = [
        Mirrored(mirrored),
        moved("conditions", "deprecated.v1beta1.conditions"),
        moved("v1beta2.conditions", "conditions"),
    ];
    within("status", conditions.into_iter().chain(more).collect::<Vec<_>>())
}

pub(super) fn failure() -> Vec<Change> {
    vec![
        moved("failureReason", "deprecated.v1beta1.failureReason"),
        moved("failureMessage", "deprecated.v1beta1.failureMessage"),
    ]
}

/// The counts of replicas that every owner of Machines has. The older ones were counted a little differently, and
/// the newer ones stand in for them.
pub(super) fn ready_replicas() -> Vec<Change> {
    vec![
        Derived("readyReplicas", |status| newer(status, "readyReplicas")),
        moved("readyReplicas", "deprecated.v1beta1.readyReplicas"),
        moved("v1beta2.readyReplicas", "readyReplicas"),
        moved("v1beta2.availableReplicas", "availableReplicas"),
        moved("v1beta2.upToDateReplicas", "upToDateReplicas"),
    ]
}

/// This change and the next two must come before [`ready_replicas`].
pub(super) fn available_replicas() -> Vec<Change> {
    vec![
        Derived("availableReplicas", |status| newer(status, "availableReplicas")),
        moved("availableReplicas", "deprecated.v1beta1.availableReplicas"),
    ]
}

pub(super) fn updated_replicas() -> Vec<Change> {
    vec![
        Derived("updatedReplicas", |status| newer(status, "upToDateReplicas")),
        moved("updatedReplicas", "deprecated.v1beta1.updatedReplicas"),
    ]
}

pub(super) fn unavailable_replicas() -> Vec<Change> {
    let unavailable = |status: &Value| {
        let available = newer(status, "availableReplicas")?.as_u64()?;
        Some(status["replicas"].as_u64()?.saturating_sub(available).into())
    };
    vec![
        Derived("unavailableReplicas", unavailable),
        moved("unavailableReplicas", "deprecated.v1beta1.unavailableReplicas"),
    ]
}

fn newer(status: &Value, name: &str) -> Option<Value> {
    status["v1beta2"].get(name).cloned()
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
