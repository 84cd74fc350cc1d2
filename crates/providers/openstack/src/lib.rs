//! Infrastructure on OpenStack.
//!
//! A controller here is a [`CloudController`](controller::CloudController). What they share is written once:
//! [`access`] finds and holds the credentials, [`client`] speaks to the services, and [`ownership`] is the only
//! way in which anything is made or found again.

mod absence;
mod access;
mod census;
mod client;
mod cluster;
mod compute;
mod controller;
mod creates;
mod entities;
mod estate;
mod lookup;
mod machine;
mod ownership;
mod plan;
mod pool;
pub mod reasons;
mod refusals;
mod server;
mod template;
#[cfg(test)]
mod testing;

use keelwright_engine::Engine;

pub use self::census::{Census, census};
use self::client::Clouds;
use self::controller::Connected;

/// Adds the controllers of the OpenStack kinds. They share their tokens and connections.
pub fn register(engine: &mut Engine) {
    let clouds = Clouds::default();
    engine.register(access::SecretController);
    engine.register(Connected::<cluster::ClusterController>::new(&clouds));
    engine.register(Connected::<machine::MachineController>::new(&clouds));
    engine.register(Connected::<server::ServerController>::new(&clouds));
    engine.register(Connected::<pool::PoolController>::new(&clouds));
    engine.register(Connected::<template::TemplateController>::new(&clouds));
}
