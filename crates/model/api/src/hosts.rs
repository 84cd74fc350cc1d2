//! The kinds for machines that exist already and are reached over SSH.

mod host;
mod host_cluster;
mod host_machine;

pub use host::*;
pub use host_cluster::*;
pub use host_machine::*;

use crate::schema::*;

objects! {
    /// Milestones in the preparation of hosts.
    pub struct HostInitialization where (not_empty()) {
        optional {
            /// It is ready for use.
            provisioned: Option<bool>,
        }
    }
}
