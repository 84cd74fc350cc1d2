//! The long tier's class-based cluster.

use keelwright_harness::TestPlane;
use serde_json::{Value, json};

use super::control_plane::{Cluster, NEW, OLD, is_ready};
use super::{condition, docker, down_leaves_nothing, items, name};

const EXAMPLE: &str = include_str!("../../../../../examples/class-docker.yaml");
const NAME: &str = "docker-demo";

fn is_control_plane(machine: &Value) -> bool {
    machine["metadata"]["labels"].get("cluster.x-k8s.io/control-plane").is_some()
}

fn is_new(machine: &Value) -> bool {
    machine["spec"]["version"] == NEW
}

#[test]
#[ignore = "long, real"]
fn the_example_class_makes_a_real_cluster_and_upgrades_its_control_plane_before_its_worker() {
    let _turn = docker::turn();
    let plane = TestPlane::with_clusters();
    plane.keelwright(&format!("node-image build --kubernetes-version {NEW}")).ok();
    // The example ends within the Cluster's topology.
    let variables = "    variables: [{name: maxPods, value: 50}, {name: eventTTL, value: 2h}]\n";
    plane.keelwright("up -f -").stdin(&(EXAMPLE.replace(NEW, OLD) + variables)).ok();
    let cluster = Cluster::of(&plane, NAME);
    cluster.runs_only(OLD, 1);
    has_its_patches(&cluster);
    let (old, key_pairs) =
        (Vec::from_iter(items(plane.get("machines")).iter().map(name)), cluster.key_pairs());

    let acknowledged = cluster.writing_during(|| {
        let patch = json!({ "spec": { "topology": { "version": NEW } } });
        plane.kubectl(&format!("patch cluster {NAME} --type merge -p")).arg(patch.to_string()).ok();
        cluster.follow("the upgrade", || {
            let machines = items(plane.get("machines"));
            let has = |control_plane, new| {
                machines
                    .iter()
                    .any(|machine| (is_control_plane(machine), is_new(machine)) == (control_plane, new))
            };
            assert!(!(has(true, false) && has(false, true)), "a worker went ahead of the control plane");
            machines.len() == 2
                && machines.iter().all(|machine| is_new(machine) && is_ready(machine))
                && condition(&plane.get(&format!("cluster {NAME}")), "TopologyReconciled", "True").is_some()
        });
    });

    assert!(items(plane.get("machines")).iter().all(|machine| !old.contains(&name(machine))));
    cluster.runs_only(NEW, 1);
    has_its_patches(&cluster);
    cluster.has_kept(&acknowledged);
    assert!(cluster.key_pairs() == key_pairs, "a key pair has changed");
    down_leaves_nothing(&plane, &cluster.docker);
}

/// The variables have reached the programs that they are meant for.
fn has_its_patches(cluster: &Cluster) {
    let workers = cluster.list("nodes -l !node-role.kubernetes.io/control-plane");
    assert_eq!(Vec::from_iter(workers.iter().map(|node| &node["status"]["capacity"]["pods"])), ["50"]);
    let api_server = &cluster.list("pods -n kube-system -l component=kube-apiserver")[0];
    assert!(api_server["spec"]["containers"][0]["command"].to_string().contains("--event-ttl=2h"));
}
