//! Making a control plane Machine with its parts, and keeping what can change in place.

use crate::reasons;
use keelwright_api::annotations::KCP_CLEANUP_HOOK;
use keelwright_api::bootstrap::{self, KubeadmConfig};
use keelwright_api::cluster::{Bootstrap, Cluster, Machine, MachineSpec};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::{ConditionGate, ContractRef};
use keelwright_api::version::KubernetesVersion;
use keelwright_api::{labels, naming, replicas};
use keelwright_contract::{age, provider};
use keelwright_engine::{Wait, inherit};
use keelwright_object::{ApiObject, Object};
use serde_json::json;

use super::observed::{Observed, Parts, Replica};
use super::survey::{FIRST_MACHINE, Survey};
use super::{
    ControlPlanePlan, expiry, has_stacked_etcd, health, intent, labels_and_taints, remediation, settings,
    skew,
};
use crate::bootstrap::supported_version;
use crate::{blocker, secrets};

const DEFAULT_NAME: &str = "{{ .kubeadmControlPlane.name }}-{{ .random }}";

/// The version and the template of a new Machine, if the spec allows one.
pub(super) fn require_creatable<'a>(survey: &Survey<'a>) -> Result<(KubernetesVersion, &'a Object), Wait> {
    let spec = &survey.control_plane.spec;
    let version = supported_version(&spec.kubeadm_config_spec, Some(&spec.version))?;
    skew::require_supported(survey)?;
    let template = survey
        .observed
        .template
        .as_ref()
        .map_err(|missing| blocker(reasons::WAITING_FOR_TEMPLATE, missing))?;
    Ok((version, template))
}

/// Makes one more Machine, or finishes the one that an earlier pass began.
pub(super) fn create(
    plan: &mut ControlPlanePlan,
    survey: &Survey,
    failure_domain: Option<String>,
) -> Result<(), Wait> {
    let Survey { control_plane, cluster, observed, .. } = *survey;
    let spec = &control_plane.spec;
    let (version, template) = require_creatable(survey)?;

    let no_parts = Parts::default();
    let (name, parts) = match unfinished(plan, observed).next() {
        Some((name, parts)) if is_reusable(parts, control_plane) && !plan.may_be_taken(name) => {
            (name.clone(), parts)
        }
        Some((name, _)) => {
            discard_unfinished(plan, observed);
            return Err(blocker(
                reasons::DISCARDING_PARTS,
                format!("The outdated parts of Machine {name} must go first"),
            ));
        }
        None => (reserve_name(plan, control_plane, cluster)?, &no_parts),
    };

    if survey.replicas.is_empty() {
        plan.set_note(FIRST_MACHINE, name.as_str());
    }
    // The provider's webhook is the likeliest to refuse, so its part goes first.
    if parts.infrastructure.is_none() {
        let mut infrastructure = provider::instantiate(template, &name);
        pass_down_metadata(&mut infrastructure, control_plane, cluster);
        plan.create(infrastructure);
    }
    if parts.config.is_none() {
        plan.create(config(control_plane, cluster, &name, &version, survey.replicas.is_empty()));
    }
    let config_ref =
        ContractRef { api_group: bootstrap::GROUP.into(), kind: "KubeadmConfig".into(), name: name.clone() };
    let mut machine = Machine {
        metadata: secrets::metadata_in(cluster, &name),
        spec: MachineSpec {
            cluster_name: cluster.name().to_owned(),
            version: Some(spec.version.clone()),
            bootstrap: Bootstrap { config_ref: Some(config_ref), data_secret_name: None },
            infrastructure_ref: provider::instance_of(&spec.machine_template.spec.infrastructure_ref, &name),
            failure_domain,
            ..MachineSpec::default()
        },
        status: None,
    };
    pass_down(&mut machine, survey);
    remediation::mark_successor(&mut machine, plan);
    plan.create(machine);
    Ok(())
}

fn reserve_name(
    plan: &mut ControlPlanePlan,
    control_plane: &KubeadmControlPlane,
    cluster: &Cluster,
) -> Result<String, Wait> {
    let template = control_plane.spec.machine_naming.template.as_deref().unwrap_or(DEFAULT_NAME);
    let name_with = |random: &str| {
        let values = json!({
            "cluster": { "name": cluster.name() },
            "kubeadmControlPlane": { "name": control_plane.name() },
            "random": random,
        });
        match naming::render(template, &values) {
            Ok(name) if name.contains(random) => Ok(name),
            Ok(_) => Err("it must use {{ .random }}".to_owned()),
            Err(error) => Err(error.to_string()),
        }
    };
    plan.reserve(name_with).map_err(|cause| {
        blocker(reasons::INVALID_CONFIGURATION, format!("spec.machineNaming.template is unusable: {cause}"))
    })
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
    pass_down_metadata(&mut config, control_plane, cluster);
    intent::record(&mut config, wanted);
    config
}

/// The reserved names that still lack their Machine, with what exists of each.
fn unfinished<'a>(
    plan: &ControlPlanePlan,
    observed: &'a Observed,
) -> impl Iterator<Item = &'a (String, Parts)> + use<'a> {
    let names = plan.unfinished();
    observed.unfinished.iter().filter(move |(name, _)| names.contains(name))
}

fn is_reusable(parts: &Parts, control_plane: &KubeadmControlPlane) -> bool {
    let config_fits = parts.config.as_ref().is_none_or(|config| {
        !config.is_deleting()
            && intent::config_changes(control_plane, config, None).is_some_and(|fields| fields.is_empty())
    });
    let infrastructure_fits = parts.infrastructure.as_ref().is_none_or(|infrastructure| {
        !infrastructure.is_deleting() && !intent::is_from_another_template(control_plane, infrastructure)
    });
    config_fits && infrastructure_fits
}

/// Deletes the parts of Machines that were begun and are no longer wanted, and then gives up their names.
pub(super) fn discard_unfinished(plan: &mut ControlPlanePlan, observed: &Observed) {
    for (name, Parts { config, infrastructure }) in unfinished(plan, observed) {
        config.iter().for_each(|config| plan.delete(config));
        infrastructure.iter().for_each(|infrastructure| plan.delete(infrastructure));
        if config.is_none() && infrastructure.is_none() {
            plan.abandon(name);
        }
    }
}

/// Brings over the changes that need no new Machine.
pub(super) fn update_in_place(plan: &mut ControlPlanePlan, survey: &Survey, replica: &Replica) {
    let Survey { control_plane, cluster, .. } = *survey;
    plan.update(&replica.machine, |machine| pass_down(machine, survey));
    if replica.machine.is_deleting() {
        return;
    }
    if let Some(config) = &replica.parts.config {
        plan.update(config, |config| {
            pass_down_metadata(config, control_plane, cluster);
            intent::record_inherited(
                config,
                survey.observed.founder(),
                &control_plane.spec.kubeadm_config_spec,
            );
            expiry::record(config, survey, replica);
        });
    }
    if let Some(infrastructure) = &replica.parts.infrastructure {
        plan.update(infrastructure, |infrastructure| {
            pass_down_metadata(infrastructure, control_plane, cluster);
            intent::record_template(infrastructure, control_plane);
        });
    }
}

fn pass_down(machine: &mut Machine, survey: &Survey) {
    let Survey { control_plane, cluster, now, .. } = *survey;
    let template = &control_plane.spec.machine_template.spec;
    pass_down_metadata(machine, control_plane, cluster);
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

fn pass_down_metadata(child: &mut impl ApiObject, control_plane: &KubeadmControlPlane, cluster: &Cluster) {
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
