//! Move, backup and restore.
//!
//! A move and a restore are transactions. Each reads both sides afresh, asks a pure planner what is still to do
//! and does that, so to resume one is to run it again. Their journal, a ConfigMap in each cluster, records only
//! what the objects cannot tell: which side may be active, and which objects the transaction has made.

mod archive;
mod arrival;
mod backup;
mod catalog;
mod directory;
mod encryption;
mod error;
mod graph;
mod guard;
mod hold;
mod id;
mod journal;
mod kinds;
mod moving;
mod plan;
mod references;
mod report;
mod restore;
mod session;
mod side;
mod survey;
#[cfg(test)]
mod testing;

pub use backup::Backup;
pub use encryption::{Identities, Recipient};
pub use error::Error;
pub use guard::guards;
pub use id::Id;
pub use journal::{key as journal_key, situation};
pub use moving::Move;
pub use plan::selection::Subject;
pub use report::{LeftBehind, Outcome, Report};
pub use restore::Restore;
pub use session::{Progress, Session};

/// The most objects in one move or backup. The journal names each, and must fit in a ConfigMap.
const MOST_OBJECTS: usize = 50_000;
