//! Other people's programs on the lab, unmodified. A simulated cluster has a Node for each server.

mod magnum;
mod provider;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use keelwright_harness::fleet::items;
use keelwright_harness::isolation::LocalAddress;
use keelwright_harness::{TestPlane, wait_for_value};
use serde_json::{Value, json};

use super::project::Project;
use super::proxy::Service::Nova;
use super::scene::text;
use crate::plane::peers::guests::{Guest, Guests};
use crate::plane::peers::is_available;

/// The servers of a project with one cluster, whose API answers at the cluster's floating IP.
struct Servers<'a> {
    project: &'a Project,
    guests: Guests,
    _floating_ip: LocalAddress,
}

impl<'a> Servers<'a> {
    fn of(project: &'a Project, plane: &TestPlane) -> Self {
        let endpoint: SocketAddr = wait_for_value("the cluster's endpoint", || {
            let endpoint = items(plane, "clusters").pop()?["spec"]["controlPlaneEndpoint"].take();
            format!("{}:{}", endpoint["host"].as_str()?, endpoint["port"]).parse().ok()
        });
        let floating_ip = LocalAddress::add(endpoint.ip());
        Self { project, guests: Guests::at(endpoint), _floating_ip: floating_ip }
    }

    fn running(&self) -> BTreeMap<String, Guest> {
        let guest = |server: &Value| {
            let provider_id = format!("openstack:///{}", text(&server["id"]));
            (text(&server["name"]), Guest { provider_id, labels: json!({}) })
        };
        let active = self.project.user.get(Nova, "/v2.1/servers?status=ACTIVE");
        active["servers"].as_array().unwrap().iter().map(guest).collect()
    }

    #[track_caller]
    fn run_until(&self, what: &str, plane: &TestPlane, is_reached: impl Fn() -> bool) {
        self.guests.run_until(what, plane, || self.running(), is_reached);
    }

    #[track_caller]
    fn become_available(&self, plane: &TestPlane, machines: usize, version: &str) {
        self.run_until(&format!("{machines} Machines of {version}"), plane, || {
            is_available(plane, machines, version)
        });
    }
}
