//! Installing Keelwright into a cluster.
//!
//! [`Installation::manifests`] says what belongs there, and does no I/O. [`Target`] brings a cluster in line
//! with that, or takes it all out again.

mod error;
mod install;
mod manifests;
mod obstacles;
mod target;
mod uninstall;

pub use error::Error;
pub use manifests::{DockerSocket, Installation};
pub use target::Target;
pub use uninstall::Removal;
