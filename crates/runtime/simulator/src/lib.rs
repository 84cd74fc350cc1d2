//! Kubernetes in memory, in three layers.
//!
//! - [`MemoryServer`] is an API server for any kind.
//! - [`SimulatedCluster`] adds machines, and what kubelets, controllers and etcd do on them.
//! - [`Front`] serves such a cluster over HTTPS.
//!
//! The first two do no I/O, and so run under a paused clock.

mod cluster;
mod front;
mod json;
mod refusal;
mod server;

pub use cluster::{Defect, EtcdMember, Host, Network, Service, SimulatedCluster, Stage, digest};
pub use front::Front;
pub use refusal::Refusal;
pub use server::{Deletion, MemoryServer, applied};
