//! The long tier's control planes: an upgrade under load, a killed member, and an adoption.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use keelwright_harness::{Run, TestPlane, shared, wait_for, wait_for_value};
use keelwright_manifest::yaml;
use serde_json::{Value, json};

use super::{condition, docker, down_leaves_nothing, items, name};

pub(super) const OLD: &str = "v1.33.4";
pub(super) const NEW: &str = "v1.34.3";
const ONLY_CONTROL_PLANE: &str = "-l cluster.x-k8s.io/control-plane";
/// Far more changes to the Machines than a rollout needs.
const MOST_CHANGES: usize = 200;

#[test]
#[ignore = "long, real"]
fn three_control_planes_upgrade_across_a_crash_without_losing_a_write_and_replace_a_killed_member() {
    let _turn = docker::turn();
    let plane = TestPlane::with_clusters();
    let (cluster, old) = three_old_control_planes(&plane);
    let key_pairs = cluster.key_pairs();

    let acknowledged = cluster.writing_during(|| {
        cluster.change(json!({ "version": NEW }));
        cluster.follow("the first old Machine's deletion", || !cluster.staying().is_superset(&old));
        plane.crash("controllers");
        assert!(cluster.settles_with(3).is_disjoint(&old));

        let patch = json!({ "spec": { "template": { "spec": { "version": NEW } } } });
        plane
            .kubectl("patch machinedeployment quick-start-workers --type merge -p")
            .arg(patch.to_string())
            .ok();
        cluster.follow("the worker's upgrade", || {
            let machines = items(plane.get("machines"));
            machines.iter().all(|machine| machine["spec"]["version"] == NEW && is_ready(machine))
        });
    });
    let upgraded = cluster.settles_with(3);
    cluster.runs_only(NEW, 3);
    cluster.has_kept(&acknowledged);

    plane.apply(include_str!("control-plane-health-check.yaml"));
    docker::run("kill").arg(&cluster.docker.with_role("control-plane")[0]).ok();
    cluster.follow("a successor", || {
        cluster.machines().iter().any(|machine| !upgraded.contains(&name(machine)))
    });
    assert_eq!(cluster.settles_with(3).intersection(&upgraded).count(), 2);
    cluster.has_kept(&acknowledged);
    assert!(cluster.key_pairs() == key_pairs, "a key pair has changed");
    down_leaves_nothing(&plane, &cluster.docker);
}

#[test]
#[ignore = "long, real"]
fn an_upgrade_whose_first_replacement_fails_keeps_all_three_old_machines_and_finishes_after_the_correction() {
    let _turn = docker::turn();
    let plane = TestPlane::with_clusters();
    let (cluster, old) = three_old_control_planes(&plane);

    cluster.change(json!({ "version": NEW, "kubeadmConfigSpec": { "postKubeadmCommands": ["exit 1"] } }));
    cluster.waits_because("The bootstrap failed");
    // The replacement votes and serves, so its bootstrap is all that speaks against it.
    wait_for("four healthy members", || {
        let is_healthy = |machine: &&Value| {
            ["EtcdMemberHealthy", "APIServerPodHealthy", "SchedulerPodHealthy", "ControllerManagerPodHealthy"]
                .iter()
                .all(|type_| condition(machine, type_, "True").is_some())
        };
        cluster.machines().iter().filter(is_healthy).count() == 4
    });
    cluster.waits_because("The bootstrap failed");
    assert!(cluster.staying().is_superset(&old));

    let failed = cluster.staying();
    cluster.change(json!({ "kubeadmConfigSpec": { "postKubeadmCommands": null } }));
    cluster.follow("a deletion", || !cluster.staying().is_superset(&failed));
    assert!(cluster.staying().is_superset(&old), "an old Machine went before the failed one");
    assert!(cluster.settles_with(3).is_disjoint(&failed));
    down_leaves_nothing(&plane, &cluster.docker);
}

