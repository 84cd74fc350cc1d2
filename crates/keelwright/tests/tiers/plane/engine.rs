//! The engine's promises, where they depend on a real API server and garbage collector.

use keelwright_harness::fleet::items;
use keelwright_harness::{TestPlane, kill, wait_for, wait_for_value};
use serde_json::{Value, json};

const EXAMPLE: &str = include_str!("../../../../../examples/in-memory.yaml");
const WORKERS: &str = "machinedeployment in-memory-workers";
/// Owners before their children.
const KINDS: [&str; 10] = [
    "clusters",
    "devclusters",
    "devmachinetemplates",
    "kubeadmconfigtemplates",
    "kubeadmcontrolplanes",
    "machinedeployments",
    "machinesets",
    "machines",
    "devmachines",
    "kubeadmconfigs",
];

fn small_cluster() -> String {
    EXAMPLE.replace("replicas: 3", "replicas: 1")
}

fn names(plane: &TestPlane, kinds: &str) -> String {
    plane.kubectl(&format!("get {kinds} -o name")).ok()
}

fn waiting(plane: &TestPlane, object: &str) -> String {
    plane
        .kubectl(&format!("get {object} -o jsonpath={{.status.conditions[?(@.type==\"Waiting\")].message}}"))
        .ok()
}

fn wait_until_settled(plane: &TestPlane) {
    wait_for("the cluster to settle", || {
        plane.keelwright("describe cluster in-memory -o json").json()["settled"] == true
    });
}

fn create(plane: &TestPlane, objects: &[Value]) {
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
    plane.kubectl("create -f -").stdin(&list.to_string()).ok();
}

/// Returns once the collector has seen all that was created before.
fn wait_for_the_collector(plane: &TestPlane) {
    let owner =
        json!({ "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": "gone", "uid": "gone" });
    create(
        plane,
        &[
            json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "garbage", "ownerReferences": [owner] } }),
        ],
    );
    wait_for("the garbage to go", || !names(plane, "secrets").contains("garbage"));
}

#[test]
#[ignore = "slow"]
fn a_restore_with_stale_owners_and_no_status_outlives_the_collector_and_replaces_nothing() {
    let source = TestPlane::new();
    source.keelwright("up -f -").stdin(&small_cluster()).ok();
    let everything = format!("{},secrets", KINDS.join(","));
    let (before, keys) = (names(&source, &everything), source.get("secret in-memory-ca")["data"].take());
    let mut backup = items(&source, &everything);
    drop(source);
    for object in &mut backup {
        object.as_object_mut().unwrap().remove("status");
        object["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|field, _| !["uid", "resourceVersion"].contains(&field.as_str()));
    }
    backup.reverse();
    let is_worker = |object: &Value| {
        object["kind"] == "Machine" && object["metadata"]["name"].to_string().contains("workers")
    };
    let (late, early): (Vec<_>, Vec<_>) = backup.into_iter().partition(is_worker);

    let target = TestPlane::start();
    create(&target, &early);
    wait_for_the_collector(&target);
    let set = names(&target, "machinesets");
    wait_for("the set to miss its Machine", || waiting(&target, set.trim()).contains("0 of its 1 Machines"));
    create(&target, &late);
    wait_until_settled(&target);

    assert_eq!(
        (names(&target, &everything), target.get("secret in-memory-ca")["data"].take()),
        (before, keys)
    );
    assert!(!target.writes().keys().any(|write| write.starts_with("DELETE") && write.contains("machine")));
    wait_for("every owner reference to be back", || {
        !target.get(&everything).to_string().contains("set-aside-owners")
    });
    target.keelwright("delete cluster in-memory --yes").ok();
    wait_for("everything to go with the cluster", || names(&target, &everything).is_empty());
}

#[test]
#[ignore = "slow"]
fn a_field_that_another_writer_keeps_undoing_is_named_with_that_writer() {
    let plane = TestPlane::new();
    plane.keelwright("up -f -").stdin(&small_cluster()).ok();
    let labelled = json!({ "spec": { "template": { "metadata": { "labels": { "tier": "gold" } } } } });
    plane.kubectl(&format!("patch {WORKERS} --type merge -p {labelled}")).ok();
    let machine = wait_for_value("the label to reach the Machine", || {
        Some(names(&plane, "machines -l tier=gold")).filter(|name| !name.is_empty())
    });

    let set = names(&plane, "machinesets");
    let report = wait_for_value("the loop to be reported", || {
        plane.kubectl(&format!("label {machine} tier=lead --overwrite --field-manager meddler")).ok();
        Some(waiting(&plane, set.trim())).filter(|message| message.contains("meddler"))
    });
    assert!(report.contains("metadata.labels.tier of Machine"), "{report}");
    wait_for("the slowed retry", || names(&plane, "machines -l tier=gold") == machine);
}

#[test]
#[ignore = "long"]
fn a_second_replica_takes_over_from_a_killed_leader() {
    let plane = TestPlane::new();
    plane.keelwright("plane start --no-controllers").ok();
    let first = plane.controllers("first", "");
    plane.apply(&small_cluster());
    wait_until_settled(&plane);
    let leaders = || plane.kubectl("get leases -n keelwright-system -o jsonpath={..holderIdentity}").ok();
    assert!(leaders().split(' ').all(|leader| leader == "first"));

    let _second = plane.controllers("second", "");
    let machines = names(&plane, "machines");
    kill(first.pid());
    plane.kubectl(&format!("scale --replicas 2 {WORKERS}")).ok();
    plane
        .kubectl(&format!("wait {WORKERS} --for jsonpath={{.status.availableReplicas}}=2 --timeout 3m"))
        .ok();
    let now = names(&plane, "machines");
    assert!(now.lines().count() == 3 && machines.lines().all(|machine| now.contains(machine)), "{now}");
}
