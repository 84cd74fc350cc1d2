//! Machines that this controller did not make.
//!
//! Those that were made without a control plane are taken over: all of them, or none. Nothing is remembered
//! about that, so whatever is still foreign is checked and taken again. [`as_built`] tells whether a Machine
//! that others made is up to date, so that adopting it replaces nothing.

pub(super) mod as_built;

use keelwright_api::bootstrap::{ClusterConfiguration, KubeadmConfig};
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_contract::{key_files, owners};
use keelwright_engine::Wait;
use keelwright_object::ApiObject;

use self::as_built::{cluster_configuration, find_init_config};
use super::observed::Observed;
use super::{ControlPlanePlan, versions};
use crate::{history, reasons, secrets};

/// Why a Machine cannot be adopted. The text follows its name.
#[derive(Debug, thiserror::Error)]
enum Objection {
    #[error("belongs to {kind} {name}")]
    Owned { kind: String, name: String },
    #[error("is being deleted")]
    Deleting,
    #[error("was not bootstrapped by kubeadm: its spec.bootstrap.configRef names no KubeadmConfig")]
    NotKubeadm,
    #[error("runs {version}, more than one minor release from spec.version ({wanted})")]
    VersionSkew { version: String, wanted: String },
    #[error("lacks its KubeadmConfig {0}")]
    NoConfig(String),
    #[error("differs in clusterConfiguration.{0}, which no rollout can change")]
    FixedField(&'static str),
}

/// The Machines to adopt, if there is nothing against any of them.
pub(super) fn check<'a>(
    control_plane: &KubeadmControlPlane,
    cluster: &Cluster,
    observed: &'a Observed,
    has_run: bool,
) -> Result<Vec<&'a Machine>, Wait> {
    let foreign: Vec<_> = observed.foreign().collect();
    let objection = |machine: &&Machine| {
        let cause = require_adoptable(control_plane, observed, machine).err()?;
        Some(format!("Machine {} {cause}", machine.name()))
    };
    let objections: Vec<_> = foreign.iter().filter_map(objection).collect();
    if !objections.is_empty() {
        let message = format!("Nothing is adopted, created or deleted: {}", objections.join("; "));
        return Err(Wait::new(reasons::CANNOT_ADOPT, message));
    }
    if foreign.is_empty() {
        return Ok(foreign);
    }
    let config = &control_plane.spec.kubeadm_config_spec.cluster_configuration;
    // Machines that have yet to boot wait for key pairs, and none is generated once there are Machines.
    if observed.key_pairs.generate_missing(cluster, config, control_plane, has_run)?.is_some() {
        return Ok(Vec::new());
    }
    observed.key_pairs.files(cluster, config)?;
    Ok(foreign)
}

fn require_adoptable(
    control_plane: &KubeadmControlPlane,
    observed: &Observed,
    machine: &Machine,
) -> Result<(), Objection> {
    if let Some(owner) = owners::controller(machine) {
        return Err(Objection::Owned { kind: owner.kind, name: owner.name });
    }
    // It has no hook, so its etcd member could not be removed in time.
    if machine.is_deleting() {
        return Err(Objection::Deleting);
    }
    let name = history::kubeadm_config_name(machine).ok_or(Objection::NotKubeadm)?;
    if let Some(version) = versions::too_far(machine, control_plane) {
        let wanted = control_plane.spec.version.clone();
        return Err(Objection::VersionSkew { version: version.to_string(), wanted });
    }
    let config = observed.foreign_configs.iter().find(|config| config.name() == name);
    let config = config.ok_or_else(|| Objection::NoConfig(name.to_owned()))?;
    let wanted = &control_plane.spec.kubeadm_config_spec;
    let built = cluster_configuration(config, init_config(observed), wanted);
    match fixed_difference(built, &wanted.cluster_configuration) {
        Some(field) => Err(Objection::FixedField(field)),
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
pub(super) fn take_key_pairs(plan: &mut ControlPlanePlan, cluster: &Cluster, observed: &Observed) {
    // In a restore they may come before Machines that cannot be adopted.
    if observed.replicas.is_empty() && observed.foreign().next().is_none() {
        return;
    }
    for secret in observed.key_pairs.0.values() {
        if secrets::is_managed(secret, cluster) || owners::name_of::<KubeadmConfig>(secret).is_some() {
            plan.adopt(secret);
        }
    }
}

/// The config that ran `kubeadm init`, if it is still there.
pub(super) fn init_config(observed: &Observed) -> Option<&KubeadmConfig> {
    let own = observed.replicas.iter().filter_map(|replica| replica.parts.config.as_ref());
    find_init_config(own.chain(&observed.foreign_configs))
}
