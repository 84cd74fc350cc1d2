//! Serving certificates.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use keelwright_pki::{Authority, Error, KeyAlgorithm, KeyPair, Leaf, Usage};
use tokio_rustls::TlsAcceptor;

/// Longer than a process lives, since certificates are issued again only by the next one.
const VALIDITY: Duration = Duration::from_hours(10 * 365 * 24);

/// What in a cluster has a certificate authority of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Api,
    Etcd,
}

/// Serves `address` under `authority`, to clients with a certificate from it.
pub(super) fn acceptor(service: Service, authority: &KeyPair, address: IpAddr) -> Result<TlsAcceptor, Error> {
    let (common_name, protocols): (_, &[&str]) = match service {
        Service::Api => ("kube-apiserver", &["h2", "http/1.1"]),
        Service::Etcd => ("etcd", &["h2"]),
    };
    let identity = Authority::load(&authority.certificate, &authority.key)?.issue(&Leaf {
        common_name,
        organizations: &[],
        hosts: &["localhost", &address.to_string(), "kubernetes"],
        usage: Usage::Server,
        // Quick to generate, which counts with a thousand clusters.
        algorithm: KeyAlgorithm::EcdsaP256,
        validity: VALIDITY,
    })?;
    let mut config = keelwright_pki::server_config(&identity, Some(&authority.certificate))?;
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().into()).collect();
    Ok(Arc::new(config).into())
}
