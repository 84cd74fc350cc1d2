//! The Metal3 provider, with baremetal-operator in its test mode, on our IPPool.

use std::collections::BTreeMap;

use keelwright_harness::fleet::items;
use keelwright_harness::upstream::Upstream;
use keelwright_harness::{Run, TestPlane, Tethered, peer};
use keelwright_manifest::yaml;
use serde_json::{Value, json};

use super::guests::Guest;
use super::{Peer, blocks_of, name, runs_a_cluster, yaml_of};
use crate::plane::providers::published;

/// An upgrade replaces the control plane and the worker at the same time.
const HOSTS: usize = 4;
const CREDENTIALS: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: bmc}, stringData: {username: a, password: b}}";

struct Metal3;

fn host(number: usize) -> Value {
    let spec = json!({
        "online": true,
        "bootMACAddress": format!("02:00:00:00:00:0{number}"),
        "bmc": { "address": format!("ipmi://127.0.0.1:623{number}"), "credentialsName": "bmc" },
    });
    json!({ "apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": { "name": format!("host-{number}") }, "spec": spec })
}

impl Peer for Metal3 {
    const PARTS: &str = "metal3clusters,metal3machines,metal3datas,metal3dataclaims,ipclaims";

    fn install(&self, upstream: &Upstream, plane: &TestPlane) -> Vec<Tethered> {
        plane.kubectl("create -f").arg(peer("baremetal-operator/config/base/crds/bases")).ok();
        let commands = blocks_of("metal3", "sh").remove(0);
        plane.kubectl(commands.split_once("\nkubectl ").unwrap().1).ok();
        let provider = upstream.add_provider(plane, "metal3", &[], "");
        // All hosts share the state of one pretended machine, so they must take turns.
        let flags =
            "--test-mode --controller-concurrency 1 --webhook-port 0 --health-addr 0 --metrics-addr 0";
        let operator =
            Run::new(peer("baremetal-operator/manager"), flags).env("KUBECONFIG", plane.kubeconfig());
        vec![provider, plane.tether("baremetal-operator", &operator)]
    }

    fn manifests(&self, plane: &TestPlane, usual: &[(&str, &str)], port: &str) -> Vec<Value> {
        let values = [
            ("CLUSTER_APIENDPOINT_HOST", "127.0.0.1"),
            ("CLUSTER_APIENDPOINT_PORT", port),
            ("IMAGE_URL", "http://127.0.0.1/node.raw"),
            ("IMAGE_CHECKSUM", "http://127.0.0.1/node.raw.sha256"),
            ("IMAGE_CHECKSUM_TYPE", "sha256"),
            ("IMAGE_FORMAT", "raw"),
            ("CTLPLANE_KUBEADM_EXTRA_CONFIG", ""),
            ("WORKERS_KUBEADM_EXTRA_CONFIG", ""),
        ];
        let template = peer("metal3/examples/clusterctl-templates/clusterctl-cluster.yaml");
        let mut all = published(plane, &[&template], &[usual, &values].concat());
        let [pool, addresses] = yaml_of("metal3");
        for template in all.iter_mut().filter(|object| object["kind"] == "Metal3DataTemplate") {
            json_patch::merge(&mut template["spec"], &addresses);
        }
        all.extend([pool, yaml::parse(CREDENTIALS).unwrap()].into_iter().chain((0..HOSTS).map(host)));
        all
    }

    fn guests(&self, plane: &TestPlane) -> BTreeMap<String, Guest> {
        let guest = |host: Value| {
            let machine = host["spec"]["consumerRef"]["name"].as_str()?.to_owned();
            let provider_id = format!("metal3://default/{}/{machine}", name(&host));
            let labels = json!({ "metal3.io/uuid": host["metadata"]["uid"] });
            (host["status"]["provisioning"]["state"] == "provisioned")
                .then_some((machine, Guest { provider_id, labels }))
        };
        items(plane, "baremetalhosts").into_iter().filter_map(guest).collect()
    }

    fn hosts_in_use(&self, plane: &TestPlane) -> usize {
        let is_free = |host: &&Value| {
            host["spec"]["consumerRef"].is_null() && host["status"]["provisioning"]["state"] == "available"
        };
        HOSTS - items(plane, "baremetalhosts").iter().filter(is_free).count()
    }
}

#[test]
#[ignore = "long, peers, upstream"]
fn the_metal3_provider_runs_a_cluster_through_an_upgrade_and_a_move() {
    runs_a_cluster(|| Metal3);
}
