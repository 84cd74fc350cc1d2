//! The keys of servers and of users.

use std::fmt;
use std::sync::Arc;

use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{Algorithm, HashAlg, PrivateKey, PublicKey, decode_secret_key};

use crate::error::Error;

/// A server's public key. It is displayed as in a `.pub` file.
#[derive(Clone, Debug, PartialEq)]
pub struct HostKey(pub(crate) PublicKey);

impl HostKey {
    pub(crate) fn of(key: &PublicKey) -> Self {
        Self(key.key_data().clone().into())
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        let key = PublicKey::from_openssh(text.trim());
        key.map(|key| Self::of(&key))
            .map_err(|cause| Error::UnusableKey(format!("the host key is malformed: {cause}")))
    }

    /// As `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> String {
        self.0.fingerprint(HashAlg::Sha256).to_string()
    }

    /// The signature algorithms with which a server can prove this key.
    pub(crate) fn algorithms(&self) -> Vec<Algorithm> {
        match self.0.algorithm() {
            Algorithm::Rsa { .. } => {
                [HashAlg::Sha512, HashAlg::Sha256].map(|hash| Algorithm::Rsa { hash: Some(hash) }).into()
            }
            other => vec![other],
        }
    }
}

impl fmt::Display for HostKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.to_openssh().map_err(|_| fmt::Error)?.trim_end())
    }
}

/// What a user logs in with.
#[derive(Clone, PartialEq)]
pub enum Identity {
    Key(KeyPair),
    /// The keys of the agent in `SSH_AUTH_SOCK`, or one of them.
    Agent(Option<PublicKey>),
}

impl Identity {
    /// The key in a user's file. One with a passphrase is left to the agent.
    pub fn of_file(text: &str) -> Result<Self, Error> {
        match PrivateKey::from_openssh(trimmed(text)) {
            Ok(key) if key.is_encrypted() => Ok(Self::Agent(Some(key.public_key().clone()))),
            _ => KeyPair::parse(text).map(Self::Key),
        }
    }
}

/// A key that was pasted may be indented, or have spaces at the ends of its lines.
fn trimmed(text: &str) -> String {
    text.trim_start_matches('\u{feff}').trim().lines().flat_map(|line| [line.trim(), "\n"]).collect()
}

/// A private key with no passphrase.
#[derive(Clone, PartialEq)]
pub struct KeyPair(pub(crate) Arc<PrivateKey>);

impl KeyPair {
    pub fn generate() -> Result<Self, Error> {
        let mut seed = [0; 32];
        aws_lc_rs::rand::fill(&mut seed)
            .map_err(|_| Error::UnusableKey("the system has no random numbers".into()))?;
        Ok(Self(Arc::new(Ed25519Keypair::from_seed(&seed).into())))
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        let unusable =
            |_| Error::UnusableKey("it is no Ed25519, ECDSA or RSA private key without a passphrase".into());
        let key = decode_secret_key(&trimmed(text), None).map_err(unusable)?;
        Ok(Self(Arc::new(key)))
    }

    /// In OpenSSH's format.
    pub fn private_text(&self) -> Result<String, Error> {
        let text =
            self.0.to_openssh(LineEnding::LF).map_err(|cause| Error::UnusableKey(cause.to_string()))?;
        Ok(text.to_string())
    }

    /// As a line of `authorized_keys`, with no comment.
    pub fn public_text(&self) -> String {
        HostKey::of(self.0.public_key()).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pasted_key_reads_like_a_clean_one() {
        let key = KeyPair::generate().unwrap();
        let pasted = format!("\u{feff}\n{}", key.private_text().unwrap().replace('\n', " \r\n  "));
        assert!(Identity::of_file(&pasted).unwrap() == Identity::Key(key));
    }
}
