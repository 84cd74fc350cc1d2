//! Brings a Corefile from one release of CoreDNS to a later one. Lines that need no change stay as they are.

type Release = [u64; 3];

/// [`CHANGES`] is complete for the releases from the first of these to the last.
const OLDEST: Release = [1, 6, 0];
const NEWEST: Release = [1, 14, 2];

/// Each change with the release that brought it and its plugin, oldest first.
const CHANGES: [(Release, &str, Change); 5] = [
    ([1, 6, 5], "health", Change::NewDefault("lameduck", "5s")),
    ([1, 7, 0], "forward", Change::NewDefault("max_concurrent", "1000")),
    ([1, 7, 0], "kubernetes", Change::Removed("resyncperiod")),
    ([1, 7, 0], "kubernetes", Change::Removed("upstream")),
    ([1, 8, 0], "kubernetes", Change::TransferBecamePlugin),
];

#[derive(Clone, Copy)]
enum Change {
    /// An option and its value, which kubeadm's Corefile has from this release on.
    NewDefault(&'static str, &'static str),
    /// An option with which CoreDNS no longer starts.
    Removed(&'static str),
    TransferBecamePlugin,
}

/// Why the Corefile cannot be brought to the new release.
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
    #[error("the braces in line {0} of the Corefile are unbalanced, or share it with what they enclose")]
    Braces(usize),
}

/// The Corefile for the image tag `to`, if it differs from that for `from`.
pub(super) fn migrate(
    corefile: Option<&str>,
    from: Option<&str>,
    to: Option<&str>,
) -> Result<Option<String>, Error> {
    if from == to {
        return Ok(None);
    }
    let (Some(from), Some(to)) = (from.and_then(release), to.and_then(release)) else {
        return Err(Error::UnknownRelease);
    };
    if to == from {
        return Ok(None);
    } else if to < from {
        return Err(Error::Downgrade);
    } else if from < OLDEST || to > NEWEST {
        let [oldest, newest] =
            [OLDEST, NEWEST].map(|[major, minor, patch]| format!("{major}.{minor}.{patch}"));
        return Err(Error::OutOfRange { oldest, newest });
    }
    let due = Vec::from_iter(CHANGES.into_iter().filter(|(since, ..)| from < *since && *since <= to));
    if due.is_empty() {
        return Ok(None);
    }
    let corefile = corefile.ok_or(Error::NoCorefile)?;
    let lines = edit_plugins(corefile, |plugin| {
        for (_, name, change) in &due {
            if plugin.first().is_some_and(|line| starts_with(line, name)) {
                change.apply(plugin);
            }
        }
    })?;
    Ok((!corefile.lines().eq(&lines)).then(|| lines.join("\n") + "\n"))
}

/// The numbers in a tag such as `v1.12` or `1.12.1_vendor.2`.
fn release(tag: &str) -> Option<Release> {
    let mut numbers = tag.trim_start_matches('v').split(['-', '_']).next()?.split('.');
    let mut next = || numbers.next().map_or(Some(0), |number| number.parse().ok());
    Some([next()?, next()?, next()?])
}

/// The Corefile's lines, after `edit` has seen those of each plugin in each server block.
fn edit_plugins(corefile: &str, edit: impl Fn(&mut Vec<String>)) -> Result<Vec<String>, Error> {
    let (mut lines, mut plugin) = (Vec::new(), Vec::new());
    let mut depth = 0_usize;
    for (line, number) in corefile.lines().zip(1..) {
        let is_in_server = depth > 0;
        let words = words(line);
        match (words.iter().filter(|word| matches!(**word, "{" | "}")).count(), &words[..]) {
            (0, _) => {}
            (1, [.., "{"]) => depth += 1,
            (1, ["}"]) if is_in_server => depth -= 1,
            _ => return Err(Error::Braces(number)),
        }
        plugin.push(line.to_owned());
        if is_in_server && depth == 1 {
            edit(&mut plugin);
        }
        if depth <= 1 {
            lines.append(&mut plugin);
        }
    }
    if depth == 0 { Ok(lines) } else { Err(Error::Braces(corefile.lines().count())) }
}

