//! Why a write is refused or warned about, field by field.

use std::{cell::RefCell, collections::BTreeSet, fmt};

const MAX_SHOWN: usize = 10;

/// Every problem with a write, each with the path of its field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(BTreeSet<Problem>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Problem {
    path: String,
    cause: String,
}

#[derive(Default)]
struct Findings {
    problems: BTreeSet<Problem>,
    warnings: BTreeSet<Problem>,
}

impl Refusal {
    pub fn of(path: &str, cause: impl Into<String>) -> Self {
        Self::collect(|root| root.at(path).refuse(cause))
    }

    /// Gathers what `check` notes below the root of an object.
    pub fn collect(check: impl FnOnce(&Field)) -> Self {
        Self::collect_with_warnings(check).0
    }

    pub fn collect_with_warnings(check: impl FnOnce(&Field)) -> (Self, Vec<String>) {
        let findings = RefCell::<Findings>::default();
        check(&Field { path: String::new(), findings: &findings });
        let Findings { problems, warnings } = findings.into_inner();
        let warnings =
            warnings.iter().take(MAX_SHOWN).map(|Problem { path, cause }| format!("{path}: {cause}"));
        (Self(problems), warnings.collect())
    }

    /// Drops the `known` problems of fields that are `unchanged`, which is asked with a JSON pointer.
    pub fn excuse(&mut self, known: &Self, unchanged: impl Fn(&str) -> bool) {
        let pointer = |path: &str| format!("/{}", path.replace(['.', '['], "/").replace(']', ""));
        self.0.retain(|problem| !(known.0.contains(problem) && unchanged(&pointer(&problem.path))));
    }

    pub fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Problem { path, cause }) in self.0.iter().take(MAX_SHOWN).enumerate() {
            write!(f, "{}{path}: {cause}", if index == 0 { "" } else { "; " })?;
        }
        match self.0.len().saturating_sub(MAX_SHOWN) {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}

impl std::error::Error for Refusal {}

/// A place in an object at which problems can be noted.
pub struct Field<'a> {
    path: String,
    findings: &'a RefCell<Findings>,
}

impl Field<'_> {
    /// The field at a dotted path below this one.
    pub fn at(&self, path: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { path: format!("{}{dot}{path}", self.path), findings: self.findings }
    }

    /// Pairs the items of this list with their fields.
    pub fn items<T>(self, items: &[T]) -> impl Iterator<Item = (Self, &T)> {
        let field = move |index| Self { path: format!("{}[{index}]", self.path), findings: self.findings };
        (0..).map(field).zip(items)
    }

    pub fn refuse(&self, cause: impl Into<String>) {
        self.findings.borrow_mut().problems.insert(Problem { path: self.path.clone(), cause: cause.into() });
    }

    /// For what Cluster API accepts, and is probably a mistake.
    pub fn warn(&self, cause: impl Into<String>) {
        self.findings.borrow_mut().warnings.insert(Problem { path: self.path.clone(), cause: cause.into() });
    }
}
