use keelwright_api::condition_types::OWNER_REMEDIATED;
use keelwright_api::{annotations, replicas};
use keelwright_object::ApiObject;
use serde_json::json;

use super::{mid_rollout, on_delete, rolling};
use crate::machine_deployment::world::{NEW, OLD, World};
use crate::machine_set::budget::RETRIES;

impl World {
    /// Every new Machine times out, and remediation does what it will.
    fn fail_joins(&mut self) {
        self.pass_time(600);
        for name in self.living(NEW).iter() {
            self.mark_unhealthy(name);
        }
        self.settle_deletions();
    }

    /// Fails the joins once, and returns the seconds that remediation was put off.
    fn fail_round(&mut self) -> i64 {
        self.fail_joins();
        let Some(due) = self.plan_deployment().unwrap().recheck() else { return 0 };
        assert!(self.waits["d"].starts_with("RemediationBackOff"));
        let delay = self.now.duration_until(due).as_secs();
        self.now = due;
        self.settle_deletions();
        delay
    }

    /// Allows five retries, and fails joins until remediation stops. Returns each round's delay.
    fn exhaust_budget(&mut self) -> Vec<i64> {
        self.edit(&json!({ "metadata": { "annotations": { RETRIES: "5" } } }));
        let mut delays = Vec::new();
        while !self.waits["d"].contains("RemediationBudgetSpent") {
            assert!(delays.len() < 20, "remediation does not stop");
            delays.push(self.fail_round());
        }
        delays.pop();
        delays
    }

    fn progress(&self, name: &str) -> &str {
        &replicas::condition(&self.machines[name], OWNER_REMEDIATED).unwrap().reason
    }
}

#[test]
fn when_every_new_worker_fails_to_join_remediation_goes_on_at_its_longest_delay() {
    let mut world = mid_rollout(3, &rolling(2, 0));
    let healthy = world.living(OLD);
    let delays: Vec<i64> = (0..40).map(|_| world.fail_round()).collect();
    assert_eq!((&delays[..6], &delays[6..]), (&[0, 60, 120, 240, 480, 960][..], &[1800; 34][..]));
    assert_eq!((world.living(OLD), world.turnover()), (healthy, (82, 80)));
}

#[test]
fn remediation_stops_at_the_users_limit_and_healthy_machines_stay() {
    let mut world = mid_rollout(3, &rolling(2, 0));
    let healthy = world.living(OLD);
    assert_eq!(world.exhaust_budget(), [0, 60, 120, 240, 480, 960]);
    world.pass_time(1_000_000);
    world.settle_deletions();
    assert_eq!((world.living(OLD), world.turnover()), (healthy, (14, 12)));
    assert!(world.waits["d"].contains(&format!("annotate MachineDeployment d with {RETRIES}=6")));
}

#[test]
fn the_user_can_allow_more_retries() {
    let mut world = mid_rollout(1, &rolling(1, 0));
    world.exhaust_budget();
    let failed = world.living(NEW);
    world.pass_time(3600);
    for (value, deleting) in [("lots", Vec::new()), ("6", failed)] {
        world.edit(&json!({ "metadata": { "annotations": { RETRIES: value } } }));
        world.settle();
        assert_eq!(world.deleting(), deleting);
    }
}

#[test]
fn the_budget_is_full_again_for_a_new_template() {
    let mut world = mid_rollout(1, &rolling(1, 0));
    world.exhaust_budget();
    world.edit_machine_spec(&json!({ "failureDomain": "elsewhere" }));
    world.settle_deletions();
    assert_eq!(world.exhaust_budget().len(), 6);
}

#[test]
fn the_budget_is_full_again_when_a_replacement_proves_healthy() {
    let mut world = mid_rollout(2, &rolling(2, 0));
    world.exhaust_budget();
    let [late, failed] = <[String; 2]>::try_from(world.living(NEW)).unwrap();
    world.set_health(&late, true);
    world.settle();
    assert!(world.deleting().contains(&failed));
}

