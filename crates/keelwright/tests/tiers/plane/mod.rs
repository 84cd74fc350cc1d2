//! The plane tier: a real API server, etcd and garbage collector, and no Docker.

mod lifecycle;
mod schemas;
