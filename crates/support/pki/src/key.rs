//! Private keys and the PEM text that carries them.

use std::fmt;

use rcgen::RsaKeySize;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use crate::error::{Error, Result};

/// The kinds of key that kubeadm's `encryptionAlgorithm` can name.
///
/// Generating an RSA key takes up to seconds: keep it off the threads of an async runtime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyAlgorithm {
    #[default]
    Rsa2048,
    Rsa3072,
    Rsa4096,
    EcdsaP256,
    EcdsaP384,
}

impl KeyAlgorithm {
    pub(crate) fn generate(self) -> Result<rcgen::KeyPair> {
        let rsa = |size| rcgen::KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size);
        match self {
            Self::Rsa2048 => rsa(RsaKeySize::_2048),
            Self::Rsa3072 => rsa(RsaKeySize::_3072),
            Self::Rsa4096 => rsa(RsaKeySize::_4096),
            Self::EcdsaP256 => rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
            Self::EcdsaP384 => rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384),
        }
        .map_err(Error::GenerateKey)
    }

    pub(crate) fn is_rsa(self) -> bool {
        matches!(self, Self::Rsa2048 | Self::Rsa3072 | Self::Rsa4096)
    }
}

/// A certificate and its private key, as PEM text.
#[derive(Clone, PartialEq, Eq)]
pub struct KeyPair {
    pub certificate: String,
    pub key: String,
}

impl fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyPair").field("certificate", &self.certificate).finish_non_exhaustive()
    }
}

/// Generates the pair that signs service account tokens. It has no certificate: as in Cluster API's
/// Secret, the bare public key takes that place.
pub fn service_account_key_pair(algorithm: KeyAlgorithm) -> Result<KeyPair> {
    let key = algorithm.generate()?;
    Ok(KeyPair { certificate: key.public_key_pem(), key: key.serialize_pem() })
}

/// The first private key in `pem`. The parser's own error is dropped because it can quote its input.
pub(crate) fn decode(pem: &str) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| Error::UnreadableKey)
}
