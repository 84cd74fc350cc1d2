use jiff::Timestamp;
use keelwright_object::Resource;
use serde_json::{Value, json};

use super::*;

const EARLY: &str = "2020-01-01T00:00:00Z";
const LATER: &str = "2020-01-02T00:00:00Z";
const NOW: &str = "2020-01-03T00:00:00Z";

fn entry(type_: &str, status: &str, reason: &str, time: Option<&str>) -> Value {
    json!({ "type": type_, "status": status, "reason": reason, "lastTransitionTime": time })
}

fn status(newer: &[Value], older: &[Value]) -> Value {
    json!({ "conditions": newer, "deprecated": { "v1beta1": { "conditions": older } } })
}

/// The older conditions of a Machine, as `type=status/severity/reason@day`.
fn completed(stored: &Value, mut new: Value) -> Vec<String> {
    complete(&Resource::of::<Machine>(), stored, &mut new, NOW.parse::<Timestamp>().unwrap());
    let conditions = new["deprecated"]["v1beta1"]["conditions"].as_array().unwrap().iter();
    let line = |condition: &Value| {
        let text = |name: &str| condition[name].as_str().unwrap_or_default().to_owned();
        let day = &text("lastTransitionTime")[9..10];
        format!("{}={}/{}/{}@{day}", text("type"), text("status"), text("severity"), text("reason"))
    };
    conditions.map(line).collect()
}

#[test]
fn a_failed_health_check_reaches_the_older_condition_and_ready_in_the_same_write() {
    let older =
        [entry("Ready", "True", "", Some(EARLY)), entry("InfrastructureReady", "True", "", Some(EARLY))];
    let new = status(&[entry("HealthCheckSucceeded", "False", "NodeDeleted", None)], &older);
    assert_eq!(
        completed(&status(&[], &older), new),
        [
            "Ready=False/Warning/NodeNotFound@3",
            "HealthCheckSucceeded=False/Warning/NodeNotFound@3",
            "InfrastructureReady=True//@1"
        ]
    );
}

#[test]
fn what_other_controllers_wrote_stays_in_their_words_and_order() {
    let theirs = entry("EtcdMemberHealthy", "False", "NotHealthy", Some(EARLY));
    let older =
        [entry("Zebra", "True", "", Some(EARLY)), entry("EtcdMemberHealthy", "False", "Theirs", Some(EARLY))];
    let stored = status(std::slice::from_ref(&theirs), &older);
    let new = status(&[theirs, entry("Available", "True", "Available", None)], &older);
    assert_eq!(completed(&stored, new), ["Zebra=True//@1", "EtcdMemberHealthy=False//Theirs@1"]);
}

#[test]
fn a_follower_catches_up_with_a_later_change_and_goes_with_its_source() {
    let older = [
        entry("SchedulerPodHealthy", "True", "", Some(EARLY)),
        entry("EtcdPodHealthy", "True", "", Some(EARLY)),
    ];
    let failed = entry("SchedulerPodHealthy", "False", "Failed", Some(LATER));
    let stored = status(&[failed.clone(), entry("EtcdPodHealthy", "True", "Running", Some(EARLY))], &older);
    let new = status(&[failed, entry("Available", "True", "Available", None)], &older);
    assert_eq!(completed(&stored, new), ["SchedulerPodHealthy=False/Error/PodFailed@3"]);
}

#[test]
fn reporting_a_pause_changes_nothing_else() {
    let unfollowed = entry("HealthCheckSucceeded", "True", "HealthCheckSucceeded", Some(EARLY));
    let new = status(&[unfollowed, entry("Paused", "True", "Paused", None)], &[]);
    assert_eq!(completed(&Value::Null, new), [""; 0]);
}

#[test]
fn an_owner_names_its_worst_machine_and_is_resized_once_all_are_ready() {
    let machine = |name, ready| {
        let mut machine = Machine::new(name, Default::default());
        machine.status.get_or_insert_default().deprecated.v1beta1.conditions = vec![ready];
        machine
    };
    let slow = machine("a", condition(READY, false, (Severity::Info, "Booting"), ""));
    let broken = machine("b", condition(READY, false, (Severity::Error, "NoHost"), ""));
    let mut conditions = Vec::new();
    let mut report = |desired, ready| {
        report_machines(&mut conditions, &[&slow, &broken], desired, ready);
        [RESIZED, MACHINES_READY]
            .map(|type_| get(&conditions, type_).unwrap().reason.clone().unwrap_or_default())
    };
    assert_eq!(report(2, 0), ["ScalingUp", "NoHost @ Machine/b"]);
    assert_eq!(report(2, 2)[0], "");
    assert_eq!(report(2, 1)[0], "", "a failure is no resize");
    assert_eq!(report(1, 2)[0], "ScalingDown");
}
