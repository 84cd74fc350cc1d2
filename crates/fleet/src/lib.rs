//! Controllers for Clusters and their Machines.

mod cluster;
mod machine;
mod provider;
mod waiting;

use keelwright_engine::Engine;

pub fn register(engine: &mut Engine) {
    engine.register(cluster::ClusterController);
    engine.register(machine::MachineController);
}
