//! The ports on which a process answers.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on port {port}")]
pub struct BindError {
    port: u16,
    source: std::io::Error,
}

/// On `address`, or else on all.
pub async fn bind(address: Option<IpAddr>, port: u16) -> Result<TcpListener, BindError> {
    // The first takes IPv4 too. The second is for a kernel without IPv6.
    let all = vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
    let choices = address.map_or(all, |address| vec![address]);
    let choices = choices.into_iter().map(|address| SocketAddr::new(address, port)).collect::<Vec<_>>();
    TcpListener::bind(choices.as_slice()).await.map_err(|source| BindError { port, source })
}

/// Gives each connection a task, which ends when this is dropped.
pub async fn accept<Serving>(listener: TcpListener, serve: impl Fn(TcpStream) -> Serving) -> Infallible
where
    Serving: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => drop(connections.spawn(serve(stream))),
                // Out of file descriptors, most likely; closing connections will free some.
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}
