//! A MachineDeployment's planner and those of its sets, played in turn until they rest.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use keelwright_api::cluster::{MachineDeployment, MachineSet};
use keelwright_engine::rehearsal::{self, Effect, Forecast};
use keelwright_engine::{Context, Controller, Error, Verb, View, Write};
use keelwright_object::ApiObject;

use super::limits::Limits;
use super::revision::{outdated_fields, revision};
use super::rollout::Rollout;
use super::{MachineDeploymentController, Member, Observed};
use crate::machine_set::blueprint::Blueprint;
use crate::machine_set::rehearsal as set;

/// A rollout that has replaced this many Machines is played on with a surge of 100%. Its budget sets the pace,
/// and neither which Machines go nor their order. One at a time, a thousand would take minutes.
const UNHURRIED_REPLACEMENTS: usize = 20;

/// What a MachineDeployment will do.
pub async fn rehearse_deployment(
    deployment: &MachineDeployment,
    context: &Context,
    view: &View,
) -> Result<Forecast, Error> {
    let observed = MachineDeploymentController.observe(deployment, context, view).await?;
    let mut blueprints = BTreeMap::new();
    for Member { set, .. } in &observed.members {
        let blueprint = Blueprint::observe(view, set, &set.spec.template, context.cluster.as_ref());
        blueprints.insert(set.name().to_owned(), blueprint.await?);
    }
    play(deployment, observed, blueprints, context)
}

pub(super) fn play(
    deployment: &MachineDeployment,
    Observed { members, blueprint }: Observed,
    blueprints: BTreeMap<String, Blueprint>,
    context: &Context,
) -> Result<Forecast, Error> {
    let mut staying = Vec::from_iter(
        members
            .iter()
            .map(|member| Member { set: member.set.clone(), machines: set::staying(&member.machines) }),
    );
    // Old sets shrink oldest first.
    staying.sort_by_key(|member| revision(&member.set));
    let mut play = Play {
        deployment: deployment.clone(),
        is_released: false,
        observed: Observed { members: staying, blueprint },
        blueprints,
        due: BTreeSet::new(),
        forecast: Forecast::default(),
        context,
    };
    let machines = members.iter().map(|member| member.machines.len()).sum();
    play.until_at_rest(set::most_rounds(deployment.spec.replicas, machines)?)?;

    let (mut forecast, after) = (play.forecast, &play.observed.members);
    forecast.compare([deployment], (!play.is_released).then_some(&play.deployment));
    forecast.compare(members.iter().map(|member| &member.set), after.iter().map(|member| &member.set));
    forecast.compare(
        members.iter().flat_map(|member| &member.machines),
        after.iter().flat_map(|member| &member.machines),
    );
    Ok(forecast)
}

struct Play<'a> {
    deployment: MachineDeployment,
    is_released: bool,
    observed: Observed,
    /// By set.
    blueprints: BTreeMap<String, Blueprint>,
    /// The sets that have changed since their last pass.
    due: BTreeSet<String>,
    forecast: Forecast,
    context: &'a Context,
}

impl Play<'_> {
    fn until_at_rest(&mut self, most_rounds: usize) -> Result<(), Error> {
        let strategy = self.deployment.spec.rollout.strategy.clone();
        let mut is_last_look = false;
        for _ in 0..most_rounds {
            let has_moved = self.pass_sets()? | self.pass_deployment()?;
            if self.is_released {
                return Ok(());
            }
            if has_moved {
                self.hurry();
            } else if !is_last_look {
                self.deployment.spec.rollout.strategy.clone_from(&strategy);
                self.due.extend(self.observed.members.iter().map(|member| member.set.name().to_owned()));
            } else if !set::start_all(
                self.observed.members.iter_mut().flat_map(|member| &mut member.machines),
            ) {
                return Ok(());
            }
            is_last_look = !has_moved && !is_last_look;
        }
        Err(rehearsal::restless())
    }

    fn hurry(&mut self) {
        let Forecast { departures, arrivals, .. } = &self.forecast;
        let members = &self.observed.members;
        if departures.len().min(arrivals.len()) >= UNHURRIED_REPLACEMENTS
            && members
                .iter()
                .any(|member| !member.machines.is_empty() && !self.outdated(&member.set).is_empty())
        {
            let strategy = self.deployment.spec.rollout.strategy.get_or_insert_default();
            strategy.rolling_update.max_surge = Some(IntOrString::String("100%".into()));
        }
    }

    /// The fields for which the set's Machines are being replaced. While none are, one that goes is surplus.
    fn outdated(&self, set: &MachineSet) -> Vec<String> {
        let (Observed { members, blueprint }, now) = (&self.observed, self.context.now);
        let replaces = |limits| Rollout::new(&self.deployment, members, blueprint, limits, now).replaces();
        if !self.deployment.is_deleting() && Limits::of(&self.deployment.spec).is_ok_and(replaces) {
            outdated_fields(&self.deployment, set, now)
        } else {
            Vec::new()
        }
    }

    /// Says whether a set or a Machine changed.
    fn pass_deployment(&mut self) -> Result<bool, Error> {
        let plan = MachineDeploymentController::plan(&self.deployment, &self.observed, self.context);
        let Effect { object, writes, waits } = Effect::of(plan, &self.deployment);
        self.forecast.waits = waits;
        self.is_released = object.is_none();
        if let Some(mut deployment) = object {
            deployment.status.get_or_insert_default().observed_generation = deployment.metadata.generation;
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

    fn pass_sets(&mut self) -> Result<bool, Error> {
        let (mut has_moved, mut released) = (false, Vec::new());
        for index in 0..self.observed.members.len() {
            let member = &mut self.observed.members[index];
            let name = member.set.name().to_owned();
            if !self.due.remove(&name) || member.pause().is_some() {
                continue;
            }
            let blueprint = self.blueprints.entry(name.clone()).or_default();
            let Effect { object, writes, .. } =
                set::pass(&member.set, &mut member.machines, blueprint, self.context);
            match object {
                Some(set) => member.set = set,
                None => released.push(name),
            }
            for write in &writes {
                has_moved |= self.write_machine(index, write)?;
            }
        }
        self.observed.members.retain(|member| !released.iter().any(|name| name == member.set.name()));
        Ok(has_moved || !released.is_empty())
    }

    fn write_set(&mut self, write: &Write) -> Result<bool, Error> {
        let (members, name) = (&mut self.observed.members, &write.key.name);
        match (&write.verb, members.iter().position(|member| member.set.name() == name)) {
            (Verb::Create(json), None) => {
                members
                    .push(Member { set: rehearsal::created(json, self.context.now)?, machines: Vec::new() });
                self.blueprints.insert(name.clone(), self.observed.blueprint.clone());
            }
            (Verb::Patch(_, patch), Some(index)) => rehearsal::patch(&mut members[index].set, patch)?,
            (Verb::Delete, Some(index)) if members[index].machines.is_empty() => drop(members.remove(index)),
            (Verb::Delete, Some(index)) => {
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
