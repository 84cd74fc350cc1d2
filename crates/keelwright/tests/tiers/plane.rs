//! The plane tier: a real API server, etcd and garbage collector, and no Docker.

mod addresses;
mod classes;
mod command_line;
mod conformance;
mod differential;
mod engine;
mod in_memory;
pub(crate) mod install;
mod lifecycle;
mod node_sync;
mod older_versions;
mod operations;
pub(crate) mod peers;
mod pools;
mod preview;
mod protection;
pub(crate) mod providers;
mod resource_sets;
mod schemas;
mod sharing;
mod topology;
mod transfer;
mod unreadable;
