//! How requests get to an API server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use tokio::sync::Semaphore;
use tokio_rustls::rustls::client::Resumption;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

/// A server takes only so many streams on one connection, kube-apiserver 100. If watches had them all, every other
/// request would wait for ever.
const MOST_SHARED_WATCHES: usize = 10;
/// A connection that has been silent for this long gets a ping, and is given up if that has no answer for as long
/// again.
const LONGEST_SILENCE: Duration = Duration::from_secs(12);

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(crate) enum Transport {
    /// A connection for each request under way, watches included.
    Plain(kube::Client),
    Shared(Box<SharedConnection>),
}

/// One HTTP/2 connection, if the server speaks that. With many clusters, connections take more memory than objects.
pub(crate) struct SharedConnection {
    service: BoxCloneSyncService<Request<kube::client::Body>, Response<Incoming>, BoxError>,
    watches: Arc<Semaphore>,
    config: kube::Config,
}

impl Transport {
    /// Shares a connection, unless there is a proxy in the way.
    pub(crate) fn sharing(config: kube::Config) -> Result<Self, BoxError> {
        if config.proxy_url.is_some() {
            return Ok(Self::Plain(config.try_into()?));
        }
        let mut tls = config.rustls_client_config()?;
        tls.resumption = Resumption::disabled();
        let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        if let Some(name) = config.tls_server_name.clone() {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .http2_keep_alive_interval(LONGEST_SILENCE)
            .http2_keep_alive_timeout(LONGEST_SILENCE)
            .http2_keep_alive_while_idle(true)
            .build(https.enable_all_versions().wrap_connector(tcp));
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(client);
        let watches = Arc::new(Semaphore::new(MOST_SHARED_WATCHES));
        Ok(Self::Shared(
            SharedConnection { service: BoxCloneSyncService::new(service), watches, config }.into(),
        ))
    }

    /// A client whose requests each have a connection to themselves, as a port-forward must.
    pub(crate) fn plain(&self) -> Result<kube::Client, kube::Error> {
        match self {
            Self::Plain(client) => Ok(client.clone()),
            Self::Shared(shared) => shared.config.clone().try_into(),
        }
    }

    pub(crate) async fn send(
        &self,
        request: Request<kube::client::Body>,
    ) -> Result<Response<Body>, BoxError> {
        match self {
            Self::Plain(client) => Ok(client.send(request).await?.map(boxed)),
            Self::Shared(shared) => Ok(shared.service.clone().oneshot(request).await?.map(boxed)),
        }
    }

    /// As [`send`](Self::send), for a request whose answer goes on and on.
    pub(crate) async fn watch(
        &self,
        request: Request<kube::client::Body>,
    ) -> Result<Response<Body>, BoxError> {
        let Self::Shared(shared) = self else { return self.send(request).await };
        let Ok(permit) = shared.watches.clone().try_acquire_owned() else {
            return Self::Plain(self.plain()?).send(request).await;
        };
        let holding_the_permit = move |frame| {
            let _ = &permit;
            frame
        };
        Ok(self.send(request).await?.map(|body| body.map_frame(holding_the_permit).boxed_unsync()))
    }
}

fn boxed(
    body: impl hyper::body::Body<Data = Bytes, Error: Into<BoxError> + 'static> + Send + 'static,
) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}
