//! The folder of unpacked packages, which any number of processes share.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::pins::Package;
use crate::progress::Progress;
use crate::{download, folders, unpack};

pub(crate) const CHANNEL_VARIABLE: &str = "KEELWRIGHT_CHANNEL";
const DEFAULT_CHANNEL: &str = "conda-forge";
const LOCK_RETRY: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Cache {
    root: PathBuf,
    channel: String,
    progress: Progress,
}

impl Cache {
    /// The cache in `KEELWRIGHT_CACHE` or the XDG cache folder, filled from `KEELWRIGHT_CHANNEL` or conda-forge.
    pub fn from_env() -> Result<Self> {
        let root = folders::user_folder("KEELWRIGHT_CACHE", "XDG_CACHE_HOME", ".cache")?;
        let mirror = std::env::var(CHANNEL_VARIABLE).ok().filter(|url| !url.is_empty());
        // Anything else would be taken for the name of some other public channel.
        if mirror.as_ref().is_some_and(|url| !url.contains("://")) {
            return Err(Error::InvalidChannel);
        }
        Ok(Self::new(root, mirror.unwrap_or_else(|| DEFAULT_CHANNEL.into())))
    }

    pub(crate) fn new(root: PathBuf, channel: String) -> Self {
        Self { root, channel, progress: Progress::default() }
    }

    /// Packages live in `packages` below it; the rest is free for others. It may not exist yet.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder that holds the package's programs, downloading them if need be.
    ///
    /// The folder appears whole or not at all, so this is safe to cancel and the process safe to kill.
    pub async fn fetch(&self, package: &Package) -> Result<PathBuf> {
        let packages = self.root.join("packages");
        let folder = packages.join(package.stem());
        let is_complete = || package.programs.iter().all(|program| folder.join(program).is_file());
        if is_complete() {
            return Ok(folder);
        }
        if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            return Err(Error::UnsupportedPlatform { package: package.to_string() });
        }

        let url = download::locate(&self.channel, package)?;
        fs::create_dir_all(&packages).map_err(Error::write(&packages))?;
        let lock = self.lock(package, &folder.with_added_extension("lock")).await?;
        if is_complete() {
            return Ok(folder);
        }

        let bar = self.progress.download(package);
        let archive = download::verified(&url, package, &packages, &bar).await?;
        bar.set_message(format!("Unpacking {package}"));
        let (pin, target) = (*package, folder.clone());
        let installed = tokio::task::spawn_blocking(move || {
            // Cancelling the caller does not stop this thread, so the lock must stay with it.
            let _lock = lock;
            install(archive, &pin, &target)
        });
        if let Err(cause) = installed.await.map_err(io::Error::other).flatten() {
            return Err(Error::Unpack { package: package.to_string(), folder, cause });
        }
        self.progress.line(&format!("Downloaded and verified {package}"));
        Ok(folder)
    }

    /// Locks `path` for the download of `package`, until the returned file is dropped.
    ///
    /// Retries instead of blocking, because a blocked thread could not be cancelled.
    pub async fn lock(&self, package: &impl std::fmt::Display, path: &Path) -> Result<File> {
        let file = File::create(path).map_err(Error::write(path))?;
        let mut announced = false;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(cause)) => return Err(Error::write(path)(cause)),
                Err(TryLockError::WouldBlock) => {}
            }
            if !std::mem::replace(&mut announced, true) {
                self.progress.line(&format!("Waiting for another download of {package}"));
            }
            tokio::time::sleep(LOCK_RETRY).await;
        }
    }
}

fn install(archive: File, package: &Package, folder: &Path) -> io::Result<()> {
    let partial = folder.with_added_extension("partial");
    for leftover in [&partial, folder] {
        if leftover.exists() {
            fs::remove_dir_all(leftover)?;
        }
    }
    fs::create_dir(&partial)?;
    unpack::programs(archive, package, &partial).inspect_err(|_| drop(fs::remove_dir_all(&partial)))?;
    fs::rename(&partial, folder)
}
