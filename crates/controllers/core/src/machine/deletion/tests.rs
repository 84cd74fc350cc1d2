use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::annotations::{self, KCP_CLEANUP_HOOK};
use keelwright_api::labels;
use keelwright_contract::owners;
use keelwright_contract::provider::Contract;
use keelwright_engine::Unreachable;
use keelwright_engine::restore::RESTORE_COMPLETE;
use keelwright_object::ApiObject;
use serde_json::{Value, from_value, json};

use crate::leftover_nodes::LEFT_BY;
use crate::machine::fixture::Fixture;
use crate::samples::{at, condition, mark_deleted, object, part, provider_object, steps, waits};

const DELETE_HOST: [&str; 1] = ["delete Host ns/a"];
const CORDON: &str = "update Node n (spec.unschedulable) in the workload cluster";

/// A worker that was just deleted, in a cluster that stays.
fn deleted() -> Fixture {
    let mut fixture = Fixture::running();
    mark_deleted(&mut fixture.machine);
    fixture.deletion_inputs.has_control_plane_machine = true;
    fixture
}

/// The same with its Node cordoned already, and these pods on it.
fn draining(pods: impl IntoIterator<Item = Pod>) -> Fixture {
    let mut fixture = deleted();
    fixture.node().spec.as_mut().unwrap().unschedulable = Some(true);
    fixture.deletion_inputs.contents.pods.extend(pods);
    fixture
}

fn pod(name: &str, labels: Value) -> Pod {
    let status = json!({ "phase": "Running", "conditions": [condition("Ready", "True", "")] });
    let volumes = json!([{ "name": "v", "persistentVolumeClaim": { "claimName": format!("{name}-data") } }]);
    object(
        name,
        json!({ "metadata": { "labels": labels }, "spec": { "containers": [], "volumes": volumes }, "status": status }),
    )
}

fn web(name: &str) -> Pod {
    pod(name, json!({ "app": "web" }))
}

fn add_daemon(fixture: &mut Fixture, name: &str) {
    let set = object(name, json!({}));
    let mut pod = pod(name, json!({}));
    owners::set_controller(&mut pod, &set);
    fixture.deletion_inputs.contents.daemon_sets.push(set);
    fixture.deletion_inputs.contents.pods.push(pod);
}

fn add_budget(fixture: &mut Fixture, name: &str, allowed: i32) {
    let spec = json!({ "selector": { "matchLabels": { "app": "web" } } });
    let status = json!({ "disruptionsAllowed": allowed, "currentHealthy": 2 + allowed, "desiredHealthy": 2, "expectedPods": 3 });
    fixture.deletion_inputs.contents.budgets.push(object(name, json!({ "spec": spec, "status": status })));
}

fn add_rule(fixture: &mut Fixture, name: &str, spec: Value) {
    fixture.deletion_inputs.contents.rules.push(object(name, json!({ "spec": spec })));
}

fn attach_volume_of(fixture: &mut Fixture, pod: &str) {
    let claim = json!({ "namespace": "ns", "name": format!("{pod}-data") });
    let spec = json!({ "claimRef": claim, "csi": { "driver": "disk", "volumeHandle": pod } });
    fixture.deletion_inputs.contents.volumes.push(object(pod, json!({ "spec": spec })));
    let attached = json!({ "name": format!("kubernetes.io/csi/disk^{pod}"), "devicePath": "" });
    fixture
        .node()
        .status
        .as_mut()
        .unwrap()
        .volumes_attached
        .get_or_insert_default()
        .push(from_value(attached).unwrap());
}

fn evicted(fixture: &mut Fixture) -> Vec<String> {
    let pod_name = |step: &String| Some(step.strip_prefix("evict Pod ns/")?.split(' ').next()?.to_owned());
    steps(&fixture.reconcile()).iter().filter_map(pod_name).collect()
}

