//! Objects that cannot be read harm only themselves.

use keelwright_harness::fleet::manifest;
use keelwright_harness::{TestPlane, free_address, wait_for};
use serde_json::{Value, json};

const CORE: &str = "cluster.x-k8s.io/v1beta2";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

fn waiting(plane: &TestPlane, object: &str) -> String {
    let path = r#"{.status.conditions[?(@.type=="Waiting")].message}"#;
    plane.kubectl(&format!("get {object} -o jsonpath={path}")).ok()
}

/// Workers of the Cluster `east`, with no Machines.
fn deployment(name: &str, template_kind: &str) -> Value {
    let template = json!({ "apiGroup": INFRASTRUCTURE, "kind": template_kind, "name": "any" });
    let machine = json!({ "clusterName": "east", "bootstrap": { "dataSecretName": "any" }, "infrastructureRef": template });
    let spec =
        json!({ "clusterName": "east", "replicas": 0, "selector": {}, "template": { "spec": machine } });
    json!({ "apiVersion": CORE, "kind": "MachineDeployment", "metadata": { "name": name }, "spec": spec })
}

#[test]
#[ignore = "slow"]
fn an_object_that_cannot_be_read_holds_up_no_other_and_no_deletion() {
    let plane = TestPlane::new();
    plane.keelwright("up -f -").stdin(&manifest("east", 0)).ok();
    an_object_nested_too_deeply(&plane);
    a_time_that_our_types_cannot_hold(&plane);
    a_template_whose_provider_is_down(&plane);
}

fn a_time_that_our_types_cannot_hold(plane: &TestPlane) {
    plane.apply(&deployment("late", "DevMachineTemplate").to_string());
    wait_for("its first pass", || !waiting(plane, "machinedeployment late").is_empty());
    let never = json!({ "spec": { "rollout": { "after": "9999-12-31T23:59:59Z" } } });
    // Admission would refuse it, but does not see what was stored before it ran.
    plane.kubectl("delete validatingwebhookconfigurations --all").ok();
    plane.kubectl(&format!("patch machinedeployment late --type merge -p {never}")).ok();
    wait_for("the field to be named", || {
        waiting(plane, "machinedeployment late").contains("spec.rollout.after")
    });
    plane.kubectl("delete machinedeployment late --timeout 1m").ok();
}

fn an_object_nested_too_deeply(plane: &TestPlane) {
    let nested = format!("{}{}", "[".repeat(300), "]".repeat(300));
    let variables = json!([{ "name": "deep", "value": "NESTED" }]);
    let topology = json!({ "classRef": { "name": "absent" }, "version": "v1.33.4", "variables": variables });
    let metadata = json!({ "namespace": "other", "name": "deep" });
    let cluster = json!({ "apiVersion": CORE, "kind": "Cluster", "metadata": metadata, "spec": { "topology": topology } });
    plane.kubectl("create namespace other").ok();
    plane.kubectl("create -f -").stdin(&cluster.to_string().replace(r#""NESTED""#, &nested)).ok();
    plane.crash("controllers");
    plane.kubectl("scale machinedeployment east-workers --replicas 1").ok();
    plane
        .kubectl(
            "wait machinedeployment east-workers --for jsonpath={.status.availableReplicas}=1 --timeout 2m",
        )
        .ok();

    let value = "-o jsonpath={.spec.topology.variables[0].value}";
    assert_eq!(
        plane.kubectl(&format!("get clusters.v1beta1.cluster.x-k8s.io -n other deep {value}")).ok(),
        nested
    );
    let backup = plane.scratch("backup");
    plane.keelwright("backup --to").arg(&backup).ok();
    let findings = plane.keelwright("doctor --watch 0s").output().stdout;
    assert!(!String::from_utf8_lossy(&findings).contains("recursion"));
    plane.kubectl("delete cluster -n other deep --timeout 1m").ok();
}

fn a_template_whose_provider_is_down(plane: &TestPlane) {
    let schema =
        json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let versions = ["v1", "v2"]
        .map(|name| json!({ "name": name, "served": true, "storage": name == "v1", "schema": schema }));
    let nobody = json!({ "clientConfig": { "url": format!("https://{}/", free_address()) }, "conversionReviewVersions": ["v1"] });
    let name = format!("foomachinetemplates.{INFRASTRUCTURE}");
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": name, "labels": { CORE: "v2" } },
        "spec": {
            "group": INFRASTRUCTURE,
            "scope": "Namespaced",
            "names": { "plural": "foomachinetemplates", "kind": "FooMachineTemplate" },
            "versions": versions,
            "conversion": { "strategy": "Webhook", "webhook": nobody },
        },
    });
    plane.apply(&crd.to_string());
    let template = json!({ "apiVersion": format!("{INFRASTRUCTURE}/v1"), "kind": "FooMachineTemplate", "metadata": { "name": "any" } });
    wait_for("the CRD to be served", || plane.kubectl("create -f -").stdin(&template.to_string()).succeeds());
    let mut stuck = deployment("stuck", "FooMachineTemplate");
    stuck["metadata"]["finalizers"] = json!(["cluster.x-k8s.io/machinedeployment"]);
    plane.apply(&stuck.to_string());
    wait_for("the provider to be missed", || {
        waiting(plane, "machinedeployment stuck").contains("cannot list foomachinetemplates")
    });
    plane.kubectl("delete machinedeployment stuck --timeout 1m").ok();
}
