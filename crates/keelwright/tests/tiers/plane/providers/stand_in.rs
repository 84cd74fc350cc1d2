//! A provider that knows nothing but one revision of the contracts. It works when a test gives it a turn.

use keelwright_harness::TestPlane;
use serde_json::{Value, json};

/// Where its control planes listen. Nothing does.
pub(crate) const HOST: &str = "127.0.0.1";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Cluster,
    Machine,
    Bootstrap,
    ControlPlane,
}

pub(crate) struct StandIn {
    /// Also the one API version of its kinds.
    pub(crate) contract: &'static str,
    /// What the names of its kinds start with.
    pub(crate) prefix: &'static str,
    pub(crate) roles: &'static [Role],
}

impl Role {
    pub(crate) fn group(self) -> &'static str {
        match self {
            Self::Cluster | Self::Machine => "infrastructure.cluster.x-k8s.io",
            Self::Bootstrap => "bootstrap.cluster.x-k8s.io",
            Self::ControlPlane => "controlplane.cluster.x-k8s.io",
        }
    }
}

impl StandIn {
    pub(crate) fn kind(&self, role: Role) -> String {
        let suffix = match role {
            Role::Cluster => "Cluster",
            Role::Machine => "Machine",
            Role::Bootstrap => "Config",
            Role::ControlPlane => "ControlPlane",
        };
        format!("{}{suffix}", self.prefix)
    }

    pub(crate) fn install(&self, plane: &TestPlane) {
        let kinds = self
            .roles
            .iter()
            .flat_map(|role| ["", "Template"].map(|suffix| (role, self.kind(*role) + suffix)));
        let crds = kinds.map(|(role, kind)| {
            let plural = format!("{}s", kind.to_lowercase());
            let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
            let version = json!({ "name": self.contract, "served": true, "storage": true, "subresources": { "status": {} }, "schema": schema });
            json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {
                    "name": format!("{plural}.{}", role.group()),
                    "labels": { "stand-in": "", format!("cluster.x-k8s.io/{}", self.contract): self.contract },
                },
                "spec": { "group": role.group(), "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": [version] },
            })
        });
        plane
            .apply(&json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(crds) }).to_string());
        plane.kubectl("wait --for condition=Established crd -l stand-in --timeout 3m").ok();
    }

    /// Does the job of each object that has an owner, and is ready for it.
    pub(crate) fn work(&self, plane: &TestPlane) {
        let kinds = Vec::from_iter(self.roles.iter().map(|role| self.kind(*role)));
        let all = plane.get(&format!("machines,{}", kinds.join(",")))["items"].take();
        let all = all.as_array().unwrap();
        for object in all.iter().filter(|object| object["status"].is_null()) {
            let Some(role) = self.roles.iter().find(|role| object["kind"] == self.kind(**role)) else {
                continue;
            };
            let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
            let Some(owner) = owners.find(|owner| owner["kind"] == "Machine" || owner["kind"] == "Cluster")
            else {
                continue;
            };
            let has_data = |machine: &Value| {
                machine["metadata"]["uid"] == owner["uid"]
                    && machine["spec"]["bootstrap"]["dataSecretName"].is_string()
            };
            if *role != Role::Machine || all.iter().any(has_data) {
                self.finish(
                    plane,
                    *role,
                    object["metadata"]["name"].as_str().unwrap(),
                    owner["name"].as_str().unwrap(),
                );
            }
        }
    }

    fn finish(&self, plane: &TestPlane, role: Role, name: &str, owner: &str) {
        let patch = |flags: &str, patch: Value| {
            let command = format!("patch {} {name} --type merge {flags} -p", self.kind(role));
            plane.kubectl(&command).arg(patch.to_string()).ok();
        };
        let secret = |name: &str, value: &str| {
            let metadata = json!({ "name": name, "labels": { "cluster.x-k8s.io/cluster-name": owner } });
            plane.apply(&json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": { "value": value } }).to_string());
        };
        let (older, newer) = match role {
            Role::Cluster => {
                patch("", json!({ "spec": { "controlPlaneEndpoint": { "host": HOST, "port": 1 } } }));
                (
                    json!({ "ready": true, "failureDomains": { "east": { "controlPlane": true } } }),
                    json!({ "initialization": { "provisioned": true }, "failureDomains": [{ "name": "east", "controlPlane": true }] }),
                )
            }
            Role::Machine => {
                patch("", json!({ "spec": { "providerID": format!("stand-in://{name}") } }));
                register_node(plane, name);
                let addresses = json!([{ "type": "Hostname", "address": name }]);
                (
                    json!({ "ready": true, "addresses": addresses }),
                    json!({ "initialization": { "provisioned": true }, "addresses": addresses }),
                )
            }
            Role::Bootstrap => {
                secret(name, "data");
                (
                    json!({ "ready": true, "dataSecretName": name }),
                    json!({ "initialization": { "dataSecretCreated": true }, "dataSecretName": name }),
                )
            }
            Role::ControlPlane => {
                // The management cluster's API server serves as the workload cluster's too.
                secret(&format!("{owner}-kubeconfig"), &plane.kubectl("config view --raw --flatten").ok());
                (
                    json!({ "initialized": true, "ready": true, "externalManagedControlPlane": true }),
                    json!({ "initialization": { "controlPlaneInitialized": true }, "externalManagedControlPlane": true }),
                )
            }
        };
        patch(
            "--subresource status",
            json!({ "status": if self.contract == "v1beta1" { older } else { newer } }),
        );
    }
}

fn register_node(plane: &TestPlane, name: &str) {
    let states =
        [("Ready", "True"), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")];
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": { "name": name },
        "spec": { "providerID": format!("stand-in://{name}") },
        "status": { "conditions": states.map(|(type_, status)| json!({ "type": type_, "status": status })) },
    });
    plane.kubectl("create -f -").stdin(&node.to_string()).ok();
}
