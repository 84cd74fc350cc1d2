use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::{Cluster, MachinePhase, MachineSet};
use keelwright_api::meta::Condition;
use keelwright_api::{annotations, labels, taints};
use keelwright_contract::owners;
use keelwright_contract::provider::Contract;
use keelwright_object::ApiObject;
use serde_json::{from_value, json};

use super::scene::{Scene, healthy_node};
use crate::samples::{at, condition, object, steps, waits};

fn taints_of(scene: &mut Scene) -> Vec<String> {
    scene
        .node()
        .spec
        .iter()
        .flat_map(|spec| spec.taints.iter().flatten())
        .map(|taint| taint.key.clone())
        .collect()
}

#[test]
fn a_new_machine_joins_its_cluster_and_takes_over_its_parts() {
    let mut scene = Scene::new();
    let label = "(metadata.labels.cluster.x-k8s.io/cluster-name)";
    assert_eq!(
        steps(&scene.pass()),
        [
            &format!("update Config ns/a {label}"),
            "adopt Config ns/a",
            &format!("update Host ns/a {label}"),
            "adopt Host ns/a"
        ]
    );
    assert_eq!(scene.machine.label(labels::CLUSTER_NAME), Some("demo"));
    assert_eq!(owners::name_of::<Cluster>(&scene.machine).as_deref(), Some("demo"));
}

#[test]
fn a_restored_member_of_a_set_is_not_taken_for_a_standalone_machine() {
    let mut scene = Scene::new();
    scene.machine.set_label(labels::SET_NAME, "workers");
    scene.pass();
    assert_eq!(scene.machine.metadata.owner_references, None);
}

#[test]
fn each_phase_of_creation_names_what_it_waits_for() {
    let mut scene = Scene::new();
    let mut after = |change: fn(&mut Scene)| {
        change(&mut scene);
        (waits(&scene.pass()), scene.status().phase.unwrap())
    };
    let seen = [
        after(|_| ()),
        after(Scene::finish_bootstrap),
        after(Scene::finish_host),
        after(|scene| scene.nodes = Ok(vec![healthy_node("n")])),
    ];
    let expected = [
        ("WaitingForBootstrapData: Config a is not ready", MachinePhase::Pending),
        ("WaitingForInfrastructure: Host a is not ready", MachinePhase::Provisioning),
        ("WaitingForNode: No Node has the provider ID test://1 yet", MachinePhase::Provisioned),
        ("", MachinePhase::Running),
    ];
    assert_eq!(seen, expected.map(|(wait, phase)| (wait.to_owned(), phase)));
    assert!(scene.condition("Available").is_true());
}

#[test]
fn a_provider_on_the_older_contract_is_understood() {
    let mut scene = Scene::new();
    scene.contract = Contract::V1Beta1;
    scene.config.as_mut().unwrap().body = json!({ "status": { "ready": true, "dataSecretName": "data" } });
    let addresses = json!([{ "type": "Odd", "address": "x" }, { "type": "Hostname", "address": "host" }]);
    let ready = json!({ "type": "Ready", "status": "False", "reason": "not a word", "severity": "Error" });
    scene.host.as_mut().unwrap().body = json!({
        "spec": { "providerID": "test://1", "failureDomain": "rack-1" },
        "status": { "ready": true, "addresses": addresses, "conditions": [ready], "failureMessage": "on fire" },
    });
    scene.pass();
    let spec = &scene.machine.spec;
    let copied = [&spec.bootstrap.data_secret_name, &spec.provider_id, &spec.failure_domain];
    assert_eq!(json!(copied), json!(["data", "test://1", "rack-1"]));
    assert_eq!(json!(scene.status().addresses), json!([addresses[1]]));
    let mirrored = Condition::new("InfrastructureReady", false, "NotReady").with_message("on fire");
    assert_eq!(*scene.condition("InfrastructureReady"), mirrored);
}

