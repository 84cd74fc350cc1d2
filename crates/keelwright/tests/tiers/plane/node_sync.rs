//! The flags for further Node labels, from the command line to the Node.

use keelwright_harness::fleet::manifest;
use keelwright_harness::{TestPlane, wait_for};

#[test]
#[ignore = "slow"]
fn the_plane_keeps_the_choice_of_further_node_labels_and_an_installation_gets_it() {
    let plane = TestPlane::new();
    let (out, error) = plane.keelwright("plane start --additional-sync-machine-labels (").exits_with(2);
    assert!(out.is_empty() && error.contains("unclosed group"), "{error}");
    let manifests = plane.keelwright("install --dry-run --image a --additional-sync-machine-labels a,b").ok();
    assert!(manifests.contains("--additional-sync-machine-labels=a,b"));

    plane.keelwright("plane start --additional-sync-machine-labels ^team$").ok();
    plane.keelwright("plane start --additional-sync-machine-annotations ^owner$").ok();
    plane.keelwright("up -f -").stdin(&manifest("a", 0)).ok();
    plane.kubectl("label machines --all team=blue unrelated=x").ok();
    plane.kubectl("annotate machines --all owner=ada").ok();
    let kubeconfig = plane.scratch("a.kubeconfig");
    std::fs::write(&kubeconfig, plane.keelwright("get kubeconfig a").ok()).unwrap();
    let metadata = || {
        plane.kubectl("get nodes -o json --kubeconfig").arg(&kubeconfig).json()["items"][0]["metadata"]
            .clone()
    };
    wait_for("the annotation to reach the Node", || metadata()["annotations"]["owner"] == "ada");
    let labels = &metadata()["labels"];
    assert!(labels["team"] == "blue" && labels["unrelated"].is_null(), "{labels}");
}
