use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::{Cluster, MachinePhase, MachineSet};
use keelwright_api::meta::Condition;
use keelwright_api::{annotations, labels, taints};
use keelwright_contract::owners;
use keelwright_contract::provider::Contract;
use keelwright_object::ApiObject;
use serde_json::{from_value, json};

use super::fixture::{Fixture, healthy_node};
use crate::samples::{at, condition, object, steps, waits};

fn taints_of(fixture: &mut Fixture) -> Vec<String> {
    fixture
        .node()
        .spec
        .iter()
        .flat_map(|spec| spec.taints.iter().flatten())
        .map(|taint| taint.key.clone())
        .collect()
}

#[test]
fn a_new_machine_joins_its_cluster_and_takes_over_its_parts() {
    let mut fixture = Fixture::new();
    let label = "(metadata.labels.cluster.x-k8s.io/cluster-name)";
    assert_eq!(
        steps(&fixture.reconcile()),
        [
            &format!("update Config ns/a {label}"),
            "adopt Config ns/a",
            &format!("update Host ns/a {label}"),
            "adopt Host ns/a"
        ]
    );
    assert_eq!(fixture.machine.label(labels::CLUSTER_NAME), Some("demo"));
    assert_eq!(owners::name_of::<Cluster>(&fixture.machine).as_deref(), Some("demo"));
}

#[test]
fn a_restored_member_of_a_set_is_not_taken_for_a_standalone_machine() {
    let mut fixture = Fixture::new();
    fixture.machine.set_label(labels::SET_NAME, "workers");
    fixture.reconcile();
    assert_eq!(fixture.machine.metadata.owner_references, None);
}

#[test]
fn each_phase_of_creation_names_what_it_waits_for() {
    let mut fixture = Fixture::new();
    let mut after = |change: fn(&mut Fixture)| {
        change(&mut fixture);
        (waits(&fixture.reconcile()), fixture.status().phase.unwrap())
    };
    let seen = [
        after(|_| ()),
        after(Fixture::finish_bootstrap),
        after(Fixture::finish_host),
        after(|fixture| fixture.nodes = Ok(vec![healthy_node("n")])),
    ];
    let expected = [
        ("WaitingForBootstrapData: Config a is not ready", MachinePhase::Pending),
        ("WaitingForInfrastructure: Host a is not ready", MachinePhase::Provisioning),
        ("WaitingForNode: No Node has the provider ID test://1 yet", MachinePhase::Provisioned),
        ("", MachinePhase::Running),
    ];
    assert_eq!(seen, expected.map(|(wait, phase)| (wait.to_owned(), phase)));
    assert!(fixture.condition("Available").is_true());
}

#[test]
fn a_provider_on_the_older_contract_is_understood() {
    let mut fixture = Fixture::new();
    fixture.contract = Contract::V1Beta1;
    fixture.config.as_mut().unwrap().body = json!({ "status": { "ready": true, "dataSecretName": "data" } });
    let addresses = json!([{ "type": "Odd", "address": "x" }, { "type": "Hostname", "address": "host" }]);
    let ready = json!({ "type": "Ready", "status": "False", "reason": "not a word", "severity": "Error" });
    fixture.host.as_mut().unwrap().body = json!({
        "spec": { "providerID": "test://1", "failureDomain": "rack-1" },
        "status": { "ready": true, "addresses": addresses, "conditions": [ready], "failureMessage": "on fire" },
    });
    fixture.reconcile();
    let spec = &fixture.machine.spec;
    let copied = [&spec.bootstrap.data_secret_name, &spec.provider_id, &spec.failure_domain];
    assert_eq!(json!(copied), json!(["data", "test://1", "rack-1"]));
    assert_eq!(json!(fixture.status().addresses), json!([addresses[1]]));
    let mirrored = Condition::new("InfrastructureReady", false, "NotReady").with_message("on fire");
    assert_eq!(*fixture.condition("InfrastructureReady"), mirrored);

    assert_eq!(fixture.reconcile().waits()[0].message, "Host a is not ready: not a word: on fire");
    let older = json!(fixture.status().deprecated.v1beta1);
    assert_eq!(older["failureMessage"], "Host a has failed: on fire");
    let ready = json!({ "type": "InfrastructureReady", "status": "False", "reason": "not a word", "severity": "Error" });
    assert!(older["conditions"].as_array().unwrap().contains(&ready), "{older}");
}

