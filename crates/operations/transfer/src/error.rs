//! Why a move, backup or restore stopped.

use std::path::{Path, PathBuf};

use keelwright_client::ServerError;

const MOST_LINES: usize = 20;

/// No message holds a value from an object, which might be a Secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// One line for each obstacle.
    #[error("{}", lines(.0))]
    Refused(Vec<String>),
    #[error("cannot {action}: {cause}")]
    Request { action: String, cause: ServerError },
    #[error("timed out while waiting:{}", indented(.0))]
    Timeout(Vec<String>),
    #[error("the target does not hold what was sent to it:{}", indented(.0))]
    Unverified(Vec<String>),
    #[error("another run of the command has taken over")]
    Superseded,
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn refused(obstacle: impl ToString) -> Self {
        Self::Refused(vec![obstacle.to_string()])
    }

    pub(crate) fn unless_empty(obstacles: Vec<String>) -> Result<()> {
        if obstacles.is_empty() { Ok(()) } else { Err(Self::Refused(obstacles)) }
    }

    pub(crate) fn in_file<C: ToString>(path: &Path) -> impl Fn(C) -> Self {
        move |cause| Self::File { path: path.into(), cause: cause.to_string() }
    }

    pub(crate) fn has_code(&self, wanted: u16) -> bool {
        matches!(self, Self::Request { cause: ServerError::Refused { code, .. }, .. } if *code == wanted)
    }

    /// Whether the failure says nothing about what was asked for.
    pub(crate) fn is_overload(&self) -> bool {
        matches!(self, Self::Request { cause: ServerError::Unanswered(_), .. })
            || [429, 503, 504].into_iter().any(|code| self.has_code(code))
    }

    /// Whether looking again and trying again may help.
    pub(crate) fn is_transient(&self) -> bool {
        let Self::Request { cause, .. } = self else { return false };
        matches!(
            cause,
            ServerError::Unanswered(_) | ServerError::Refused { code: 404 | 409 | 410 | 429 | 500.., .. }
        )
    }
}

fn lines(all: &[String]) -> String {
    match all {
        [only] => only.clone(),
        _ => format!("{} things stand in the way:{}", all.len(), indented(all)),
    }
}

fn indented(all: &[String]) -> String {
    let rest = (all.len() > MOST_LINES).then(|| format!("and {} more", all.len() - MOST_LINES));
    all.iter().take(MOST_LINES).chain(&rest).flat_map(|line| ["\n  ", line]).collect()
}
