//! The calls of etcd's gRPC API that changing its membership needs, for clients and simulated servers alike.

mod client;
pub mod grpc;
mod messages;

pub use client::{Client, Error};
pub use messages::*;
