//! Kubernetes versions.

use std::{fmt, str::FromStr};

/// A semantic version such as `v1.34.3+vendor.1`. Build metadata only breaks ties in the order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KubernetesVersion(semver::Version);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a Kubernetes version: write all three numbers, as in v1.34.3")]
pub struct InvalidVersion(String);

impl KubernetesVersion {
    pub const fn new(major: u64, minor: u64, patch: u64) -> Self {
        Self(semver::Version::new(major, minor, patch))
    }

    /// Reads a version with or without its leading `v`.
    pub fn parse(text: &str) -> Result<Self, InvalidVersion> {
        let number = text.strip_prefix('v').unwrap_or(text);
        number.parse().map(Self).map_err(|_| InvalidVersion(text.to_owned()))
    }

    pub fn major(&self) -> u64 {
        self.0.major
    }

    pub fn minor(&self) -> u64 {
        self.0.minor
    }

    pub fn patch(&self) -> u64 {
        self.0.patch
    }

    /// Whether going from `other` to this version is an upgrade. Builds of one release have no true order, so
    /// any of them may follow another.
    pub fn may_follow(&self, other: &Self) -> bool {
        self != other && self.0.cmp_precedence(&other.0).is_ge()
    }

    /// How many minor releases this version is ahead of `other`; negative if it is behind.
    ///
    /// Another major release is as far away as an `i64` can say, so it exceeds every skew limit.
    pub fn minor_skew(&self, other: &Self) -> i64 {
        let distance = match self.major() == other.major() {
            true => i64::try_from(self.minor().abs_diff(other.minor())).unwrap_or(i64::MAX),
            false => i64::MAX,
        };
        if self < other { -distance } else { distance }
    }
}

impl FromStr for KubernetesVersion {
    type Err = InvalidVersion;

    fn from_str(text: &str) -> Result<Self, InvalidVersion> {
        Self::parse(text)
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> KubernetesVersion {
        text.parse().unwrap()
    }

    #[test]
    fn versions_print_with_a_v_and_their_metadata() {
        assert_eq!(version("1.34.3+vendor.1").to_string(), "v1.34.3+vendor.1");
    }

    #[test]
    fn versions_order_by_number_not_by_text() {
        let ascending = ["v1.9.0", "v1.34.0-rc.1", "v1.34.0", "v1.34.0+b.2", "v1.34.0+b.10", "v1.34.1"];
        assert!(ascending.map(version).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn skew_counts_minor_releases_in_both_directions() {
        assert_eq!(version("v1.34.0").minor_skew(&version("v1.32.9")), 2);
        assert_eq!(version("v1.33.9").minor_skew(&version("v1.34.0")), -1);
        assert_eq!(version("v1.34.0").minor_skew(&version("v1.34.3")), 0);
        assert_eq!(version("v2.34.0").minor_skew(&version("v1.34.0")), i64::MAX);
    }

    #[test]
    fn partial_or_padded_versions_are_refused() {
        for text in ["", "v1.34", "vv1.34.3", "v1.034.3", "v1.34.3 ", "latest"] {
            assert_eq!(KubernetesVersion::parse(text), Err(InvalidVersion(text.into())));
        }
    }
}
