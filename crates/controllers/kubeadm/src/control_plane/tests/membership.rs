//! Machines leave etcd safely. The fixture itself fails a test that loses the quorum, removes the leader, or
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
    let mut fixture = Fixture::running(3);
    fixture.control_plane.spec.replicas = Some(1);
    assert_eq!(fixture.settle(), (THREE_TO_ONE.into(), String::new()));
}

#[test]
fn scaling_down_finishes_when_every_step_is_the_last_before_a_crash() {
    let mut fixture = Fixture::running(3);
    fixture.control_plane.spec.replicas = Some(1);
    for _ in 0..20 {
        fixture.control_plane.status = None;
        fixture.reconcile_partly(1);
        fixture.react();
    }
    assert_eq!(fixture.log.join(", "), THREE_TO_ONE);
}

#[test]
fn a_marked_or_broken_machine_goes_first() {
    let marks: [Edit<Fixture>; _] = [
        |fixture| fixture.replica("m2").machine.set_annotation(DELETE_MACHINE, ""),
        |fixture| fixture.power_off("m2"),
    ];
    for mark in marks {
        let mut fixture = Fixture::running(3);
        mark(&mut fixture);
        fixture.control_plane.spec.replicas = Some(1);
        assert_has(&fixture.settle().0, "delete m2, m2 leaves etcd, m2 is gone, delete m1");
    }
}

#[test]
fn a_machine_that_the_user_deletes_stays_while_the_quorum_needs_it() {
    let troubles: [(Edit<Fixture>, &str); _] = [
        (|fixture| fixture.power_off("m3"), "would cost the quorum: etcd member m3 does not answer"),
        (|fixture| fixture.member("m3").is_learner = true, "does not vote in etcd yet"),
        (
            |fixture| {
                fixture.etcd.alarms = vec![AlarmMember { member_id: 3, alarm: AlarmType::Corrupt as i32 }]
            },
            "etcd member m3 has raised the alarm CORRUPT",
        ),
        (
            |fixture| _ = [fixture.add_member("", false), fixture.add_member("", false)],
            "etcd member 4 has not started, etcd member 5 has not started",
        ),
        (|fixture| fixture.observed.workload = Err(Unreachable::NoKubeconfig), "To force it out"),
    ];
    for (trouble, expected) in troubles {
        let mut fixture = Fixture::running(3);
        trouble(&mut fixture);
        fixture.delete("m2");
        let (story, waits) = fixture.settle();
        assert_eq!(story, "");
        assert_has(&waits, expected);
    }
}

#[test]
fn forcing_a_machine_out_is_suggested_only_when_etcd_cannot_be_read_and_with_a_warning() {
    let mut without_quorum = Fixture::running(3);
    without_quorum.power_off("m3");
    let mut with_booting_successor = Fixture::running(1);
    with_booting_successor.joins_fail = true;
    for mut fixture in [without_quorum, with_booting_successor] {
        fixture.delete("m1");
        let waits = fixture.settle().1;
        assert!(waits.contains("cannot leave yet") && !waits.contains("force"), "{waits}");
        fixture.observed.workload = Err(Unreachable::NoKubeconfig);
        assert_has(&fixture.stays(), "skips the removal of its etcd member, and can destroy the cluster");
    }
}

#[test]
fn an_alarm_at_rest_is_seen_within_ten_minutes_without_writes_or_a_reading_in_every_reconcile() {
    let mut fixture = Fixture::running(3);
    let before = fixture.control_plane.clone();
    fixture.now = fixture.plan().recheck().unwrap();
    assert_eq!(steps(&fixture.reconcile()), [""; 0]);
    assert!(fixture.workload().etcd.is_some());
    assert_eq!(fixture.control_plane, before);

    fixture.etcd.alarms = vec![AlarmMember { member_id: 3, alarm: AlarmType::NoSpace as i32 }];
    assert_eq!(fixture.time_to_recheck().as_secs(), 600);
    assert!(fixture.workload().etcd.is_none());

    // This plan is never applied.
    fixture.now = fixture.plan().recheck().unwrap();
    fixture.plan();
    fixture.stays();
    assert!(fixture.conditions().is_false("EtcdClusterHealthy"));
}

