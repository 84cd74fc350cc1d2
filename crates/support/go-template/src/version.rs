//! Sprig's semantic versions. They may start with `v` and leave out numbers.

use std::{cmp::Ordering, fmt};

use semver::{BuildMetadata, Prerelease};

const MAX_VERSION: usize = 256;

#[derive(PartialEq)]
pub(crate) struct Version {
    pub(crate) numbers: [i64; 3],
    pub(crate) prerelease: Prerelease,
    pub(crate) metadata: BuildMetadata,
    pub(crate) original: String,
}

impl Version {
    /// Also gives how many numbers were stated, before any `x` or `*`.
    pub(crate) fn parse(text: &str, takes_wildcards: bool) -> Option<(Self, usize)> {
        if text.len() > MAX_VERSION || text.ends_with(['-', '+']) {
            return None;
        }
        let rest = text.strip_prefix('v').unwrap_or(text);
        let (rest, metadata) = rest.split_once('+').unwrap_or((rest, ""));
        let (rest, prerelease) = rest.split_once('-').unwrap_or((rest, ""));
        let (mut numbers, mut stated) = ([0; 3], 0);
        for (index, part) in rest.split('.').enumerate() {
            let slot = numbers.get_mut(index)?;
            if !(takes_wildcards && matches!(part, "x" | "X" | "*")) {
                let number = part.parse().ok()?;
                if stated == index {
                    (*slot, stated) = (number, index + 1);
                }
            }
        }
        let (prerelease, metadata) = (prerelease.parse().ok()?, metadata.parse().ok()?);
        Some((Self { numbers, prerelease, metadata, original: text.into() }, stated))
    }

    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        (self.numbers, &self.prerelease).cmp(&(other.numbers, &other.prerelease))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.numbers;
        write!(f, "{major}.{minor}.{patch}")?;
        let suffixes = [('-', self.prerelease.as_str()), ('+', self.metadata.as_str())];
        suffixes.iter().filter(|it| !it.1.is_empty()).try_for_each(|(sign, text)| write!(f, "{sign}{text}"))
    }
}
