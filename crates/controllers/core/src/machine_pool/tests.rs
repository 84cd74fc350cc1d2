use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use keelwright_api::annotations::{MACHINE, OWNER_KIND, OWNER_NAME, REPLICAS_MANAGED_BY};
use keelwright_api::cluster::{Cluster, Machine, MachinePool, MachinePoolPhase, MachinePoolStatus};
use keelwright_api::meta::Condition;
use keelwright_api::{labels, taints};
use keelwright_contract::owners;
use keelwright_contract::provider::Contract;
use keelwright_engine::{Context, Controller, Step, Verb};
use keelwright_object::{ApiObject, Object};
use serde_json::{Value, json};

use super::{MachinePoolController, Observed, PoolPlan};
use crate::samples::{at, condition, mark_deleted, object, part, provider_object, reference, steps, waits};

type Edit = fn(&mut Fixture);

struct Fixture {
    pool: MachinePool,
    cluster: Cluster,
    config: Option<Object>,
    group: Option<Object>,
    contract: Contract,
    machines: Vec<Machine>,
    hosts: Vec<Object>,
    nodes: Result<Vec<Node>, String>,
    now: Timestamp,
}

/// A Ready Node with the provider ID `test://NAME`, as kubeadm registers it.
fn node(name: &str, version: &str) -> Node {
    let taint = json!({ "key": taints::UNINITIALIZED, "effect": "NoSchedule" });
    let ready = json!({ "type": "Ready", "status": "True", "lastTransitionTime": at(0) });
    let spec = json!({ "providerID": format!("test://{name}"), "taints": [taint] });
    let status = json!({ "conditions": [ready], "nodeInfo": { "kubeletVersion": version } });
    object(name, json!({ "metadata": { "namespace": "" }, "spec": spec, "status": status }))
}

impl Fixture {
    /// A pool of two, whose parts it has adopted and no provider has worked on.
    fn new() -> Self {
        let machine = json!({
            "clusterName": "demo",
            "version": "v1.34.3",
            "bootstrap": { "configRef": reference("Config") },
            "infrastructureRef": reference("Group"),
        });
        let spec = json!({ "clusterName": "demo", "replicas": 2, "template": { "spec": machine } });
        let pool: MachinePool = object("p", json!({ "spec": spec }));
        let [config, group] = ["Config", "Group"].map(|kind| {
            let mut part = provider_object(kind, json!({}));
            part.set_label(labels::CLUSTER_NAME, "demo");
            owners::set_controller(&mut part, &pool);
            Some(part)
        });
        let cluster = object("demo", json!({ "spec": {} }));
        let contract = Contract::V1Beta2;
        let machines = Vec::new();
        let hosts = Vec::new();
        let nodes = Ok(Vec::new());
        Self { pool, cluster, config, group, contract, machines, hosts, nodes, now: at(0) }
    }

    /// At rest without Machines. Node `c` is somebody else's.
    fn running() -> Self {
        let mut fixture = Self::new();
        fixture.offer_data("data");
        fixture.list(&["a", "b"]);
        fixture.nodes = Ok(["a", "b", "c"].map(|name| node(name, "v1.34.3")).into());
        fixture.reconcile();
        fixture
    }

    /// At rest with the Machine `h`.
    fn with_a_machine() -> Self {
        let mut fixture = Self::new();
        fixture.offer_data("data");
        fixture.list(&["a"]);
        fixture.group()["status"]["infrastructureMachineKind"] = "Host".into();
        fixture.nodes = Ok(vec![node("a", "v1.34.3")]);
        fixture.hosts = vec![provider_object("Host", json!({}))];
        fixture.hosts[0].metadata.name = Some("h".into());
        fixture.pool.spec.template.metadata.labels.insert("tier".into(), "gold".into());
        let plan = fixture.reconcile();
        let [Step::Write(write)] = plan.steps() else { panic!("{:?}", steps(&plan)) };
        fixture.machines = vec![write.created().unwrap().parse().unwrap()];
        fixture.report_on_machine(Condition::new("UpToDate", true, "UpToDate"));
        fixture
    }

