//! `plan` against a real API server.

use std::collections::BTreeSet;

use keelwright_harness::{Run, TestPlane, wait_for};
use serde_json::{Value, json};

const PLAIN: &str = include_str!("../../../../../examples/in-memory.yaml");
const CLASS: &str = include_str!("../../../../../examples/class-in-memory.yaml");

const SECRET: &str =
    "---\n{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {word: hunter2}}\n";
const FILES: &str = "  kubeadmConfigSpec:
    files: [{path: /etc/login, content: hunter2}]
    users: [{name: ada, passwd: hunter2}]
";

fn plan(plane: &TestPlane, flags: &str, manifest: &str) -> Run {
    plane.keelwright(&format!("plan -f - {flags}")).stdin(manifest)
}

fn machines(plane: &TestPlane, selector: &str) -> Vec<String> {
    let names = plane.kubectl(&format!("get machines -o name -l {selector}")).ok();
    names.lines().map(|line| line.rsplit('/').next().unwrap().to_owned()).collect()
}

fn items<'a>(value: &'a Value, field: &str) -> &'a [Value] {
    value[field].as_array().unwrap_or_else(|| panic!("no list {field} in {value:#}"))
}

fn named(plan: &Value) -> BTreeSet<String> {
    let rollouts = items(plan, "clusters").iter().flat_map(|cluster| items(cluster, "rollouts"));
    rollouts
        .flat_map(|rollout| items(rollout, "machines"))
        .map(|one| one["name"].as_str().unwrap().into())
        .collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

/// Any write from here on is the command's own.
fn stop_controllers(plane: &TestPlane) {
    plane.keelwright("plane stop").ok();
    plane.keelwright("plane start --no-controllers").ok();
}

#[test]
fn a_plan_for_a_plain_cluster_names_its_machines_hides_secrets_and_stores_nothing() {
    let plane = TestPlane::start();
    let manifest =
        PLAIN.replacen("replicas: 3", "replicas: 1", 1).replace("replicas: 3", "replicas: 2") + SECRET;
    let fresh = plan(&plane, "", &manifest).ok();
    assert_has(&fresh, &["+ DevCluster in-memory", "MachineDeployment in-memory-workers creates 2 Machines"]);
    assert!(
        fresh.ends_with("1 cluster would change. Machines: 0 replaced, 3 created, 0 deleted.\n"),
        "{fresh}"
    );
    plane.apply(&manifest);
    wait_for("the cluster to be available", || {
        let status = &plane.get("cluster in-memory")["status"];
        status["controlPlane"]["availableReplicas"] == 1 && status["workers"]["availableReplicas"] == 2
    });
    stop_controllers(&plane);
    let writes = plane.writes();
    let (control_plane, workers) = (
        machines(&plane, "cluster.x-k8s.io/control-plane"),
        machines(&plane, "cluster.x-k8s.io/deployment-name"),
    );

    assert_eq!(plan(&plane, "--detailed-exitcode", &manifest).ok(), "Nothing would change.\n");

    let edited = manifest
        .replace("v1.34.3", "v1.35.0")
        .replace("  kubeadmConfigSpec:\n", FILES)
        .replace("word: hunter2", "word: hunter3");
    let (text, errors) = plan(&plane, "--detailed-exitcode", &edited).exits_with(3);
    assert_has(
        &text,
        &[
            "~ Secret default/login\n      ~ data.word: (hidden)",
            "+ spec.kubeadmConfigSpec.files[/etc/login].content: (hidden)",
            r#"~ spec.version: "v1.34.3" → "v1.35.0""#,
            &format!(
                "1. {}  replaced because of spec.kubeadmConfigSpec.files, spec.kubeadmConfigSpec.users, spec.version",
                control_plane[0]
            ),
            &format!(
                "1. {}  replaced because of spec.template.spec.version\n      2. {}",
                workers[0], workers[1]
            ),
        ],
    );
    let json = plan(&plane, "-o json", &edited).json();
    // "aHVudGVy" is how both words begin in base64.
    for output in [text, errors, json.to_string()] {
        assert!(!output.contains("hunter") && !output.contains("aHVudGVy"), "{output}");
    }
    assert_eq!(
        (&json["format"], &json["changes"], &json["summary"]["machinesReplaced"]),
        (&json!(1), &json!(true), &json!(3))
    );
    let first = json!({ "action": "replace", "name": workers[0], "because": ["spec.template.spec.version"] });
    assert_eq!(json["clusters"][0]["rollouts"][1]["machines"][0], first);

    // Workers that would be newer than their control plane are not made, so none is replaced.
    let ahead = manifest.replace("      version: v1.34.3", "      version: v1.35.0");
    let json = plan(&plane, "-o json", &ahead).json();
    assert_eq!((named(&json).len(), &json["summary"]["clustersWaiting"]), (0, &json!(1)));
    assert_has(
        &json["clusters"][0]["waiting"].to_string(),
        &["a kubelet may not be newer than the API server"],
    );

    // kubectl applied this field, so only kubectl would drop it.
    let dropped = manifest.replace(
        "    clusterConfiguration:\n      apiServer:\n        certSANs: [localhost, 127.0.0.1]\n",
        "    format: cloud-config\n",
    );
    assert_eq!(named(&plan(&plane, "-o json", &dropped).json()), control_plane.into_iter().collect());
    assert_eq!(named(&plan(&plane, "-o json --field-manager keelwright-cli", &dropped).json()).len(), 0);

    let leap = manifest.replacen("v1.34.3", "v1.36.0", 1).replace("replicas: 2", "replicas: 1");
    let (text, _) = plan(&plane, "--detailed-exitcode", &leap).exits_with(1);
    assert_has(
        &text,
        &[
            "Refused",
            "KubeadmControlPlane/in-memory-control-plane: spec.version: ",
            "deleted because of spec.replicas",
        ],
    );
    let (text, _) = plan(&plane, "-o json", &manifest.replace("replicas: 2", "replcas: 2")).exits_with(1);
    let refusal = &serde_json::from_str::<Value>(&text).unwrap()["refused"][0];
    assert_eq!(
        (&refusal["object"], &refusal["field"]),
        (&json!("MachineDeployment/in-memory-workers"), &json!("spec.replcas"))
    );

    assert_eq!(plane.writes(), writes);
}

#[test]
#[ignore = "long"]
fn a_class_edit_shows_every_cluster_and_those_whose_variables_it_makes_invalid() {
    let plane = TestPlane::new();
    let small = CLASS.replace("replicas: 3", "replicas: 1");
    let (class, cluster) = small.rsplit_once("---\n").unwrap();
    let cluster_with = |name: &str, variables: &str| {
        format!("---\n{}    variables: {variables}\n", cluster.replace("name: demo", name))
    };
    let fleet = [
        "---\n{apiVersion: v1, kind: Namespace, metadata: {name: far}}\n".to_owned(),
        cluster_with("name: east", "[{name: maxPods, value: 100}]"),
        cluster_with("name: west\n  namespace: far", "[{name: maxPods, value: 100}]")
            .replace("classRef:\n", "classRef:\n      namespace: default\n"),
        cluster_with("name: dense", "[{name: maxPods, value: 240}]"),
    ];
    let everything = class.to_owned() + &fleet.concat();
    plane.keelwright("plane start").ok();
    assert_eq!(plan(&plane, "-o json", &everything).json()["summary"]["machinesCreated"], 6);
    plane.keelwright("up -f -").stdin(&everything).ok();
    stop_controllers(&plane);
    let writes = plane.writes();

    let edit =
        class.replace("maximum: 250", "maximum: 200").replace("format: cloud-config", "ntp: {enabled: true}");
    let failing = |manifest: &str| -> Value {
        serde_json::from_str(&plan(&plane, "-o json", manifest).exits_with(1).0).unwrap()
    };
    let json = failing(&edit);
    assert_eq!(json["blocked"], json!(["default/dense"]));
    let workers =
        machines(&plane, "cluster.x-k8s.io/deployment-name,cluster.x-k8s.io/cluster-name!=dense -A");
    assert_eq!((named(&json), workers.len()), (workers.iter().cloned().collect(), 2));
    let dense = &json["clusters"][0];
    assert_eq!(
        (&dense["name"], &dense["objects"], &dense["rollouts"]),
        (&json!("dense"), &json!([]), &json!([]))
    );
    assert_has(&dense["waiting"].to_string(), &["spec.topology.variables", "200"]);
    let (text, _) = plan(&plane, "", &edit).exits_with(1);
    assert!(text.starts_with("2 of 3 clusters would change, and 1 would be left waiting."), "{text}");
    assert_has(
        &text,
        &[
            "  InvalidVariables: default/dense\n",
            "~ spec.variables[maxPods].schema.openAPIV3Schema.maximum: 250 → 200",
            "Cluster far/west",
            "replaced because of spec.template.spec.bootstrap.configRef",
            "+ spec.template.spec.ntp.enabled: true",
        ],
    );

    // The rendered control plane breaks its schema, which only the server can tell.
    let broken =
        class.replace("enabledIf: \"{{ if .eventTTL }}true{{ end }}\"", "enabledIf: \"true\"").replace(
            "- name: event-ttl\n                    value",
            "- nmae: event-ttl\n                    value",
        );
    let json = failing(&broken);
    assert_eq!((named(&json).len(), &json["summary"]["clustersWaiting"]), (0, &json!(3)), "{json:#}");

    // A Cluster is judged by the class that comes with it, and not by the stored one.
    let roomier =
        class.replace("maximum: 250", "maximum: 300") + &fleet[1].replace("value: 100", "value: 280");
    assert_eq!(plan(&plane, "-o json", &roomier).json()["summary"]["machinesReplaced"], 1);
    // So it gets that class's default, which here is the value that it has.
    let defaulted =
        class.replace("default: 110", "default: 100") + &fleet[1].replace("{name: maxPods, value: 100}", "");
    assert_eq!(plan(&plane, "-o json", &defaulted).json()["summary"]["machinesReplaced"], 0);
    let (text, _) =
        plan(&plane, "", &(edit.clone() + &fleet[1].replace("value: 100", "value: 220"))).exits_with(1);
    assert_has(&text, &["Cluster/east: spec.topology.variables[0].value: "]);
    let (text, _) = plan(
        &plane,
        "",
        &class.replace("- class: general", "- class: renamed").replace("[general]", "[renamed]"),
    )
    .exits_with(1);
    assert_has(&text, &["Refused", "ClusterClass/simulated: ", "general"]);
    assert_eq!(plane.writes(), writes);

    plane.keelwright("plane stop").ok();
    let all = machines_after(&plane, &edit, |machines| workers.iter().all(|old| !machines.contains(old)));
    assert_eq!(all.iter().filter(|name| name.starts_with("dense")).count(), 2);
    let condition = "jsonpath={.status.conditions[?(@.type==\"TopologyReconciled\")].reason}";
    assert_eq!(plane.kubectl("get cluster dense -o").arg(condition).ok(), dense["waiting"][0]["reason"]);
}

/// Starts the controllers, applies a manifest, and waits until the Machines' names pass a test.
fn machines_after(plane: &TestPlane, manifest: &str, test: impl Fn(&[String]) -> bool) -> Vec<String> {
    plane.keelwright("plane start").ok();
    plane.kubectl("apply --server-side --field-manager keelwright-cli -f -").stdin(manifest).ok();
    let all = || machines(plane, "cluster.x-k8s.io/cluster-name -A");
    wait_for("the named Machines to go", || test(&all()));
    all()
}
