//! The file beside an encrypted backup that says what it holds, since the next `backup` has no key to look.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keelwright_transfer::Contents;
use serde::{Deserialize, Serialize};

use crate::files;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Index {
    format: u32,
    /// Of the backup, which may have been replaced without its index.
    sha256: String,
    contents: Contents,
}

/// `None` unless there is an index of this very file.
pub(super) fn read(backup: &Path) -> Option<Contents> {
    let index: Index = serde_json::from_slice(&fs::read(beside(backup)).ok()?).ok()?;
    (index.format == FORMAT && index.sha256 == digest(backup).ok()?).then_some(index.contents)
}

pub(super) fn write(backup: &Path, contents: Contents) -> Result<()> {
    let path = beside(backup);
    let write = || {
        let index = Index { format: FORMAT, sha256: digest(backup)?, contents };
        files::replace(&path, &serde_json::to_vec(&index)?)
    };
    write().with_context(|| format!("the backup is saved, but {} cannot be written", path.display()))
}

fn digest(backup: &Path) -> io::Result<String> {
    fs::read(backup).map(keelwright_pki::sha256_hex)
}

fn beside(backup: &Path) -> PathBuf {
    backup.with_added_extension("index")
}
