//! What is wrong with a manifest, and where.

use std::fmt;

/// How many problems are shown before the rest are only counted.
const SHOWN: usize = 50;

/// One fault in the input, shown as `file:line: Kind/name: field.path: cause`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Problem {
    pub(crate) file: String,
    pub(crate) line: Option<usize>,
    /// `Kind/name`, or empty where that is not known.
    pub(crate) object: String,
    pub(crate) field: String,
    pub(crate) cause: String,
}

impl Problem {
    pub(crate) fn new(file: &str, line: Option<usize>, cause: impl fmt::Display) -> Self {
        Self {
            file: file.into(),
            line,
            object: String::new(),
            field: String::new(),
            cause: cause.to_string(),
        }
    }

    /// The field and the cause, for an object that came from no file.
    pub fn without_place(&self) -> String {
        format!("{}: {}", self.field, self.cause)
    }

    /// Names the remedy if the offending `text` is a template that was never filled in.
    pub(crate) fn noting_variables(mut self, text: &str) -> Self {
        if text.contains("${") {
            self.cause += "; substitute the ${VARIABLES} first, with `keelwright generate yaml --from FILE`";
        }
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        let mut parts = [&self.object, &self.field, &self.cause].into_iter().filter(|part| !part.is_empty());
        parts.try_for_each(|part| write!(f, ": {part}"))
    }
}

impl std::error::Error for Problem {}

/// Every fault that was found, one to a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problems(Vec<Problem>);

impl Problems {
    /// Fails if any problem was `found`.
    pub fn check(found: impl IntoIterator<Item = Problem>) -> Result<(), Self> {
        let found = found.into_iter().collect::<Vec<_>>();
        if found.is_empty() { Ok(()) } else { Err(Self(found)) }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl From<Problems> for Vec<Problem> {
    fn from(problems: Problems) -> Self {
        problems.0
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = self.0.iter().take(SHOWN).map(Problem::to_string).collect::<Vec<_>>();
        if self.0.len() > SHOWN {
            lines.push(format!("and {} more", self.0.len() - SHOWN));
        }
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}
