//! Encryption to age recipients. Only public keys are ever given on a command line.

use std::io::{self, Write};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use age::armor::ArmoredReader;
use age::{DecryptError, Decryptor, Encryptor, IdentityFile};

use crate::error::Result;
use crate::files::read_bounded;
use crate::{Error, FileError};

/// An age public key, classic or post-quantum.
#[derive(Clone)]
pub struct Recipient(Arc<dyn age::Recipient + Send + Sync>);

/// It does not quote the text, which may be a private key given by mistake.
#[derive(Debug, thiserror::Error)]
#[error("a recipient is an age public key, which starts with `age1`; `age-keygen -y FILE` prints it")]
pub struct InvalidRecipient;

impl FromStr for Recipient {
    type Err = InvalidRecipient;

    #[expect(deprecated, reason = "most age keys in use are classic ones")]
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let classic = text.parse::<age::x25519::Recipient>().map(|key| Self(Arc::new(key)));
        let either = classic.or_else(|_| text.parse::<age::pq::Recipient>().map(|key| Self(Arc::new(key))));
        either.map_err(|_| InvalidRecipient)
    }
}

/// The private keys in an age identity file.
pub struct Identities(Vec<Box<dyn age::Identity + Send + Sync>>);

impl Identities {
    pub fn read(path: &Path) -> Result<Self> {
        let text = keelwright_manifest::Source::read(path).map_err(Error::refused)?.text;
        let keys = text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
        let identities =
            IdentityFile::from_buffer(keys.as_bytes()).ok().and_then(|file| file.into_identities().ok());
        let identities = identities.filter(|identities| !identities.is_empty()).map(Self);
        identities.ok_or(FileError::NotAnIdentityFile).map_err(Error::in_file(path))
    }
}

pub(crate) fn is_encrypted(bytes: &[u8]) -> bool {
    ["age-encryption.org/", "-----BEGIN AGE ENCRYPTED FILE-----"]
        .iter()
        .any(|start| bytes.starts_with(start.as_bytes()))
}

pub(crate) fn encrypt(plain: &[u8], recipients: &[Recipient]) -> Result<Vec<u8>, FileError> {
    let encryptor = Encryptor::with_recipients(recipients.iter().map(|recipient| &*recipient.0 as _));
    let writer =
        encryptor.map_err(|cause| FileError::Encrypt(io::Error::other(cause)))?.wrap_output(Vec::new());
    writer
        .and_then(|mut writer| writer.write_all(plain).and_then(|()| writer.finish()))
        .map_err(FileError::Encrypt)
}

pub(crate) fn decrypt(sealed: &[u8], identities: Option<&Identities>) -> Result<Vec<u8>, FileError> {
    let decryptor = Decryptor::new(ArmoredReader::new(sealed)).map_err(|_| FileError::Decrypt)?;
    if decryptor.is_scrypt() {
        return Err(FileError::Passphrase);
    }
    let Identities(identities) = identities.ok_or(FileError::NoIdentity)?;
    match decryptor.decrypt(identities.iter().map(|identity| &**identity as _)) {
        Ok(reader) => read_bounded(reader).map_err(|_| FileError::Decrypt),
        Err(DecryptError::NoMatchingKeys) => Err(FileError::WrongIdentity),
        Err(_) => Err(FileError::Decrypt),
    }
}
