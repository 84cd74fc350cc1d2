//! The backend under the real engine, with the objects that the other controllers would make.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Secret};
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::condition_types::WAITING;
use keelwright_api::dev::{DevCluster, DevMachine, GROUP};
use keelwright_api::{annotations, labels};
use keelwright_client::{Part, Preconditions};
use keelwright_engine::{Clock, Context, Controller, Effects, Engine, Error, Plan, View};
use keelwright_object::{Key, Kind, Resource};
use keelwright_simulator::MemoryServer;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::*;

struct Plane {
    server: MemoryServer,
    world: World,
    clock: Clock,
    engine: JoinSet<()>,
}

impl Plane {
    fn empty(uid_prefix: &str, clock: Clock, world: World) -> Self {
        let mut plane =
            Self { server: MemoryServer::new(uid_prefix, clock), world, clock, engine: JoinSet::new() };
        plane.start();
        plane
    }

    /// With a cluster that has one machine of each name. Those that start with `cp` are its control plane.
    async fn with(machines: &[&str]) -> Self {
        Self::in_world(World::detached, machines).await
    }

    async fn in_world(world: fn(Clock) -> World, machines: &[&str]) -> Self {
        let clock = Clock::simulated(Timestamp::UNIX_EPOCH);
        let plane = Self::empty("first", clock, world(clock));
        let reference = json!({ "apiGroup": GROUP, "kind": "DevCluster", "name": "demo" });
        plane.create::<Cluster>("demo", json!({ "spec": { "infrastructureRef": reference } }));
        let provisioned = json!({ "status": { "initialization": { "infrastructureProvisioned": true } } });
        plane.patch::<Cluster>("demo", Part::Status, provisioned);
        plane.create::<DevCluster>("demo", json!({ "spec": { "backend": { "inMemory": {} } } }));
        plane.create::<Secret>("data", json!({ "stringData": { "value": "#cloud-config" } }));
        machines.iter().for_each(|name| plane.add_machine(name, json!({})));
        settle().await;
        plane
    }

    fn start(&mut self) {
        let mut engine =
            Engine::with(Arc::new(self.server.clone()), Arc::new(self.world.clone()), self.clock);
        crate::register_with(&mut engine, self.world.clone());
        self.engine = JoinSet::new();
        self.engine.spawn(engine.run());
    }

    /// As a new process would, with nothing in memory.
    async fn restart(&mut self) {
        self.world = World::detached(self.clock);
        self.start();
        settle().await;
    }

    fn create<K: Kind>(&self, name: &str, mut object: Value) -> Value {
        let metadata = json!({ "namespace": "ns", "name": name, "labels": { labels::CLUSTER_NAME: "demo" } });
        json_patch::merge(&mut object, &json!({ "metadata": metadata }));
        self.server.create_now(&Resource::of::<K>(), &object).unwrap()
    }

    fn add_machine(&self, name: &str, extra: Value) {
        let machine = json!({
            "metadata": { "finalizers": ["test"], "labels": { labels::CONTROL_PLANE: name.starts_with("cp").then_some("") } },
            "spec": {
                "clusterName": "demo", "version": "v1.33.1", "bootstrap": { "dataSecretName": "data" },
                "infrastructureRef": { "apiGroup": GROUP, "kind": "DevMachine", "name": name },
            },
        });
        let machine = self.create::<Machine>(name, machine);
        let owner = json!({
            "apiVersion": machine["apiVersion"], "kind": "Machine", "name": name, "uid": machine["metadata"]["uid"],
        });
        let mut object =
            json!({ "metadata": { "ownerReferences": [owner] }, "spec": { "backend": { "inMemory": {} } } });
        json_patch::merge(&mut object, &extra);
        self.create::<DevMachine>(name, object);
    }

    fn get<K: Kind>(&self, name: &str) -> Value {
        self.server.get_now(&Resource::of::<K>(), &Key::new("ns", name)).unwrap_or_default()
    }

    fn patch<K: Kind>(&self, name: &str, part: Part, patch: Value) {
        self.server.patch_now(&Resource::of::<K>(), &Key::new("ns", name), part, &patch).unwrap();
    }

    async fn delete<K: Kind>(&self, name: &str) {
        self.server
            .delete_now(&Resource::of::<K>(), &Key::new("ns", name), &Preconditions::default())
            .unwrap();
        settle().await;
    }

