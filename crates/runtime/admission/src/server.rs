//! The server of the admission and conversion webhooks. It issues and rotates its own certificates, and needs
//! neither the caches nor a lease.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE};
use http::{Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use keelwright_client::{KubeServer, nesting};
use keelwright_contract::{LeftOut, SYSTEM_NAMESPACE};
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::conversion::{CONVERT, Converter};
use crate::registration::{HEALTH_PATH, NAME, PORT, READINESS_PATH, Registration, converter};
use crate::setup::ensure;
use crate::trust::Trust;
use crate::{Guard, SetupError, review};

/// A review holds two versions of an object, and the API server takes 3 MiB for each.
const LARGEST_REVIEW: usize = 8 << 20;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// A pod is told to stop at the same moment as its Service begins to forget it.
const SERVICE_LAG: Duration = Duration::from_secs(5);

pub struct WebhookServer {
    listener: TcpListener,
    trust: Trust,
    tls: TlsAcceptor,
    handler: Handler,
    /// How long callers may still come after the stop.
    linger: Duration,
}

struct Handler {
    server: KubeServer,
    guards: Vec<Guard>,
    converter: Converter,
    /// Whether admission is only for callers with a client certificate. An API server sends none to convert.
    wants_certificate: bool,
}

impl WebhookServer {
    /// Listens on the address of `url` and registers it with the API server. Given `client_ca`, in PEM, it
    /// answers admission requests only to callers with a certificate from there.
    pub async fn at_url(
        client: Client,
        url: &str,
        client_ca: Option<String>,
        guards: Vec<Guard>,
        left_out: &LeftOut,
    ) -> Result<Self, SetupError> {
        let unusable = |cause: String| SetupError::WebhookUrl { url: url.to_owned(), cause };
        let (host, port) =
            address_of(url).ok_or_else(|| unusable("it must have the form https://HOST:PORT".into()))?;
        let listener =
            TcpListener::bind((host.as_str(), port)).await.map_err(|error| unusable(error.to_string()))?;
        let registration = Registration { url: Some(url), guards: &guards, left_out };
        ensure(&Api::all(client.clone()), &registration.validating(), |_| true).await?;
        ensure(&Api::all(client.clone()), &registration.mutating(), |_| true).await?;
        let wants_certificate = client_ca.is_some();
        let mut trust = Trust::new(client.clone(), host, converter(Some(url)), client_ca, left_out.clone());
        let handler = Handler::new(client, guards, wants_certificate);
        Ok(Self { tls: trust.establish().await?, listener, trust, handler, linger: Duration::ZERO })
    }

    /// One of the replicas behind an installation's Service, which the installer has registered. It listens on
    /// `address`, or else on all.
    pub async fn behind_service(
        client: Client,
        address: Option<IpAddr>,
        guards: Vec<Guard>,
        left_out: LeftOut,
    ) -> Result<Self, SetupError> {
        let listener = keelwright_listener::bind(address, PORT).await?;
        let mut trust = Trust::new(
            client.clone(),
            format!("{NAME}.{SYSTEM_NAMESPACE}.svc"),
            converter(None),
            None,
            left_out,
        );
        let handler = Handler::new(client, guards, false);
        Ok(Self { tls: trust.establish().await?, listener, trust, handler, linger: SERVICE_LAG })
    }

    /// Serves until no caller is to be expected after `stop`.
    pub async fn run(self, stop: CancellationToken) {
        let Self { listener, trust, tls, handler, linger } = self;
        let (renewed, tls) = watch::channel(tls);
        let handler = Arc::new(handler);
        let accept = keelwright_listener::accept(listener, |stream| {
            serve(stream, tls.borrow().clone(), handler.clone(), stop.clone())
        });
        let stopped = async {
            stop.cancelled().await;
            tokio::time::sleep(linger).await;
        };
        tokio::select! {
            () = stopped => {}
            never = accept => match never {},
            never = trust.maintain(renewed) => match never {},
        }
    }
}

fn address_of(url: &str) -> Option<(String, u16)> {
    let url: Uri = url.parse().ok()?;
    let is_plain = url.scheme_str() == Some("https") && url.path() == "/" && url.query().is_none();
    let host = url.host()?.trim_matches(['[', ']']).to_owned();
    is_plain.then(|| (host, url.port_u16().unwrap_or(443)))
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, handler: Arc<Handler>, stop: CancellationToken) {
    // Small answers would otherwise wait for the caller's delayed acknowledgement.
    let _ = stream.set_nodelay(true);
    let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_DEADLINE, tls.accept(stream)).await else { return };
    let may_ask = !handler.wants_certificate || stream.get_ref().1.peer_certificates().is_some();
    let service = hyper::service::service_fn(|request: Request<Incoming>| async {
        let answer = match request.uri().path() {
            READINESS_PATH if stop.is_cancelled() => Err(StatusCode::SERVICE_UNAVAILABLE),
            READINESS_PATH | HEALTH_PATH => Ok("{}".to_owned()),
            CONVERT => handler.convert(request).await,
            _ if may_ask => handler.admit(request).await,
            _ => Err(StatusCode::UNAUTHORIZED),
        };
        let (status, body) =
            answer.map_or_else(|status| (status, String::new()), |body| (StatusCode::OK, body));
        Response::builder()
            .status(status)
            .header(CONTENT_TYPE, "application/json")
            // A caller would otherwise stay on this connection until the process cuts it off.
            .header(CONNECTION, if stop.is_cancelled() { "close" } else { "keep-alive" })
            .body(Full::new(Bytes::from(body)))
    });
    // A caller that hangs up is no fault of ours.
    let _ = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

impl Handler {
    fn new(client: Client, guards: Vec<Guard>, wants_certificate: bool) -> Self {
        Self { server: KubeServer::new(client), guards, converter: Converter::default(), wants_certificate }
    }

    async fn admit(&self, request: Request<Incoming>) -> Result<String, StatusCode> {
        let (head, body) = request.into_parts();
        let review: review::Review = read(body, 2).await?;
        let answer = review.answer(head.uri.path(), &self.server, &self.guards).await;
        Ok(answer.ok_or(StatusCode::NOT_FOUND)?.to_string())
    }

    async fn convert(&self, request: Request<Incoming>) -> Result<String, StatusCode> {
        Ok(nesting::print(&self.converter.answer(read(request.into_body(), 3).await?, &self.server).await))
    }
}

/// The review's objects are `envelope` levels down.
async fn read<T: DeserializeOwned>(body: Incoming, envelope: usize) -> Result<T, StatusCode> {
    let body =
        Limited::new(body, LARGEST_REVIEW).collect().await.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
    nesting::parse(&body.to_bytes(), envelope)
        .and_then(serde_json::from_value)
        .map_err(|_| StatusCode::BAD_REQUEST)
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
