//! Samples for the tables.

mod pools;
mod rendering;
mod steps;
mod upgrades;

use std::sync::Arc;

use keelwright_api::cluster::{Cluster, ClusterClass};
use keelwright_contract::provider::Contract;
use keelwright_object::{Object, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::resolved_class::{CompiledClass, ResolvedClass};

fn patched<T: DeserializeOwned>(mut base: Value, patch: Value) -> T {
    json_patch::merge(&mut base, &patch);
    serde_json::from_value(base).unwrap()
}

fn object(kind: &str, json: Value) -> Object {
    Object::from_json(Resource::named("g.io/v1", kind), json).unwrap()
}

/// The Cluster `c`, with this patch to its topology.
fn cluster(topology: Value) -> Cluster {
    let base = json!({
        "classRef": { "name": "k", "namespace": "classes" },
        "version": "v1.34.3",
        "workers": { "machineDeployments": [{ "name": "a", "class": "small" }] },
    });
    let metadata = json!({ "name": "c", "namespace": "ns", "uid": "uid" });
    patched(
        json!({ "metadata": metadata, "spec": { "topology": base } }),
        json!({ "spec": { "topology": topology } }),
    )
}

/// A class with these patches to its spec and to its one worker class. Every template has `inner`.
fn resolved(spec: Value, workers: Value, inner: Value) -> ResolvedClass {
    let template =
        |kind: &str| json!({ "templateRef": { "apiVersion": "g.io/v1", "kind": kind, "name": "t" } });
    let small = json!({ "class": "small", "bootstrap": template("BootTemplate"), "infrastructure": template("VmTemplate") });
    let control_plane: Value =
        patched(template("BrainTemplate"), json!({ "machineInfrastructure": template("VmTemplate") }));
    let base = json!({
        "infrastructure": template("NetTemplate"),
        "controlPlane": control_plane,
        "workers": { "machineDeployments": [patched::<Value>(small, workers)] },
    });
    let class = ClusterClass::new("k", patched(base, spec));
    let annotations = json!({ "note": "kept", "kubectl.kubernetes.io/last-applied-configuration": "{}" });
    let metadata = json!({ "name": "t", "namespace": "classes", "uid": "t", "annotations": annotations });
    let templates = class.spec.template_refs().into_iter().map(|(_, reference)| {
        (
            reference.clone(),
            object(&reference.kind, json!({ "metadata": metadata, "spec": { "template": inner } })),
        )
    });
    ResolvedClass {
        templates: templates.collect(),
        compiled: Arc::new(CompiledClass::new(class).unwrap()),
        contract: Contract::V1Beta2,
    }
}
