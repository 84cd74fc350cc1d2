//! The group `cluster.x-k8s.io`: clusters, machines, and what keeps machines in number and in health.

mod class_patches;
mod class_variables;
#[expect(clippy::module_inception, reason = "each kind has a file of its name")]
mod cluster;
mod cluster_class;
mod machine;
mod machine_deployment;
mod machine_drain_rule;
mod machine_health_check;
mod machine_pool;
mod machine_set;
mod topology;

pub use class_patches::*;
pub use class_variables::*;
pub use cluster::*;
pub use cluster_class::*;
pub use machine::*;
pub use machine_deployment::*;
pub use machine_drain_rule::*;
pub use machine_health_check::*;
pub use machine_pool::*;
pub use machine_set::*;
pub use topology::*;

pub const GROUP: &str = "cluster.x-k8s.io";
/// The type of the Secrets that hold a cluster's certificates, kubeconfig and bootstrap data.
pub const SECRET_TYPE: &str = "cluster.x-k8s.io/secret";
