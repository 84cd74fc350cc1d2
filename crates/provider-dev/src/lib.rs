//! Infrastructure for development: Docker and in-memory machines.
//!
//! [`cluster`] and [`machine`] hold the controllers, which report what the provider contracts ask for and
//! leave the rest to the backend that `spec.backend` names.

mod cluster;
mod docker;
mod machine;

use keelwright_api::meta::{Condition, Conditions, Summary};
use keelwright_engine::Engine;

const READY: &str = "Ready";

/// Adds the DevCluster and DevMachine controllers. Neither needs Docker until an object asks for it.
pub fn register(engine: &mut Engine) {
    engine.register(cluster::ClusterController::default());
    engine.register(machine::MachineController::default());
}

/// Sums up those of a backend's conditions that it has reported.
fn ready(conditions: &Conditions, parts: &[&str]) -> Condition {
    parts.iter().fold(Summary::of(conditions), |summary, part| summary.if_present(part)).condition(READY)
}
