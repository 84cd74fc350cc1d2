//! Machines that a health check has failed.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::annotations::{REMEDIATION_FOR, REMEDIATION_IN_PROGRESS, SKIP_REMEDIATION};
use keelwright_api::condition_types::{HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED};
use keelwright_api::meta::Condition;
use keelwright_api::replicas;
use keelwright_engine::Unreachable;

use super::*;
use crate::control_plane::observed::workers_matter;

const M2_REPLACED: &str = "delete m2, m2 leaves etcd, m2 is gone, create m4, m4 joins";

/// Plays a health check.
fn fail(fixture: &mut Fixture, alias: &str) {
    let last_transition_time = Some(Time(fixture.now));
    let failed = |type_| Condition {
        last_transition_time: last_transition_time.clone(),
        ..Condition::new(type_, false, "Failed")
    };
    let status = fixture.replica(alias).machine.status.as_mut().unwrap();
    status.conditions.extend([HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED].map(failed));
}

fn kill(fixture: &mut Fixture, alias: &str) {
    fixture.power_off(alias);
    fail(fixture, alias);
}

fn last_retry(fixture: &Fixture) -> i32 {
    fixture.control_plane.status.as_ref().unwrap().last_remediation.as_ref().unwrap().retry_count
}

/// `m2` has been replaced by `m4`.
fn remediated_once(limits: &str) -> Fixture {
    let mut fixture = Fixture::running(3);
    fixture.control_plane.spec.remediation = parse(limits);
    kill(&mut fixture, "m2");
    assert_eq!(fixture.settle(), (M2_REPLACED.into(), String::new()));
    fixture
}

