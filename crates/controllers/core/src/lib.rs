//! Controllers for Clusters and their Machines.

mod adoption;
mod cluster;
mod health_check;
mod leftover_nodes;
mod legacy_status;
mod machine;
mod machine_deployment;
mod machine_pool;
mod machine_set;
mod members;
mod nodes;
mod provider;
pub mod reasons;
mod resource_set;
mod restore;
#[cfg(test)]
mod samples;
mod set_aside_owners;
mod timing;
mod waiting;

use std::marker::PhantomData;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use keelwright_engine::Engine;

pub use self::machine::{KeyPattern, NodeSync};
pub use self::machine_deployment::preview::preview_deployment;
pub use self::machine_set::is_standalone;
pub use self::machine_set::preview::preview_set;

pub fn register(engine: &mut Engine) {
    register_with(engine, NodeSync::default());
}

/// As [`register`], with further labels and annotations for Machines to carry to their Nodes.
pub fn register_with(engine: &mut Engine, node_sync: NodeSync) {
    engine.register(cluster::ClusterController);
    engine.register(keelwright_engine::manager::Recorder);
    engine.register(machine::MachineController { node_sync: node_sync.into() });
    engine.register(machine_set::MachineSetController);
    engine.register(machine_deployment::MachineDeploymentController);
    engine.register(machine_pool::MachinePoolController);
    engine.register(health_check::HealthCheckController);
    engine.register(resource_set::SetController);
    engine.register(resource_set::BindingController::default());
    engine.register(set_aside_owners::OwnerRestorer::<Secret>(PhantomData));
    engine.register(set_aside_owners::OwnerRestorer::<ConfigMap>(PhantomData));
}
