//! Nothing is destroyed on a guess: failed replacements, slow members and a lost quorum.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::annotations::DELETE_MACHINE;
use keelwright_api::meta::Condition;
use keelwright_api::replicas;
use keelwright_engine::Unreachable;

use super::*;
use crate::testing::object;

/// A rollout whose first new Machine has just joined.
fn with_a_replacement(replicas: i32) -> Scene {
    let mut scene = Scene::running(replicas);
    scene.use_template("b");
    scene.joins_fail = true;
    scene.settle();
    scene.joins_fail = false;
    scene.react();
    scene.log.clear();
    scene
}

fn crash(scene: &mut Scene, pod: &str, log: &str) {
    let status = "status: {phase: Running, containerStatuses: [{name: a, image: a, imageID: a, ready: false, restartCount: 3}]}";
    *scene.workload().static_pods.iter_mut().find(|found| found.name() == pod).unwrap() = object(pod, status);
    scene.workload().crash_logs.insert(pod.into(), log.into());
}

fn set_answering(scene: &mut Scene, alias: &str, answers: bool) {
    let id = scene.member(alias).id;
    scene.etcd.responsive.retain(|other| *other != id);
    scene.etcd.responsive.extend(answers.then_some(id));
}

/// Each way in which `m2` can fail after it has joined, with what the wait must say.
const FAILURES: [(Edit<Scene>, &str); 4] = [
    (|scene| scene.broken_hosts.push("m2"), "InfrastructureReady is false"),
    (|scene| scene.replica("m2").node.as_mut().unwrap().metadata.labels = None, "lacks the label"),
    (|scene| scene.replica("m2").node.as_mut().unwrap().spec = None, "lacks the taint"),
    (|scene| crash(scene, "kube-scheduler-m2", "Error: unknown flag: --vv"), "unknown flag: --vv"),
];

#[test]
fn a_good_machine_outlasts_a_failed_replacement_which_goes_once_the_spec_is_corrected() {
    for (failure, cause) in FAILURES {
        for (correction, ending) in [("a", "m2 is gone"), ("c", "m1 is gone")] {
            let mut scene = with_a_replacement(1);
            failure(&mut scene);
            scene.stays();
            scene.now += SignedDuration::from_hours(24);
            assert_has(&scene.stays(), cause);

            scene.replica("m1").machine.set_annotation(DELETE_MACHINE, "");
            scene.use_template(correction);
            let (story, waits) = scene.settle();
            assert!(story.starts_with("delete m2, m2 leaves etcd") && story.ends_with(ending), "{story}");
            assert_eq!(waits, "");
        }
    }
}

#[test]
fn the_only_machine_once_deleted_outlasts_a_failed_successor_too() {
    for (failure, cause) in FAILURES {
        let mut scene = Scene::running(1);
        scene.delete("m1");
        scene.joins_fail = true;
        scene.settle();
        scene.joins_fail = false;
        scene.react();
        failure(&mut scene);
        let (story, waits) = scene.settle();
        assert_eq!(story, "m2 joins");
        assert_has(&waits, cause);

        scene.use_template("b");
        scene.stays();
        scene.wait(300);
        let story = "delete m2, m2 leaves etcd, m2 is gone, create m3, m3 joins, m3 leads, m1 leaves etcd, m1 is gone";
        assert_eq!(scene.settle(), (story.into(), String::new()));
    }
}

#[test]
fn scaling_up_stops_at_the_first_failed_bootstrap() {
    let mut scene = Scene::running(1);
    scene.broken_hosts.push("m2");
    scene.control_plane.spec.replicas = Some(3);
    assert_eq!(scene.settle().0, "create m2, m2 joins");
}

#[test]
fn a_first_machine_whose_bootstrap_failed_is_replaced_once_the_spec_is_corrected() {
    for (has_failed, story) in [(true, "delete m1, m1 is gone, create m2"), (false, "")] {
        let mut scene = Scene::new(1);
        scene.joins_fail = true;
        scene.broken_hosts.extend(has_failed.then_some("m1"));
        scene.settle();
        scene.use_template("b");
        scene.stays();
        scene.wait(300);
        assert_eq!(scene.settle().0, story);
    }
}

#[test]
fn a_node_needs_no_mark_that_its_config_leaves_out() {
    for join in ["nodeRegistration: {taints: []}", "skipPhases: [control-plane-join/mark-control-plane]"] {
        let mut scene = Scene::running(1);
        scene.control_plane.spec.kubeadm_config_spec.join_configuration = parse(join);
        scene.joins_fail = true;
        scene.settle();
        scene.joins_fail = false;
        scene.react();
        scene.replica("m2").node.as_mut().unwrap().spec = None;
        assert_has(&scene.settle().0, "m1 is gone");
    }
}

