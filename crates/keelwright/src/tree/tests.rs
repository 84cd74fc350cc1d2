use clap::Parser;
use keelwright_object::Key;
use keelwright_status::testing::{Fixture, condition};
use serde_json::json;

use super::*;

const NOW: &str = "2030-01-01T00:05:00Z";

fn describe(fixture: &Fixture, flags: &str) -> String {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        layout: Layout,
    }
    let layout = Flags::parse_from(["describe"].into_iter().chain(flags.split_whitespace())).layout;
    render(&fixture.tree(), &layout, NOW.parse().unwrap(), false)
}

/// The first column of the table.
fn outline(fixture: &Fixture, flags: &str) -> Vec<String> {
    let text = describe(fixture, flags);
    let width = text.find("AVAILABLE").unwrap();
    let rows = text.lines().skip(1).take_while(|line| !line.is_empty());
    rows.map(|line| line.chars().take(width).collect::<String>().trim_end().into()).collect()
}

#[test]
fn a_settled_cluster_waits_for_nothing() {
    assert!(Fixture::settled().tree().settled);
    assert_eq!(
        describe(&Fixture::settled(), ""),
        "\
NAME                   AVAILABLE  UP TO DATE  STATUS     REASON  AGE  MESSAGE
Cluster/a                                     Available          5m
├─Net/a                                       Ready              5m
├─Plane/a              1/1        1/1         Available          5m
│ └─Machine/c                                 Ready              5m
└─MachineDeployment/w  2/2        2/2         Available          5m
  └─2 Machines                                Ready              5m

Cluster a is available, and waiting for nothing."
    );
}

#[test]
fn whatever_keeps_a_cluster_from_being_settled_is_named() {
    let fixture = Fixture::settled;
    let unavailable = json!([condition("Available", "False", "NotAvailable", "The gate is shut")]);
    let cases = [
        (fixture().set("Cluster/a", "/status/conditions", unavailable), "Cluster/a: The gate is shut"),
        (
            fixture().set("Cluster/a", "/status", json!({})),
            "Cluster/a: no controller has acted on its latest spec yet",
        ),
        (
            fixture().set("Plane/a", "/metadata/generation", json!(2)),
            "Plane/a: no controller has acted on its latest spec yet",
        ),
        (
            fixture().set("Plane/a", "/status/replicas", json!(2)),
            "Plane/a: wants 1 and has 2: 1 available, 1 up to date",
        ),
        (
            fixture().set("MachineDeployment/w", "/status/upToDateReplicas", json!(null)),
            "MachineDeployment/w: wants 2 and has 2: 2 available, 0 up to date",
        ),
        (fixture().without("Net/a"), "Net/a: does not exist"),
        (
            fixture().set("Machine/c", "/metadata/deletionTimestamp", json!(NOW)),
            "Machine/c: is being deleted",
        ),
        (
            fixture().waiting("Machine/c", "Host", "Vm c is not ready").waiting(
                "Vm/c",
                "Quota",
                "No cores are left",
            ),
            "Vm/c: No cores are left",
        ),
    ];
    for (fixture, blocker) in cases {
        assert!(!fixture.tree().settled, "{blocker}");
        assert_eq!(waiting_summary(&fixture.tree()), format!("Cluster a is waiting for:\n  {blocker}"));
    }
}

#[test]
fn a_machine_shows_the_message_of_the_hidden_part_that_it_waits_for() {
    let fixture = Fixture::settled()
        .waiting("Machine/c", "Host", "Vm c is not ready")
        .waiting("Vm/c", "Quota", "No cores");
    let text = describe(&fixture, "");
    assert!(
        text.lines()
            .any(|line| line.contains("Machine/c") && line.ends_with("NotReady   Quota   5m   No cores")),
        "{text}"
    );
}

#[test]
fn output_that_a_machine_quotes_from_its_part_is_shown_once() {
    let fixture = Fixture::settled().waiting("Machine/c", "Update", "Vm c: It failed:\nno space").waiting(
        "Vm/c",
        "Update",
        "It failed:\nno space",
    );
    let expected = "Cluster a is waiting for:\n  Vm/c: It failed:\n      no space";
    assert_eq!(waiting_summary(&fixture.tree()), expected);
}

#[test]
fn the_live_outline_puts_the_message_next_to_the_name() {
    let rows = Layout::grouped().rows(&Fixture::settled().waiting("Plane/a", "Init", "First\nSecond").tree());
    assert_eq!(Row::outline(&rows[1..3], false), ["├─Net/a    Ready", "├─Plane/a  NotReady 1/1: First"]);
}

#[test]
fn a_pause_is_the_only_blocker_below_it() {
    let paused = [
        condition("Waiting", "True", "Old", "Stale"),
        condition("Paused", "True", "Paused", "spec.paused is set"),
    ];
    let fixture = Fixture::settled().waiting("Vm/c", "Quota", "Stale").set(
        "Cluster/a",
        "/status/conditions",
        json!(paused),
    );
    assert_eq!(
        waiting_summary(&fixture.tree()),
        "Cluster a is waiting for:\n  Cluster/a: spec.paused is set"
    );
}

#[test]
fn a_failed_bootstrap_is_final_and_its_output_cannot_drive_the_terminal() {
    let fixture = Fixture::settled().waiting("Vm/c", "Failed", "It failed:\n\u{1b}[2Jno space");
    assert_eq!(fixture.tree().failures().collect::<Vec<_>>(), [Key::new("ns", "Vm/c")]);
    assert!(describe(&fixture, "").ends_with("  Vm/c: It failed:\n       [2Jno space"));
    assert_eq!(Fixture::settled().waiting("Vm/c", "Quota", "Later").tree().failures().count(), 0);
}

#[test]
fn flags_add_rows() {
    let mut fixture = Fixture::settled();
    fixture.add(
        "ClusterResourceSetBinding/a",
        "",
        "",
        json!({"bindings": [{"clusterResourceSetName": "cni"}]}),
    );
    assert_eq!(
        outline(
            &fixture,
            "--show-machinesets --show-templates --show-resourcesets --grouping=false --show-conditions vm/c"
        ),
        [
            "Cluster/a",
            "├─Net/a",
            "├─Plane/a",
            "│ └─Machine/c",
            "│   └─Vm/c",
            "│         Ready",
            "├─MachineDeployment/w",
            "│ ├─VmTemplate/t",
            "│ └─MachineSet/w-1",
            "│   ├─Machine/w-1-x",
            "│   └─Machine/w-1-y",
            "└─ClusterResourceSet/cni",
        ]
    );
    assert!(outline(&fixture, "--echo").ends_with(&["  └─Machine/w-1-y".into(), "    └─Vm/w-1-y".into()]));
}

#[test]
fn a_machine_whose_owner_is_missing_stays_in_the_tree() {
    let outline = outline(&Fixture::settled().without("MachineSet/w-1"), "");
    assert_eq!(outline[4..], ["├─MachineDeployment/w", "└─2 Machines"]);
}

#[test]
fn a_simulated_cluster_says_so() {
    let text = describe(&Fixture::settled().set("Net/a", "/spec/backend/inMemory", json!({})), "");
    assert!(
        text.contains("\nCluster/a (simulated) ") && text.contains("\nCluster a (simulated) is available"),
        "{text}"
    );
}

#[test]
fn ages_use_the_largest_unit_that_fits_twice() {
    assert_eq!(
        [-5, 119, 120, 7199, 7200, 172_800].map(render::age),
        ["0s", "119s", "2m", "119m", "2h", "2d"]
    );
}
