//! Infrastructure for development: Docker and in-memory machines.
//!
//! [`cluster`] and [`machine`] hold the controllers, which report what the provider contracts ask for and
//! leave the rest to the [`backend`] that `spec.backend` names. A [`pool`] only makes DevMachines, and needs
//! no backend.

mod annotations;
mod backend;
mod cluster;
mod machine;
mod pool;
pub mod reasons;
mod related;
#[cfg(test)]
mod state_tests;

use keelwright_api::condition_types::READY;
use keelwright_api::meta::{Condition, Conditions, Summary};
use keelwright_engine::Engine;

use self::backend::Backends;
pub use self::backend::docker::self_hosting;
pub use self::backend::in_memory;
use self::in_memory::World;

/// Adds the DevCluster, DevMachine and DevMachinePool controllers. None needs Docker until an object asks for it.
pub fn register(engine: &mut Engine) {
    register_with(engine, World::on_loopback(engine.clock()));
}

/// As [`register`], with the simulated clusters in a world that may outlive the engine.
pub fn register_with(engine: &mut Engine, world: World) {
    engine.register(cluster::ClusterController { backends: Backends::new(world.clone()) });
    engine.register(machine::MachineController { backends: Backends::new(world) });
    engine.register(pool::PoolController);
}

/// Sums up those of a backend's conditions that it has reported.
fn ready(conditions: &Conditions, parts: &[&str]) -> Condition {
    parts.iter().fold(Summary::of(conditions), |summary, part| summary.if_present(part)).condition(READY)
}
