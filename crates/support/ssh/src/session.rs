//! One connection to one server, perhaps through a bastion.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use russh::client::{self, Handle};
use russh::keys::agent::client::AgentClient;
use russh::keys::{PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate};
use russh::{ChannelMsg, ChannelReadHalf};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use crate::error::Error;
use crate::keys::{HostKey, Identity};
use crate::script::{Script, own_output};

pub const DEFAULT_PORT: u16 = 22;
const CONNECT_DEADLINE: Duration = Duration::from_secs(20);
/// A connection counts as broken when three of these go unanswered.
const KEEPALIVE: Duration = Duration::from_secs(5);
const MOST_OUTPUT: usize = 1 << 20;
const CHUNK: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub address: String,
    pub port: u16,
    pub user: String,
    pub host_key: HostKey,
}

/// All that it takes to get onto a machine.
#[derive(Clone, PartialEq)]
pub struct Login {
    pub server: Server,
    pub bastion: Option<Server>,
    pub identity: Identity,
}

pub struct Session {
    handle: Handle<KeyCheck>,
    server: Server,
    _bastion: Option<Box<Session>>,
}

/// Accepts one key, or none, and notes which the server has shown.
struct KeyCheck {
    expected: Option<HostKey>,
    shown: Arc<Mutex<Option<HostKey>>>,
}

impl client::Handler for KeyCheck {
    type Error = russh::Error;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, russh::Error> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = shown else { return Ok(false) };
        let key = Some(HostKey::of(key));
        self.shown.lock().clone_from(&key);
        Ok(key == self.expected)
    }
}

enum Handshake {
    Accepted(Handle<KeyCheck>),
    Refused(HostKey),
}

/// As messages name a server.
pub fn server_name(address: &str, port: u16) -> String {
    if port == DEFAULT_PORT { address.to_owned() } else { format!("{address} port {port}") }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&server_name(&self.address, self.port))
    }
}

/// A server has several keys, and is asked first for the sorts among `likely`.
async fn handshake(
    (address, port): (&str, u16),
    bastion: Option<&Session>,
    likely: &[HostKey],
    expected: Option<HostKey>,
) -> Result<Handshake, Error> {
    let mut config = client::Config::default();
    (config.keepalive_interval, config.nodelay) = (Some(KEEPALIVE), true);
    let usual = config.preferred.key.iter().cloned();
    config.preferred.key = likely.iter().flat_map(HostKey::algorithms).chain(usual).collect();
    let shown = Arc::default();
    let check = KeyCheck { expected: expected.clone(), shown: Arc::clone(&shown) };
    let connect = async {
        let Some(bastion) = bastion else {
            return client::connect(config.into(), (address, port), check).await;
        };
        let channel = bastion.handle.channel_open_direct_tcpip(address, port.into(), "127.0.0.1", 0).await?;
        client::connect_stream(config.into(), channel.into_stream(), check).await
    };
    let server = server_name(address, port);
    let connected = in_time(&server, connect).await;
    match shown.lock().take() {
        Some(shown) if Some(&shown) != expected.as_ref() => Ok(Handshake::Refused(shown)),
        _ => connected.map(Handshake::Accepted),
    }
}

async fn in_time<T>(server: &str, work: impl Future<Output = Result<T, russh::Error>>) -> Result<T, Error> {
    let outcome = timeout(CONNECT_DEADLINE, work).await.map_err(|_| "it does not answer");
    outcome.map_err(Error::unreachable(server))?.map_err(Error::unreachable(server))
}

impl Session {
    pub async fn open(login: &Login) -> Result<Self, Error> {
        let bastion = match &login.bastion {
            Some(bastion) => Some(Box::new(Self::to(bastion, None, &login.identity).await?)),
            None => None,
        };
        Self::to(&login.server, bastion, &login.identity).await
    }

    /// The key that a server shows. Nothing is sent to it.
    pub async fn host_key(
        server: (&str, u16),
        bastion: Option<&Self>,
        likely: &[HostKey],
    ) -> Result<HostKey, Error> {
        match handshake(server, bastion, likely, None).await? {
            Handshake::Refused(shown) => Ok(shown),
            Handshake::Accepted(_) => Err(Error::unreachable(server.0)("it shows no host key")),
        }
    }

    async fn to(server: &Server, bastion: Option<Box<Self>>, identity: &Identity) -> Result<Self, Error> {
        let Server { address, port, user, host_key } = server;
        let likely = std::slice::from_ref(host_key);
        let mut handle =
            match handshake((address, *port), bastion.as_deref(), likely, Some(host_key.clone())).await? {
                Handshake::Accepted(handle) => handle,
                Handshake::Refused(shown) => {
                    let (expected, found) = (host_key.fingerprint(), shown.fingerprint());
                    return Err(Error::HostKeyChanged { server: server.to_string(), expected, found });
                }
            };
        let is_accepted = match identity {
            Identity::Key(key) => {
                let log_in = async {
                    let hash = rsa_hash(&handle, key.0.public_key()).await?;
                    handle.authenticate_publickey(user, PrivateKeyWithHashAlg::new(key.0.clone(), hash)).await
                };
                in_time(&server.to_string(), log_in).await?.success()
            }
            Identity::Agent(only) => log_in_by_agent(&mut handle, server, only.as_ref()).await?,
        };
        if !is_accepted {
            return Err(Error::KeyRefused { server: server.to_string(), user: user.clone() });
        }
        Ok(Self { handle, server: server.clone(), _bastion: bastion })
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.handle.is_closed()
    }

