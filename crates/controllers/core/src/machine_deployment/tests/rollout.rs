use keelwright_api::cluster::{Cluster, MachineDeploymentPhase};
use keelwright_api::condition_types::UP_TO_DATE;
use keelwright_api::{annotations, labels, replicas};
use keelwright_contract::owners;
use keelwright_object::ApiObject;
use serde_json::json;

use super::{mid_rollout, on_delete, rolling};
use crate::machine_deployment::world::{NEW, OLD, World};
use crate::samples::{at, mark_deleted};

fn revisions(world: &World) -> Vec<&str> {
    let mut all: Vec<_> =
        world.sets.values().filter_map(|set| set.annotation(annotations::REVISION)).collect();
    all.sort_unstable();
    all
}

#[test]
fn a_new_deployment_makes_one_set_at_full_size_and_reports_its_machines() {
    let mut world = World::with_deployment(3);
    world.converge();
    assert_eq!(world.log.iter().filter(|step| step.contains(" MachineSet ")).count(), 1);
    let deployment = world.deployment.as_ref().unwrap();
    let status = world.status();
    assert_eq!(owners::name_of::<Cluster>(deployment).as_deref(), Some("c"));
    assert_eq!(deployment.annotation(annotations::REVISION), Some("1"));
    assert_eq!([status.replicas, status.available_replicas, status.up_to_date_replicas], [Some(3); 3]);
    assert_eq!(
        (status.selector.as_deref(), status.phase),
        (Some("pool=w"), Some(MachineDeploymentPhase::Running))
    );
    assert!(status.conditions.is_true("Available") && status.conditions.is_false("RollingOut"));
    assert!(world.machines.values().all(|machine| machine.label(labels::DEPLOYMENT_NAME) == Some("d")));
}

#[test]
fn the_first_step_of_a_rollout_follows_the_limits() {
    for (replicas, strategy, new, deleting) in [
        (3, json!(null), 1, 0),
        (3, rolling(2, 1), 2, 1),
        (3, rolling(9, 0), 3, 0),
        (3, rolling(0, 9), 0, 3),
        (6, rolling("25%", "25%"), 2, 1),
        (3, rolling("0%", "10%"), 0, 1),
        (3, on_delete(), 0, 0),
    ] {
        let world = mid_rollout(replicas, &strategy);
        assert_eq!((world.living(NEW).len(), world.deleting().len()), (new, deleting), "{strategy}");
    }
}

#[test]
fn a_machine_that_is_being_deleted_counts_against_the_surge() {
    let mut world = mid_rollout(3, &rolling(1, 0));
    let first = world.living(NEW).remove(0);
    assert!(world.waits["d"].contains(&format!("waits for Machine {first} to become available")));
    world.set_health(&first, true);
    world.settle();
    assert_eq!((world.living(NEW).len(), world.deleting().len()), (1, 1));
    world.settle_deletions();
    assert_eq!(world.living(NEW).len(), 2);
}

#[test]
fn a_finished_rollout_leaves_one_set_with_the_next_revision() {
    let mut world = mid_rollout(3, &rolling(1, 0));
    assert_eq!(revisions(&world), ["1", "2"]);
    world.converge();
    assert_eq!((world.living(NEW).len(), world.turnover(), revisions(&world)), (3, (3, 3), vec!["2"]));
    assert_eq!(world.deployment.unwrap().annotation(annotations::REVISION), Some("2"));
}

#[test]
fn going_back_uses_the_old_set_again_and_keeps_its_machines() {
    let mut world = mid_rollout(3, &rolling(1, 0));
    let before = world.living(OLD);
    world.edit_machine_spec(&json!({ "version": OLD }));
    world.converge();
    assert_eq!((world.names(|_| true), revisions(&world)), (before, vec!["3"]));
}

#[test]
fn scaling_back_up_before_the_set_has_acted_keeps_its_machines() {
    let mut world = World::with_deployment(5).running();
    for replicas in [1, 5] {
        world.scale(replicas);
        world.reconcile_deployment();
    }
    world.converge();
    assert_eq!(world.turnover(), (0, 0));
}

#[test]
fn a_broken_revision_is_removed_before_machines_that_work() {
    let mut world = mid_rollout(3, &rolling(1, 0));
    let broken = world.living(NEW);
    world.edit_machine_spec(&json!({ "version": "v1.34.1" }));
    world.settle();
    assert_eq!(world.deleting(), broken);
}

