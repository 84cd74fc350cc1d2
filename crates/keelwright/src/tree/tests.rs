use clap::Parser;
use keelwright_object::{Object, Resource};
use serde_json::{Value, json};

use super::*;
use crate::management::{GroupKind, Snapshot};

const CREATED: &str = "2030-01-01T00:00:00Z";
const NOW: &str = "2030-01-01T00:05:00Z";

/// Objects by `Kind/name`, all in one namespace.
struct World(Vec<(String, Value)>);

fn reference(id: &str) -> Value {
    let (kind, name) = id.split_once('/').unwrap();
    json!({"apiGroup": "cluster.x-k8s.io", "kind": kind, "name": name})
}

fn condition(type_: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": type_, "status": status, "reason": reason, "message": message})
}

impl World {
    /// A settled cluster of one control plane and two workers.
    fn settled() -> Self {
        let mut world = Self(Vec::new());
        let references =
            json!({"infrastructureRef": reference("Net/a"), "controlPlaneRef": reference("Plane/a")});
        world.add("Cluster/a", "", "Available", references);
        world.add("Net/a", "", "Ready", json!({}));
        world.add("Plane/a", "", "Available", json!({"replicas": 1}));
        let template = json!({"spec": {"infrastructureRef": reference("VmTemplate/t")}});
        world.add("MachineDeployment/w", "", "Available", json!({"replicas": 2, "template": template}));
        world.add("MachineSet/w-1", "MachineDeployment/w", "MachinesReady", json!({"replicas": 2}));
        for (name, owner) in [("c", "Plane/a"), ("w-1-x", "MachineSet/w-1"), ("w-1-y", "MachineSet/w-1")] {
            let host = format!("Vm/{name}");
            world.add(
                &format!("Machine/{name}"),
                owner,
                "Ready",
                json!({"infrastructureRef": reference(&host)}),
            );
            world.add(&host, "", "Ready", json!({}));
        }
        world.set("Machine/c", "/metadata/labels", json!({"cluster.x-k8s.io/control-plane": ""}))
    }

    fn add(&mut self, id: &str, owner: &str, good: &str, mut spec: Value) {
        let owners = owner.split_once('/').map(|(kind, name)| {
            [json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": kind, "name": name, "uid": "", "controller": true})]
        });
        let (name, count) = (id.split_once('/').unwrap().1, spec["replicas"].clone());
        spec["clusterName"] = "a".into();
        let object = json!({
            "metadata": {
                "namespace": "ns", "name": name, "generation": 1, "creationTimestamp": CREATED, "ownerReferences": owners,
            },
            "spec": spec,
            "status": {
                "observedGeneration": 1, "conditions": [condition(good, "True", good, "")],
                "replicas": count, "availableReplicas": count, "upToDateReplicas": count,
            },
        });
        self.0.push((id.into(), object));
    }

    fn set(mut self, id: &str, pointer: &str, value: Value) -> Self {
        let (_, object) = self.0.iter_mut().find(|(other, _)| other == id).unwrap();
        *pointer.split('/').skip(1).fold(object, |object, key| &mut object[key]) = value;
        self
    }

    fn waiting(self, id: &str, reason: &str, message: &str) -> Self {
        let conditions =
            [condition("Ready", "False", "NotReady", ""), condition("Waiting", "True", reason, message)];
        self.set(id, "/status/conditions", json!(conditions))
    }

    fn without(mut self, id: &str) -> Self {
        self.0.retain(|(other, _)| other != id);
        self
    }

    fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        snapshot.extend(self.0.iter().map(|(id, json)| {
            let kind = id.split_once('/').unwrap().0;
            let group =
                if kind.ends_with("Binding") { "addons.cluster.x-k8s.io" } else { "cluster.x-k8s.io" };
            Object::from_json(Resource::named(&format!("{group}/v1beta2"), kind), json.clone()).unwrap()
        }));
        snapshot
    }

    fn tree(&self) -> Tree {
        build(&self.snapshot(), &[Key::new("ns", "a")]).pop().unwrap()
    }

    fn render(&self, flags: &str) -> String {
        #[derive(Parser)]
        struct Flags {
            #[command(flatten)]
            layout: Layout,
        }
        let layout = Flags::parse_from(["describe"].into_iter().chain(flags.split_whitespace())).layout;
        self.tree().render(&layout, NOW.parse().unwrap(), false)
    }

    /// The first column of the table.
    fn outline(&self, flags: &str) -> Vec<String> {
        let text = self.render(flags);
        let width = text.find("AVAILABLE").unwrap();
        let rows = text.lines().skip(1).take_while(|line| !line.is_empty());
        rows.map(|line| String::from_iter(line.chars().take(width)).trim_end().into()).collect()
    }
}

#[test]
fn a_class_based_cluster_is_settled_once_its_latest_topology_is_applied() {
    for (status, reason, generation, settled) in [
        ("True", "ReconcileSucceeded", 1, true),
        ("True", "ReconcileSucceeded", 0, false),
        ("False", "InvalidVariables", 1, false),
        ("False", "MachineDeploymentsUpgradeDeferred", 1, true),
    ] {
        let mut topology = condition("TopologyReconciled", status, reason, "");
        topology["observedGeneration"] = generation.into();
        let conditions = json!([condition("Available", "True", "Available", ""), topology]);
        let world = World::settled().set("Cluster/a", "/spec/topology/version", json!("v1.34.3"));
        let tree = world.set("Cluster/a", "/status/conditions", conditions).tree();
        assert_eq!(
            (tree.settled, tree.waiting_for.is_empty()),
            (settled, settled),
            "{reason} at {generation}"
        );
    }
}

