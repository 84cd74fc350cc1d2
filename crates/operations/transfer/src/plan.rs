//! Every decision, as functions with no I/O.

mod key_pairs;
pub(crate) mod pausing;
pub(crate) mod preflight;
pub(crate) mod removal;
pub(crate) mod selection;
pub(crate) mod target_copy;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::Id;
use crate::graph::Graph;

/// What a target is to receive.
pub(crate) struct ObjectsToCopy {
    pub(crate) graph: Graph,
    /// What stays in use on the source too, and so is paused on neither side.
    pub(crate) shared: BTreeSet<Id>,
    pub(crate) origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Move,
    /// A backup of all namespaces.
    WholeBackup,
    NamespaceBackup,
    /// Files that may be from different moments, or be missing.
    Directory,
}