#[test]
#[ignore = "long, real"]
fn a_mistyped_flag_is_quoted_and_undone_by_its_correction() {
    let _turn = docker::turn();
    let plane = TestPlane::with_clusters();
    plane.keelwright("up").ok();
    let cluster = Cluster::of(&plane, "quick-start");
    let good = cluster.settles_with(1);
    // Without its API server a node shows no pod, so the two errors take different ways to us.
    for (component, correction) in [("apiServer", json!({ "extraArgs": null })), ("scheduler", Value::Null)] {
        let set = |flags: Value| {
            cluster.change(json!({ "kubeadmConfigSpec": { "clusterConfiguration": { component: flags } } }))
        };
        set(json!({ "extraArgs": [{ "name": "no-such-flag", "value": "1" }] }));
        cluster.waits_because("unknown flag: --no-such-flag");
        if component == "scheduler" {
            wait_for("the pod's own log in a condition", || {
                let machines = cluster.machines();
                machines
                    .iter()
                    .filter_map(|machine| condition(machine, "SchedulerPodHealthy", "False"))
                    .any(|message| message.contains("--no-such-flag"))
            });
        }
        set(correction);
        assert_eq!(cluster.settles_with(1), good);
    }
    down_leaves_nothing(&plane, &cluster.docker);
}

#[test]
#[ignore = "long, real, shared"]
fn a_standalone_machine_is_adopted_without_replacement_and_then_scaled_and_rolled() {
    let template = shared("reference/manifests/dev/cluster-before-adoption.yaml");
    let _turn = docker::turn();
    let plane = TestPlane::with_clusters();
    fs::write(plane.scratch("before.yaml"), before_adoption(&plane, &template)).unwrap();
    plane.keelwright("up -f").arg(plane.scratch("before.yaml")).ok();
    let cluster = Cluster::of(&plane, "adopted");
    let (containers, key_pairs) = (cluster.docker.container_ids(), cluster.key_pairs());
    let controller = |what: &str| {
        let object = plane.get(what);
        let mut owners = object["metadata"]["ownerReferences"].as_array().unwrap().iter();
        owners
            .find(|owner| owner["controller"] == true)
            .map(|owner| owner["kind"].as_str().unwrap().to_owned())
    };
    assert_eq!(controller("secret adopted-ca").unwrap(), "KubeadmConfig");

    plane.apply(&include_str!("adoption.yaml").replace("KUBERNETES_VERSION", NEW));
    let reference = json!({
        "apiGroup": "controlplane.cluster.x-k8s.io", "kind": "KubeadmControlPlane", "name": "adopted-control-plane",
    });
    let patch = json!({ "spec": { "controlPlaneRef": reference } });
    plane.kubectl("patch cluster adopted --type merge -p").arg(patch.to_string()).ok();
    assert_eq!(cluster.settles_with(1), ["adopted-control-plane-0".to_owned()].into());
    assert_eq!(cluster.docker.container_ids(), containers);
    for what in ["machine adopted-control-plane-0", "secret adopted-ca", "secret adopted-kubeconfig"] {
        assert_eq!(controller(what).unwrap(), "KubeadmControlPlane", "{what}");
    }
    assert_eq!(controller("secret adopted-control-plane-0").unwrap(), "KubeadmConfig");

    cluster.change(json!({ "replicas": 3 }));
    let scaled = cluster.settles_with(3);
    assert!(scaled.contains("adopted-control-plane-0"));

    // Only a node that reads the changed kubeadm-config gets this flag.
    let flags = json!({ "apiServer": { "extraArgs": [{ "name": "event-ttl", "value": "2h" }] } });
    cluster.change(json!({ "kubeadmConfigSpec": { "clusterConfiguration": flags } }));
    assert!(cluster.settles_with(3).is_disjoint(&scaled));
    let pods = cluster.list("pods -n kube-system -l component=kube-apiserver");
    let has_flag =
        |pod: &&Value| pod["spec"]["containers"][0]["command"].to_string().contains("--event-ttl=2h");
    assert_eq!(pods.iter().filter(has_flag).count(), 3);
    assert!(cluster.key_pairs() == key_pairs, "a key pair has changed");
    down_leaves_nothing(&plane, &cluster.docker);
}

