//! The fault suite: the real engine and planners, on simulated API servers and a simulated clock.
//!
//! A [`Scenario`] is a settled fleet and one change to it. It runs once undisturbed, and then again under
//! every kind of fault. The promises are checked after each write.

mod controllers;
mod fault;
mod holders;
mod host_fleet;
mod lab;
mod outside;
mod promises;
mod random;
mod replacements;
mod restore;
mod run;
mod scenario;
#[cfg(test)]
mod scenarios;
mod schemas;
mod sweep;
mod wire;
mod world;

pub use host_fleet::{Cost, cost_of_hosts};
pub use lab::Lab;
pub use scenario::Scenario;

/// As in the product. A run does little but make and drop small values.
#[cfg(test)]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;
