//! A cluster's objects for tests.

use keelwright_object::{Key, Object, Resource};
use serde_json::{Value, json};

use crate::{Snapshot, Tree, build};

const CREATED: &str = "2030-01-01T00:00:00Z";

/// Objects by `Kind/name`, all in one namespace.
pub struct Fixture(Vec<(String, Value)>);

fn reference(id: &str) -> Value {
    let (kind, name) = id.split_once('/').unwrap();
    json!({"apiGroup": "cluster.x-k8s.io", "kind": kind, "name": name})
}

pub fn condition(type_: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": type_, "status": status, "reason": reason, "message": message})
}

impl Fixture {
    /// A settled cluster of one control plane and two workers.
    pub fn settled() -> Self {
        let mut fixture = Self(Vec::new());
        let references =
            json!({"infrastructureRef": reference("Net/a"), "controlPlaneRef": reference("Plane/a")});
        fixture.add("Cluster/a", "", "Available", references);
        fixture.add("Net/a", "", "Ready", json!({}));
        fixture.add("Plane/a", "", "Available", json!({"replicas": 1}));
        let template = json!({"spec": {"infrastructureRef": reference("VmTemplate/t")}});
        fixture.add("MachineDeployment/w", "", "Available", json!({"replicas": 2, "template": template}));
        fixture.add("MachineSet/w-1", "MachineDeployment/w", "MachinesReady", json!({"replicas": 2}));
        for (name, owner) in [("c", "Plane/a"), ("w-1-x", "MachineSet/w-1"), ("w-1-y", "MachineSet/w-1")] {
            let host = format!("Vm/{name}");
            fixture.add(
                &format!("Machine/{name}"),
                owner,
                "Ready",
                json!({"infrastructureRef": reference(&host)}),
            );
            fixture.add(&host, "", "Ready", json!({}));
        }
        fixture.set("Machine/c", "/metadata/labels", json!({"cluster.x-k8s.io/control-plane": ""}))
    }

    pub fn add(&mut self, id: &str, owner: &str, good: &str, mut spec: Value) {
        let owners = owner.split_once('/').map(|(kind, name)| {
            [json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": kind, "name": name, "uid": "", "controller": true})]
        });
        let (name, count) = (id.split_once('/').unwrap().1, spec["replicas"].clone());
        spec["clusterName"] = "a".into();
        let object = json!({
            "metadata": {
                "namespace": "ns", "name": name, "generation": 1, "creationTimestamp": CREATED, "ownerReferences": owners,
            },
            "spec": spec,
            "status": {
                "observedGeneration": 1, "conditions": [condition(good, "True", good, "")],
                "replicas": count, "availableReplicas": count, "upToDateReplicas": count,
            },
        });
        self.0.push((id.into(), object));
    }

    pub fn set(mut self, id: &str, pointer: &str, value: Value) -> Self {
        let (_, object) = self.0.iter_mut().find(|(other, _)| other == id).unwrap();
        *pointer.split('/').skip(1).fold(object, |object, key| &mut object[key]) = value;
        self
    }

    pub fn waiting(self, id: &str, reason: &str, message: &str) -> Self {
        let conditions =
            [condition("Ready", "False", "NotReady", ""), condition("Waiting", "True", reason, message)];
        self.set(id, "/status/conditions", json!(conditions))
    }

    pub fn without(mut self, id: &str) -> Self {
        self.0.retain(|(other, _)| other != id);
        self
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        snapshot.extend(self.0.iter().map(|(id, json)| {
            let kind = id.split_once('/').unwrap().0;
            let group =
                if kind.ends_with("Binding") { "addons.cluster.x-k8s.io" } else { "cluster.x-k8s.io" };
            Object::from_json(Resource::named(&format!("{group}/v1beta2"), kind), json.clone()).unwrap()
        }));
        snapshot
    }

    pub fn tree(&self) -> Tree {
        build(&self.snapshot(), &[Key::new("ns", "a")]).pop().unwrap()
    }
}
