//! One cluster that outlives its management plane, and then manages itself.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use keelwright_harness::{Run, TestPlane, wait_for, wait_for_value};
use serde_json::{Value, json};

use super::{condition, docker, down_leaves_nothing, items, name};

const CLUSTER: &str = include_str!("../../../../../examples/self-hosted.yaml");
const POOLS: &str = include_str!("../../../../../examples/address-pool.yaml");
const WORKERS: &str = "machinedeployment/self-hosted-workers";
const ALL_ADDRESSES: &str = "ipaddresses.ipam.cluster.x-k8s.io,ipaddresses.ipam.metal3.io";

#[test]
#[ignore = "long, real"]
fn a_cluster_is_restored_into_a_new_plane_and_then_manages_itself() {
    let _turn = docker::turn();
    let plane = TestPlane::with_clusters();
    plane.keelwright("up -f -").stdin(CLUSTER).ok();
    plane.apply(POOLS);
    fs::write(plane.scratch("workload"), plane.keelwright("get kubeconfig self-hosted").ok()).unwrap();
    let mut cluster = Cluster { plane: &plane, docker: docker::Cluster::of(&plane), is_self_hosted: false };
    let addresses =
        wait_for_value("both addresses", || Some(cluster.addresses()).filter(|all| all.len() == 2));

    cluster.outlives_its_plane();
    cluster.grows_to(2, || ());

    cluster.takes_itself_over();
    assert_eq!(cluster.addresses(), addresses);
    cluster.serves_a_new_claim(&addresses);
    let newest = cluster.grows_to(3, || cluster.loses_its_leader());
    cluster.runs_the_controllers_on(&newest);
    cluster.gives_up_its_workers();

    cluster.is_handed_back();
    down_leaves_nothing(&plane, &cluster.docker);
}

struct Cluster<'a> {
    plane: &'a TestPlane,
    docker: docker::Cluster,
    is_self_hosted: bool,
}

