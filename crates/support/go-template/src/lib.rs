//! Go templates with Sprig's repeatable functions, bounded in work and output.
//!
//! What a template gives decides whether machines are replaced, so it follows Go closely, oddities included.
//! Parser and interpreter are our own, so that every step and every value counts against the [`limits`].

mod error;
mod format;
mod functions;
mod heap;
mod json;
pub mod limits;
mod parse;
mod pattern;
mod run;
mod scan;
mod syntax;
#[cfg(test)]
mod tests;
mod value;
mod version;

use serde_json::Value as Json;

pub use self::error::{Error, Fault};
pub use self::json::Numbers;
pub use self::pattern::Pattern;
use self::{heap::Heap, syntax::Tree, value::Value};

/// A function of the caller's own, from two strings to one.
pub type Combiner = fn(&str, &str) -> String;

/// Which functions a template may call, and what a missing key means.
#[derive(Clone, Copy)]
pub struct Dialect {
    sprig: bool,
    strict: bool,
    extra: Option<(&'static str, Combiner)>,
}

impl Dialect {
    /// Go's own functions.
    pub const GO: Self = Self { sprig: false, strict: false, extra: None };
    /// Go's functions, and those of Sprig that always give the same result.
    pub const SPRIG: Self = Self { sprig: true, ..Self::GO };

    /// A missing key is an error, rather than `<no value>`.
    pub const fn strict(self) -> Self {
        Self { strict: true, ..self }
    }

    pub const fn with_function(self, name: &'static str, function: Combiner) -> Self {
        Self { extra: Some((name, function)), ..self }
    }
}

/// A template whose syntax, variables and function names are known to be right.
pub struct Template(Tree);

impl Template {
    pub fn parse(source: &str, dialect: Dialect) -> Result<Self, Error> {
        parse::tree(source, dialect).map(Self)
    }

    pub fn render(&self, data: &Json) -> Result<String, Error> {
        Renderer::new(data, Numbers::AsGiven).render(self)
    }
}

/// Renders many templates over the same data, within one set of [`limits`] on work.
pub struct Renderer<'a> {
    data: &'a Json,
    numbers: Numbers,
    heap: Heap,
    root: Option<Value>,
}

impl<'a> Renderer<'a> {
    pub fn new(data: &'a Json, numbers: Numbers) -> Self {
        Self { data, numbers, heap: Heap::default(), root: None }
    }

    pub fn render(&mut self, template: &Template) -> Result<String, Error> {
        // What one template does to the data with `set` or `merge` must not reach the next.
        let root = match self.root.take().filter(|_| !self.heap.take_edited()) {
            Some(root) => root,
            None => json::import(self.data, self.numbers, &self.heap).map_err(|fault| fault.at(1))?,
        };
        run::render(&template.0, self.root.insert(root), &self.heap)
    }
}
