use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::annotations::DELETE_MACHINE;
use keelwright_api::cluster::Machine;
use keelwright_api::dev::DevMachine;
use keelwright_engine::{Step, Verb};
use keelwright_object::Kind;
use serde_json::{Value, json};

use super::*;
use crate::annotations::{FAILURE_DOMAIN, VERSION};

const NEW: &str = "v1.34.3";

fn object<K: Kind>(name: &str, spec: Value) -> K {
    let metadata = json!({ "namespace": "ns", "name": name, "uid": name });
    serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
}

struct Fixture {
    object: DevMachinePool,
    observed: Observed,
}

impl Fixture {
    /// Each word of `hosts` names one, and says by its parts how it differs from an available, current host.
    fn new(replicas: i32, hosts: &str) -> Self {
        let reference = json!({ "apiGroup": "", "kind": "DevMachinePool", "name": "dev" });
        let machine = json!({ "clusterName": "c", "version": NEW, "bootstrap": { "dataSecretName": "data" }, "infrastructureRef": reference });
        let pool =
            object("p", json!({ "clusterName": "c", "replicas": replicas, "template": { "spec": machine } }));
        let dev_cluster = object("c", json!({ "backend": { "docker": {} } }));
        let own: DevMachinePool = object("dev", json!({}));
        let members = hosts.split_whitespace().map(|name| member(name, &own)).collect();
        Self { object: own, observed: Observed { pool: Some(pool), dev_cluster: Some(dev_cluster), members } }
    }

    fn plan(&self) -> PoolPlan {
        PoolController::plan(
            &self.object,
            &self.observed,
            &Context::new(&self.object, None, Timestamp::UNIX_EPOCH),
        )
    }

    fn pool(&mut self) -> &mut MachinePool {
        self.observed.pool.as_mut().unwrap()
    }
}

fn member(name: &str, owner: &DevMachinePool) -> Member {
    let is = |part| name.contains(part);
    let version = if is("old") { "v1.33.4" } else { NEW };
    let mut host: DevMachine = object(name, json!({ "backend": { "docker": {} }, "providerID": name }));
    host.set_annotation(VERSION, version);
    owners::add(&mut host, owner);
    let mut machine: Machine = Machine::new(name, Default::default());
    machine.spec.version = (!is("booting")).then(|| version.into());
    if !is("booting") && !is("restored") {
        let reason = if is("down") { "NodeNotReady" } else { "NodeReady" };
        let conditions = ["Available", "NodeReady"].map(|type_| Condition::new(type_, !is("down"), reason));
        machine.status.get_or_insert_default().conditions.extend(conditions);
    }
    if is("marked") {
        machine.set_annotation(DELETE_MACHINE, "");
    }
    machine.metadata.deletion_timestamp = is("leaving").then_some(Time(Timestamp::UNIX_EPOCH));
    Member { host, machine: (!is("bare")).then_some(machine) }
}

fn created(plan: &PoolPlan) -> Vec<DevMachine> {
    let made =
        |step: &Step<_>| if let Step::Write(write) = step { write.created()?.parse().ok() } else { None };
    plan.steps().iter().filter_map(made).collect()
}

fn deleted(plan: &PoolPlan) -> String {
    let gone = |step: &Step<_>| match step {
        Step::Write(write) if write.verb == Verb::Delete => {
            Some(format!("{} {}", write.resource.kind, write.key.name))
        }
        _ => None,
    };
    plan.steps().iter().filter_map(gone).collect::<Vec<_>>().join(", ")
}

fn reason(plan: &PoolPlan) -> &str {
    plan.waits().first().map_or("", |wait| wait.reason.as_str())
}

#[test]
fn hosts_come_and_go_within_one_spare_and_the_least_useful_go_first() {
    for (replicas, hosts, made, gone, wait) in [
        (2, "a b", 0, "", ""),
        (0, "", 0, "", ""),
        (3, "a", 2, "", "ScalingUp"),
        (i32::MAX, "", 20, "", "ScalingUp"),
        (2, "a leaving", 0, "", "MachinesDeleting"),
        (2, "a booting c", 0, "Machine booting", "ScalingDown"),
        (2, "a down marked", 0, "Machine marked", "ScalingDown"),
        (1, "a bare", 0, "", "WaitingForMachines"),
        (0, "old b", 0, "Machine old, Machine b", "ScalingDown"),
        (2, "old1 old2", 1, "", "ScalingUp"),
        (2, "old1 old2 booting", 0, "", "RollingOut"),
        (2, "old1 old2 a", 0, "Machine old1", "ScalingDown"),
        (2, "old-leaving old2 a", 0, "", "MachinesDeleting"),
        (2, "old1 old-down booting", 0, "", "RollingOut"),
        (2, "old-down1 old-down2 a", 0, "Machine old-down1", "ScalingDown"),
        (2, "old1 old2 old-booting", 0, "Machine old-booting", "ScalingDown"),
        (2, "old1 old-restored booting", 0, "", "RollingOut"),
    ] {
        let plan = Fixture::new(replicas, hosts).plan();
        assert_eq!(
            (created(&plan).len(), &*deleted(&plan), reason(&plan)),
            (made, gone, wait),
            "{replicas}: {hosts}"
        );
    }
}

