//! From files, folders and standard input to text.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::Problem;
use crate::limits::MAX_BYTES;
use crate::yaml::{self, Fault, Node};

/// Text, and the name by which problems refer to it.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// Reads a file, or standard input if `path` is `-`.
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let name = if path == "-" { "<stdin>".into() } else { path.display().to_string() };
        if name.starts_with("https://") || name.starts_with("http://") {
            return Err(Problem::new(&name, None, "URLs are not read; download the file, or pipe it to `-`"));
        }
        let bytes =
            if path == "-" { read_bounded(io::stdin()) } else { File::open(path).and_then(read_bounded) };
        let bytes = bytes.map_err(|error| unreadable(&name, &error))?;
        if bytes.len() > MAX_BYTES {
            return Err(Problem::new(&name, None, Fault::TooLarge));
        }
        match decode(&bytes) {
            Ok(text) => Ok(Self { name, text }),
            Err(line) => {
                Err(Problem::new(&name, Some(line), "this is not UTF-8 text; save the file as UTF-8"))
            }
        }
    }

    /// Every document that is not empty, whether or not it is a Kubernetes object.
    pub fn values(&self) -> Result<Vec<Value>, Problem> {
        Ok(self.nodes()?.iter().map(Node::to_value).collect())
    }

    pub(crate) fn nodes(&self) -> Result<Vec<Node>, Problem> {
        yaml::documents(&self.text).map_err(|(line, fault)| {
            let text = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
            let is_syntax = matches!(fault, Fault::Syntax { .. });
            let hint = is_syntax.then(|| paste_damage(&self.text, line)).flatten().unwrap_or_default();
            Problem::new(&self.name, Some(line), format!("{fault}{hint}")).noting_variables(text)
        })
    }
}

/// Text pasted from a web page has faults that are hard to see, and that the parser may notice only
/// some lines later. This names the nearest one up to `line`.
fn paste_damage(text: &str, line: usize) -> Option<String> {
    let hints = (1..=line).zip(text.lines()).filter_map(|(number, text)| {
        let text = text.trim_start_matches([' ', '\t']);
        let what = match text {
            _ if text.starts_with("```") => "is a Markdown fence; remove it",
            _ if text.starts_with("//") => "is a // comment, which neither YAML nor JSON has",
            _ if text.starts_with('\u{a0}') || text.contains(":\u{a0}") => {
                "has a no-break space; replace it with a plain one"
            }
            _ => return None,
        };
        Some((number, what))
    });
    hints.last().map(|(number, what)| format!("; line {number} {what}"))
}

/// The manifests directly within `path` if that is a folder, in the order of their names; else `path`.
pub(crate) fn files(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    if path == "-" || !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let name = path.display().to_string();
    let listing = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = listing.map_err(|error| unreadable(&name, &error))?;
    files.retain(|file| {
        !file.is_dir() && file.extension().is_some_and(|e| e == "yaml" || e == "yml" || e == "json")
    });
    files.sort();
    if files.is_empty() {
        return Err(Problem::new(&name, None, "the folder has no .yaml, .yml or .json file"));
    }
    Ok(files)
}

fn unreadable(name: &str, error: &io::Error) -> Problem {
    Problem::new(name, None, format!("cannot be read: {error}"))
}

/// Reads one byte past the limit at most, which is enough to tell that it was exceeded.
fn read_bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Decodes UTF-8, or UTF-16 after a byte-order mark. Fails with the first line that is not text.
fn decode(bytes: &[u8]) -> Result<String, usize> {
    // NUL is in no manifest, so it can stand for whatever does not decode.
    let text: String = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => bytes
            .utf8_chunks()
            .flat_map(|c| [c.valid(), if c.invalid().is_empty() { "" } else { "\0" }])
            .collect(),
    };
    match text.split_once('\0') {
        Some((before, _)) => Err(before.matches('\n').count() + 1),
        None => Ok(text.trim_start_matches('\u{feff}').to_owned()),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units = bytes.chunks(2).map(|pair| pair.try_into().map_or(0, unit));
    char::decode_utf16(units).map(|decoded| decoded.unwrap_or('\0')).collect()
}
