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
