//! Clusters and their Machines.

use serde_json::{Value, json};

use super::History;
use super::common::*;
use crate::change::Change::{self, Added, Computed, Needed, Optional, Retired, Unset};
use crate::change::{moved, within};
use crate::form::Form::{ByName, NodeReference, Reference};
use crate::{Direction, path};

pub(super) fn all() -> Vec<History> {
    let health_check = [Needed("spec"), within("spec", health_check()), status([])];
    vec![
        History::v1beta1(CORE, "Cluster", cluster()),
        History::v1beta1(CORE, "Machine", machine()),
        History::v1beta1(CORE, "MachineSet", machine_set()),
        History::v1beta1(CORE, "MachineDeployment", machine_deployment()),
        History::v1beta1(CORE, "MachinePool", machine_pool()),
        History::v1beta1(CORE, "MachineHealthCheck", health_check),
        History::v1beta1(CORE, "MachineDrainRule", []),
    ]
}

fn cluster() -> Vec<Change> {
    let reported = vec![
        moved("infrastructureReady", "initialization.infrastructureProvisioned"),
        moved("controlPlaneReady", "initialization.controlPlaneInitialized"),
        moved("v1beta2.controlPlane", "controlPlane"),
        moved("v1beta2.workers", "workers"),
        ByName.at("failureDomains"),
    ];
    let no_ranges =
        |field| [within(field, [Optional(&["cidrBlocks"])]), Unset(field, json!({ "cidrBlocks": [] }))];
    vec![
        Needed("spec"),
        within("spec", [Reference.at("infrastructureRef"), Reference.at("controlPlaneRef")]),
        within("spec.clusterNetwork", [no_ranges("pods"), no_ranges("services")].concat()),
        within("spec.topology", super::classes::topology()),
        status([reported, failure()].concat()),
    ]
}

fn machine_spec() -> Vec<Change> {
    [vec![Reference.at("infrastructureRef"), Reference.at("bootstrap.configRef")], deletion_timeouts()]
        .concat()
}

fn machine() -> Vec<Change> {
    let without_updating = |status: &mut Value| {
        if status["phase"] == "Updating" {
            path::put(status, "phase", "Running".into());
        }
        Ok(())
    };
    let reported = vec![
        moved("bootstrapReady", "initialization.bootstrapDataSecretCreated"),
        moved("infrastructureReady", "initialization.infrastructureProvisioned"),
        NodeReference.at("nodeRef"),
        Added("failureDomain"),
        Computed(Direction::Down, without_updating),
    ];
    vec![
        Needed("spec"),
        within("spec", machine_spec()),
        Added("spec.minReadySeconds"),
        status([reported, failure()].concat()),
    ]
}

/// What sets, deployments and pools have in common.
fn templated() -> Vec<Change> {
    vec![
        Needed("template.spec"),
        within("template.spec", machine_spec()),
        moved("minReadySeconds", "template.spec.minReadySeconds"),
    ]
}

/// What sets and deployments have in common.
fn replicated() -> Vec<Change> {
    [templated(), vec![moved("machineNamingStrategy", "machineNaming")]].concat()
}

fn machine_set() -> Vec<Change> {
    let labelled = vec![moved("fullyLabeledReplicas", "deprecated.v1beta1.fullyLabeledReplicas")];
    vec![
        Needed("spec"),
        within(
            "spec",
            [replicated(), vec![moved("deletePolicy", "deletion.order"), Optional(&["template"])]].concat(),
        ),
        status([labelled, failure(), available_replicas(), ready_replicas()].concat()),
    ]
}

fn machine_deployment() -> Vec<Change> {
    let count = json!({ "type": "integer", "format": "int32" });
    let own = vec![
        moved("rolloutAfter", "rollout.after"),
        Retired("revisionHistoryLimit", count.clone()),
        Retired("progressDeadlineSeconds", count),
    ];
    vec![
        Needed("spec"),
        within("spec", [replicated(), worker_strategy("remediation.maxInFlight"), own].concat()),
        status([updated_replicas(), unavailable_replicas(), available_replicas(), ready_replicas()].concat()),
    ]
}

fn machine_pool() -> Vec<Change> {
    let milestones = vec![
        moved("bootstrapReady", "initialization.bootstrapDataSecretCreated"),
        moved("infrastructureReady", "initialization.infrastructureProvisioned"),
    ];
    vec![
        Needed("spec"),
        within("spec", templated()),
        status(
            [milestones, failure(), unavailable_replicas(), available_replicas(), ready_replicas()].concat(),
        ),
    ]
}