#[test]
fn outdated_machines_name_the_field_that_differs_from_the_first_reconcile_on() {
    let reference = |kind, name| format!("{kind}Template.provider.test {name}");
    let changed = |kind| format!("from {} to {}", reference(kind, "a"), reference(kind, "b"));
    for (patch, line) in [
        (json!({ "version": NEW }), format!("version changed from {OLD} to {NEW}")),
        (json!({ "failureDomain": "z" }), "failureDomain changed from none to z".into()),
        (
            json!({ "infrastructureRef": { "name": "b" } }),
            format!("infrastructureRef changed {}", changed("Host")),
        ),
        (
            json!({ "bootstrap": { "configRef": { "name": "b" } } }),
            format!("bootstrap.configRef changed {}", changed("Config")),
        ),
    ] {
        let mut world = World::with_deployment(1).running();
        world.edit_machine_spec(&patch);
        world.reconcile_deployment();
        let verdict = replicas::condition(world.machines.values().next().unwrap(), UP_TO_DATE).unwrap();
        assert_eq!(verdict.message, format!("* spec.template.spec.{line}"));
        assert!(world.status().conditions.is_true("RollingOut"));
        assert_eq!(world.status().up_to_date_replicas, Some(0));
    }
}

#[test]
fn changes_that_need_no_new_machine_reach_the_existing_ones() {
    let mut world = World::with_deployment(2).running();
    let in_place = json!({
        "minReadySeconds": 5,
        "readinessGates": [{ "conditionType": "Gate" }],
        "deletion": { "nodeDrainTimeoutSeconds": 7, "nodeDeletionTimeoutSeconds": 8 },
        "taints": [{ "key": "k", "effect": "NoSchedule", "propagation": "Always" }],
    });
    world.edit_machine_spec(&in_place);
    world.edit_machine_spec(&json!({ "version": OLD.trim_start_matches('v') }));
    world.edit(&json!({
        "metadata": { "annotations": { annotations::AUTOSCALER_MAX_SIZE: "9" } },
        "spec": {
            "deletion": { "order": "Oldest" },
            "template": { "metadata": { "labels": { "tier": "x" } } },
        },
    }));
    world.converge();
    assert_eq!(world.turnover(), (0, 0));
    for machine in world.machines.values() {
        assert_eq!(machine.label("tier"), Some("x"));
        in_place
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(field, value)| assert_eq!(&json!(machine.spec)[field], value));
    }
    let set = world.sets.values().next().unwrap();
    assert_eq!(
        (set.annotation(annotations::AUTOSCALER_MAX_SIZE), json!(set.spec.deletion.order)),
        (Some("9"), json!("Oldest"))
    );
}

#[test]
fn rollout_after_replaces_every_machine_once_when_its_time_comes() {
    let mut world = World::with_deployment(2).running();
    world.edit(&json!({ "spec": { "rollout": { "after": at(9000) } } }));
    world.converge();
    assert_eq!((world.turnover(), world.plan_deployment().unwrap().recheck()), ((0, 0), Some(at(9000))));
    world.now = at(9000);
    world.converge();
    world.pass_time(60);
    world.converge();
    assert_eq!((world.turnover(), world.sets.len()), ((2, 2), 1));
}

#[test]
fn a_paused_deployment_scales_and_does_not_roll() {
    let mut world = World::with_deployment(2).running();
    world.edit(&json!({ "spec": { "paused": true } }));
    world.upgrade();
    for replicas in [4, 0, 1] {
        world.scale(replicas);
        world.converge();
        assert_eq!((world.living(OLD).len(), world.sets.len()), (replicas, 1));
    }
    assert!(world.waits["d"].contains("keelwright rollout resume machinedeployment/d"));
    world.edit(&json!({ "spec": { "paused": false } }));
    world.converge();
    assert_eq!(world.living(NEW).len(), 1);
}

#[test]
fn a_rollout_that_is_paused_halfway_stops_and_grows_in_proportion() {
    let mut world = mid_rollout(4, &rolling(2, 0));
    world.edit(&json!({ "spec": { "paused": true } }));
    world.converge();
    assert_eq!((world.living(OLD).len(), world.living(NEW).len()), (4, 2));
    world.scale(9);
    world.converge();
    assert_eq!((world.living(OLD).len(), world.living(NEW).len()), (6, 3));
}

#[test]
fn scaling_up_waits_for_a_new_template_that_comes_late() {
    let mut world = World::with_deployment(3).running();
    world.edit_machine_spec(&json!({ "infrastructureRef": { "name": "b" } }));
    world.scale(4);
    world.converge();
    assert_eq!(world.turnover(), (0, 0));
    world.add_template("HostTemplate", "b");
    world.converge();
    assert_eq!(world.turnover(), (4, 3));
}

#[test]
fn a_missing_template_is_a_named_wait_and_scaling_down_goes_on() {
    let mut world = World::with_deployment(3).running();
    world.edit_machine_spec(&json!({ "infrastructureRef": { "name": "b" } }));
    world.scale(2);
    world.converge();
    assert_eq!(world.waits["d"], "TemplateMissing: HostTemplate b does not exist");
    assert_eq!(world.turnover(), (0, 1));
    world.add_template("HostTemplate", "b");
    world.parts.remove(&("HostTemplate".into(), "a".into()));
    world.converge();
    assert_eq!((world.turnover(), world.waits["d"].as_str()), ((2, 3), ""));
}

