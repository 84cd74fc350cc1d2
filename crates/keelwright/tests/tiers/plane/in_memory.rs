//! Simulated clusters under all the controllers, seen through kubectl.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};

use keelwright_harness::{Run, TestPlane, wait_for, wait_for_value};
use serde_json::{Value, json};

const EXAMPLE: &str = include_str!("../../../../../examples/in-memory.yaml");
const WORKERS: &str = "machinedeployment/in-memory-workers";
const CONTROL_PLANE: &str = "kubeadmcontrolplane/in-memory-control-plane";

const SLOWER_TEMPLATE: &str = "
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevMachineTemplate
metadata: {name: slower}
spec:
  template:
    spec:
      backend:
        inMemory:
          node: {provisioning: {startupDuration: 1s, startupJitter: '0.5'}}
";

const GUARDED_POD: &str = "
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec: {containers: [{name: web, image: web}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
";

const HEALTH_CHECK: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {name: in-memory}
spec:
  clusterName: in-memory
  selector: {matchLabels: {cluster.x-k8s.io/deployment-name: in-memory-workers}}
  checks: {unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 0}]}
";

struct Example(TestPlane);

impl Example {
    fn up(replicas: u32) -> Self {
        let plane = TestPlane::new();
        plane
            .keelwright("up -f -")
            .stdin(&EXAMPLE.replace("replicas: 3", &format!("replicas: {replicas}")))
            .ok();
        fs::write(plane.scratch("workload"), plane.keelwright("get kubeconfig in-memory").ok()).unwrap();
        Self(plane)
    }

    /// kubectl in the simulated cluster.
    fn inside(&self, arguments: &str) -> Run {
        self.0.kubectl(arguments).env("KUBECONFIG", self.0.scratch("workload"))
    }

    /// Waits until nothing is left to do and this many Machines match the Nodes, and returns their names.
    #[track_caller]
    fn settled(&self, machines: usize) -> Vec<String> {
        let names = |list: &Value| {
            let items = list["items"].as_array().into_iter().flatten();
            Vec::from_iter(items.map(|item| item["metadata"]["name"].as_str().unwrap().to_owned()))
        };
        wait_for_value(&format!("{machines} settled machines"), || {
            let nodes = serde_json::from_slice(&self.inside("get nodes -o json").output().stdout).ok()?;
            let is_settled =
                self.0.keelwright("describe cluster in-memory -o json").json()["settled"] == true;
            Some(names(&self.0.get("machines")))
                .filter(|found| is_settled && found.len() == machines && *found == names(&nodes))
        })
    }

    #[track_caller]
    fn wait_until_described(&self, part: &str) {
        wait_for(part, || self.0.keelwright("describe cluster in-memory").ok().contains(part));
    }

    fn port(&self) -> u16 {
        serde_json::from_value(
            self.0.get("devcluster in-memory")["spec"]["controlPlaneEndpoint"]["port"].take(),
        )
        .unwrap()
    }
}

fn take(port: u16) -> Option<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()
}

#[test]
fn a_cluster_scales_and_rolls_and_frees_its_port_when_deleted() {
    let example = Example::up(1);
    let plane = &example.0;
    plane.kubectl(&format!("scale --replicas 3 {WORKERS} {CONTROL_PLANE}")).ok();
    let before = example.settled(6);
    assert_eq!(example.inside("get pods -A").ok().matches(" Running ").count(), 12);

    plane.apply(SLOWER_TEMPLATE);
    let template = json!({ "spec": { "infrastructureRef": { "name": "slower" } } });
    for (target, field) in [(CONTROL_PLANE, "machineTemplate"), (WORKERS, "template")] {
        plane
            .kubectl(&format!("patch {target} --type merge -p {}", json!({ "spec": { field: template } })))
            .ok();
    }
    assert!(example.settled(6).iter().all(|name| !before.contains(name)));

    plane.kubectl(&format!("scale --replicas 1 {WORKERS} {CONTROL_PLANE}")).ok();
    example.settled(2);
    let port = example.port();
    plane.keelwright("delete cluster in-memory --yes").ok();
    wait_for("the port to be free", || take(port).is_some());
}

#[test]
#[ignore = "long"]
fn a_restart_rebuilds_a_cluster_without_a_write_and_outwaits_a_taken_port() {
    let example = Example::up(3);
    let plane = &example.0;
    plane.apply(HEALTH_CHECK);
    plane.kubectl("wait --for jsonpath={.status.currentHealthy}=3 --timeout 3m mhc/in-memory").ok();
    let machines = example.settled(6);
    let port = example.port();

    let writes = plane.writes();
    plane.crash("controllers");
    // The controllers put this annotation back only once they have reached the rebuilt cluster.
    wait_for("every Node to be matched with its Machine again", || {
        let nodes = example.inside("get nodes -o json").output().stdout;
        String::from_utf8(nodes).unwrap().matches("\"cluster.x-k8s.io/machine\"").count() == 6
    });
    assert_eq!((example.settled(6), plane.writes()), (machines.clone(), writes));

    plane.keelwright("plane stop").ok();
    let squatter = take(port).unwrap();
    plane.keelwright("plane start").ok();
    example.wait_until_described(&format!("127.0.0.1:{port}, because the port is taken"));
    drop(squatter);
    assert_eq!(example.settled(6), machines);
}

#[test]
#[ignore = "slow"]
fn a_budget_holds_up_a_drain_until_it_is_lifted() {
    let example = Example::up(1);
    example
        .inside("apply -f -")
        .stdin(&GUARDED_POD.replace("image:", "imag:"))
        .fails_with(&["containers[0].imag"]);
    example.inside("apply -f -").stdin(GUARDED_POD).ok();
    let node = example.inside("get pod web -o jsonpath={.spec.nodeName}").ok();

    example.0.kubectl(&format!("delete machine {node} --wait=false")).ok();
    example.wait_until_described("default/web");
    assert!(example.inside(&format!("get node {node}")).ok().contains("Ready,SchedulingDisabled"));

    example
        .inside("apply -f -")
        .stdin(&GUARDED_POD.replace("matchLabels: {app: web}", "matchLabels: {tier: db}"))
        .ok();
    assert_eq!(
        example.inside("get pdb web -o jsonpath={.spec.selector.matchLabels}").ok(),
        r#"{"tier":"db"}"#
    );
    assert!(!example.settled(2).contains(&node));
    example.inside("get pod web").fails_with(&["not found"]);
}

#[test]
#[ignore = "long"]
fn a_dead_worker_is_remediated_and_a_dead_etcd_member_can_be_deleted() {
    let example = Example::up(3);
    example.0.apply(HEALTH_CHECK);
    let machines = example.settled(6);
    let (control_plane, worker) = (&machines[0], &machines[5]);
    example
        .0
        .kubectl(&format!("annotate devmachine {control_plane} {worker} keelwright.io/simulate=powered-off"))
        .ok();
    example.0.kubectl(&format!("wait --for delete --timeout 3m machine/{worker}")).ok();
    example.0.kubectl(&format!("delete --timeout 3m machine/{control_plane}")).ok();
    assert_eq!(example.settled(6).iter().filter(|name| machines.contains(name)).count(), 4);
}
