//! A token, and the endpoints that came with it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::Url;
use reqwest::header::HeaderValue;
use serde_json::Value;
use tokio::time::Instant;

use super::transport::Answer;
use super::{CloudError, Profile, Service};

/// Where a set of credentials leads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ProjectScope {
    pub(crate) project: String,
    pub(crate) region: String,
}

pub(super) struct Token {
    pub(super) secret: HeaderValue,
    pub(super) scope: ProjectScope,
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
            scope: ProjectScope { project, region },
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
