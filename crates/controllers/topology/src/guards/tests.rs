//! The guards over the example class, with their reads answered by a simulated server.

mod classes;
mod clusters;

use futures::FutureExt;
use keelwright_admission::Verdict;
use keelwright_api::admission::{Operation, Request};
use keelwright_client::Part;
use keelwright_engine::Clock;
use keelwright_object::{Key, Resource};
use keelwright_simulator::MemoryServer;
use serde_json::{Value, json};

use super::guards;

const DEV: &str = "infrastructure.cluster.x-k8s.io";

fn example(kind: &str) -> Value {
    let objects =
        keelwright_manifest::yaml::parse_all(include_str!("../../../../../examples/class-in-memory.yaml"));
    let mut object = objects.unwrap().into_iter().find(|object| object["kind"] == kind).unwrap();
    object["metadata"]["namespace"] = "ns".into();
    object
}

fn class() -> Value {
    example("ClusterClass")
}

/// As a user writes it.
fn new_cluster() -> Value {
    example("Cluster")
}

/// As it is stored once its parts are made.
fn cluster() -> Value {
    let control_plane =
        json!({ "apiGroup": "controlplane.cluster.x-k8s.io", "kind": "KubeadmControlPlane", "name": "cp" });
    with(
        &new_cluster(),
        [
            ("/spec/infrastructureRef", json!({ "apiGroup": DEV, "kind": "DevCluster", "name": "dev" })),
            ("/spec/controlPlaneRef", control_plane),
            ("/spec/topology/variables", json!([{ "name": "maxPods", "value": 110 }])),
        ],
    )
}

/// Sets the fields at JSON pointers. Their parents must exist.
fn with<'a>(object: &Value, fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let mut object = object.clone();
    for (pointer, value) in fields {
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        object.pointer_mut(parent).expect(pointer)[name] = value;
    }
    object
}

fn resource(object: &Value) -> Resource {
    Resource::named(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap())
}

fn key(object: &Value) -> Key {
    let [namespace, name] =
        ["namespace", "name"].map(|part| object["metadata"][part].as_str().unwrap_or_default());
    Key::new(namespace, name)
}

struct Stored(MemoryServer);

impl Stored {
    fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        let server = MemoryServer::new("uid", Clock::System);
        for object in objects {
            let (resource, status) = (resource(&object), json!({ "status": object["status"] }));
            server.create_now(&resource, &object).unwrap();
            server.patch_now(&resource, &key(&object), Part::Status, &status).unwrap();
        }
        Self(server)
    }

    /// Starts the deletion of an object, which a finalizer then holds up.
    fn deleting(self, object: &Value) -> Self {
        let (resource, key) = (resource(object), key(object));
        self.0
            .patch_now(&resource, &key, Part::Main, &json!({ "metadata": { "finalizers": ["a.io/b"] } }))
            .unwrap();
        self.0.delete_now(&resource, &key, &Default::default()).unwrap();
        self
    }

    /// Creates or updates without storing, and returns the object as it would be stored.
    fn admit(&self, object: &Value) -> (Value, Verdict) {
        let old = self.0.get_now(&resource(object), &key(object));
        let operation = if old.is_some() { Operation::Update } else { Operation::Create };
        let guard = guards().into_iter().find(|guard| guard.resource == resource(object)).unwrap();
        let request = Request { operation, object: Some(object), old: old.as_ref() };
        let filled = guard.fill(&request, &self.0).now_or_never().unwrap().unwrap().unwrap_or(object.clone());
        let verdict = guard.ask(&Request { object: Some(&filled), ..request }, &self.0).now_or_never();
        (filled, verdict.unwrap().unwrap())
    }

    fn write(&self, object: &Value) -> Verdict {
        self.admit(object).1
    }

    fn delete(&self, object: &Value) -> Verdict {
        let old = self.0.get_now(&resource(object), &key(object));
        let guard = guards().into_iter().find(|guard| guard.resource == resource(object)).unwrap();
        let request = Request { operation: Operation::Delete, object: None, old: old.as_ref() };
        guard.ask(&request, &self.0).now_or_never().unwrap().unwrap()
    }
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "wanted {parts:?} in {text:?}");
}

#[track_caller]
fn assert_refused(verdict: Verdict, parts: &[&str]) {
    assert_says(&verdict.expect_err(parts[0]), parts);
}

#[track_caller]
fn assert_warned(verdict: Verdict, parts: &[&str]) {
    assert_says(&verdict.unwrap().join("\n"), parts);
}

#[track_caller]
fn assert_allowed(verdict: Verdict) {
    assert_eq!(verdict, Ok(Vec::new()));
}
