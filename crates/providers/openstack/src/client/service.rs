//! The services that we use, and where their APIs start.

use std::fmt;

use reqwest::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Service {
    Identity,
    Network,
    LoadBalancer,
    Compute,
    Image,
    Volume,
}

impl Service {
    /// Its types in a catalog, the preferred one first.
    pub(super) fn types(self) -> &'static [&'static str] {
        match self {
            Self::Identity => &["identity"],
            Self::Network => &["network"],
            Self::LoadBalancer => &["load-balancer"],
            Self::Compute => &["compute"],
            Self::Image => &["image"],
            Self::Volume => &["block-storage", "volumev3"],
        }
    }

    /// The root of its API. An endpoint may or may not name a version, and may have a project after that.
    pub(super) fn root(self, endpoint: &str) -> Option<Url> {
        let mut url = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let path = url.path().trim_end_matches('/');
        let is_version = |part: &str| part.strip_prefix('v').is_some_and(|rest| rest.parse::<f32>().is_ok());
        let bare = path.rsplit_once('/').filter(|(_, last)| is_version(last)).map_or(path, |(bare, _)| bare);
        let path = match self {
            Self::Compute | Self::Volume if path.split('/').any(is_version) => path.to_owned(),
            Self::Compute => format!("{bare}/v2.1"),
            Self::Identity | Self::Volume => format!("{bare}/v3"),
            Self::Network => format!("{bare}/v2.0"),
            Self::LoadBalancer => format!("{bare}/v2/lbaas"),
            Self::Image => format!("{bare}/v2"),
        };
        url.set_path(&path);
        Some(url)
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Identity => "Keystone",
            Self::Network => "Neutron",
            Self::LoadBalancer => "Octavia",
            Self::Compute => "Nova",
            Self::Image => "Glance",
            Self::Volume => "Cinder",
        })
    }
}
