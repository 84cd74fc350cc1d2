//! What a provider's hosts would run: one simulated cluster, with a Node for each of them.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use keelwright_client::Part;
use keelwright_engine::Clock;
use keelwright_harness::fleet::{items, name};
use keelwright_harness::{TestPlane, wait_for};
use keelwright_object::{Key, Resource};
use keelwright_pki::KeyPair;
use keelwright_simulator::{Front, Host, Service, SimulatedCluster, Stage};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub(crate) const POD: &str = "protected";

/// How a host's kubelet registers.
pub(crate) struct Guest {
    pub(crate) provider_id: String,
    pub(crate) labels: Value,
}

pub(crate) struct Guests {
    pub(crate) endpoint: SocketAddr,
    cluster: SimulatedCluster,
    _front: Front,
    _runtime: Runtime,
}

impl Guests {
    pub(crate) fn start() -> Self {
        Self::at((Ipv4Addr::LOCALHOST, 0).into())
    }

    pub(crate) fn at(endpoint: SocketAddr) -> Self {
        let (runtime, cluster) = (Runtime::new().unwrap(), SimulatedCluster::new("guests", Clock::System));
        let listener = TcpListener::bind(endpoint).unwrap();
        let endpoint = listener.local_addr().unwrap();
        let front = runtime.block_on(async { Front::on(listener, cluster.clone()).unwrap() });
        Self { endpoint, cluster, _front: front, _runtime: runtime }
    }

    /// Lets the hosts that are `running` boot, until `is_reached`. It gives up only when the Machines have stopped
    /// changing.
    #[track_caller]
    pub(crate) fn run_until(
        &self,
        what: &str,
        plane: &TestPlane,
        running: impl Fn() -> BTreeMap<String, Guest>,
        is_reached: impl Fn() -> bool,
    ) {
        let phases = || plane.kubectl("get machines -o jsonpath={.items[*].status.phase}").ok();
        let mut is_done = false;
        while !is_done {
            let before = phases();
            wait_for(what, || {
                self.follow(plane, &running());
                is_done = is_reached();
                is_done || phases() != before
            });
        }
    }

    /// Boots the hosts that are new among `running`, and stops those that are no longer there.
    fn follow(&self, plane: &TestPlane, running: &BTreeMap<String, Guest>) {
        for host in self.cluster.hosts().iter().filter(|host| !running.contains_key(&host.name)) {
            self.cluster.remove_host(&host.identity);
        }
        for machine in items(plane, "machines") {
            let name = machine["spec"]["infrastructureRef"]["name"].as_str().unwrap();
            if let Some(guest) = running.get(name).filter(|_| self.cluster.host(name).is_none()) {
                self.trust_authorities(plane, machine["spec"]["clusterName"].as_str().unwrap());
                self.boot(name, guest, &machine);
            }
        }
    }

    fn trust_authorities(&self, plane: &TestPlane, cluster: &str) {
        for secret in items(plane, &format!("secret {cluster}-ca {cluster}-etcd")) {
            let text = |key: &str| {
                String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap())
            };
            let authority = KeyPair { certificate: text("tls.crt").unwrap(), key: text("tls.key").unwrap() };
            if name(&secret).ends_with("-ca") {
                self.cluster.trust_at(Service::Api, &authority, self.endpoint.ip()).unwrap();
            } else {
                self.cluster.trust(Service::Etcd, &authority).unwrap();
            }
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
    pub(crate) fn protect_a_pod(&self) {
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

    pub(crate) fn lift_the_protection(&self) {
        let (budgets, none) =
            (Resource::of::<PodDisruptionBudget>(), json!({ "spec": { "minAvailable": 0 } }));
        self.cluster
            .write(|api| api.patch_now(&budgets, &Key::new("default", POD), Part::Main, &none))
            .unwrap();
    }

    pub(crate) fn has_the_pod(&self) -> bool {
        self.cluster.api().get_now(&Resource::of::<Pod>(), &Key::new("default", POD)).is_some()
    }
}
