use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::annotations::{DELETION_PROTECTION, KCP_CLEANUP_HOOK};
use keelwright_api::cluster::{
    Cluster, ClusterPhase, ClusterStatus, Machine, MachineDeployment, MachineSet, SECRET_TYPE,
};
use keelwright_api::labels;
use keelwright_api::meta::{ApiEndpoint, Condition};
use keelwright_contract::owners;
use keelwright_contract::provider::Contract;
use keelwright_engine::kubeconfig::Secrets;
use keelwright_engine::{Context, Controller, Unreachable};
use keelwright_object::{ApiObject, Object};
use serde_json::{Value, from_value, json};

use super::{ClusterController, ClusterPlan, Observed};
use crate::samples::{at, condition, mark_deleted, object, part, provider_object, reference, steps, waits};

struct Fixture {
    cluster: Cluster,
    network: Option<Object>,
    plane: Option<Object>,
    contract: Contract,
    observed: Observed,
    now: Timestamp,
}

impl Fixture {
    /// A Cluster as a user applies it, before any provider has worked.
    fn new() -> Self {
        let spec =
            json!({ "infrastructureRef": reference("Network"), "controlPlaneRef": reference("Plane") });
        Self {
            cluster: object("demo", json!({ "spec": spec })),
            network: Some(provider_object("Network", json!({}))),
            plane: Some(provider_object("Plane", json!({}))),
            contract: Contract::V1Beta2,
            observed: Observed { outage: Some(Unreachable::NoKubeconfig), ..Observed::default() },
            now: at(0),
        }
    }

    fn available() -> Self {
        let mut fixture = Self::new();
        for part in fixture.network.iter_mut().chain(&mut fixture.plane) {
            part.set_label(labels::CLUSTER_NAME, "demo");
            owners::add(part, &fixture.cluster);
        }
        fixture.finish_network();
        fixture.finish_plane();
        fixture.observed.outage = None;
        fixture.reconcile();
        fixture
    }

    fn finish_network(&mut self) {
        self.network.as_mut().unwrap().body = json!({
            "spec": { "controlPlaneEndpoint": { "host": "api.test", "port": 6443 } },
            "status": { "initialization": { "provisioned": true }, "failureDomains": [{ "name": "b" }, { "name": "a" }] },
        });
    }

    fn finish_plane(&mut self) {
        self.plane.as_mut().unwrap().body =
            json!({ "status": { "initialization": { "controlPlaneInitialized": true } } });
    }

    fn reconcile(&mut self) -> ClusterPlan {
        let cluster = &self.cluster;
        let spec = &self.cluster.spec;
        let find = |kind, object: &Option<Object>| part(cluster, kind, object.as_ref(), self.contract);
        self.observed.infrastructure =
            spec.infrastructure_ref.as_ref().map(|_| find("Network", &self.network));
        self.observed.control_plane = spec.control_plane_ref.as_ref().map(|_| find("Plane", &self.plane));
        let plan = ClusterController::plan(
            cluster,
            &self.observed,
            &Context::new(cluster, Some(cluster.clone()), self.now),
        );
        self.cluster = plan.outcome();
        plan
    }

    fn status(&mut self) -> &mut ClusterStatus {
        self.cluster.status.as_mut().unwrap()
    }

    fn condition(&mut self, type_: &str) -> &Condition {
        self.status().conditions.get(type_).unwrap()
    }
}

fn machine(name: &str, status: Value) -> Machine {
    object(name, json!({ "spec": Machine::default().spec, "status": status }))
}

fn deployment(name: &str, conditions: Value) -> MachineDeployment {
    let mut deployment: MachineDeployment = object(
        name,
        json!({ "spec": MachineDeployment::default().spec, "status": { "conditions": conditions } }),
    );
    deployment.spec.replicas = Some(3);
    deployment
}

fn owned<T: ApiObject>(mut child: T, owner: &impl ApiObject) -> T {
    owners::set_controller(&mut child, owner);
    child
}

fn set(name: &str) -> MachineSet {
    object(name, json!(MachineSet::default()))
}

#[test]
fn a_new_cluster_labels_and_owns_what_it_refers_to() {
    let label = "(metadata.labels.cluster.x-k8s.io/cluster-name)";
    assert_eq!(
        steps(&Fixture::new().reconcile()),
        [
            &format!("update Network ns/a {label}"),
            "adopt Network ns/a",
            &format!("update Plane ns/a {label}"),
            "adopt Plane ns/a"
        ]
    );
}

