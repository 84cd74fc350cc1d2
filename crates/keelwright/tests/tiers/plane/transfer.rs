//! `move`, `backup` and `restore` between real planes, with all controllers and webhooks running on both.

mod backup;
mod clusterctl;

use std::collections::BTreeMap;

use keelwright_harness::fleet::{available, condition, is_at_work, items, manifest, move_to};
use keelwright_harness::{TestPlane, wait_for};
use serde_json::{Value, json};

const POOLS: &str = include_str!("../../../../../examples/address-pool.yaml");
const CLASS: &str = include_str!("../../../../../examples/class-in-memory.yaml");
const ADDRESSES: &str = "ipaddresses.ipam.cluster.x-k8s.io,ipaddresses.ipam.metal3.io";

const CLAIMS: &str = "
apiVersion: ipam.cluster.x-k8s.io/v1alpha2
kind: GlobalInClusterIPPool
metadata: {name: global}
spec: {addresses: [203.0.113.10-203.0.113.19], prefix: 24}
---
apiVersion: ipam.cluster.x-k8s.io/v1beta2
kind: IPAddressClaim
metadata: {name: east-global}
spec: {clusterName: east, poolRef: {apiGroup: ipam.cluster.x-k8s.io, kind: GlobalInClusterIPPool, name: global}}
---
apiVersion: ipam.metal3.io/v1alpha1
kind: IPClaim
metadata: {name: east-host, labels: {cluster.x-k8s.io/cluster-name: east}}
spec: {pool: {name: provisioning}}
";

/// Another provider's object, which needs a Secret, and a Secret that only looks related.
const WIDGET: &str = "
apiVersion: example.test/v1
kind: Widget
metadata: {name: gear, labels: {cluster.x-k8s.io/cluster-name: east}, finalizers: [example.test/tear-down]}
spec: {teeth: 12, secretRef: {name: oil}}
status: {turns: 7}
---
apiVersion: v1
kind: Secret
metadata: {name: oil}
stringData: {grade: light}
---
apiVersion: v1
kind: Secret
metadata: {name: east-notes}
";

/// With `keeps_fields` false, the API server silently drops all of a Widget's spec.
fn widget_crd(version: &str, keeps_fields: bool) -> String {
    let any = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let spec = if keeps_fields { any.clone() } else { json!({ "type": "object" }) };
    let schema =
        json!({ "openAPIV3Schema": { "type": "object", "properties": { "spec": spec, "status": any } } });
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": "widgets.example.test", "labels": { "clusterctl.cluster.x-k8s.io": "" } },
        "spec": {
            "group": "example.test",
            "scope": "Namespaced",
            "names": { "kind": "Widget", "plural": "widgets" },
            "versions": [{ "name": version, "served": true, "storage": true, "schema": schema }],
        },
    });
    crd.to_string()
}

fn install_widgets(plane: &TestPlane, version: &str, keeps_fields: bool) {
    plane.apply(&widget_crd(version, keeps_fields));
    plane.kubectl("wait --for condition=Established --timeout 3m crd/widgets.example.test").ok();
}

/// The cluster `east` with one worker, and four addresses from three pools.
fn plane_with_a_cluster() -> TestPlane {
    let plane = TestPlane::new();
    plane.keelwright("up -f -").stdin(&[&manifest("east", 1), POOLS, CLAIMS].join("---\n")).ok();
    wait_for("the claims to be served", || addresses(&plane).len() == 4);
    plane
}

fn by_name(plane: &TestPlane, kinds: &str, pointer: &str) -> BTreeMap<String, Value> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let entry = |item: Value| {
        (
            format!("{} {}", text(&item["kind"]), text(&item["metadata"]["name"])),
            item.pointer(pointer).cloned().unwrap_or_default(),
        )
    };
    items(plane, kinds).into_iter().map(entry).collect()
}

fn addresses(plane: &TestPlane) -> BTreeMap<String, Value> {
    by_name(plane, ADDRESSES, "/spec/address")
}

/// What must be the same wherever the objects are: machines, addresses and key pairs.
fn holdings(plane: &TestPlane) -> [BTreeMap<String, Value>; 3] {
    let secrets = by_name(plane, "secret east-ca east-etcd east-sa east-proxy", "/data");
    [by_name(plane, "machines", "/spec/providerID"), addresses(plane), secrets]
}

/// Waits until the plane manages `east`, and shows that it does by adding a worker and an address.
fn takes_over(plane: &TestPlane, before: &[BTreeMap<String, Value>; 3]) {
    wait_for("the cluster to be available", || available(plane) == 1 && is_at_work(plane));
    assert!(holdings(plane) == *before, "machines, addresses or keys have changed");
    plane.kubectl("scale machinedeployment/east-workers --replicas 2").ok();
    plane.apply(&CLAIMS.split("---").nth(1).unwrap().replace("east-global", "later"));
    wait_for("a new worker and a new address", || {
        plane.get("machinedeployment east-workers")["status"]["availableReplicas"] == 2
            && addresses(plane).len() == 5
    });
    assert_eq!(addresses(plane)["IPAddress later"], "203.0.113.11");
    assert_eq!(items(plane, "machines").len(), 3);
}