/// The quick start, ready to be upgraded, with the names of its control plane Machines.
fn three_old_control_planes(plane: &TestPlane) -> (Cluster<'_>, BTreeSet<String>) {
    plane.keelwright(&format!("node-image build --kubernetes-version {NEW}")).ok();
    plane.keelwright(&format!("up --kubernetes-version {OLD}")).ok();
    let cluster = Cluster::of(plane, "quick-start");
    cluster.change(json!({ "replicas": 3 }));
    let old = cluster.settles_with(3);
    (cluster, old)
}

/// Cluster API's own manifest, with the backend that its DevCluster lacks.
fn before_adoption(plane: &TestPlane, template: &Path) -> String {
    let generate = (plane.keelwright("generate yaml --from").arg(template))
        .env("CLUSTER_NAME", "adopted")
        .env("KUBERNETES_VERSION", NEW)
        .env("DOCKER_SERVICE_CIDRS", "10.128.0.0/12")
        .env("DOCKER_POD_CIDRS", "10.244.0.0/16")
        .env("DOCKER_SERVICE_DOMAIN", "cluster.local");
    let mut objects = yaml::parse_all(&generate.ok()).unwrap();
    let dev_cluster = objects.iter_mut().find(|object| object["kind"] == "DevCluster").unwrap();
    dev_cluster["spec"]["backend"] = json!({ "docker": {} });
    Vec::from_iter(objects.iter().map(|object| yaml::to_string(object).unwrap())).join("---\n")
}

pub(super) fn is_ready(object: &Value) -> bool {
    condition(object, "Ready", "True").is_some()
}

/// A plane's only cluster. `change` and `settles_with` need a control plane named `NAME-control-plane`.
pub(super) struct Cluster<'a> {
    plane: &'a TestPlane,
    name: &'a str,
    pub(super) docker: docker::Cluster,
}

impl<'a> Cluster<'a> {
    pub(super) fn of(plane: &'a TestPlane, name: &'a str) -> Self {
        fs::write(plane.scratch("workload"), plane.keelwright("get kubeconfig").arg(name).ok()).unwrap();
        Self { plane, name, docker: docker::Cluster::of(plane) }
    }

    fn change(&self, spec: Value) {
        let patch = format!("patch kubeadmcontrolplane {}-control-plane --type merge -p", self.name);
        self.plane.kubectl(&patch).arg(json!({ "spec": spec }).to_string()).ok();
    }

    fn machines(&self) -> Vec<Value> {
        items(self.plane.get(&format!("machines {ONLY_CONTROL_PLANE}")))
    }

    fn staying(&self) -> BTreeSet<String> {
        self.machines()
            .iter()
            .filter(|machine| machine["metadata"]["deletionTimestamp"].is_null())
            .map(name)
            .collect()
    }

    fn waits_because(&self, cause: &str) {
        self.follow(&format!("a wait that says {cause:?}"), || {
            let object = self.plane.get(&format!("kubeadmcontrolplane {}-control-plane", self.name));
            condition(&object, "Waiting", "True").is_some_and(|message| message.contains(cause))
        });
    }

    pub(super) fn key_pairs(&self) -> [Value; 4] {
        ["ca", "etcd", "proxy", "sa"]
            .map(|pair| self.plane.get(&format!("secret {}-{pair}", self.name))["data"].take())
    }

    /// Waits for something that takes many steps, for as long as the Machines keep changing.
    pub(super) fn follow(&self, what: &str, is_done: impl Fn() -> bool) {
        let progress = || {
            let machines = items(self.plane.get("machines"));
            Vec::from_iter(
                machines
                    .iter()
                    .map(|machine| (name(machine), machine["status"]["phase"].clone(), is_ready(machine))),
            )
        };
        for _ in 0..MOST_CHANGES {
            let before = progress();
            let has_ended = wait_for_value(&format!("progress towards {what} from {before:?}"), || {
                // Each look costs the nodes some processor time.
                thread::sleep(Duration::from_secs(2));
                if is_done() { Some(true) } else { (progress() != before).then_some(false) }
            });
            if has_ended {
                return;
            }
        }
        panic!("the Machines keep changing, without {what}");
    }

