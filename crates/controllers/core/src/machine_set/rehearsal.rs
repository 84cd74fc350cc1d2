//! A set's planner, played over its Machines.

use keelwright_api::cluster::{Machine, MachineSet};
use keelwright_api::meta::Condition;
use keelwright_engine::rehearsal::{self, Effect, Forecast};
use keelwright_engine::{Context, Controller, Error, Verb, View, WAITING, Write};
use keelwright_object::ApiObject;

use super::blueprint::Blueprint;
use super::{MachineSetController, Observed, members};

/// The work grows with the square of the number.
const MOST_REPLICAS: i32 = 10_000;

/// What a MachineSet that no MachineDeployment manages will do.
pub async fn rehearse_set(set: &MachineSet, context: &Context, view: &View) -> Result<Forecast, Error> {
    let observed: Vec<Machine> =
        members::observe(view, set, &set.spec.cluster_name, &set.spec.selector).await?;
    let mut blueprint = Blueprint::observe(view, set, &set.spec.template, context.cluster.as_ref()).await?;
    let (mut played, mut machines, mut forecast) = (set.clone(), staying(&observed), Forecast::default());
    for _ in 0..most_rounds(set.spec.replicas, machines.len())? {
        let Effect { object, writes, waits } = pass(&played, &mut machines, &mut blueprint, context);
        let mut has_moved = false;
        for write in &writes {
            has_moved |= apply(write, &mut machines, Vec::new(), &mut forecast, context)?;
        }
        let Some(next) = object else { return Ok(forecast) };
        played = next;
        if !has_moved && !start_all(&mut machines) {
            forecast.waits = waits;
            forecast.compare([set], [&played]);
            forecast.compare(&observed, &machines);
            return Ok(forecast);
        }
    }
    Err(rehearsal::restless())
}

/// Enough for each Machine to be deleted and made in rounds of its own.
pub(crate) fn most_rounds(replicas: Option<i32>, machines: usize) -> Result<usize, Error> {
    match replicas.unwrap_or(0) {
        replicas @ ..=MOST_REPLICAS => Ok(32 + 8 * (machines + usize::try_from(replicas).unwrap_or(0))),
        _ => Err(Error::other(format!("it has more than {MOST_REPLICAS} replicas"))),
    }
}

/// Deletions that are under way are taken to finish.
pub(crate) fn staying(machines: &[Machine]) -> Vec<Machine> {
    machines.iter().filter(|machine| !machine.is_deleting()).cloned().collect()
}

/// Says whether any Machine was yet to start.
pub(crate) fn start_all<'a>(machines: impl IntoIterator<Item = &'a mut Machine>) -> bool {
    machines.into_iter().map(rehearsal::start).filter(|has_started| *has_started).count() > 0
}

/// Parts are left out: no decision about a Machine rests on them.
pub(crate) fn pass(
    set: &MachineSet,
    machines: &mut Vec<Machine>,
    blueprint: &mut Blueprint,
    context: &Context,
) -> Effect<MachineSet> {
    let observed = Observed {
        machines: std::mem::take(machines),
        blueprint: std::mem::take(blueprint),
        ..Observed::default()
    };
    let mut effect = Effect::of(MachineSetController::plan(set, &observed, context), set);
    (*machines, *blueprint) = (observed.machines, observed.blueprint);
    if let Some(status) = effect.object.as_mut().and_then(|set| set.status.as_mut()) {
        status.observed_generation = set.metadata.generation;
        match effect.waits.first() {
            None => status.conditions.remove(WAITING),
            Some(wait) => {
                status.conditions.set(Condition::new(WAITING, true, wait.reason).with_message(&wait.message));
            }
        }
    }
    effect
}

/// Carries out a write if it is to one of these Machines, and says whether it was. `outdated` has the
/// fields in which they differ from what is wanted.
pub(crate) fn apply(
    write: &Write,
    machines: &mut Vec<Machine>,
    outdated: Vec<String>,
    forecast: &mut Forecast,
    context: &Context,
) -> Result<bool, Error> {
    if !write.resource.is::<Machine>() {
        return Ok(false);
    }
    match (&write.verb, machines.iter().position(|machine| machine.name() == write.key.name)) {
        (Verb::Create(json), None) => {
            let mut machine = rehearsal::created(json, context.now)?;
            rehearsal::start(&mut machine);
            forecast.arrivals.push(write.key.name.clone());
            machines.push(machine);
        }
        (Verb::Patch(_, patch), Some(index)) => rehearsal::patch(&mut machines[index], patch)?,
        (Verb::Delete, Some(index)) => forecast.depart(&machines.remove(index), outdated),
        _ => return Ok(false),
    }
    Ok(true)
}
