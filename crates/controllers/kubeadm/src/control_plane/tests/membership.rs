//! Machines leave etcd safely. The scene itself fails a test that loses the quorum, removes the leader, or
//! lets a Machine go while it is still a member.

use keelwright_api::annotations::{DELETE_MACHINE, PRE_TERMINATE_HOOK_PREFIX};
use keelwright_engine::Unreachable;
use keelwright_etcd::{AlarmMember, AlarmType};
use proptest::prelude::*;

use super::*;

const THREE_TO_ONE: &str =
    "delete m1, m3 leads, m1 leaves etcd, m1 is gone, delete m2, m2 leaves etcd, m2 is gone";

#[test]
fn scaling_down_removes_one_member_at_a_time_and_moves_leadership_first() {
    let mut scene = Scene::running(3);
    scene.control_plane.spec.replicas = Some(1);
    assert_eq!(scene.settle(), (THREE_TO_ONE.into(), String::new()));
}

#[test]
fn scaling_down_finishes_when_every_step_is_the_last_before_a_crash() {
    let mut scene = Scene::running(3);
    scene.control_plane.spec.replicas = Some(1);
    for _ in 0..20 {
        scene.control_plane.status = None;
        scene.pass_cut_short(1);
        scene.react();
    }
    assert_eq!(scene.log.join(", "), THREE_TO_ONE);
}

#[test]
fn a_marked_or_broken_machine_goes_first() {
    let marks: [Edit<Scene>; _] = [
        |scene| scene.replica("m2").machine.set_annotation(DELETE_MACHINE, ""),
        |scene| scene.power_off("m2"),
    ];
    for mark in marks {
        let mut scene = Scene::running(3);
        mark(&mut scene);
        scene.control_plane.spec.replicas = Some(1);
        assert_has(&scene.settle().0, "delete m2, m2 leaves etcd, m2 is gone, delete m1");
    }
}

#[test]
fn a_machine_that_the_user_deletes_stays_while_the_quorum_needs_it() {
    let troubles: [(Edit<Scene>, &str); _] = [
        (|scene| scene.power_off("m3"), "would cost the quorum: etcd member m3 does not answer"),
        (|scene| scene.member("m3").is_learner = true, "does not vote in etcd yet"),
        (
            |scene| scene.etcd.alarms = vec![AlarmMember { member_id: 3, alarm: AlarmType::Corrupt as i32 }],
            "etcd member m3 has raised the alarm CORRUPT",
        ),
        (
            |scene| _ = [scene.add_member("", false), scene.add_member("", false)],
            "etcd member 4 has not started, etcd member 5 has not started",
        ),
        (|scene| scene.observed.workload = Err(Unreachable::NoKubeconfig), "To force it out"),
    ];
    for (trouble, expected) in troubles {
        let mut scene = Scene::running(3);
        trouble(&mut scene);
        scene.delete("m2");
        let (story, waits) = scene.settle();
        assert_eq!(story, "");
        assert_has(&waits, expected);
    }
}

#[test]
fn forcing_a_machine_out_is_suggested_only_when_etcd_cannot_be_read_and_with_a_warning() {
    let mut without_quorum = Scene::running(3);
    without_quorum.power_off("m3");
    let mut with_booting_successor = Scene::running(1);
    with_booting_successor.joins_fail = true;
    for mut scene in [without_quorum, with_booting_successor] {
        scene.delete("m1");
        let waits = scene.settle().1;
        assert!(waits.contains("cannot leave yet") && !waits.contains("force"), "{waits}");
        scene.observed.workload = Err(Unreachable::NoKubeconfig);
        assert_has(&scene.stays(), "skips the removal of its etcd member, and can destroy the cluster");
    }
}

