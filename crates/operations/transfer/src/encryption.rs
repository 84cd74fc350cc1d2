//! Encryption to age recipients. Only public keys are ever given on a command line.

use std::io::Write;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use age::armor::ArmoredReader;
use age::{DecryptError, Decryptor, Encryptor, IdentityFile};

use crate::Error;
use crate::archive::read_bounded;
use crate::error::Result;

/// An age public key, classic or post-quantum.
#[derive(Clone)]
pub struct Recipient(Arc<dyn age::Recipient + Send + Sync>);

impl FromStr for Recipient {
    /// It does not quote the text, which may be a private key given by mistake.
    type Err = &'static str;

    #[expect(deprecated, reason = "most age keys in use are classic ones")]
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let classic = text.parse::<age::x25519::Recipient>().map(|key| Self(Arc::new(key)));
        let either = classic.or_else(|_| text.parse::<age::pq::Recipient>().map(|key| Self(Arc::new(key))));
        either.map_err(
            |_| "a recipient is an age public key, which starts with `age1`; `age-keygen -y FILE` prints it",
        )
    }
}

/// The private keys in an age identity file.
pub struct Identities(Vec<Box<dyn age::Identity + Send + Sync>>);

impl Identities {
    pub fn read(path: &Path) -> Result<Self> {
        let text = keelwright_manifest::Source::read(path).map_err(Error::refused)?.text;
        let keys = Vec::from_iter(text.lines().map(str::trim)).join("\n");
        let identities =
            IdentityFile::from_buffer(keys.as_bytes()).ok().and_then(|file| file.into_identities().ok());
        let identities = identities.filter(|identities| !identities.is_empty()).map(Self);
        identities
            .ok_or("it is not an age identity file, as `age-keygen` writes them")
            .map_err(Error::in_file(path))
    }
}

pub(crate) fn is_encrypted(bytes: &[u8]) -> bool {
    ["age-encryption.org/", "-----BEGIN AGE ENCRYPTED FILE-----"]
        .iter()
        .any(|start| bytes.starts_with(start.as_bytes()))
}

pub(crate) fn encrypt(plain: &[u8], recipients: &[Recipient]) -> Result<Vec<u8>, String> {
    let failed = |cause: &dyn std::fmt::Display| format!("cannot be encrypted: {cause}");
    let encryptor = Encryptor::with_recipients(recipients.iter().map(|recipient| &*recipient.0 as _));
    let writer = encryptor.map_err(|cause| failed(&cause))?.wrap_output(Vec::new());
    writer
        .and_then(|mut writer| writer.write_all(plain).and_then(|()| writer.finish()))
        .map_err(|cause| failed(&cause))
}

pub(crate) fn decrypt(sealed: &[u8], identities: Option<&Identities>) -> Result<Vec<u8>, String> {
    const DAMAGED: &str = "it cannot be decrypted, so it is truncated or corrupt";
    let decryptor = Decryptor::new(ArmoredReader::new(sealed)).map_err(|_| DAMAGED)?;
    if decryptor.is_scrypt() {
        return Err("it is encrypted with a passphrase; decrypt it with `age -d` first".into());
    }
    let Identities(identities) =
        identities.ok_or("it is encrypted; name the file with its private key in --identity")?;
    match decryptor.decrypt(identities.iter().map(|identity| &**identity as _)) {
        Ok(reader) => read_bounded(reader).map_err(|_| DAMAGED.into()),
        Err(DecryptError::NoMatchingKeys) => {
            Err("it is not encrypted to any key in the identity file".into())
        }
        Err(_) => Err(DAMAGED.into()),
    }
}
