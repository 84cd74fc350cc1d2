use std::io;
use std::path::{Path, PathBuf};

use crate::mirrors::{CHANNEL_VARIABLE, DEBIAN_VARIABLE, other_source};
use crate::pins::{KUBERNETES_VERSIONS, Package};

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
    #[error("{DEBIAN_VARIABLE} must be the http or https URL of a mirror of Debian")]
    InvalidDebianMirror,
    #[error("cannot download {package}: this host has no source for it; set {other_source}")]
    NoSource { package: String, other_source: String },
    #[error("{package} does not run on this host: {cause}")]
    CannotRun { package: String, cause: String },
    #[error(
        "cannot download {package} from {host}: {cause}; check the network connection and HTTPS_PROXY, \
         or set {other_source}"
    )]
    Download { package: String, host: String, cause: String, other_source: String },
    #[error(
        "the download of {package} from {host} is corrupt and was discarded: {cause}; try again, \
         or set {other_source}"
    )]
    Corrupt { package: String, host: String, cause: String, other_source: String },
    #[error("cannot unpack {package} into {}: {cause}", .folder.display())]
    Unpack { package: String, folder: PathBuf, cause: io::Error },
    #[error("cannot write to {}: {cause}; make it writable and see that its disk has room, or set KEELWRIGHT_CACHE to another folder", .path.display())]
    Write { path: PathBuf, cause: io::Error },
}

impl Error {
    pub(crate) fn no_source(package: &Package) -> Self {
        Self::NoSource { package: package.to_string(), other_source: other_source(package) }
    }

    pub(crate) fn write(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Write { path: path.into(), cause }
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
