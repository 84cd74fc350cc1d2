//! What a move or restore did, or would do.

use serde::{Deserialize, Serialize};

use crate::Id;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    #[default]
    Done,
    /// Every check passed, and nothing was written.
    DryRun,
    NothingToDo,
    Aborted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub outcome: Outcome,
    /// On the target, and no longer on the source.
    pub moved: Vec<Id>,
    /// On the target, and still where they came from.
    pub copied: Vec<Id>,
    /// What the target had before, and keeps as it was.
    pub already_there: Vec<Id>,
    pub left_behind: Vec<LeftBehind>,
    pub warnings: Vec<String>,
    /// The API requests of this run, to both sides.
    pub requests: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftBehind {
    #[serde(flatten)]
    pub object: Id,
    pub reason: String,
}

impl Report {
    pub(crate) fn of(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }
}
