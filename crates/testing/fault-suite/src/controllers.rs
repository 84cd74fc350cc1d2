//! All controllers, wired to a lab.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use keelwright_client::ServerError;
use keelwright_engine::Engine;
use keelwright_provider_dev::simulated_docker::Connection;

use crate::Lab;
use crate::outside::Outside;
use crate::wire::{DockerLink, Weather, Wire, Wiring};

pub(crate) fn engine(lab: Lab, weather: Arc<dyn Weather>) -> Engine {
    let management = Wire { server: Arc::new(lab.server), weather: weather.clone(), in_workload: false };
    let wiring = Wiring { world: lab.world.clone(), weather: weather.clone() };
    let Outside { docker, hosts, openstack, are_calls_failing } = lab.outside;
    let engine = Engine::with(Arc::new(management), Arc::new(wiring), lab.clock);
    let mut engine = engine.intercepting_calls(move |_| {
        if are_calls_failing.load(Ordering::Relaxed) {
            let source = ServerError::Unanswered("injected failure".into());
            return Err(keelwright_engine::Error::Server { action: "call".into(), source });
        }
        Ok(())
    });
    keelwright_core::register(&mut engine);
    keelwright_topology::register(&mut engine);
    keelwright_kubeadm::register(&mut engine);
    keelwright_ipam::register(&mut engine);
    let docker = Connection { docker, link: Arc::new(DockerLink(weather.clone())) };
    keelwright_provider_dev::register_simulated(&mut engine, &lab.world, &docker);
    keelwright_provider_hosts::register_on(&mut engine, hosts.remote(lab.world, weather.clone()));
    keelwright_provider_openstack::register_simulated(&mut engine, openstack.responder(weather));
    engine
}
