use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::MachineSet;
use keelwright_contract::owners;
use keelwright_object::ApiObject;
use serde_json::json;

use super::{mid_rollout, on_delete, rolling};
use crate::machine_deployment::world::{NEW, OLD, World};
use crate::machine_deployment::{Member, expected_sets};
use crate::samples::steps;

impl World {
    pub(super) fn reset_creation_times(&mut self) {
        let sets = self.sets.values_mut().map(|set| &mut set.metadata);
        for metadata in sets.chain(self.machines.values_mut().map(|machine| &mut machine.metadata)) {
            metadata.creation_timestamp = Some(Time(self.now));
        }
    }

    fn drop_status_and_owners(&mut self) {
        self.reset_creation_times();
        self.log.clear();
        for set in self.sets.values_mut() {
            (set.status, set.metadata.owner_references) = (None, None);
        }
        self.machines
            .values_mut()
            .for_each(|machine| (machine.status, machine.metadata.owner_references) = (None, None));
    }
}

#[test]
fn machines_without_status_or_with_a_gloomy_one_do_not_move_a_rollout() {
    for strategy in [rolling(1, 0), rolling(1, 1), rolling(0, 2), on_delete()] {
        let mut world = mid_rollout(4, &strategy);
        world.settle_deletions();
        world.drop_status_and_owners();
        world.settle();
        for name in world.names(|_| true) {
            world.set_health(&name, false);
            world.settle();
        }
        assert_eq!(world.turnover(), (0, 0), "{strategy}");
        assert!(world.machines.values().all(|machine| owners::name_of::<MachineSet>(machine).is_some()));
    }
}

#[test]
fn no_old_machine_is_chosen_while_the_state_of_one_is_unknown() {
    let mut world = mid_rollout(3, &rolling(1, 0));
    let silent = world.living(OLD).remove(0);
    world.machine(&silent).status = None;
    world.set_health(&world.living(NEW)[0], true);
    world.settle();
    assert!(world.deleting().is_empty() && world.waits["d"].contains(&format!("status of Machine {silent}")));
    world.set_health(&silent, true);
    world.settle();
    assert_eq!(world.deleting().len(), 1);
}

#[test]
fn a_new_machine_that_has_yet_to_report_does_not_hold_up_a_rollout() {
    let mut world = mid_rollout(3, &rolling(2, 0));
    let new = world.living(NEW);
    for name in new.iter() {
        world.set_health(name, true);
    }
    world.machine(&new[0]).status = None;
    world.settle();
    assert_eq!(world.deleting().len(), 1);
}

#[test]
fn places_do_not_pass_to_the_new_set_while_old_machines_are_still_arriving() {
    for keeps_status in [false, true] {
        let mut world = mid_rollout(3, &on_delete());
        world.machines.pop_first();
        for set in world.sets.values_mut() {
            if keeps_status {
                set.metadata.uid = Some("restored".into());
            } else {
                set.status = None;
            }
        }
        let plan = world.plan_deployment().unwrap();
        assert_eq!((steps(&plan), plan.waits()[0].reason.as_str()), (Vec::new(), "StatusUnknown"));
    }
}

#[test]
fn a_restart_that_was_under_way_goes_on_after_a_restore_and_a_finished_one_is_not_repeated() {
    let mut world = World::with_deployment(2).running();
    let before = world.living(OLD);
    world.edit(&json!({ "spec": { "rollout": { "after": world.now } } }));
    world.pass_time(60);
    world.drop_status_and_owners();
    world.converge();
    assert!(world.machines.values().all(|machine| !before.iter().any(|name| name == machine.name())));
    world.drop_status_and_owners();
    world.converge();
    assert_eq!(world.turnover(), (0, 0));
}

#[test]
fn a_deployment_from_other_controllers_expects_sets_until_they_add_up() {
    let mut world = mid_rollout(4, &rolling(1, 0));
    world.set_health(&world.living(NEW)[0], true);
    world.settle_deletions();
    let member = |set: &MachineSet| Member { set: set.clone(), machines: Vec::new() };
    let members: Vec<_> = world.sets.values().map(member).collect();
    let expected = |arrived| expected_sets(world.deployment.as_ref().unwrap(), arrived);
    assert_eq!([&members[..0], &members[..1], &members[1..], &members].map(expected), [1, 2, 2, 2]);
}
