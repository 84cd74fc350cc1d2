//! A simulated cluster behind HTTPS on a loopback port, for kubectl and any other client.

mod discovery;
mod objects;
mod port_forward;
mod protobuf;
mod request;
mod spdy;
mod table;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use self::request::Request;
use crate::{Refusal, Service, SimulatedCluster};

const MAX_CONNECTIONS: usize = 256;
/// On one HTTP/2 connection, as with kube-apiserver.
const MAX_STREAMS: u32 = 100;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// After a failure to accept, which most likely means that the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Response = http::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// Dropping it frees the port and closes every connection.
///
/// Any client with a certificate from the cluster's authority is an administrator. While the cluster has
/// no authority or is down, connections are closed at once, as by a load balancer with no backend.
pub struct Front {
    _task: JoinSet<()>,
}

impl Front {
    /// Listens on this port of 127.0.0.1.
    pub fn listen(port: u16, cluster: SimulatedCluster) -> io::Result<Self> {
        Self::on(std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?, cluster)
    }

    pub fn on(listener: std::net::TcpListener, cluster: SimulatedCluster) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let mut task = JoinSet::new();
        task.spawn(accept(TcpListener::from_std(listener)?, cluster));
        Ok(Self { _task: task })
    }
}

async fn accept(listener: TcpListener, cluster: SimulatedCluster) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(serve(stream, cluster.clone()))),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn serve(stream: TcpStream, cluster: SimulatedCluster) -> Option<()> {
    cluster.reach().await.ok()?;
    stream.set_nodelay(true).ok()?;
    let handshake = cluster.acceptor(Service::Api)?.accept(stream);
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()?.ok()?;
    let (is_http2, stream) = (stream.get_ref().1.alpn_protocol() == Some(b"h2"), TokioIo::new(stream));
    let outage = cluster.clone().outage();
    let service = service_fn(move |request| {
        let cluster = cluster.clone();
        async move {
            let response = respond(&cluster, request).await;
            Ok::<_, Infallible>(response.unwrap_or_else(|refusal| json(refusal.code, &refusal.status())))
        }
    });
    let connection = async {
        if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.max_concurrent_streams(MAX_STREAMS).serve_connection(stream, service).await
        } else {
            http1::Builder::new().serve_connection(stream, service).with_upgrades().await
        }
    };
    tokio::select! {
        biased;
        () = outage => None,
        served = connection => served.ok(),
    }
}

async fn respond(cluster: &SimulatedCluster, request: http::Request<Incoming>) -> Result<Response, Refusal> {
    if matches!(request.uri().path(), "/readyz" | "/livez" | "/healthz") {
        return Ok(reply(200, "text/plain", Full::from("ok")));
    }
    match discovery::document(cluster, request.uri().path()) {
        Some(document) => Ok(json(200, &document)),
        None => objects::respond(cluster, Request::read(request).await?),
    }
}

fn json(code: u16, body: &Value) -> Response {
    reply(code, "application/json", Full::from(body.to_string()))
}

fn reply(
    code: u16,
    content_type: &'static str,
    body: impl hyper::body::Body<Data = Bytes, Error = Infallible> + Send + 'static,
) -> Response {
    let mut response = Response::new(body.boxed_unsync());
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
