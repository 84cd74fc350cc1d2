//! Signs that a cluster has run before. Any of them rules out new key pairs and a second `kubeadm init`.

use keelwright_api::bootstrap;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::condition_types::CONTROL_PLANE_INITIALIZED;
use keelwright_contract::membership::is_control_plane;

pub(crate) fn is_initialized(cluster: &Cluster) -> bool {
    cluster.status.as_ref().is_some_and(|status| {
        status.initialization.control_plane_initialized == Some(true)
            || status.conditions.is_true(CONTROL_PLANE_INITIALIZED)
    })
}

pub(crate) fn node_name(machine: &Machine) -> Option<&str> {
    Some(&machine.status.as_ref()?.node_ref.as_ref()?.name)
}

/// Whether the Machine was ever given bootstrap data. Its spec shows that even when its status is lost.
pub(crate) fn has_had_data(machine: &Machine) -> bool {
    machine.spec.bootstrap.data_secret_name.is_some() || machine.spec.provider_id.is_some()
}

pub(crate) fn kubeadm_config_name(machine: &Machine) -> Option<&str> {
    let config = machine.spec.bootstrap.config_ref.as_ref()?;
    (config.api_group == bootstrap::GROUP && config.kind == "KubeadmConfig").then_some(&config.name)
}

/// Whether the Machine may hold, or trust, the cluster's key pairs.
///
/// A worker with bootstrap data from elsewhere can boot before the cluster exists, so only its Node counts.
pub(crate) fn has_booted(machine: &Machine) -> bool {
    let runs_kubeadm = kubeadm_config_name(machine).is_some();
    node_name(machine).is_some() || (has_had_data(machine) && (runs_kubeadm || is_control_plane(machine)))
}
