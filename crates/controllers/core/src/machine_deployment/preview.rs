//! A MachineDeployment's planner and those of its sets, run in turn until they converge.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use keelwright_api::cluster::{MachineDeployment, MachineSet};
use keelwright_contract::owners;
use keelwright_engine::preview::{self, Applied, Forecast, PlanOutcome};
use keelwright_engine::{Context, Controller, Error, Verb, View, Write};
use keelwright_object::ApiObject;

use super::limits::Limits;
use super::revision::{outdated_fields, revision};
use super::rollout::Rollout;
use super::{MachineDeploymentController, Member, Observed};
use crate::machine_set::dependencies::MachineDependencies;
use crate::machine_set::preview as set;
use crate::machine_set::transfer::MOVE_TO;

/// Once a rollout has replaced this many Machines, the rest is simulated with a surge of 100%. The surge
/// changes neither which Machines go nor their order, and a thousand replacements one at a time would take
/// minutes.
const REPLACEMENTS_AT_REAL_PACE: usize = 20;

/// What a MachineDeployment will do.
pub async fn preview_deployment(
    deployment: &MachineDeployment,
    context: &Context,
    view: &View,
) -> Result<Forecast, Error> {
    let observed = MachineDeploymentController.observe(deployment, context, view).await?;
    let mut set_dependencies = BTreeMap::new();
    for Member { set, .. } in &observed.members {
        let dependencies =
            MachineDependencies::observe(view, set, &set.spec.template, context.cluster.as_ref());
        set_dependencies.insert(set.name().to_owned(), dependencies.await?);
    }
    simulate(deployment, observed, set_dependencies, context)
}

pub(super) fn simulate(
    deployment: &MachineDeployment,
    Observed { members, dependencies }: Observed,
    set_dependencies: BTreeMap<String, MachineDependencies>,
    context: &Context,
) -> Result<Forecast, Error> {
    let mut staying: Vec<_> = members
        .iter()
        .map(|member| Member { set: member.set.clone(), machines: set::staying(&member.machines) })
        .collect();
    // Old sets shrink oldest first.
    staying.sort_by_key(|member| revision(&member.set));
    let mut simulation = Simulation {
        deployment: deployment.clone(),
        is_released: false,
        observed: Observed { members: staying, dependencies },
        set_dependencies,
        due: BTreeSet::new(),
        forecast: Forecast::default(),
        context,
    };
    let machines = members.iter().map(|member| member.machines.len()).sum();
    simulation.until_at_rest(set::most_rounds(deployment.spec.replicas, machines)?)?;

    let mut forecast = simulation.forecast;
    let after = &simulation.observed.members;
    forecast.compare([deployment], (!simulation.is_released).then_some(&simulation.deployment));
    forecast.compare(members.iter().map(|member| &member.set), after.iter().map(|member| &member.set));
    forecast.compare(
        members.iter().flat_map(|member| &member.machines),
        after.iter().flat_map(|member| &member.machines),
    );
    Ok(forecast)
}

struct Simulation<'a> {
    deployment: MachineDeployment,
    is_released: bool,
    observed: Observed,
    /// By set.
    set_dependencies: BTreeMap<String, MachineDependencies>,
    /// The sets that have changed since their last reconcile.
    due: BTreeSet<String>,
    forecast: Forecast,
    context: &'a Context,
}

