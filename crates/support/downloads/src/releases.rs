//! Finding a pinned Kubernetes release by its version.

use crate::error::{Error, Result};
use crate::pins::{Kubernetes, RELEASES};

/// The release with this version, which may lack the leading `v`.
pub fn kubernetes(version: &str) -> Result<Kubernetes> {
    RELEASES
        .into_iter()
        .find(|release| release.version == version || release.server.version == version)
        .ok_or_else(|| Error::UnavailableVersion(version.into()))
}
