//! Simulated clusters, and how to tell that they are at work.

use std::net::{Ipv4Addr, TcpStream};

use serde_json::Value;

use crate::{Run, TestPlane};

const EXAMPLE: &str = include_str!("../../../../examples/in-memory.yaml");

/// A cluster of one control plane and some workers.
pub fn manifest(name: &str, workers: u32) -> String {
    let named = EXAMPLE.replace("in-memory", name).replacen("replicas: 3", "replicas: 1", 1);
    // RSA keys would take most of the time that the clusters need to start.
    let quick = named
        .replace("clusterConfiguration:\n", "clusterConfiguration:\n      encryptionAlgorithm: ECDSA-P256\n");
    quick.replace("replicas: 3", &format!("replicas: {workers}"))
}

pub fn move_to(source: &TestPlane, target: &TestPlane, flags: &str) -> Run {
    source.keelwright(&format!("move {flags} --to-kubeconfig")).arg(target.kubeconfig())
}

pub fn items(plane: &TestPlane, what: &str) -> Vec<Value> {
    serde_json::from_value(plane.get(what)["items"].take()).expect("kubectl prints a list")
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// The status of a condition, if it is about the object's current generation.
pub fn condition<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    let found =
        object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == name)?;
    found["status"].as_str().filter(|_| found["observedGeneration"] == object["metadata"]["generation"])
}

/// How many clusters this plane's own controllers have found available. A status that came along does not count:
/// it is about an earlier generation, and the cluster's port opens only once this plane simulates it.
pub fn available(plane: &TestPlane) -> usize {
    let is_available = |cluster: &&Value| {
        let port =
            cluster["spec"]["controlPlaneEndpoint"]["port"].as_u64().and_then(|port| port.try_into().ok());
        ["Available", "RemoteConnectionProbe"].iter().all(|name| condition(cluster, name) == Some("True"))
            && condition(cluster, "Paused") == Some("False")
            && port.is_some_and(|port: u16| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())
    };
    items(plane, "clusters").iter().filter(is_available).count()
}

/// Whether the controllers have taken up every part, and none waits for anything.
pub fn is_at_work(plane: &TestPlane) -> bool {
    let parts = items(
        plane,
        "machines,machinesets,machinedeployments,kubeadmcontrolplanes,kubeadmconfigs,devmachines",
    );
    parts
        .iter()
        .all(|part| condition(part, "Paused") == Some("False") && condition(part, "Waiting").is_none())
}
