//! Pinned packages: downloaded once, verified by SHA-256 and kept unpacked in a cache.

mod cache;
mod download;
mod error;
mod folders;
mod mirrors;
mod pins;
mod progress;
mod releases;
mod sources;
#[cfg(test)]
mod tests;
mod unpack;

pub use cache::Cache;
pub use error::Error;
pub use folders::user_folder;
pub use pins::{
    COREDNS, DEFAULT_KUBERNETES_VERSION, ETCD, KUBERNETES_VERSIONS, Kubernetes, PREVIOUS_ETCD, Package,
};
pub use progress::bars;
pub use releases::kubernetes;
