//! The steps of a MachineDeployment that is not being deleted.

use std::convert::Infallible;

use jiff::Timestamp;
use keelwright_api::cluster::{Machine, MachineDeployment, MachineSet};
use keelwright_api::condition_types::WAITING;
use keelwright_api::{annotations, replicas};
use keelwright_contract::age::created;
use keelwright_contract::in_place;
use keelwright_engine::{Context, Plan};
use keelwright_object::ApiObject;

use super::Member;
use super::limits::Limits;
use super::revision::{self, DesiredSet, differences, outdated_fields, revision};
use super::scale::{Scales, SetScale};
use crate::machine_set::dependencies::{MachineDependencies, part_refs};
use crate::machine_set::order::is_available;
use crate::machine_set::remediation::{self, Remediation};
use crate::machine_set::{self, transfer};
use crate::waiting::hold;
use crate::{members, reasons};

pub(super) struct Rollout<'a> {
    deployment: &'a MachineDeployment,
    dependencies: &'a MachineDependencies,
    limits: Limits,
    /// The set that new Machines come from. `None` if it is to be made, or cannot be.
    current: Option<&'a Member>,
    /// Oldest first.
    old: Vec<&'a Member>,
    /// Whether outdated Machines are being replaced. Not while paused, nor without the new templates.
    is_rolling: bool,
    now: Timestamp,
}

impl<'a> Rollout<'a> {
    pub(super) fn new(
        deployment: &'a MachineDeployment,
        members: &'a [Member],
        dependencies: &'a MachineDependencies,
        limits: Limits,
        now: Timestamp,
    ) -> Self {
        let mut old: Vec<_> = members.iter().collect();
        old.sort_by_key(|member| (revision(&member.set), created(&member.set), member.size()));
        let is_living = |member: &&Member| !member.set.is_deleting();
        let matching = old
            .iter()
            .rposition(|member| is_living(member) && differences(deployment, &member.set, now).is_empty());
        let is_rolling =
            !is_paused(deployment) && (matching.is_some() || dependencies.missing_templates().is_empty());
        // Without a rollout, the latest set stands in for the one that the spec asks for.
        let current = if is_rolling { matching } else { old.iter().rposition(is_living) };
        let current = current.map(|index| old.remove(index));
        Self { deployment, dependencies, limits, current, old, is_rolling, now }
    }

    pub(super) fn plan(&self, plan: &mut Plan<MachineDeployment>, context: &Context) {
        self.dependencies.add_cluster_as_owner(plan, context.cluster.as_ref());
        self.remediate(plan, context);
        if let Some(after) = self.deployment.spec.rollout.after.as_ref().filter(|after| after.0 > self.now) {
            plan.recheck_at(after.0);
        }
        if let Some(number) = self.current.and_then(|current| current.set.annotation(annotations::REVISION))
            && self.current.is_some_and(|current| revision(&current.set) >= revision(self.deployment))
        {
            plan.object.set_annotation(annotations::REVISION, number);
        }
        if let Some(unsettled) = self.all().find(|member| !member.is_accounted_for()) {
            plan.wait(
                reasons::STATUS_UNKNOWN,
                format!("MachineSet {} has not counted its Machines yet", unsettled.set.name()),
            );
        } else {
            let scales = self.resize(plan, context);
            self.update_sets(plan, &scales);
        }
        self.explain(plan);
    }

