//! rustls configurations from PEM text. They name their provider, so none needs to be installed.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::error::Result;
use crate::key::KeyPair;
use crate::{certificate, key};

/// Serves as `identity`. Given `client_ca_pem`, admits only clients with a certificate from there.
pub fn server_config(identity: &KeyPair, client_ca_pem: Option<&str>) -> Result<ServerConfig> {
    let clients = match client_ca_pem {
        Some(pem) => WebPkiClientVerifier::builder_with_provider(roots(pem)?, provider()).build()?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    serving(identity, clients)
}

/// Like [`server_config`], but a client may also come with no certificate at all.
pub fn server_config_open_to_anonymous(identity: &KeyPair, client_ca_pem: &str) -> Result<ServerConfig> {
    let clients = WebPkiClientVerifier::builder_with_provider(roots(client_ca_pem)?, provider());
    serving(identity, clients.allow_unauthenticated().build()?)
}

fn serving(identity: &KeyPair, clients: Arc<dyn ClientCertVerifier>) -> Result<ServerConfig> {
    Ok(ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(certificate::decode(&identity.certificate)?, key::decode(&identity.key)?)?)
}

/// Trusts only servers with a certificate from `ca_pem`, and presents `identity` to those that ask.
pub fn client_config(ca_pem: &str, identity: Option<&KeyPair>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(ca_pem)?);
    Ok(match identity {
        Some(pair) => {
            builder.with_client_auth_cert(certificate::decode(&pair.certificate)?, key::decode(&pair.key)?)?
        }
        None => builder.with_no_client_auth(),
    })
}

pub(crate) fn roots(pem: &str) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for certificate in certificate::decode(pem)? {
        roots.add(certificate)?;
    }
    Ok(Arc::new(roots))
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