#[test]
fn a_blocked_departure_does_not_hold_up_the_one_that_unblocks_it() {
    let mut fixture = Fixture::running(3);
    fixture.power_off("m3");
    fixture.delete("m2");
    fixture.delete("m3");
    assert_has(&fixture.settle().0, "m3 leaves etcd, m3 is gone, m2 leaves etcd, m2 is gone, create m4");
}

#[test]
fn the_member_stays_until_the_drain_and_other_hooks_are_done() {
    let mut fixture = Fixture::running(3);
    let hook = format!("{PRE_TERMINATE_HOOK_PREFIX}/backup");
    fixture.delete("m2");
    assert_eq!(steps(&fixture.plan()), [""; 0]);
    fixture.replica("m2").machine.set_annotation(&hook, "");
    assert_eq!(fixture.settle().0, "");
    fixture.replica("m2").machine.remove_annotation(&hook);
    assert_eq!(fixture.settle().0, "m2 leaves etcd, m2 is gone, create m4, m4 joins");
}

#[test]
fn the_only_machine_gets_a_successor_before_it_goes() {
    let mut fixture = Fixture::running(1);
    fixture.delete("m1");
    assert_eq!(fixture.settle().0, "create m2, m2 joins, m2 leads, m1 leaves etcd, m1 is gone");
}

#[test]
fn a_machine_that_has_left_etcd_goes_although_its_only_successor_is_deleted_too() {
    let mut fixture = Fixture::running(1);
    fixture.delete("m1");
    while fixture.etcd.named("m1").is_some() {
        fixture.react();
        fixture.reconcile();
    }
    fixture.delete("m2");
    let (story, waits) = fixture.settle();
    assert_has(&story, "m1 is gone, create m3, m3 joins, m3 leads, m2 leaves etcd, m2 is gone");
    assert_eq!(waits, "");
}

#[test]
fn a_member_whose_node_never_appeared_is_removed_by_id() {
    for (name, is_learner, label) in [("", true, "4"), ("", false, "4"), ("half", false, "half")] {
        let mut fixture = Fixture::running(3);
        fixture.control_plane.spec.replicas = Some(4);
        fixture.joins_fail = true;
        fixture.settle();
        fixture.add_member(name, is_learner);
        assert_eq!(fixture.settle().0, "", "it may still be joining");

        fixture.delete("m4");
        fixture.joins_fail = false;
        assert_eq!(fixture.settle().0, format!("{label} leaves etcd, m4 is gone, create m5, m5 joins"));
    }
}

#[test]
fn a_member_without_a_machine_is_removed_only_once_its_node_is_gone() {
    let mut fixture = Fixture::running(3);
    fixture.observed.replicas.remove(1);
    fixture.workload().member_nodes.insert("m2".into());
    let (story, waits) = fixture.settle();
    assert_eq!(story, "");
    assert_has(&waits, "Restore its Machine, or delete Node m2");

    fixture.workload().member_nodes.clear();
    assert_eq!(fixture.settle().0, "m2 leaves etcd, create m4, m4 joins");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn edits_deletions_and_crashes_in_any_order_end_as_asked(events in prop::collection::vec((0..12, 0..5_usize), 0..40)) {
        let mut fixture = Fixture::running(3);
        for (event, number) in events {
            let count = fixture.observed.replicas.len();
            match event {
                0 => fixture.control_plane.spec.replicas = Some([1, 3, 5][number % 3]),
                1 => fixture.use_template(["a", "b"][number % 2]),
                2 => {
                    let machine = &mut fixture.observed.replicas[number % count].machine;
                    machine.metadata.deletion_timestamp = machine.metadata.creation_timestamp.clone();
                }
                3..=5 => drop(fixture.reconcile_partly(number)),
                6..=8 => drop(fixture.reconcile()),
                _ => drop(fixture.react()),
            }
        }
        prop_assert_eq!(fixture.settle().1, "");
        let desired = fixture.control_plane.spec.replicas;
        let status = fixture.control_plane.status.clone().unwrap();
        prop_assert_eq!((status.replicas, status.up_to_date_replicas), (desired, desired));
        prop_assert_eq!(i32::try_from(fixture.etcd.members.len()).ok(), desired);
        prop_assert!(fixture.loose_parts.values().all(|parts| parts.config.is_none() && parts.infrastructure.is_none()));
    }
}
