//! Classes whose templates only a real API server can convert and default.

mod provider;

use std::collections::BTreeMap;
use std::time::Duration;

use keelwright_harness::{TestPlane, wait_for, wait_for_value};
use serde_json::{Value, json};

use self::provider::{KINDS, NEW, OLD};

const CLUSTER: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: demo, namespace: default}
spec:
  topology:
    classRef: {name: shapes, namespace: classes}
    version: v1.33.4
    workers: {machineDeployments: [{name: main, class: general, replicas: 2}]}
";
const MADE: &str = "nets,brains,vmtemplates,boottemplates,machinedeployments,machinesets,machines";

/// The class, with patches that set these fields of every template at that version.
fn class(version: &str, fields: &[(&str, &str)]) -> String {
    let template = |kind| json!({ "templateRef": { "apiVersion": version, "kind": format!("{kind}Template"), "name": "base" } });
    let patches = fields.iter().map(|(path, value)| {
        json!({ "op": "add", "path": format!("/spec/template/spec/{path}"), "valueFrom": { "template": value } })
    });
    let patches = Vec::from_iter(patches);
    let workers = json!({ "machineDeploymentClass": { "names": ["general"] } });
    let users =
        [json!({ "infrastructureCluster": true }), json!({ "controlPlane": true }), workers.clone(), workers];
    let definitions = KINDS.iter().zip(users).map(|(kind, users)| {
        let selector =
            json!({ "apiVersion": version, "kind": format!("{kind}Template"), "matchResources": users });
        json!({ "selector": selector, "jsonPatches": patches })
    });
    let mut control_plane = template("Brain");
    control_plane["machineInfrastructure"] = template("Vm");
    let class = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "ClusterClass",
        "metadata": { "name": "shapes", "namespace": "classes" },
        "spec": {
            "infrastructure": template("Net"),
            "controlPlane": control_plane,
            "workers": { "machineDeployments": [{ "class": "general", "bootstrap": template("Boot"), "infrastructure": template("Vm") }] },
            "patches": [{ "name": "shape", "definitions": Vec::from_iter(definitions) }],
        },
    });
    class.to_string()
}

/// A plane with the provider, the class and one cluster, whose workers have Machines that never start.
fn plane_with(class: &str) -> TestPlane {
    let plane = TestPlane::start();
    provider::install(&plane);
    plane.kubectl("create namespace classes").ok();
    let templates = KINDS.map(|kind| {
        let metadata = json!({ "name": "base", "namespace": "classes" });
        json!({ "apiVersion": OLD, "kind": format!("{kind}Template"), "metadata": metadata, "spec": { "template": { "spec": { "size": 1 } } } })
    });
    plane.apply(&json!({ "apiVersion": "v1", "kind": "List", "items": templates }).to_string());
    plane.apply(class);
    plane.apply(CLUSTER);
    report_version(&plane, "v1.33.4");
    wait_for("the workers' Machines", || names(&plane, "machines").len() == 2);
    plane
}

/// Plays the control plane's provider.
fn report_version(plane: &TestPlane, version: &str) {
    wait_for("the control plane to be given its version", || {
        plane.get("brains")["items"][0]["spec"]["version"] == version
    });
    let status = json!({ "status": { "version": version } });
    plane
        .kubectl(&format!(
            "patch {} --subresource status --type merge -p {status}",
            names(plane, "brains")[0]
        ))
        .ok();
}

fn names(plane: &TestPlane, kinds: &str) -> Vec<String> {
    plane.kubectl(&format!("get {kinds} -o name")).ok().lines().map(str::to_owned).collect()
}

/// By UID.
fn generations(plane: &TestPlane) -> BTreeMap<String, String> {
    let items = plane.get(MADE)["items"].take();
    let describe = |item: &Value| {
        let metadata = &item["metadata"];
        (
            metadata["uid"].to_string(),
            format!("{} {} {}", item["kind"], metadata["name"], metadata["generation"]),
        )
    };
    items.as_array().unwrap().iter().map(describe).collect()
}

fn condition(plane: &TestPlane, object: &str, type_: &str) -> Value {
    let conditions = plane.get(object)["status"]["conditions"].take();
    conditions
        .as_array()
        .into_iter()
        .flatten()
        .find(|each| each["type"] == type_)
        .cloned()
        .unwrap_or_default()
}

fn reconciled(plane: &TestPlane) -> Value {
    condition(plane, "cluster demo", "TopologyReconciled")
}

fn writes_at_rest(plane: &TestPlane, reason: &str) -> BTreeMap<String, u64> {
    plane.writes_at_rest(|| reconciled(plane)["reason"] == reason)
}

