//! The kubeadm bootstrap and control plane providers.

mod bootstrap;
mod control_plane;
mod history;
mod key_pairs;
pub mod reasons;
mod secrets;
#[cfg(test)]
mod testing;

use keelwright_api::cluster::Cluster;
use keelwright_engine::{Engine, Wait};
use keelwright_object::ApiObject;

pub use self::bootstrap::objection;
pub use self::control_plane::preview::preview_control_plane;

/// The workload cluster's namespace for static pods, bootstrap tokens and kubeadm's own settings.
const KUBE_SYSTEM: &str = "kube-system";

/// Adds the controllers of KubeadmConfig and KubeadmControlPlane.
pub fn register(engine: &mut Engine) {
    engine.register(bootstrap::BootstrapController);
    engine.register(control_plane::ControlPlaneController);
}

/// The `host:port` of the cluster's API server, once its infrastructure is ready for machines.
fn provisioned_endpoint(cluster: &Cluster) -> Result<String, Wait> {
    let status = cluster.status.as_ref();
    if status.and_then(|status| status.initialization.infrastructure_provisioned) != Some(true) {
        let message = format!("The infrastructure of Cluster {} is not provisioned yet", cluster.name());
        return Err(Wait::new(reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE, message));
    }
    cluster.spec.control_plane_endpoint.authority().ok_or_else(|| {
        let message = format!("Cluster {} has no spec.controlPlaneEndpoint yet", cluster.name());
        Wait::new(reasons::WAITING_FOR_CONTROL_PLANE_ENDPOINT, message)
    })
}
