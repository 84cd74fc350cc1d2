//! A small client for Keystone, Neutron, Octavia, Nova, Glance and Cinder.

mod catalog;
mod error;
mod profile;
mod record;
mod request;
mod service;
#[cfg(test)]
mod tests;
mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use keelwright_engine::Endpoint;
use parking_lot::Mutex;
use reqwest::{Method, Url};
use serde_json::Value;
use tokio::time::Instant;

pub(crate) use self::catalog::ProjectScope;
use self::catalog::Token;
pub(crate) use self::error::{CloudError, Refusal};
pub(crate) use self::profile::{Profile, ProfileError};
pub(crate) use self::record::{Collection, Entity, Record};
pub(crate) use self::request::Request;
pub(crate) use self::service::Service;
pub use self::transport::Responder;
use self::transport::Transport;

const MOST_RECORDS: usize = 50_000;
/// Keystone may lock an account after a few wrong passwords, and every object would try its own.
const PAUSE_AFTER_REJECTION: Duration = Duration::from_mins(1);
const LONGEST_IDLE: Duration = Duration::from_hours(1);

/// The filters of a list.
pub(crate) type Query<'a> = &'a [(&'a str, &'a str)];

/// The clouds that this process has used lately, one for each set of credentials.
#[derive(Clone, Default)]
pub(crate) struct Clouds {
    by_digest: Arc<Mutex<BTreeMap<String, (Cloud, Instant)>>>,
    responder: Option<Responder>,
}

impl Clouds {
    pub(crate) fn simulated(responder: Responder) -> Self {
        Self { responder: Some(responder), ..Self::default() }
    }

    pub(crate) fn open(&self, profile: Profile) -> Result<Cloud, ProfileError> {
        let digest = profile.digest();
        let now = Instant::now();
        let mut clouds = self.by_digest.lock();
        clouds.retain(|_, (_, used)| now - *used < LONGEST_IDLE);
        let cloud = match clouds.remove(&digest) {
            Some((cloud, _)) => cloud,
            None => Cloud::new(profile, self.responder.clone())?,
        };
        clouds.insert(digest, (cloud.clone(), now));
        Ok(cloud)
    }
}

/// One project in one region. It signs in on first use, and again before its token expires.
#[derive(Clone)]
pub(crate) struct Cloud(Arc<Session>);

struct Session {
    profile: Profile,
    endpoint: Endpoint,
    transport: Transport,
    /// Locked while signing in, so that many reconciles make one attempt.
    login: tokio::sync::Mutex<Login>,
}

#[derive(Default)]
enum Login {
    #[default]
    None,
    Accepted(Arc<Token>),
    Rejected(CloudError, Instant),
}

impl Cloud {
    pub(crate) fn new(profile: Profile, responder: Option<Responder>) -> Result<Self, ProfileError> {
        let transport = Transport::new(&profile, responder)?;
        let endpoint = Endpoint(format!("OpenStack {}", profile.digest()));
        Ok(Self(Arc::new(Session { profile, endpoint, transport, login: Default::default() })))
    }

    /// Each set of credentials has its own limits, as it has its own rate limits in the cloud.
    pub(crate) fn endpoint(&self) -> Endpoint {
        self.0.endpoint.clone()
    }

    /// Where the credentials lead.
    pub(crate) async fn scope(&self) -> Result<ProjectScope, CloudError> {
        Ok(self.token().await?.scope.clone())
    }

    pub(crate) async fn offers(&self, service: Service) -> Result<bool, CloudError> {
        Ok(self.token().await?.endpoint(service).is_ok())
    }

    pub(crate) async fn get<T: Entity>(&self, id: &str) -> Result<Option<Record<T>>, CloudError> {
        let Collection { service, path, singular, .. } = T::COLLECTION;
        let path: Vec<&str> = path.split('/').chain([id]).collect();
        let Some(mut answer) = self.read(service, &path, &[]).await? else { return Ok(None) };
        // Glance alone does not wrap a record.
        Record::parse(if service == Service::Image { answer } else { answer[singular].take() }).map(Some)
    }

    pub(crate) async fn list<T: Entity>(&self, query: Query<'_>) -> Result<Vec<Record<T>>, CloudError> {
        let Collection { path, has_detail, .. } = T::COLLECTION;
        let path: Vec<&str> = path.split('/').chain(has_detail.then_some("detail")).collect();
        self.list_at(&path, query).await
    }