#[test]
fn the_budget_survives_a_restore() {
    let mut world = World::with_deployment(1).running();
    world.upgrade();
    world.converge();
    world.pass_time(60);
    let veteran = world.living(NEW).remove(0);
    world.scale(2);
    world.edit(&json!({ "metadata": { "annotations": { RETRIES: "0" } } }));
    for _ in 0..2 {
        world.settle_deletions();
        world.pass_time(600);
        world.names(|machine| machine.name() != veteran).iter().for_each(|name| world.mark_unhealthy(name));
    }
    world.reset_creation_times();
    world.settle();
    assert!(world.waits["d"].starts_with("RemediationBudgetSpent") && world.deleting().is_empty());
}

#[test]
fn a_crash_before_the_deletion_spends_no_second_retry() {
    let mut world = mid_rollout(1, &rolling(1, 0));
    world.pass_time(600);
    world.mark_unhealthy(&world.living(NEW)[0]);
    world.crash_after = 0;
    world.reconcile_deployment();
    world.crash_after = usize::MAX;
    world.settle();
    assert_eq!(world.deleting().len(), 1);
}

#[test]
fn with_on_delete_and_a_pending_change_a_failed_old_machine_is_remediated_onto_the_new_template() {
    let mut world = mid_rollout(3, &on_delete());
    let mut old = world.living(OLD);
    world.mark_unhealthy(&old.remove(1));
    world.converge();
    assert_eq!((world.living(OLD), world.living(NEW).len(), world.turnover()), (old, 1, (1, 1)));
}

#[test]
fn a_failed_old_machine_is_the_next_that_a_rolling_update_removes() {
    let mut world = mid_rollout(3, &rolling(1, 0));
    let failed = world.living(OLD).remove(2);
    world.mark_unhealthy(&failed);
    world.settle();
    assert_eq!(world.progress(&failed), "CannotBeRemediated");
    world.set_health(&world.living(NEW)[0], true);
    world.settle();
    assert_eq!(world.deleting(), [failed]);
}

#[test]
fn max_in_flight_holds_across_sets_until_a_machine_is_gone() {
    for (limit, in_flight) in [(json!(1), 1), (json!("30%"), 2), (json!(null), 4)] {
        let mut world = mid_rollout(4, &on_delete());
        world.mark_unhealthy(&world.living(OLD)[0]);
        world.converge();
        world.edit(&json!({ "spec": { "remediation": { "maxInFlight": limit } } }));
        world.pass_time(60);
        for name in world.names(|_| true).iter() {
            world.mark_unhealthy(name);
        }
        world.settle();
        assert_eq!(world.deleting().len(), in_flight, "{limit}");
        for machine in world.machines.values() {
            let expected = if machine.is_deleting() { "MachineDeleting" } else { "RemediationDeferred" };
            assert_eq!(world.progress(machine.name()), expected);
        }
        assert!(world.status().conditions.is_true("Remediating"));
        world.converge();
        assert_eq!(world.living(NEW).len(), 4);
    }
}

#[test]
fn a_machine_is_kept_if_it_cannot_be_replaced_or_the_user_exempts_it() {
    let mut world = World::with_deployment(1).running();
    let name = world.living(OLD).remove(0);
    world.mark_unhealthy(&name);
    world.parts.remove(&("HostTemplate".into(), "a".into()));
    world.settle();
    assert_eq!(world.waits["d"], format!("TemplateMissing: Machine {name}: HostTemplate a does not exist"));
    world.add_template("HostTemplate", "a");
    world.machine(&name).set_annotation(annotations::SKIP_REMEDIATION, "");
    world.settle();
    assert_eq!(world.turnover(), (0, 0));
}

#[test]
fn a_paused_set_loses_no_machine_to_remediation_and_is_named_as_the_blocker() {
    let mut world = World::with_deployment(1).running();
    for set in world.sets.values_mut() {
        set.set_annotation(annotations::PAUSED, "");
    }
    let name = world.living(OLD).remove(0);
    world.mark_unhealthy(&name);
    world.reconcile_deployment();
    assert!(world.deleting().is_empty() && world.waits["d"].starts_with("MachineSetPaused"));

    world.set_health(&name, true);
    world.scale(2);
    world.reconcile_deployment();
    world.reconcile_deployment();
    assert!(world.waits["d"].contains("MachineSetPaused"));
}
