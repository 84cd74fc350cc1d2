//! The long tier's MachinePool, from Cluster API's own quick start.

use keelwright_harness::{TestPlane, shared};
use serde_json::json;

use super::control_plane::{Cluster, NEW, is_ready};
use super::{docker, down_leaves_nothing, items, name};

#[test]
#[ignore = "long, real, shared"]
fn cluster_apis_quick_start_class_runs_a_pool_of_real_nodes_and_replaces_a_deleted_one() {
    let folder = shared("reference/manifests/dev");
    let _turn = docker::turn();
    let plane = TestPlane::with_clusters();
    plane.keelwright(&format!("node-image build --kubernetes-version {NEW}")).ok();
    // The class names kind's images, which would have to be pulled. Nothing else is changed.
    let class = std::fs::read_to_string(folder.join("clusterclass-quick-start.yaml")).unwrap();
    let class = class.replace("kindest/node:", "keelwright/node:");
    let cluster =
        (plane.keelwright("generate yaml --from").arg(folder.join("cluster-template-development-mp.yaml")))
            .env("CLUSTER_NAME", "theirs")
            .env("NAMESPACE", "default")
            .env("KUBERNETES_VERSION", NEW)
            .env("CONTROL_PLANE_MACHINE_COUNT", "1")
            .env("WORKER_MACHINE_COUNT", "1")
            .ok();
    plane.keelwright("up -f -").stdin(&format!("{class}\n---\n{cluster}")).ok();
    let cluster = Cluster::of(&plane, "theirs");
    cluster.runs_only(NEW, 1);

    let machines = || items(plane.get("machines -l cluster.x-k8s.io/pool-name"));
    let has_only = |worker: &str| {
        let (pool, nodes) = (
            &items(plane.get("machinepools"))[0],
            cluster.list("nodes -l !node-role.kubernetes.io/control-plane"),
        );
        let [node] = &nodes[..] else { return false };
        name(node) == worker
            && node["metadata"]["annotations"]["cluster.x-k8s.io/owner-kind"] == "MachinePool"
            && node["spec"]["taints"].is_null()
            && pool["spec"]["providerIDList"] == json!([node["spec"]["providerID"]])
            && pool["status"]["nodeRefs"][0]["name"] == worker
            && pool["status"]["phase"] == "Running"
    };
    let first = name(&machines()[0]);
    cluster.follow("the first host's Node", || has_only(&first));

    plane.kubectl("delete machine --wait=false").arg(&first).ok();
    cluster.follow(
        "a successor",
        || matches!(&machines()[..], [one] if name(one) != first && is_ready(one) && has_only(&name(one))),
    );
    assert_eq!(cluster.docker.with_role("worker").len(), 1);
    down_leaves_nothing(&plane, &cluster.docker);
}