impl Simulation<'_> {
    fn until_at_rest(&mut self, most_rounds: usize) -> Result<(), Error> {
        let strategy = self.deployment.spec.rollout.strategy.clone();
        let mut is_final_round = false;
        for _ in 0..most_rounds {
            let has_moved = self.reconcile_sets()? | self.reconcile_deployment()?;
            if self.is_released {
                return Ok(());
            }
            if has_moved {
                self.speed_up();
            } else if !is_final_round {
                self.deployment.spec.rollout.strategy.clone_from(&strategy);
                self.due.extend(self.observed.members.iter().map(|member| member.set.name().to_owned()));
            } else if !set::start_all(
                self.observed.members.iter_mut().flat_map(|member| &mut member.machines),
            ) {
                return Ok(());
            }
            is_final_round = !has_moved && !is_final_round;
        }
        Err(preview::does_not_converge())
    }

    fn speed_up(&mut self) {
        let Forecast { deleted_machines, created_machines, updated_machines, .. } = &self.forecast;
        let members = &self.observed.members;
        if deleted_machines.len().min(created_machines.len()) + updated_machines.len()
            >= REPLACEMENTS_AT_REAL_PACE
            && members
                .iter()
                .any(|member| !member.machines.is_empty() && !self.outdated(&member.set).is_empty())
        {
            let strategy = self.deployment.spec.rollout.strategy.get_or_insert_default();
            let pace = &mut strategy.rolling_update;
            let limit =
                if updated_machines.is_empty() { &mut pace.max_surge } else { &mut pace.max_unavailable };
            *limit = Some(IntOrString::String("100%".into()));
        }
    }

    /// The fields for which the set's Machines are being replaced. While none are, one that goes is surplus.
    fn outdated(&self, set: &MachineSet) -> Vec<String> {
        let (Observed { members, dependencies }, now) = (&self.observed, self.context.now);
        let replaces = |limits| Rollout::new(&self.deployment, members, dependencies, limits, now).replaces();
        if !self.deployment.is_deleting() && Limits::of(&self.deployment.spec).is_ok_and(replaces) {
            outdated_fields(&self.deployment, set, now)
        } else {
            Vec::new()
        }
    }

    /// Says whether a set or a Machine changed.
    fn reconcile_deployment(&mut self) -> Result<bool, Error> {
        let plan = MachineDeploymentController::plan(&self.deployment, &self.observed, self.context);
        let PlanOutcome { object, writes, waits } =
            PlanOutcome::of::<MachineDeploymentController>(plan, &self.deployment)?;
        self.forecast.waits = waits;
        self.is_released = object.is_none();
        if let Some(deployment) = object {
            self.deployment = deployment;
        }
        let mut has_moved = false;
        for write in &writes {
            let has_target = |member: &Member| member.machines.iter().any(|one| one.name() == write.key.name);
            if write.resource.is::<MachineSet>() {
                has_moved |= self.write_set(write)?;
            } else if let Some(index) = self.observed.members.iter().position(has_target) {
                has_moved |= self.write_machine(index, write)?;
                if write.verb == Verb::Delete {
                    self.due.insert(self.observed.members[index].set.name().to_owned());
                }
            }
        }
        Ok(has_moved)
    }

    fn reconcile_sets(&mut self) -> Result<bool, Error> {
        let mut has_moved = false;
        let mut released = Vec::new();
        for index in 0..self.observed.members.len() {
            let members = &mut self.observed.members;
            let name = members[index].set.name().to_owned();
            if !self.due.remove(&name) || members[index].pause().is_some() {
                continue;
            }
            let is_successor =
                |other: &Member| members[index].set.annotation(MOVE_TO) == Some(other.set.name());
            let successor = members.iter().position(is_successor);
            let successor_set = successor.map(|successor| members[successor].set.clone());
            let member = &mut members[index];
            let dependencies = self.set_dependencies.entry(name.clone()).or_default();
            let PlanOutcome { object, writes, .. } =
                set::reconcile(&member.set, &mut member.machines, dependencies, successor_set, self.context)?;
            match object {
                Some(set) => member.set = set,
                None => released.push(name),
            }
            for write in &writes {
                has_moved |= self.write_machine(index, write)?;
            }
            if let Some(successor) = successor {
                self.follow_moves(index, successor);
            }
        }
        self.observed.members.retain(|member| !released.iter().any(|name| name == member.set.name()));
        Ok(has_moved || !released.is_empty())
    }

    fn follow_moves(&mut self, from: usize, to: usize) {
        let fields = self.outdated(&self.observed.members[from].set);
        let Member { set, machines } = &mut self.observed.members[from];
        let moved: Vec<_> =
            machines.extract_if(.., |machine| !owners::is_controlled_by(machine, set)).collect();
        for mut machine in moved {
            self.forecast.follow_update(&mut machine, fields.clone());
            self.observed.members[to].machines.push(machine);
        }
    }

    fn write_set(&mut self, write: &Write) -> Result<bool, Error> {
        let members = &mut self.observed.members;
        let name = &write.key.name;
        let index = members.iter().position(|member| member.set.name() == name);
        let target = index.map(|index| &mut members[index].set);
        match (preview::apply(write, target, self.context.now)?, index) {
            (Applied::Created(set), _) => {
                members.push(Member { set, machines: Vec::new() });
                self.set_dependencies.insert(name.clone(), self.observed.dependencies.clone());
            }
            (Applied::Patched, _) => {}
            (Applied::Deleted, Some(index)) if members[index].machines.is_empty() => {
                drop(members.remove(index))
            }
            (Applied::Deleted, Some(index)) => {
                members[index].set.metadata.deletion_timestamp = Some(Time(self.context.now));
            }
            _ => return Ok(false),
        }
        self.due.insert(name.clone());
        Ok(true)
    }

    fn write_machine(&mut self, index: usize, write: &Write) -> Result<bool, Error> {
        let outdated = match write.verb {
            Verb::Delete => self.outdated(&self.observed.members[index].set),
            _ => Vec::new(),
        };
        set::apply(
            write,
            &mut self.observed.members[index].machines,
            outdated,
            &mut self.forecast,
            self.context,
        )
    }
}
