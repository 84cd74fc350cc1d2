//! Installing Keelwright into a cluster.
//!
//! [`Installation::manifests`] says what belongs there, and does no I/O. [`Target`] brings a cluster in line
//! with that, or takes it all out again. A [`Takeover`] does the same where Cluster API was before.

mod error;
mod hand_back;
mod install;
mod inventory;
mod manifests;
mod readiness;
pub mod simulated_clusters;
mod takeover;
mod target;
mod uninstall;

pub use error::Error;
pub use manifests::{DockerSocket, Installation};
pub use takeover::Takeover;
pub use target::Target;
pub use uninstall::Removal;
