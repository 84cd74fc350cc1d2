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

/// An answer, or the reason for the user why there is none.
pub(crate) type Verdict<T = ()> = std::result::Result<T, String>;

pub(crate) fn client(home: &Home, authority: &str, identity: &str) -> Result<reqwest::Client> {
    let (authority, identity) = (credentials::load(home, authority)?, credentials::load(home, identity)?);
    reqwest::Client::builder()
        .tls_backend_preconfigured(keelwright_pki::client_config(&authority.certificate, Some(&identity))?)
        .no_proxy()
        .timeout(REQUEST_TIMEOUT)
        .build()
        .map_err(|error| Error::system("make an HTTPS client")(io::Error::other(error)))
}

pub(crate) async fn send(request: RequestBuilder) -> Verdict<(StatusCode, String)> {
    let exchange = async {
        let response = request.send().await?;
        Ok((response.status(), response.text().await?))
    };
    exchange.await.map_err(|error: reqwest::Error| Error::describe(&error.without_url()))
}

pub(crate) async fn succeed(request: RequestBuilder) -> Verdict<String> {
    let (status, body) = send(request).await?;
    if status.is_success() {
        return Ok(body);
    }
    // The body is a Status, or a list of health checks in which those that pass begin with [+].
    let refusal: Value = serde_json::from_str(&body).unwrap_or_default();
    let message = refusal.get("message").and_then(Value::as_str).unwrap_or(&body);
    let reason = message.lines().filter(|line| !line.starts_with("[+]")).collect::<Vec<_>>().join("; ");
    Err(format!("the answer is {status}: {reason:.MAX_REASON_CHARS$}"))
}
