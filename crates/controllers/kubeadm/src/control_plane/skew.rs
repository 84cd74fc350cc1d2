//! Kubernetes' version skew rules. Admission sees one edit at a time; these see what is running.

use crate::reasons;
use keelwright_api::cluster::Machine;
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::replicas::listed;
use keelwright_api::version::KubernetesVersion;
use keelwright_contract::membership::is_control_plane;
use keelwright_contract::skew::KUBELET_LAG;
use keelwright_engine::Reason;
use keelwright_engine::Wait;
use keelwright_object::ApiObject;

use super::survey::Survey;
use crate::blocker;

const REASON: Reason = reasons::UNSUPPORTED_VERSION_SKEW;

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
    version_of(machine).filter(|version| wanted.minor_skew(version).abs() > 1)
}

/// Whether a Machine of the wanted version may join.
pub(super) fn require_supported(survey: &Survey) -> Result<(), Wait> {
    let Ok(wanted) = KubernetesVersion::parse(&survey.control_plane.spec.version) else { return Ok(()) };
    for replica in &survey.replicas {
        if let Some(version) = too_far(replica.machine(), survey.control_plane) {
            let message = format!(
                "Machine {} runs {version}, which is more than one minor release from spec.version ({wanted}). \
                 Go one minor release at a time",
                replica.name()
            );
            return Err(blocker(REASON, message));
        }
    }

    // Once a Machine has the new minor release, stopping would protect no worker.
    let lag = |machine| version_of(machine).map(|version| wanted.minor_skew(&version));
    let has_begun = survey.replicas.iter().any(|replica| lag(replica.machine()).is_none_or(|lag| lag == 0));
    let workers = survey.observed.others.iter().filter(|machine| !is_control_plane(*machine));
    let stranded = workers.filter(|worker| lag(worker).is_some_and(|lag| !(0..=KUBELET_LAG).contains(&lag)));
    let stranded = Vec::from_iter(stranded.map(ApiObject::name));
    if has_begun || survey.replicas.is_empty() || stranded.is_empty() {
        return Ok(());
    }
    let message = format!(
        "At {wanted} the control plane would be older than {}, or more than {KUBELET_LAG} minor releases \
         newer. Change the workers' version first",
        listed("Machine", stranded)
    );
    Err(blocker(REASON, message))
}