    /// Waits until the control plane is as its spec asks, checks the cluster's own view of that, and gives
    /// the names of its Machines.
    fn settles_with(&self, count: usize) -> BTreeSet<String> {
        self.follow(&format!("{count} settled control plane Machines"), || {
            let object = self.plane.get(&format!("kubeadmcontrolplane {}-control-plane", self.name));
            let status = &object["status"];
            status["observedGeneration"] == object["metadata"]["generation"]
                && ["replicas", "readyReplicas", "upToDateReplicas"]
                    .iter()
                    .all(|field| status[field] == count)
                && condition(&object, "EtcdClusterHealthy", "True").is_some()
                && condition(&object, "Waiting", "True").is_none()
                && self.machines().iter().all(|machine| {
                    machine["spec"]["version"] == object["spec"]["version"]
                        && machine["status"]["certificatesExpiryDate"].is_string()
                })
        });
        let machines: BTreeSet<_> = self.machines().iter().map(name).collect();
        let nodes = self.list("nodes -l node-role.kubernetes.io/control-plane");
        assert_eq!(machines, nodes.iter().map(name).collect());
        assert_eq!(self.docker.with_role("control-plane").len(), count);
        machines
    }

    /// Creates ConfigMaps for as long as `work` takes, and gives the names of those that were acknowledged.
    pub(super) fn writing_during(&self, work: impl FnOnce()) -> BTreeSet<String> {
        thread::scope(|scope| {
            // Dropping the sender ends the writer, also if `work` fails.
            let (working, ended) = mpsc::channel::<()>();
            let writer = scope.spawn(move || {
                let goes_on =
                    |_: &u32| ended.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout);
                let names = (0..).take_while(goes_on).map(|number| format!("write-{number}"));
                names.filter(|name| self.kubectl("create configmap").arg(name).succeeds()).collect()
            });
            work();
            drop(working);
            writer.join().unwrap()
        })
    }

    pub(super) fn has_kept(&self, acknowledged: &BTreeSet<String>) {
        assert!(!acknowledged.is_empty(), "no write was acknowledged");
        let stored: BTreeSet<_> = self.list("configmaps").iter().map(name).collect();
        assert_eq!(Vec::from_iter(acknowledged.difference(&stored)), [""; 0], "these writes are lost");
        println!("All {} acknowledged writes are there.", acknowledged.len());
    }

    /// For a cluster with one worker.
    pub(super) fn runs_only(&self, version: &str, control_planes: usize) {
        let nodes = self.list("nodes");
        assert_eq!(nodes.len(), control_planes + 1);
        assert!(nodes.iter().all(|node| node["status"]["nodeInfo"]["kubeletVersion"] == version));
        for (label, count) in
            [("component=kube-apiserver", control_planes), ("k8s-app=kube-proxy", nodes.len())]
        {
            wait_for(&format!("{count} ready pods with {label} at {version}"), || {
                let pods = self.list(&format!("pods -n kube-system -l {label}"));
                let is_new =
                    |pod: &Value| pod["spec"]["containers"][0]["image"].as_str().unwrap().ends_with(version);
                pods.len() == count && pods.iter().all(|pod| is_new(pod) && is_ready(pod))
            });
        }
    }

    /// The load balancer may still lead to an API server that has just gone.
    pub(super) fn list(&self, what: &str) -> Vec<Value> {
        let get = format!("get {what} -o json");
        wait_for_value(what, || {
            let output = self.kubectl(&get).output();
            output.status.success().then(|| items(serde_json::from_slice(&output.stdout).unwrap()))
        })
    }

    fn kubectl(&self, arguments: &str) -> Run {
        self.plane
            .kubectl(arguments)
            .arg("--request-timeout=10s")
            .env("KUBECONFIG", self.plane.scratch("workload"))
    }
}
