//! The Proxmox provider's published CRDs, classes and template. A stand-in makes its pools and claims.

use std::collections::BTreeMap;
use std::fs;

use keelwright_harness::fleet::{items, move_to, name};
use keelwright_harness::{TestPlane, peer, wait_for};
use keelwright_manifest::yaml;
use serde_json::{Value, json};

use super::stand_in::HOST;
use super::{list, published};
use crate::manual::yaml_of;

const GROUP: &str = "infrastructure.cluster.x-k8s.io";
const FLAVORS: [&str; 3] = ["", "-calico", "-cilium"];

fn install(plane: &TestPlane) {
    for file in fs::read_dir(peer("proxmox/config/crd/bases")).unwrap() {
        let mut crd = yaml::parse_all(&fs::read_to_string(file.unwrap().path()).unwrap()).unwrap().remove(0);
        crd["metadata"]["labels"] = json!({ "cluster.x-k8s.io/v1beta2": "v1alpha2" });
        plane.kubectl("create -f -").stdin(&crd.to_string()).ok();
    }
    plane
        .kubectl("wait --for condition=Established crd -l cluster.x-k8s.io/v1beta2=v1alpha2 --timeout 3m")
        .ok();
}

/// A cluster of each class, and one from the plain template. All have their endpoints on loopback.
fn manifests(plane: &TestPlane) -> Vec<Value> {
    let [addresses] = yaml_of("proxmox");
    let addresses =
        addresses.as_object().unwrap().iter().map(|(name, value)| (&**name, value.as_str().unwrap()));
    let mut values = vec![
        ("CLUSTER_NAME", "plain"),
        ("CONTROL_PLANE_MACHINE_COUNT", "1"),
        ("WORKER_MACHINE_COUNT", "3"),
        ("CONTROL_PLANE_ENDPOINT_IP", HOST),
        ("DNS_SERVERS", "[192.0.2.53]"),
        ("TEMPLATE_VMID", "100"),
        ("BOOT_VOLUME_DEVICE", "scsi0"),
        ("BOOT_VOLUME_SIZE", "100"),
        ("NUM_SOCKETS", "1"),
        ("NUM_CORES", "2"),
        ("MEMORY_MIB", "4096"),
        ("ALLOWED_NODES", "[pve1]"),
    ];
    values.extend(addresses);
    let mut all = published(plane, &[&peer("proxmox/templates/cluster-template.yaml")], &values);
    for flavor in FLAVORS {
        let class = peer(&format!("proxmox/templates/cluster-class{flavor}.yaml"));
        let mut objects =
            published(plane, &[&class, &peer(&format!("proxmox/examples/cluster{flavor}.yaml"))], &[]);
        // The classes leave these to a patch, although their own CRD requires them.
        for template in objects.iter_mut().filter(|object| object["kind"] == "ProxmoxMachineTemplate") {
            template["spec"]["template"]["spec"]["templateID"] = 100.into();
            template["spec"]["template"]["spec"]["sourceNode"] = "pve1".into();
        }
        let cluster = objects.iter_mut().find(|object| object["kind"] == "Cluster").unwrap();
        cluster["metadata"]["name"] = format!("class{flavor}").into();
        let mut variables = cluster["spec"]["topology"]["variables"].as_array_mut().unwrap().iter_mut();
        variables.find(|variable| variable["name"] == "controlPlaneEndpoint").unwrap()["value"]["host"] =
            HOST.into();
        all.extend(objects);
    }
    all
}

fn owned_by(owner: &Value, api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let metadata = &owner["metadata"];
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"],
        "controller": true,
    });
    let metadata = json!({ "name": name, "ownerReferences": [reference] });
    json!({ "apiVersion": format!("ipam.cluster.x-k8s.io/{api_version}"), "kind": kind, "metadata": metadata, "spec": spec })
}

/// Gives each ProxmoxCluster a pool, and each ProxmoxMachine a claim on that.
fn work(plane: &TestPlane) {
    let mut made = Vec::new();
    let machines = items(plane, "proxmoxmachines");
    for cluster in items(plane, "proxmoxclusters") {
        let label = "cluster.x-k8s.io/cluster-name";
        let (pool, config) = (format!("{}-v4-icip", name(&cluster)), &cluster["spec"]["ipv4Config"]);
        let spec = json!({
            "addresses": config["addresses"], "prefix": config["prefix"], "gateway": config["gateway"],
            "addressReuseGracePeriodSeconds": 60,
        });
        made.push(owned_by(&cluster, "v1alpha2", "InClusterIPPool", &pool, spec));
        let of_cluster = &cluster["metadata"]["labels"][label];
        for machine in machines.iter().filter(|machine| machine["metadata"]["labels"][label] == *of_cluster) {
            let spec = json!({ "poolRef": { "apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": pool } });
            let mut claim = owned_by(
                machine,
                "v1beta2",
                "IPAddressClaim",
                &format!("{}-net0-00-inet", name(machine)),
                spec,
            );
            claim["metadata"]["labels"] = json!({ label: of_cluster });
            made.push(claim);
        }
        if cluster["status"]["initialization"].is_null() {
            let command =
                format!("patch proxmoxcluster {} --subresource status --type merge -p", name(&cluster));
            plane.kubectl(&command).arg(r#"{"status": {"initialization": {"provisioned": true}}}"#).ok();
        }
    }
    plane.apply(&list(made));
}

fn addresses(plane: &TestPlane) -> BTreeMap<String, Value> {
    let all = items(plane, "ipaddresses.ipam.cluster.x-k8s.io");
    all.iter().map(|address| (name(address).to_owned(), address["spec"].clone())).collect()
}

#[test]
#[ignore = "long, peers"]
fn proxmox_clusters_get_addresses_keep_them_in_a_move_and_leave_none() {
    let (source, target) = (TestPlane::start(), TestPlane::start());
    install(&source);
    install(&target);
    source.apply(&list(manifests(&source)));
    // No host boots, so each cluster has one control plane Machine and three workers.
    wait_for("an address for each machine", || {
        work(&source);
        addresses(&source).len() == 4 * (FLAVORS.len() + 1)
    });
    let machines =
        |plane: &TestPlane| plane.kubectl(&format!("get machines,proxmoxmachines.{GROUP} -o name")).ok();
    let before = (machines(&source), addresses(&source));

    move_to(&source, &target, "").ok();
    target.kubectl("wait --for condition=Paused=False machines --all --timeout 3m").ok();
    work(&target);
    target.writes_at_rest(|| true);
    assert_eq!((machines(&target), addresses(&target)), before);

    target.kubectl("delete clusters --all --timeout 3m").ok();
    let parts =
        "proxmoxclusters,proxmoxmachines,inclusterippools,ipaddressclaims,ipaddresses.ipam.cluster.x-k8s.io";
    for plane in [&source, &target] {
        wait_for("every pool and address to go", || items(plane, parts).is_empty());
    }
}
