//! Why a move, backup or restore stopped.

use std::io;
use std::path::{Path, PathBuf};

use keelwright_client::ServerError;

use crate::{LONGEST_LINE, MOST_BYTES, MOST_OBJECTS};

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
    File { path: PathBuf, cause: FileError },
}

/// What is wrong with a backup's file or folder, or with an identity file. Each message follows the path.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot be read: {0}")]
    Read(io::Error),
    #[error("cannot be written: {0}")]
    Write(io::Error),
    #[error("{0} takes more than {limit} MiB", limit = LONGEST_LINE >> 20)]
    ObjectTooLarge(String),
    #[error("it would exceed {} MiB; back up one namespace at a time", MOST_BYTES >> 20)]
    TooLarge,
    #[error("it is not a Keelwright backup, or its first line is damaged")]
    NotABackup,
    #[error("it has format version {found}, and this release reads {supported}; use a newer Keelwright")]
    NewerFormat { found: u64, supported: u64 },
    #[error("it does not end with its checksum, so it is truncated or was edited")]
    NoChecksum,
    #[error("its checksum does not match, so it is corrupt, or was edited or had its line ends changed")]
    WrongChecksum,
    #[error("its header is malformed: {0}")]
    MalformedHeader(serde_json::Error),
    #[error("its header counts {0} objects, which is wrong or more than {MOST_OBJECTS}")]
    WrongCount(usize),
    #[error("the object on line {line} {cause}")]
    MalformedLine { line: usize, cause: ObjectError },

    #[error("cannot be encrypted: {0}")]
    Encrypt(io::Error),
    #[error("it cannot be decrypted, so it is truncated or corrupt")]
    Decrypt,
    #[error("it is encrypted with a passphrase; decrypt it with `age -d` first")]
    Passphrase,
    #[error("it is encrypted; name the file with its private key in --identity")]
    NoIdentity,
    #[error("it is not encrypted to any key in the identity file")]
    WrongIdentity,
    #[error("it is not an age identity file, as `age-keygen` writes them")]
    NotAnIdentityFile,

    #[error("the folder is not empty")]
    FolderNotEmpty,
    #[error("the folder has no .yaml, .yml or .json file")]
    NoManifests,
    #[error("it has more than {MOST_OBJECTS} objects or {} MiB", MOST_BYTES >> 20)]
    FolderTooLarge,
    #[error("it holds no object")]
    NoObject,
    #[error("an object {0}")]
    MalformedObject(ObjectError),
    #[error("{0} is in the folder twice")]
    Duplicate(String),
}

/// What is wrong with one saved object. Each message completes a sentence about it, and quotes no value.
#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    #[error("is not JSON, or is too long or too deep")]
    NotJson,
    #[error("has no apiVersion or no kind")]
    NoKind,
    #[error("has malformed metadata")]
    MalformedMetadata,
    #[error("has no name")]
    NoName,
    #[error("has a spec that is not a map")]
    MalformedSpec,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn refused(obstacle: impl ToString) -> Self {
        Self::Refused(vec![obstacle.to_string()])
    }

    pub(crate) fn unless_empty(obstacles: Vec<String>) -> Result<()> {
        if obstacles.is_empty() { Ok(()) } else { Err(Self::Refused(obstacles)) }
    }

    pub(crate) fn in_file(path: &Path) -> impl Fn(FileError) -> Self {
        move |cause| Self::File { path: path.into(), cause }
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
