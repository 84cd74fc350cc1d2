//! The group `bootstrap.cluster.x-k8s.io`: first-boot data that runs kubeadm.

mod cluster_configuration;
mod defaults;
mod discovery;
mod environment;
mod format;
mod host;
mod kubeadm_config;
mod node_configuration;

pub use cluster_configuration::*;
pub use discovery::*;
pub use environment::*;
pub use host::*;
pub use kubeadm_config::*;
pub use node_configuration::*;

pub const GROUP: &str = "bootstrap.cluster.x-k8s.io";
