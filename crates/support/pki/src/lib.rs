//! Keys and certificates, passed around as PEM text. Everything here is synchronous and does no I/O.

mod authority;
mod bundle;
mod certificate;
mod digest;
mod error;
mod key;
mod kubeconfig;
mod names;
#[cfg(test)]
mod tests;
mod tls;

pub use authority::{Authority, Leaf, Usage};
pub use bundle::client_config_for_bundle;
pub use certificate::{expiry, public_key_hashes};
pub use digest::{hex, random_bytes, sha256, sha256_hex};
pub use error::Error;
pub use key::{KeyAlgorithm, KeyPair, service_account_key_pair};
pub use kubeconfig::kubeconfig;
pub use tls::{client_config, server_config, server_config_open_to_anonymous};
