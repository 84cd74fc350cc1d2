//! The work: simulated clusters of one class, each with one control plane Machine and external etcd.

use std::time::Duration;

use keelwright_harness::fleet::{condition, items};
use keelwright_manifest::yaml;
use keelwright_pki::{Authority, KeyAlgorithm};
use serde_json::{Value, json};

use crate::site::Site;

const EXAMPLE: &str = include_str!("../../../../examples/class-in-memory.yaml");
pub(crate) const OLD_VERSION: &str = "v1.33.4";
pub(crate) const NEW_VERSION: &str = "v1.34.3";

#[derive(Clone, Copy)]
pub(crate) struct Fleet {
    pub(crate) clusters: usize,
    pub(crate) workers: usize,
}

impl Fleet {
    /// Stores the class, and the Secrets that a user supplies for external etcd.
    pub(crate) fn prepare(self, site: &Site<'_>) {
        let mut objects = yaml::parse_all(EXAMPLE).unwrap();
        objects.retain(|object| object["kind"] != "Cluster");
        let template = objects.iter_mut().find(|object| object["kind"] == "KubeadmControlPlaneTemplate");
        template.unwrap()["spec"]["template"]["spec"]["kubeadmConfigSpec"]["clusterConfiguration"]["etcd"] =
            external_etcd();
        let authority = Authority::generate("etcd", KeyAlgorithm::EcdsaP256, Duration::from_hours(9_000));
        let pair = authority.unwrap().key_pair().clone();
        for name in self.names() {
            objects.push(secret(&name, "etcd", json!({ "tls.crt": pair.certificate })));
            let client = json!({ "tls.crt": pair.certificate, "tls.key": pair.key });
            objects.push(secret(&name, "apiserver-etcd-client", client));
        }
        send(site, "create", objects);
        site.plane().kubectl("wait clusterclass simulated --for condition=VariablesReady --timeout 3m").ok();
    }

    pub(crate) fn create(self, site: &Site<'_>) {
        self.ask_for(site, OLD_VERSION);
    }

    pub(crate) fn upgrade(self, site: &Site<'_>) {
        self.ask_for(site, NEW_VERSION);
    }

    fn ask_for(self, site: &Site<'_>, version: &str) {
        let mut cluster = yaml::parse_all(EXAMPLE).unwrap().pop().unwrap();
        let topology = &mut cluster["spec"]["topology"];
        topology["version"] = version.into();
        topology["controlPlane"]["replicas"] = 1.into();
        topology["workers"]["machineDeployments"][0]["replicas"] = self.workers.into();
        let named = |name: String| {
            cluster["metadata"]["name"] = name.into();
            cluster.clone()
        };
        send(site, "apply --server-side", self.names().map(named).collect());
        self.wait_until_running(site, version);
    }

    /// Until this site's own controllers have every cluster available, with all its Machines at `version`. A status
    /// that came along in a move is about an earlier generation.
    pub(crate) fn wait_until_running(self, site: &Site<'_>, version: &str) {
        let all = |kind: &str, count: usize, holds: &dyn Fn(&Value) -> bool| {
            let objects = items(site.plane(), kind);
            objects.len() == count && objects.iter().all(holds)
        };
        let is_whole = |cluster: &Value| {
            is_available(cluster) && cluster["status"]["workers"]["availableReplicas"] == self.workers
        };
        let is_running = |machine: &Value| is_available(machine) && machine["spec"]["version"] == version;
        site.wait_until("the clusters to run", self.between_looks(), || {
            all("clusters", self.clusters, &is_whole) && all("machines", self.machines(), &is_running)
        });
    }

    pub(crate) fn delete(self, site: &Site<'_>) {
        site.plane().kubectl("delete clusters --all --wait=false").ok();
        site.wait_until("the clusters to go", self.between_looks(), || {
            site.cluster.names("clusters").is_empty()
        });
    }

    fn names(self) -> impl Iterator<Item = String> {
        (0..self.clusters).map(|index| format!("c{index}"))
    }

    fn machines(self) -> usize {
        self.clusters * (1 + self.workers)
    }

    /// A look costs the API server in proportion to the fleet.
    fn between_looks(self) -> Duration {
        Duration::from_secs(1).max(Duration::from_millis(25) * self.clusters as u32)
    }
}

fn is_available(object: &Value) -> bool {
    condition(object, "Available") == Some("True") && condition(object, "Paused") == Some("False")
}

/// No controller dials it.
fn external_etcd() -> Value {
    json!({ "external": {
        "endpoints": ["https://etcd.invalid:2379"],
        "caFile": "/etc/kubernetes/pki/etcd/ca.crt",
        "certFile": "/etc/kubernetes/pki/apiserver-etcd-client.crt",
        "keyFile": "/etc/kubernetes/pki/apiserver-etcd-client.key",
    } })
}

fn secret(cluster: &str, suffix: &str, data: Value) -> Value {
    // Without the second label, clusterctl leaves the client's Secret behind.
    let labels = json!({ "cluster.x-k8s.io/cluster-name": cluster, "clusterctl.cluster.x-k8s.io/move": "" });
    let metadata = json!({ "name": format!("{cluster}-{suffix}"), "labels": labels });
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data })
}

fn send(site: &Site<'_>, command: &str, objects: Vec<Value>) {
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
    site.plane().kubectl(&format!("{command} --validate=false -f -")).stdin(&list.to_string()).ok();
}
