//! The controller that keeps a Cluster in line with its class.

pub(crate) fn register(_engine: &mut keelwright_engine::Engine) {}