#[test]
fn the_output_of_a_failed_bootstrap_reaches_the_machine() {
    let mut scene = Scene::new();
    let failure = condition("Ready", "False", "kubeadm failed:\nport 6443 is in use");
    scene.host.as_mut().unwrap().body = json!({ "status": { "conditions": [failure] } });
    scene.pass();
    assert_eq!(scene.condition("InfrastructureReady").message, failure["message"]);
    assert!(scene.condition("Ready").message.contains("port 6443 is in use"));
}

#[test]
fn a_heartbeat_changes_nothing() {
    let mut scene = Scene::running();
    let before = scene.machine.clone();
    scene.now = at(600);
    for condition in scene.node().status.as_mut().unwrap().conditions.iter_mut().flatten() {
        (condition.last_heartbeat_time, condition.message) = (Some(Time(at(600))), Some("still fine".into()));
    }
    let plan = scene.pass();
    assert_eq!((steps(&plan), plan.recheck(), scene.machine), (vec![], None, before));
}

#[test]
fn node_conditions_decide_health() {
    for (type_, status, ready, healthy) in [
        ("Ready", "False", "NodeNotReady", "NodeNotHealthy"),
        ("Ready", "Unknown", "NodeReadyUnknown", "NodeHealthyUnknown"),
        ("DiskPressure", "True", "NodeReady", "NodeNotHealthy"),
    ] {
        let mut scene = Scene::running();
        scene.set_node_condition(type_, status, "why");
        assert_eq!(waits(&scene.pass()), format!("WaitingForNode: Node n is not healthy: Node.{type_}: why"));
        assert_eq!(scene.condition("NodeReady").reason, ready);
        assert_eq!(scene.condition("NodeHealthy").reason, healthy);
        assert!(scene.condition("Available").is_false());
    }
}

#[test]
fn a_short_outage_changes_nothing_and_a_long_one_shows() {
    let mut scene = Scene::running();
    let before = scene.machine.clone();
    scene.go_dark();
    scene.now = at(299);
    let plan = scene.pass();
    assert_eq!((&scene.machine, plan.recheck(), waits(&plan).as_str()), (&before, Some(at(300)), ""));

    scene.now = at(300);
    assert!(waits(&scene.pass()).contains("timed out"));
    assert_eq!(scene.condition("NodeHealthy").reason, "ConnectionDown");
    assert_eq!(scene.condition("Ready").reason, "ReadyUnknown");
}

#[test]
fn a_missing_host_or_node_is_reported_and_nothing_else_happens() {
    let mut scene = Scene::running();
    let milestones = scene.status().initialization.clone();
    (scene.host, scene.nodes) = (None, Ok(vec![]));
    let plan = scene.pass();
    assert_eq!(
        (steps(&plan), waits(&plan).as_str()),
        (vec![], "WaitingForInfrastructure: Host a does not exist")
    );
    assert_eq!(scene.condition("InfrastructureReady").reason, "ObjectDeleted");
    assert_eq!(scene.condition("NodeHealthy").reason, "NodeDeleted");
    assert_eq!(scene.status().initialization, milestones);
    assert!(scene.status().node_ref.is_some() && scene.machine.spec.provider_id.is_some());
}

#[test]
fn parts_that_have_yet_to_be_restored_are_not_reported_as_deleted() {
    let mut scene = Scene::running();
    (scene.machine.status, scene.config, scene.host) = (None, None, None);
    for _ in 0..2 {
        scene.pass();
        assert_eq!(scene.condition("BootstrapConfigReady").reason, "ObjectDoesNotExist");
        assert_eq!(scene.condition("InfrastructureReady").reason, "ObjectDoesNotExist");
    }
}

#[test]
fn the_newer_conditions_of_a_provider_on_the_older_contract_come_first() {
    let mut scene = Scene::running();
    scene.contract = Contract::V1Beta1;
    let newer = json!({ "conditions": [condition("Ready", "False", "stopped")] });
    let status = json!({ "ready": true, "conditions": [condition("Ready", "True", "")], "v1beta2": newer });
    scene.host.as_mut().unwrap().body["status"] = status;
    scene.pass();
    let mirrored = scene.condition("InfrastructureReady");
    assert!(mirrored.is_false() && mirrored.message == "stopped");
}

