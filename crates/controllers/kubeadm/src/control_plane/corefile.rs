//! Whether a Corefile means the same to another release of CoreDNS. None is ever rewritten.

/// By CoreDNS's migration tables, no release from the first of these to the last drops one of [`PLUGINS`]
/// or any of their options.
const OLDEST: [u64; 3] = [1, 8, 3];
const NEWEST: [u64; 3] = [1, 14, 2];
const PLUGINS: [&str; 16] = [
    "autopath",
    "cache",
    "errors",
    "forward",
    "health",
    "hosts",
    "k8s_external",
    "kubernetes",
    "loadbalance",
    "log",
    "loop",
    "prometheus",
    "ready",
    "reload",
    "rewrite",
    "transfer",
];

/// Why the Corefile may mean something else to the new release.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Error {
    #[error("an image tag does not tell its release")]
    UnknownRelease,
    #[error("that would be a downgrade")]
    Downgrade,
    #[error("only the Corefiles of {oldest} to {newest} are known")]
    OutOfRange { oldest: String, newest: String },
    #[error("ConfigMap kube-system/coredns has no Corefile")]
    NoCorefile,
    #[error("the Corefile uses {0:.40}, whose changes are not known")]
    UnknownPlugin(String),
}

pub(super) fn check(corefile: Option<&str>, from: Option<&str>, to: Option<&str>) -> Result<(), Error> {
    if from == to {
        return Ok(());
    }
    let (Some(from), Some(to)) = (from.and_then(release), to.and_then(release)) else {
        return Err(Error::UnknownRelease);
    };
    if to == from {
        return Ok(());
    } else if to < from {
        return Err(Error::Downgrade);
    } else if from < OLDEST || to > NEWEST {
        let [oldest, newest] =
            [OLDEST, NEWEST].map(|[major, minor, patch]| format!("{major}.{minor}.{patch}"));
        return Err(Error::OutOfRange { oldest, newest });
    }
    let corefile = corefile.ok_or(Error::NoCorefile)?;
    match plugins(corefile).find(|plugin| !PLUGINS.contains(plugin)) {
        Some(plugin) => Err(Error::UnknownPlugin(plugin.to_owned())),
        None => Ok(()),
    }
}

/// The numbers in a tag such as `v1.12` or `1.12.1_vendor.2`.
fn release(tag: &str) -> Option<[u64; 3]> {
    let mut numbers = tag.trim_start_matches('v').split(['-', '_']).next()?.split('.');
    let mut next = || numbers.next().map_or(Some(0), |number| number.parse().ok());
    Some([next()?, next()?, next()?])
}

/// The first word of each line in a server block, and any `import` outside of one.
fn plugins(corefile: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    corefile.lines().flat_map(move |line| {
        let mut found = Vec::new();
        let mut is_first = true;
        for word in line.split_whitespace().take_while(|word| !word.starts_with('#')) {
            match word {
                "{" => depth += 1,
                "}" => depth = depth.saturating_sub(1),
                _ if is_first && (depth == 1 || word == "import") => found.push(word),
                _ => {}
            }
            is_first = word == "{";
        }
        found
    })
}

#[cfg(test)]
mod tests {
    use super::check;

    const USUAL: &str =
        ".:53 {\n errors # template\n health {\n  lameduck 5s\n }\n forward . {$UPSTREAM}\n}\n";

    #[test]
    fn a_corefile_passes_only_where_its_meaning_is_known_to_hold() {
        for (corefile, from, to, cause) in [
            (Some(USUAL), "v1.11.3", "1.12.1_vendor.1", None),
            (None, "v1.12", "v1.12.0-patched", None),
            (None, "latest", "latest", None),
            (None, "v1.11.3", "v1.12.1", Some("has no Corefile")),
            (Some(USUAL), "latest", "v1.12.1", Some("does not tell its release")),
            (Some(USUAL), "v1.12.1", "v1.11.3", Some("downgrade")),
            (Some(USUAL), "1.6.7", "v1.12.1", Some("1.8.3 to 1.14.2")),
            (Some(USUAL), "v1.12.1", "v1.99.0", Some("1.8.3 to 1.14.2")),
            (Some(". { whoami }"), "v1.11.3", "v1.12.1", Some("uses whoami")),
            (Some("import custom/*"), "v1.11.3", "v1.12.1", Some("uses import")),
        ] {
            match (check(corefile, Some(from), Some(to)), cause) {
                (Err(found), Some(cause)) => crate::testing::assert_has(&found.to_string(), cause),
                (outcome, _) => assert_eq!((outcome, cause), (Ok(()), None), "{from} to {to}"),
            }
        }
    }
}