#[test]
fn machines_that_the_user_has_untainted_still_wait_for_their_replacement() {
    let mut scene = with_a_replacement(1);
    scene.replica("m1").node.as_mut().unwrap().spec = None;
    scene.broken_hosts.push("m2");
    scene.stays();
    scene.now += SignedDuration::from_hours(1);
    scene.stays();
    scene.use_template("c");
    assert!(scene.settle().0.starts_with("delete m2"));
}

#[test]
fn a_mistyped_api_server_flag_is_undone_though_its_member_leads_and_has_no_node() {
    let mut scene = Scene::running(3);
    scene.use_template("b");
    scene.joins_fail = true;
    scene.settle();
    scene.etcd.leader = scene.add_member("m4", false);
    scene.use_template("a");
    scene.wait(600);
    assert_eq!(scene.settle(), ("delete m4, m4 leaves etcd, m4 is gone".into(), String::new()));
}

#[test]
fn a_member_that_a_deleted_machine_adds_at_the_last_moment_is_removed() {
    let mut scene = Scene::running(1);
    scene.use_template("b");
    scene.joins_fail = true;
    scene.settle();
    scene.delete("m2");
    scene.react();
    scene.pass();
    assert_eq!(scene.replica("m2").machine.annotation(KCP_CLEANUP_HOOK), None);
    assert_eq!(scene.time_to_recheck().as_secs(), 1);
    scene.add_member("", true);
    assert_eq!(steps(&scene.plan()), ["remove etcd member 2"]);
}

#[test]
fn a_slow_member_is_deleted_only_after_five_minutes_and_not_for_time_without_a_connection() {
    let mut scene = Scene::running(3);
    scene.use_template("b");
    scene.joins_fail = true;
    scene.settle();
    set_answering(&mut scene, "m2", false);
    for seconds in [50, 290] {
        scene.stays();
        scene.wait(seconds);
    }
    scene.stays();

    scene.now += SignedDuration::from_hours(2);
    let probe = Condition::new("RemoteConnectionProbe", true, "ProbeSucceeded");
    let probe = Condition { last_transition_time: Some(Time(scene.now)), ..probe };
    scene.cluster.status.as_mut().unwrap().conditions.set(probe);
    scene.stays();
    scene.wait(300);
    assert_eq!(scene.settle().0, "delete m2, m2 leaves etcd, m2 is gone");
}

#[test]
fn a_member_that_flaps_is_never_taken_for_dead() {
    let mut scene = Scene::running(3);
    scene.use_template("b");
    scene.joins_fail = true;
    scene.settle();
    for answers in [false, false, true].repeat(10) {
        set_answering(&mut scene, "m2", answers);
        scene.stays();
        scene.now += SignedDuration::from_mins(2);
    }
}

#[test]
fn a_slow_answer_shows_in_no_condition_until_it_has_lasted() {
    let mut scene = Scene::running(1);
    let before = scene.control_plane.clone();
    set_answering(&mut scene, "m1", false);
    scene.wait(600);
    for _ in 0..9 {
        assert_eq!(steps(&scene.pass()), [""; 0]);
        assert_eq!(scene.control_plane, before);
        scene.wait(5);
    }
    scene.wait(5);
    scene.stays();
    assert!(scene.conditions().is_false("Available"));
    assert!(replicas::is_false(&scene.replica("m1").machine, "EtcdMemberHealthy"));
}

#[test]
fn a_lost_quorum_is_named_with_no_advice_to_force_anything() {
    let mut scene = Scene::running(3);
    scene.observed.workload = Err(Unreachable::NoKubeconfig);
    scene.broken_hosts.push("m2");
    assert!(!scene.stays().contains("QuorumLost"));

    scene.broken_hosts.push("m3");
    scene.delete("m3");
    let waits = scene.stays();
    assert!(waits.starts_with("QuorumLost: etcd has 1 of 3 members") && !waits.contains("force"), "{waits}");
    assert_eq!(scene.conditions().get("EtcdClusterHealthy").unwrap().reason, "QuorumLost");
    assert_has(&scene.conditions().get("Available").unwrap().message, "etcd has 1 of 3 members");
}

#[test]
fn a_restart_that_is_moved_midway_still_replaces_every_machine() {
    let mut scene = Scene::running(3);
    scene.control_plane.spec.rollout.after = Some(Time(scene.now));
    scene.now += SignedDuration::from_mins(1);
    for replica in &mut scene.observed.replicas {
        replica.machine.metadata.creation_timestamp = Some(Time(scene.now));
    }
    let story = scene.settle().0;
    assert!(story.contains("m3 is gone") && !story.contains("m7"), "{story}");
}
