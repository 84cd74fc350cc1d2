//! The plane's loopback ports.

use std::net::{Ipv4Addr, TcpListener};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// Our ports lie below those that Linux hands to outgoing connections, one of which could otherwise
/// take a port while its child restarts.
const FIRST: u16 = 20_000;
const COUNT: u16 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ports {
    pub(crate) api_server: u16,
    pub(crate) etcd: u16,
    pub(crate) etcd_peer: u16,
    pub(crate) webhooks: u16,
}

impl Ports {
    /// Keeps each previous port that is free, and picks the others at random.
    pub(crate) fn choose(previous: Option<Self>) -> Result<Self> {
        // All stay bound until the end, so that none is picked twice.
        let previous = previous.map_or([0; 4], Self::all);
        let mut held: [_; 4] = previous.map(|port| if port == 0 { None } else { bind(port).ok() });
        let mut ports = previous;
        for (listener, port) in held.iter_mut().zip(&mut ports).filter(|(listener, _)| listener.is_none()) {
            let (bound, free) = bind_any()?;
            (*listener, *port) = (Some(bound), free);
        }
        let [api_server, etcd, etcd_peer, webhooks] = ports;
        Ok(Self { api_server, etcd, etcd_peer, webhooks })
    }

    pub(crate) fn are_free(self) -> bool {
        self.all().into_iter().all(|port| bind(port).is_ok())
    }

    fn all(self) -> [u16; 4] {
        [self.api_server, self.etcd, self.etcd_peer, self.webhooks]
    }
}

pub(crate) fn url(port: u16) -> String {
    format!("https://{}:{port}", Ipv4Addr::LOCALHOST)
}

fn bind(port: u16) -> std::io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
}

fn bind_any() -> Result<(TcpListener, u16)> {
    let mut tries_left = 100;
    loop {
        let port = FIRST + u16::from_ne_bytes(keelwright_pki::random_bytes()?) % COUNT;
        match bind(port) {
            Ok(listener) => return Ok((listener, port)),
            Err(error) if tries_left == 0 => {
                return Err(Error::system("find a free port on 127.0.0.1")(error));
            }
            Err(_) => tries_left -= 1,
        }
    }
}
