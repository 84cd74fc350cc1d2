//! What is wrong in a management cluster, be it ours or Cluster API's.
//!
//! [`Survey::take`] only reads, and [`Survey::findings`] does no I/O.

mod checks;
mod clusters;
mod conditions;
mod finding;
mod index;
mod local_plane;
mod machines;
mod nodes;
mod survey;
#[cfg(test)]
mod tests;

pub use self::checks::CHECKS;
pub use self::finding::{Finding, Found};
pub use self::local_plane::{PLANE_CHECKS, plane_findings};
pub use self::survey::{Error, Reach, Survey};
