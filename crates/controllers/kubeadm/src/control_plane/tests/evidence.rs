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
fn with_a_replacement(replicas: i32) -> Fixture {
    let mut fixture = Fixture::running(replicas);
    fixture.use_template("b");
    fixture.joins_fail = true;
    fixture.settle();
    fixture.joins_fail = false;
    fixture.react();
    fixture.log.clear();
    fixture
}

fn crash(fixture: &mut Fixture, pod: &str, log: &str) {
    let status = "status: {phase: Running, containerStatuses: [{name: a, image: a, imageID: a, ready: false, restartCount: 3}]}";
    *fixture.workload().static_pods.iter_mut().find(|found| found.name() == pod).unwrap() =
        object(pod, status);
    fixture.workload().crash_logs.insert(pod.into(), log.into());
}

fn set_answering(fixture: &mut Fixture, alias: &str, answers: bool) {
    let id = fixture.member(alias).id;
    fixture.etcd.responsive.retain(|other| *other != id);
    fixture.etcd.responsive.extend(answers.then_some(id));
}

/// Each way in which `m2` can fail after it has joined, with what the wait must say.
const FAILURES: [(Edit<Fixture>, &str); 4] = [
    (|fixture| fixture.broken_hosts.push("m2"), "InfrastructureReady is false"),
    (|fixture| fixture.replica("m2").node.as_mut().unwrap().metadata.labels = None, "lacks the label"),
    (|fixture| fixture.replica("m2").node.as_mut().unwrap().spec = None, "lacks the taint"),
    (|fixture| crash(fixture, "kube-scheduler-m2", "Error: unknown flag: --vv"), "unknown flag: --vv"),
];

#[test]
fn a_good_machine_outlasts_a_failed_replacement_which_goes_once_the_spec_is_corrected() {
    for (failure, cause) in FAILURES {
        for (correction, ending) in [("a", "m2 is gone"), ("c", "m1 is gone")] {
            let mut fixture = with_a_replacement(1);
            failure(&mut fixture);
            fixture.stays();
            fixture.now += SignedDuration::from_hours(24);
            assert_has(&fixture.stays(), cause);

            fixture.replica("m1").machine.set_annotation(DELETE_MACHINE, "");
            fixture.use_template(correction);
            let (story, waits) = fixture.settle();
            assert!(story.starts_with("delete m2, m2 leaves etcd") && story.ends_with(ending), "{story}");
            assert_eq!(waits, "");
        }
    }
}

#[test]
fn the_only_machine_once_deleted_outlasts_a_failed_successor_too() {
    for (failure, cause) in FAILURES {
        let mut fixture = Fixture::running(1);
        fixture.delete("m1");
        fixture.joins_fail = true;
        fixture.settle();
        fixture.joins_fail = false;
        fixture.react();
        failure(&mut fixture);
        let (story, waits) = fixture.settle();
        assert_eq!(story, "m2 joins");
        assert_has(&waits, cause);

        fixture.use_template("b");
        fixture.stays();
        fixture.wait(300);
        let story = "delete m2, m2 leaves etcd, m2 is gone, create m3, m3 joins, m3 leads, m1 leaves etcd, m1 is gone";
        assert_eq!(fixture.settle(), (story.into(), String::new()));
    }
}

#[test]
fn scaling_up_stops_at_the_first_failed_bootstrap() {
    let mut fixture = Fixture::running(1);
    fixture.broken_hosts.push("m2");
    fixture.control_plane.spec.replicas = Some(3);
    assert_eq!(fixture.settle().0, "create m2, m2 joins");
}

#[test]
fn a_first_machine_whose_bootstrap_failed_is_replaced_once_the_spec_is_corrected() {
    for (has_failed, story) in [(true, "delete m1, m1 is gone, create m2"), (false, "")] {
        let mut fixture = Fixture::new(1);
        fixture.joins_fail = true;
        fixture.broken_hosts.extend(has_failed.then_some("m1"));
        fixture.settle();
        fixture.use_template("b");
        fixture.stays();
        fixture.wait(300);
        assert_eq!(fixture.settle().0, story);
    }
}

#[test]
fn a_node_needs_no_mark_that_its_config_leaves_out() {
    for join in ["nodeRegistration: {taints: []}", "skipPhases: [control-plane-join/mark-control-plane]"] {
        let mut fixture = Fixture::running(1);
        fixture.control_plane.spec.kubeadm_config_spec.join_configuration = parse(join);
        fixture.joins_fail = true;
        fixture.settle();
        fixture.joins_fail = false;
        fixture.react();
        fixture.replica("m2").node.as_mut().unwrap().spec = None;
        assert_has(&fixture.settle().0, "m1 is gone");
    }
}

