//! One HTTP exchange, with its deadline, its limit on size, and the back-off of the service.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Certificate, Client, Method, RequestBuilder, Url};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::{CloudError, Profile, ProfileError, Refusal, Service};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const READ_DEADLINE: Duration = Duration::from_secs(30);
/// Longer, because giving up on a change leaves its outcome unknown.
const CHANGE_DEADLINE: Duration = Duration::from_mins(2);
pub(super) const MOST_MEBIBYTES: usize = 16;
const MOST_REQUESTS_AT_ONCE: usize = 16;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(15);
/// A pause with more than this to go fails the request, rather than keep its reconcile waiting.
const LONGEST_SLEEP: Duration = Duration::from_secs(2);

/// The first with tags at creation and volumes that attach to several servers: Queens, 2018.
const NOVA_MICROVERSION: &str = "compute 2.60";

pub(super) struct Transport {
    client: Client,
    permits: Semaphore,
    outages: Mutex<BTreeMap<Service, Outage>>,
}

/// A service that is down, or that asks us to slow down.
struct Outage {
    cause: CloudError,
    pause: Duration,
    until: Instant,
}

pub(super) struct Answer {
    pub(super) headers: HeaderMap,
    pub(super) body: Value,
}

impl Transport {
    pub(super) fn new(profile: &Profile) -> Result<Self, ProfileError> {
        let mut builder = Client::builder()
            .user_agent(concat!("keelwright/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_DEADLINE)
            // A redirect would carry the token to a host that is not in the catalog.
            .redirect(reqwest::redirect::Policy::none())
            .tls_danger_accept_invalid_certs(!profile.verifies);
        if let Some(pem) = &profile.authority {
            let found = Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
            builder = builder.tls_certs_only(found.ok_or(ProfileError::NoCertificate)?);
        }
        let client = builder.build().map_err(|error| ProfileError::Tls(cause(error)))?;
        Ok(Self { client, permits: Semaphore::new(MOST_REQUESTS_AT_ONCE), outages: Mutex::default() })
    }

    pub(super) async fn exchange(
        &self,
        service: Service,
        method: Method,
        url: Url,
        token: Option<&HeaderValue>,
        body: Option<&Value>,
    ) -> Result<Answer, CloudError> {
        let is_change = method != Method::GET && service != Service::Identity;
        let mut request = self.client.request(method, url).header(ACCEPT, "application/json");
        request = request.timeout(if is_change { CHANGE_DEADLINE } else { READ_DEADLINE });
        if let Some(token) = token {
            request = request.header("x-auth-token", token);
        }
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
        }
        if service == Service::Compute {
            request = request.header("openstack-api-version", NOVA_MICROVERSION);
        }
        let _permit = self.permits.acquire().await;
        self.wait_for_backoff(service).await?;
        let mut retry_after = None;
        let answer = receive(service, request, body, &mut retry_after).await;
        self.record(service, answer.as_ref().err(), retry_after);
        answer
    }

    async fn wait_for_backoff(&self, service: Service) -> Result<(), CloudError> {
        let outage = self.outages.lock().get(&service).map(|outage| (outage.until, outage.cause.clone()));
        match outage {
            Some((until, cause)) if until > Instant::now() + LONGEST_SLEEP => {
                return Err(CloudError::Withheld(cause.into()));
            }
            Some((until, _)) => tokio::time::sleep_until(until).await,
            None => {}
        }
        Ok(())
    }

    fn record(&self, service: Service, error: Option<&CloudError>, retry_after: Option<Duration>) {
        let is_outage = |error: &&CloudError| {
            matches!(
                error,
                CloudError::Unreachable(..) | CloudError::Interrupted(..) | CloudError::Unanswered(_)
            ) || matches!(error.status(), Some(429 | 502 | 503))
        };
        let mut outages = self.outages.lock();
        let now = Instant::now();
        // Requests that were under way together neither end a pause nor double it.
        let running = outages.get(&service).filter(|outage| now < outage.until).map(|outage| outage.until);
        let Some(cause) = error.filter(is_outage).cloned() else {
            if running.is_none() {
                outages.remove(&service);
            }
            return;
        };
        let factor = if running.is_some() { 1 } else { 2 };
        let pause = outages.get(&service).map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(last.pause * factor));
        let until = now + retry_after.map_or(pause, |asked| asked.clamp(pause, LONGEST_RETRY_AFTER));
        outages.insert(service, Outage { cause, pause, until: until.max(running.unwrap_or(now)) });
    }
}

async fn receive(
    service: Service,
    request: RequestBuilder,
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
    let mut response = request.send().await.map_err(failed)?;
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
