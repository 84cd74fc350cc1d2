//! The folder of unpacked packages, which any number of processes share.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::pins::Package;
use crate::progress::Progress;
use crate::sources::{Debian, Sources};
use crate::{download, folders, unpack};

const RUN_TIMEOUT: Duration = Duration::from_mins(1);
const RETRY: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Cache {
    root: PathBuf,
    sources: Sources,
    progress: Progress,
}

impl Cache {
    /// The cache in `KEELWRIGHT_CACHE` or the XDG cache folder, filled from the mirrors that the user has set.
    pub fn from_env() -> Result<Self> {
        let root = folders::user_folder("KEELWRIGHT_CACHE", "XDG_CACHE_HOME", ".cache")?;
        Ok(Self::new(root, Sources::from_env()?))
    }

    pub(crate) fn new(root: PathBuf, sources: Sources) -> Self {
        Self { root, sources, progress: Progress::default() }
    }

    /// Packages live in `packages` below it; the rest is free for others. It may not exist yet.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder that holds the package's programs, downloading them if need be.
    ///
    /// The folder appears whole or not at all, so this is safe to cancel and the process safe to kill.
    pub async fn fetch(&self, package: &Package) -> Result<PathBuf> {
        let Some(substitute) = package.substitute else { return self.fetch_exactly(package).await };
        // It is there only if the package has failed on this host before.
        if is_complete(substitute, &self.folder(substitute)) {
            return Ok(self.folder(substitute));
        }
        let fetched = async {
            let folder = self.fetch_exactly(package).await?;
            check_runs(package, &folder).await.map(|()| folder)
        };
        match fetched.await {
            Err(Error::NoSource { .. } | Error::CannotRun { .. }) => {}
            // A user who names a mirror does not expect a download from elsewhere when it is down.
            Err(Error::Download { host, .. } | Error::Corrupt { host, .. })
                if matches!(self.sources.debian, Debian::Apt(_)) =>
            {
                self.progress.line(&format!("{host} did not supply {package}"));
            }
            outcome => return outcome,
        }
        self.fetch_exactly(substitute).await
    }

    fn folder(&self, package: &Package) -> PathBuf {
        self.root.join("packages").join(package.stem())
    }

    async fn fetch_exactly(&self, package: &Package) -> Result<PathBuf> {
        let (packages, folder) = (self.root.join("packages"), self.folder(package));
        if is_complete(package, &folder) {
            return Ok(folder);
        }
        if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            return Err(Error::UnsupportedPlatform { package: package.to_string() });
        }

        let urls = self.sources.locate(package).await?;
        if urls.is_empty() {
            return Err(Error::no_source(package));
        }
        fs::create_dir_all(&packages).map_err(Error::write(&packages))?;
        let lock = self.lock(package, &folder.with_added_extension("lock")).await?;
        if is_complete(package, &folder) {
            return Ok(folder);
        }

        let bar = self.progress.download(package);
        let archive = download::from_any(&urls, package, &packages, &bar).await?;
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
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn is_complete(package: &Package, folder: &Path) -> bool {
    package.programs.iter().all(|program| folder.join(program).is_file())
}

/// Fails where the host's C library is too old for the programs, or has no loader for them.
async fn check_runs(package: &Package, folder: &Path) -> Result<()> {
    for program in package.programs {
        let mut command = tokio::process::Command::new(folder.join(program));
        command.arg("--version").env_clear().stdin(Stdio::null()).kill_on_drop(true);
        let run = async {
            loop {
                match command.output().await {
                    // Another thread's child holds a file that we just wrote, until that child runs its own program.
                    Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                        tokio::time::sleep(RETRY).await
                    }
                    outcome => return outcome,
                }
            }
        };
        let cause = match tokio::time::timeout(RUN_TIMEOUT, run).await {
            Ok(Ok(output)) if output.status.code().is_some_and(|code| code != 0) => {
                String::from_utf8_lossy(&output.stderr).trim().to_owned()
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => error.to_string(),
            // A busy host or an interruption says nothing about the program.
            _ => continue,
        };
        return Err(Error::CannotRun { package: package.to_string(), cause });
    }
    Ok(())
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