#[test]
fn machines_that_the_user_has_untainted_still_wait_for_their_replacement() {
    let mut fixture = with_a_replacement(1);
    fixture.replica("m1").node.as_mut().unwrap().spec = None;
    fixture.broken_hosts.push("m2");
    fixture.stays();
    fixture.now += SignedDuration::from_hours(1);
    fixture.stays();
    fixture.use_template("c");
    assert!(fixture.settle().0.starts_with("delete m2"));
}

#[test]
fn a_mistyped_api_server_flag_is_undone_though_its_member_leads_and_has_no_node() {
    let mut fixture = Fixture::running(3);
    fixture.use_template("b");
    fixture.joins_fail = true;
    fixture.settle();
    fixture.etcd.leader = fixture.add_member("m4", false);
    fixture.use_template("a");
    fixture.wait(600);
    assert_eq!(fixture.settle(), ("delete m4, m4 leaves etcd, m4 is gone".into(), String::new()));
}

#[test]
fn a_member_that_a_deleted_machine_adds_at_the_last_moment_is_removed() {
    let mut fixture = Fixture::running(1);
    fixture.use_template("b");
    fixture.joins_fail = true;
    fixture.settle();
    fixture.delete("m2");
    fixture.react();
    fixture.reconcile();
    assert_eq!(fixture.replica("m2").machine.annotation(KCP_CLEANUP_HOOK), None);
    assert_eq!(fixture.time_to_recheck().as_secs(), 1);
    fixture.add_member("", true);
    assert_eq!(steps(&fixture.plan()), ["remove etcd member 2"]);
}

#[test]
fn a_slow_member_is_deleted_only_after_five_minutes_and_not_for_time_without_a_connection() {
    let mut fixture = Fixture::running(3);
    fixture.use_template("b");
    fixture.joins_fail = true;
    fixture.settle();
    set_answering(&mut fixture, "m2", false);
    for seconds in [50, 290] {
        fixture.stays();
        fixture.wait(seconds);
    }
    fixture.stays();

    fixture.now += SignedDuration::from_hours(2);
    let probe = Condition::new("RemoteConnectionProbe", true, "ProbeSucceeded");
    let probe = Condition { last_transition_time: Some(Time(fixture.now)), ..probe };
    fixture.cluster.status.as_mut().unwrap().conditions.set(probe);
    fixture.stays();
    fixture.wait(300);
    assert_eq!(fixture.settle().0, "delete m2, m2 leaves etcd, m2 is gone");
}

#[test]
fn a_member_that_flaps_is_never_taken_for_dead() {
    let mut fixture = Fixture::running(3);
    fixture.use_template("b");
    fixture.joins_fail = true;
    fixture.settle();
    for answers in [false, false, true].repeat(10) {
        set_answering(&mut fixture, "m2", answers);
        fixture.stays();
        fixture.now += SignedDuration::from_mins(2);
    }
}

#[test]
fn a_slow_answer_shows_in_no_condition_until_it_has_lasted() {
    let mut fixture = Fixture::running(1);
    let before = fixture.control_plane.clone();
    set_answering(&mut fixture, "m1", false);
    fixture.wait(600);
    for _ in 0..9 {
        assert_eq!(steps(&fixture.reconcile()), [""; 0]);
        assert_eq!(fixture.control_plane, before);
        fixture.wait(5);
    }
    fixture.wait(5);
    fixture.stays();
    assert!(fixture.conditions().is_false("Available"));
    assert!(replicas::is_false(&fixture.replica("m1").machine, "EtcdMemberHealthy"));
}

#[test]
fn a_lost_quorum_is_named_with_no_advice_to_force_anything() {
    let mut fixture = Fixture::running(3);
    fixture.observed.workload = Err(Unreachable::NoKubeconfig);
    fixture.broken_hosts.push("m2");
    assert!(!fixture.stays().contains("QuorumLost"));

    fixture.broken_hosts.push("m3");
    fixture.delete("m3");
    let waits = fixture.stays();
    assert!(waits.starts_with("QuorumLost: etcd has 1 of 3 members") && !waits.contains("force"), "{waits}");
    assert_eq!(fixture.conditions().get("EtcdClusterHealthy").unwrap().reason, "QuorumLost");
    assert_has(&fixture.conditions().get("Available").unwrap().message, "etcd has 1 of 3 members");
}

#[test]
fn a_restart_that_is_moved_midway_still_replaces_every_machine() {
    let mut fixture = Fixture::running(3);
    fixture.control_plane.spec.rollout.after = Some(Time(fixture.now));
    fixture.now += SignedDuration::from_mins(1);
    for replica in &mut fixture.observed.replicas {
        replica.machine.metadata.creation_timestamp = Some(Time(fixture.now));
    }
    let story = fixture.settle().0;
    assert!(story.contains("m3 is gone") && !story.contains("m7"), "{story}");
}
