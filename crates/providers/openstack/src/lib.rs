//! Infrastructure on OpenStack.
//!
//! A controller here is a [`CloudController`](controller::CloudController). What they share is written once:
//! [`access`] finds and protects the credentials, [`client`] speaks to the services, [`ownership`] creates resources
//! and finds them again, [`state`] lists what is stored on objects, and [`adoption`] takes over the resources of
//! Cluster API's own provider.

mod access;
mod adoption;
mod client;
mod cluster;
mod compute;
mod connected;
mod controller;
mod entities;
mod finalizers;
mod lookup;
mod machine;
mod marked;
mod ownership;
mod plan;
mod pool;
mod questions;
pub mod reasons;
mod server;
mod server_spec;
mod state;
mod template;
#[cfg(test)]
mod testing;

use keelwright_engine::{ClusterTemplate, Engine, Provider};

use self::client::Clouds;
pub use self::client::Responder;
use self::connected::Connected;
pub use self::marked::{MarkedResources, list_marked_resources};

const TEMPLATE: &str = include_str!("cluster-template.yaml");
const LOAD_BALANCER: &str = "  apiServer:\n    managedLoadBalancer: {enabled: true}\n";

pub const PROVIDER: Provider = Provider {
    name: "openstack",
    help: "OpenStackCluster, OpenStackMachine and the kinds that go with them",
    register: |engine| register_on(engine, &Clouds::default()),
    reasons: reasons::ALL,
    templates: &[
        ClusterTemplate { infrastructure: "openstack", flavor: None, text: || TEMPLATE.into() },
        ClusterTemplate {
            infrastructure: "openstack",
            flavor: Some("without-lb"),
            text: || TEMPLATE.replace(LOAD_BALANCER, ""),
        },
    ],
};

/// Adds the controllers, with every request answered by `responder`.
pub fn register_simulated(engine: &mut Engine, responder: Responder) {
    register_on(engine, &Clouds::simulated(responder));
}

/// The controllers share their tokens and connections.
fn register_on(engine: &mut Engine, clouds: &Clouds) {
    engine.register(access::SecretController);
    engine.register(Connected::<cluster::ClusterController>::new(clouds));
    engine.register(Connected::<machine::MachineController>::new(clouds));
    engine.register(Connected::<server::ServerController>::new(clouds));
    engine.register(Connected::<pool::PoolController>::new(clouds));
    engine.register(Connected::<template::TemplateController>::new(clouds));
}
