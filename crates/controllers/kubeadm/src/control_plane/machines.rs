//! Making a control plane Machine with its parts, and keeping its metadata in line.

use keelwright_api::annotations::{KCP_CLEANUP_HOOK, REMEDIATION_FOR, REMEDIATION_IN_PROGRESS};
use keelwright_api::bootstrap::{self, KubeadmConfig};
use keelwright_api::cluster::{Bootstrap, Cluster, Machine, MachineSpec};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::{ConditionGate, ContractRef};
use keelwright_api::version::KubernetesVersion;
use keelwright_api::{labels, naming, replicas};
use keelwright_contract::{age, provider};
use keelwright_engine::machine_parts::{self, UnfinishedMachine};
use keelwright_engine::{Wait, inherit};
use keelwright_object::{ApiObject, Object};
use serde_json::json;

use super::adoption::{self, as_built};
use super::assessment::Assessment;
use super::observed::{Observed, Replica, part_source};
use super::state::FIRST_MACHINE;
use super::{
    ControlPlanePlan, drift, expiry, has_stacked_etcd, health, intent, labels_and_taints, settings, skew,
};
use crate::bootstrap::supported_version;
use crate::{reasons, secrets};

const DEFAULT_NAME: &str = "{{ .kubeadmControlPlane.name }}-{{ .random }}";

/// The version and the template of a new Machine, if the spec allows one.
pub(super) fn require_creatable<'a>(
    assessment: &Assessment<'a>,
) -> Result<(KubernetesVersion, &'a Object), Wait> {
    let spec = &assessment.control_plane.spec;
    let version = supported_version(&spec.kubeadm_config_spec, Some(&spec.version))?;
    skew::require_supported(assessment)?;
    let template = assessment
        .observed
        .template
        .as_ref()
        .map_err(|missing| Wait::new(reasons::WAITING_FOR_TEMPLATE, missing))?;
    Ok((version, template))
}

/// Makes one more Machine, or finishes the one that an earlier reconcile began.
pub(super) fn create(
    plan: &mut ControlPlanePlan,
    assessment: &Assessment,
    failure_domain: Option<String>,
) -> Result<(), Wait> {
    let Assessment { control_plane, cluster, observed, .. } = *assessment;
    let spec = &control_plane.spec;
    let (version, template) = require_creatable(assessment)?;

    let (name, parts) = match unfinished(plan, observed).next() {
        Some(begun) if can_finish(plan, begun) => (begun.name.clone(), begun.parts.as_slice()),
        Some(begun) => {
            discard_unfinished(plan, observed);
            let message = format!("The outdated parts of Machine {} must go first", begun.name);
            return Err(Wait::new(reasons::DISCARDING_PARTS, message));
        }
        None => (reserve_name(plan, control_plane, cluster)?, [].as_slice()),
    };

    if assessment.replicas.is_empty() {
        plan.set_state(&FIRST_MACHINE, &name);
    }
    // The provider's webhook is the likeliest to refuse, so its part goes first.
    if parts.iter().all(is_config) {
        let mut infrastructure = provider::instantiate(template, &name);
        propagate_metadata(&mut infrastructure, control_plane, cluster);
        plan.create(infrastructure);
    }
    if !parts.iter().any(is_config) {
        plan.create(config(control_plane, cluster, &name, &version, assessment.replicas.is_empty()));
    }
    let config_ref =
        ContractRef { api_group: bootstrap::GROUP.into(), kind: "KubeadmConfig".into(), name: name.clone() };
    let machine_spec = MachineSpec {
        cluster_name: cluster.name().to_owned(),
        version: Some(spec.version.clone()),
        bootstrap: Bootstrap { config_ref: Some(config_ref), data_secret_name: None },
        infrastructure_ref: provider::instance_of(&spec.machine_template.spec.infrastructure_ref, &name),
        failure_domain,
        ..MachineSpec::default()
    };
    let mut machine = machine_parts::new_machine(control_plane, &name, machine_spec);
    propagate(&mut machine, assessment);
    // The count of retries passes on to the Machine that replaces a remediated one.
    if let Some(attempt) = plan.object.annotation(REMEDIATION_IN_PROGRESS) {
        machine.set_annotation(REMEDIATION_FOR, attempt);
    }
    plan.create(machine);
    Ok(())
}

fn reserve_name(
    plan: &mut ControlPlanePlan,
    control_plane: &KubeadmControlPlane,
    cluster: &Cluster,
) -> Result<String, Wait> {
    let template = control_plane.spec.machine_naming.template.as_deref().unwrap_or(DEFAULT_NAME);
    let values = json!({ "cluster": { "name": cluster.name() }, "kubeadmControlPlane": { "name": control_plane.name() } });
    part_source(control_plane)
        .begin(plan, template, values)
        .map_err(|error| Wait::new(reasons::INVALID_CONFIGURATION, error))
}

