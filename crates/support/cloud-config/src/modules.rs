//! The cloud-config modules that can be run: `bootcmd`, `write_files` and `runcmd`.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::MultiGzDecoder;
use keelwright_manifest::yaml;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Error, FileError};
use crate::jinja::{self, Instance};

/// For all files together, after decompression. The Secret that holds them is at most 1 MiB.
const MAX_MEBIBYTES: usize = 64;

pub struct CloudConfig {
    pub(crate) boot_commands: Vec<Command>,
    pub files: Vec<File>,
    pub(crate) run_commands: Vec<Command>,
    /// The parts of the data that the scripts leave out.
    pub skipped: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum Command {
    Shell(String),
    Words(Vec<String>),
}

pub struct File {
    /// Absolute.
    pub path: String,
    pub content: Vec<u8>,
    pub owner: String,
    pub mode: u32,
    pub append: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EncodedFile {
    path: String,
    content: Option<String>,
    encoding: Option<String>,
    owner: Option<String>,
    permissions: Option<Permissions>,
    #[serde(default)]
    append: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Permissions {
    Bits(u32),
    Octal(String),
}

impl CloudConfig {
    pub fn read(data: &[u8], instance: &Instance) -> Result<Self, Error> {
        let (text, unrendered) = jinja::render(str::from_utf8(data).map_err(|_| Error::Format)?, instance);
        let mut config = Self::parse(&text)?;
        config.skipped.extend(unrendered.map(|line| format!("the Jinja expression on line {line}")));
        Ok(config)
    }

    fn parse(text: &str) -> Result<Self, Error> {
        if !text.lines().take(2).any(|line| line.trim_end() == "#cloud-config") {
            return Err(Error::Format);
        }
        let Value::Object(mut modules) = yaml::parse(text)? else { return Err(Error::Format) };
        let mut room = MAX_MEBIBYTES << 20;
        let files = take::<EncodedFile>(&mut modules, "write_files")?.into_iter().map(|file| {
            let path = file.path.clone();
            let file = file.decode(room).map_err(|fault| Error::File { path, fault })?;
            room = room.saturating_sub(file.content.len());
            Ok(file)
        });
        Ok(Self {
            files: files.collect::<Result<_, Error>>()?,
            boot_commands: take(&mut modules, "bootcmd")?,
            run_commands: take(&mut modules, "runcmd")?,
            skipped: modules
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(name, _)| name)
                .collect(),
        })
    }
}

fn take<T: DeserializeOwned>(modules: &mut Map<String, Value>, name: &'static str) -> Result<Vec<T>, Error> {
    let list: Result<Option<Vec<T>>, _> = serde_json::from_value(modules.remove(name).unwrap_or_default());
    list.map(Option::unwrap_or_default).map_err(|_| Error::Module(name))
}

impl EncodedFile {
    fn decode(self, room: usize) -> Result<File, FileError> {
        let content = self.content.unwrap_or_default().into_bytes();
        let content = match self.encoding.unwrap_or_default().trim().to_lowercase().as_str() {
            "" | "text/plain" => content,
            "b64" | "base64" => from_base64(content)?,
            "gz" | "gzip" => gunzip(&content, room)?,
            "gz+b64" | "gz+base64" | "gzip+b64" | "gzip+base64" => gunzip(&from_base64(content)?, room)?,
            _ => return Err(FileError::Encoding),
        };
        let mode = match self.permissions {
            None => Some(0o644),
            Some(Permissions::Bits(bits)) => Some(bits),
            Some(Permissions::Octal(digits)) => u32::from_str_radix(digits.trim_start_matches("0o"), 8).ok(),
        };
        Ok(File {
            path: format!("/{}", self.path.trim_start_matches('/')),
            content,
            owner: self.owner.filter(|owner| !owner.is_empty()).unwrap_or_else(|| "root:root".to_owned()),
            mode: mode.filter(|mode| *mode <= 0o7777).ok_or(FileError::Permissions)?,
            append: self.append,
        })
    }
}

fn from_base64(mut text: Vec<u8>) -> Result<Vec<u8>, FileError> {
    text.retain(|byte| !byte.is_ascii_whitespace());
    BASE64_STANDARD.decode(text).map_err(|_| FileError::Base64)
}

fn gunzip(packed: &[u8], room: usize) -> Result<Vec<u8>, FileError> {
    let mut content = Vec::new();
    MultiGzDecoder::new(packed)
        .take(room as u64 + 1)
        .read_to_end(&mut content)
        .map_err(|_| FileError::Gzip)?;
    if content.len() > room {
        return Err(FileError::TooLarge { mebibytes: MAX_MEBIBYTES });
    }
    Ok(content)
}
