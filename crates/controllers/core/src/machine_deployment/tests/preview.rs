//! Previews of what the fault suite's clusters are too small or too healthy for.

use keelwright_api::annotations::DELETE_MACHINE;
use keelwright_api::cluster::MachineDeployment;
use keelwright_engine::preview::Forecast;
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_object::ApiObject;
use serde_json::json;

use super::super::preview::simulate;
use super::super::{Member, Observed};
use super::*;

impl World {
    fn forecast(&self) -> Forecast {
        let deployment = self.deployment.as_ref().unwrap();
        let members =
            self.sets.values().map(|set| Member { set: set.clone(), machines: self.machines_of(set) });
        let observed = Observed {
            members: members.collect(),
            dependencies: self.dependencies(&deployment.spec.template),
        };
        let set_dependencies =
            self.sets.iter().map(|(name, set)| (name.clone(), self.dependencies(&set.spec.template)));
        simulate(deployment, observed, set_dependencies.collect(), &self.context(deployment)).unwrap()
    }

    /// Asserts that the planners then do as was forecast.
    #[track_caller]
    fn goes_as_forecast(&mut self) -> Forecast {
        let forecast = self.forecast();
        self.log.clear();
        self.converge();
        let deleted: Vec<_> =
            self.log.iter().filter_map(|step| step.strip_prefix("delete Machine ns/")).collect();
        assert_eq!(forecast.deleted_machines.iter().map(|one| &one.machine).collect::<Vec<_>>(), deleted);
        assert_eq!((forecast.created_machines.len(), deleted.len()), self.turnover());
        forecast
    }
}

#[test]
fn speeding_up_a_large_rollout_keeps_its_order() {
    let mut world = World::with_deployment(24).running();
    let names = world.names(|_| true);
    world.machine(&names[7]).set_annotation(DELETE_MACHINE, "");
    world.set_health(&names[20], false);
    world.edit_machine_spec(&json!({ "version": NEW }));

    let forecast = world.goes_as_forecast();
    assert_eq!(
        [&forecast.deleted_machines[0].machine, &forecast.deleted_machines[1].machine],
        [&names[7], &names[20]]
    );
    assert_eq!(forecast.deleted_machines[23].fields, ["spec.template.spec.version"]);
}

#[test]
fn a_rollout_under_way_is_taken_to_finish() {
    let mut world = mid_rollout(3, &rolling(1, 0));
    let forecast = world.forecast();
    assert_eq!(
        (forecast.deleted_machines.len(), forecast.created_machines.len(), &forecast.waits[..]),
        (3, 2, &[][..])
    );
    world.goes_as_forecast();
}

#[test]
fn a_failed_machine_goes_for_its_health_check_even_while_paused() {
    let mut world = World::with_deployment(2).running();
    let failed = world.names(|_| true).remove(1);
    world.mark_unhealthy(&failed);
    world.edit(&json!({ "spec": { "paused": true } }));
    world.edit_machine_spec(&json!({ "version": NEW }));

    let forecast = world.goes_as_forecast();
    assert_eq!(forecast.deleted_machines[0].fields, ["healthCheck"]);
    assert_eq!(forecast.waits[0].reason, "RolloutPaused");
}

#[test]
fn a_deployment_that_another_tool_restored_waits_for_its_sets() {
    let mut world = World::with_deployment(2).running();
    world.sets.clear();
    world.machines.clear();
    let deployment = world.deployment.as_mut().unwrap();
    deployment.remove_annotation(STATE_ANNOTATION);
    deployment.metadata.finalizers = Some(vec![MachineDeployment::FINALIZER.into()]);
    deployment.status.get_or_insert_default().observed_generation = Some(1);
    assert_eq!(world.forecast().created_machines.len(), 2, "with a status it was reconciled here");

    world.deployment.as_mut().unwrap().status = None;
    let forecast = world.forecast();
    assert_eq!(forecast.created_machines, [""; 0]);
    assert_eq!(forecast.waits[0].reason, "RestoreIncomplete");
}