    /// Runs the script with `input` on its standard input, and returns its standard output.
    pub async fn run(
        &self,
        script: &Script<'_>,
        input: impl AsyncRead + Send + Unpin,
    ) -> Result<String, Error> {
        let (server, user) = (self.server.to_string(), &self.server.user);
        let channel = in_time(&server, self.handle.channel_open_session()).await?;
        let (mut reader, writer) = channel.split();
        writer.exec(true, script.command(user)).await.map_err(Error::unreachable(&server))?;
        let send = async {
            let mut input = std::io::Cursor::new(script.first_line()).chain(input);
            loop {
                let mut chunk = Vec::with_capacity(CHUNK);
                if let Err(cause) = input.read_buf(&mut chunk).await {
                    return Error::Input { server: server.clone(), cause: cause.to_string() };
                }
                // A script that ends early stops taking input, and its output says why.
                if chunk.is_empty() || writer.data_bytes(chunk).await.is_err() {
                    break;
                }
            }
            let _ = writer.eof().await;
            std::future::pending().await
        };
        let outcome = tokio::select! {
            failure = send => Err(failure),
            output = Output::read(&mut reader) => Ok(output),
        };
        let _ = writer.close().await;
        let Output { stdout, stderr, status } = outcome?;
        let said =
            String::from_utf8_lossy(&stderr).lines().next_back().unwrap_or("it gave no reason").to_owned();
        match (status, own_output(&String::from_utf8_lossy(&stdout))) {
            (None, _) => Err(Error::unreachable(&server)("the connection was lost")),
            (Some(0), Some(own)) => Ok(own.to_owned()),
            (_, Some(_)) => Err(Error::Failed { server, said }),
            (_, None) => {
                let manner =
                    if script.needs_sudo(user) { "through sudo without a password" } else { "over SSH" };
                Err(Error::NotAllowed { server, user: user.clone(), manner, said })
            }
        }
    }
}

async fn rsa_hash(
    handle: &Handle<KeyCheck>,
    key: &PublicKey,
) -> Result<Option<russh::keys::HashAlg>, russh::Error> {
    Ok(if key.algorithm().is_rsa() { handle.best_supported_rsa_hash().await?.flatten() } else { None })
}

async fn log_in_by_agent(
    handle: &mut Handle<KeyCheck>,
    server: &Server,
    only: Option<&PublicKey>,
) -> Result<bool, Error> {
    let unusable = |cause: String| Error::UnusableKey(format!("ssh-agent cannot be used: {cause}"));
    let need = if only.is_some() { "the key has a passphrase" } else { "no key file is given" };
    let agent = AgentClient::connect_env().await;
    let mut agent =
        agent.map_err(|cause| Error::UnusableKey(format!("{need}, and there is no ssh-agent: {cause}")))?;
    let held = agent.request_identities().await.map_err(|cause| unusable(cause.to_string()))?;
    let mut keys: Vec<PublicKey> = held.iter().map(|identity| identity.public_key().into_owned()).collect();
    keys.retain(|key| only.is_none_or(|only| only.key_data() == key.key_data()));
    if keys.is_empty() {
        return Err(unusable("it does not hold the key; run ssh-add".into()));
    }
    for key in keys {
        let hash = rsa_hash(handle, &key).await.map_err(Error::unreachable(&server.to_string()))?;
        let answer = handle.authenticate_publickey_with(&server.user, key, hash, &mut agent).await;
        if answer.is_err() && handle.is_closed() {
            return Err(unusable(format!(
                "{server} hung up before all its keys were tried; name the right one"
            )));
        }
        if answer.map_err(|cause| unusable(cause.to_string()))?.success() {
            return Ok(true);
        }
    }
    Ok(false)
}

#[derive(Default)]
struct Output {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    /// `None` if the channel closed before the script ended.
    status: Option<u32>,
}

impl Output {
    async fn read(channel: &mut ChannelReadHalf) -> Self {
        let mut output = Self::default();
        while let Some(message) = channel.wait().await {
            match message {
                ChannelMsg::Data { data } if output.stdout.len() < MOST_OUTPUT => {
                    output.stdout.extend(&*data)
                }
                ChannelMsg::ExtendedData { data, .. } if output.stderr.len() < MOST_OUTPUT => {
                    output.stderr.extend(&*data)
                }
                ChannelMsg::ExitStatus { exit_status } => output.status = Some(exit_status),
                ChannelMsg::Failure | ChannelMsg::Close => break,
                _ => {}
            }
        }
        output
    }
}