#[test]
fn a_new_host_has_the_pools_settings_and_labels_and_the_emptiest_failure_domain() {
    let mut fixture = Fixture::new(3, "");
    let docker =
        json!({ "customImage": "mine", "preLoadImages": ["app"], "extraMounts": [{ "hostPath": "/a" }] });
    fixture.object.spec.backend.docker = serde_json::from_value(docker.clone()).unwrap();
    fixture.pool().spec.failure_domains = vec!["east".into(), "west".into()];
    let hosts = created(&fixture.plan());
    assert_eq!(
        hosts.iter().filter_map(|host| host.annotation(FAILURE_DOMAIN)).collect::<Vec<_>>(),
        ["east", "west", "east"]
    );
    assert_eq!(json!(hosts[0].spec), json!({ "backend": { "docker": docker } }));
    assert_eq!(
        json!(hosts[0].metadata.labels),
        json!({ "cluster.x-k8s.io/cluster-name": "c", "cluster.x-k8s.io/pool-name": "p" })
    );
    assert_eq!((hosts[0].annotation(VERSION), owners::controller(&hosts[0])), (Some(NEW), None));
}

#[test]
fn a_repeated_attempt_makes_the_same_hosts_and_gives_up_those_no_longer_wanted() {
    let mut fixture = Fixture::new(2, "");
    let first = fixture.plan();
    fixture.object = first.outcome();
    let names = |plan: &PoolPlan| {
        std::collections::BTreeSet::from_iter(created(plan).into_iter().map(|host| host.key()))
    };
    assert_eq!(names(&fixture.plan()), names(&first));
    fixture.pool().spec.replicas = Some(0);
    assert_eq!(fixture.plan().unfinished(), [""; 0]);
}

#[test]
fn another_image_replaces_hosts_and_a_hosts_own_timeout_does_not() {
    let mut fixture = Fixture::new(1, "a");
    fixture.observed.members[0].host.spec.backend.docker.as_mut().unwrap().bootstrap_timeout =
        Some("9m".into());
    assert_eq!(fixture.plan().steps().len(), 0);
    fixture.object.spec.backend.docker.get_or_insert_default().custom_image = Some("mine".into());
    assert_eq!(created(&fixture.plan()).len(), 1);
}

#[test]
fn nothing_is_made_before_its_prerequisites() {
    type Edit = fn(&mut Fixture);
    let rows: [(Edit, &str); 5] = [
        (|it| it.observed.pool = None, "WaitingForMachinePool"),
        (|it| it.pool().spec.template.spec.infrastructure_ref.name = "other".into(), "WaitingForMachinePool"),
        (|it| it.observed.dev_cluster = None, "WaitingForClusterInfrastructureReady"),
        (|it| it.pool().spec.template.spec.bootstrap.data_secret_name = None, "WaitingForBootstrapData"),
        (
            |it| {
                it.observed.dev_cluster = Some(object("c", json!({ "backend": { "inMemory": {} } })));
                it.object.spec.backend.docker = Some(Default::default());
            },
            "BackendMismatch",
        ),
    ];
    for (edit, wanted) in rows {
        let mut fixture = Fixture::new(1, "");
        edit(&mut fixture);
        let plan = fixture.plan();
        assert_eq!((plan.steps().len(), reason(&plan)), (0, wanted));
        assert_eq!(plan.object.status.unwrap().ready, Some(false));
    }
}

#[test]
fn the_pool_reports_what_the_contract_asks_and_stays_ready_while_it_scales() {
    let mut fixture = Fixture::new(2, "a b");
    fixture.object = fixture.plan().outcome();
    fixture.pool().spec.replicas = Some(3);
    let DevMachinePool { spec, status, .. } = fixture.plan().object;
    let status = status.unwrap();
    assert_eq!((spec.provider_id_list, status.replicas), (vec!["a".to_owned(), "b".to_owned()], Some(2)));
    assert_eq!(
        (status.ready, status.infrastructure_machine_kind.as_deref()),
        (Some(true), Some("DevMachine"))
    );
    assert!(status.conditions.is_false("Ready") && status.instances[1].version.as_deref() == Some(NEW));
}

#[test]
fn a_deleted_pool_removes_hosts_through_their_machines_where_they_have_one() {
    let mut fixture = Fixture::new(2, "a bare");
    fixture.object.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
    assert_eq!(
        (&*deleted(&fixture.plan()), fixture.plan().releases()),
        ("Machine a, DevMachine bare", false)
    );
    fixture.observed.members.clear();
    assert!(fixture.plan().releases());
}
