//! Where each kind of package is downloaded from.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use reqwest::Url;
use tokio::process::Command;

use crate::error::{Error, Result};
use crate::mirrors::{CHANNEL_VARIABLE, DEBIAN_VARIABLE};
use crate::pins::{Format, Package};

const DEFAULT_CHANNEL: &str = "conda-forge";
const RELEASES: &str = "https://github.com";

/// Any mirror that has one of these has the others too, since all share one pool of packages.
const DEBIAN_SUITES: [&str; 5] = ["bullseye", "bookworm", "trixie", "forky", "sid"];
const APT_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub(crate) struct Sources {
    /// The name or URL of a conda channel.
    pub(crate) channel: String,
    pub(crate) debian: Debian,
    /// The site on which projects publish their own releases.
    pub(crate) releases: String,
}

#[derive(Clone)]
pub(crate) enum Debian {
    /// The URL of the user's mirror.
    Chosen(String),
    /// The mirrors that this `apt-get` uses.
    Apt(PathBuf),
}

impl Sources {
    pub(crate) fn from_env() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|url| !url.is_empty());
        let channel = variable(CHANNEL_VARIABLE);
        // Anything else would be taken for the name of some other public channel.
        if channel.as_ref().is_some_and(|url| !url.contains("://")) {
            return Err(Error::InvalidChannel);
        }
        Ok(Self {
            channel: channel.unwrap_or_else(|| DEFAULT_CHANNEL.into()),
            debian: variable(DEBIAN_VARIABLE).map_or_else(|| Debian::Apt("apt-get".into()), Debian::Chosen),
            releases: RELEASES.into(),
        })
    }

    /// The URLs to try, in order. None of them need be trusted, since the pin decides.
    pub(crate) async fn locate(&self, package: &Package) -> Result<Vec<Url>> {
        let file = package.file_name();
        match (package.format, &self.debian) {
            (Format::Conda | Format::TarBz2, _) => {
                let url = in_channel(&self.channel, &file).ok_or(Error::InvalidChannel)?;
                Ok(vec![url])
            }
            (Format::Deb { pool }, Debian::Chosen(mirror)) => {
                let url = below(mirror, &format!("{pool}/{file}")).ok_or(Error::InvalidDebianMirror)?;
                Ok(vec![url])
            }
            (Format::Deb { pool }, Debian::Apt(apt)) => {
                let mirrors = debian_mirrors(apt).await;
                Ok(mirrors.iter().filter_map(|mirror| below(mirror, &format!("{pool}/{file}"))).collect())
            }
            (Format::Release { repository }, _) => {
                let path = format!("{repository}/releases/download/v{}/{file}", package.version);
                Ok(below(&self.releases, &path).into_iter().collect())
            }
        }
    }
}

fn in_channel(channel: &str, file: &str) -> Option<Url> {
    let channel =
        Channel::from_str(channel, &ChannelConfig::default_with_root_dir(PathBuf::from("/"))).ok()?;
    channel.platform_url(Subdir::Linux64).join(file).ok().filter(is_web)
}

fn below(base: &str, path: &str) -> Option<Url> {
    Url::parse(&format!("{}/{path}", base.trim_end_matches('/'))).ok().filter(is_web)
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// Goes by the suites' names, because a source's origin is known only after an `apt-get update`.
async fn debian_mirrors(apt: &Path) -> Vec<String> {
    let mut command = Command::new(apt);
    command.args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(RELEASE) $(REPO_URI)",
        "Component: main",
    ]);
    command.stdin(Stdio::null()).kill_on_drop(true);
    let Ok(Ok(output)) = tokio::time::timeout(APT_TIMEOUT, command.output()).await else { return Vec::new() };
    let mut mirrors = Vec::new();
    for (suite, mirror) in
        String::from_utf8_lossy(&output.stdout).lines().filter_map(|line| line.split_once(' '))
    {
        if DEBIAN_SUITES.contains(&suite) && !mirrors.iter().any(|known| known == mirror) {
            mirrors.push(mirror.to_owned());
        }
    }
    // Other vendors name their suites after Debian's too, and need not be asked first.
    mirrors.sort_by_key(|mirror| !mirror.trim_end_matches('/').ends_with("/debian"));
    mirrors
}
