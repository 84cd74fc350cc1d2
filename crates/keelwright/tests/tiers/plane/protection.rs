//! Deletion protection on a real API server, which decides what our webhooks are asked about.

use keelwright_harness::fleet::{items, manifest};
use keelwright_harness::{TestPlane, wait_for};
use serde_json::json;

const REFUSAL: [&str; 1] = ["keelwright.io/deletion-protection-"];

/// A kind of control plane outside Cluster API's groups.
const OTHER_KIND: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: planes.other.test, labels: {cluster.x-k8s.io/v1beta2: v1}}
spec:
  group: other.test
  names: {kind: Plane, plural: planes}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

const OTHER_CLUSTER: &str = "
apiVersion: other.test/v1
kind: Plane
metadata: {name: b}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: b, annotations: {keelwright.io/deletion-protection: 'true'}}
spec:
  controlPlaneRef: {apiGroup: other.test, kind: Plane, name: b}
";

#[test]
fn a_protected_cluster_survives_accidents_and_nothing_unrelated_depends_on_our_webhooks() {
    let plane = TestPlane::start();
    let team = |arguments: &str| plane.kubectl(&format!("-n team {arguments}"));
    for namespace in ["team", "empty"] {
        plane.kubectl(&format!("create namespace {namespace}")).ok();
    }
    plane.apply(OTHER_KIND);
    plane.keelwright("up -n team -f -").stdin(&manifest("a", 1)).ok();
    team("create -f -").stdin(OTHER_CLUSTER).ok();
    wait_for("the Cluster to own its control plane", || {
        plane.get("planes.other.test b -n team")["metadata"]["ownerReferences"].is_array()
    });
    for name in ["b-ca", "unrelated-ca"] {
        team(&format!("create secret generic {name}")).ok();
    }
    team("annotate cluster a keelwright.io/deletion-protection=true").ok();

    for needed in [
        "namespace team",
        "kcp a-control-plane",
        "devcluster a",
        "machinedeployments --all",
        "secret a-etcd",
        "secret b-ca",
        "planes.other.test b",
        "crd clusters.cluster.x-k8s.io",
        "crd kubeadmcontrolplanes.controlplane.cluster.x-k8s.io",
        "crd devmachines.infrastructure.cluster.x-k8s.io",
    ] {
        team(&format!("delete --wait=false {needed}")).fails_with(&REFUSAL);
    }
    for other in [
        "namespace empty",
        "secret unrelated-ca",
        "secret a-kubeconfig",
        "machines --all",
        "crd machinepools.cluster.x-k8s.io",
    ] {
        team(&format!("delete --dry-run=server {other}")).ok();
    }

    // To the API server, a path that is no webhook is the same as pods that are down.
    let hooks = plane.get("validatingwebhookconfiguration keelwright")["webhooks"].clone();
    let point_to = |ending: &str| {
        let edits = hooks.as_array().unwrap().iter().enumerate().map(|(index, hook)| {
            let url = format!("{}{ending}", hook["clientConfig"]["url"].as_str().unwrap());
            json!({ "op": "replace", "path": format!("/webhooks/{index}/clientConfig/url"), "value": url })
        });
        let patch = json!(edits.collect::<Vec<_>>()).to_string();
        plane.kubectl("patch validatingwebhookconfiguration keelwright --type json -p").arg(patch).ok();
    };
    point_to("-down");
    wait_for("the webhooks to be down", || team("delete --dry-run=server secret b-ca").succeeds());
    team("delete secret unrelated-ca").ok();
    team("delete secret a-ca").fails_with(&["failed calling webhook"]);
    plane.kubectl("delete crd machines.cluster.x-k8s.io").fails_with(&["failed calling webhook"]);
    plane.kubectl("delete --wait=false namespace empty team").ok();
    wait_for("the namespace's deletion to be refused", || {
        plane.get("namespace team")["status"].to_string().contains("ContentDeletionFailed")
    });

    point_to("");
    wait_for("the webhooks to keep the Machines of the namespace", || {
        let attempt = team("delete --wait=false machines --all").output();
        String::from_utf8_lossy(&attempt.stderr).contains(REFUSAL[0])
    });
    let left = items(&plane, "machines,devmachines,kcp,machinedeployments,devclusters -n team");
    assert!(left.len() == 7 && left.iter().all(|each| each["metadata"]["deletionTimestamp"].is_null()));
    team("get secret a-ca a-kubeconfig").ok();
}