#[test]
fn a_dead_machine_is_replaced_and_its_successor_remembers_that() {
    let mut fixture = remediated_once("{}");
    assert_has(fixture.replica("m4").machine.annotation(REMEDIATION_FOR).unwrap(), r#""retryCount":0"#);
    assert_eq!((fixture.control_plane.annotation(REMEDIATION_IN_PROGRESS), last_retry(&fixture)), (None, 0));
}

#[test]
fn nothing_is_deleted_that_the_cluster_needs_or_the_user_protects() {
    let cases: [(i32, Edit<Fixture>, &str, &str); _] = [
        (1, |_| (), "CannotBeRemediated", "the only Machine"),
        (3, |fixture| fixture.power_off("m3"), "RemediationDeferred", "is not healthy yet"),
        (
            3,
            |fixture| ["m1", "m3"].into_iter().for_each(|alias| kill(fixture, alias)),
            "CannotBeRemediated",
            "cost the quorum",
        ),
        (
            3,
            |fixture| fixture.observed.workload = Err(Unreachable::NoKubeconfig),
            "RemediationDeferred",
            "Nothing changes",
        ),
        (
            3,
            |fixture| fixture.control_plane.spec.version = "v1.36.0".into(),
            "RemediationDeferred",
            "minor release",
        ),
        (
            3,
            |fixture| fixture.replica("m1").machine.set_annotation(REMEDIATION_FOR, "{"),
            "CannotBeRemediated",
            "damaged",
        ),
        (3, |fixture| fixture.replica("m1").machine.set_annotation(SKIP_REMEDIATION, ""), "Failed", ""),
    ];
    for (count, trouble, reason, cause) in cases {
        let mut fixture = Fixture::running(count);
        fail(&mut fixture, "m1");
        trouble(&mut fixture);
        assert_has(&fixture.stays(), cause);
        let condition = replicas::condition(&fixture.replica("m1").machine, OWNER_REMEDIATED).unwrap();
        assert_eq!(condition.reason, reason);
        assert_has(&condition.message, cause);
    }
}

#[test]
fn two_dead_members_of_five_go_before_anything_joins() {
    let mut fixture = Fixture::running(5);
    kill(&mut fixture, "m2");
    kill(&mut fixture, "m3");
    let story = "delete m2, m2 leaves etcd, m2 is gone, delete m3, m3 leaves etcd, m3 is gone, \
                 create m6, m6 joins, create m7, m7 joins";
    assert_eq!(fixture.settle(), (story.into(), String::new()));
}

#[test]
fn failed_machines_that_still_work_are_replaced_one_by_one_and_after_the_dead() {
    let mut fixture = Fixture::running(3);
    fail(&mut fixture, "m1");
    kill(&mut fixture, "m2");
    let story =
        format!("{M2_REPLACED}, delete m1, m4 leads, m1 leaves etcd, m1 is gone, create m5, m5 joins");
    assert_eq!(fixture.settle(), (story, String::new()));
}

#[test]
fn retries_stop_at_max_retry_even_if_every_step_is_the_last_before_a_crash() {
    let mut fixture = remediated_once("maxRetry: 1");
    fixture.joins_fail = true;
    kill(&mut fixture, "m4");
    for steps in [0, 1].repeat(20) {
        fixture.control_plane.status = None;
        fixture.reconcile_partly(steps);
        fixture.react();
    }
    assert_eq!(fixture.settle().0, "delete m4, m4 leaves etcd, m4 is gone, create m5");
    assert_eq!(last_retry(&fixture), 1);

    fail(&mut fixture, "m5");
    fixture.now += SignedDuration::from_hours(24);
    assert_has(&fixture.stays(), "spec.remediation.maxRetry (1) is used up");
    fixture.delete("m5");
    fixture.joins_fail = false;
    assert_eq!(fixture.settle(), ("m5 is gone, create m6, m6 joins".into(), String::new()));
}

#[test]
fn a_retry_waits_for_the_retry_period_and_wakes_by_itself() {
    let mut fixture = remediated_once("retryPeriodSeconds: 600");
    fail(&mut fixture, "m4");
    assert_has(&fixture.stays(), "retryPeriodSeconds allows the next retry at");
    fixture.now = fixture.plan().recheck().unwrap();
    assert_has(&fixture.settle().0, "m4 is gone, create m5");
    assert_eq!(last_retry(&fixture), 1);
}

#[test]
fn a_failure_after_the_healthy_period_is_no_retry() {
    let mut fixture = remediated_once("{maxRetry: 0, minHealthyPeriodSeconds: 600}");
    fixture.now += SignedDuration::from_secs(600);
    kill(&mut fixture, "m4");
    assert_has(&fixture.settle().0, "m4 is gone, create m5");
    assert_eq!(last_retry(&fixture), 0);
}

#[test]
fn a_surge_machine_that_never_joins_uses_the_same_budget_and_costs_no_old_machine() {
    let mut fixture = Fixture::running(1);
    fixture.control_plane.spec.remediation = parse("maxRetry: 0");
    fixture.use_template("b");
    fixture.joins_fail = true;
    fixture.settle();
    fail(&mut fixture, "m2");
    assert_eq!(fixture.settle().0, "delete m2, m2 is gone, create m3");
    fail(&mut fixture, "m3");
    assert_has(&fixture.stays(), "maxRetry (0) is used up");
}

#[test]
fn a_first_machine_that_never_started_the_cluster_is_replaced() {
    let mut fixture = Fixture::new(1);
    fixture.joins_fail = true;
    fixture.settle();
    fail(&mut fixture, "m1");
    fixture.joins_fail = false;
    assert_eq!(fixture.settle(), ("delete m1, m1 is gone, create m2, m2 joins".into(), String::new()));
}

#[test]
fn with_external_etcd_one_other_api_server_is_enough() {
    let mut fixture = Fixture::with_external_etcd(2);
    fixture.settle();
    fixture.workload().static_pods.retain(|pod| !pod.name().ends_with("m2"));
    fail(&mut fixture, "m2");
    assert_eq!(fixture.settle().0, "delete m2, m2 is gone, create m3, m3 joins");
}

/// As after a move from other controllers, with no way to the cluster.
fn arrived_out_of_reach(replicas: i32) -> Fixture {
    let mut fixture = Fixture::running(replicas);
    fixture.control_plane.metadata.annotations = None;
    fixture.control_plane.status = None;
    fixture.observed.workload = Err(Unreachable::NoKubeconfig);
    for replica in &mut fixture.observed.replicas {
        replica.node = None;
        replica.machine.status = Some(Default::default());
    }
    fixture
}

#[test]
fn a_cluster_that_arrives_out_of_reach_loses_no_machine_to_a_health_check_or_a_deletion() {
    for replicas in [1, 3] {
        let mut fixture = arrived_out_of_reach(replicas);
        fail(&mut fixture, "m1");
        assert_has(&fixture.stays(), "has failed its health check");
        fixture.delete("m1");
        assert_has(&fixture.stays(), "cannot leave yet");
    }
}

#[test]
fn a_cluster_that_arrived_with_several_machines_is_never_started_again() {
    let mut fixture = arrived_out_of_reach(3);
    fixture.stays();
    fixture.observed.replicas.clear();
    assert_has(&fixture.stays(), "ControlPlaneLost");
}

#[test]
fn a_booted_worker_protects_a_first_machine_that_never_answered() {
    let mut fixture = Fixture::new(1);
    fixture.joins_fail = true;
    fixture.settle();
    let own = [fixture.replica("m1").machine.clone()];
    assert!(workers_matter(&own, &fixture.control_plane));
    assert!(!workers_matter(&own, &Fixture::running(1).control_plane));

    fixture.observed.others = vec![testing::worker("w")];
    fixture.observed.others[0].spec.provider_id = Some("w".into());
    fail(&mut fixture, "m1");
    assert_has(&fixture.stays(), "the only Machine");
}

#[test]
fn a_machine_that_dies_while_another_is_leaving_goes_first() {
    let mut fixture = Fixture::running(3);
    fixture.delete("m2");
    kill(&mut fixture, "m3");
    let story = "delete m3, m3 leaves etcd, m3 is gone, m2 leaves etcd, m2 is gone, \
                 create m4, m4 joins, create m5, m5 joins";
    assert_eq!(fixture.settle(), (story.into(), String::new()));
}

#[test]
fn a_dead_machine_waits_for_a_departure_that_can_finish() {
    let mut fixture = Fixture::running(5);
    fixture.delete("m2");
    kill(&mut fixture, "m3");
    assert_has(&fixture.settle().0, "m2 leaves etcd, m2 is gone, delete m3");
}

#[test]
fn a_successor_of_the_only_machine_that_fails_to_join_is_replaced() {
    let mut fixture = Fixture::running(1);
    fixture.joins_fail = true;
    fixture.delete("m1");
    assert_eq!(fixture.settle().0, "create m2");
    fail(&mut fixture, "m2");
    assert_eq!(fixture.settle().0, "delete m2, m2 is gone, create m3");
    fixture.joins_fail = false;
    assert_eq!(fixture.settle(), ("m3 joins, m3 leads, m1 leaves etcd, m1 is gone".into(), String::new()));
}

#[test]
fn machines_whose_infrastructure_is_gone_are_replaced_unless_they_still_serve() {
    let mut fixture = Fixture::running(5);
    for alias in ["m2", "m3"] {
        fixture.replica(alias).parts.infrastructure = None;
        fail(&mut fixture, alias);
    }
    assert_has(&fixture.stays(), "The Vm of Machine");
    fixture.power_off("m2");
    fixture.power_off("m3");
    let (story, waits) = fixture.settle();
    assert_has(&story, "m2 is gone, delete m3, m3 leaves etcd, m3 is gone, create m6");
    assert_eq!(waits, "");
}