#[test]
fn a_revision_whose_parts_are_refused_can_be_left_again() {
    let mut world = World::with_deployment(2).running();
    world.refused = Some("Host");
    world.upgrade();
    assert_eq!(world.made_parts().len(), 5);
    world.edit_machine_spec(&json!({ "version": OLD }));
    world.converge();
    assert_eq!((world.made_parts().len(), world.sets.len(), world.turnover()), (4, 1, (0, 0)));
}

#[test]
fn the_machine_that_the_autoscaler_marks_in_mid_rollout_goes_whichever_set_holds_it() {
    for strategy in [rolling(1, 0), rolling(0, 1), rolling(2, 1), on_delete()] {
        for (version, index) in [(OLD, 0), (OLD, 2), (NEW, 0), (NEW, usize::MAX)] {
            let mut world = mid_rollout(6, &strategy);
            if strategy == on_delete() {
                let first = world.living(OLD).remove(0);
                mark_deleted(world.machine(&first));
            }
            world.settle_deletions();
            world.set_health(&world.living(NEW)[0], true);
            world.settle_deletions();

            let candidates = world.living(version);
            let marked = &candidates[index.min(candidates.len() - 1)];
            world.machine(marked).set_annotation(annotations::DELETE_MACHINE, "now");
            world.settle();
            world.scale(5);
            world.settle();
            assert!(world.deleting().contains(marked), "{strategy} {version} {index}");
        }
    }
}

#[test]
fn a_delete_annotation_in_the_template_does_not_keep_a_rollout_from_ending() {
    let mut world = World::with_deployment(2).running();
    let metadata = json!({ "annotations": { annotations::DELETE_MACHINE: "" } });
    world.edit(&json!({ "spec": { "template": { "metadata": metadata } } }));
    world.upgrade();
    world.converge();
    assert_eq!(world.turnover(), (2, 2));
}

#[test]
fn on_delete_replaces_only_what_the_user_deletes() {
    let mut world = mid_rollout(3, &on_delete());
    assert!(world.waits["d"].starts_with("OutdatedMachinesRemain"));
    let first = world.living(OLD).remove(0);
    mark_deleted(world.machine(&first));
    world.settle();
    assert_eq!(world.turnover(), (0, 0));
    world.converge();
    assert_eq!((world.living(OLD).len(), world.living(NEW).len()), (2, 1));
}

#[test]
fn each_further_machine_costs_a_rollout_the_same_number_of_writes() {
    let writes = [8, 16, 24].map(|replicas| {
        let mut world = mid_rollout(replicas, &rolling("100%", 0));
        world.converge();
        world.log.len()
    });
    assert_eq!(writes[2] - writes[1], writes[1] - writes[0]);
}

#[test]
fn a_limit_that_cannot_be_read_is_named_and_changes_nothing() {
    for (patch, field) in [
        (json!({ "rollout": { "strategy": rolling("many", 0) } }), "maxSurge"),
        (json!({ "rollout": { "strategy": rolling(1, -1) } }), "maxUnavailable"),
        (json!({ "remediation": { "maxInFlight": "1" } }), "maxInFlight"),
        (json!({ "replicas": null }), "spec.replicas"),
    ] {
        let mut world = World::with_deployment(2).running();
        world.edit(&json!({ "spec": patch }));
        world.upgrade();
        assert!(world.waits["d"].starts_with(&format!("InvalidSpec: {field} must")), "{}", world.waits["d"]);
        assert_eq!(world.turnover(), (0, 0));
    }
}

#[test]
fn deletion_takes_the_sets_and_their_machines_and_passes_on_timeouts() {
    let mut world = mid_rollout(2, &rolling(1, 0));
    mark_deleted(world.deployment.as_mut().unwrap());
    world.settle();
    assert_eq!(world.deleting().len(), 3);
    assert!(world.waits["d"].starts_with("MachineSetsDeleting"));
    world.edit_machine_spec(&json!({ "deletion": { "nodeDrainTimeoutSeconds": 1 } }));
    world.settle();
    assert!(
        world.machines.values().all(|machine| machine.spec.deletion.node_drain_timeout_seconds == Some(1))
    );
    world.settle_deletions();
    assert!(world.deployment.is_none() && world.sets.is_empty() && world.made_parts().is_empty());
}

#[test]
fn a_deletion_is_not_reported_as_a_rollout() {
    let mut world = World::with_deployment(2).running();
    mark_deleted(world.deployment.as_mut().unwrap());
    world.settle();
    assert_eq!((world.deleting().len(), world.status().up_to_date_replicas), (2, Some(2)));
    assert!(world.status().conditions.is_false("RollingOut"));
}
