//! Infrastructure for development: Docker and in-memory machines.
//!
//! [`cluster`] and [`machine`] hold the controllers, which report what the provider contracts ask for and
//! leave the rest to the backend that `spec.backend` names. A [`pool`] only makes DevMachines, and needs no backend.

mod cluster;
mod docker;
pub mod in_memory;
mod machine;
mod pool;
pub mod reasons;

use keelwright_api::meta::{Condition, Conditions, Summary};
use keelwright_engine::Engine;

pub use self::docker::self_hosting;
use self::in_memory::World;

const READY: &str = "Ready";

/// Adds the DevCluster, DevMachine and DevMachinePool controllers. None needs Docker until an object asks for it.
pub fn register(engine: &mut Engine) {
    register_with(engine, World::on_loopback(engine.clock()));
}

/// As [`register`], with the simulated clusters in a world that may outlive the engine.
pub fn register_with(engine: &mut Engine, world: World) {
    engine.register(cluster::ClusterController { docker: docker::Host::default(), world: world.clone() });
    engine.register(machine::MachineController { docker: docker::Host::default(), world });
    engine.register(pool::PoolController);
}

/// Sums up those of a backend's conditions that it has reported.
fn ready(conditions: &Conditions, parts: &[&str]) -> Condition {
    parts.iter().fold(Summary::of(conditions), |summary, part| summary.if_present(part)).condition(READY)
}
