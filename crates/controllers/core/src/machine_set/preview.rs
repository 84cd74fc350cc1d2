//! A set's planner, run in memory over its Machines.

use keelwright_api::cluster::{Machine, MachineSet};
use keelwright_api::condition_types::WAITING;
use keelwright_api::meta::Condition;
use keelwright_engine::preview::{self, Applied, Forecast, PlanOutcome};
use keelwright_engine::{Context, Controller, Error, View, Write};
use keelwright_object::ApiObject;

use super::dependencies::MachineDependencies;
use super::transfer::Transfers;
use super::{MachineSetController, Observed};
use crate::members;

/// The work grows with the square of the number.
const MOST_REPLICAS: i32 = 10_000;

/// What a MachineSet that no MachineDeployment manages will do.
pub async fn preview_set(set: &MachineSet, context: &Context, view: &View) -> Result<Forecast, Error> {
    let observed: Vec<Machine> =
        members::observe(view, set, &set.spec.cluster_name, &set.spec.selector).await?;
    let mut dependencies =
        MachineDependencies::observe(view, set, &set.spec.template, context.cluster.as_ref()).await?;
    let mut simulated = set.clone();
    let mut machines = staying(&observed);
    let mut forecast = Forecast::default();
    for _ in 0..most_rounds(set.spec.replicas, machines.len())? {
        let PlanOutcome { object, writes, waits } =
            reconcile(&simulated, &mut machines, &mut dependencies, None, context)?;
        let mut has_moved = false;
        for write in &writes {
            has_moved |= apply(write, &mut machines, Vec::new(), &mut forecast, context)?;
        }
        let Some(next) = object else { return Ok(forecast) };
        simulated = next;
        if !has_moved && !start_all(&mut machines) {
            forecast.waits = waits;
            forecast.compare([set], [&simulated]);
            forecast.compare(&observed, &machines);
            return Ok(forecast);
        }
    }
    Err(preview::does_not_converge())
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
    machines.into_iter().map(preview::start).filter(|has_started| *has_started).count() > 0
}

/// Parts are left out: no decision about a Machine rests on them.
pub(crate) fn reconcile(
    set: &MachineSet,
    machines: &mut Vec<Machine>,
    dependencies: &mut MachineDependencies,
    successor: Option<MachineSet>,
    context: &Context,
) -> Result<PlanOutcome<MachineSet>, Error> {
    let observed = Observed {
        machines: std::mem::take(machines),
        dependencies: std::mem::take(dependencies),
        transfers: Transfers::to(successor),
        ..Observed::default()
    };
    let mut outcome =
        PlanOutcome::of::<MachineSetController>(MachineSetController::plan(set, &observed, context), set)?;
    *machines = observed.machines;
    *dependencies = observed.dependencies;
    if let Some(status) = outcome.object.as_mut().and_then(|set| set.status.as_mut()) {
        match outcome.waits.first() {
            None => status.conditions.remove(WAITING),
            Some(wait) => {
                status.conditions.set(Condition::new(WAITING, true, wait.reason).with_message(&wait.message));
            }
        }
    }
    Ok(outcome)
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
    let target = machines.iter_mut().find(|machine| machine.name() == write.key.name);
    match preview::apply(write, target, context.now)? {
        Applied::Created(mut machine) => {
            preview::start(&mut machine);
            forecast.created_machines.push(write.key.name.clone());
            machines.push(machine);
        }
        Applied::Patched => {}
        Applied::Deleted => {
            if let Some(index) = machines.iter().position(|machine| machine.name() == write.key.name) {
                forecast.delete_machine(&machines.remove(index), outdated);
            }
        }
        Applied::Nothing => return Ok(false),
    }
    Ok(true)
}
