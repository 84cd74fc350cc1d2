//! File locks. The kernel releases them however their holder ends, so none is ever stale.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::error::{Error, Result};
use crate::{POLL, home};

/// Held by `start` and `stop`, which therefore take turns.
pub(crate) const CONTROL: &str = "control";
/// Held by the supervisor, and by `start` and `stop` while they need there to be none.
pub(crate) const SUPERVISOR: &str = "supervisor";
/// Held by one `down`, or shared by any number of `up` commands.
pub(crate) const OPERATION: &str = "operation";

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
        loop {
            if let Some(lock) = Self::try_take(path)? {
                return Ok(lock);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub(crate) fn holder(path: &Path) -> Option<u32> {
        fs::read_to_string(path).ok()?.parse().ok()
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.0.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child of another thread is between fork and exec.
        let _ = self.0.unlock();
    }
}
