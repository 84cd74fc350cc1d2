//! The in-memory backend: each cluster is a simulation inside the controllers' process.
//!
//! A DevMachine records each stage of its startup before the simulation reaches it. The management objects are
//! therefore enough to build a cluster again, which its DevCluster does in one step before it listens.

mod action;
pub(crate) mod cluster;
mod connector;
pub(crate) mod machine;
mod startup;
pub(crate) mod state;
#[cfg(test)]
mod tests;
mod world;

pub use keelwright_simulator::{EtcdMember, Host, Network, SimulatedCluster, Stage};

pub(crate) use self::action::Action;
pub use self::state::SIMULATE;
pub use self::world::{Simulation, World};