    /// Lists a collection that lies under a parent, such as `["pools", id, "members"]`.
    pub(crate) async fn list_at<T: Entity>(
        &self,
        path: &[&str],
        query: Query<'_>,
    ) -> Result<Vec<Record<T>>, CloudError> {
        let Collection { service, plural, .. } = T::COLLECTION;
        let malformed = |cause: &str| CloudError::Malformed(service, format!("the list of {plural} {cause}"));
        let mut records = Vec::new();
        let mut seen = BTreeSet::new();
        let mut marker: Option<String> = None;
        loop {
            let query: Vec<_> =
                query.iter().copied().chain(marker.as_deref().map(|id| ("marker", id))).collect();
            let mut page = self.call(service, Method::GET, path, &query, None).await?;
            let next = next_marker(&page, plural);
            let Some(Value::Array(items)) = page.get_mut(plural).map(Value::take) else {
                return Err(malformed("is missing"));
            };
            let is_empty = items.is_empty();
            for item in items {
                let record = Record::<T>::parse(item)?;
                // Where the marker was deleted meanwhile, Neutron starts its floating IPs from the top.
                if !seen.insert(record.id.clone()) {
                    return Err(malformed("changed while it was read"));
                }
                records.push(record);
            }
            if records.len() > MOST_RECORDS {
                return Err(malformed(&format!("has more than {MOST_RECORDS} entries")));
            }
            if is_empty || next.is_none() {
                return Ok(records);
            }
            marker = next;
        }
    }

    /// Any document, or `None` if there is no such thing.
    pub(crate) async fn read(
        &self,
        service: Service,
        path: &[&str],
        query: Query<'_>,
    ) -> Result<Option<Value>, CloudError> {
        match self.call(service, Method::GET, path, query, None).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Sends a change, once. The next observation shows whether it took effect.
    pub(crate) async fn send(&self, request: &Request) -> Result<(), CloudError> {
        let Request { service, method, path, query, body, .. } = request;
        let path: Vec<&str> = path.iter().map(String::as_str).collect();
        match self.call(*service, method.clone(), &path, query, body.as_ref()).await {
            Err(error) if method == Method::DELETE && error.status() == Some(404) => Ok(()),
            answer => answer.map(drop),
        }
    }

    async fn call(
        &self,
        service: Service,
        method: Method,
        path: &[&str],
        query: Query<'_>,
        body: Option<&Value>,
    ) -> Result<Value, CloudError> {
        let mut is_first_try = true;
        loop {
            let token = self.token().await?;
            let url = locate(token.endpoint(service)?, path, query)
                .ok_or_else(|| CloudError::Unaddressable(path.join("/")))?;
            match self.0.transport.exchange(service, method.clone(), url, Some(&token.secret), body).await {
                // A revoked token: the request was not looked at, so even a create can be repeated.
                Err(error) if error.status() == Some(401) && is_first_try => self.discard(&token).await,
                answer => return answer.map(|answer| answer.body),
            }
            is_first_try = false;
        }
    }

    async fn token(&self) -> Result<Arc<Token>, CloudError> {
        let Session { profile, transport, login, .. } = &*self.0;
        let mut login = login.lock().await;
        match &*login {
            Login::Accepted(token) if Instant::now() < token.renew_at => return Ok(token.clone()),
            Login::Rejected(error, at) if at.elapsed() < PAUSE_AFTER_REJECTION => return Err(error.clone()),
            _ => {}
        }
        let url = profile.token_url.clone();
        let answer =
            transport.exchange(Service::Identity, Method::POST, url, None, Some(&profile.login)).await;
        let token = answer.and_then(|answer| Token::parse(answer, profile)).map(Arc::new);
        match &token {
            Ok(token) => *login = Login::Accepted(token.clone()),
            Err(error) if error.is_refusal() => *login = Login::Rejected(error.clone(), Instant::now()),
            Err(_) => {}
        }
        token
    }

    async fn discard(&self, token: &Arc<Token>) {
        let mut login = self.0.login.lock().await;
        if matches!(&*login, Login::Accepted(current) if Arc::ptr_eq(current, token)) {
            *login = Login::None;
        }
    }
}

/// Each part of `path` stays one segment, whatever a user wrote. `None` if one cannot be.
fn locate(endpoint: &Url, path: &[&str], query: Query<'_>) -> Option<Url> {
    if path.iter().any(|segment| matches!(*segment, "" | "." | "..")) {
        return None;
    }
    let mut url = endpoint.clone();
    url.path_segments_mut().ok()?.pop_if_empty().extend(path);
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(query);
    }
    Some(url)
}

/// Only the marker of a link is used: its host may be one behind a proxy, and it may lack our filters.
fn next_marker(page: &Value, plural: &str) -> Option<String> {
    let mut links = page[format!("{plural}_links")].as_array().into_iter().flatten();
    let link = links.find(|link| link["rel"] == "next").map_or(&page["next"], |link| &link["href"]);
    let url = Url::parse("http://localhost").ok()?.join(link.as_str()?).ok()?;
    url.query_pairs().find(|(name, _)| name == "marker").map(|(_, marker)| marker.into_owned())
}
