//! Infrastructure on OpenStack.
//!
//! A controller here is a [`CloudController`](controller::CloudController). What they share is written once:
//! [`access`] finds and holds the credentials, [`client`] speaks to the services, and [`ownership`] is the only
//! way in which anything is made or found again.

#![expect(dead_code, reason = "parts of the client are for the machines, which come next")]

mod access;
mod client;
mod cluster;
mod controller;
mod entities;
mod lookup;
mod ownership;
mod plan;
mod refusals;
#[cfg(test)]
mod testing;

use keelwright_engine::Engine;

use self::client::Clouds;
use self::controller::Connected;

/// Adds the controllers of the OpenStack kinds. They share their tokens and connections.
pub fn register(engine: &mut Engine) {
    let clouds = Clouds::default();
    engine.register(access::SecretController);
    engine.register(Connected::<cluster::ClusterController>::new(&clouds));
}
