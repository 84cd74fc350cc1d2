//! The programs that a plane runs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use keelwright_downloads::{Cache, DEFAULT_KUBERNETES_VERSION, ETCD, kubernetes};
use serde::{Deserialize, Serialize};

use crate::component::Component;
use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Programs {
    /// The folders that hold etcd and the two Kubernetes programs.
    etcd: PathBuf,
    kubernetes: PathBuf,
    /// Whether those folders are in the cache, which anyone may empty.
    #[serde(default)]
    downloaded: bool,
    keelwright: Executable,
}

/// Tells one build of Keelwright from the next at the same path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Executable {
    path: PathBuf,
    modified: i64,
    size: u64,
}

impl Programs {
    /// Takes the programs from `binaries`, or else from the pinned packages.
    pub(crate) async fn find(binaries: Option<&Path>) -> Result<Self> {
        let keelwright = Executable::current()?;
        let (etcd, kubernetes) = match binaries {
            Some(folder) => {
                let folder = std::path::absolute(folder).map_err(Error::file("find", folder))?;
                (folder.clone(), folder)
            }
            None => download().await?,
        };
        Self { etcd, kubernetes, downloaded: binaries.is_none(), keelwright }.complete()
    }

    /// The same programs, once those that have gone from the cache are back.
    pub(crate) async fn restored(mut self) -> Result<Self> {
        if self.downloaded && !Component::ALL.into_iter().all(|component| self.has(component)) {
            (self.etcd, self.kubernetes) = download().await?;
        }
        self.complete()
    }

    fn complete(self) -> Result<Self> {
        match Component::ALL.into_iter().find(|component| !self.has(*component)) {
            Some(Component::Controllers) => Err(Error::MissingExecutable(self.keelwright.path)),
            Some(component) => Err(Error::MissingProgram(self.path(component))),
            None => Ok(self),
        }
    }

    pub(crate) fn has(&self, component: Component) -> bool {
        fs::metadata(self.path(component))
            .is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 != 0)
    }

    /// Whether a plane that runs these will do for a caller who asks for `binaries`, or for none in particular.
    pub(crate) fn satisfy(&self, binaries: Option<&Path>) -> bool {
        binaries.is_none_or(|folder| std::path::absolute(folder).is_ok_and(|folder| folder == self.etcd))
            && Executable::current().is_ok_and(|current| current == self.keelwright)
    }

    pub(crate) fn path(&self, component: Component) -> PathBuf {
        match component {
            Component::Etcd => self.etcd.join(component.name()),
            Component::ApiServer | Component::ControllerManager => self.kubernetes.join(component.name()),
            Component::Controllers => self.keelwright().into(),
        }
    }

    pub(crate) fn keelwright(&self) -> &Path {
        &self.keelwright.path
    }
}

impl Executable {
    fn current() -> Result<Self> {
        let path = std::env::current_exe().map_err(Error::system("find the keelwright executable"))?;
        let metadata = fs::metadata(&path).map_err(Error::file("read", &path))?;
        Ok(Self { path, modified: metadata.mtime(), size: metadata.size() })
    }
}

/// The folders with etcd and with the Kubernetes programs.
async fn download() -> Result<(PathBuf, PathBuf)> {
    let (cache, server) = (Cache::from_env()?, kubernetes(DEFAULT_KUBERNETES_VERSION)?.server);
    Ok(tokio::try_join!(cache.fetch(&ETCD), cache.fetch(&server))?)
}
