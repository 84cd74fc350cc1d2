//! Requests to a Kubernetes API server.

mod connector;
mod jitter;
mod kube_server;
pub mod nesting;
pub mod redaction;
pub mod reflector;
mod server;
#[cfg(test)]
mod tests;
mod throttle;
mod transport;

pub use connector::KubeConnector;
pub use jitter::jittered;
pub use kube_server::KubeServer;
pub use server::{
    APPLY_MANAGER, Connector, FIELD_MANAGER, KubeconfigError, Page, Part, Preconditions, Scope, Server,
    ServerError, Tunnel, WatchEvent, WatchEvents, parse_version,
};
