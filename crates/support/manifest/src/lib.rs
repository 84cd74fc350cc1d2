//! Reading and writing YAML as Kubernetes tools do.
//!
//! A [`Source`] is text, in which [`variables`] can be substituted. [`read`] and [`parse`] turn it
//! into [`Document`]s, which keep the line of every field, so that whoever finds a fault later
//! ([`Schemas`], or an API server) can report a [`Problem`] at its place.

mod document;
pub mod limits;
mod problem;
mod schema;
mod source;
pub mod variables;
pub mod yaml;

pub use document::{Document, parse, read};
pub use problem::{Problem, Problems};
pub use schema::Schemas;
pub use source::Source;
