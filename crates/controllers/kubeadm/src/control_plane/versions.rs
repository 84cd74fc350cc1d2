//! How a Machine's Kubernetes version compares with the control plane's.

use keelwright_api::cluster::Machine;
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::version::KubernetesVersion;
use keelwright_contract::in_place;

pub(super) fn version_of(machine: &Machine) -> Option<KubernetesVersion> {
    let reported = || Some(machine.status.as_ref()?.node_info.as_ref()?.kubelet_version.as_str());
    KubernetesVersion::parse(machine.spec.version.as_deref().or_else(reported)?).ok()
}

pub(super) fn has_wanted_version(machine: &Machine, control_plane: &KubeadmControlPlane) -> bool {
    version_of(machine) == KubernetesVersion::parse(&control_plane.spec.version).ok()
}

/// The Machine's version, if no API server of the wanted version may run beside it.
pub(super) fn too_far(machine: &Machine, control_plane: &KubeadmControlPlane) -> Option<KubernetesVersion> {
    let wanted = KubernetesVersion::parse(&control_plane.spec.version).ok()?;
    let before_update = in_place::running_version(machine).filter(|_| in_place::is_updating(machine));
    version_of(machine).into_iter().chain(before_update).find(|version| wanted.minor_skew(version).abs() > 1)
}

pub(super) fn is_upgrading<'a>(
    own: impl IntoIterator<Item = &'a Machine>,
    control_plane: &KubeadmControlPlane,
) -> bool {
    !own.into_iter().all(|machine| has_wanted_version(machine, control_plane))
}
