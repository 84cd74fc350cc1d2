//! The rules of Cluster API that more than one controller, provider or command relies on.

pub mod age;
pub mod in_place;
pub mod inventory;
pub mod key_files;
mod left_out;
pub mod legacy_status;
pub mod membership;
pub mod owners;
pub mod provider;
pub mod secrets;
pub mod skew;

pub use left_out::LeftOut;

/// Holds the Leases and the webhooks' certificate authority.
pub const SYSTEM_NAMESPACE: &str = "keelwright-system";
/// Where kubeadm has the API server listen.
pub const DEFAULT_API_PORT: u16 = 6443;
/// Before a Cluster's name, it names the ConfigMap in which the workload cluster records its manager.
pub const MANAGER_RECORD_PREFIX: &str = "keelwright-manager-";
