//! A token, and the endpoints that came with it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::Url;
use reqwest::header::HeaderValue;
use serde_json::Value;
use tokio::time::Instant;

use super::transport::Answer;
use super::{CloudError, Profile};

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
    fn types(self) -> &'static [&'static str] {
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

/// Where a set of credentials leads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    pub(crate) project: String,
    pub(crate) region: String,
}

pub(super) struct Token {
    pub(super) secret: HeaderValue,
    pub(super) scope: Scope,
    pub(super) renew_at: Instant,
    endpoints: BTreeMap<Service, Url>,
    interface: String,
}

impl Token {
    pub(super) fn parse(answer: Answer, profile: &Profile) -> Result<Self, CloudError> {
        let token = &answer.body["token"];
        let no_token = || CloudError::Malformed(Service::Identity, "it holds no token".into());
        let mut secret = answer.headers.get("x-subject-token").cloned().ok_or_else(no_token)?;
        secret.set_sensitive(true);
        let no_project = || CloudError::Catalog("the credentials name no project".into());
        let project = token["project"]["id"].as_str().ok_or_else(no_project)?.to_owned();
        let offered = |service| offers(&token["catalog"], service, &profile.interface);
        let region = match &profile.region {
            Some(region) => region.clone(),
            None => only_region(offered(Service::Network).map(|(region, _)| region).collect())?,
        };
        let services =
            [Service::Network, Service::LoadBalancer, Service::Compute, Service::Image, Service::Volume];
        let endpoint = |service: Service| {
            let (_, url) = offered(service).find(|(offered_in, _)| *offered_in == region)?;
            Some((service, service.root(url)?))
        };
        let parsed = Self {
            secret,
            renew_at: Instant::now() + lifetime(token).unwrap_or(Duration::from_mins(10)).mul_f32(0.8),
            endpoints: services.into_iter().filter_map(endpoint).collect(),
            interface: profile.interface.clone(),
            scope: Scope { project, region },
        };
        // A misspelt region must not be recorded as the object's own.
        parsed.endpoint(Service::Network)?;
        Ok(parsed)
    }

    pub(super) fn endpoint(&self, service: Service) -> Result<&Url, CloudError> {
        self.endpoints.get(&service).ok_or_else(|| {
            let (interface, region) = (&self.interface, &self.scope.region);
            CloudError::Catalog(format!(
                "the catalog has no {interface} endpoint of {service} in region {region:?}"
            ))
        })
    }
}

/// By Keystone's own clock, which may differ from ours.
fn lifetime(token: &Value) -> Option<Duration> {
    let time = |field: &str| token[field].as_str()?.parse::<Timestamp>().ok();
    let lifetime = Duration::try_from(time("issued_at")?.duration_until(time("expires_at")?)).ok()?;
    Some(lifetime.min(Duration::from_hours(24)))
}

/// The region and URL of each of a service's endpoints.
fn offers<'a>(
    catalog: &'a Value,
    service: Service,
    interface: &'a str,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let each = |list: &'a Value| list.as_array().into_iter().flatten();
    let entries = service
        .types()
        .iter()
        .flat_map(move |name| each(catalog).filter(move |entry| entry["type"] == *name));
    let endpoints = entries.flat_map(move |entry| each(&entry["endpoints"]));
    endpoints.filter(move |endpoint| endpoint["interface"] == interface).filter_map(|endpoint| {
        let region = endpoint["region_id"].as_str().or(endpoint["region"].as_str());
        Some((region.unwrap_or_default(), endpoint["url"].as_str()?))
    })
}

fn only_region(mut regions: Vec<&str>) -> Result<String, CloudError> {
    regions.sort_unstable();
    regions.dedup();
    match regions[..] {
        [] => Ok(String::new()),
        [only] => Ok(only.to_owned()),
        _ => Err(CloudError::Catalog(format!(
            "the cloud has the regions {}; set region_name in clouds.yaml",
            regions.join(", ")
        ))),
    }
}
