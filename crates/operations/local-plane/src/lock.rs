//! File locks. The kernel releases them however their holder ends, so none is ever stale.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;

use crate::error::{Error, Result};
use crate::{POLL, home};

/// Held by `start`, `stop` and a supervisor that renews the certificates, which therefore take turns.
pub(crate) const CONTROL: &str = "control";
/// Held by the supervisor, and by `start` and `stop` while they need there to be none.
pub(crate) const SUPERVISOR: &str = "supervisor";
/// Held by one `down`, or shared by any number of `up` commands.
pub(crate) const OPERATION: &str = "operation";

const QUIET_WAIT: Duration = Duration::from_secs(2);

/// A lock, held until it is dropped.
#[derive(Debug)]
#[must_use]
pub struct Lock(File);

impl Lock {
    pub(crate) fn try_take(path: &Path) -> Result<Option<Self>> {
        let mut file = home::open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(Error::file("lock", path)(error)),
        }
        // The pid only serves messages, and a full disk must not keep anyone from stopping the plane.
        let _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
        Ok(Some(Self(file)))
    }

    /// Keeps out only those who want the lock for themselves.
    pub(crate) fn try_share(path: &Path) -> Result<Option<Self>> {
        let file = home::open(path)?;
        match file.try_lock_shared() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(Error::file("lock", path)(error)),
        }
        // No one pid stands for all who share it.
        let _ = file.set_len(0);
        Ok(Some(Self(file)))
    }

    /// Retries instead of blocking, because a blocked thread could not be cancelled.
    pub(crate) async fn take(path: &Path) -> Result<Self> {
        let mut announce_at = Some(Instant::now() + QUIET_WAIT);
        loop {
            if let Some(lock) = Self::try_take(path)? {
                return Ok(lock);
            }
            if announce_at.take_if(|time| *time < Instant::now()).is_some() {
                let pid = Self::holder(path).map(|pid| format!(" (pid {pid})")).unwrap_or_default();
                let line =
                    format!("Waiting for another Keelwright{pid}, which is starting or stopping this plane");
                let _ = keelwright_downloads::bars().suspend(|| writeln!(io::stderr(), "{line}"));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub(crate) fn holder(path: &Path) -> Option<u32> {
        fs::read_to_string(path).ok()?.parse().ok()
    }

    /// Whether the locked file has left `path`. A look that fails is no sign of that.
    pub(crate) fn has_left(&self, path: &Path) -> bool {
        match (self.0.metadata(), fs::metadata(path)) {
            (Ok(held), Ok(found)) => (held.dev(), held.ino()) != (found.dev(), found.ino()),
            (_, Err(error)) => error.kind() == io::ErrorKind::NotFound,
            (Err(_), Ok(_)) => false,
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child of another thread is between fork and exec.
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::home::tests::claimed;

    #[test]
    fn a_lock_has_left_when_its_folder_moves_even_if_another_takes_its_place() {
        let (folder, home) = claimed();
        let path = home.lock(SUPERVISOR);
        let lock = Lock::try_take(&path).unwrap().unwrap();
        assert!(!lock.has_left(&path));
        fs::rename(&home.0, folder.path().join("moved")).unwrap();
        assert!(lock.has_left(&path));
        home.claim().unwrap();
        let _successor = Lock::try_take(&path).unwrap().unwrap();
        assert!(lock.has_left(&path));
    }
}