    pub(super) fn current_set(&self) -> Option<&'a MachineSet> {
        self.current.map(|member| &member.set)
    }

    /// Whether `member` is being phased out although its template is the wanted one.
    pub(super) fn is_surplus(&self, member: &Member) -> bool {
        self.old.iter().any(|old| old.set.name() == member.set.name())
    }

    /// Whether outdated Machines are deleted for being so.
    pub(super) fn replaces(&self) -> bool {
        self.is_rolling && !self.limits.is_on_delete
    }

    /// Whether the Machines of an old set can be updated in place.
    fn can_update(&self, old: &Member) -> bool {
        let fields = outdated_fields(self.deployment, &old.set, self.now);
        self.replaces() && in_place::covers(&old.set.spec.template.spec.infrastructure_ref, &fields)
    }

    fn resize(&self, plan: &mut Plan<MachineDeployment>, context: &Context) -> Scales {
        let mut scales = Scales {
            old: self.old.iter().map(|old| SetScale::of(old)).collect(),
            current: self.current.map(SetScale::of).unwrap_or_default(),
            limits: self.limits,
        };
        let has_choice = self.limits.replicas > 0 && self.old.iter().any(|old| !old.machines.is_empty());
        // Waiting for the status of every new Machine would stall a large rollout. They can only be deleted
        // while there are too many Machines, so only then does their status matter.
        let mut candidates = self.old.clone();
        if scales.size() > self.limits.most {
            candidates.extend(self.current);
        }
        let may_choose = !has_choice
            || machine_set::can_rank_or_wait(plan, candidates.iter().flat_map(|member| &member.machines));
        if self.old.iter().any(|old| !old.machines.is_empty() && self.can_update(old)) {
            // An update needs no spare Machine, unless none may be unavailable.
            let Limits { replicas, fewest_available, most, .. } = self.limits;
            scales.limits.most = most.min(replicas + usize::from(fewest_available == replicas));
            let template = &self.deployment.spec.template;
            let blockers = self.dependencies.blockers(self.deployment, template, context.cluster.as_ref());
            blockers.iter().for_each(|blocker| hold(plan, blocker));
            if blockers.is_empty() && self.current.is_some() {
                scales.roll(may_choose);
            } else {
                scales.trim(may_choose);
            }
        } else if self.is_rolling {
            scales.roll(may_choose);
        } else if is_paused(self.deployment) {
            scales.hold(may_choose);
        } else {
            // The new template may be a moment behind, and more Machines from the old would only be replaced.
            scales.trim(may_choose);
        }
        scales
    }

    /// Old sets come first: they must shrink, or stop creating, before another set takes their places.
    fn update_sets(&self, plan: &mut Plan<MachineDeployment>, scales: &Scales) {
        let Self { deployment, limits, now, .. } = *self;
        let latest_old = self.old.last().map_or(0, |old| revision(&old.set));
        let current_revision = self.current.map_or(0, |current| revision(&current.set));
        for (old, scale) in self.old.iter().zip(&scales.old) {
            // Revisions go on counting from the old sets until the current one has its number.
            if old.is_scaled_to_zero() && scale.size() == 0 && current_revision > latest_old {
                plan.delete(&old.set);
            } else {
                let desired = DesiredSet {
                    size: scale.size(),
                    revision: revision(&old.set),
                    may_create: !limits.is_on_delete,
                };
                // Once the current set is full, what is left of the old ones is surplus.
                let successor =
                    self.current.filter(|_| self.can_update(old) && scales.current.size() < limits.replicas);
                plan.update(&old.set, |set| {
                    desired.apply(set, deployment, limits, now);
                    transfer::direct(set, successor.map(|current| &current.set), &old.machines);
                });
            }
        }

        let revision = current_revision.max(latest_old.saturating_add(1));
        let desired = DesiredSet { size: scales.current.size(), revision, may_create: true };
        if let Some(current) = self.current {
            plan.update(&current.set, |set| {
                desired.apply(set, deployment, limits, now);
                transfer::direct(set, None, &current.machines);
            });
        }
        if self.current.is_none() && self.is_rolling {
            let name = plan.unfinished().pop().unwrap_or_else(|| {
                let Ok(name) = plan.reserve_predictably(|suffix| {
                    Ok::<_, Infallible>(revision::set_name(deployment, suffix))
                });
                name
            });
            let mut set = revision::new_set(deployment, &name);
            desired.apply(&mut set, deployment, limits, now);
            plan.create(set);
        } else {
            for name in &plan.unfinished() {
                plan.abandon(name);
            }
        }
    }

    fn remediate(&self, plan: &mut Plan<MachineDeployment>, context: &Context) {
        let Some(current) = self.current else { return };
        let mut machines: Vec<&Machine> = current.machines.iter().collect();
        for machine in self.old.iter().flat_map(|old| &old.machines) {
            if !self.is_rolling || self.limits.is_on_delete || machine.is_deleting() {
                machines.push(machine);
            } else if replicas::awaits_remediation(machine) {
                remediation::report(
                    plan,
                    machine,
                    "CannotBeRemediated",
                    "The rollout removes it before any other",
                );
            }
        }
        let template = &current.set.spec.template;
        let mut blockers = self.dependencies.blockers(self.deployment, template, context.cluster.as_ref());
        if !part_refs(&template.spec).eq(part_refs(&self.deployment.spec.template.spec)) {
            // While the latest set serves as the current one, it does not need the templates that the spec
            // now names.
            blockers.retain(|blocker| !self.dependencies.missing_templates().contains(blocker));
        }
        blockers.extend(self.all().filter_map(Member::pause));
        let revision = current.set.name().to_owned();
        Remediation {
            machines,
            max_in_flight: self.limits.remediations_in_flight,
            blockers: &blockers,
            revision,
        }
        .plan(plan, self.now);
    }

    fn explain(&self, plan: &mut Plan<MachineDeployment>) {
        let is_outdated = |member: &Member| !differences(self.deployment, &member.set, self.now).is_empty();
        let old = self.old.iter().flat_map(|old| &old.machines);
        let outdated = members::named(old.filter(|machine| !machine.is_deleting()));
        if !self.is_rolling && (outdated.is_some() || self.current.is_none_or(is_outdated)) {
            for blocker in &self.dependencies.missing_templates() {
                hold(plan, blocker);
            }
            if is_paused(self.deployment) {
                let name = self.deployment.name();
                plan.wait(
                    reasons::ROLLOUT_PAUSED,
                    format!("spec.paused is set; run `keelwright rollout resume machinedeployment/{name}`"),
                );
            }
        }
        let with_work = self.all().filter(|member| member.size() != member.machines.len());
        for pause in with_work.filter_map(Member::pause) {
            hold(plan, &pause);
        }
        for Member { set, .. } in self.all() {
            if let Some(waiting) = set.status.as_ref().and_then(|status| status.conditions.get(WAITING)) {
                plan.wait(
                    reasons::MACHINE_SET_WAITING,
                    format!("MachineSet {}: {}", set.name(), waiting.message),
                );
            }
        }
        if !self.is_rolling {
            return;
        }
        let Some(outdated) = outdated else { return };
        let new = self.current.iter().flat_map(|current| &current.machines);
        if self.limits.is_on_delete {
            plan.wait(
                reasons::OUTDATED_MACHINES_REMAIN,
                format!("The strategy is OnDelete, so delete {outdated} to go on"),
            );
        } else if let Some(starting) = members::named(new.filter(|machine| !is_available(machine))) {
            plan.wait(
                reasons::MACHINES_NOT_AVAILABLE,
                format!("The rollout waits for {starting} to become available"),
            );
        }
    }

    fn all(&self) -> impl Iterator<Item = &'a Member> {
        self.old.iter().copied().chain(self.current)
    }
}

fn is_paused(deployment: &MachineDeployment) -> bool {
    deployment.spec.paused == Some(true)
}