    fn report_on_machine(&mut self, condition: Condition) {
        self.machines[0].status.get_or_insert_default().conditions.set(condition);
    }

    fn offer_data(&mut self, name: &str) {
        let status =
            json!({ "initialization": { "dataSecretCreated": true }, "ready": true, "dataSecretName": name });
        self.config.as_mut().unwrap().body = json!({ "status": status });
    }

    fn list(&mut self, names: &[&str]) {
        let ids: Vec<_> = names.iter().map(|name| format!("test://{name}")).collect();
        let status = json!({ "initialization": { "provisioned": true }, "replicas": names.len() });
        *self.group() = json!({ "spec": { "providerIDList": ids }, "status": status });
    }

    fn group(&mut self) -> &mut Value {
        &mut self.group.as_mut().unwrap().body
    }

    fn node(&mut self, index: usize) -> &mut Node {
        &mut self.nodes.as_mut().unwrap()[index]
    }

    /// Plans, and applies the changes to the pool and the edits of Nodes.
    fn reconcile(&mut self) -> PoolPlan {
        let observed = Observed {
            bootstrap: Some(part(&self.pool, "Config", self.config.as_ref(), self.contract)),
            infrastructure: part(&self.pool, "Group", self.group.as_ref(), self.contract),
            machines: self.machines.clone(),
            hosts: self.hosts.clone(),
            nodes: self.nodes.clone(),
            unowned_data: None,
        };
        let context = Context::new(&self.pool, Some(self.cluster.clone()), self.now);
        let plan = MachinePoolController::plan(&self.pool, &observed, &context);
        self.pool = plan.outcome();
        for step in plan.steps() {
            if let Step::Workload(write) = step
                && let Verb::Patch(_, patch) = &write.verb
            {
                let node =
                    self.nodes.iter_mut().flatten().find(|node| node.name() == write.key.name).unwrap();
                let mut json = json!(node);
                json_patch::merge(&mut json, patch);
                *node = serde_json::from_value(json).unwrap();
            }
        }
        plan
    }

    fn status(&self) -> &MachinePoolStatus {
        self.pool.status.as_ref().unwrap()
    }

    /// Current, ready, available and up to date.
    fn counts(&self) -> [i32; 4] {
        let status = self.status();
        [status.replicas, status.ready_replicas, status.available_replicas, status.up_to_date_replicas]
            .map(Option::unwrap)
    }
}

#[test]
fn a_pool_names_each_thing_that_it_waits_for_in_turn() {
    use MachinePoolPhase::*;
    let mut fixture = Fixture::new();
    let stages: [(Edit, MachinePoolPhase, &str); 6] = [
        (|_| {}, Pending, "WaitingForBootstrapData: Config a is not ready"),
        (|it| it.offer_data("data"), Provisioning, "WaitingForInfrastructure: Group a is not provisioned"),
        (|it| it.list(&["a"]), ScalingUp, "WaitingForInfrastructure: Group a has too few hosts"),
        (
            |it| it.list(&["a", "b"]),
            ScalingUp,
            "WaitingForNodes: Group a lacks Ready Nodes: 0 of the 2 wanted replicas are available",
        ),
        (|it| it.nodes = Ok(vec![node("a", "v1.34.3"), node("b", "v1.34.3")]), Running, ""),
        (
            |it| it.pool.spec.replicas = Some(1),
            ScalingDown,
            "WaitingForInfrastructure: Group a has too many hosts",
        ),
    ];
    for (edit, phase, wait) in stages {
        edit(&mut fixture);
        assert_eq!((waits(&fixture.reconcile()).as_str(), fixture.status().phase), (wait, Some(phase)));
    }
    assert_eq!(fixture.pool.spec.provider_id_list, ["test://a", "test://b"]);
    assert_eq!(fixture.pool.spec.template.spec.bootstrap.data_secret_name.as_deref(), Some("data"));
}

