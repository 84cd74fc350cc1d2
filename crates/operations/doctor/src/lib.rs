//! What is wrong in a management cluster, be it ours or Cluster API's.
//!
//! [`Survey::take`] only reads, and [`Survey::findings`] does no I/O.

mod checks;
mod clusters;
mod local_plane;
mod machines;
mod nodes;
mod survey;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub use self::checks::CHECKS;
pub use self::local_plane::{PLANE_CHECKS, plane_findings};
pub use self::survey::{Error, Reach, Survey};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// One of [`CHECKS`] or [`PLANE_CHECKS`], or `unread` for what could not be looked at.
    pub check: &'static str,
    pub subject: String,
    pub problem: String,
    pub remedy: String,
}
