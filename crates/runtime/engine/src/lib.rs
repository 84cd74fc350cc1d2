//! The machinery that every controller shares.
//!
//! A [`Controller`] reads through a [`View`] and returns a [`Plan`]. The engine keeps the caches and queues,
//! applies the plan, and enforces the rules that hold for all controllers: pause, finalizers, ownership,
//! restores, and no write that changes nothing or never converges.

mod conditions;
mod controller;
mod effects;
mod engine;
mod error;
mod events;
#[cfg(test)]
mod fake_server;
mod inherit;
pub mod kubeconfig;
mod leader;
pub mod manager;
mod pass;
mod plan;
mod queue;
pub mod reasons;
pub mod rehearsal;
pub mod restore;
mod shard;
pub mod state;
mod store;
#[cfg(test)]
mod testing;
mod turns;
mod view;
mod wait;
mod wake;
mod workload;

pub use conditions::{PAUSED, WAITING};
pub use controller::{Context, Controller};
pub use effects::Effects;
pub use engine::{Clock, Engine};
pub use error::Error;
pub use inherit::inherit;
pub use leader::{Candidate, lease_name};
pub use plan::{Intent, Plan, Step, Verb, Write};
pub use shard::Shard;
pub use store::Index;
pub use view::View;
pub use wait::{Reason, Wait};
pub use wake::Waker;
pub use workload::{OUTAGE_GRACE, Unreachable, Workload};