#[test]
fn deletion_goes_drain_host_config_node() {
    let mut fixture = deleted();
    fixture.deletion_inputs.contents.pods.push(web("p"));
    assert_eq!(steps(&fixture.reconcile()), [CORDON, "evict Pod ns/p in the workload cluster"]);
    mark_deleted(&mut fixture.deletion_inputs.contents.pods[0]);
    let plan = fixture.reconcile();
    assert_eq!(
        (steps(&plan), waits(&plan).as_str()),
        (vec![], "DrainingNode: Pod ns/p must terminate first")
    );
    fixture.deletion_inputs.contents.pods.clear();
    assert_eq!(steps(&fixture.reconcile()), DELETE_HOST);
    fixture.host = None;
    assert_eq!(steps(&fixture.reconcile()), ["delete Config ns/a"]);
    fixture.config = None;
    let plan = fixture.reconcile();
    assert_eq!(
        (steps(&plan), plan.releases()),
        (vec!["delete Node n in the workload cluster".into()], false)
    );
    fixture.nodes = Ok(vec![]);
    assert!(fixture.reconcile().releases());
}

#[test]
fn an_empty_node_counts_as_drained_only_once_it_is_cordoned() {
    let mut fixture = deleted();
    assert_eq!(steps(&fixture.reconcile()), [CORDON]);
    assert_eq!(steps(&fixture.reconcile()), DELETE_HOST);
}

#[test]
fn a_machine_with_nothing_behind_it_goes_at_once() {
    let mut fixture = Fixture::new();
    mark_deleted(&mut fixture.machine);
    fixture.host = None;
    fixture.config = None;
    let plan = fixture.reconcile();
    assert_eq!((steps(&plan), plan.releases()), (vec![], true));
}

#[test]
fn deleting_a_machine_never_starts_its_host() {
    let mut fixture = Fixture::new();
    mark_deleted(&mut fixture.machine);
    fixture.finish_bootstrap();
    fixture.reconcile();
    assert_eq!(fixture.machine.spec.bootstrap.data_secret_name, None);
}

#[test]
fn a_copied_machine_neither_adopts_nor_deletes_the_parts_of_the_original() {
    let mut fixture = Fixture::running();
    fixture.machine = Fixture::new().machine;
    fixture.nodes = Ok(vec![]);
    fixture.machine.metadata.name = Some("copy".into());
    let plan = fixture.reconcile();
    assert_eq!(
        (steps(&plan), waits(&plan).as_str()),
        (vec![], "WaitingForBootstrapData: Config a belongs to Machine m")
    );
    mark_deleted(&mut fixture.machine);
    let plan = fixture.reconcile();
    assert_eq!((steps(&plan), plan.releases()), (vec![], true));
}

#[test]
fn a_copy_with_the_originals_provider_id_neither_changes_nor_deletes_its_node() {
    let mut fixture = Fixture::running();
    fixture.machine.metadata.name = Some("copy".into());
    fixture.machine.status = None;
    assert!(fixture.reconcile().steps().is_empty());
    mark_deleted(&mut fixture.machine);
    let plan = fixture.reconcile();
    assert_eq!((steps(&plan), plan.releases()), (vec![], true));
}

#[test]
fn hooks_hold_their_stage_and_the_control_planes_hook_comes_last() {
    let before = format!("{}/backup", annotations::PRE_DRAIN_HOOK_PREFIX);
    let after = format!("{}/wipe", annotations::PRE_TERMINATE_HOOK_PREFIX);
    let mut fixture = draining([]);
    let hooks = [(&*before, "PreDrain"), (&after, "PreTerminate"), (KCP_CLEANUP_HOOK, "PreTerminate")];
    for (hook, _) in hooks.iter() {
        fixture.machine.set_annotation(hook, "");
    }
    for (hook, stage) in hooks {
        let plan = fixture.reconcile();
        assert_eq!(waits(&plan), format!("WaitingFor{stage}Hook: It is held by the hook annotation {hook}"));
        assert_eq!(
            (steps(&plan), &fixture.condition("Deleting").reason),
            (vec![], &format!("WaitingFor{stage}Hook"))
        );
        // The k3s and RKE2 control planes wait for this one.
        let older = &fixture.status().deprecated.v1beta1.conditions;
        let held = older.iter().find(|older| older.type_ == format!("{stage}DeleteHookSucceeded")).unwrap();
        assert_eq!((&*held.status, held.reason.as_deref()), ("False", Some("WaitingExternalHook")));
        fixture.machine.remove_annotation(hook);
    }
    assert_eq!(steps(&fixture.reconcile()), DELETE_HOST);
}