#[test]
fn either_field_says_that_the_providers_pool_is_provisioned_under_either_contract() {
    for contract in [Contract::V1Beta1, Contract::V1Beta2] {
        for (status, listed) in [
            (json!({ "ready": true }), 1),
            (json!({ "initialization": { "provisioned": true } }), 1),
            (json!({ "ready": false }), 0),
        ] {
            let mut fixture = Fixture { contract, ..Fixture::new() };
            *fixture.group() = json!({ "spec": { "providerIDList": ["test://a"] }, "status": status });
            fixture.reconcile();
            assert_eq!(fixture.pool.spec.provider_id_list.len(), listed, "{contract:?} {status}");
        }
    }
}

#[test]
fn a_pool_without_machines_marks_and_untaints_its_own_nodes_and_is_then_quiet() {
    let mut fixture = Fixture::running();
    assert_eq!(fixture.counts(), [2; 4]);
    assert_eq!(fixture.node(0).annotation(OWNER_KIND), Some("MachinePool"));
    assert_eq!(fixture.node(0).spec.as_ref().unwrap().taints, None);
    assert_eq!(*fixture.node(2), node("c", "v1.34.3"));
    assert_eq!(
        json!(fixture.status().node_refs[1]),
        json!({ "apiVersion": "v1", "kind": "Node", "name": "b", "uid": "uid-b" })
    );
    let before = fixture.pool.clone();
    assert_eq!((steps(&fixture.reconcile()).len(), &fixture.pool), (0, &before));

    let taint = json!({ "key": "gpu", "effect": "NoSchedule", "propagation": "Always" });
    fixture.pool.spec.template.spec.taints = vec![serde_json::from_value(taint).unwrap()];
    fixture.reconcile();
    assert_eq!(fixture.node(1).spec.as_ref().unwrap().taints.as_ref().unwrap()[0].key, "gpu");
}

#[test]
fn a_node_is_retired_only_on_the_providers_word() {
    fn scale_to(fixture: &mut Fixture, names: &[&str]) {
        fixture.pool.spec.replicas = names.len().try_into().ok();
        fixture.list(names);
    }
    fn silence(fixture: &mut Fixture, index: usize) {
        fixture.node(index).status.as_mut().unwrap().conditions.as_mut().unwrap()[0].status =
            "Unknown".into();
    }
    let rows: [(&str, Edit, &[&str]); 11] = [
        ("scaled down", |it| scale_to(it, &["a"]), &["b"]),
        ("scaled to zero", |it| scale_to(it, &[]), &["a", "b"]),
        ("replaced", |it| it.list(&["a", "new"]), &["b"]),
        ("left out of a short list while it reports", |it| it.list(&["a"]), &[]),
        (
            "left out of a short list, and silent",
            |it| {
                it.list(&["a"]);
                silence(it, 1);
            },
            &["b"],
        ),
        (
            "the provider reports no hosts although some are wanted",
            |it| {
                it.list(&[]);
                silence(it, 1);
            },
            &[],
        ),
        (
            "dropped while the pool lost its status",
            |it| {
                scale_to(it, &["a"]);
                it.pool.status = None;
            },
            &["b"],
        ),
        ("the list is not filled in", |it| it.group()["spec"] = json!({}), &[]),
        ("the provider's pool lost its status", |it| *it.group() = json!({}), &[]),
        ("the provider's pool is missing", |it| it.group = None, &[]),
        (
            "it has a Machine",
            |it| {
                scale_to(it, &["a"]);
                it.node(1).set_annotation(MACHINE, "m");
            },
            &[],
        ),
    ];
    for (case, edit, retired) in rows {
        let mut fixture = Fixture::running();
        edit(&mut fixture);
        let wanted: Vec<_> =
            retired.iter().map(|name| format!("delete Node {name} in the workload cluster")).collect();
        assert_eq!(steps(&fixture.reconcile()), wanted, "{case}");
    }
}

