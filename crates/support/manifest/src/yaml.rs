//! YAML as the Go tools of Kubernetes understand it: `0644` is 420 and `yes` is true.

mod read;
mod scalar;
#[cfg(test)]
mod tests;
mod write;

use serde::Serialize;
use serde_json::Value;

pub(crate) use self::read::{Content, Node, documents};
use crate::limits::{MAX_DEPTH, MAX_MEBIBYTES, MAX_VALUES};

/// Why text could not be read or a value written. It never quotes a value, which might be secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("line {line}: {fault}")]
    Read { line: usize, fault: Fault },
    #[error("cannot write YAML: {0}")]
    Write(#[from] serde_json::Error),
}

/// What is wrong at some line of a text.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("syntax error at column {column}: {cause}")]
    Syntax { column: usize, cause: String },
    #[error("the key {key:?} is already set on line {first}; remove one, or put `---` between objects")]
    DuplicateKey { key: String, first: usize },
    #[error("a key must be plain text; quote values that start with `{{` or `[`")]
    ComplexKey,
    #[error("`<<` merges only a map or a list of maps")]
    BadMerge,
    #[error("an alias refers to the value that contains it")]
    CircularAlias,
    #[error("the value does not fit its tag !!{0}")]
    WrongTag(String),
    #[error("Kubernetes has no infinite or undefined numbers; quote the value if it is text")]
    NotFinite,
    #[error("expected one document, but a second starts here")]
    SecondDocument,
    #[error("lists and maps are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error(
        "more than {MAX_MEBIBYTES} MiB or {MAX_VALUES} values, counting what aliases repeat; split the file"
    )]
    TooLarge,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Reads one YAML or JSON document. Text without any is null.
pub fn parse(text: &str) -> Result<Value> {
    match documents(text).map_err(located)?.as_slice() {
        [] => Ok(Value::Null),
        [only] => Ok(only.to_value()),
        [_, second, ..] => Err(located((second.line, Fault::SecondDocument))),
    }
}

/// Reads every document that is not empty.
pub fn parse_all(text: &str) -> Result<Vec<Value>> {
    Ok(documents(text).map_err(located)?.iter().map(Node::to_value).collect())
}

/// Writes one document, with sorted keys and no folded lines, that means the same in YAML 1.1
/// (cloud-init), YAML 1.2 and Go.
pub fn to_string(value: &impl Serialize) -> Result<String> {
    Ok(write::document(&serde_json::to_value(value)?))
}

fn located((line, fault): (usize, Fault)) -> Error {
    Error::Read { line, fault }
}
