//! The quick start from `up` to `down`. One cluster goes through every stage, because making one is slow.

use std::collections::BTreeSet;
use std::fs;
use std::thread::sleep;
use std::time::Duration;

use keelwright_harness::{Run, TestPlane, wait_for, wait_for_value};
use keelwright_node_image::TEST_IMAGE;
use serde_json::Value;

use super::{condition, docker, down_leaves_nothing, items, name};

const WORKERS: &str = "machinedeployment/quick-start-workers";
const NOT_CONTROL_PLANE: &str = "-l !cluster.x-k8s.io/control-plane";

#[test]
#[ignore = "real"]
fn the_quick_start_survives_crashes_serves_rests_scales_rolls_heals_and_goes() {
    let _turn = docker::turn();
    let plane = TestPlane::with_clusters();
    let cluster = QuickStart::up_despite_crashes(&plane);
    cluster.a_pod_on_the_worker_reaches_a_service_by_name();
    cluster.causes_no_writes_for_a_minute();
    cluster.scales_to(3);
    cluster.scales_to(1);
    cluster.a_rollout_respects_a_disruption_budget();
    cluster.a_killed_worker_is_replaced();
    down_leaves_nothing(&plane, &cluster.docker);
}

struct QuickStart<'a> {
    plane: &'a TestPlane,
    docker: docker::Cluster,
}

impl<'a> QuickStart<'a> {
    fn up_despite_crashes(plane: &'a TestPlane) -> Self {
        // An `up` that gives up at once leaves the cluster to the controllers. The second one takes it over.
        plane.keelwright("up --timeout 1ms").fails_with(&["quick-start"]);
        let cluster = Self { plane, docker: docker::Cluster::of(plane) };

        let in_docker = |role| !cluster.docker.with_role(role).is_empty();
        let hosts = || items(plane.get("devmachines"));
        let bootstrapping =
            |count| hosts().iter().filter(|host| host["spec"]["providerID"].is_string()).count() >= count;
        let moments: [(&str, &dyn Fn() -> bool); 6] = [
            ("the network", &|| !cluster.docker.networks().is_empty()),
            ("a DevMachine", &|| !hosts().is_empty()),
            ("the control plane's container", &|| in_docker("control-plane")),
            ("kubeadm init", &|| bootstrapping(1)),
            ("the worker's container", &|| in_docker("worker")),
            ("kubeadm join", &|| bootstrapping(2)),
        ];
        let (mut machines, mut containers) = (BTreeSet::new(), BTreeSet::new());
        let mut record = || {
            machines.extend(items(plane.get("machines")).iter().map(name));
            containers.extend(cluster.docker.container_ids());
        };
        for (moment, has_come) in moments {
            wait_for(moment, has_come);
            plane.crash("controllers");
            record();
        }
        plane.keelwright("up").ok();
        record();

        assert_eq!((machines.len(), containers.len()), (2, 3), "{machines:?} {containers:?}");
        assert_eq!((hosts().len(), items(plane.get("kubeadmconfigs")).len()), (2, 2));
        assert_eq!((cluster.docker.networks().len(), cluster.docker.volumes().len()), (1, 2));
        fs::write(plane.scratch("workload"), plane.keelwright("get kubeconfig quick-start").ok()).unwrap();
        assert_eq!(cluster.ready_nodes(), machines);
        cluster
    }

    fn a_pod_on_the_worker_reaches_a_service_by_name(&self) {
        wait_for("the default service account", || self.kubectl("get serviceaccount default").succeeds());
        self.kubectl("apply -f -")
            .stdin(&include_str!("workload.yaml").replace("TEST_IMAGE", TEST_IMAGE))
            .ok();
        wait_for("the web server's answer", || {
            let fetch = "exec deployment/client -- timeout 3 wget -qO- http://web.default.svc.cluster.local";
            self.kubectl(fetch).output().stdout == b"hello\n"
        });
        let (worker, nodes) = (self.only_worker(), self.ready_nodes());
        let node_of = |app| self.pods(app)[0]["spec"]["nodeName"].as_str().unwrap().to_owned();
        assert_eq!(node_of("client"), worker);
        assert!(node_of("web") != worker && nodes.contains(&node_of("web")));
    }