#[test]
fn nodes_count_by_their_readiness_its_age_and_their_version() {
    let rows: [(Edit, [i32; 4], &str); 6] = [
        (|it| it.node(0).status.as_mut().unwrap().conditions = None, [2, 1, 1, 2], "WaitingForNodes"),
        (|it| it.pool.spec.template.spec.min_ready_seconds = Some(30), [2, 2, 0, 2], "WaitingForNodes"),
        (|it| *it.node(0) = node("a", "v1.33.9"), [2, 2, 2, 1], "WaitingForInfrastructure"),
        (|it| *it.node(0) = node("a", "v1.34.2"), [2, 2, 2, 1], "WaitingForInfrastructure"),
        (|it| *it.node(0) = node("a", "v1.34.5-cloud.1"), [2; 4], ""),
        (|it| it.nodes = Err("it is dark".into()), [2; 4], "WaitingForConnection"),
    ];
    for (edit, counts, reason) in rows {
        let mut fixture = Fixture::running();
        edit(&mut fixture);
        let plan = fixture.reconcile();
        assert_eq!(
            (fixture.counts(), plan.waits().first().map_or("", |wait| wait.reason.as_str())),
            (counts, reason)
        );
        assert_eq!(plan.recheck(), (counts[2] == 0).then(|| at(30)));
    }
}

#[test]
fn a_pool_that_is_scaled_from_outside_wants_as_many_as_its_provider_has() {
    for (value, phase, waits) in
        [("", MachinePoolPhase::Running, 0), ("false", MachinePoolPhase::ScalingUp, 1)]
    {
        let mut fixture = Fixture::running();
        fixture.pool.spec.replicas = Some(5);
        fixture.pool.set_annotation(REPLICAS_MANAGED_BY, value);
        assert_eq!((fixture.reconcile().waits().len(), fixture.status().phase), (waits, Some(phase)));
        assert_eq!(fixture.pool.spec.replicas, Some(5));
    }
    let mut fixture = Fixture::running();
    fixture.pool.set_annotation(REPLICAS_MANAGED_BY, "cloud");
    fixture.list(&["a", "b", "new"]);
    fixture.reconcile();
    assert_eq!(fixture.status().phase, Some(MachinePoolPhase::Scaling));
}

#[test]
fn a_pool_follows_its_config_to_other_data() {
    let mut fixture = Fixture::running();
    fixture.offer_data("next");
    fixture.reconcile();
    assert_eq!(fixture.pool.spec.template.spec.bootstrap.data_secret_name.as_deref(), Some("next"));
}

#[test]
fn each_host_gets_one_machine_which_then_looks_after_the_node() {
    let mut fixture = Fixture::with_a_machine();
    let machine = &fixture.machines[0];
    assert!(owners::is_controlled_by(machine, &fixture.pool));
    assert_eq!((machine.label(labels::POOL_NAME), machine.label("tier")), (Some("p"), Some("gold")));
    assert_eq!(
        json!(machine.spec.infrastructure_ref),
        json!({ "apiGroup": "provider.test", "kind": "Host", "name": "h" })
    );
    assert_eq!(
        (json!(machine.spec.bootstrap), &machine.spec.version),
        (json!({ "dataSecretName": "" }), &None)
    );
    let plan = fixture.reconcile();
    assert_eq!((steps(&plan).len(), plan.unfinished().len()), (0, 0));
    assert_eq!(fixture.node(0).annotation(OWNER_NAME), None);
}

#[test]
fn what_is_going_gets_no_machine() {
    let rows: [Edit; 2] =
        [|it| mark_deleted(&mut it.hosts[0]), |it| mark_deleted(it.group.as_mut().unwrap())];
    for edit in rows {
        let mut fixture = Fixture::with_a_machine();
        fixture.machines.clear();
        edit(&mut fixture);
        let plan = fixture.reconcile();
        assert_eq!((steps(&plan).len(), plan.unfinished().len()), (0, 0));
    }
}

#[test]
fn a_machine_takes_its_kubelets_version_and_is_judged_by_it() {
    let mut fixture = Fixture::with_a_machine();
    fixture.machines[0].status.as_mut().unwrap().node_info = node("a", "v1.33.4").status.unwrap().node_info;
    let wanted = ["update Machine ns/h (spec.version)", "update Machine ns/h (status.conditions)"];
    assert_eq!(steps(&fixture.reconcile()), wanted);
    assert!(fixture.status().conditions.is_true("RollingOut"));
}