#[test]
fn an_alarm_at_rest_is_seen_within_ten_minutes_without_writes_or_a_reading_in_every_pass() {
    let mut scene = Scene::running(3);
    let before = scene.control_plane.clone();
    scene.now = scene.plan().recheck().unwrap();
    assert_eq!(steps(&scene.pass()), [""; 0]);
    assert!(scene.workload().etcd.is_some());
    assert_eq!(scene.control_plane, before);

    scene.etcd.alarms = vec![AlarmMember { member_id: 3, alarm: AlarmType::NoSpace as i32 }];
    assert_eq!(scene.time_to_recheck().as_secs(), 600);
    assert!(scene.workload().etcd.is_none());

    // This plan is never applied.
    scene.now = scene.plan().recheck().unwrap();
    scene.plan();
    scene.stays();
    assert!(scene.conditions().is_false("EtcdClusterHealthy"));
}

#[test]
fn a_blocked_departure_does_not_hold_up_the_one_that_unblocks_it() {
    let mut scene = Scene::running(3);
    scene.power_off("m3");
    scene.delete("m2");
    scene.delete("m3");
    assert_has(&scene.settle().0, "m3 leaves etcd, m3 is gone, m2 leaves etcd, m2 is gone, create m4");
}

#[test]
fn the_member_stays_until_the_drain_and_other_hooks_are_done() {
    let mut scene = Scene::running(3);
    let hook = format!("{PRE_TERMINATE_HOOK_PREFIX}/backup");
    scene.delete("m2");
    assert_eq!(steps(&scene.plan()), [""; 0]);
    scene.replica("m2").machine.set_annotation(&hook, "");
    assert_eq!(scene.settle().0, "");
    scene.replica("m2").machine.remove_annotation(&hook);
    assert_eq!(scene.settle().0, "m2 leaves etcd, m2 is gone, create m4, m4 joins");
}

#[test]
fn the_only_machine_gets_a_successor_before_it_goes() {
    let mut scene = Scene::running(1);
    scene.delete("m1");
    assert_eq!(scene.settle().0, "create m2, m2 joins, m2 leads, m1 leaves etcd, m1 is gone");
}

#[test]
fn a_member_whose_node_never_appeared_is_removed_by_id() {
    for (name, is_learner, label) in [("", true, "4"), ("", false, "4"), ("half", false, "half")] {
        let mut scene = Scene::running(3);
        scene.control_plane.spec.replicas = Some(4);
        scene.joins_fail = true;
        scene.settle();
        scene.add_member(name, is_learner);
        assert_eq!(scene.settle().0, "", "it may still be joining");

        scene.delete("m4");
        scene.joins_fail = false;
        assert_eq!(scene.settle().0, format!("{label} leaves etcd, m4 is gone, create m5, m5 joins"));
    }
}

#[test]
fn a_member_without_a_machine_is_removed_only_once_its_node_is_gone() {
    let mut scene = Scene::running(3);
    scene.observed.replicas.remove(1);
    scene.workload().member_nodes.insert("m2".into());
    let (story, waits) = scene.settle();
    assert_eq!(story, "");
    assert_has(&waits, "Restore its Machine, or delete Node m2");

    scene.workload().member_nodes.clear();
    assert_eq!(scene.settle().0, "m2 leaves etcd, create m4, m4 joins");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn edits_deletions_and_crashes_in_any_order_end_as_asked(events in prop::collection::vec((0..12, 0..5_usize), 0..40)) {
        let mut scene = Scene::running(3);
        for (event, number) in events {
            let count = scene.observed.replicas.len();
            match event {
                0 => scene.control_plane.spec.replicas = Some([1, 3, 5][number % 3]),
                1 => scene.use_template(["a", "b"][number % 2]),
                2 => {
                    let machine = &mut scene.observed.replicas[number % count].machine;
                    machine.metadata.deletion_timestamp = machine.metadata.creation_timestamp.clone();
                }
                3..=5 => drop(scene.pass_cut_short(number)),
                6..=8 => drop(scene.pass()),
                _ => drop(scene.react()),
            }
        }
        prop_assert_eq!(scene.settle().1, "");
        let desired = scene.control_plane.spec.replicas;
        let status = scene.control_plane.status.clone().unwrap();
        prop_assert_eq!((status.replicas, status.up_to_date_replicas), (desired, desired));
        prop_assert_eq!(i32::try_from(scene.etcd.members.len()).ok(), desired);
        prop_assert!(scene.loose_parts.values().all(|parts| parts.config.is_none() && parts.infrastructure.is_none()));
    }
}