#[test]
fn a_disruption_budget_that_blocks_a_drain_is_named_with_its_pod() {
    let mut fixture = draining([web("p"), pod("other", json!({}))]);
    add_budget(&mut fixture, "quorum", 0);
    assert_eq!(evicted(&mut fixture), ["other"]);
    let blocker = "Pod ns/p cannot be evicted until PodDisruptionBudget ns/quorum allows a disruption";
    assert_eq!(
        fixture.condition("Deleting").message,
        format!("{blocker}. Pod ns/other must terminate first")
    );

    fixture.deletion_inputs.contents.budgets.clear();
    add_budget(&mut fixture, "quorum", 1);
    assert_eq!(evicted(&mut fixture), ["p", "other"]);
}

#[test]
fn a_budget_is_spent_on_ready_pods_only() {
    let mut unready = web("unready");
    let mut pending = web("pending");
    unready.status.as_mut().unwrap().conditions = None;
    pending.status.as_mut().unwrap().phase = Some("Pending".into());
    let mut fixture = draining([web("first"), web("second"), unready, pending]);
    add_budget(&mut fixture, "quorum", 1);
    assert_eq!(evicted(&mut fixture), ["first", "unready", "pending"]);
}

#[test]
fn overlapping_budgets_are_both_named() {
    let mut fixture = draining([web("p")]);
    ["one", "two"].into_iter().for_each(|name| add_budget(&mut fixture, name, 1));
    assert_eq!(
        waits(&fixture.reconcile()),
        "DrainingNode: Pod ns/p cannot be evicted while PodDisruptionBudgets ns/one, ns/two overlap"
    );
}

#[test]
fn a_drain_ends_at_its_timeout_even_if_the_status_is_lost_meanwhile() {
    let mut fixture = draining([web("p")]);
    add_budget(&mut fixture, "quorum", 0);
    fixture.machine.spec.deletion.node_drain_timeout_seconds = Some(60);
    fixture.reconcile();
    fixture.machine.status = None;
    fixture.now = at(59);
    assert_eq!(fixture.reconcile().recheck(), Some(at(60)));
    assert_eq!(fixture.status().deletion.node_drain_start_time.as_ref().unwrap().0, at(0));
    fixture.now = at(60);
    assert_eq!(steps(&fixture.reconcile()), DELETE_HOST);
}

#[test]
fn static_daemon_and_skipped_pods_stay_but_an_orphaned_daemon_goes() {
    let mut mirror = pod("static", json!({}));
    mirror.set_annotation("kubernetes.io/config.mirror", "hash");
    let mut fixture = draining([mirror, pod("skipped", json!({ labels::DRAIN: "Skip" }))]);
    add_daemon(&mut fixture, "orphan");
    fixture.deletion_inputs.contents.daemon_sets.clear();
    add_daemon(&mut fixture, "daemon");
    assert_eq!(evicted(&mut fixture), ["orphan"]);
}

#[test]
fn a_pod_that_must_complete_is_waited_for_and_never_evicted() {
    let mut fixture = draining([pod("job", json!({ labels::DRAIN: "wait-completed" }))]);
    let plan = fixture.reconcile();
    assert_eq!(
        (steps(&plan), waits(&plan).as_str()),
        (vec![], "DrainingNode: Pod ns/job must complete first")
    );
    fixture.deletion_inputs.contents.pods[0].status.as_mut().unwrap().phase = Some("Succeeded".into());
    assert_eq!(steps(&fixture.reconcile()), DELETE_HOST);
}