#[test]
fn a_lost_status_is_rebuilt_as_it_was() {
    let mut scene = Scene::running();
    let before = scene.machine.status.take();
    assert_eq!((steps(&scene.pass()), scene.machine.status), (vec![], before));
}

#[test]
fn two_nodes_with_one_provider_id_are_named_unless_one_is_known() {
    let mut scene = Scene::running();
    scene.nodes.as_mut().unwrap().push(healthy_node("twin"));
    assert_eq!(waits(&scene.pass()), "");
    scene.machine.status = None;
    assert_eq!(
        waits(&scene.pass()),
        "WaitingForNode: Nodes n, twin have the same provider ID. Delete the stale one"
    );
}

#[test]
fn a_readiness_gate_holds_until_its_condition_is_good() {
    let mut scene = Scene::running();
    scene.machine.spec.readiness_gates = from_value(json!([{ "conditionType": "Burned" }])).unwrap();
    assert_eq!(waits(&scene.pass()), "WaitingForCondition: Burned: Condition not yet reported");
    scene.status().conditions.set(Condition::new("Burned", true, "Burned"));
    scene.pass();
    assert!(scene.condition("Ready").is_true());
}

#[test]
fn availability_follows_readiness_by_min_ready_seconds() {
    let mut scene = Scene::running();
    scene.machine.spec.min_ready_seconds = Some(30);
    for (now, is_available, recheck) in [(39, false, Some(at(40))), (40, true, None)] {
        let ready =
            Condition { last_transition_time: Some(Time(at(10))), ..Condition::new("Ready", true, "Ready") };
        scene.status().conditions.set(ready);
        scene.now = at(now);
        assert_eq!((scene.pass().recheck(), scene.condition("Available").is_true()), (recheck, is_available));
    }
}

#[test]
fn certificate_expiry_comes_from_the_machine_before_its_config() {
    let mut scene = Scene::running();
    scene.machine.set_label(labels::CONTROL_PLANE, "");
    scene.config.as_mut().unwrap().set_annotation(annotations::CERTIFICATES_EXPIRY, at(100).to_string());
    scene.pass();
    assert_eq!(scene.status().certificates_expiry_date, Some(Time(at(100))));
    scene.machine.set_annotation(annotations::CERTIFICATES_EXPIRY, "soon");
    assert!(waits(&scene.pass()).starts_with("InvalidCertificatesExpiry"));
    scene.machine.set_annotation(annotations::CERTIFICATES_EXPIRY, at(200).to_string());
    scene.pass();
    assert_eq!(scene.status().certificates_expiry_date, Some(Time(at(200))));
}

#[test]
fn only_managed_metadata_reaches_the_node_and_only_that_is_taken_away() {
    let managed =
        ["node-role.kubernetes.io/db", "a.node.cluster.x-k8s.io/b", "node-restriction.kubernetes.io/c"];
    let mut scene = Scene::running();
    scene.node().set_label("node-role.kubernetes.io/theirs", "");
    for key in managed.into_iter().chain(["team", "notnode.cluster.x-k8s.io/d"]) {
        scene.machine.set_label(key, "");
        scene.machine.set_annotation(key, "");
    }
    scene.host.as_mut().unwrap().body["status"]["interruptible"] = true.into();
    owners::set_controller(
        &mut scene.machine,
        &object::<MachineSet>("workers", json!(MachineSet::default())),
    );
    scene.pass();
    let node = scene.node().clone();
    assert!(managed.iter().chain([&labels::INTERRUPTIBLE]).all(|key| node.label(key).is_some()));
    assert_eq!(node.metadata.labels.as_ref().unwrap().len(), 5);
    assert_eq!(node.annotation(annotations::ANNOTATIONS_FROM_MACHINE), Some(managed[1]));
    assert_eq!(node.annotation(annotations::OWNER_NAME), Some("workers"));

    (scene.machine.metadata.labels, scene.machine.metadata.annotations) = (None, None);
    scene.finish_host();
    scene.pass();
    assert_eq!(json!(scene.node().metadata.labels), json!({ "node-role.kubernetes.io/theirs": "" }));
    assert_eq!(scene.node().annotation(managed[1]), None);
}

