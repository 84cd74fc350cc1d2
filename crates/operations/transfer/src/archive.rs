//! A backup as one file of JSON lines: a header, the objects, and a checksum of all that.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::backup::parse_object;
use crate::error::Result;
use crate::{Backup, Error, Identities, MOST_OBJECTS, Recipient, encryption};

const FORMAT: &str = "keelwright-backup";
const VERSION: u64 = 1;
pub(crate) const MOST_BYTES: usize = 512 << 20;
/// Twice what etcd stores by default.
const LONGEST_LINE: usize = 3 << 20;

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
        write_privately(path, &bytes)
            .map_err(|cause| Error::in_file(path)(format!("cannot be written: {cause}")))
    }

    /// Checks the whole file before it returns any of it.
    pub fn read(path: &Path, identities: Option<&Identities>) -> Result<Self> {
        let read = || {
            let mut bytes = File::open(path)
                .and_then(read_bounded)
                .map_err(|cause| format!("cannot be read: {cause}"))?;
            if encryption::is_encrypted(&bytes) {
                bytes = encryption::decrypt(&bytes, identities)?;
            }
            Self::decode(&bytes)
        };
        read().map_err(Error::in_file(path))
    }

    fn encode(&self) -> Result<Vec<u8>, String> {
        let (created, namespace, objects) = (self.created, self.namespace.clone(), self.objects.len());
        let mut bytes =
            line(&Header { format: FORMAT.into(), version: VERSION, created, namespace, objects });
        for object in &self.objects {
            let line = line(object);
            if line.len() > LONGEST_LINE {
                return Err(format!("{object:?} takes more than {} MiB", LONGEST_LINE >> 20));
            }
            bytes.extend(line);
        }
        bytes.extend(line(&json!({ "sha256": keelwright_pki::sha256_hex(&bytes) })));
        // Encryption adds 16 bytes to each 64 KiB, and what is written must be readable.
        if bytes.len() > MOST_BYTES - (1 << 20) {
            return Err(format!("it would exceed {} MiB; back up one namespace at a time", MOST_BYTES >> 20));
        }
        Ok(bytes)
    }

    fn decode(bytes: &[u8]) -> Result<Self, String> {
        let mut lines = bytes.split_inclusive(|byte| *byte == b'\n');
        let parse =
            |line: &[u8]| (line.len() <= LONGEST_LINE).then(|| serde_json::from_slice::<Value>(line).ok())?;
        let header = lines.next().and_then(parse).filter(|header| header["format"] == FORMAT);
        let header = header.ok_or("it is not a Keelwright backup, or its first line is damaged")?;
        // A later version may check its integrity in another way.
        if let Some(version) = header["version"].as_u64().filter(|version| *version > VERSION) {
            return Err(format!(
                "it has format version {version}, and this release reads {VERSION}; use a newer Keelwright"
            ));
        }
        let last = lines.next_back().unwrap_or_default();
        let trailer = parse(last).unwrap_or_default();
        let checksum = trailer["sha256"]
            .as_str()
            .ok_or("it does not end with its checksum, so it is truncated or was edited")?;
        if keelwright_pki::sha256_hex(&bytes[..bytes.len() - last.len()]) != checksum {
            return Err(
                "its checksum does not match, so it is corrupt, or was edited or had its line ends changed"
                    .into(),
            );
        }
        let Header { created, namespace, objects: count, .. } =
            Header::deserialize(header).map_err(|cause| format!("its header is malformed: {cause}"))?;
        if count > MOST_OBJECTS || lines.clone().count() != count {
            return Err(format!(
                "its header counts {count} objects, which is wrong or more than {MOST_OBJECTS}"
            ));
        }
        let objects = lines.zip(2..).map(|(line, number): (_, usize)| {
            let object = parse(line).ok_or("is not JSON, or is too long or too deep").and_then(parse_object);
            object.map_err(|flaw| format!("the object on line {number} {flaw}"))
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

pub(crate) fn read_bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MOST_BYTES {
        return Err(io::Error::other(format!("it has more than {} MiB", MOST_BYTES >> 20)));
    }
    Ok(bytes)
}

pub(crate) fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// After a crash or a power cut, the file is the old one or the whole new one.
fn write_privately(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A rename would replace a link or a device, and not write to it.
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
    if fs::symlink_metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut draft = tempfile::NamedTempFile::new_in(parent_of(path))?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(parent_of(path))?.sync_all()
}

#[cfg(test)]
mod tests;
