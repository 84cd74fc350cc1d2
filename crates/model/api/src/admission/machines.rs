//! Admission of Machines, MachineSets, MachineDeployments and MachinePools.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde::Deserialize;

use super::{
    Draft, Field, Refusal, Subject,
    checks::{self, Role},
};
use crate::{annotations::SKIP_PREFLIGHT_CHECKS, cluster::*, labels, naming, selector};

const PREFLIGHT_CHECKS: [&str; 5] =
    ["All", "KubeadmVersionSkew", "KubernetesVersionSkew", "ControlPlaneIsStable", "ControlPlaneVersionSkew"];

pub(super) fn default_machine(draft: &mut Draft) -> Result<(), Refusal> {
    draft.prefix_version("spec.version");
    let timeout = MachineDeletion::DEFAULT_NODE_DELETION_TIMEOUT_SECONDS;
    draft.set_if_absent("spec.deletion.nodeDeletionTimeoutSeconds", timeout);
    Ok(())
}

pub(super) fn default_set(draft: &mut Draft) -> Result<(), Refusal> {
    default_group(draft, labels::SET_NAME)
}

pub(super) fn default_deployment(draft: &mut Draft) -> Result<(), Refusal> {
    default_group(draft, labels::DEPLOYMENT_NAME)?;
    if let Some(cluster) = draft.cluster_name() {
        select_by(draft, labels::CLUSTER_NAME, &cluster);
    }
    draft.set_if_absent("spec.rollout.strategy.type", "RollingUpdate");
    if draft.get("spec.rollout.strategy.type") == "RollingUpdate" {
        draft.set_if_absent("spec.rollout.strategy.rollingUpdate.maxSurge", 1);
        draft.set_if_absent("spec.rollout.strategy.rollingUpdate.maxUnavailable", 0);
    }
    Ok(())
}

pub(super) fn default_pool(draft: &mut Draft) -> Result<(), Refusal> {
    draft.prefix_version("spec.template.spec.version");
    let timeout = MachineDeletion::DEFAULT_NODE_DELETION_TIMEOUT_SECONDS;
    draft.set_if_absent("spec.template.spec.deletion.nodeDeletionTimeoutSeconds", timeout);
    draft.default_replicas()
}

fn default_group(draft: &mut Draft, name_label: &str) -> Result<(), Refusal> {
    draft.prefix_version("spec.template.spec.version");
    let given = Option::<LabelSelector>::deserialize(draft.get("spec.selector"));
    if given.is_ok_and(|given| given.as_ref().is_none_or(selector::is_empty)) {
        let name = draft.get("metadata.name").as_str().filter(|name| !name.is_empty());
        let name =
            name.ok_or_else(|| Refusal::of("spec.selector", "must be given when the name is generated"))?;
        select_by(draft, name_label, &naming::label_value(name));
    }
    draft.default_replicas()
}

fn select_by(draft: &mut Draft, label: &str, value: &str) {
    draft.set_key("spec.selector.matchLabels", label, value);
    draft.set_key("spec.template.metadata.labels", label, value);
}

pub(super) fn check_machine(
    root: &Field,
    Subject { metadata, spec }: &Subject<MachineSpec>,
    _: Option<&MachineSpec>,
) {
    let has_label = |key| metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(key));
    let role = if has_label(labels::CONTROL_PLANE) { Role::ControlPlane } else { Role::Worker };
    check_machine_spec(&root.at("spec"), spec, role);
    // A pool's machines boot from the pool's own data.
    let in_pool = has_label(labels::POOL_NAME)
        || metadata.owner_references.iter().flatten().any(|owner| owner.kind == "MachinePool");
    if !in_pool {
        check_bootstrap(&root.at("spec"), spec);
    }
}

fn check_machine_spec(field: &Field, spec: &MachineSpec, role: Role) {
    if let Some(version) = &spec.version {
        checks::version(&field.at("version"), version);
    }
    checks::taints(field.at("taints"), &spec.taints, role);
}

fn check_bootstrap(field: &Field, spec: &MachineSpec) {
    if spec.bootstrap == Bootstrap::default() {
        field.at("bootstrap").refuse("needs a configRef or a dataSecretName");
    }
}

pub(super) fn check_set(
    root: &Field,
    Subject { metadata, spec }: &Subject<MachineSetSpec>,
    _: Option<&MachineSetSpec>,
) {
    check_skipped_preflight(root, metadata);
    check_template(&root.at("spec"), &spec.cluster_name, &spec.selector, &spec.template);
    checks::machine_naming(&root.at("spec"), &spec.machine_naming, "machineSet");
}

pub(super) fn check_deployment(
    root: &Field,
    Subject { metadata, spec }: &Subject<MachineDeploymentSpec>,
    _: Option<&MachineDeploymentSpec>,
) {
    checks::name_fits_a_label(root, metadata);
    check_skipped_preflight(root, metadata);
    check_template(&root.at("spec"), &spec.cluster_name, &spec.selector, &spec.template);
    checks::machine_naming(&root.at("spec"), &spec.machine_naming, "machineSet");
    checks::count_or_percentage(
        &root.at("spec.remediation.maxInFlight"),
        spec.remediation.max_in_flight.as_ref(),
    );
    checks::rollout_strategy(&root.at("spec.rollout.strategy"), spec.rollout.strategy.as_ref());
}

pub(super) fn check_pool(
    root: &Field,
    Subject { spec, .. }: &Subject<MachinePoolSpec>,
    _: Option<&MachinePoolSpec>,
) {
    if spec.replicas.is_some_and(i32::is_negative) {
        root.at("spec.replicas").refuse("cannot be negative");
    }
    check_workers(&root.at("spec"), &spec.cluster_name, &spec.template);
}

fn check_template(spec: &Field, cluster: &str, wanted: &LabelSelector, template: &MachineTemplate) {
    checks::selector(&spec.at("selector"), wanted);
    if !selector::matches(wanted, &template.metadata.labels) {
        let query = selector::to_query(wanted);
        spec.at("template.metadata.labels").refuse(format!("must match spec.selector ({query})"));
    }
    check_workers(spec, cluster, template);
}

fn check_workers(spec: &Field, cluster: &str, template: &MachineTemplate) {
    checks::template_meta(&spec.at("template.metadata"), &template.metadata);
    let machine = spec.at("template.spec");
    if template.spec.cluster_name != cluster {
        machine.at("clusterName").refuse(format!("must equal spec.clusterName ({cluster})"));
    }
    check_machine_spec(&machine, &template.spec, Role::Worker);
    check_bootstrap(&machine, &template.spec);
}

fn check_skipped_preflight(root: &Field, metadata: &ObjectMeta) {
    let skipped = metadata.annotations.as_ref().and_then(|all| all.get(SKIP_PREFLIGHT_CHECKS));
    let mut names = skipped.into_iter().flat_map(|list| list.split_terminator(',')).map(str::trim);
    if let Some(unknown) = names.find(|name| !PREFLIGHT_CHECKS.contains(name)) {
        let known = PREFLIGHT_CHECKS.join(", ");
        root.at("metadata.annotations")
            .refuse(format!("{SKIP_PREFLIGHT_CHECKS} takes {known}, not {unknown:?}"));
    }
}
