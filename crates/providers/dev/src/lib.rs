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

use std::sync::Arc;

use keelwright_api::condition_types::READY;
use keelwright_api::meta::{Condition, Conditions, Summary};
use keelwright_downloads::DEFAULT_KUBERNETES_VERSION;
use keelwright_engine::{ClusterTemplate, Engine, Provider};

use self::backend::Backends;
use self::backend::docker::LocalDaemon;
pub use self::backend::docker::self_hosting;
#[cfg(feature = "simulated-docker")]
pub use self::backend::docker::simulated as simulated_docker;
pub use self::backend::in_memory;
use self::in_memory::World;

pub const PROVIDER: Provider = Provider {
    name: "dev",
    help: "DevCluster and DevMachine",
    register,
    reasons: reasons::ALL,
    templates: &[
        ClusterTemplate { infrastructure: "docker", flavor: None, text: || template("docker") },
        ClusterTemplate {
            infrastructure: "docker",
            flavor: Some("development"),
            text: || template("docker"),
        },
        ClusterTemplate {
            infrastructure: "docker",
            flavor: Some("in-memory"),
            text: || template("inMemory"),
        },
        ClusterTemplate { infrastructure: "in-memory", flavor: None, text: || template("inMemory") },
    ],
};

fn template(backend: &str) -> String {
    let text = include_str!("cluster-template.yaml");
    text.replace("BACKEND", backend).replace("DEFAULT_VERSION", DEFAULT_KUBERNETES_VERSION)
}

/// Adds the DevCluster, DevMachine and DevMachinePool controllers. None needs Docker until an object asks for it.
fn register(engine: &mut Engine) {
    register_with(engine, World::on_loopback(engine.clock()));
}

/// Adds the controllers, with the simulated clusters in a world that may outlive the engine.
pub fn register_with(engine: &mut Engine, world: World) {
    register_on(engine, || Backends { docker: Arc::new(LocalDaemon::default()), world: world.clone() });
}

/// As [`register_with`], on a simulated Docker.
#[cfg(feature = "simulated-docker")]
pub fn register_simulated(engine: &mut Engine, world: &World, docker: &simulated_docker::Connection) {
    register_on(engine, || Backends { docker: Arc::new(docker.clone()), world: world.clone() });
}

fn register_on(engine: &mut Engine, backends: impl Fn() -> Backends) {
    engine.register(cluster::ClusterController { backends: backends() });
    engine.register(machine::MachineController { backends: backends() });
    engine.register(pool::PoolController);
}

/// Sums up those of a backend's conditions that it has reported.
fn ready(conditions: &Conditions, parts: &[&str]) -> Condition {
    parts.iter().fold(Summary::of(conditions), |summary, part| summary.if_present(part)).condition(READY)
}
