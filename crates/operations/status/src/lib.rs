//! A cluster's objects as a tree, whether the cluster is settled, and what it is waiting for.
//!
//! Nothing here does I/O. Fill a [`Snapshot`] with the objects of the [`kinds`] that it calls for, and [`build`] a
//! [`Tree`] for each cluster.

mod build;
mod deletion;
mod node;
mod snapshot;
#[cfg(any(test, feature = "testing"))]
#[allow(clippy::unwrap_used, reason = "only tests use it")]
pub mod testing;
#[cfg(test)]
mod tests;
mod tree;

pub use build::{build, kinds};
pub use deletion::remaining;
pub use node::{Blocker, Replicas, Status, TreeNode, TreeRole};
pub use snapshot::{GroupKind, Snapshot};
pub use tree::Tree;