    fn causes_no_writes_for_a_minute(&self) {
        let writes_over = |period| {
            let before = self.plane.writes();
            sleep(period);
            (before, self.plane.writes())
        };
        wait_for(
            "the cluster to settle",
            || matches!(writes_over(Duration::from_secs(10)), (before, after) if before == after),
        );
        let (before, after) = writes_over(Duration::from_mins(1));
        assert!(before.contains_key("POST machines"), "the count misses our writes: {before:?}");
        assert_eq!(before, after);
    }

    fn scales_to(&self, replicas: usize) {
        self.plane.kubectl(&format!("scale {WORKERS} --replicas {replicas}")).ok();
        self.settles_with(replicas);
    }

    fn a_rollout_respects_a_disruption_budget(&self) {
        let old = self.only_worker();
        self.kubectl("rollout status deployment/client --timeout 3m").ok();
        let guarded = name(&self.pods("client")[0]);
        self.kubectl("create poddisruptionbudget client --selector app=client --min-available 1").ok();
        self.plane.keelwright(&format!("rollout restart {WORKERS}")).ok();

        wait_for("the drain to name the guarded pod", || {
            let machine = self.plane.get(&format!("machine {old}"));
            condition(&machine, "Waiting", "True").is_some_and(|why| {
                why.contains(&guarded) && why.contains("PodDisruptionBudget default/client")
            })
        });
        let pod = self.kubectl(&format!("get pod {guarded} -o json")).json();
        assert!(pod["metadata"]["deletionTimestamp"].is_null() && condition(&pod, "Ready", "True").is_some());

        // A second pod starts on the new worker, and then the budget lets the first go.
        self.kubectl("scale deployment/client --replicas 2").ok();
        self.replaces(&old);
        assert!(self.pods("client").iter().all(|pod| name(pod) != guarded));
        self.kubectl("delete poddisruptionbudget client").ok();
    }

    fn a_killed_worker_is_replaced(&self) {
        let old = self.only_worker();
        self.plane.apply(include_str!("health-check.yaml"));
        docker::run("kill").arg(&self.docker.with_role("worker")[0]).ok();
        wait_for("the Machine to report its container", || {
            let machine = self.plane.get(&format!("machine {old}"));
            condition(&machine, "InfrastructureReady", "False")
                .is_some_and(|why| why.contains("container has stopped"))
        });
        self.replaces(&old);
    }

    fn replaces(&self, old: &str) {
        wait_for(&format!("Machine {old} to go"), || self.workers().iter().all(|worker| name(worker) != old));
        self.settles_with(1);
    }

    /// Waits until Machines, Nodes, containers and volumes agree on this many workers.
    fn settles_with(&self, count: usize) {
        let machines = wait_for_value(&format!("{count} ready workers"), || {
            let machines = items(self.plane.get("machines"));
            let ready = machines.iter().all(|machine| condition(machine, "Ready", "True").is_some());
            (ready && machines.len() == count + 1).then_some(machines)
        });
        let nodes: BTreeSet<_> = items(self.kubectl("get nodes -o json").json()).iter().map(name).collect();
        assert_eq!(nodes, machines.iter().map(name).collect());
        assert_eq!((self.docker.with_role("worker").len(), self.docker.volumes().len()), (count, count + 1));
    }

    fn kubectl(&self, arguments: &str) -> Run {
        self.plane.kubectl(arguments).env("KUBECONFIG", self.plane.scratch("workload"))
    }

    fn ready_nodes(&self) -> BTreeSet<String> {
        let nodes = items(self.kubectl("get nodes -o json").json());
        nodes.iter().filter(|node| condition(node, "Ready", "True").is_some()).map(name).collect()
    }

    fn pods(&self, app: &str) -> Vec<Value> {
        items(self.kubectl(&format!("get pods -l app={app} -o json")).json())
    }

    fn workers(&self) -> Vec<Value> {
        items(self.plane.get(&format!("machines {NOT_CONTROL_PLANE}")))
    }

    fn only_worker(&self) -> String {
        let workers = self.workers();
        assert_eq!(workers.len(), 1);
        name(&workers[0])
    }
}
