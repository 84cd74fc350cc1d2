//! Calls to one member.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;

use crate::{Call, grpc};

/// The answers that we ask for take a few hundred bytes for each member.
const MAX_RESPONSE_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the connection failed: {0}")]
    Connection(Box<dyn std::error::Error + Send + Sync>),
    #[error("it refused with code {code}: {message}")]
    Refused { code: String, message: String },
    #[error("its answer is malformed: {0}")]
    Malformed(#[from] grpc::Malformed),
}

impl Error {
    fn connection(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Connection(cause.into())
    }
}

/// A connection, which closes when this is dropped. It sets no deadlines: the caller must.
pub struct Client {
    sender: http2::SendRequest<Full<Bytes>>,
    _driver: JoinSet<hyper::Result<()>>,
}

impl Client {
    /// Speaks HTTP/2 over a stream that has any TLS on it already.
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self, Error> {
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(Error::connection)?;
        let mut driver = JoinSet::new();
        driver.spawn(connection);
        Ok(Self { sender, _driver: driver })
    }

    pub async fn call<C: Call>(&mut self, call: &C) -> Result<C::Response, Error> {
        let request = Request::post(format!("https://localhost{}", C::PATH))
            .header(CONTENT_TYPE, grpc::CONTENT_TYPE)
            .header(TE, "trailers")
            .body(Full::new(grpc::encode(call)))
            .map_err(Error::connection)?;
        self.sender.ready().await.map_err(Error::connection)?;
        let (head, body) = self.sender.send_request(request).await.map_err(Error::connection)?.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(Error::Connection)?;
        check(body.trailers().unwrap_or(&head.headers))?;
        Ok(grpc::decode(&body.to_bytes())?)
    }
}

fn check(trailers: &HeaderMap) -> Result<(), Error> {
    let text = |name| trailers.get(name).and_then(|value| value.to_str().ok());
    match text(grpc::STATUS) {
        Some("0") => Ok(()),
        Some(code) => {
            let message = text(grpc::MESSAGE).unwrap_or_default().chars().take(200).collect();
            Err(Error::Refused { code: code.chars().take(2).collect(), message })
        }
        None => Err(grpc::Malformed::Frame.into()),
    }
}