#[test]
fn the_first_matching_rule_orders_a_pod_and_each_batch_waits_for_the_one_before() {
    let select = |app| json!({ "matchLabels": { "app": app } });
    let mut fixture = draining(["storage", "plain", "early"].map(|app| pod(app, json!({ "app": app }))));
    fixture
        .deletion_inputs
        .contents
        .namespaces
        .push(object("ns", json!({ "metadata": { "labels": { "app": "shop" } } })));
    let skip = json!({ "behavior": "Skip" });
    let ordered = |order| json!({ "behavior": "Drain", "order": order });
    add_rule(
        &mut fixture,
        "a",
        json!({ "drain": skip, "machines": [{ "clusterSelector": select("elsewhere") }] }),
    );
    add_rule(
        &mut fixture,
        "b",
        json!({ "drain": skip, "pods": [{ "namespaceSelector": select("elsewhere") }] }),
    );
    let storage = json!([{ "selector": select("storage"), "namespaceSelector": select("shop") }]);
    add_rule(&mut fixture, "c", json!({ "drain": ordered(10), "pods": storage }));
    let both = json!([{ "selector": select("storage") }, { "selector": select("early") }]);
    add_rule(&mut fixture, "d", json!({ "drain": ordered(-1), "pods": both }));
    let message = waits(&fixture.reconcile());
    assert!(
        message
            .ends_with("ns/early must terminate first. Pods ns/plain, ns/storage will be evicted afterwards"),
        "{message}"
    );
    for next in ["early", "plain", "storage"] {
        assert_eq!(evicted(&mut fixture), [next]);
        mark_deleted(fixture.deletion_inputs.contents.pods.last_mut().unwrap());
        assert!(evicted(&mut fixture).is_empty());
        fixture.deletion_inputs.contents.pods.pop();
    }
}

#[test]
fn a_powered_off_node_is_waited_on_for_neither_pods_nor_volumes() {
    let mut fixture = draining([web("p")]);
    attach_volume_of(&mut fixture, "p");
    attach_volume_of(&mut fixture, "gone");
    fixture.set_node_condition("Ready", "Unknown", "Kubelet stopped posting node status.");
    assert_eq!(evicted(&mut fixture), ["p"]);
    mark_deleted(&mut fixture.deletion_inputs.contents.pods[0]);
    assert_eq!(steps(&fixture.reconcile()), DELETE_HOST);
}

#[test]
fn a_budget_holds_the_drain_of_a_silent_node_until_the_users_timeout() {
    let mut fixture = draining([web("p")]);
    add_budget(&mut fixture, "quorum", 0);
    fixture.set_node_condition("Ready", "Unknown", "");
    fixture.reconcile();
    fixture.now = at(1_000_000);
    let plan = fixture.reconcile();
    assert_eq!((steps(&plan), plan.recheck()), (vec![], None));
    assert!(["ns/quorum", "nodeDrainTimeoutSeconds"].iter().all(|word| waits(&plan).contains(word)));
    fixture.machine.spec.deletion.node_drain_timeout_seconds = Some(600);
    assert_eq!(steps(&fixture.reconcile()), DELETE_HOST);
}

#[test]
fn a_daemon_sets_volume_that_never_detaches_is_not_waited_for() {
    let mut fixture = draining([]);
    add_daemon(&mut fixture, "daemon");
    attach_volume_of(&mut fixture, "daemon");
    assert_eq!(steps(&fixture.reconcile()), DELETE_HOST);
}