    async fn simulate(&self, name: &str, fault: Option<&str>) {
        self.patch::<DevMachine>(
            name,
            Part::Main,
            json!({ "metadata": { "annotations": { SIMULATE: fault } } }),
        );
        settle().await;
    }

    /// The reason of the object's wait.
    fn wait<K: Kind>(&self, name: &str) -> Option<String> {
        let object = self.get::<K>(name);
        let mut conditions = object["status"]["conditions"].as_array()?.iter();
        let waiting =
            conditions.find(|condition| condition["type"] == WAITING && condition["status"] == "True")?;
        Some(waiting["reason"].as_str()?.to_owned())
    }

    /// Each Node's name and readiness.
    fn nodes(&self) -> String {
        let nodes = self.world.simulations()[0].cluster.api().objects(&Resource::of::<Node>());
        let nodes = nodes.iter().map(|node| {
            format!("{}={}", node["metadata"]["name"], node["status"]["conditions"][3]["status"])
        });
        nodes.collect::<Vec<_>>().join(" ").replace('"', "")
    }

    fn members(&self) -> Vec<String> {
        self.world.simulations()[0].cluster.etcd_members().into_iter().map(|member| member.name).collect()
    }
}

/// The paused clock moves only once every task is idle.
async fn settle() {
    tokio::time::sleep(Duration::from_secs(5)).await;
}