#[test]
fn the_output_of_a_failed_bootstrap_reaches_the_machine() {
    let mut fixture = Fixture::new();
    let failure = condition("Ready", "False", "kubeadm failed:\nport 6443 is in use");
    fixture.host.as_mut().unwrap().body = json!({ "status": { "conditions": [failure] } });
    fixture.reconcile();
    assert_eq!(fixture.condition("InfrastructureReady").message, failure["message"]);
    assert!(fixture.condition("Ready").message.contains("port 6443 is in use"));
}

#[test]
fn a_heartbeat_changes_nothing() {
    let mut fixture = Fixture::running();
    let before = fixture.machine.clone();
    fixture.now = at(600);
    for condition in fixture.node().status.as_mut().unwrap().conditions.iter_mut().flatten() {
        condition.last_heartbeat_time = Some(Time(at(600)));
        condition.message = Some("still fine".into());
    }
    let plan = fixture.reconcile();
    assert_eq!((steps(&plan), plan.recheck(), fixture.machine), (vec![], None, before));
}

#[test]
fn node_conditions_decide_health() {
    for (type_, status, ready, healthy) in [
        ("Ready", "False", "NodeNotReady", "NodeNotHealthy"),
        ("Ready", "Unknown", "NodeReadyUnknown", "NodeHealthyUnknown"),
        ("DiskPressure", "True", "NodeReady", "NodeNotHealthy"),
    ] {
        let mut fixture = Fixture::running();
        fixture.set_node_condition(type_, status, "why");
        assert_eq!(
            waits(&fixture.reconcile()),
            format!("WaitingForNode: Node n is not healthy: Node.{type_}: why")
        );
        assert_eq!(fixture.condition("NodeReady").reason, ready);
        assert_eq!(fixture.condition("NodeHealthy").reason, healthy);
        assert!(fixture.condition("Available").is_false());
    }
}

#[test]
fn a_short_outage_changes_nothing_and_a_long_one_shows() {
    let mut fixture = Fixture::running();
    let before = fixture.machine.clone();
    fixture.disconnect();
    fixture.now = at(299);
    let plan = fixture.reconcile();
    assert_eq!((&fixture.machine, plan.recheck(), waits(&plan).as_str()), (&before, Some(at(300)), ""));

    fixture.now = at(300);
    assert!(waits(&fixture.reconcile()).contains("timed out"));
    assert_eq!(fixture.condition("NodeHealthy").reason, "ConnectionDown");
    assert_eq!(fixture.condition("Ready").reason, "ReadyUnknown");
}

#[test]
fn a_missing_host_or_node_is_reported_and_nothing_else_happens() {
    let mut fixture = Fixture::running();
    let milestones = fixture.status().initialization.clone();
    fixture.host = None;
    fixture.nodes = Ok(vec![]);
    let plan = fixture.reconcile();
    assert_eq!(
        (steps(&plan), waits(&plan).as_str()),
        (vec![], "WaitingForInfrastructure: Host a does not exist")
    );
    assert_eq!(fixture.condition("InfrastructureReady").reason, "ObjectDeleted");
    assert_eq!(fixture.condition("NodeHealthy").reason, "NodeDeleted");
    assert_eq!(fixture.status().initialization, milestones);
    assert!(fixture.status().node_ref.is_some() && fixture.machine.spec.provider_id.is_some());
}

#[test]
fn parts_that_have_yet_to_be_restored_are_not_reported_as_deleted() {
    let mut fixture = Fixture::running();
    fixture.machine.status = None;
    fixture.config = None;
    fixture.host = None;
    for _ in 0..2 {
        fixture.reconcile();
        assert_eq!(fixture.condition("BootstrapConfigReady").reason, "ObjectDoesNotExist");
        assert_eq!(fixture.condition("InfrastructureReady").reason, "ObjectDoesNotExist");
    }
}

