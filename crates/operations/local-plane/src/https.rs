//! Requests to the plane's own children.

use std::io;
use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode};
use serde_json::Value;

use crate::credentials;
use crate::error::{Error, Result};
use crate::home::Home;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REASON_CHARS: usize = 500;

/// Why a request to a child failed, or why its answer shows that the child does not work yet.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("{}", Error::describe(.0))]
    Unanswered(reqwest::Error),
    #[error("the answer is {status}: {reason}")]
    Refused { status: StatusCode, reason: String },
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error("etcd does not tell its quota")]
    NoQuota,
    #[error("etcd's status lacks {0}")]
    IncompleteStatus(&'static str),
    #[error("no webhook sets the defaults of a Machine")]
    NoDefaults,
    #[error("the garbage collector has not begun")]
    NoGarbageCollector,
    #[error(transparent)]
    Disk(Error),
}

pub(crate) type CallResult<T = ()> = std::result::Result<T, CallError>;

pub(crate) fn client(home: &Home, authority: &str, identity: &str) -> Result<reqwest::Client> {
    let (authority, identity) = (credentials::load(home, authority)?, credentials::load(home, identity)?);
    reqwest::Client::builder()
        .tls_backend_preconfigured(keelwright_pki::client_config(&authority.certificate, Some(&identity))?)
        .no_proxy()
        .timeout(REQUEST_TIMEOUT)
        .build()
        .map_err(|error| Error::system("make an HTTPS client")(io::Error::other(error)))
}

pub(crate) async fn send(request: RequestBuilder) -> CallResult<(StatusCode, String)> {
    let exchange = async {
        let response = request.send().await?;
        Ok((response.status(), response.text().await?))
    };
    exchange.await.map_err(|error: reqwest::Error| CallError::Unanswered(error.without_url()))
}

pub(crate) async fn succeed(request: RequestBuilder) -> CallResult<String> {
    let (status, body) = send(request).await?;
    if status.is_success() {
        return Ok(body);
    }
    // The body is a Status, or a list of health checks in which those that pass begin with [+].
    let refusal: Value = serde_json::from_str(&body).unwrap_or_default();
    let message = refusal.get("message").and_then(Value::as_str).unwrap_or(&body);
    let reason = message.lines().filter(|line| !line.starts_with("[+]")).collect::<Vec<_>>().join("; ");
    Err(CallError::Refused { status, reason: reason.chars().take(MAX_REASON_CHARS).collect() })
}
