//! ClusterResourceSets, with a second plane as the workload cluster.

use keelwright_harness::{TestPlane, wait_for};
use serde_json::json;

const EXAMPLE: &str = include_str!("../../../../../examples/resource-set.yaml");

/// An object comes before its CRD, whose plural is irregular. The last kind is never served.
const GADGETS: &str = "
{apiVersion: example.test/v1, kind: Gadget, metadata: {name: one}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgetry.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Gadget, plural: gadgetry}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
{apiVersion: example.test/v1, kind: Gizmo, metadata: {name: two}}
";

const CLUSTER: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: NAME, labels: {monitoring: MONITORING}}
spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevCluster, name: NAME}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevCluster
metadata: {name: NAME}
spec: {backend: {inMemory: {}}}
";

const ONCE: &str = "
apiVersion: addons.cluster.x-k8s.io/v1beta1
kind: ClusterResourceSet
metadata: {name: once}
spec: {clusterSelector: {matchLabels: {monitoring: enabled}}, resources: [{kind: Secret, name: gadgets}]}
";

fn store_gadgets(plane: &TestPlane, manifests: &str) {
    let (metadata, type_) = (json!({ "name": "gadgets" }), "addons.cluster.x-k8s.io/resource-set");
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": type_, "stringData": { "a": manifests } });
    plane.apply(&secret.to_string());
}

#[track_caller]
fn reports(plane: &TestPlane, set: &str, status: &str, message: &str) {
    wait_for(&format!("{set} to report {status}: {message}"), || {
        let conditions = plane.get(&format!("clusterresourceset {set}"))["status"]["conditions"].take();
        conditions.as_array().into_iter().flatten().any(|found| {
            found["type"] == "ResourcesApplied"
                && found["status"] == status
                && found["message"].as_str().unwrap().contains(message)
        })
    });
}

#[test]
#[ignore = "slow"]
fn sets_reach_matching_clusters_follow_their_strategy_and_move_without_applying_again() {
    let (plane, workload) = (TestPlane::start(), TestPlane::start());
    plane.apply(&format!("{EXAMPLE}---{ONCE}"));
    for (name, monitoring) in [("east", "enabled"), ("west", "disabled")] {
        plane.apply(&CLUSTER.replace("NAME", name).replace("MONITORING", monitoring));
    }
    reports(
        &plane,
        "monitoring",
        "False",
        "Cluster east lacks ConfigMap monitoring: its API server does not answer",
    );
    reports(&plane, "once", "False", "Secret gadgets does not exist");

    let kubeconfig = workload.keelwright("plane kubeconfig").ok();
    plane
        .kubectl("create secret generic east-kubeconfig --from-file")
        .arg(format!("value={}", kubeconfig.trim()))
        .ok();
    reports(&plane, "monitoring", "True", "");
    let settings = || workload.get("configmap settings -n monitoring")["data"].take();
    assert_eq!(settings(), json!({ "interval": "30s" }));
    assert_eq!(
        plane.kubectl("get clusterresourcesetbindings -o jsonpath={.items[*].metadata.name}").ok(),
        "east"
    );

    store_gadgets(&plane, GADGETS);
    reports(&plane, "once", "False", "Gizmo two: the cluster does not serve it in example.test/v1");
    wait_for("the other objects to arrive", || workload.kubectl("get gadgetry one").succeeds());
    store_gadgets(&plane, GADGETS.rsplit_once("---").unwrap().0);
    reports(&plane, "once", "True", "");
    workload.kubectl("delete gadgetry one").ok();
    store_gadgets(&plane, GADGETS);

    plane.apply(&EXAMPLE.replace("interval: 30s", "period: 1m"));
    wait_for("the change to arrive", || settings() == json!({ "period": "1m" }));
    let at_rest = plane.writes_at_rest(|| true);
    plane.crash("controllers");
    assert_eq!(plane.writes_at_rest(|| true), at_rest);

    // The workload cluster becomes its own management cluster.
    plane.keelwright("move --to-kubeconfig").arg(kubeconfig.trim()).ok();
    assert_eq!(plane.get("clusterresourcesets,clusterresourcesetbindings")["items"], json!([]));
    workload.apply(EXAMPLE);
    wait_for("the moved set to be at work", || settings() == json!({ "interval": "30s" }));
    reports(&workload, "once", "True", "");
    assert_eq!(workload.get("gadgetry")["items"], json!([]));

    workload.kubectl("delete clusterresourceset monitoring --timeout 3m").ok();
    let listed = "get clusterresourcesetbinding east -o jsonpath={.spec.bindings[*].clusterResourceSetName}";
    assert_eq!((workload.kubectl(listed).ok(), settings()), ("once".into(), json!({ "interval": "30s" })));
    workload.kubectl("delete cluster east --timeout 3m").ok();
    wait_for("the binding to go with its Cluster", || {
        workload.get("clusterresourcesetbindings")["items"] == json!([])
    });
}
