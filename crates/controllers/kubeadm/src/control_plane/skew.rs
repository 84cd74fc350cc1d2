//! Kubernetes' version skew rules. Admission sees one edit at a time; these see what is running.

use keelwright_api::cluster::MachinePool;
use keelwright_api::replicas::listed;
use keelwright_api::version::KubernetesVersion;
use keelwright_contract::membership::is_control_plane;
use keelwright_contract::skew::KUBELET_LAG;
use keelwright_engine::Wait;
use keelwright_object::ApiObject;

use super::assessment::Assessment;
use super::versions::{too_far, version_of};
use crate::reasons;

/// Whether a Machine of the wanted version may join.
pub(super) fn require_supported(assessment: &Assessment) -> Result<(), Wait> {
    let Ok(wanted) = KubernetesVersion::parse(&assessment.control_plane.spec.version) else { return Ok(()) };
    for replica in &assessment.replicas {
        if let Some(version) = too_far(replica.machine(), assessment.control_plane) {
            let message = format!(
                "Machine {} runs {version}, which is more than one minor release from spec.version ({wanted}). \
                 Go one minor release at a time",
                replica.name()
            );
            return Err(Wait::new(reasons::UNSUPPORTED_VERSION_SKEW, message));
        }
    }

    // Once a Machine has the new minor release, stopping would protect no worker.
    let lag = |machine| version_of(machine).map(|version| wanted.minor_skew(&version));
    let has_begun =
        assessment.replicas.iter().any(|replica| lag(replica.machine()).is_none_or(|lag| lag == 0));
    if has_begun || assessment.replicas.is_empty() {
        return Ok(());
    }
    let is_out_of_skew =
        |version: KubernetesVersion| !(0..=KUBELET_LAG).contains(&wanted.minor_skew(&version));
    let workers = assessment.observed.others.iter().filter(|machine| !is_control_plane(*machine));
    let machines: Vec<_> = workers
        .filter(|worker| version_of(worker).is_some_and(is_out_of_skew))
        .map(ApiObject::name)
        .collect();
    let pools = assessment.observed.pools.iter().filter(|pool| host_versions(pool).any(is_out_of_skew));
    let pools: Vec<_> = pools.map(ApiObject::name).collect();
    let out_of_skew = match (machines.is_empty(), pools.is_empty()) {
        (false, _) => listed("Machine", machines),
        (true, false) => format!("the hosts of {}", listed("MachinePool", pools)),
        (true, true) => return Ok(()),
    };
    let message = format!(
        "At {wanted} the control plane would be older than {out_of_skew}, or more than {KUBELET_LAG} minor \
         releases newer. Change the workers' version first"
    );
    Err(Wait::new(reasons::UNSUPPORTED_VERSION_SKEW, message))
}

/// Those of the kubelets that run, and the one that the next host gets.
fn host_versions(pool: &MachinePool) -> impl Iterator<Item = KubernetesVersion> {
    let running = pool.status.iter().flat_map(|status| &status.versions).map(|count| &count.version);
    running
        .chain(&pool.spec.template.spec.version)
        .filter_map(|version| KubernetesVersion::parse(version).ok())
}
