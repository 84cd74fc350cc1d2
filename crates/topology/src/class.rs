//! The ClusterClass controller.

pub(crate) fn register(_engine: &mut keelwright_engine::Engine) {}
