//! Sample objects for unit tests.

use std::fmt::Display;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::labels;
use keelwright_engine::{Plan, Step};
use keelwright_object::{ApiObject, Kind};
use serde::de::DeserializeOwned;

use crate::key_pairs::KeyPairs;
use crate::secrets;

pub(crate) const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// One row's change to the fixture of a table test.
pub(crate) type Edit<S> = fn(&mut S);

pub(crate) fn parse<T: DeserializeOwned>(yaml: &str) -> T {
    serde_json::from_value(keelwright_manifest::yaml::parse(yaml).unwrap()).unwrap()
}

/// `body` is YAML for everything but the metadata.
pub(crate) fn object<K: Kind>(name: &str, body: &str) -> K {
    parse(&format!("{{metadata: {{namespace: ns, name: {name}, uid: uid-{name}}}, {body}}}"))
}

/// With its infrastructure provisioned, and the control plane `cp`.
pub(crate) fn cluster() -> Cluster {
    object(
        "c",
        "spec: {
           controlPlaneEndpoint: {host: api.test, port: 6443},
           controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: cp}},
         status: {initialization: {infrastructureProvisioned: true}}",
    )
}

pub(crate) fn worker(name: &str) -> Machine {
    let spec = format!(
        "spec: {{
           clusterName: c,
           version: v1.34.3,
           bootstrap: {{configRef: {{apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: {name}}}}},
           infrastructureRef: {{apiGroup: vm.test, kind: Vm, name: {name}}}}}"
    );
    object(name, &spec)
}

pub(crate) fn control_plane_machine(name: &str) -> Machine {
    let mut machine = worker(name);
    machine.set_label(labels::CONTROL_PLANE, "");
    machine
}

/// As a user would make it: without Cluster API's type or label.
pub(crate) fn secret(name: &str, data: &[(&str, &str)]) -> Secret {
    let mut secret = object(name, "type: Opaque");
    for (key, value) in data.iter() {
        secrets::set(&mut secret, key, *value);
    }
    secret
}

/// Four fresh key pairs that `owner` controls.
pub(crate) fn key_pairs(owner: &impl ApiObject) -> KeyPairs {
    let quick = parse("encryptionAlgorithm: ECDSA-P256");
    KeyPairs::default()
        .generate_missing(&cluster(), &quick, owner, false)
        .unwrap()
        .unwrap()
        .generate()
        .unwrap()
}

pub(crate) fn steps<K: Kind, A: Display>(plan: &Plan<K, A>) -> Vec<String> {
    plan.steps().iter().map(ToString::to_string).collect()
}

/// Each wait as `Reason: message`, one to a line.
pub(crate) fn waits<K: Kind, A>(plan: &Plan<K, A>) -> String {
    plan.waits().iter().map(|wait| format!("{}: {}\n", wait.reason, wait.message)).collect()
}

/// The first object of this kind that the plan creates, in either cluster.
pub(crate) fn created<T: Kind, K: Kind, A>(plan: &Plan<K, A>) -> T {
    let is_wanted = |step: &Step<A>| match step {
        Step::Write(write) | Step::Workload(write) if write.resource.is::<T>() => write.created(),
        _ => None,
    };
    plan.steps().iter().find_map(is_wanted).unwrap().parse().unwrap()
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
