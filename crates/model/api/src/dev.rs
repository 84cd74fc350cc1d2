//! The development provider's kinds, in the group `infrastructure.cluster.x-k8s.io`.

mod dev_cluster;
mod dev_machine;
mod dev_machine_pool;

pub use dev_cluster::*;
pub use dev_machine::*;
pub use dev_machine_pool::*;

use crate::schema::*;

pub const GROUP: &str = "infrastructure.cluster.x-k8s.io";

objects! {
    /// Milestones in the creation of infrastructure.
    pub struct DevInitialization where (not_empty()) {
        optional {
            /// The infrastructure exists and can be used.
            provisioned: Option<bool>,
        }
    }
}

fn one_backend() -> Bounds {
    rule("has(self.docker) != has(self.inMemory)", "give exactly one of docker and inMemory")
        // What the first backend made would never be removed.
        .rule("has(self.docker) == has(oldSelf.docker)", "cannot switch between docker and inMemory")
}
