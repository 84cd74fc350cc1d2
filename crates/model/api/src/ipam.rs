//! IP address management: the contract's kinds, the in-cluster pools, Metal3's kinds, and our ledger.

mod contract;
mod in_cluster;
pub mod metal3;
mod reservation;

pub use contract::*;
pub use in_cluster::*;
pub use reservation::*;

pub const GROUP: &str = "ipam.cluster.x-k8s.io";
