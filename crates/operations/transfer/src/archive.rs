//! A backup as one file of JSON lines: a header, the objects, and a checksum of all that.

use std::fs::File;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::backup::parse_object;
use crate::error::Result;
use crate::files::{read_bounded, write_privately};
use crate::{
    Backup, Error, FileError, Identities, LONGEST_LINE, MOST_BYTES, MOST_OBJECTS, ObjectError, Recipient,
    encryption,
};

const FORMAT: &str = "keelwright-backup";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u64,
    created: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    objects: usize,
}

impl Backup {
    /// Replaces the file in one step, with one that only its owner can read. Any recipient can decrypt it.
    pub fn write(&self, path: &Path, recipients: &[Recipient]) -> Result<()> {
        let mut bytes = self.encode().map_err(Error::in_file(path))?;
        if !recipients.is_empty() {
            bytes = encryption::encrypt(&bytes, recipients).map_err(Error::in_file(path))?;
        }
        write_privately(path, &bytes).map_err(FileError::Write).map_err(Error::in_file(path))
    }

    /// Checks the whole file before it returns any of it.
    pub fn read(path: &Path, identities: Option<&Identities>) -> Result<Self> {
        let read = || {
            let mut bytes = File::open(path).and_then(read_bounded).map_err(FileError::Read)?;
            if encryption::is_encrypted(&bytes) {
                bytes = encryption::decrypt(&bytes, identities)?;
            }
            Self::decode(&bytes)
        };
        read().map_err(Error::in_file(path))
    }

    fn encode(&self) -> Result<Vec<u8>, FileError> {
        let mut bytes = line(&Header {
            format: FORMAT.into(),
            version: VERSION,
            created: self.created,
            namespace: self.namespace.clone(),
            objects: self.objects.len(),
        });
        for object in &self.objects {
            let line = line(object);
            if line.len() > LONGEST_LINE {
                return Err(FileError::ObjectTooLarge(format!("{object:?}")));
            }
            bytes.extend(line);
        }
        bytes.extend(line(&json!({ "sha256": keelwright_pki::sha256_hex(&bytes) })));
        // Encryption adds 16 bytes to each 64 KiB, and what is written must be readable.
        if bytes.len() > MOST_BYTES - (1 << 20) {
            return Err(FileError::TooLarge);
        }
        Ok(bytes)
    }

    fn decode(bytes: &[u8]) -> Result<Self, FileError> {
        let mut lines = bytes.split_inclusive(|byte| *byte == b'\n');
        let parse =
            |line: &[u8]| (line.len() <= LONGEST_LINE).then(|| serde_json::from_slice::<Value>(line).ok())?;
        let header = lines.next().and_then(parse).filter(|header| header["format"] == FORMAT);
        let header = header.ok_or(FileError::NotABackup)?;
        // A later version may check its integrity in another way.
        if let Some(version) = header["version"].as_u64().filter(|version| *version > VERSION) {
            return Err(FileError::NewerFormat { found: version, supported: VERSION });
        }
        let last = lines.next_back().unwrap_or_default();
        let trailer = parse(last).unwrap_or_default();
        let checksum = trailer["sha256"].as_str().ok_or(FileError::NoChecksum)?;
        if keelwright_pki::sha256_hex(&bytes[..bytes.len() - last.len()]) != checksum {
            return Err(FileError::WrongChecksum);
        }
        let Header { created, namespace, objects: count, .. } =
            Header::deserialize(header).map_err(FileError::MalformedHeader)?;
        if count > MOST_OBJECTS || lines.clone().count() != count {
            return Err(FileError::WrongCount(count));
        }
        let objects = lines.zip(2..).map(|(line, number): (_, usize)| {
            let object = parse(line).ok_or(ObjectError::NotJson).and_then(parse_object);
            object.map_err(|cause| FileError::MalformedLine { line: number, cause })
        });
        Ok(Self { created, namespace, objects: objects.collect::<Result<_, _>>()?, is_snapshot: true })
    }
}

/// Headers and objects have string keys and no fallible serializer, so this cannot lose anything.
fn line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests;
