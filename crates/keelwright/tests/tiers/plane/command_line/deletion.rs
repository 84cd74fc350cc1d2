//! What `delete cluster` and `down` leave alone.

use std::fs;

use keelwright_harness::TestPlane;

use super::background::Background;
use super::names;

const HELD: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: a, finalizers: [example.test/held]}
spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevCluster, name: a}}
";

#[test]
#[ignore = "slow"]
fn down_leaves_alone_the_clusters_and_kubeconfigs_that_nobody_was_asked_about() {
    let plane = TestPlane::start();
    // The plane has lost this cluster, which may well be running.
    let saved = plane.home().join("cluster-kubeconfigs/default/lost");
    fs::create_dir_all(saved.parent().unwrap()).unwrap();
    fs::write(&saved, "the last way in").unwrap();
    plane.apply(HELD);

    let mut down = Background::start(plane.keelwright("down --yes"));
    down.wait_for_line("Cluster/a: Deleting");
    plane.apply(&HELD.replace("name: a, finalizers: [example.test/held]", "name: later"));
    plane.kubectl(r#"patch cluster a --type merge -p {"metadata":{"finalizers":null}}"#).ok();
    down.wait_for_line("gained clusters meanwhile: default/later");
    down.ends_with(1);
    assert_eq!(names(&plane, "clusters"), ["cluster.cluster.x-k8s.io/later"]);

    let (_, stderr) = plane.keelwright("down --yes").exits_with(0);
    assert!(stderr.contains("cluster-kubeconfigs are kept"), "{stderr}");
    assert_eq!(fs::read_to_string(saved).unwrap(), "the last way in");
}

#[test]
#[ignore = "slow"]
fn a_cluster_is_not_told_to_delete_itself() {
    const MACHINE: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: a}
spec:
  clusterName: a
  providerID: test:///host
  bootstrap: {dataSecretName: a}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevMachine, name: a}
";
    let node = |name: &str| {
        format!(
            "{{apiVersion: v1, kind: Node, metadata: {{name: {name}}}, spec: {{providerID: 'test:///{name}'}}}}"
        )
    };
    let plane = TestPlane::new();
    plane.keelwright("plane start --no-controllers").ok();
    plane.apply(&[HELD, MACHINE, &node("other")].join("\n---\n"));
    plane.keelwright("delete cluster a").fails_with(&["add --yes"]);

    plane.apply(&node("host"));
    plane.keelwright("delete cluster a --yes").fails_with(&["runs its own controllers", "keelwright move"]);
    assert!(plane.get("cluster a")["metadata"]["deletionTimestamp"].is_null());
}
