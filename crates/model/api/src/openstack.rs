//! The OpenStack provider's kinds, in the group `infrastructure.cluster.x-k8s.io`.

mod cluster;
mod cluster_status;
mod identity;
mod machine;
mod pool;
mod ports;
mod references;
mod server;
mod volumes;

pub use cluster::*;
pub use cluster_status::*;
pub use identity::*;
pub use machine::*;
pub use pool::*;
pub use ports::*;
pub use references::*;
pub use server::*;
pub use volumes::*;

use crate::schema::*;

objects! {
    /// Milestones in the creation of infrastructure.
    pub struct OpenStackInitialization {
        optional {
            /// The infrastructure exists and can be used.
            provisioned: Option<bool>,
        }
    }
}

/// A list of named items. The limit keeps the cost of the items' CEL rules within the API server's budget.
fn named_items() -> Bounds {
    list(256).or_empty().keyed_by(&["name"])
}

/// The v1alpha1 kinds have their conditions replaced as a whole.
fn unkeyed(schema: &mut schemars::Schema) {
    schema.remove("x-kubernetes-list-type");
    schema.remove("x-kubernetes-list-map-keys");
}