#[test]
fn an_evicted_pods_volume_is_named_and_waited_for_until_the_timeout() {
    let mut fixture = draining([]);
    add_daemon(&mut fixture, "daemon");
    ["daemon", "evicted"].into_iter().for_each(|pod| attach_volume_of(&mut fixture, pod));
    fixture.machine.spec.deletion.node_volume_detach_timeout_seconds = Some(30);
    let plan = fixture.reconcile();
    let blocker =
        "WaitingForVolumeDetach: PersistentVolumeClaim ns/evicted-data must be detached from Node n first";
    assert_eq!((waits(&plan).as_str(), plan.recheck()), (blocker, Some(at(30))));
    fixture.now = at(30);
    assert_eq!(steps(&fixture.reconcile()), DELETE_HOST);
}

#[test]
fn a_volume_counts_as_attached_until_its_attachment_says_otherwise() {
    let mut fixture = draining([]);
    attach_volume_of(&mut fixture, "evicted");
    fixture.node().status.as_mut().unwrap().volumes_attached = None;
    let spec =
        json!({ "attacher": "disk", "nodeName": "n", "source": { "persistentVolumeName": "evicted" } });
    for attached in [true, false] {
        fixture.deletion_inputs.contents.attachments =
            vec![object("x", json!({ "spec": spec, "status": { "attached": attached } }))];
        assert_eq!(steps(&fixture.reconcile()).is_empty(), attached);
    }
}

#[test]
fn an_attached_volume_that_matches_no_bound_persistent_volume_is_waited_for() {
    type Edit = fn(&mut Fixture);
    let rows: [(Edit, &str); 3] = [
        (|it| it.deletion_inputs.contents.volumes.clear(), "Volume kubernetes.io/csi/disk^lost"),
        (
            |it| it.deletion_inputs.contents.volumes[0].spec.as_mut().unwrap().claim_ref = None,
            "PersistentVolume lost",
        ),
        (
            |it| {
                it.node().status.as_mut().unwrap().volumes_attached = None;
                let spec =
                    json!({ "attacher": "disk", "nodeName": "n", "source": { "inlineVolumeSpec": {} } });
                let attachment = object("x", json!({ "spec": spec, "status": { "attached": true } }));
                it.deletion_inputs.contents.attachments.push(attachment);
            },
            "Volume x",
        ),
    ];
    for (edit, named) in rows {
        let mut fixture = draining([]);
        attach_volume_of(&mut fixture, "lost");
        edit(&mut fixture);
        let plan = fixture.reconcile();
        let blocker = format!("WaitingForVolumeDetach: {named} must be detached from Node n first");
        assert_eq!((steps(&plan), waits(&plan)), (vec![], blocker));
    }
}

#[test]
fn a_daemon_sets_volume_of_an_in_tree_type_is_matched_through_its_attachment() {
    let mut fixture = draining([]);
    add_daemon(&mut fixture, "daemon");
    attach_volume_of(&mut fixture, "daemon");
    fixture.deletion_inputs.contents.volumes[0].spec.as_mut().unwrap().csi = None;
    let name = format!("csi-{}", keelwright_pki::sha256_hex("daemondiskn"));
    let spec = json!({ "attacher": "disk", "nodeName": "n", "source": { "persistentVolumeName": "daemon" } });
    let attachment = object(&name, json!({ "spec": spec, "status": { "attached": true } }));
    fixture.deletion_inputs.contents.attachments.push(attachment);
    assert_eq!(steps(&fixture.reconcile()), DELETE_HOST);
}

#[test]
fn each_exclude_annotation_skips_its_own_stage() {
    let mut fixture = draining([web("p")]);
    attach_volume_of(&mut fixture, "evicted");
    fixture.machine.set_annotation(annotations::EXCLUDE_NODE_DRAINING, "");
    assert!(waits(&fixture.reconcile()).starts_with("WaitingForVolumeDetach"));
    fixture.machine.set_annotation(annotations::EXCLUDE_WAIT_FOR_NODE_VOLUME_DETACH, "");
    assert_eq!(steps(&fixture.reconcile()), DELETE_HOST);
}

