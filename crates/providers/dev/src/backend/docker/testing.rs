//! Sample objects for the planners' tests.

use keelwright_api::cluster::Machine;
use keelwright_engine::{Context, Plan, Step};
use keelwright_object::{Key, Kind};
use serde_json::{Value, json};

use super::objects::{Container, ContainerRole, ContainerState, Network, Owner};

/// An object in the namespace `ns` whose identity is its name.
pub(super) fn object<K: Kind>(name: &str, mut body: Value) -> K {
    json_patch::merge(&mut body, &json!({"metadata": {"namespace": "ns", "name": name, "uid": name}}));
    serde_json::from_value(body).unwrap()
}

pub(super) fn deleted<K: Kind>(mut object: K) -> K {
    object.meta_mut().deletion_timestamp = serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
    object
}

pub(super) fn context(object: &impl Kind, pods: &str) -> Context {
    let cluster = json!({
        "spec": {"clusterNetwork": {"pods": {"cidrBlocks": [pods]}}},
        "status": {"initialization": {"infrastructureProvisioned": true}},
    });
    Context::new(object, Some(self::object("demo", cluster)), jiff::Timestamp::UNIX_EPOCH)
}

pub(super) fn control_plane_machine(name: &str) -> Machine {
    let infrastructure =
        json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "DevMachine", "name": name});
    object(
        name,
        json!({
            "metadata": {"labels": {keelwright_api::labels::CONTROL_PLANE: ""}},
            "spec": {"clusterName": "demo", "version": "v1.34.3", "bootstrap": {}, "infrastructureRef": infrastructure},
        }),
    )
}

pub(super) fn network() -> Network {
    Network { name: "demo-demo".into(), subnet: "172.30.0.0/24".parse().unwrap() }
}

pub(super) fn container(name: &str, role: ContainerRole, host: u8, state: ContainerState) -> Container {
    let owner = Owner { identity: name.into(), cluster: "demo".into(), object: Key::new("ns", name) };
    Container { name: name.into(), owner, role, address: [172, 30, 0, host].into(), state }
}

/// The plan's actions, its waits and its release, as text.
pub(super) fn outline<K: Kind, A: std::fmt::Display>(plan: &Plan<K, A>) -> String {
    let waits = plan.waits().iter().map(|wait| format!("{}: {}", wait.reason, wait.message));
    let release = plan.releases().then(|| "release".to_owned());
    plan.steps().iter().map(Step::to_string).chain(waits).chain(release).collect::<Vec<_>>().join("; ")
}
