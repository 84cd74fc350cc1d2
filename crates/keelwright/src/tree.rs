//! A cluster's tree as text.

mod render;
#[cfg(test)]
mod tests;

pub(crate) use keelwright_status::{Tree, build, kinds};

pub(crate) use self::render::{Layout, Row, render, waiting_summary};
