//! Talking to a cluster's etcd through its API server's port-forward.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use keelwright_client::{Server, ServerError};
use keelwright_etcd::{
    AlarmRequest, Call, Client, MemberListRequest, MemberRemoveRequest, MoveLeaderRequest, StatusRequest,
    StatusResponse,
};
use keelwright_object::Key;
use keelwright_pki::{Authority, KeyAlgorithm, KeyPair, Leaf, Usage};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::health;
use super::membership::{Change, Membership};
use crate::KUBE_SYSTEM;

const PORT: u16 = 2379;
/// For each connection and each call.
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot make a client certificate: {0}")]
    Certificate(#[from] keelwright_pki::Error),
    #[error("no etcd pod is running")]
    NoPod,
    #[error("no member knows a leader")]
    NoLeader,
    #[error("the member on {node} fails: {cause}")]
    Member { node: String, cause: Fault },
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("the port-forward failed: {0}")]
    Forward(#[from] ServerError),
    #[error("the TLS handshake failed: {0}")]
    Handshake(#[from] std::io::Error),
    #[error(transparent)]
    Call(#[from] keelwright_etcd::Error),
    #[error("it did not answer in time")]
    Late(#[from] tokio::time::error::Elapsed),
}

/// Asks the member on each of `nodes` how it is, and one of them about the whole.
pub(super) async fn read(
    nodes: &[String],
    server: Arc<dyn Server>,
    authority: &KeyPair,
) -> Result<Membership, Error> {
    if nodes.is_empty() {
        return Err(Error::NoPod);
    }
    let dialer = Dialer::new(server, authority)?;
    let mut answers = Vec::new();
    let mut failure = None;
    for answer in join_all(nodes.iter().map(|node| dialer.status(node))).await {
        match answer {
            Ok((connection, status)) if status.leader != 0 => answers.push((connection, status)),
            Ok(_) => failure = Some(Error::NoLeader),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    let id = |status: &StatusResponse| status.header.as_ref().map(|header| header.member_id);
    let responsive = answers.iter().filter_map(|(_, status)| id(status)).collect();
    // A learner refuses these calls, and a follower's list may lag behind the leader's.
    let voters = answers.into_iter().filter(|(_, status)| !status.is_learner);
    let Some((mut connection, status)) = voters.max_by_key(|(_, status)| id(status) == Some(status.leader))
    else {
        return Err(failure.unwrap_or(Error::NoLeader));
    };
    // Listing alarms goes through the log, so an answer also shows that there is a quorum.
    let alarms = connection.call(&AlarmRequest {}).await?.alarms;
    let members = connection.call(&MemberListRequest { linearizable: true }).await?.members;
    Ok(Membership { members, leader: status.leader, responsive, alarms })
}

pub(super) async fn apply(
    change: &Change,
    server: Arc<dyn Server>,
    authority: &KeyPair,
) -> Result<(), Error> {
    let dialer = Dialer::new(server, authority)?;
    match change {
        Change::MoveLeader { via, to } => {
            dialer.connect(via).await?.call(&MoveLeaderRequest { target_id: to.id }).await.map(drop)
        }
        Change::Remove { via, member } => {
            dialer.connect(via).await?.call(&MemberRemoveRequest { id: member.id }).await.map(drop)
        }
    }
}

struct Dialer {
    server: Arc<dyn Server>,
    tls: TlsConnector,
}

struct Connection<'a> {
    node: &'a str,
    client: Client,
}

impl Dialer {
    fn new(server: Arc<dyn Server>, authority: &KeyPair) -> Result<Self, Error> {
        // An elliptic key takes microseconds to make, so none needs to be kept.
        let identity = Authority::load(&authority.certificate, &authority.key)?.issue(&Leaf {
            common_name: "keelwright",
            organizations: &[],
            hosts: &[],
            usage: Usage::Client,
            algorithm: KeyAlgorithm::EcdsaP256,
            validity: Duration::from_hours(1),
        })?;
        let mut config = keelwright_pki::client_config(&authority.certificate, Some(&identity))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { server, tls: Arc::new(config).into() })
    }

    async fn connect<'a>(&self, node: &'a str) -> Result<Connection<'a>, Error> {
        let connecting = async {
            let pod = Key::new(KUBE_SYSTEM, health::pod_name("etcd", node));
            let tunnel = self.server.port_forward(&pod, PORT).await?;
            // kubeadm puts the loopback address into every member's certificate.
            let stream = self.tls.connect(ServerName::from(std::net::Ipv4Addr::LOCALHOST), tunnel).await?;
            Ok(Client::over(stream).await?)
        };
        Ok(Connection { node, client: in_time(node, connecting).await? })
    }

    async fn status<'a>(&self, node: &'a str) -> Result<(Connection<'a>, StatusResponse), Error> {
        let mut connection = self.connect(node).await?;
        let status = connection.call(&StatusRequest {}).await?;
        Ok((connection, status))
    }
}

impl Connection<'_> {
    async fn call<C: Call>(&mut self, call: &C) -> Result<C::Response, Error> {
        in_time(self.node, async { Ok(self.client.call(call).await?) }).await
    }
}

async fn in_time<T>(node: &str, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Error> {
    let outcome = timeout(DEADLINE, work).await.map_err(Fault::from).flatten();
    outcome.map_err(|cause| Error::Member { node: node.to_owned(), cause })
}
