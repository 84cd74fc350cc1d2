use crate::limits::{MAX_BYTES, MAX_DEPTH, MAX_STEPS, MAX_TEXT, MAX_VARIABLES};

/// Why a template is refused or failed. It may quote the template, but not the data, unless the template
/// passes that to `fail`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {fault}")]
pub struct Error {
    pub line: usize,
    pub fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Syntax(String),
    #[error("there is no function {0}")]
    UnknownFunction(String),
    #[error("the function {0} is not allowed, since it does not always give the same result")]
    UnrepeatableFunction(String),
    #[error("the function {0} is not implemented")]
    UnimplementedFunction(String),
    #[error("{0}")]
    Failed(String),
    #[error("a template, its output and each string in between are limited to {MAX_TEXT} bytes")]
    TooLong,
    #[error("blocks, calls or values are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("more than {MAX_VARIABLES} variables are in scope")]
    TooManyVariables,
    #[error("rendering takes more than {MAX_STEPS} steps")]
    TooManySteps,
    #[error("rendering reads and makes more than {} MiB", MAX_BYTES >> 20)]
    TooMuchData,
}

impl Fault {
    /// Whether one of the [limits](crate::limits) was reached. Such a fault quotes nothing.
    pub fn is_limit(&self) -> bool {
        use Fault::*;
        matches!(self, TooLong | TooDeep | TooManyVariables | TooManySteps | TooMuchData)
    }

    pub(crate) fn at(self, line: usize) -> Error {
        Error { line, fault: self }
    }
}

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

pub(crate) fn failed(cause: impl Into<String>) -> Fault {
    Fault::Failed(cause.into())
}

pub(crate) fn syntax(cause: impl Into<String>) -> Fault {
    Fault::Syntax(cause.into())
}
