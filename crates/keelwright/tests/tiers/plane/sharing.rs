//! One management cluster, shared with other controllers: by provider, by label and by namespace.

use keelwright_harness::fleet::{condition, items, manifest};
use keelwright_harness::{TestPlane, wait_for};
use serde_json::{Value, json};

#[test]
#[ignore = "long"]
fn two_shards_run_at_once_and_each_looks_after_its_own_clusters_only() {
    let plane = TestPlane::new();
    plane.keelwright("plane start --no-controllers").ok();
    plane.kubectl("create namespace team").ok();
    for (name, namespace) in [("labelled", "default"), ("nobodys", "default"), ("teams", "team")] {
        plane.kubectl(&format!("create -n {namespace} -f -")).stdin(&manifest(name, 1)).ok();
    }
    plane.kubectl("label cluster labelled cluster.x-k8s.io/watch-filter=Blue").ok();
    let available = || {
        let mut clusters = items(&plane, "clusters -A");
        clusters.retain(|cluster| condition(cluster, "Available") == Some("True"));
        Vec::from_iter(clusters.iter().map(|cluster| cluster["metadata"]["name"].clone()))
    };

    let _by_label = plane.controllers("blue", "--watch-filter Blue");
    wait_for("the labelled cluster", || available() == ["labelled"]);
    assert_eq!(plane.get("cluster teams -n team")["status"], Value::Null);
    let _by_namespace = plane.controllers("team", "--namespace team");
    wait_for("the team's cluster too", || available() == ["labelled", "teams"]);

    for untouched in items(&plane, "cluster/nobodys devcluster/nobodys kcp/nobodys-control-plane") {
        assert_eq!([&untouched["status"], &untouched["metadata"]["finalizers"]], [&Value::Null; 2]);
    }
    let mut leases = items(&plane, "leases -n keelwright-system");
    leases.retain(|lease| lease["metadata"]["name"].as_str().unwrap().starts_with("keelwright-fleet"));
    let mut holders =
        Vec::from_iter(leases.iter().map(|lease| lease["spec"]["holderIdentity"].as_str().unwrap()));
    holders.sort_unstable();
    assert_eq!(holders, ["blue", "team"]);
    plane.kubectl("delete cluster labelled --timeout 3m").ok();
}

#[test]
#[ignore = "long"]
fn a_provider_that_is_left_out_makes_way_for_another_and_stays_out() {
    const CRD: &str = "openstackclusters.infrastructure.cluster.x-k8s.io";
    let plane = TestPlane::new();
    plane.keelwright("plane start --without ipam").ok();
    let crds = plane.kubectl("get crds -o name").ok();
    assert!(
        crds.contains(CRD) && crds.contains("ipaddressclaims.") && !crds.contains("ippools.ipam."),
        "{crds}"
    );

    plane.keelwright("plane start --without ipam,openstack").ok();
    let hooks =
        plane.get("validatingwebhookconfiguration,mutatingwebhookconfiguration keelwright").to_string();
    assert!(hooks.contains("devclusters") && !hooks.contains("openstackclusters"), "{hooks}");
    let theirs = json!({ "url": "https://127.0.0.1:1/convert", "caBundle": null });
    let patch = json!({ "spec": { "conversion": { "webhook": { "clientConfig": theirs } } } });
    plane.kubectl(&format!("patch crd {CRD} --type merge -p")).arg(patch.to_string()).ok();

    // A start sets right every CRD that is ours, and takes each Lease that it wants.
    plane.keelwright("plane stop").ok();
    plane.keelwright("up -f -").stdin(&manifest("simulated", 1)).ok();
    assert_eq!(plane.status().without, ["ipam", "openstack"]);
    assert_eq!(
        plane.get(&format!("crd {CRD}"))["spec"]["conversion"]["webhook"]["clientConfig"]["url"],
        theirs["url"]
    );
    let mut leases = items(&plane, "leases -n keelwright-system");
    leases.retain(|lease| lease["spec"]["holderIdentity"].is_string());
    let names = Vec::from_iter(leases.iter().map(|lease| &lease["metadata"]["name"]));
    assert_eq!(names, ["keelwright-dev", "keelwright-fleet", "keelwright-kubeadm", "keelwright-topology"]);

    plane.keelwright("plane start --without none").ok();
    plane.kubectl("get inclusterippools,openstackclusters.v1beta1.infrastructure.cluster.x-k8s.io").ok();
}