#[test]
fn each_phase_of_creation_names_what_it_waits_for() {
    let mut fixture = Fixture::new();
    fixture.observed.deployments = vec![deployment("workers", json!([]))];
    let mut after = |change: fn(&mut Fixture)| {
        change(&mut fixture);
        waits(&fixture.reconcile())
    };
    assert_eq!(after(|_| ()), "WaitingForInfrastructure: Network a is not ready");
    assert_eq!(after(Fixture::finish_network), "WaitingForControlPlane: Plane a is not available");
    assert_eq!(
        after(Fixture::finish_plane),
        "WaitingForConnection: There is no connection, because the cluster has no kubeconfig Secret yet"
    );
    assert_eq!(
        after(|fixture| fixture.observed.outage = None),
        "WaitingForWorkers: Not available: MachineDeployment workers"
    );
    assert_eq!(
        after(|fixture| fixture.observed.deployments[0] =
            deployment("workers", json!([condition("Available", "True", "")]))),
        ""
    );

    assert!(fixture.condition("Available").is_true());
    assert_eq!(fixture.status().phase, Some(ClusterPhase::Provisioned));
    assert_eq!(json!(fixture.status().failure_domains), json!([{ "name": "a" }, { "name": "b" }]));
    assert_eq!(fixture.cluster.spec.control_plane_endpoint, ApiEndpoint::new("api.test", 6443));
}

#[test]
fn an_endpoint_that_is_set_is_never_replaced() {
    let mut fixture = Fixture::new();
    fixture.cluster.spec.control_plane_endpoint = ApiEndpoint::new("mine.test", 443);
    fixture.finish_network();
    fixture.reconcile();
    assert_eq!(fixture.cluster.spec.control_plane_endpoint, ApiEndpoint::new("mine.test", 443));
}

#[test]
fn providers_on_the_older_contract_are_understood() {
    let mut fixture = Fixture::new();
    fixture.contract = Contract::V1Beta1;
    fixture.network.as_mut().unwrap().body = json!({
        "spec": { "controlPlaneEndpoint": { "host": "", "port": 0 } },
        "status": { "ready": true, "failureDomains": { "a": { "controlPlane": true } } },
    });
    fixture.plane.as_mut().unwrap().body = json!({
        "spec": { "replicas": 3, "controlPlaneEndpoint": { "host": "hosted.test", "port": 443 } },
        "status": { "initialized": true, "updatedReplicas": 1, "unavailableReplicas": 1 },
    });
    fixture.reconcile();
    assert_eq!(fixture.cluster.spec.control_plane_endpoint, ApiEndpoint::new("hosted.test", 443));
    let status = json!(fixture.status());
    assert_eq!(
        status["initialization"],
        json!({ "infrastructureProvisioned": true, "controlPlaneInitialized": true })
    );
    assert_eq!(status["failureDomains"], json!([{ "name": "a", "controlPlane": true }]));
    assert_eq!(
        status["controlPlane"],
        json!({ "desiredReplicas": 3, "upToDateReplicas": 1, "availableReplicas": 2 })
    );
}

#[test]
fn milestones_stay_when_providers_lose_their_status_or_vanish() {
    let mut fixture = Fixture::available();
    let before = fixture.status().clone();
    fixture.network.as_mut().unwrap().body = json!({});
    assert_eq!((steps(&fixture.reconcile()), &*fixture.status()), (vec![], &before));

    fixture.plane = None;
    assert_eq!(waits(&fixture.reconcile()), "WaitingForControlPlane: Plane a does not exist");
    assert_eq!(fixture.status().initialization, before.initialization);
    assert!(fixture.condition("ControlPlaneInitialized").is_true());
}

#[test]
fn a_lost_status_is_rebuilt_as_it_was() {
    let mut fixture = Fixture::available();
    let before = fixture.cluster.status.take();
    assert_eq!((steps(&fixture.reconcile()), fixture.cluster.status), (vec![], before));
}

#[test]
fn an_outage_makes_the_cluster_unavailable_and_is_named() {
    let mut fixture = Fixture::available();
    fixture.observed.outage = Some(Unreachable::NoAnswer { since: at(0), cause: "timed out".into() });
    assert!(waits(&fixture.reconcile()).ends_with("timed out"));
    assert!(fixture.condition("Available").is_false());
}

#[test]
fn an_availability_gate_holds_until_its_condition_is_good() {
    let mut fixture = Fixture::available();
    fixture.cluster.spec.availability_gates =
        from_value(json!([{ "conditionType": "Frozen", "polarity": "Negative" }])).unwrap();
    fixture.status().conditions.set(Condition::new("Frozen", true, "Frozen").with_message("until Monday"));
    assert_eq!(waits(&fixture.reconcile()), "WaitingForCondition: Frozen: until Monday");
    fixture.status().conditions.set(Condition::new("Frozen", false, "Thawed"));
    fixture.reconcile();
    assert!(fixture.condition("Available").is_true());
}