#[test]
fn a_settled_cluster_waits_for_nothing() {
    assert!(World::settled().tree().settled);
    assert_eq!(
        World::settled().render(""),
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
    let world = World::settled;
    let unavailable = json!([condition("Available", "False", "NotAvailable", "The gate is shut")]);
    let cases = [
        (world().set("Cluster/a", "/status/conditions", unavailable), "Cluster/a: The gate is shut"),
        (
            world().set("Cluster/a", "/status", json!({})),
            "Cluster/a: no controller has acted on its latest spec yet",
        ),
        (
            world().set("Plane/a", "/metadata/generation", json!(2)),
            "Plane/a: no controller has acted on its latest spec yet",
        ),
        (
            world().set("Plane/a", "/status/replicas", json!(2)),
            "Plane/a: wants 1 and has 2: 1 available, 1 up to date",
        ),
        (
            world().set("MachineDeployment/w", "/status/upToDateReplicas", json!(null)),
            "MachineDeployment/w: wants 2 and has 2: 2 available, 0 up to date",
        ),
        (world().without("Net/a"), "Net/a: does not exist"),
        (world().set("Machine/c", "/metadata/deletionTimestamp", json!(NOW)), "Machine/c: is being deleted"),
        (
            world().waiting("Machine/c", "Host", "Vm c is not ready").waiting(
                "Vm/c",
                "Quota",
                "No cores are left",
            ),
            "Vm/c: No cores are left",
        ),
    ];
    for (world, blocker) in cases {
        assert!(!world.tree().settled, "{blocker}");
        assert_eq!(world.tree().verdict(), format!("Cluster a is waiting for:\n  {blocker}"));
    }
}

#[test]
fn a_machine_speaks_for_the_hidden_part_that_it_waits_for() {
    let world = World::settled()
        .waiting("Machine/c", "Host", "Vm c is not ready")
        .waiting("Vm/c", "Quota", "No cores");
    let text = world.render("");
    assert!(
        text.lines()
            .any(|line| line.contains("Machine/c") && line.ends_with("NotReady   Quota   5m   No cores")),
        "{text}"
    );
}

#[test]
fn the_live_outline_puts_the_message_next_to_the_name() {
    let rows = Layout::grouped().rows(&World::settled().waiting("Plane/a", "Init", "First\nSecond").tree());
    assert_eq!(Row::outline(&rows[1..3], false), ["├─Net/a    Ready", "├─Plane/a  NotReady 1/1: First"]);
}

#[test]
fn a_pause_is_the_only_blocker_below_it() {
    let paused = [
        condition("Waiting", "True", "Old", "Stale"),
        condition("Paused", "True", "Paused", "spec.paused is set"),
    ];
    let world = World::settled().waiting("Vm/c", "Quota", "Stale").set(
        "Cluster/a",
        "/status/conditions",
        json!(paused),
    );
    assert_eq!(world.tree().verdict(), "Cluster a is waiting for:\n  Cluster/a: spec.paused is set");
}

#[test]
fn a_failed_bootstrap_is_final_and_its_output_cannot_drive_the_terminal() {
    let world = World::settled().waiting("Vm/c", "Failed", "It failed:\n\u{1b}[2Jno space");
    assert_eq!(Vec::from_iter(world.tree().failures()), [Key::new("ns", "Vm/c")]);
    assert!(world.render("").ends_with("  Vm/c: It failed:\n       [2Jno space"));
    assert_eq!(World::settled().waiting("Vm/c", "Quota", "Later").tree().failures().count(), 0);
}

#[test]
fn a_control_plane_on_the_older_contract_is_counted_by_its_own_fields() {
    let status = json!({"replicas": 1, "readyReplicas": 1, "updatedReplicas": 1, "conditions": [{"type": "Ready", "status": "True"}]});
    assert!(World::settled().set("Plane/a", "/status", status).tree().settled);
}

#[test]
fn flags_add_rows() {
    let mut world = World::settled();
    world.add(
        "ClusterResourceSetBinding/a",
        "",
        "",
        json!({"bindings": [{"clusterResourceSetName": "cni"}]}),
    );
    assert_eq!(
        world.outline(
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
    assert!(world.outline("--echo").ends_with(&["  └─Machine/w-1-y".into(), "    └─Vm/w-1-y".into()]));
}

#[test]
fn a_machine_whose_owner_is_missing_stays_in_the_tree() {
    let outline = World::settled().without("MachineSet/w-1").outline("");
    assert_eq!(outline[4..], ["├─MachineDeployment/w", "└─2 Machines"]);
}

#[test]
fn a_simulated_cluster_says_so() {
    let text = World::settled().set("Net/a", "/spec/backend/inMemory", json!({})).render("");
    assert!(
        text.contains("\nCluster/a (simulated) ") && text.contains("\nCluster a (simulated) is available"),
        "{text}"
    );
}

#[test]
fn references_reveal_the_kinds_to_watch() {
    let kinds = kinds(&World::settled().snapshot());
    assert!(["Net", "Plane", "Vm"].iter().all(|kind| kinds.contains(&GroupKind::core(kind))));
}

#[test]
fn ages_use_the_largest_unit_that_fits_twice() {
    assert_eq!(
        [-5, 119, 120, 7199, 7200, 172_800].map(render::age),
        ["0s", "119s", "2m", "119m", "2h", "2d"]
    );
}