impl Change {
    /// `plugin` is one line, or a block with its opening and closing lines.
    fn apply(self, plugin: &mut Vec<String>) {
        let Some(first) = plugin.first().cloned() else { return };
        let indent = &first[..first.len() - first.trim_start().len()];
        match self {
            Self::NewDefault(option, _) if plugin.iter().any(|line| starts_with(line, option)) => {}
            Self::NewDefault(option, value) => {
                if plugin.len() == 1 {
                    *plugin = vec![format!("{indent}{} {{", words(&first).join(" ")), format!("{indent}}}")];
                }
                plugin.insert(plugin.len() - 1, format!("{indent}   {option} {value}"));
            }
            Self::Removed(option) => plugin.retain(|line| !starts_with(line, option)),
            Self::TransferBecamePlugin => {
                let options = Vec::from_iter(plugin.extract_if(.., |line| starts_with(line, "transfer")));
                if !options.is_empty() {
                    // The zones and the opening brace stay the same.
                    let after_name = |line: &str| words(line)[1..].join(" ");
                    plugin.push(format!("{indent}transfer {}", after_name(&first)));
                    plugin.extend(options.iter().map(|line| format!("{indent}   {}", after_name(line))));
                    plugin.push(format!("{indent}}}"));
                }
            }
        }
    }
}

/// Without the comment.
fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().take_while(|word| !word.starts_with('#')).collect()
}

fn starts_with(line: &str, word: &str) -> bool {
    line.split_whitespace().next() == Some(word)
}

#[cfg(test)]
mod tests {
    use super::migrate;

    const OLD: &str = "\
# Ours
.:53 {
    health # for probes
    kubernetes cluster.local in-addr.arpa {
       upstream
       resyncperiod 1m
       transfer to 192.0.2.1
       ttl 30
    }
    template IN A upstream.test {
       upstream
    }
    forward . {$UPSTREAM} {
       force_tcp
    }
}
other.test {
    forward . 192.0.2.2 {
       max_concurrent 5
    }
}
";
    const NEW: &str = "\
# Ours
.:53 {
    health {
       lameduck 5s
    }
    kubernetes cluster.local in-addr.arpa {
       ttl 30
    }
    transfer cluster.local in-addr.arpa {
       to 192.0.2.1
    }
    template IN A upstream.test {
       upstream
    }
    forward . {$UPSTREAM} {
       force_tcp
       max_concurrent 1000
    }
}
other.test {
    forward . 192.0.2.2 {
       max_concurrent 5
    }
}
";

    #[test]
    fn each_change_is_made_once_and_only_by_the_upgrade_that_passes_its_release() {
        let migrated = |corefile: &str, from, to| migrate(Some(corefile), Some(from), Some(to)).unwrap();
        assert_eq!(migrated(OLD, "1.6.2", "v1.12.1").unwrap(), NEW);
        assert_eq!(migrated(&OLD.replace('\n', "\r\n"), "1.6.2", "v1.12.1").unwrap(), NEW);
        assert_eq!(migrated(NEW, "1.6.2", "v1.12.1"), None, "a retry would overwrite the backup");
        assert_eq!(migrated(OLD, "1.8.0", "v1.12.1"), None);
        let halfway = migrated(OLD, "1.6.2", "1.7.1").unwrap();
        assert!(halfway.contains("transfer to 192.0.2.1"), "{halfway}");
        assert_eq!(migrated(&halfway, "1.7.1", "v1.12.1").unwrap(), NEW);
    }

    #[test]
    fn an_upgrade_is_refused_only_where_its_changes_are_unknown_or_cannot_be_made() {
        for (corefile, from, to, cause) in [
            (Some(NEW), "v1.11.3", "1.12.1_vendor.1", None),
            (None, "v1.12", "v1.12.0-patched", None),
            (None, "latest", "latest", None),
            (Some(". { whoami }"), "v1.11.3", "v1.12.1", None),
            (Some("import custom/*"), "1.6.7", "v1.12.1", None),
            (None, "1.6.7", "v1.12.1", Some("has no Corefile")),
            (Some(NEW), "latest", "v1.12.1", Some("does not tell its release")),
            (Some(NEW), "v1.12.1", "v1.11.3", Some("downgrade")),
            (Some(NEW), "1.5.2", "v1.12.1", Some("1.6.0 to 1.14.2")),
            (Some(NEW), "v1.12.1", "v1.99.0", Some("1.6.0 to 1.14.2")),
            (Some(". { health }"), "1.6.7", "v1.12.1", Some("line 1")),
            (Some(". {\n}\n}"), "1.6.7", "v1.12.1", Some("line 3")),
            (Some(". {\nhealth {\n}"), "1.6.7", "v1.12.1", Some("line 3")),
        ] {
            match (migrate(corefile, Some(from), Some(to)), cause) {
                (Err(found), Some(cause)) => crate::testing::assert_has(&found.to_string(), cause),
                (outcome, _) => assert_eq!((outcome, cause), (Ok(None), None), "{from} to {to}"),
            }
        }
    }
}