#[test]
fn a_standalone_control_plane_gets_a_kubeconfig_and_is_initialized_by_its_first_node() {
    let mut fixture = Fixture::available();
    fixture.cluster.spec.control_plane_ref = None;
    fixture.cluster.status = None;
    let authority = object("demo-ca", json!({ "data": { "tls.crt": "eA==", "tls.key": "eA==" } }));
    fixture.observed.secrets = Some(Secrets { kubeconfig: None, authority: Some(authority) });
    fixture.observed.control_plane_machines = vec![machine("first", json!({}))];
    let plan = fixture.reconcile();
    assert_eq!(steps(&plan), ["create the kubeconfig in Secret ns/demo-kubeconfig"]);
    assert_eq!(waits(&plan), "WaitingForControlPlane: No control plane Machine has a Node yet");

    let status = json!({ "nodeRef": { "name": "n" }, "conditions": [condition("Available", "True", "")] });
    fixture.observed.control_plane_machines = vec![machine("first", status)];
    fixture.reconcile();
    assert_eq!(fixture.status().initialization.control_plane_initialized, Some(true));
    assert!(fixture.condition("Available").is_true());
}

#[test]
fn workers_are_counted_once_however_they_are_owned() {
    let mut fixture = Fixture::available();
    let workers = deployment("workers", json!([condition("ScalingUp", "True", "from 1 to 3")]));
    let mut beneath = owned(set("beneath"), &workers);
    let mut lone = owned(set("lone"), &fixture.cluster);
    beneath.spec.replicas = Some(3);
    lone.spec.replicas = Some(2);
    let ready = json!({ "conditions": [condition("Ready", "True", "")] });
    fixture.observed.worker_machines =
        vec![owned(machine("a", ready), &beneath), machine("standalone", json!({}))];
    fixture.observed.deployments = vec![workers];
    fixture.observed.sets = vec![beneath, lone];
    fixture.reconcile();
    let counts = fixture.status().workers.clone();
    assert_eq!([counts.desired_replicas, counts.replicas, counts.ready_replicas], [6, 2, 1].map(Some));
    assert_eq!(fixture.condition("ScalingUp").message, "* MachineDeployment workers");
    assert!(fixture.condition("ScalingDown").is_false());
}

#[test]
fn deletion_goes_workers_control_plane_infrastructure() {
    let mut fixture = Fixture::available();
    mark_deleted(&mut fixture.cluster);
    let workers = deployment("workers", json!([]));
    let beneath = owned(set("beneath"), &workers);
    let stray = owned(machine("stray", json!({})), &set("vanished"));
    fixture.observed.worker_machines = vec![owned(machine("a", json!({})), &beneath), stray];
    fixture.observed.deployments = vec![workers];
    fixture.observed.sets = vec![beneath];
    fixture.observed.control_plane_machines = vec![machine("first", json!({}))];

    let plan = fixture.reconcile();
    assert_eq!(steps(&plan), ["delete MachineDeployment ns/workers", "delete Machine ns/stray"]);
    assert_eq!(
        waits(&plan),
        "WaitingForWorkersDeletion: MachineDeployment workers; Machine stray must be deleted first"
    );
    fixture.observed.deployments.clear();
    fixture.observed.worker_machines.clear();
    assert_eq!(steps(&fixture.reconcile()), ["delete MachineSet ns/beneath"]);
    fixture.observed.sets.clear();
    assert_eq!(steps(&fixture.reconcile()), ["delete Plane ns/a"]);
    fixture.plane = None;
    assert_eq!(steps(&fixture.reconcile()), ["delete Machine ns/first"]);
    fixture.observed.control_plane_machines.clear();
    let plan = fixture.reconcile();
    assert_eq!((steps(&plan), plan.releases()), (vec!["delete Network ns/a".into()], false));
    fixture.network = None;
    assert!(fixture.reconcile().releases());
}

#[test]
fn generated_secrets_go_before_the_finalizer_and_the_users_stay() {
    let secret = |name, type_| -> Secret { object(name, json!({ "type": type_ })) };
    let mut fixture = Fixture::available();
    mark_deleted(&mut fixture.cluster);
    let plane = fixture.plane.take().unwrap();
    let _ = fixture.network.take();
    let mut shared = owned(secret("shared", SECRET_TYPE), &fixture.cluster);
    owners::add(&mut shared, &set("other"));
    fixture.observed.remaining_secrets = vec![
        owned(secret("demo-ca", SECRET_TYPE), &plane),
        owned(secret("demo-kubeconfig", SECRET_TYPE), &fixture.cluster),
        owned(secret("credentials", "Opaque"), &fixture.cluster),
        secret("unowned", SECRET_TYPE),
        shared,
    ];
    let plan = fixture.reconcile();
    assert_eq!(steps(&plan), ["delete Secret ns/demo-ca", "delete Secret ns/demo-kubeconfig"]);
    assert!(!plan.releases());
    fixture.observed.remaining_secrets.drain(..2);
    assert!(fixture.reconcile().releases());
}