#[test]
fn finished_deletion_phases_stay_finished() {
    let mut fixture = draining([]);
    fixture.machine.set_annotation(KCP_CLEANUP_HOOK, "");
    fixture.reconcile();
    fixture.disconnect();
    fixture.machine.status = None;
    assert!(waits(&fixture.reconcile()).starts_with("WaitingForPreTerminateHook"));
    fixture.machine.remove_annotation(KCP_CLEANUP_HOOK);
    assert_eq!(steps(&fixture.reconcile()), DELETE_HOST);
}

#[test]
fn a_machine_that_is_restored_alive_is_drained_again_when_deleted() {
    let mut fixture = draining([]);
    fixture.reconcile();
    fixture.machine.metadata.deletion_timestamp = None;
    fixture.reconcile();
    mark_deleted(&mut fixture.machine);
    fixture.deletion_inputs.contents.pods.push(web("p"));
    assert_eq!(evicted(&mut fixture), ["p"]);
}

#[test]
fn a_node_that_cannot_be_inspected_is_not_taken_for_drained() {
    let dark = |fixture: &mut Fixture| fixture.disconnect();
    let forbidden =
        |fixture: &mut Fixture| fixture.deletion_inputs.read_failure = Some("cannot list pods".into());
    for blind in [dark, forbidden] {
        let mut fixture = draining([]);
        fixture.machine.status = None;
        blind(&mut fixture);
        let plan = fixture.reconcile();
        assert!(plan.steps().is_empty() && waits(&plan).ends_with(annotations::EXCLUDE_NODE_DRAINING));
    }
}

#[test]
fn a_machine_of_a_cluster_that_never_came_up_has_no_node_to_drain_unless_it_was_restored() {
    let without_kubeconfig = || {
        let mut fixture = deleted();
        fixture.machine.status = None;
        fixture.nodes = Err(Unreachable::NoKubeconfig);
        fixture
    };
    assert_eq!(steps(&without_kubeconfig().reconcile()), DELETE_HOST);
    let mut restored = without_kubeconfig();
    restored.machine.metadata.uid = Some("another".into());
    assert!(waits(&restored.reconcile()).starts_with("DrainingNode"));
}

#[test]
fn there_is_no_drain_when_the_api_server_goes_too() {
    fn control_plane(fixture: &mut Fixture, json: Value) {
        let found = provider_object("Plane", json);
        fixture.deletion_inputs.control_plane =
            Some(part(fixture.cluster.as_ref().unwrap(), "Plane", Some(&found), Contract::V1Beta2));
    }
    fn last_of_control_plane(fixture: &mut Fixture) {
        fixture.machine.set_label(labels::CONTROL_PLANE, "");
        fixture.deletion_inputs.has_control_plane_machine = false;
    }
    fn delete_cluster(fixture: &mut Fixture) {
        mark_deleted(fixture.cluster.as_mut().unwrap());
    }
    let drains = |change: fn(&mut Fixture)| {
        let mut fixture = draining([web("p")]);
        change(&mut fixture);
        steps(&fixture.reconcile()) != DELETE_HOST
    };
    assert!(!drains(delete_cluster));
    assert!(!drains(|fixture| fixture.cluster = None));
    assert!(!drains(last_of_control_plane));
    assert!(!drains(|fixture| control_plane(fixture, json!({ "metadata": { "deletionTimestamp": at(0) } }))));

    assert!(drains(|fixture| fixture.machine.set_label(labels::CONTROL_PLANE, "")));
    assert!(drains(|fixture| fixture.deletion_inputs.has_control_plane_machine = false));
    assert!(drains(|fixture| {
        last_of_control_plane(fixture);
        control_plane(fixture, json!({ "status": { "externalManagedControlPlane": true } }));
    }));
    assert!(drains(|fixture| {
        delete_cluster(fixture);
        fixture.cluster.as_mut().unwrap().set_annotation(annotations::DELETION_PROTECTION, "");
    }));
}

