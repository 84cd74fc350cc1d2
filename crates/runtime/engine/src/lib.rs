//! The machinery that every controller shares.
//!
//! A [`Controller`] reads through a [`View`] and returns a [`Plan`]. The engine keeps the caches and queues,
//! applies the plan, and enforces the rules that hold for all controllers: pause, finalizers, ownership,
//! restores, and no write that changes nothing or never converges.
//!
//! The modules form layers, and each imports only from those before it:
//!
//! | Layer | Modules |
//! |---|---|
//! | Basics | `clock`, `error`, `locks`, `wake`, `shard`, `wait`, `reasons`, `conditions`, `state`, `write`, `backoff` |
//! | Caches and connections | `store`, `workload`, `endpoint`, `events`, `shared` |
//! | Reading and asking | `view`, `question` |
//! | Plans, as plain data | `context`, `plan`, `restore`, `propagation`, `adoption` |
//! | What a controller uses | `effects`, `controller`, `kubeconfig`, `machine_parts` |
//! | Running controllers | `manager`, `reconcile`, `queue`, `engine`, `provider`, `leader`, `preview` |
//!
//! Start with `controller.rs` and `plan.rs`, and then follow one reconcile through `reconcile.rs`.

mod adoption;
mod backoff;
mod clock;
mod conditions;
mod context;
mod controller;
mod effects;
mod endpoint;
mod engine;
mod error;
mod events;
#[cfg(test)]
mod fake_server;
pub mod kubeconfig;
mod leader;
mod locks;
pub mod machine_parts;
pub mod manager;
mod plan;
pub mod preview;
mod propagation;
mod provider;
mod question;
mod queue;
pub mod reasons;
mod reconcile;
pub mod restore;
mod shard;
mod shared;
pub mod state;
mod store;
#[cfg(test)]
mod testing;
mod view;
mod wait;
mod wake;
mod workload;
mod write;

pub use backoff::Backoff;
pub use clock::Clock;
pub use context::Context;
pub use controller::Controller;
pub use effects::Effects;
pub use endpoint::Endpoint;
pub use engine::Engine;
pub use error::Error;
pub use leader::Candidate;
pub use plan::Plan;
pub use propagation::inherit;
pub use provider::{ClusterTemplate, Provider};
pub use question::{Answers, Question, Questions};
pub use shard::{Shard, lease_name};
pub use store::Index;
pub use view::{Caller, View, Workload};
pub use wait::{Reason, Wait};
pub use wake::Waker;
pub use workload::{OUTAGE_GRACE, Unreachable};
pub use write::{Intent, Step, Verb, Write};
