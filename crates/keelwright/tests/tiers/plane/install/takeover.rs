//! A takeover by `run` and a hand-back, over a likeness of what `clusterctl init` leaves in a cluster.

use keelwright_harness::{BareCluster, Tethered, wait_for};
use keelwright_manifest::yaml;
use serde_json::{Value, json};

use super::crd;

const CLUSTERS: &str = "crd clusters.cluster.x-k8s.io";
const CA_INJECTION: &str = "cert-manager.io/inject-ca-from";

const THEIR_OBJECTS: &str = "
apiVersion: v1
kind: Namespace
metadata: {name: capi-system}
---
apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3
kind: Provider
metadata: {name: cluster-api, namespace: capi-system, labels: {cluster.x-k8s.io/provider: cluster-api}}
providerName: cluster-api
type: CoreProvider
version: v1.13.4
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: east}
spec: {novel: true}
---
apiVersion: runtime.cluster.x-k8s.io/v1
kind: ExtensionConfig
metadata: {name: hooks}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: manager, namespace: capi-system, labels: &labels {cluster.x-k8s.io/provider: cluster-api}}
spec:
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec: {containers: [{name: manager, image: images.example/manager}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: capi, labels: {cluster.x-k8s.io/provider: cluster-api}}
webhooks:
  - name: clusters.capi.test
    clientConfig: {service: {namespace: capi-system, name: absent}}
    rules: [{apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [clusters], operations: [UPDATE]}]
    admissionReviewVersions: [v1]
    sideEffects: None
";

/// It takes any field, and its Service does not exist.
fn their_crd() -> Value {
    let labels = json!({ "cluster.x-k8s.io/provider": "cluster-api" });
    let mut crd: Value = serde_json::from_str(&crd("cluster.x-k8s.io", "Cluster", &labels)).unwrap();
    crd["metadata"]["annotations"] = json!({ CA_INJECTION: "capi-system/serving" });
    let version = &mut crd["spec"]["versions"][0];
    version["name"] = "v1beta2".into();
    version["schema"]["openAPIV3Schema"]["x-kubernetes-preserve-unknown-fields"] = true.into();
    let destination = json!({ "service": { "namespace": "capi-system", "name": "absent" } });
    let webhook = json!({ "clientConfig": destination, "conversionReviewVersions": ["v1"] });
    crd["spec"]["conversion"] = json!({ "strategy": "Webhook", "webhook": webhook });
    crd
}

fn with_cluster_api() -> BareCluster {
    let cluster = BareCluster::start();
    let lacking = crd("runtime.cluster.x-k8s.io", "ExtensionConfig", &their_crd()["metadata"]["labels"]);
    let mut inventory = json!(keelwright_contract::inventory::crd());
    inventory["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "Theirs.".into();
    cluster.kubectl("create -f -").stdin(&format!("{}{lacking}{inventory}", their_crd())).ok();
    cluster.kubectl("wait --for condition=Established --timeout 3m crd --all").ok();
    cluster.kubectl("apply --server-side -f -").stdin(THEIR_OBJECTS).ok();
    cluster
}

pub(super) fn take_over(cluster: &BareCluster, flags: &str) -> Tethered {
    let plane = cluster.plane();
    plane.tether("run", &plane.run_with_webhooks(&plane.scratch("admin"), flags))
}

#[test]
#[ignore = "slow"]
fn a_takeover_is_announced_waits_for_its_conditions_and_can_be_handed_back() {
    let cluster = &with_cluster_api();
    let (plane, untouched) = (cluster.plane(), cluster.plane().get(CLUSTERS));
    cluster.keelwright("install --dry-run").fails_with(&[
        "To take over from cluster-api v1.13.4",
        "Objects to adopt: 1 Cluster",
        "Not supported: Cluster default/east: spec.novel: unknown field",
        "Not supported: ExtensionConfig default/hooks",
        "still run: Deployment capi-system/manager",
        "--replicas 0",
    ]);
    cluster.kubectl("scale deployment manager -n capi-system --replicas 0").ok();
    cluster.keelwright("run --controllers fleet").fails_with(&["capi is still there", "--webhook-url"]);
    cluster.keelwright("install").fails_with(&["spec.novel", "--allow-unsupported"]);
    assert_eq!(plane.get(CLUSTERS), untouched);

    let mut run = take_over(cluster, "--controllers fleet --allow-unsupported");
    wait_for("the Cluster to be adopted", || plane.get("cluster east")["metadata"]["finalizers"].is_array());
    assert_eq!(plane.get(CLUSTERS)["metadata"]["annotations"].get(CA_INJECTION), None);
    assert_eq!(cluster.names("clusters.v1beta1.cluster.x-k8s.io").lines().count(), 1);
    assert!(!cluster.names("validatingwebhookconfigurations").contains("/capi"));
    let inventory = "get providers -A -o jsonpath={.items[*]['metadata.namespace','type','version']}";
    assert_eq!(cluster.kubectl(inventory).ok(), "keelwright-system CoreProvider v1.14.0");
    let (manifests, notes) = cluster.keelwright("install --dry-run").exits_with(0);
    assert!(notes.is_empty() && yaml::parse_all(&manifests).unwrap().len() > 40, "{notes}");

    cluster.keelwright("uninstall --hand-back --yes").fails_with(&["served from outside"]);
    run.terminate();
    assert!(run.exit_status().success());
    cluster.keelwright("uninstall --hand-back --yes").ok();
    assert_eq!(
        cluster.names("providers,validatingwebhookconfigurations,mutatingwebhookconfigurations -A"),
        ""
    );
    let east = plane.get("cluster east --show-managed-fields");
    let ours = east["metadata"]["managedFields"].as_array().unwrap().iter();
    let ours =
        ours.filter(|entry| entry["manager"] == "keelwright-controllers" && entry["subresource"].is_null());
    assert_eq!(ours.count(), 0);
    // This is how clusterctl installs over what exists.
    cluster.kubectl(&format!("patch {CLUSTERS} --type merge -p")).arg(their_crd().to_string()).ok();
    let handed_back = plane.get(CLUSTERS);
    assert_eq!(handed_back["spec"]["conversion"], untouched["spec"]["conversion"]);
    assert!(!handed_back["metadata"].to_string().contains("keelwright"), "{}", handed_back["metadata"]);
}