fn config(
    control_plane: &KubeadmControlPlane,
    cluster: &Cluster,
    name: &str,
    version: &KubernetesVersion,
    is_first: bool,
) -> KubeadmConfig {
    let wanted = &control_plane.spec.kubeadm_config_spec;
    let mut spec = wanted.clone();
    if is_first {
        spec.join_configuration = Default::default();
    } else {
        spec.init_configuration = Default::default();
        // This tells the bootstrap provider never to run `kubeadm init` here.
        spec.join_configuration.control_plane.get_or_insert_default();
    }
    spec.cluster_configuration = settings::for_version(&wanted.cluster_configuration, version);
    let mut config = KubeadmConfig { metadata: secrets::metadata_in(cluster, name), spec, status: None };
    propagate_metadata(&mut config, control_plane, cluster);
    intent::record(&mut config, wanted);
    config
}

/// The reserved names that still lack their Machine, with what exists of each.
fn unfinished<'a>(
    plan: &ControlPlanePlan,
    observed: &'a Observed,
) -> impl Iterator<Item = &'a UnfinishedMachine> + use<'a> {
    let names = plan.unfinished();
    observed.unfinished.iter().filter(move |machine| names.contains(&machine.name))
}

fn is_config(part: &Object) -> bool {
    part.resource.is::<KubeadmConfig>()
}

/// A config is made from the spec and not from a template, so its contents are compared too.
fn can_finish(plan: &ControlPlanePlan, machine: &UnfinishedMachine) -> bool {
    let control_plane = &plan.object;
    let is_up_to_date = |part: &Object| {
        if !is_config(part) {
            return !drift::is_from_another_template(control_plane, part);
        }
        let changes =
            part.parse().ok().and_then(|config| drift::config_changes(control_plane, &config, None));
        changes.is_some_and(|fields| fields.is_empty())
    };
    part_source(control_plane).can_finish(plan, machine) && machine.parts.iter().all(is_up_to_date)
}

/// Deletes the parts of Machines that were begun and are no longer wanted, and then gives up their names.
pub(super) fn discard_unfinished(plan: &mut ControlPlanePlan, observed: &Observed) {
    let source = part_source(&plan.object);
    for machine in unfinished(plan, observed) {
        source.discard(plan, machine);
    }
}

/// Brings over the changes that need no new Machine.
pub(super) fn propagate_to(plan: &mut ControlPlanePlan, assessment: &Assessment, replica: &Replica) {
    let Assessment { control_plane, cluster, .. } = *assessment;
    plan.update(&replica.machine, |machine| propagate(machine, assessment));
    if replica.machine.is_deleting() {
        return;
    }
    if let Some(config) = &replica.parts.config {
        plan.update(config, |config| {
            propagate_metadata(config, control_plane, cluster);
            as_built::record_inherited(
                config,
                adoption::init_config(assessment.observed),
                &control_plane.spec.kubeadm_config_spec,
            );
            expiry::record(config, assessment, replica);
        });
    }
    if let Some(infrastructure) = &replica.parts.infrastructure {
        plan.update(infrastructure, |infrastructure| {
            propagate_metadata(infrastructure, control_plane, cluster);
            as_built::record_template(infrastructure, control_plane);
        });
    }
}

fn propagate(machine: &mut Machine, assessment: &Assessment) {
    let Assessment { control_plane, cluster, now, .. } = *assessment;
    let template = &control_plane.spec.machine_template.spec;
    propagate_metadata(machine, control_plane, cluster);
    age::note_creation(machine, now);
    if !machine.is_deleting() {
        machine.set_annotation(KCP_CLEANUP_HOOK, "");
    }
    machine.spec.deletion = template.deletion.with_defaults();
    machine.spec.taints = template.taints.clone();

    let own_types =
        || health::condition_types(has_stacked_etcd(control_plane)).chain([labels_and_taints::CONDITION]);
    // A Machine that has run without this gate gets it only once it passes. Otherwise a health check could replace
    // an adopted Machine for a taint that its user removed long ago.
    let is_due = |type_: &&str| {
        *type_ != labels_and_taints::CONDITION
            || machine.metadata.creation_timestamp.is_none()
            || replicas::is_true(machine, type_)
            || machine.spec.readiness_gates.iter().any(|gate| gate.condition_type == *type_)
    };
    let own = own_types()
        .filter(is_due)
        .map(|type_| ConditionGate { condition_type: type_.to_owned(), polarity: None });
    let users =
        template.readiness_gates.iter().filter(|gate| !own_types().any(|own| own == gate.condition_type));
    machine.spec.readiness_gates = own.chain(users.cloned()).collect();
}

fn propagate_metadata(child: &mut impl ApiObject, control_plane: &KubeadmControlPlane, cluster: &Cluster) {
    let metadata = &control_plane.spec.machine_template.metadata;
    inherit(child, &metadata.labels, &metadata.annotations);
    child.set_label(labels::CLUSTER_NAME, cluster.name());
    child.set_label(labels::CONTROL_PLANE, "");
    child.set_label(labels::CONTROL_PLANE_NAME, naming::label_value(control_plane.name()));
}

/// Lets a deleted Machine's infrastructure go.
pub(super) fn release(plan: &mut ControlPlanePlan, machine: &Machine) {
    plan.update(machine, |machine| machine.remove_annotation(KCP_CLEANUP_HOOK));
}