#[test]
fn a_node_out_of_reach_is_left_to_the_cluster_at_the_timeout_and_never_if_that_is_zero() {
    for (limit, now, releases) in
        [(None, 9, false), (None, 10, true), (Some(60), 59, false), (Some(0), 9999, false)]
    {
        let mut fixture = deleted();
        fixture.host = None;
        fixture.config = None;
        fixture.machine.spec.deletion.node_deletion_timeout_seconds = limit;
        fixture.disconnect();
        fixture.reconcile();
        fixture.now = at(now);
        let plan = fixture.reconcile();
        let hand_over = format!("update Cluster ns/demo (metadata.annotations.{LEFT_BY})");
        let wanted = (releases, releases.then_some(hand_over).into_iter().collect::<Vec<_>>());
        assert_eq!((plan.releases(), steps(&plan)), wanted, "{limit:?} at {now}");
    }
}

#[test]
fn a_node_gets_one_more_try_after_its_timeout() {
    let mut fixture = deleted();
    fixture.host = None;
    fixture.config = None;
    fixture.reconcile();
    fixture.now = at(3600);
    let plan = fixture.reconcile();
    assert_eq!((steps(&plan), plan.releases()), (vec!["try once more to delete Node n".into()], true));
}

#[test]
fn a_restored_machine_waits_ten_minutes_at_most_for_a_host_that_is_not_back() {
    let mut fixture = deleted();
    fixture.machine.metadata.uid = Some("restored".into());
    fixture.machine.metadata.creation_timestamp = Some(Time(fixture.now));
    fixture.host = None;
    fixture.config = None;
    fixture.nodes = Ok(Vec::new());
    let plan = fixture.reconcile();
    assert!(!plan.releases() && plan.waits()[0].message.contains("Host a is not back"), "{plan:?}");

    fixture.now = plan.recheck().unwrap();
    assert_eq!(fixture.now, at(600));
    assert!(fixture.reconcile().releases());
}

/// Deleted long after a restore that never brought its host's object.
fn restored_without_host() -> Fixture {
    let mut fixture = draining([web("p")]);
    fixture.machine.metadata.uid = Some("restored".into());
    fixture.machine.metadata.creation_timestamp = Some(Time(at(0)));
    fixture.machine.status = None;
    fixture.host = None;
    fixture.now = at(9000);
    fixture
}

#[test]
fn a_host_that_still_runs_without_its_object_is_given_up_only_on_the_users_word_and_then_drained() {
    let mut fixture = restored_without_host();
    let plan = fixture.reconcile();
    assert_eq!((steps(&plan), plan.recheck(), plan.releases()), (vec![], None, false));
    assert!(waits(&plan).contains(RESTORE_COMPLETE), "{}", waits(&plan));

    fixture.machine.set_annotation(RESTORE_COMPLETE, "true");
    assert_eq!(evicted(&mut fixture), ["p"]);
    fixture.machine.remove_annotation(RESTORE_COMPLETE);
    fixture.deletion_inputs.contents.pods.clear();
    assert_eq!(steps(&fixture.reconcile()), ["delete Config ns/a"]);
}

#[test]
fn a_host_without_its_object_is_given_up_once_its_node_is_silent() {
    let mut fixture = restored_without_host();
    fixture.set_node_condition("Ready", "Unknown", "");
    assert_eq!(steps(&fixture.reconcile()), ["delete Config ns/a"]);
}

#[test]
fn a_node_that_serves_another_machine_by_now_is_not_deleted() {
    let mut fixture = deleted();
    fixture.host = None;
    fixture.config = None;
    fixture.node().set_annotation(annotations::MACHINE, "successor");
    let plan = fixture.reconcile();
    assert_eq!((steps(&plan), plan.releases()), (vec![], true));
}
