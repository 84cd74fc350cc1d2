//! One HTTP exchange, with its deadline and its limit on size. Each service has a back-off of its own.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use keelwright_engine::Backoff;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Method, Request, Response, Url};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{CloudError, Profile, ProfileError, Refusal, Service};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const READ_DEADLINE: Duration = Duration::from_secs(30);
/// Longer, because giving up on a change leaves its outcome unknown.
const CHANGE_DEADLINE: Duration = Duration::from_mins(2);
pub(super) const MOST_MEBIBYTES: usize = 16;
const MOST_REQUESTS_AT_ONCE: usize = 16;

/// The first with tags at creation and volumes that attach to several servers: Queens, 2018.
const NOVA_MICROVERSION: &str = "compute 2.60";

/// Answers requests in place of the network, for simulations.
pub type Responder = Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;

pub(super) struct Transport {
    client: HttpClient,
    permits: Semaphore,
    backoffs: Mutex<BTreeMap<Service, Arc<Backoff<CloudError>>>>,
}

enum HttpClient {
    Network(Client),
    Simulated(Responder),
}

pub(super) struct Answer {
    pub(super) headers: HeaderMap,
    pub(super) body: Value,
}

impl Transport {
    pub(super) fn new(profile: &Profile, responder: Option<Responder>) -> Result<Self, ProfileError> {
        let client = match responder {
            Some(responder) => HttpClient::Simulated(responder),
            None => HttpClient::Network(connect(profile)?),
        };
        Ok(Self { client, permits: Semaphore::new(MOST_REQUESTS_AT_ONCE), backoffs: Mutex::default() })
    }

    pub(super) async fn exchange(
        &self,
        service: Service,
        method: Method,
        url: Url,
        token: Option<&HeaderValue>,
        body: Option<&Value>,
    ) -> Result<Answer, CloudError> {
        let json = HeaderValue::from_static("application/json");
        let is_change = method != Method::GET && service != Service::Identity;
        let mut request = Request::new(method, url);
        *request.timeout_mut() = Some(if is_change { CHANGE_DEADLINE } else { READ_DEADLINE });
        *request.body_mut() = body.map(|body| body.to_string().into());
        let headers = request.headers_mut();
        headers.insert(ACCEPT, json.clone());
        if let Some(token) = token {
            headers.insert("x-auth-token", token.clone());
        }
        if body.is_some() {
            headers.insert(CONTENT_TYPE, json);
        }
        if service == Service::Compute {
            headers.insert("openstack-api-version", HeaderValue::from_static(NOVA_MICROVERSION));
        }
        let backoff = self.backoffs.lock().entry(service).or_default().clone();
        let _permit = self.permits.acquire().await;
        backoff.wait().await.map_err(|cause| CloudError::Withheld(cause.into()))?;
        let response = match &self.client {
            HttpClient::Network(client) => client.execute(request).await,
            HttpClient::Simulated(responder) => Ok(responder(request).await),
        };
        let mut retry_after = None;
        let answer = receive(service, response, body, &mut retry_after).await;
        match &answer {
            Err(cause) if cause.is_outage() => backoff.record_outage(cause.clone(), retry_after),
            _ => backoff.record_answer(),
        }
        answer
    }
}

fn connect(profile: &Profile) -> Result<Client, ProfileError> {
    let mut builder = Client::builder()
        .user_agent(concat!("keelwright/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_DEADLINE)
        // A redirect would carry the token to a host that is not in the catalog.
        .redirect(reqwest::redirect::Policy::none())
        .tls_danger_accept_invalid_certs(!profile.verifies);
    if let Some(pem) = &profile.authority {
        let trust = keelwright_pki::client_config_for_bundle(&String::from_utf8_lossy(pem));
        let trust = trust.map_err(|_| ProfileError::NoCertificate)?;
        if profile.verifies {
            builder = builder.tls_backend_preconfigured(trust);
        }
    }
    builder.build().map_err(|error| ProfileError::Tls(cause(error)))
}

async fn receive(
    service: Service,
    response: reqwest::Result<Response>,
    sent: Option<&Value>,
    retry_after: &mut Option<Duration>,
) -> Result<Answer, CloudError> {
    let failed = |error: reqwest::Error| {
        if error.is_connect() {
            CloudError::Unreachable(service, cause(error))
        } else if error.is_timeout() {
            CloudError::Unanswered(service)
        } else {
            CloudError::Interrupted(service, cause(error))
        }
    };
    let mut response = response.map_err(failed)?;
    let status = response.status();
    let headers = std::mem::take(response.headers_mut());
    *retry_after = headers.get(RETRY_AFTER).and_then(|value| delay(value.to_str().ok()?, Timestamp::now()));
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if bytes.len() + chunk.len() > MOST_MEBIBYTES << 20 {
            return Err(CloudError::Malformed(service, format!("it is larger than {MOST_MEBIBYTES} MiB")));
        }
        bytes.extend_from_slice(&chunk);
    }
    match status.as_u16() {
        504 => Err(CloudError::Unanswered(service)),
        200..300 if bytes.is_empty() => Ok(Answer { headers, body: Value::Null }),
        200..300 => match serde_json::from_slice(&bytes) {
            Ok(body @ Value::Object(_)) => Ok(Answer { headers, body }),
            // Some deletions are acknowledged in plain text.
            _ if status == 202 => Ok(Answer { headers, body: Value::Null }),
            _ => Err(CloudError::Malformed(service, "it is not a JSON object".into())),
        },
        _ => Err(CloudError::Answered(service, Refusal::parse(status, &bytes, sent))),
    }
}

/// `Retry-After` is a number of seconds or a date.
pub(super) fn delay(header: &str, now: Timestamp) -> Option<Duration> {
    header.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
        now.duration_until(date).try_into().ok()
    })
}

/// The innermost cause, which unlike the outer ones says what happened and quotes no URL.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let innermost = std::iter::successors(error.source(), |&error| error.source()).last();
    innermost.map_or_else(|| error.to_string(), ToString::to_string)
}
