//! The admission webhook server. It issues and rotates its own certificates, and needs neither the caches
//! nor a lease.

mod authority;
mod guard;
mod registration;
mod review;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use kube::{Api, Client};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use self::authority::Authorities;
pub use self::guard::{Guard, Verdict};
use self::registration::Registration;
use self::review::Review;
pub use self::review::set_stale_owners_aside;
use crate::setup::ensure;
use crate::{KubeServer, SetupError};

/// A review holds two versions of an object, and the API server takes 3 MiB for each.
const LARGEST_REVIEW: usize = 8 << 20;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
const RENEWAL_INTERVAL: Duration = Duration::from_hours(1);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct WebhookServer {
    registrar: Registrar,
    listener: TcpListener,
    tls: TlsAcceptor,
}

struct Registrar {
    client: Client,
    url: String,
    host: String,
    client_ca: Option<String>,
    guards: Arc<[Guard]>,
}

impl WebhookServer {
    /// Listens on the address of `url` and registers it with the API server. Given `client_ca`, in PEM, it
    /// admits only callers with a certificate from there.
    pub async fn start(
        client: Client,
        url: &str,
        client_ca: Option<String>,
        guards: Vec<Guard>,
    ) -> Result<Self, SetupError> {
        let unusable = |cause: String| SetupError::WebhookUrl { url: url.to_owned(), cause };
        let (host, port) =
            address_of(url).ok_or_else(|| unusable("it must have the form https://HOST:PORT".into()))?;
        let listener =
            TcpListener::bind((host.as_str(), port)).await.map_err(|error| unusable(error.to_string()))?;
        let registrar = Registrar {
            client,
            url: url.trim_end_matches('/').to_owned(),
            host,
            client_ca,
            guards: guards.into(),
        };
        Ok(Self { tls: registrar.renew().await?, registrar, listener })
    }

    /// Serves until dropped.
    pub async fn run(mut self) -> Infallible {
        let server = Arc::new(KubeServer::new(self.registrar.client.clone()));
        let mut connections = JoinSet::new();
        let mut renewals =
            tokio::time::interval_at(tokio::time::Instant::now() + RENEWAL_INTERVAL, RENEWAL_INTERVAL);
        let registrar = Arc::new(self.registrar);
        let mut renewal = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => {
                        connections.spawn(serve(stream, self.tls.clone(), server.clone(), registrar.guards.clone()));
                    }
                    // Out of file descriptors, most likely; closing connections will free some.
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
                },
                Some(_) = connections.join_next() => {}
                _ = renewals.tick() => {
                    let registrar = registrar.clone();
                    renewal.spawn(async move { registrar.renew().await });
                }
                Some(Ok(renewed)) = renewal.join_next() => match renewed {
                    Ok(tls) => self.tls = tls,
                    Err(error) => tracing::warn!("the webhook certificate was not renewed: {error}"),
                },
            }
        }
    }
}

impl Registrar {
    /// Makes sure that the API server trusts the current authorities, and issues a fresh certificate.
    async fn renew(&self) -> Result<TlsAcceptor, SetupError> {
        let now = Timestamp::now();
        let authorities = Authorities::ensure(&self.client, now).await?;
        let registration =
            Registration { url: &self.url, ca_bundle: &authorities.bundle(), guards: &self.guards };
        ensure(&Api::all(self.client.clone()), &registration.validating(), |_| true).await?;
        ensure(&Api::all(self.client.clone()), &registration.mutating(), |_| true).await?;
        let config =
            keelwright_pki::server_config(&authorities.issue(&self.host, now)?, self.client_ca.as_deref())?;
        Ok(Arc::new(config).into())
    }
}

fn address_of(url: &str) -> Option<(String, u16)> {
    let url: Uri = url.parse().ok()?;
    let is_plain = url.scheme_str() == Some("https") && url.path() == "/" && url.query().is_none();
    let host = url.host()?.trim_matches(['[', ']']).to_owned();
    is_plain.then(|| (host, url.port_u16().unwrap_or(443)))
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, server: Arc<KubeServer>, guards: Arc<[Guard]>) {
    // Small answers would otherwise wait for the caller's delayed acknowledgement.
    let _ = stream.set_nodelay(true);
    let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_DEADLINE, tls.accept(stream)).await else { return };
    let service = hyper::service::service_fn(|request| async {
        let (status, body) = answer(request, &server, &guards)
            .await
            .map_or_else(|status| (status, String::new()), |body| (StatusCode::OK, body));
        Response::builder()
            .status(status)
            .header("content-type", "application/json")
            .body(Full::new(Bytes::from(body)))
    });
    // A caller that hangs up is no fault of ours.
    let _ = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

async fn answer(
    request: Request<Incoming>,
    server: &KubeServer,
    guards: &[Guard],
) -> Result<String, StatusCode> {
    let (head, body) = request.into_parts();
    let body =
        Limited::new(body, LARGEST_REVIEW).collect().await.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
    let review: Review = serde_json::from_slice(&body.to_bytes()).map_err(|_| StatusCode::BAD_REQUEST)?;
    Ok(review.answer(head.uri.path(), server, guards).await.ok_or(StatusCode::NOT_FOUND)?.to_string())
}

#[cfg(test)]
mod tests {
    use super::address_of;

    #[test]
    fn a_webhook_url_is_https_with_no_path() {
        assert_eq!(address_of("https://[::1]:9443"), Some(("::1".into(), 9443)));
        assert_eq!(address_of("https://localhost/"), Some(("localhost".into(), 443)));
        for url in ["http://localhost:1", "localhost:1", "https://localhost/hooks", ""] {
            assert_eq!(address_of(url), None, "{url}");
        }
    }
}
