//! What can be said about a ClusterClass, or a Cluster's topology, without looking at another object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::{
    Field, Refusal, Request, Subject,
    checks::{self, Role},
};
use crate::{
    annotations::{UNSAFE_SKIP_CLASS_CHECK, UPGRADE_CONCURRENCY},
    cluster::*,
    naming,
    version::KubernetesVersion,
};

const NO_EXTENSIONS: &str = "needs a runtime extension, and those are not supported";

pub(super) fn check_cluster(
    root: &Field,
    metadata: &ObjectMeta,
    spec: &ClusterSpec,
    old: Option<&ClusterSpec>,
) {
    let field = root.at("spec.topology");
    let adopts = metadata.annotations.as_ref().is_some_and(|all| all.contains_key(UNSAFE_SKIP_CLASS_CHECK));
    match (old.map(|old| old.topology.is_some()), &spec.topology) {
        (Some(true), None) => field.refuse("cannot be removed"),
        (Some(false), Some(_)) if !adopts => field.refuse(format!(
            "cannot be added to an existing Cluster, unless it has the annotation {UNSAFE_SKIP_CLASS_CHECK}"
        )),
        _ => {}
    }
    let Some(Topology { version, control_plane, workers, .. }) = &spec.topology else { return };
    checks::version(&field.at("version"), version);

    let at = field.at("controlPlane");
    checks::template_meta(&at.at("metadata"), &control_plane.metadata);
    checks::taints(at.at("taints"), &control_plane.taints, Role::ControlPlane);
    checks::remediation(&at.at("healthCheck.remediation"), &control_plane.health_check.remediation);

    for (at, entry) in field.at("workers.machineDeployments").items(&workers.machine_deployments) {
        checks::template_meta(&at.at("metadata"), &entry.metadata);
        checks::taints(at.at("taints"), &entry.taints, Role::Worker);
        checks::rollout_strategy(&at.at("rollout.strategy"), entry.rollout.strategy.as_ref());
        check_worker_remediation(&at, &entry.health_check.remediation);
        if entry.replicas.is_some_and(i32::is_negative) {
            at.at("replicas").refuse("cannot be negative");
        }
    }
    for (at, entry) in field.at("workers.machinePools").items(&workers.machine_pools) {
        checks::template_meta(&at.at("metadata"), &entry.metadata);
        checks::taints(at.at("taints"), &entry.taints, Role::Worker);
        if entry.replicas.is_some_and(i32::is_negative) {
            at.at("replicas").refuse("cannot be negative");
        }
    }
}

/// Judged whenever it changes, even with the spec left alone: that cannot hold up a finalizer's removal.
pub(super) fn check_upgrade_concurrency(request: &Request) -> Result<(), Refusal> {
    let [new, old] = [request.object, request.old].map(|cluster| {
        cluster.and_then(|cluster| cluster["metadata"]["annotations"][UPGRADE_CONCURRENCY].as_str())
    });
    match new {
        Some(text) if new != old && !text.parse::<u32>().is_ok_and(|count| count > 0) => {
            let cause = format!("{UPGRADE_CONCURRENCY} must be a whole number of at least 1, not {text:?}");
            Err(Refusal::of("metadata.annotations", cause))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_class(
    root: &Field,
    Subject { spec, .. }: &Subject<ClusterClassSpec>,
    _: Option<&ClusterClassSpec>,
) {
    for (path, reference) in spec.template_refs() {
        if reference.kind.strip_suffix("Template").is_none_or(str::is_empty) {
            root.at(&path)
                .at("kind")
                .refuse(format!("{} is no template: the kind must end in Template", reference.kind));
        }
    }
    let field = root.at("spec");
    check_naming(&field.at("infrastructure"), &spec.infrastructure.naming, json!({}));
    check_control_plane_class(&field.at("controlPlane"), &spec.control_plane);
    for (at, class) in field.at("workers.machineDeployments").items(&spec.workers.machine_deployments) {
        check_naming(&at, &class.naming, json!({ "machineDeployment": { "topologyName": "workers" } }));
        checks::template_meta(&at.at("metadata"), &class.metadata);
        checks::taints(at.at("taints"), &class.taints, Role::Worker);
        checks::rollout_strategy(&at.at("rollout.strategy"), class.rollout.strategy.as_ref());
        check_worker_remediation(&at, &class.health_check.remediation);
    }
    for (at, class) in field.at("workers.machinePools").items(&spec.workers.machine_pools) {
        check_naming(&at, &class.naming, json!({ "machinePool": { "topologyName": "workers" } }));
        checks::template_meta(&at.at("metadata"), &class.metadata);
        checks::taints(at.at("taints"), &class.taints, Role::Worker);
    }
    check_versions(field.at("kubernetesVersions"), &spec.kubernetes_versions);

    for (at, patch) in field.at("patches").items(&spec.patches) {
        if patch.external.is_some() {
            at.at("external").refuse(format!("the patch {:?} {NO_EXTENSIONS}: use definitions", patch.name));
        }
    }
    if spec.upgrade != ClusterClassUpgrade::default() {
        field.at("upgrade.external").refuse(format!("{NO_EXTENSIONS}: use kubernetesVersions"));
    }
}

fn check_control_plane_class(field: &Field, class: &ControlPlaneClass) {
    check_naming(field, &class.naming, json!({}));
    checks::template_meta(&field.at("metadata"), &class.metadata);
    checks::taints(field.at("taints"), &class.taints, Role::ControlPlane);
    checks::remediation(&field.at("healthCheck.remediation"), &class.health_check.remediation);
    if class.machine_infrastructure.is_none() && class.health_check != Default::default() {
        field.at("healthCheck").refuse("needs machineInfrastructure, or there are no Machines to check");
    }
}

fn check_worker_remediation(workers: &Field, remediation: &MachineDeploymentTopologyRemediation) {
    let field = workers.at("healthCheck.remediation");
    checks::remediation(&field, &remediation.health_check);
    checks::count_or_percentage(&field.at("maxInFlight"), remediation.max_in_flight.as_ref());
}

/// `values` holds what the template may use besides `.cluster.name` and `.random`.
fn check_naming(part: &Field, given: &ClassNaming, mut values: Value) {
    let Some(template) = &given.template else { return };
    values["cluster"] = json!({ "name": "cluster" });
    values["random"] = "bbbbb".into();
    if let Err(error) = naming::render(template, &values) {
        part.at("naming.template").refuse(error.to_string());
    }
}

fn check_versions(field: Field, versions: &[String]) {
    let mut previous: Option<KubernetesVersion> = None;
    for (field, text) in field.items(versions) {
        let Ok(version) = KubernetesVersion::parse(text) else {
            checks::version(&field, text);
            continue;
        };
        if version.to_string() != *text {
            field.warn(format!("no Cluster can ask for this version: write {version}"));
        }
        match &previous {
            Some(previous) if !version.may_follow(previous) => {
                field.refuse(format!("must be newer than {previous}, which comes before it"));
            }
            Some(previous) if version.minor_skew(previous) > 1 => {
                field.refuse(format!("skips a minor release after {previous}: list a version of each"));
            }
            _ => {}
        }
        previous = Some(version);
    }
}