#[test]
fn the_newer_conditions_of_a_provider_on_the_older_contract_come_first() {
    let mut fixture = Fixture::running();
    fixture.contract = Contract::V1Beta1;
    let newer = json!({ "conditions": [condition("Ready", "False", "stopped")] });
    let status = json!({ "ready": true, "conditions": [condition("Ready", "True", "")], "v1beta2": newer });
    fixture.host.as_mut().unwrap().body["status"] = status;
    fixture.reconcile();
    let mirrored = fixture.condition("InfrastructureReady");
    assert!(mirrored.is_false() && mirrored.message == "stopped");
}

#[test]
fn a_lost_status_is_rebuilt_as_it_was() {
    let mut fixture = Fixture::running();
    let before = fixture.machine.status.take();
    assert_eq!((steps(&fixture.reconcile()), fixture.machine.status), (vec![], before));
}

#[test]
fn two_nodes_with_one_provider_id_are_named_unless_one_is_known() {
    let mut fixture = Fixture::running();
    fixture.nodes.as_mut().unwrap().push(healthy_node("twin"));
    assert_eq!(waits(&fixture.reconcile()), "");
    fixture.machine.status = None;
    assert_eq!(
        waits(&fixture.reconcile()),
        "WaitingForNode: Nodes n, twin have the same provider ID. Delete the stale one"
    );
}

#[test]
fn a_readiness_gate_holds_until_its_condition_is_good() {
    let mut fixture = Fixture::running();
    fixture.machine.spec.readiness_gates = from_value(json!([{ "conditionType": "Burned" }])).unwrap();
    assert_eq!(waits(&fixture.reconcile()), "WaitingForCondition: Burned: Condition not yet reported");
    fixture.status().conditions.set(Condition::new("Burned", true, "Burned"));
    fixture.reconcile();
    assert!(fixture.condition("Ready").is_true());
}

#[test]
fn availability_follows_readiness_by_min_ready_seconds() {
    let mut fixture = Fixture::running();
    fixture.machine.spec.min_ready_seconds = Some(30);
    for (now, is_available, recheck) in [(39, false, Some(at(40))), (40, true, None)] {
        let ready =
            Condition { last_transition_time: Some(Time(at(10))), ..Condition::new("Ready", true, "Ready") };
        fixture.status().conditions.set(ready);
        fixture.now = at(now);
        assert_eq!(
            (fixture.reconcile().recheck(), fixture.condition("Available").is_true()),
            (recheck, is_available)
        );
    }
}

#[test]
fn certificate_expiry_comes_from_the_machine_before_its_config() {
    let mut fixture = Fixture::running();
    fixture.machine.set_label(labels::CONTROL_PLANE, "");
    fixture.config.as_mut().unwrap().set_annotation(annotations::CERTIFICATES_EXPIRY, at(100).to_string());
    fixture.reconcile();
    assert_eq!(fixture.status().certificates_expiry_date, Some(Time(at(100))));
    fixture.machine.set_annotation(annotations::CERTIFICATES_EXPIRY, "soon");
    assert!(waits(&fixture.reconcile()).starts_with("InvalidCertificatesExpiry"));
    fixture.machine.set_annotation(annotations::CERTIFICATES_EXPIRY, at(200).to_string());
    fixture.reconcile();
    assert_eq!(fixture.status().certificates_expiry_date, Some(Time(at(200))));
}

#[test]
fn only_managed_metadata_reaches_the_node_and_only_that_is_taken_away() {
    let managed =
        ["node-role.kubernetes.io/db", "a.node.cluster.x-k8s.io/b", "node-restriction.kubernetes.io/c"];
    let mut fixture = Fixture::running();
    fixture.node().set_label("node-role.kubernetes.io/theirs", "");
    for key in managed.into_iter().chain(["team", "notnode.cluster.x-k8s.io/d"]) {
        fixture.machine.set_label(key, "");
        fixture.machine.set_annotation(key, "");
    }
    fixture.host.as_mut().unwrap().body["status"]["interruptible"] = true.into();
    owners::set_controller(
        &mut fixture.machine,
        &object::<MachineSet>("workers", json!(MachineSet::default())),
    );
    fixture.reconcile();
    let node = fixture.node().clone();
    assert!(managed.iter().chain([&labels::INTERRUPTIBLE]).all(|key| node.label(key).is_some()));
    assert_eq!(node.metadata.labels.as_ref().unwrap().len(), 5);
    assert_eq!(node.annotation(annotations::ANNOTATIONS_FROM_MACHINE), Some(managed[1]));
    assert_eq!(node.annotation(annotations::OWNER_NAME), Some("workers"));

    fixture.machine.metadata.labels = None;
    fixture.machine.metadata.annotations = None;
    fixture.finish_host();
    fixture.reconcile();
    assert_eq!(json!(fixture.node().metadata.labels), json!({ "node-role.kubernetes.io/theirs": "" }));
    assert_eq!(fixture.node().annotation(managed[1]), None);
}