impl Cluster<'_> {
    fn outlives_its_plane(&self) {
        let (before, backup) = (self.parts(), self.plane.scratch("backup"));
        self.plane.keelwright("backup --to").arg(&backup).ok();
        self.plane.keelwright("plane stop").ok();
        fs::remove_dir_all(self.plane.home()).unwrap();
        self.plane.keelwright("plane start").ok();
        assert_eq!(self.machines().len(), 0);
        self.plane.keelwright("restore --from").arg(&backup).ok();
        self.settles_with(1);
        assert_eq!(self.parts(), before);
    }

    fn takes_itself_over(&mut self) {
        let before = self.parts();
        self.plane.keelwright("install").fails_with(&["served from outside", "--kubeconfig"]);
        self.plane.keelwright("install --docker-socket --kubeconfig").arg(self.kubeconfig()).ok();
        self.plane.keelwright("move --to-kubeconfig").arg(self.kubeconfig()).ok();
        assert_eq!((self.machines().len(), self.addresses().len()), (0, 0));
        self.plane.keelwright("plane stop").ok();
        self.is_self_hosted = true;
        self.settles_with(2);
        assert_eq!(self.parts(), before);
        self.plane
            .keelwright("uninstall --yes --kubeconfig")
            .arg(self.kubeconfig())
            .fails_with(&["self-hosted"]);
    }

    fn serves_a_new_claim(&self, earlier: &BTreeSet<String>) {
        let pool = json!({ "apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "nodes" });
        let claim = json!({
            "apiVersion": "ipam.cluster.x-k8s.io/v1beta2",
            "kind": "IPAddressClaim",
            "metadata": { "name": "node-1" },
            "spec": { "poolRef": pool },
        });
        self.management("create -f -").stdin(&claim.to_string()).ok();
        wait_for(
            "a third address",
            || matches!(self.addresses(), now if now.len() == 3 && now.is_superset(earlier)),
        );
    }

    /// Adds one worker, and returns its name. `meanwhile` runs once its container exists.
    fn grows_to(&self, workers: usize, meanwhile: impl FnOnce()) -> String {
        let (machines, containers) = self.parts();
        self.management(&format!("scale {WORKERS} --replicas {workers}")).ok();
        let (begun_machines, begun_containers) = wait_for_value("the new worker's container", || {
            (self.docker.container_ids().len() > containers.len()).then(|| self.parts())
        });
        meanwhile();
        self.management(&format!(
            "wait {WORKERS} --for jsonpath={{.status.availableReplicas}}={workers} --timeout 10m"
        ))
        .ok();
        self.settles_with(workers);
        assert!(begun_machines.is_superset(&machines) && begun_containers.is_superset(&containers));
        assert_eq!(self.parts(), (begun_machines.clone(), begun_containers));
        begun_machines.difference(&machines).next().unwrap().clone()
    }

    fn loses_its_leader(&self) {
        let leader = || {
            self.inside("get lease keelwright-dev -n keelwright-system -o jsonpath={.spec.holderIdentity}")
                .ok()
        };
        let old = leader();
        self.inside(&format!("delete pod {old} -n keelwright-system --wait=false")).ok();
        assert!(!self.machines().iter().all(is_ready), "the scaling was over before the leader went");
        wait_for("another leader", || ![&*old, ""].contains(&&*leader()));
    }

    /// The node was made after the install, and must have the image and the socket all the same.
    fn runs_the_controllers_on(&self, node: &str) {
        self.inside("cordon -l kubernetes.io/os").ok();
        self.inside(&format!("uncordon {node}")).ok();
        self.inside("rollout restart deployment/keelwright -n keelwright-system").ok();
        self.inside("rollout status deployment/keelwright -n keelwright-system --timeout 5m").ok();
        self.inside("uncordon -l kubernetes.io/os").ok();
    }

    /// Both replicas are on a worker, so the controllers have to evict themselves.
    fn gives_up_its_workers(&self) {
        self.management(&format!("scale {WORKERS} --replicas 0")).ok();
        self.settles_with(0);
    }

    fn is_handed_back(&mut self) {
        self.plane.keelwright("plane start").ok();
        let local = self.plane.keelwright("plane kubeconfig").ok();
        let arguments = self.plane.keelwright("move --kubeconfig").arg(self.kubeconfig());
        arguments.arg("--to-kubeconfig").arg(local.trim()).ok();
        self.is_self_hosted = false;
        // Each build has an image of its own, which would pile up.
        let image = "jsonpath={.spec.template.spec.containers[0].image}";
        docker::run("rmi")
            .arg(self.inside(&format!("get deployment keelwright -n keelwright-system -o {image}")).ok())
            .output();
        self.plane.keelwright("uninstall --yes --kubeconfig").arg(self.kubeconfig()).ok();
        assert_eq!(self.inside("get crds -o name").ok(), "");
        assert!(!self.inside("get namespace keelwright-system").succeeds());
    }

    /// Waits until Machines, Nodes and containers agree on this many workers.
    fn settles_with(&self, workers: usize) {
        let machines = wait_for_value(&format!("{workers} ready workers"), || {
            Some(self.machines()).filter(|all| all.len() == workers + 1 && all.iter().all(is_ready))
        });
        let nodes = items(self.inside("get nodes -o json").json());
        assert_eq!(BTreeSet::from_iter(nodes.iter().map(name)), machines.iter().map(name).collect());
        assert_eq!(self.docker.with_role("worker").len(), workers);
    }

    /// The Machines' names and the containers' IDs.
    fn parts(&self) -> (BTreeSet<String>, BTreeSet<String>) {
        (self.machines().iter().map(name).collect(), self.docker.container_ids().into_iter().collect())
    }

    fn machines(&self) -> Vec<Value> {
        items(self.management("get machines -o json").json())
    }

    fn addresses(&self) -> BTreeSet<String> {
        let all = items(self.management(&format!("get {ALL_ADDRESSES} -o json")).json());
        all.iter().map(|address| address["spec"]["address"].to_string()).collect()
    }

    fn kubeconfig(&self) -> PathBuf {
        self.plane.scratch("workload")
    }

    fn inside(&self, arguments: &str) -> Run {
        self.plane.kubectl(arguments).env("KUBECONFIG", self.kubeconfig())
    }

    /// kubectl, wherever the cluster's objects now are.
    fn management(&self, arguments: &str) -> Run {
        if self.is_self_hosted { self.inside(arguments) } else { self.plane.kubectl(arguments) }
    }
}

/// After a failure, no plane may know of the cluster any more.
impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let log = self
            .inside("logs -n keelwright-system -l app.kubernetes.io/name=keelwright --prefix --tail 30")
            .output();
        eprintln!("{}", String::from_utf8_lossy(&log.stdout));
        self.plane.keelwright("plane stop").output();
        let remove = |command: &str, names: Vec<String>| {
            docker::run(&format!("{command} {}", names.join(" "))).output()
        };
        remove("rm --force", self.docker.containers());
        remove("volume rm", self.docker.volumes());
        remove("network rm", self.docker.networks());
    }
}

fn is_ready(machine: &Value) -> bool {
    condition(machine, "Ready", "True").is_some()
}