#[test]
#[ignore = "slow"]
fn a_class_at_an_older_version_goes_quiet_and_updating_that_version_replaces_no_machine() {
    const CPUS: &str = r#"{{ if eq .builtin.cluster.topology.version "v1.33.4" }}2{{ else }}4{{ end }}"#;
    // The provider gives `1m` back as `60s`.
    let plane = plane_with(&class(OLD, &[("size", CPUS), ("wait", "1m")]));
    let (writes, before) = (writes_at_rest(&plane, "ReconcileSucceeded"), generations(&plane));
    let spec = plane.get("nets")["items"][0]["spec"].take();
    assert_eq!(spec, json!({ "resources": { "cpus": 2, "disk": 10 }, "waitSeconds": 60 }));
    assert_eq!(condition(&plane, "clusterclass shapes -n classes", "RefVersionsUpToDate")["status"], "False");

    plane.crash("controllers");
    std::thread::sleep(Duration::from_mins(1));
    assert_eq!((plane.writes(), generations(&plane)), (writes, before.clone()));

    // This patch leaves out the default of `disk`, so only a dry run can tell that the templates mean what they meant.
    let records =
        || plane.kubectl("get vmtemplates -o jsonpath={..annotations.keelwright\\.io/applied}").ok();
    let old_records = records();
    plane.apply(&class(NEW, &[("resources", &format!("cpus: {CPUS}")), ("waitSeconds", "60")]));
    wait_for("the new version to be applied", || records() != old_records);
    writes_at_rest(&plane, "ReconcileSucceeded");
    assert_eq!(generations(&plane), before);

    // The provider refuses every dry run of an update to a VmTemplate, and the upgrade needs another.
    let upgrade = json!({ "spec": { "topology": { "version": "v1.34.3" } } });
    plane.kubectl(&format!("patch cluster demo --type merge -p {upgrade}")).ok();
    report_version(&plane, "v1.34.3");
    let template = wait_for_value("the workers to be upgraded", || {
        let spec = plane.get("machinedeployments")["items"][0]["spec"]["template"]["spec"].take();
        (spec["version"] == "v1.34.3").then(|| spec["infrastructureRef"]["name"].as_str().unwrap().to_owned())
    });
    assert_eq!(
        plane.get(&format!("vmtemplate {template}"))["spec"]["template"]["spec"]["resources"]["cpus"],
        4
    );

    plane.keelwright("delete cluster demo --yes").ok();
    wait_for("everything to go with the cluster", || names(&plane, MADE).is_empty());
}

#[test]
#[ignore = "slow"]
fn a_field_that_the_class_drops_goes_from_an_object_that_was_restored_without_its_managed_fields() {
    let plane = plane_with(&class(NEW, &[("waitSeconds", "60")]));
    writes_at_rest(&plane, "ReconcileSucceeded");
    let (before, net) = (generations(&plane), names(&plane, "nets").remove(0));
    let fields = json!({ "f:spec": { "f:waitSeconds": {} } });
    let restorer = json!({ "manager": "velero", "operation": "Update", "apiVersion": NEW, "fieldsType": "FieldsV1", "fieldsV1": fields });
    let patch = json!({ "metadata": { "managedFields": [restorer] } });
    for object in names(&plane, "nets,brains,vmtemplates,boottemplates,machinedeployments") {
        plane.kubectl(&format!("patch {object} --type merge -p {patch}")).ok();
    }
    writes_at_rest(&plane, "ReconcileSucceeded");
    assert_eq!(generations(&plane), before);

    plane.apply(&class(NEW, &[("resources", "cpus: 2")]));
    let spec = wait_for_value("the new class to be applied", || {
        Some(plane.get(&net)["spec"].take()).filter(|spec| spec["resources"]["cpus"] == 2)
    });
    assert_eq!(spec.get("waitSeconds"), None, "{spec}");
}

#[test]
#[ignore = "slow"]
fn a_field_that_conversion_loses_or_another_writer_undoes_is_named_and_replaces_no_machine() {
    let plane = plane_with(&class(OLD, &[("legacy", "lost")]));
    let report =
        |text: &str| reconciled(&plane)["message"].as_str().is_some_and(|message| message.contains(text));
    wait_for("the lost fields to be named", || {
        report("spec.legacy of Net default/demo-") && report("spec.template.spec.legacy of VmTemplate")
    });
    assert!(report("a webhook or conversion seems to undo it"), "{}", reconciled(&plane));
    let (writes, before) = (writes_at_rest(&plane, "WriteLoop"), generations(&plane));
    std::thread::sleep(Duration::from_mins(1));
    assert_eq!((plane.writes(), generations(&plane)), (writes, before));

    let (machines, net) = (names(&plane, "machines"), names(&plane, "nets").remove(0));
    plane.apply(&class(OLD, &[("size", "1")]));
    wait_for("the report to end with its cause", || reconciled(&plane)["status"] == "True");
    let meddle = format!(
        "patch {net} --type merge --field-manager meddler -p {}",
        json!({ "spec": { "resources": { "cpus": 8 } } })
    );
    wait_for("the other writer to be named", || {
        plane.kubectl(&meddle).ok();
        report("spec.size of Net") && report("\"meddler\"")
    });
    assert_eq!(names(&plane, "machines"), machines);
    assert_eq!(names(&plane, "machinesets").len(), 1);
}