fn refuses_to_be_unpaused(plane: &TestPlane, why: &str) {
    plane
        .kubectl(r#"patch cluster east --type merge -p {"spec":{"paused":false}}"#)
        .fails_with(&["must stay", why]);
    plane.kubectl("annotate inclusterippool nodes cluster.x-k8s.io/paused-").fails_with(&["must stay", why]);
    plane.kubectl("delete cluster east --wait=false").fails_with(&["must stay", why]);
}

fn is_untouched(plane: &TestPlane) -> bool {
    plane.get("cluster east")["spec"].get("paused").is_none()
        && !plane.kubectl("get configmap -n kube-system keelwright-transfer").succeeds()
}

#[test]
fn a_cluster_with_addresses_from_both_kinds_of_pool_moves_after_every_kind_of_setback() {
    let (source, target) = (plane_with_a_cluster(), TestPlane::start());
    install_widgets(&source, "v1", true);
    source.apply(WIDGET);
    let before = holdings(&source);
    let generation = source.get("cluster east")["metadata"]["generation"].clone();

    // What a check can find is found before anything is paused.
    move_to(&source, &source, "").fails_with(&["the same cluster"]);
    move_to(&source, &target, "--cluster west").fails_with(&["no Cluster default/west"]);
    move_to(&source, &target, "--cluster east")
        .fails_with(&["IPPool default/provisioning also serves IPClaim"]);
    move_to(&source, &target, "").fails_with(&["no CRD for Widget.example.test"]);
    install_widgets(&target, "v2", true);
    move_to(&source, &target, "--dry-run").fails_with(&["does not serve Widget at example.test/v1"]);
    target.kubectl("delete crd widgets.example.test").ok();
    install_widgets(&target, "v1", false);
    let dry_run = move_to(&source, &target, "--dry-run").ok();
    assert!(dry_run.contains("Would move") && dry_run.contains("Secret default/east-notes: "), "{dry_run}");
    assert_eq!(source.get("cluster east")["metadata"]["generation"], generation);
    assert!(is_untouched(&source));

    // A provider holds the move up, and then the target loses a field.
    source.kubectl("annotate widget gear clusterctl.cluster.x-k8s.io/block-move=").ok();
    move_to(&source, &target, "--timeout 1s")
        .fails_with(&["Widget default/gear has the annotation", "--abort"]);
    assert_eq!(items(&target, "cluster-api").len(), 0);
    source.kubectl("annotate widget gear clusterctl.cluster.x-k8s.io/block-move-").ok();
    move_to(&source, &target, "").fails_with(&["Widget default/gear differs at .spec."]);
    refuses_to_be_unpaused(&source, "out of this management cluster");
    refuses_to_be_unpaused(&target, "into this management cluster");
    source.keelwright("backup --to").arg(source.scratch("half")).fails_with(&["is unfinished"]);

    assert_eq!(move_to(&source, &target, "--abort -o json").json()["outcome"], "aborted");
    assert!(is_untouched(&source) && items(&target, "cluster-api,secrets,widgets").is_empty());
    wait_for("the source to resume", || available(&source) == 1 && is_at_work(&source));

    install_widgets(&target, "v1", true);
    let report = move_to(&source, &target, "-o json").json();
    assert_eq!(report["leftBehind"][0]["name"], "east-notes");
    let left = by_name(&source, "cluster-api,secrets,widgets", "/kind");
    assert_eq!(Vec::from_iter(left.keys()), ["Secret east-notes"]);
    wait_for("the source's ledger to be swept", || items(&source, "addressreservations").is_empty());
    assert_eq!(move_to(&source, &target, "").ok().trim(), "Nothing to do");
    assert_eq!(move_to(&source, &target, "--cluster east").ok().trim(), "Nothing to do");

    let widget = target.get("widget gear");
    assert_eq!(
        (&widget["status"]["turns"], &widget["metadata"]["finalizers"][0]),
        (&json!(7), &json!("example.test/tear-down"))
    );
    assert!(is_untouched(&target) && target.kubectl("get secret oil").succeeds());
    // Only the manager of a field can remove it by leaving it out.
    let lacking =
        manifest("east", 1).replace("  clusterNetwork:\n    pods:\n      cidrBlocks: [10.244.0.0/16]\n", "");
    let cluster = lacking.split("---\n").next().unwrap();
    let apply = "apply --server-side --field-manager keelwright-cli --dry-run=server -o json -f -";
    assert_eq!(target.kubectl(apply).stdin(cluster).json()["spec"].get("clusterNetwork"), None);
    takes_over(&target, &before);
}

#[test]
#[ignore = "long"]
fn one_cluster_of_a_class_moves_with_its_field_ownership_and_the_class_stays() {
    let (source, target) = (TestPlane::new(), TestPlane::start());
    let labelled = "class: general\n          metadata: {labels: {tier: web}}\n          replicas: 1";
    let manifest = CLASS
        .replace("replicas: 3", "replicas: 1")
        .replace("class: general\n          replicas: 1", labelled);
    source.keelwright("up -f -").stdin(&manifest).ok();
    let specs = |plane| by_name(plane, "machines,devmachinetemplates,kubeadmconfigtemplates", "/spec");
    let before = specs(&source);

    let report = move_to(&source, &target, "--cluster demo -o json").json();
    assert!(report["copied"].as_array().unwrap().iter().any(|object| object["kind"] == "ClusterClass"));
    assert_eq!((items(&source, "clusterclasses").len(), items(&source, "clusters,machines").len()), (1, 0));
    wait_for("the cluster to be in line with its class", || {
        let is_reconciled = condition(&target.get("cluster demo"), "TopologyReconciled") == Some("True");
        is_reconciled && available(&target) == 1 && is_at_work(&target)
    });
    assert_eq!(specs(&target), before);

    let tier = || items(&target, "machinedeployments")[0]["metadata"]["labels"]["tier"].clone();
    assert_eq!(tier(), "web");
    let unlabel = r#"[{"op":"remove","path":"/spec/topology/workers/machineDeployments/0/metadata"}]"#;
    target.kubectl("patch cluster demo --type json -p").arg(unlabel).ok();
    wait_for("the topology to take its label back", || tier().is_null());
}
