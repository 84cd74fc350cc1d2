//! Reading and writing the files of a backup.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use crate::MOST_BYTES;

pub(crate) fn read_bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MOST_BYTES {
        return Err(io::Error::other(format!("it has more than {} MiB", MOST_BYTES >> 20)));
    }
    Ok(bytes)
}

pub(crate) fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// After a crash or a power cut, the file is the old one or the whole new one.
pub(crate) fn write_privately(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A rename would replace a link or a device, and not write to it.
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
    if fs::symlink_metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut draft = tempfile::NamedTempFile::new_in(parent_of(path))?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(parent_of(path))?.sync_all()
}
