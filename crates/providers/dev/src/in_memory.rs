//! The in-memory backend: each cluster is a simulation inside the controllers' process.
//!
//! A DevMachine notes how far its machine has started before the simulation gets there. So the management
//! objects are enough to build a cluster again, which its DevCluster does in one step before it listens.

mod action;
pub(crate) mod cluster;
mod connector;
pub(crate) mod machine;
mod record;
mod startup;
#[cfg(test)]
mod tests;
mod world;

pub use keelwright_simulator::{EtcdMember, Host, Network, SimulatedCluster, Stage};

pub(crate) use self::action::Action;
pub use self::record::SIMULATE;
pub use self::world::{Site, World};
