//! Metrics and health, over plain HTTP.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use keelwright_listener::BindError;
use tokio::net::{TcpListener, TcpStream};

use super::METRICS;

/// Where an installation's pods serve them.
pub const METRICS_PORT: u16 = 8080;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Anyone may connect, and must not keep a file descriptor by saying nothing.
const DEADLINE: Duration = Duration::from_secs(10);

pub struct MetricsServer(TcpListener);

impl MetricsServer {
    /// Listens on `address`, or else on all.
    pub async fn bind(address: Option<IpAddr>, port: u16) -> Result<Self, BindError> {
        keelwright_listener::bind(address, port).await.map(Self)
    }

    /// Serves until it is dropped.
    pub async fn run(self) {
        match keelwright_listener::accept(self.0, serve).await {}
    }
}

async fn serve(stream: TcpStream) {
    let service = hyper::service::service_fn(async |request: Request<Incoming>| {
        let (status, type_, body) = match request.uri().path() {
            "/metrics" => (StatusCode::OK, OPEN_METRICS, METRICS.text()),
            "/healthz" => (StatusCode::OK, "text/plain", "ok".into()),
            _ => (StatusCode::NOT_FOUND, "text/plain", String::new()),
        };
        Response::builder().status(status).header(CONTENT_TYPE, type_).body(Full::new(Bytes::from(body)))
    });
    let exchange = hyper::server::conn::http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    let _ = tokio::time::timeout(DEADLINE, exchange).await;
}
