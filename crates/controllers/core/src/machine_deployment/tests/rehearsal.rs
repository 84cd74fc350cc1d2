//! Rehearsals of what the fault suite's clusters are too small or too healthy for.

use keelwright_api::annotations::DELETE_MACHINE;
use keelwright_engine::rehearsal::Forecast;
use keelwright_object::ApiObject;
use serde_json::json;

use super::super::rehearsal::play;
use super::super::{Member, Observed};
use super::*;

impl World {
    fn forecast(&self) -> Forecast {
        let deployment = self.deployment.as_ref().unwrap();
        let members =
            self.sets.values().map(|set| Member { set: set.clone(), machines: self.machines_of(set) });
        let observed =
            Observed { members: members.collect(), blueprint: self.blueprint(&deployment.spec.template) };
        let blueprints =
            self.sets.iter().map(|(name, set)| (name.clone(), self.blueprint(&set.spec.template)));
        play(deployment, observed, blueprints.collect(), &self.context(deployment)).unwrap()
    }

    /// Asserts that the planners then do as was forecast.
    #[track_caller]
    fn goes_as_forecast(&mut self) -> Forecast {
        let forecast = self.forecast();
        self.log.clear();
        self.converge();
        let deleted =
            Vec::from_iter(self.log.iter().filter_map(|step| step.strip_prefix("delete Machine ns/")));
        assert_eq!(Vec::from_iter(forecast.departures.iter().map(|one| &one.machine)), deleted);
        assert_eq!((forecast.arrivals.len(), deleted.len()), self.turnover());
        forecast
    }
}

#[test]
fn hurrying_a_large_rollout_keeps_its_order() {
    let mut world = World::with_deployment(24).running();
    let names = world.names(|_| true);
    world.machine(&names[7]).set_annotation(DELETE_MACHINE, "");
    world.set_health(&names[20], false);
    world.edit_machine_spec(&json!({ "version": NEW }));

    let forecast = world.goes_as_forecast();
    assert_eq!([&forecast.departures[0].machine, &forecast.departures[1].machine], [&names[7], &names[20]]);
    assert_eq!(forecast.departures[23].fields, ["spec.template.spec.version"]);
}

#[test]
fn a_rollout_under_way_is_taken_to_finish() {
    let mut world = mid_rollout(3, &rolling(1, 0));
    let forecast = world.forecast();
    assert_eq!((forecast.departures.len(), forecast.arrivals.len(), &forecast.waits[..]), (3, 2, &[][..]));
    world.goes_as_forecast();
}

#[test]
fn a_failed_machine_goes_for_its_health_check_even_while_paused() {
    let mut world = World::with_deployment(2).running();
    let failed = world.names(|_| true).remove(1);
    world.condemn(&failed);
    world.edit(&json!({ "spec": { "paused": true } }));
    world.edit_machine_spec(&json!({ "version": NEW }));

    let forecast = world.goes_as_forecast();
    assert_eq!(forecast.departures[0].fields, ["healthCheck"]);
    assert_eq!(forecast.waits[0].reason, "RolloutPaused");
}
