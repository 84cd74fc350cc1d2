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
use crate::machine::scene::Scene;
use crate::samples::{at, condition, mark_deleted, object, part, provider_object, steps, waits};

const DELETE_HOST: [&str; 1] = ["delete Host ns/a"];
const CORDON: &str = "update Node n (spec.unschedulable) in the workload cluster";

/// A worker that was just deleted, in a cluster that stays.
fn deleted() -> Scene {
    let mut scene = Scene::running();
    mark_deleted(&mut scene.machine);
    scene.surroundings.has_control_plane_machine = true;
    scene
}

/// The same with its Node cordoned already, and these pods on it.
fn draining(pods: impl IntoIterator<Item = Pod>) -> Scene {
    let mut scene = deleted();
    scene.node().spec.as_mut().unwrap().unschedulable = Some(true);
    scene.surroundings.contents.pods.extend(pods);
    scene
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

fn add_daemon(scene: &mut Scene, name: &str) {
    let (set, mut pod) = (object(name, json!({})), pod(name, json!({})));
    owners::set_controller(&mut pod, &set);
    scene.surroundings.contents.daemon_sets.push(set);
    scene.surroundings.contents.pods.push(pod);
}

fn add_budget(scene: &mut Scene, name: &str, allowed: i32) {
    let spec = json!({ "selector": { "matchLabels": { "app": "web" } } });
    let status = json!({ "disruptionsAllowed": allowed, "currentHealthy": 2 + allowed, "desiredHealthy": 2, "expectedPods": 3 });
    scene.surroundings.contents.budgets.push(object(name, json!({ "spec": spec, "status": status })));
}

fn add_rule(scene: &mut Scene, name: &str, spec: Value) {
    scene.surroundings.contents.rules.push(object(name, json!({ "spec": spec })));
}

fn attach_volume_of(scene: &mut Scene, pod: &str) {
    let claim = json!({ "namespace": "ns", "name": format!("{pod}-data") });
    let spec = json!({ "claimRef": claim, "csi": { "driver": "disk", "volumeHandle": pod } });
    scene.surroundings.contents.volumes.push(object(pod, json!({ "spec": spec })));
    let attached = json!({ "name": format!("kubernetes.io/csi/disk^{pod}"), "devicePath": "" });
    scene
        .node()
        .status
        .as_mut()
        .unwrap()
        .volumes_attached
        .get_or_insert_default()
        .push(from_value(attached).unwrap());
}

fn evicted(scene: &mut Scene) -> Vec<String> {
    let pod_name = |step: &String| Some(step.strip_prefix("evict Pod ns/")?.split(' ').next()?.to_owned());
    steps(&scene.pass()).iter().filter_map(pod_name).collect()
}

#[test]
fn deletion_goes_drain_host_config_node() {
    let mut scene = deleted();
    scene.surroundings.contents.pods.push(web("p"));
    assert_eq!(steps(&scene.pass()), [CORDON, "evict Pod ns/p in the workload cluster"]);
    mark_deleted(&mut scene.surroundings.contents.pods[0]);
    let plan = scene.pass();
    assert_eq!(
        (steps(&plan), waits(&plan).as_str()),
        (vec![], "DrainingNode: Pod ns/p must terminate first")
    );
    scene.surroundings.contents.pods.clear();
    assert_eq!(steps(&scene.pass()), DELETE_HOST);
    scene.host = None;
    assert_eq!(steps(&scene.pass()), ["delete Config ns/a"]);
    scene.config = None;
    let plan = scene.pass();
    assert_eq!(
        (steps(&plan), plan.releases()),
        (vec!["delete Node n in the workload cluster".into()], false)
    );
    scene.nodes = Ok(vec![]);
    assert!(scene.pass().releases());
}

#[test]
fn an_empty_node_counts_as_drained_only_once_it_is_cordoned() {
    let mut scene = deleted();
    assert_eq!(steps(&scene.pass()), [CORDON]);
    assert_eq!(steps(&scene.pass()), DELETE_HOST);
}

#[test]
fn a_machine_with_nothing_behind_it_goes_at_once() {
    let mut scene = Scene::new();
    mark_deleted(&mut scene.machine);
    (scene.host, scene.config) = (None, None);
    let plan = scene.pass();
    assert_eq!((steps(&plan), plan.releases()), (vec![], true));
}

#[test]
fn deleting_a_machine_never_starts_its_host() {
    let mut scene = Scene::new();
    mark_deleted(&mut scene.machine);
    scene.finish_bootstrap();
    scene.pass();
    assert_eq!(scene.machine.spec.bootstrap.data_secret_name, None);
}

#[test]
fn a_copied_machine_neither_adopts_nor_deletes_the_parts_of_the_original() {
    let mut scene = Scene::running();
    (scene.machine, scene.nodes) = (Scene::new().machine, Ok(vec![]));
    scene.machine.metadata.name = Some("copy".into());
    let plan = scene.pass();
    assert_eq!(
        (steps(&plan), waits(&plan).as_str()),
        (vec![], "WaitingForBootstrapData: Config a belongs to Machine m")
    );
    mark_deleted(&mut scene.machine);
    let plan = scene.pass();
    assert_eq!((steps(&plan), plan.releases()), (vec![], true));
}

#[test]
fn a_copy_with_the_originals_provider_id_neither_changes_nor_deletes_its_node() {
    let mut scene = Scene::running();
    (scene.machine.metadata.name, scene.machine.status) = (Some("copy".into()), None);
    assert!(scene.pass().steps().is_empty());
    mark_deleted(&mut scene.machine);
    let plan = scene.pass();
    assert_eq!((steps(&plan), plan.releases()), (vec![], true));
}

#[test]
fn hooks_hold_their_stage_and_the_control_planes_hook_comes_last() {
    let before = format!("{}/backup", annotations::PRE_DRAIN_HOOK_PREFIX);
    let after = format!("{}/wipe", annotations::PRE_TERMINATE_HOOK_PREFIX);
    let mut scene = draining([]);
    let hooks = [(&*before, "PreDrain"), (&after, "PreTerminate"), (KCP_CLEANUP_HOOK, "PreTerminate")];
    hooks.iter().for_each(|(hook, _)| scene.machine.set_annotation(hook, ""));
    for (hook, stage) in hooks {
        let plan = scene.pass();
        assert_eq!(waits(&plan), format!("WaitingFor{stage}Hook: It is held by the hook annotation {hook}"));
        assert_eq!(
            (steps(&plan), &scene.condition("Deleting").reason),
            (vec![], &format!("WaitingFor{stage}Hook"))
        );
        scene.machine.remove_annotation(hook);
    }
    assert_eq!(steps(&scene.pass()), DELETE_HOST);
}

#[test]
fn a_disruption_budget_that_blocks_a_drain_is_named_with_its_pod() {
    let mut scene = draining([web("p"), pod("other", json!({}))]);
    add_budget(&mut scene, "quorum", 0);
    assert_eq!(evicted(&mut scene), ["other"]);
    let blocker = "Pod ns/p cannot be evicted until PodDisruptionBudget ns/quorum allows a disruption";
    assert_eq!(scene.condition("Deleting").message, format!("{blocker}. Pod ns/other must terminate first"));

    scene.surroundings.contents.budgets.clear();
    add_budget(&mut scene, "quorum", 1);
    assert_eq!(evicted(&mut scene), ["p", "other"]);
}

#[test]
fn a_budget_is_spent_on_ready_pods_only() {
    let (mut unready, mut pending) = (web("unready"), web("pending"));
    unready.status.as_mut().unwrap().conditions = None;
    pending.status.as_mut().unwrap().phase = Some("Pending".into());
    let mut scene = draining([web("first"), web("second"), unready, pending]);
    add_budget(&mut scene, "quorum", 1);
    assert_eq!(evicted(&mut scene), ["first", "unready", "pending"]);
}

#[test]
fn overlapping_budgets_are_both_named() {
    let mut scene = draining([web("p")]);
    ["one", "two"].into_iter().for_each(|name| add_budget(&mut scene, name, 1));
    assert_eq!(
        waits(&scene.pass()),
        "DrainingNode: Pod ns/p cannot be evicted while PodDisruptionBudgets ns/one, ns/two overlap"
    );
}

#[test]
fn a_drain_ends_at_its_timeout_even_if_the_status_is_lost_meanwhile() {
    let mut scene = draining([web("p")]);
    add_budget(&mut scene, "quorum", 0);
    scene.machine.spec.deletion.node_drain_timeout_seconds = Some(60);
    scene.pass();
    (scene.machine.status, scene.now) = (None, at(59));
    assert_eq!(scene.pass().recheck(), Some(at(60)));
    assert_eq!(scene.status().deletion.node_drain_start_time.as_ref().unwrap().0, at(0));
    scene.now = at(60);
    assert_eq!(steps(&scene.pass()), DELETE_HOST);
}

#[test]
fn static_daemon_and_skipped_pods_stay_but_an_orphaned_daemon_goes() {
    let mut mirror = pod("static", json!({}));
    mirror.set_annotation("kubernetes.io/config.mirror", "hash");
    let mut scene = draining([mirror, pod("skipped", json!({ labels::DRAIN: "Skip" }))]);
    add_daemon(&mut scene, "orphan");
    scene.surroundings.contents.daemon_sets.clear();
    add_daemon(&mut scene, "daemon");
    assert_eq!(evicted(&mut scene), ["orphan"]);
}

#[test]
fn a_pod_that_must_complete_is_waited_for_and_never_evicted() {
    let mut scene = draining([pod("job", json!({ labels::DRAIN: "wait-completed" }))]);
    let plan = scene.pass();
    assert_eq!(
        (steps(&plan), waits(&plan).as_str()),
        (vec![], "DrainingNode: Pod ns/job must complete first")
    );
    scene.surroundings.contents.pods[0].status.as_mut().unwrap().phase = Some("Succeeded".into());
    assert_eq!(steps(&scene.pass()), DELETE_HOST);
}

#[test]
fn the_first_matching_rule_orders_a_pod_and_each_batch_waits_for_the_one_before() {
    let select = |app| json!({ "matchLabels": { "app": app } });
    let mut scene = draining(["storage", "plain", "early"].map(|app| pod(app, json!({ "app": app }))));
    scene
        .surroundings
        .contents
        .namespaces
        .push(object("ns", json!({ "metadata": { "labels": { "app": "shop" } } })));
    let (skip, ordered) =
        (json!({ "behavior": "Skip" }), |order| json!({ "behavior": "Drain", "order": order }));
    add_rule(
        &mut scene,
        "a",
        json!({ "drain": skip, "machines": [{ "clusterSelector": select("elsewhere") }] }),
    );
    add_rule(
        &mut scene,
        "b",
        json!({ "drain": skip, "pods": [{ "namespaceSelector": select("elsewhere") }] }),
    );
    let storage = json!([{ "selector": select("storage"), "namespaceSelector": select("shop") }]);
    add_rule(&mut scene, "c", json!({ "drain": ordered(10), "pods": storage }));
    let both = json!([{ "selector": select("storage") }, { "selector": select("early") }]);
    add_rule(&mut scene, "d", json!({ "drain": ordered(-1), "pods": both }));
    for next in ["early", "plain", "storage"] {
        assert_eq!(evicted(&mut scene), [next]);
        mark_deleted(scene.surroundings.contents.pods.last_mut().unwrap());
        assert!(evicted(&mut scene).is_empty());
        scene.surroundings.contents.pods.pop();
    }
}

#[test]
fn a_powered_off_node_is_waited_on_for_neither_pods_nor_volumes() {
    let mut scene = draining([web("p")]);
    attach_volume_of(&mut scene, "p");
    attach_volume_of(&mut scene, "gone");
    scene.set_node_condition("Ready", "Unknown", "Kubelet stopped posting node status.");
    assert_eq!(evicted(&mut scene), ["p"]);
    mark_deleted(&mut scene.surroundings.contents.pods[0]);
    assert_eq!(steps(&scene.pass()), DELETE_HOST);
}

#[test]
fn a_budget_holds_the_drain_of_a_silent_node_until_the_users_timeout() {
    let mut scene = draining([web("p")]);
    add_budget(&mut scene, "quorum", 0);
    scene.set_node_condition("Ready", "Unknown", "");
    scene.pass();
    scene.now = at(1_000_000);
    let plan = scene.pass();
    assert_eq!((steps(&plan), plan.recheck()), (vec![], None));
    assert!(["ns/quorum", "nodeDrainTimeoutSeconds"].iter().all(|word| waits(&plan).contains(word)));
    scene.machine.spec.deletion.node_drain_timeout_seconds = Some(600);
    assert_eq!(steps(&scene.pass()), DELETE_HOST);
}

#[test]
fn a_daemon_sets_volume_that_never_detaches_is_not_waited_for() {
    let mut scene = draining([]);
    add_daemon(&mut scene, "daemon");
    attach_volume_of(&mut scene, "daemon");
    assert_eq!(steps(&scene.pass()), DELETE_HOST);
}

#[test]
fn an_evicted_pods_volume_is_named_and_waited_for_until_the_timeout() {
    let mut scene = draining([]);
    add_daemon(&mut scene, "daemon");
    ["daemon", "evicted"].into_iter().for_each(|pod| attach_volume_of(&mut scene, pod));
    scene.machine.spec.deletion.node_volume_detach_timeout_seconds = Some(30);
    let plan = scene.pass();
    let blocker =
        "WaitingForVolumeDetach: PersistentVolumeClaim ns/evicted-data must be detached from Node n first";
    assert_eq!((waits(&plan).as_str(), plan.recheck()), (blocker, Some(at(30))));
    scene.now = at(30);
    assert_eq!(steps(&scene.pass()), DELETE_HOST);
}

#[test]
fn a_volume_counts_as_attached_until_its_attachment_says_otherwise() {
    let mut scene = draining([]);
    attach_volume_of(&mut scene, "evicted");
    scene.node().status.as_mut().unwrap().volumes_attached = None;
    let spec =
        json!({ "attacher": "disk", "nodeName": "n", "source": { "persistentVolumeName": "evicted" } });
    for attached in [true, false] {
        scene.surroundings.contents.attachments =
            vec![object("x", json!({ "spec": spec, "status": { "attached": attached } }))];
        assert_eq!(steps(&scene.pass()).is_empty(), attached);
    }
}

#[test]
fn an_attached_volume_that_matches_no_bound_persistent_volume_is_waited_for() {
    type Edit = fn(&mut Scene);
    let rows: [(Edit, &str); 3] = [
        (|it| it.surroundings.contents.volumes.clear(), "Volume kubernetes.io/csi/disk^lost"),
        (
            |it| it.surroundings.contents.volumes[0].spec.as_mut().unwrap().claim_ref = None,
            "PersistentVolume lost",
        ),
        (
            |it| {
                it.node().status.as_mut().unwrap().volumes_attached = None;
                let spec =
                    json!({ "attacher": "disk", "nodeName": "n", "source": { "inlineVolumeSpec": {} } });
                let attachment = object("x", json!({ "spec": spec, "status": { "attached": true } }));
                it.surroundings.contents.attachments.push(attachment);
            },
            "Volume x",
        ),
    ];
    for (edit, named) in rows {
        let mut scene = draining([]);
        attach_volume_of(&mut scene, "lost");
        edit(&mut scene);
        let plan = scene.pass();
        let blocker = format!("WaitingForVolumeDetach: {named} must be detached from Node n first");
        assert_eq!((steps(&plan), waits(&plan)), (vec![], blocker));
    }
}

#[test]
fn a_daemon_sets_volume_of_an_in_tree_type_is_matched_through_its_attachment() {
    let mut scene = draining([]);
    add_daemon(&mut scene, "daemon");
    attach_volume_of(&mut scene, "daemon");
    scene.surroundings.contents.volumes[0].spec.as_mut().unwrap().csi = None;
    let name = format!("csi-{}", keelwright_pki::sha256_hex("daemondiskn"));
    let spec = json!({ "attacher": "disk", "nodeName": "n", "source": { "persistentVolumeName": "daemon" } });
    let attachment = object(&name, json!({ "spec": spec, "status": { "attached": true } }));
    scene.surroundings.contents.attachments.push(attachment);
    assert_eq!(steps(&scene.pass()), DELETE_HOST);
}

#[test]
fn each_exclude_annotation_skips_its_own_stage() {
    let mut scene = draining([web("p")]);
    attach_volume_of(&mut scene, "evicted");
    scene.machine.set_annotation(annotations::EXCLUDE_NODE_DRAINING, "");
    assert!(waits(&scene.pass()).starts_with("WaitingForVolumeDetach"));
    scene.machine.set_annotation(annotations::EXCLUDE_WAIT_FOR_NODE_VOLUME_DETACH, "");
    assert_eq!(steps(&scene.pass()), DELETE_HOST);
}

#[test]
fn finished_deletion_phases_stay_finished() {
    let mut scene = draining([]);
    scene.machine.set_annotation(KCP_CLEANUP_HOOK, "");
    scene.pass();
    scene.go_dark();
    scene.machine.status = None;
    assert!(waits(&scene.pass()).starts_with("WaitingForPreTerminateHook"));
    scene.machine.remove_annotation(KCP_CLEANUP_HOOK);
    assert_eq!(steps(&scene.pass()), DELETE_HOST);
}

#[test]
fn a_machine_that_is_restored_alive_is_drained_again_when_deleted() {
    let mut scene = draining([]);
    scene.pass();
    scene.machine.metadata.deletion_timestamp = None;
    scene.pass();
    mark_deleted(&mut scene.machine);
    scene.surroundings.contents.pods.push(web("p"));
    assert_eq!(evicted(&mut scene), ["p"]);
}

#[test]
fn a_node_that_cannot_be_inspected_is_not_taken_for_drained() {
    let dark = |scene: &mut Scene| scene.go_dark();
    let forbidden = |scene: &mut Scene| scene.surroundings.read_failure = Some("cannot list pods".into());
    for blind in [dark, forbidden] {
        let mut scene = draining([]);
        scene.machine.status = None;
        blind(&mut scene);
        let plan = scene.pass();
        assert!(plan.steps().is_empty() && waits(&plan).ends_with(annotations::EXCLUDE_NODE_DRAINING));
    }
}

#[test]
fn a_machine_of_a_cluster_that_never_came_up_has_no_node_to_drain_unless_it_was_restored() {
    let without_kubeconfig = || {
        let mut scene = deleted();
        (scene.machine.status, scene.nodes) = (None, Err(Unreachable::NoKubeconfig));
        scene
    };
    assert_eq!(steps(&without_kubeconfig().pass()), DELETE_HOST);
    let mut restored = without_kubeconfig();
    restored.machine.metadata.uid = Some("another".into());
    assert!(waits(&restored.pass()).starts_with("DrainingNode"));
}

#[test]
fn there_is_no_drain_when_the_api_server_goes_too() {
    fn control_plane(scene: &mut Scene, json: Value) {
        let found = provider_object("Plane", json);
        scene.surroundings.control_plane =
            Some(part(scene.cluster.as_ref().unwrap(), "Plane", Some(&found), Contract::V1Beta2));
    }
    fn last_of_control_plane(scene: &mut Scene) {
        scene.machine.set_label(labels::CONTROL_PLANE, "");
        scene.surroundings.has_control_plane_machine = false;
    }
    fn delete_cluster(scene: &mut Scene) {
        mark_deleted(scene.cluster.as_mut().unwrap());
    }
    let drains = |change: fn(&mut Scene)| {
        let mut scene = draining([web("p")]);
        change(&mut scene);
        steps(&scene.pass()) != DELETE_HOST
    };
    assert!(!drains(delete_cluster));
    assert!(!drains(|scene| scene.cluster = None));
    assert!(!drains(last_of_control_plane));
    assert!(!drains(|scene| control_plane(scene, json!({ "metadata": { "deletionTimestamp": at(0) } }))));

    assert!(drains(|scene| scene.machine.set_label(labels::CONTROL_PLANE, "")));
    assert!(drains(|scene| scene.surroundings.has_control_plane_machine = false));
    assert!(drains(|scene| {
        last_of_control_plane(scene);
        control_plane(scene, json!({ "status": { "externalManagedControlPlane": true } }));
    }));
    assert!(drains(|scene| {
        delete_cluster(scene);
        scene.cluster.as_mut().unwrap().set_annotation(annotations::DELETION_PROTECTION, "");
    }));
}

#[test]
fn a_node_out_of_reach_is_left_to_the_cluster_at_the_timeout_and_never_if_that_is_zero() {
    for (limit, now, releases) in
        [(None, 9, false), (None, 10, true), (Some(60), 59, false), (Some(0), 9999, false)]
    {
        let mut scene = deleted();
        (scene.host, scene.config) = (None, None);
        scene.machine.spec.deletion.node_deletion_timeout_seconds = limit;
        scene.go_dark();
        scene.pass();
        scene.now = at(now);
        let plan = scene.pass();
        let hand_over = format!("update Cluster ns/demo (metadata.annotations.{LEFT_BY})");
        let wanted = (releases, Vec::from_iter(releases.then_some(hand_over)));
        assert_eq!((plan.releases(), steps(&plan)), wanted, "{limit:?} at {now}");
    }
}

#[test]
fn a_node_gets_one_more_try_after_its_timeout() {
    let mut scene = deleted();
    (scene.host, scene.config) = (None, None);
    scene.pass();
    scene.now = at(3600);
    let plan = scene.pass();
    assert_eq!((steps(&plan), plan.releases()), (vec!["try once more to delete Node n".into()], true));
}

#[test]
fn a_restored_machine_waits_ten_minutes_at_most_for_a_host_that_is_not_back() {
    let mut scene = deleted();
    scene.machine.metadata.uid = Some("restored".into());
    scene.machine.metadata.creation_timestamp = Some(Time(scene.now));
    (scene.host, scene.config, scene.nodes) = (None, None, Ok(Vec::new()));
    let plan = scene.pass();
    assert!(!plan.releases() && plan.waits()[0].message.contains("Host a is not back"), "{plan:?}");

    scene.now = plan.recheck().unwrap();
    assert_eq!(scene.now, at(600));
    assert!(scene.pass().releases());
}

/// Deleted long after a restore that never brought its host's object.
fn restored_without_host() -> Scene {
    let mut scene = draining([web("p")]);
    scene.machine.metadata.uid = Some("restored".into());
    scene.machine.metadata.creation_timestamp = Some(Time(at(0)));
    (scene.machine.status, scene.host, scene.now) = (None, None, at(9000));
    scene
}

#[test]
fn a_host_that_still_runs_without_its_object_is_given_up_only_on_the_users_word_and_then_drained() {
    let mut scene = restored_without_host();
    let plan = scene.pass();
    assert_eq!((steps(&plan), plan.recheck(), plan.releases()), (vec![], None, false));
    assert!(waits(&plan).contains(RESTORE_COMPLETE), "{}", waits(&plan));

    scene.machine.set_annotation(RESTORE_COMPLETE, "true");
    assert_eq!(evicted(&mut scene), ["p"]);
    scene.machine.remove_annotation(RESTORE_COMPLETE);
    scene.surroundings.contents.pods.clear();
    assert_eq!(steps(&scene.pass()), ["delete Config ns/a"]);
}

#[test]
fn a_host_without_its_object_is_given_up_once_its_node_is_silent() {
    let mut scene = restored_without_host();
    scene.set_node_condition("Ready", "Unknown", "");
    assert_eq!(steps(&scene.pass()), ["delete Config ns/a"]);
}

#[test]
fn a_node_that_serves_another_machine_by_now_is_not_deleted() {
    let mut scene = deleted();
    (scene.host, scene.config) = (None, None);
    scene.node().set_annotation(annotations::MACHINE, "successor");
    let plan = scene.pass();
    assert_eq!((steps(&plan), plan.releases()), (vec![], true));
}
