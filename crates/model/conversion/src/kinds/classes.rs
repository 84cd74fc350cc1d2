//! ClusterClass, and the topology of a Cluster.

use serde_json::json;

use super::History;
use super::common::*;
use crate::change::Change::{self, Needed, Optional, Retired};
use crate::change::{moved, within};
use crate::form::Form::TemplateReference;

const MAX_IN_FLIGHT: &str = "healthCheck.remediation.maxInFlight";

pub(super) fn all() -> Vec<History> {
    let definitions = within("variables[].definitions[]", [variable_metadata()]);
    vec![History::v1beta1(
        CORE,
        "ClusterClass",
        [Needed("spec"), within("spec", class()), status([definitions])],
    )]
}

fn variable_metadata() -> Change {
    moved("metadata", "deprecatedV1Beta1Metadata")
}

fn class() -> Vec<Change> {
    let checked =
        || vec![within("machineHealthCheck", health_check()), moved("machineHealthCheck", "healthCheck")];
    let named = || [vec![moved("namingStrategy", "naming")], deletion_timeouts()].concat();
    let control_plane = vec![
        TemplateReference.moved("ref", "templateRef"),
        TemplateReference.moved("machineInfrastructure.ref", "machineInfrastructure.templateRef"),
    ];
    let workers = || {
        vec![
            moved("template.metadata", "metadata"),
            TemplateReference.moved("template.bootstrap.ref", "bootstrap.templateRef"),
            TemplateReference.moved("template.infrastructure.ref", "infrastructure.templateRef"),
        ]
    };
    let extensions = [
        moved("generateExtension", "generatePatchesExtension"),
        moved("validateExtension", "validateTopologyExtension"),
    ];
    vec![
        Needed("infrastructure.ref"),
        Needed("controlPlane.ref"),
        Optional(&["infrastructure", "controlPlane"]),
        TemplateReference.moved("infrastructure.ref", "infrastructure.templateRef"),
        moved("infrastructureNamingStrategy", "infrastructure.naming"),
        within("controlPlane", [control_plane, named(), checked()].concat()),
        within(
            "workers.machineDeployments[]",
            [workers(), named(), checked(), worker_strategy(MAX_IN_FLIGHT)].concat(),
        ),
        within("workers.machinePools[]", [workers(), named()].concat()),
        within("variables[]", [variable_metadata()]),
        within("patches[].external", extensions),
    ]
}

pub(super) fn topology() -> Vec<Change> {
    let variables = |path| within(path, [Retired("definitionFrom", of_type("string"))]);
    let machines = || [vec![variables("variables.overrides[]")], deletion_timeouts()].concat();
    let checked = || {
        let check = [health_check(), vec![moved("enable", "enabled")]].concat();
        vec![within("machineHealthCheck", check), moved("machineHealthCheck", "healthCheck")]
    };
    vec![
        moved("class", "classRef.name"),
        moved("classNamespace", "classRef.namespace"),
        Retired("rolloutAfter", json!({ "type": "string", "format": "date-time" })),
        variables("variables[]"),
        within("controlPlane", [machines(), checked()].concat()),
        within(
            "workers.machineDeployments[]",
            [machines(), checked(), worker_strategy(MAX_IN_FLIGHT)].concat(),
        ),
        within("workers.machinePools[]", machines()),
    ]
}