#[tokio::test(start_paused = true)]
async fn a_restart_builds_the_same_cluster_and_writes_nothing() {
    let mut plane = Plane::with(&["cp1", "cp2", "cp3", "w1", "w2"]).await;
    assert_eq!(plane.get::<DevMachine>("w1")["spec"]["providerID"], "in-memory:////w1");
    plane.simulate("w2", Some("powered-off")).await;
    let state = |plane: &Plane| {
        let simulation = &plane.world.simulations()[0];
        (
            plane.server.version(),
            simulation.port,
            simulation.cluster.hosts(),
            plane.nodes(),
            plane.members().len(),
        )
    };
    let before = state(&plane);
    assert_eq!(before.3, "cp1=True cp2=True cp3=True w1=True w2=Unknown");

    plane.restart().await;
    assert_eq!(state(&plane), before);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_is_being_deleted_does_not_join_etcd_again() {
    let mut plane = Plane::with(&["cp1", "cp2"]).await;
    plane.delete::<Machine>("cp1").await;
    plane.restart().await;
    assert_eq!((plane.nodes(), plane.members()), ("cp1=True cp2=True".into(), vec!["cp2".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_moved_cluster_waits_for_its_dev_machines_and_until_the_source_frees_its_port() {
    let source = Plane::in_world(World::on_loopback, &["cp1"]).await;
    source.patch::<Machine>("cp1", Part::Main, json!({ "spec": { "providerID": "in-memory:////cp1" } }));
    let (port, hosts) = (source.world.simulations()[0].port, source.world.simulations()[0].cluster.hosts());
    let target = Plane::empty("second", source.clock, World::on_loopback(source.clock));
    let restore = |is_dev_machine: bool| {
        for (resource, mut object) in source.server.dump() {
            if resource.is::<DevMachine>() == is_dev_machine {
                object["metadata"]["resourceVersion"].take();
                target.server.create_now(&resource, &object).unwrap();
            }
        }
        settle()
    };

    restore(false).await;
    assert_eq!(target.wait::<DevCluster>("demo").as_deref(), Some("WaitingForMachines"));
    restore(true).await;
    let status = target.get::<DevCluster>("demo")["status"].to_string();
    assert!(status.contains(&format!("127.0.0.1:{}, because the port is taken", port.unwrap())), "{status}");

    let moved = json!({ "annotations": { annotations::DELETE_FOR_MOVE: "" }, "finalizers": null });
    source.patch::<DevCluster>("demo", Part::Main, json!({ "metadata": moved }));
    source.delete::<DevCluster>("demo").await;
    tokio::time::sleep(Duration::from_mins(1)).await;
    assert_eq!((target.wait::<DevCluster>("demo"), target.world.simulations()[0].port), (None, port));
    assert_eq!(target.world.simulations()[0].cluster.hosts(), hosts);
}

#[tokio::test(start_paused = true)]
async fn a_startup_takes_its_time_and_goes_on_over_a_restart() {
    let mut plane = Plane::with(&["cp1"]).await;
    let minute = json!({ "provisioning": { "startupDuration": "1m" } });
    plane.add_machine(
        "w1",
        json!({ "spec": { "backend": { "inMemory": { "vm": minute, "node": minute } } } }),
    );
    settle().await;
    assert_eq!(plane.wait::<DevMachine>("w1").as_deref(), Some("WaitingForStartupTimeout"));
    assert!(plane.get::<DevMachine>("w1")["spec"]["providerID"].is_null());

    tokio::time::sleep(Duration::from_mins(1)).await;
    plane.restart().await;
    assert!(plane.get::<DevMachine>("w1")["spec"]["providerID"].is_string());
    assert_eq!(plane.nodes(), "cp1=True");

    tokio::time::sleep(Duration::from_mins(1)).await;
    assert_eq!((plane.wait::<DevMachine>("w1"), plane.nodes()), (None, "cp1=True w1=True".into()));
}

#[tokio::test(start_paused = true)]
async fn a_simulated_fault_is_named_and_lasts_as_long_as_its_annotation() {
    let plane = Plane::with(&["cp1"]).await;
    plane.add_machine("w1", json!({ "metadata": { "annotations": { SIMULATE: "never-joins" } } }));
    let cases = [
        (Some("never-joins"), Some("NeverJoins"), "cp1=True"),
        (None, None, "cp1=True w1=True"),
        (Some("powered-off"), Some("PoweredOff"), "cp1=True w1=Unknown"),
        (Some("on-fire"), Some("InvalidSpec"), "cp1=True w1=True"),
    ];
    for (fault, wait, nodes) in cases {
        plane.simulate("w1", fault).await;
        assert_eq!(
            (plane.wait::<DevMachine>("w1").as_deref(), plane.nodes().as_str()),
            (wait, nodes),
            "{fault:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_goes_after_its_last_machine() {
    let plane = Plane::with(&["cp1", "w1"]).await;
    plane.delete::<DevCluster>("demo").await;
    plane.delete::<DevMachine>("w1").await;
    assert_eq!(plane.wait::<DevCluster>("demo").as_deref(), Some("WaitingForMachines"));
    assert_eq!(plane.nodes(), "cp1=True w1=Unknown");

    plane.delete::<DevMachine>("cp1").await;
    assert!(plane.get::<DevCluster>("demo").is_null() && plane.world.simulations().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_on_another_host_is_refused_by_name() {
    let plane = Plane::with(&[]).await;
    plane.patch::<DevCluster>(
        "demo",
        Part::Main,
        json!({ "spec": { "controlPlaneEndpoint": { "host": "api.test" } } }),
    );
    settle().await;
    assert_eq!(plane.wait::<DevCluster>("demo").as_deref(), Some("InvalidEndpoint"));
}

/// Stands for the controllers that report on a workload cluster.
struct Watcher;

impl Controller for Watcher {
    type Object = Machine;
    type Observed = bool;
    type Action = Infallible;

    async fn observe(&self, _: &Machine, _: &Context, view: &View) -> Result<bool, Error> {
        Ok(view.workload("ns", "demo").await?.is_ok())
    }

    fn plan(object: &Machine, answers: &bool, context: &Context) -> Plan<Machine> {
        let mut plan = Plan::new(object, context);
        if !answers {
            plan.wait(keelwright_engine::Reason::declared("Unreachable"), "The cluster does not answer");
        }
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

#[tokio::test(start_paused = true)]
async fn other_controllers_report_a_cluster_that_is_not_rebuilt_only_after_a_while() {
    let plane = Plane::with(&["cp1"]).await;
    let kubeconfig =
        json!({ "clusters": [{ "name": "demo", "cluster": { "server": "https://127.0.0.1:1" } }] });
    plane.create::<Secret>("demo-kubeconfig", json!({ "stringData": { "value": kubeconfig.to_string() } }));
    let answered = json!({ "type": "RemoteConnectionProbe", "status": "True" });
    plane.patch::<Cluster>("demo", Part::Status, json!({ "status": { "conditions": [answered] } }));
    let nothing_rebuilt = World::detached(plane.clock);
    let mut engine = Engine::with(Arc::new(plane.server.clone()), Arc::new(nothing_rebuilt), plane.clock);
    engine.register(Watcher);
    tokio::spawn(engine.run());

    settle().await;
    assert_eq!(plane.wait::<Machine>("cp1"), None);
    tokio::time::sleep(Duration::from_mins(1)).await;
    assert_eq!(plane.wait::<Machine>("cp1").as_deref(), Some("Unreachable"));
}
