use serde_json::{Value, json};

use super::*;
use crate::{annotations, labels};

/// A merge patch that sets one dotted path. Null removes the field.
fn set(path: &str, value: Value) -> Value {
    path.rsplit('.').fold(value, |inner, name| json!({ name: inner }))
}

fn patched(object: &Value, patch: &Value) -> Value {
    let mut object = object.clone();
    json_patch::merge(&mut object, patch);
    object
}

/// The smallest valid object of a kind.
fn sample(kind: &str) -> Value {
    let reference = json!({ "apiGroup": "example.test", "kind": "Thing", "name": "a" });
    let bootstrap = json!({ "configRef": reference });
    let machine = json!({ "clusterName": "c", "bootstrap": bootstrap, "infrastructureRef": reference });
    let spec = match kind {
        "Cluster" => json!({ "controlPlaneRef": reference, "infrastructureRef": reference }),
        "Machine" => machine,
        "MachineSet" | "MachineDeployment" | "MachinePool" => {
            json!({ "clusterName": "c", "template": { "spec": machine } })
        }
        "MachineHealthCheck" => json!({ "clusterName": "c", "selector": { "matchLabels": { "a": "b" } } }),
        "MachineDrainRule" => json!({ "drain": { "behavior": "Skip" } }),
        "ClusterResourceSet" => {
            json!({ "clusterSelector": { "matchLabels": { "a": "b" } }, "resources": [{ "kind": "Secret", "name": "a" }] })
        }
        "ClusterClass" => {
            let template = json!({ "apiVersion": "example.test/v1", "kind": "ThingTemplate", "name": "a" });
            json!({ "infrastructure": { "templateRef": template }, "controlPlane": { "templateRef": template } })
        }
        "DevMachinePoolTemplate" | "HostClusterTemplate" | "HostMachineTemplate" => {
            json!({ "template": { "spec": {} } })
        }
        "Host" => {
            json!({ "ssh": { "address": "a", "user": "a", "hostKey": "a a" }, "sshKeySecretName": "a" })
        }
        _ if kind.starts_with("OpenStack") => openstack::object(kind)["spec"].take(),
        _ if kind.ends_with("Template") => json!({ "template": {} }),
        "KubeadmControlPlane" => {
            json!({ "version": "v1.33.4", "machineTemplate": { "spec": { "infrastructureRef": reference } } })
        }
        _ => json!({}),
    };
    json!({ "kind": kind, "metadata": { "name": "n", "namespace": "ns" }, "spec": spec })
}

fn rules_for(object: &Value) -> Rules {
    rules().into_iter().find(|rules| object["kind"] == rules.kind).unwrap()
}

/// Runs both hooks as the API server does, and returns what it would store.
fn admit(object: &Value, old: Option<&Value>) -> Result<Value, String> {
    let rules = rules_for(object);
    let operation = if old.is_some() { Operation::Update } else { Operation::Create };
    let request = Request { operation, object: Some(object), old };
    let object = rules.mutate.map_or(Ok(object.clone()), |hook| hook(&request)).map_err(|e| e.to_string())?;
    let request = Request { object: Some(&object), ..request };
    rules.validate.map_or(Ok(Vec::new()), |hook| hook(&request)).map_err(|e| e.to_string())?;
    Ok(object)
}

/// The warnings with which the patched sample is admitted.
fn warnings(kind: &str, patch: &Value) -> Vec<String> {
    let object = create(kind, patch).unwrap();
    rules_for(&object).validate.unwrap()(&Request {
        operation: Operation::Create,
        object: Some(&object),
        old: None,
    })
    .unwrap()
}

fn create(kind: &str, patch: &Value) -> Result<Value, String> {
    admit(&patched(&sample(kind), patch), None)
}

fn update(stored: &Value, patch: &Value) -> Result<Value, String> {
    admit(&patched(stored, patch), Some(stored))
}

#[track_caller]
fn assert_refused(outcome: Result<Value, String>, path: &str, cause: &str) {
    let refusal = outcome.expect_err(path);
    let named = refusal.split("; ").any(|each| each.starts_with(path) && each.contains(cause));
    assert!(named, "wanted {path}: {cause}, got {refusal}");
}

mod defaults;
mod openstack;
mod pools;
mod topology;
mod validation;