#[test]
fn a_machine_is_deleted_if_it_fails_its_check_or_its_host_was_taken_away() {
    for (conditions, is_deleted) in [
        (vec![("InfrastructureReady", "ObjectDeleted")], true),
        (vec![("InfrastructureReady", "ObjectDoesNotExist")], false),
        (vec![("HealthCheckSucceeded", "Unhealthy"), ("OwnerRemediated", "Waiting")], true),
        (vec![("HealthCheckSucceeded", "Unhealthy")], false),
    ] {
        let mut fixture = Fixture::with_a_machine();
        conditions
            .iter()
            .for_each(|(type_, why)| fixture.report_on_machine(Condition::new(*type_, false, *why)));
        assert_eq!(
            steps(&fixture.reconcile()),
            is_deleted.then_some("delete Machine ns/h").into_iter().collect::<Vec<_>>(),
            "{conditions:?}"
        );
    }
}

#[test]
fn deletion_takes_the_providers_pool_then_machines_then_the_config() {
    let mut fixture = Fixture::with_a_machine();
    mark_deleted(&mut fixture.pool);
    let stages: [(Edit, &[&str]); 4] = [
        (|_| {}, &["delete Group ns/a"]),
        (|it| it.group = None, &["delete Machine ns/h"]),
        (|it| it.machines.clear(), &["delete Config ns/a"]),
        (|it| it.config = None, &[]),
    ];
    for (edit, wanted) in stages {
        edit(&mut fixture);
        let plan = fixture.reconcile();
        assert_eq!(
            (steps(&plan), plan.releases()),
            (wanted.iter().map(ToString::to_string).collect(), wanted.is_empty())
        );
    }
}

#[test]
fn a_deleted_pool_takes_its_nodes_along_for_as_long_as_its_limit_allows() {
    let mut fixture = Fixture::running();
    mark_deleted(&mut fixture.pool);
    fixture.group = None;
    fixture.config = None;
    assert_eq!(
        steps(&fixture.reconcile()),
        ["a", "b"].map(|name| format!("delete Node {name} in the workload cluster"))
    );
    fixture.nodes = Err("it is dark".into());
    assert_eq!(waits(&fixture.reconcile()), "DeletingNodes: The Nodes are out of reach, because it is dark");
    fixture.now = at(10);
    let plan = fixture.reconcile();
    assert!(plan.releases() && steps(&plan)[0].contains(crate::leftover_nodes::LEFT_BY));
}

#[test]
fn a_deleted_pool_keeps_nodes_that_still_report_while_the_providers_pool_is_not_restored() {
    let mut fixture = Fixture::running();
    mark_deleted(&mut fixture.pool);
    fixture.pool.status = None;
    fixture.group = None;
    fixture.config = None;
    let plan = fixture.reconcile();
    assert!(plan.steps().is_empty() && waits(&plan).starts_with("WaitingForRestore"));
    fixture.pool.set_annotation(keelwright_engine::restore::RESTORE_COMPLETE, "true");
    assert_eq!(fixture.reconcile().steps().len(), 2);
}

#[test]
fn a_copied_manifest_takes_nothing_of_the_original_along() {
    let mut fixture = Fixture::running();
    fixture.pool.metadata.name = Some("copy".into());
    assert_eq!(steps(&fixture.reconcile()), [""; 0]);
    mark_deleted(&mut fixture.pool);
    let plan = fixture.reconcile();
    assert_eq!((steps(&plan).len(), plan.releases()), (0, true));
}

#[test]
fn the_providers_own_verdict_is_mirrored() {
    let mut fixture = Fixture::running();
    fixture.group()["status"]["conditions"] = json!([condition("Ready", "False", "out of quota")]);
    fixture.reconcile();
    assert_eq!(fixture.status().conditions.get("InfrastructureReady").unwrap().message, "out of quota");
}

#[test]
fn a_provisioned_pool_follows_its_hosts_while_the_provider_is_not_ready() {
    let mut fixture = Fixture::running();
    fixture.list(&["a", "b", "c"]);
    fixture.group.as_mut().unwrap().body["status"] = json!({ "ready": false, "replicas": 3 });
    fixture.reconcile();
    assert_eq!(fixture.pool.spec.provider_id_list, ["test://a", "test://b", "test://c"]);
    assert_eq!(fixture.pool.status.unwrap().deprecated.v1beta1.ready_replicas, Some(3));
}
