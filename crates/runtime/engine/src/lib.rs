//! The machinery that every controller shares.
//!
//! A [`Controller`] reads through a [`View`] and returns a [`Plan`]. The engine keeps the caches and queues,
//! applies the plan, and enforces the rules that hold for all controllers: pause, finalizers, ownership,
//! restores, and no write that changes nothing or never converges.

pub mod age;
mod conditions;
pub mod contract;
mod controller;
mod effects;
mod engine;
mod error;
mod events;
#[cfg(test)]
mod fake_server;
mod fingerprint;
mod inherit;
pub mod inventory;
mod jitter;
pub mod kubeconfig;
mod leader;
mod left_out;
mod listen;
mod log_tail;
pub mod manager;
mod metrics;
pub mod notes;
mod object;
pub mod owners;
mod pass;
mod plan;
mod queue;
pub mod rehearsal;
mod resource;
mod server;
mod setup;
mod shard;
mod store;
#[cfg(test)]
mod testing;
mod turns;
mod view;
mod wake;
mod webhook;
mod workload;

pub use conditions::{PAUSED, WAITING};
pub use controller::{Context, Controller};
pub use effects::Effects;
pub use engine::{Clock, Engine};
pub use error::Error;
pub use inherit::inherit;
pub use leader::{Candidate, lease_name};
pub use left_out::LeftOut;
pub use log_tail::log_tail;
pub use metrics::{METRICS_PORT, MetricsServer};
pub use object::Object;
pub use plan::{Intent, Plan, Step, Verb, Wait, Write};
pub use resource::{ApiObject, Key, Kind, Resource};
pub use server::{
    APPLY_MANAGER, Change, Changes, Connector, FIELD_MANAGER, KubeConnector, KubeServer, Page, Part,
    Preconditions, Scope, Server, ServerError, Tunnel, without_values,
};
pub use setup::{SYSTEM_NAMESPACE, SetupError, install, is_managed_by_controllers, is_own_crd};
pub use shard::Shard;
pub use store::Index;
pub use view::View;
pub use wake::Waker;
pub use webhook::{Guard, Verdict, WebhookServer, judge_deletion, registration, set_stale_owners_aside};
pub use workload::{OUTAGE_GRACE, Unreachable, Workload};
