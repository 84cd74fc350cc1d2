//! What a provider's hosts would run: one simulated cluster, with a Node for each of them.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use keelwright_client::Part;
use keelwright_engine::Clock;
use keelwright_harness::TestPlane;
use keelwright_harness::fleet::items;
use keelwright_object::{Key, Resource};
use keelwright_pki::KeyPair;
use keelwright_simulator::{Front, Host, Service, SimulatedCluster, Stage};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{CLUSTER, name};

pub(super) const POD: &str = "protected";

/// How a host's kubelet registers.
pub(super) struct Guest {
    pub(super) provider_id: String,
    pub(super) labels: Value,
}

pub(super) struct Guests {
    pub(super) port: u16,
    cluster: SimulatedCluster,
    _front: Front,
    _runtime: Runtime,
}

impl Guests {
    pub(super) fn start() -> Self {
        let (runtime, cluster) = (Runtime::new().unwrap(), SimulatedCluster::new(CLUSTER, Clock::System));
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
        let front = runtime.block_on(async { Front::listen(port, cluster.clone()).unwrap() });
        Self { port, cluster, _front: front, _runtime: runtime }
    }

    /// Boots the hosts that are new among `running`, and stops those that are no longer there.
    pub(super) fn follow(&self, plane: &TestPlane, running: &BTreeMap<String, Guest>) {
        for host in self.cluster.hosts().iter().filter(|host| !running.contains_key(&host.name)) {
            self.cluster.remove_host(&host.identity);
        }
        for machine in items(plane, "machines") {
            let name = machine["spec"]["infrastructureRef"]["name"].as_str().unwrap();
            if let Some(guest) = running.get(name).filter(|_| self.cluster.host(name).is_none()) {
                self.trust_authorities(plane);
                self.boot(name, guest, &machine);
            }
        }
    }

    fn trust_authorities(&self, plane: &TestPlane) {
        for secret in items(plane, &format!("secret {CLUSTER}-ca {CLUSTER}-etcd")) {
            let text = |key: &str| {
                String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap())
            };
            let authority = KeyPair { certificate: text("tls.crt").unwrap(), key: text("tls.key").unwrap() };
            let service = if name(&secret).ends_with("-ca") { Service::Api } else { Service::Etcd };
            self.cluster.trust(service, &authority).unwrap();
        }
    }

    fn boot(&self, name: &str, guest: &Guest, machine: &Value) {
        let is_control_plane = machine["metadata"]["labels"]["cluster.x-k8s.io/control-plane"].is_string();
        self.cluster.put_host(Host {
            identity: name.to_owned(),
            name: name.to_owned(),
            provider_id: guest.provider_id.clone(),
            version: machine["spec"]["version"].as_str().unwrap().to_owned(),
            is_control_plane,
            stage: if is_control_plane { Stage::ApiServer } else { Stage::Node },
            is_powered: true,
            defect: None,
        });
        let (node, labels) = (Key::new("", name), json!({ "metadata": { "labels": guest.labels } }));
        self.cluster.write(|api| api.patch_now(&Resource::of::<Node>(), &node, Part::Main, &labels)).unwrap();
    }

    /// Runs a pod on a worker, under a budget that allows no eviction.
    pub(super) fn protect_a_pod(&self) {
        let labels = json!({ "app": POD });
        let object = |spec| json!({ "metadata": { "namespace": "default", "name": POD, "labels": labels }, "spec": spec });
        let pod = object(json!({ "containers": [{ "name": POD }] }));
        let budget = object(json!({ "minAvailable": 1, "selector": { "matchLabels": labels } }));
        for (resource, object) in
            [(Resource::of::<Pod>(), pod), (Resource::of::<PodDisruptionBudget>(), budget)]
        {
            self.cluster.write(|api| api.create_now(&resource, &object)).unwrap();
        }
    }

    pub(super) fn lift_the_protection(&self) {
        let (budgets, none) =
            (Resource::of::<PodDisruptionBudget>(), json!({ "spec": { "minAvailable": 0 } }));
        self.cluster
            .write(|api| api.patch_now(&budgets, &Key::new("default", POD), Part::Main, &none))
            .unwrap();
    }

    pub(super) fn has_the_pod(&self) -> bool {
        self.cluster.api().get_now(&Resource::of::<Pod>(), &Key::new("default", POD)).is_some()
    }
}