#[test]
fn the_hook_of_a_control_plane_that_is_gone_does_not_hold_up_deletion() {
    let mut fixture = Fixture::available();
    mark_deleted(&mut fixture.cluster);
    let mut orphan = machine("orphan", json!({}));
    orphan.set_annotation(KCP_CLEANUP_HOOK, "");
    fixture.plane = None;
    fixture.observed.control_plane_machines = vec![orphan];
    let unhook = format!("update Machine ns/orphan (metadata.annotations.{KCP_CLEANUP_HOOK})");
    assert_eq!(steps(&fixture.reconcile()), [&unhook, "delete Machine ns/orphan"]);
}

#[test]
fn a_protected_cluster_loses_nothing_to_a_deletion_that_got_past_admission() {
    let mut fixture = Fixture::available();
    mark_deleted(&mut fixture.cluster);
    fixture.cluster.set_annotation(DELETION_PROTECTION, "");
    let plan = fixture.reconcile();
    assert_eq!(
        (steps(&plan), plan.releases(), plan.waits()[0].reason.as_str()),
        (vec![], false, "DeletionProtected")
    );
}

#[test]
fn a_copied_cluster_does_not_delete_the_parts_of_the_original() {
    let mut fixture = Fixture::available();
    fixture.cluster.metadata.name = Some("copy".into());
    assert_eq!(waits(&fixture.reconcile()), "WaitingForInfrastructure: Network a belongs to Cluster demo");
    mark_deleted(&mut fixture.cluster);
    let plan = fixture.reconcile();
    assert_eq!((steps(&plan), plan.releases()), (vec![], true));
}

#[test]
fn a_pool_counts_once_whether_or_not_it_has_machines_and_is_deleted_from_the_top() {
    let pool = |name, available| {
        let machine =
            json!({ "clusterName": "demo", "bootstrap": {}, "infrastructureRef": reference("Group") });
        let status = json!({
            "replicas": 2, "readyReplicas": 1, "versions": [{ "version": "v1.34.3", "replicas": 2 }],
            "conditions": [condition("Available", available, "")],
        });
        let spec = json!({ "clusterName": "demo", "replicas": 3, "template": { "spec": machine } });
        object(name, json!({ "spec": spec, "status": status }))
    };
    let mut fixture = Fixture::available();
    fixture.observed.pools = vec![pool("bare", "False"), pool("full", "True")];
    let mut machine: Machine = object("m", json!({ "spec": fixture.observed.pools[1].spec.template.spec }));
    machine.set_label(labels::POOL_NAME, "full");
    owners::set_controller(&mut machine, &fixture.observed.pools[1]);
    fixture.observed.worker_machines = vec![machine];

    assert_eq!(waits(&fixture.reconcile()), "WaitingForWorkers: Not available: MachinePool bare");
    let workers = &fixture.cluster.status.as_ref().unwrap().workers;
    assert_eq!([workers.desired_replicas, workers.replicas, workers.ready_replicas], [6, 3, 1].map(Some));
    assert_eq!(json!(workers.versions), json!([{ "version": "v1.34.3", "replicas": 2 }]));

    mark_deleted(&mut fixture.cluster);
    assert_eq!(steps(&fixture.reconcile()), ["delete MachinePool ns/bare", "delete MachinePool ns/full"]);
}

#[test]
fn a_restored_cluster_that_is_deleted_waits_for_infrastructure_that_is_still_on_its_way() {
    let mut fixture = Fixture::available();
    fixture.cluster.metadata.uid = Some("restored".into());
    fixture.cluster.metadata.creation_timestamp = from_value(json!(at(0))).unwrap();
    mark_deleted(&mut fixture.cluster);
    let network = fixture.network.take();
    let plan = fixture.reconcile();
    assert!(plan.steps().is_empty() && waits(&plan).contains("Network a is not back"), "{}", waits(&plan));
    fixture.network = network;
    assert_eq!(steps(&fixture.reconcile()), ["delete Plane ns/a"]);
}

#[test]
fn a_control_plane_without_a_ready_condition_is_not_ready_once_the_cluster_is_being_deleted() {
    let mut fixture = Fixture::available();
    let older = |fixture: &mut Fixture| {
        let mut conditions = fixture.status().deprecated.v1beta1.conditions.iter();
        conditions.find(|condition| condition.type_ == "ControlPlaneReady").unwrap().reason.clone()
    };
    assert_eq!(older(&mut fixture), None);
    mark_deleted(&mut fixture.cluster);
    fixture.reconcile();
    assert_eq!(older(&mut fixture).as_deref(), Some("Deleting"));
}
