//! ClusterClass: clusters that are created from a class and kept in line with it.

mod class;
mod cluster;
mod guards;
mod json;
mod patches;
pub mod reasons;
mod variables;

use keelwright_engine::Engine;

pub use self::cluster::{TopologyController, needs_correction};
pub use self::guards::guards;

pub fn register(engine: &mut Engine) {
    class::register(engine);
    engine.register(TopologyController::default());
}
