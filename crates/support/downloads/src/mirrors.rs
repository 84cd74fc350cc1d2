//! The environment variables with which the user names a mirror.

use crate::pins::{Format, Package};

pub(crate) const CHANNEL_VARIABLE: &str = "KEELWRIGHT_CHANNEL";
pub(crate) const DEBIAN_VARIABLE: &str = "KEELWRIGHT_DEBIAN_MIRROR";

/// Completes the sentence "set …", for a package that could not be downloaded.
pub(crate) fn other_source(package: &Package) -> String {
    match package.format {
        Format::Conda | Format::TarBz2 => format!("{CHANNEL_VARIABLE} to a mirror of conda-forge"),
        Format::Deb { .. } | Format::Release { .. } => format!("{DEBIAN_VARIABLE} to a mirror of Debian"),
    }
}
