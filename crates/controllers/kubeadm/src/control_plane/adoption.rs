//! Taking over control plane Machines that were made without a control plane: all of them, or none.
//!
//! Nothing is remembered between passes. Whatever is still foreign is checked and taken again.

use crate::reasons;
use keelwright_api::bootstrap::{ClusterConfiguration, KubeadmConfig};
use keelwright_api::cluster::Machine;
use keelwright_contract::{key_files, owners};
use keelwright_engine::Wait;
use keelwright_object::ApiObject;

use super::survey::Survey;
use super::{ControlPlanePlan, intent, skew};
use crate::{blocker, history, secrets};

/// The Machines to adopt, if there is nothing against any of them.
pub(super) fn check<'a>(survey: &Survey<'a>) -> Result<Vec<&'a Machine>, Wait> {
    let Survey { control_plane, cluster, observed, .. } = *survey;
    let foreign = Vec::from_iter(observed.foreign());
    let objection = |machine: &&Machine| {
        let cause = require_adoptable(survey, machine).err()?;
        Some(format!("Machine {} {cause}", machine.name()))
    };
    let objections = Vec::from_iter(foreign.iter().filter_map(objection));
    if !objections.is_empty() {
        let message = format!("Nothing is adopted, created or deleted: {}", objections.join("; "));
        return Err(blocker(reasons::CANNOT_ADOPT, message));
    }
    if foreign.is_empty() {
        return Ok(foreign);
    }
    let config = &control_plane.spec.kubeadm_config_spec.cluster_configuration;
    // Machines that have yet to boot wait for key pairs, and none is generated once there are Machines.
    if observed.key_pairs.mint(cluster, config, control_plane, survey.has_run())?.is_some() {
        return Ok(Vec::new());
    }
    observed.key_pairs.files(cluster, config)?;
    Ok(foreign)
}

fn require_adoptable(survey: &Survey, machine: &Machine) -> Result<(), String> {
    let Survey { control_plane, observed, .. } = *survey;
    if let Some(owner) = owners::controller(machine) {
        return Err(format!("belongs to {} {}", owner.kind, owner.name));
    }
    // It has no hook, so its etcd member could not be removed in time.
    if machine.is_deleting() {
        return Err("is being deleted".to_owned());
    }
    let name = history::kubeadm_config_name(machine)
        .ok_or("was not bootstrapped by kubeadm: its spec.bootstrap.configRef names no KubeadmConfig")?;
    if let Some(version) = skew::too_far(machine, control_plane) {
        let wanted = &control_plane.spec.version;
        return Err(format!("runs {version}, more than one minor release from spec.version ({wanted})"));
    }
    let config = observed.foreign_configs.iter().find(|config| config.name() == name);
    let config = config.ok_or_else(|| format!("lacks its KubeadmConfig {name}"))?;
    let wanted = &control_plane.spec.kubeadm_config_spec;
    let built = intent::cluster_configuration(config, observed.founder(), wanted);
    match fixed_difference(built, &wanted.cluster_configuration) {
        Some(field) => Err(format!("differs in clusterConfiguration.{field}, which no rollout can change")),
        None => Ok(()),
    }
}

fn fixed_difference(built: &ClusterConfiguration, wanted: &ClusterConfiguration) -> Option<&'static str> {
    if built.etcd.external.is_some() != wanted.etcd.external.is_some() {
        return Some("etcd.external");
    }
    (key_files::directory(built) != key_files::directory(wanted)).then_some("certificatesDir")
}

/// Key pairs that a KubeadmConfig owns would go with its Machine, so this comes before any other step.
/// Bootstrap data stays with its config, and key pairs that the user supplied stay the user's.
pub(super) fn take_key_pairs(plan: &mut ControlPlanePlan, survey: &Survey) {
    // In a restore they may come before Machines that cannot be adopted.
    if survey.observed.replicas.is_empty() && survey.observed.foreign().next().is_none() {
        return;
    }
    for secret in survey.observed.key_pairs.0.values() {
        if secrets::is_managed(secret, survey.cluster) || owners::name_of::<KubeadmConfig>(secret).is_some() {
            plan.adopt(secret);
        }
    }
}
