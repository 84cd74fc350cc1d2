//! Move, backup and restore.
//!
//! A move and a restore are transactions. Each reads both sides afresh, asks a pure planner what is still to do
//! and does that, so to resume one is to run it again. Their journal, a ConfigMap in each cluster, records only
//! what the objects cannot tell: which side may be active, and which objects the transaction has made.

mod archive;

mod backup;
mod catalog;
mod contents;
mod directory;
mod encryption;
mod error;
mod files;
mod graph;
mod guard;
mod hold;
mod id;
mod journal;
mod journal_format;
mod kinds;
mod moving;
mod plan;
mod receive;
mod references;
mod report;
mod restore;
mod session;
mod side;
mod survey;
#[cfg(test)]
mod testing;

pub use backup::Backup;
pub use contents::Contents;
pub use encryption::{Identities, InvalidRecipient, Recipient};
pub use error::{Error, FileError, ObjectError};
pub use guard::guards;
pub use id::Id;
pub use journal_format::{key as journal_key, situation};
pub use moving::Move;
pub use plan::selection::Subject;
pub use report::{LeftBehind, Outcome, Report};
pub use restore::Restore;
pub use session::{Progress, Session};

/// The most objects in one move or backup. The journal names each, and must fit in a ConfigMap.
const MOST_OBJECTS: usize = 50_000;
/// The size of the largest backup.
const MOST_BYTES: usize = 512 << 20;
/// The size of the largest object in a backup: twice what etcd stores by default.
const LONGEST_LINE: usize = 3 << 20;