#[test]
fn further_keys_reach_the_node_and_leave_it_if_a_pattern_selects_them() {
    let mut scene = Scene::running();
    scene.node_sync.labels = vec!["^team$".parse().unwrap()];
    scene.node_sync.annotations = vec!["example".parse().unwrap(), "keelwright".parse().unwrap()];
    for key in ["team", "teams", "a.example/b"] {
        scene.machine.set_label(key, "x");
        scene.machine.set_annotation(key, "x");
    }
    scene.pass();
    assert_eq!(json!(scene.node().metadata.labels), json!({ "team": "x" }));
    assert_eq!(scene.node().annotation(annotations::ANNOTATIONS_FROM_MACHINE), Some("a.example/b"));
    assert_eq!(scene.node().annotation("a.example/b"), Some("x"));

    (scene.machine.metadata.labels, scene.machine.metadata.annotations) = (None, None);
    scene.pass();
    let node = scene.node();
    assert_eq!((node.label("team"), node.annotation("a.example/b")), (None, None));
}

#[test]
fn a_key_that_other_controllers_carried_to_the_node_stays_unless_we_would_have_set_it() {
    let mut scene = Scene::running();
    let node = scene.node();
    node.set_label("team", "x");
    node.set_annotation("team", "x");
    node.set_annotation(annotations::LABELS_FROM_MACHINE, "team");
    node.set_annotation(annotations::ANNOTATIONS_FROM_MACHINE, "team");
    assert!(scene.pass().steps().is_empty());

    scene.node_sync.labels = vec!["team".parse().unwrap()];
    scene.pass();
    let node = scene.node();
    assert_eq!((node.label("team"), node.annotation("team")), (None, Some("x")));
}

#[test]
fn a_taint_is_kept_or_set_once_as_its_propagation_says() {
    let taint = |key, propagation| json!({ "key": key, "effect": "NoSchedule", "propagation": propagation });
    let mut scene = Scene::running();
    scene.machine.spec.taints =
        from_value(json!([taint("kept", "Always"), taint("once", "OnInitialization")])).unwrap();
    *scene.node() = healthy_node("n");
    let at_join = json!([taint(taints::UNINITIALIZED, ""), taint("theirs", "")]);
    scene.node().spec.as_mut().unwrap().taints = from_value(at_join).unwrap();
    scene.pass();
    assert_eq!(taints_of(&mut scene), ["theirs", "kept", "once"]);

    scene.node().spec.as_mut().unwrap().taints.as_mut().unwrap().truncate(1);
    scene.pass();
    assert_eq!(taints_of(&mut scene), ["theirs", "kept"]);

    scene.machine.spec.taints.clear();
    scene.pass();
    assert_eq!(taints_of(&mut scene), ["theirs"]);
}

#[test]
fn the_node_of_an_outdated_worker_is_tainted_and_a_lost_status_leaves_that_alone() {
    let mut scene = Scene::running();
    scene.machine.set_label(labels::DEPLOYMENT_NAME, "workers");
    for (up_to_date, tainted) in [(Some(false), true), (None, true), (Some(true), false), (None, false)] {
        scene.status().conditions =
            up_to_date.map(|is| Condition::new("UpToDate", is, "Compared")).into_iter().collect();
        scene.pass();
        assert_eq!(taints_of(&mut scene) == [taints::OUTDATED_REVISION], tainted);
    }
}

#[test]
fn its_status_is_interim_only_until_it_has_a_node() {
    let mut scene = Scene::new();
    assert!(scene.pass().is_interim());
    scene = Scene::running();
    scene.nodes = Ok(Vec::new());
    assert!(!scene.pass().is_interim(), "owners must hear at once that a Node has gone");
}