#[test]
fn further_keys_reach_the_node_and_leave_it_if_a_pattern_selects_them() {
    let mut fixture = Fixture::running();
    fixture.node_sync.labels = vec!["^team$".parse().unwrap()];
    fixture.node_sync.annotations = vec!["example".parse().unwrap(), "keelwright".parse().unwrap()];
    for key in ["team", "teams", "a.example/b"] {
        fixture.machine.set_label(key, "x");
        fixture.machine.set_annotation(key, "x");
    }
    fixture.reconcile();
    assert_eq!(json!(fixture.node().metadata.labels), json!({ "team": "x" }));
    assert_eq!(fixture.node().annotation(annotations::ANNOTATIONS_FROM_MACHINE), Some("a.example/b"));
    assert_eq!(fixture.node().annotation("a.example/b"), Some("x"));

    fixture.machine.metadata.labels = None;
    fixture.machine.metadata.annotations = None;
    fixture.reconcile();
    let node = fixture.node();
    assert_eq!((node.label("team"), node.annotation("a.example/b")), (None, None));
}

#[test]
fn a_key_that_other_controllers_carried_to_the_node_stays_unless_we_would_have_set_it() {
    let mut fixture = Fixture::running();
    let node = fixture.node();
    node.set_label("team", "x");
    node.set_annotation("team", "x");
    node.set_annotation(annotations::LABELS_FROM_MACHINE, "team");
    node.set_annotation(annotations::ANNOTATIONS_FROM_MACHINE, "team");
    assert!(fixture.reconcile().steps().is_empty());

    fixture.node_sync.labels = vec!["team".parse().unwrap()];
    fixture.reconcile();
    let node = fixture.node();
    assert_eq!((node.label("team"), node.annotation("team")), (None, Some("x")));
}

#[test]
fn a_taint_is_kept_or_set_once_as_its_propagation_says() {
    let taint = |key, propagation| json!({ "key": key, "effect": "NoSchedule", "propagation": propagation });
    let mut fixture = Fixture::running();
    fixture.machine.spec.taints =
        from_value(json!([taint("kept", "Always"), taint("once", "OnInitialization")])).unwrap();
    *fixture.node() = healthy_node("n");
    let at_join = json!([taint(taints::UNINITIALIZED, ""), taint("theirs", "")]);
    fixture.node().spec.as_mut().unwrap().taints = from_value(at_join).unwrap();
    fixture.reconcile();
    assert_eq!(taints_of(&mut fixture), ["theirs", "kept", "once"]);

    fixture.node().spec.as_mut().unwrap().taints.as_mut().unwrap().truncate(1);
    fixture.reconcile();
    assert_eq!(taints_of(&mut fixture), ["theirs", "kept"]);

    fixture.machine.spec.taints.clear();
    fixture.reconcile();
    assert_eq!(taints_of(&mut fixture), ["theirs"]);
}

#[test]
fn the_node_of_an_outdated_worker_is_tainted_and_a_lost_status_leaves_that_alone() {
    let mut fixture = Fixture::running();
    fixture.machine.set_label(labels::DEPLOYMENT_NAME, "workers");
    for (up_to_date, tainted) in [(Some(false), true), (None, true), (Some(true), false), (None, false)] {
        fixture.status().conditions =
            up_to_date.map(|is| Condition::new("UpToDate", is, "Compared")).into_iter().collect();
        fixture.reconcile();
        assert_eq!(taints_of(&mut fixture) == [taints::OUTDATED_REVISION], tainted);
    }
}

#[test]
fn its_status_is_interim_only_until_it_has_a_node() {
    let mut fixture = Fixture::new();
    assert!(fixture.reconcile().is_interim());
    fixture = Fixture::running();
    fixture.nodes = Ok(Vec::new());
    assert!(!fixture.reconcile().is_interim(), "owners must hear at once that a Node has gone");
}
