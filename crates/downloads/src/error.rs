use std::io;
use std::path::{Path, PathBuf};

use crate::cache::CHANNEL_VARIABLE;
use crate::pins::KUBERNETES_VERSIONS;

/// Why a package is not available. Each message is complete, with its cause and remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Kubernetes {0} is not available; choose one of {all}", all = KUBERNETES_VERSIONS.join(", "))]
    UnavailableVersion(String),
    #[error("cannot download {package}: it is pinned for x86-64 Linux only")]
    UnsupportedPlatform { package: String },
    #[error("cannot find the home folder; set HOME or {variable}")]
    NoFolder { variable: &'static str },
    #[error("{CHANNEL_VARIABLE} must be the http or https URL of a mirror of conda-forge")]
    InvalidChannel,
    #[error(
        "cannot download {package} from {host}: {cause}; check the network connection and HTTPS_PROXY, \
         or set {CHANNEL_VARIABLE} to a mirror of conda-forge"
    )]
    Download { package: String, host: String, cause: String },
    #[error(
        "the download of {package} from {host} is corrupt and was discarded: {cause}; try again, \
         or set {CHANNEL_VARIABLE} to another mirror of conda-forge"
    )]
    Corrupt { package: String, host: String, cause: String },
    #[error("cannot unpack {package} into {}: {cause}", .folder.display())]
    Unpack { package: String, folder: PathBuf, cause: io::Error },
    #[error("cannot write to {}: {cause}; make it writable, or set KEELWRIGHT_CACHE to another folder", .path.display())]
    Write { path: PathBuf, cause: io::Error },
}

impl Error {
    pub(crate) fn write(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Write { path: path.into(), cause }
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
