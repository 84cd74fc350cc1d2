//! MachineDeployment: moves Machines from one template to the next, through a MachineSet for each.

pub(crate) mod limits;
pub(crate) mod preview;
mod revision;
mod rollout;
mod scale;
mod status;
#[cfg(test)]
mod tests;
#[cfg(test)]
pub(crate) mod world;

use std::convert::Infallible;

use keelwright_api::cluster::{Machine, MachineDeployment, MachineSet};
use keelwright_api::{annotations, replicas};
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, Wait, machine_parts, restore};
use keelwright_object::ApiObject;

use self::limits::Limits;
use self::revision::{differences, revision};
use self::rollout::Rollout;
use crate::adoption::RestoredSets;
use crate::machine_set::dependencies::MachineDependencies;
use crate::machine_set::{budget, transfer};
use crate::waiting::hold;
use crate::{legacy_status, members, reasons};

pub(crate) struct MachineDeploymentController;

pub(crate) struct Observed {
    members: Vec<Member>,
    dependencies: MachineDependencies,
}

/// One of a MachineDeployment's sets, with its Machines.
struct Member {
    set: MachineSet,
    machines: Vec<Machine>,
}

impl Member {
    /// How many Machines the set is to have, with those that have just moved to it.
    fn size(&self) -> usize {
        if self.set.is_deleting() {
            return 0;
        }
        let moved = self.machines.iter().filter(|machine| transfer::is_unacknowledged(&self.set, machine));
        self.set.spec.replicas.and_then(|replicas| usize::try_from(replicas).ok()).unwrap_or(0)
            + moved.count()
    }

    fn has_reported(&self) -> bool {
        self.set.status.as_ref().and_then(|status| status.observed_generation) == self.set.metadata.generation
    }

    /// Whether the Machines that the set lacks are absent, rather than on their way from a backup.
    fn is_accounted_for(&self) -> bool {
        let known = self.machines.len() + machine_parts::unfinished_names(&self.set, &self.machines).len();
        self.set.is_deleting()
            || (!restore::is_pending(&self.set) && (known >= self.size() || self.has_reported()))
    }

    /// The set's own pause, during which its Machines are neither made nor deleted.
    fn pause(&self) -> Option<Wait> {
        self.set.annotation(annotations::PAUSED)?;
        let message = format!("MachineSet {} has the annotation {}", self.set.name(), annotations::PAUSED);
        Some(Wait { reason: reasons::MACHINE_SET_PAUSED, message })
    }

    fn is_scaled_to_zero(&self) -> bool {
        self.size() == 0
            && self.machines.is_empty()
            && self.has_reported()
            && transfer::is_finished(&self.set)
    }
}

impl Controller for MachineDeploymentController {
    type Object = MachineDeployment;
    type Observed = Observed;
    type Action = Infallible;

    const FINALIZER: Option<&'static str> = Some(MachineDeployment::FINALIZER);
    const TOPOLOGY_FINALIZER: Option<&'static str> = Some(MachineDeployment::TOPOLOGY_FINALIZER);
    const STATE: &'static [&'static dyn Declared] = &[&budget::ROUNDS];

    async fn observe(
        &self,
        deployment: &MachineDeployment,
        context: &Context,
        view: &View,
    ) -> Result<Observed, Error> {
        let spec = &deployment.spec;
        let mut sets: Vec<MachineSet> =
            members::observe(view, deployment, &spec.cluster_name, &spec.selector).await?;
        // A Machine that moves meanwhile then shows up twice rather than not at all.
        sets.sort_by_key(|set| set.annotation(transfer::MOVE_TO).is_none());
        let mut members = Vec::new();
        for set in sets {
            let machines = members::observe(view, &set, &spec.cluster_name, &set.spec.selector).await?;
            members.push(Member { set, machines });
        }
        let dependencies =
            MachineDependencies::observe(view, deployment, &spec.template, context.cluster.as_ref()).await?;
        Ok(Observed { members, dependencies })
    }

    fn plan(
        deployment: &MachineDeployment,
        observed: &Observed,
        context: &Context,
    ) -> Plan<MachineDeployment> {
        let Observed { members, dependencies } = observed;
        let mut plan = Plan::new(deployment, context);
        plan.adopt_and_count(members.iter().map(|member| &member.set), expected_sets(deployment, members));
        // Nothing is scaled until the adoptions have succeeded: another MachineDeployment may win an orphan.
        let is_adopting = !plan.steps().is_empty();
        members::join_cluster(&mut plan.object, context.cluster.as_ref());

        let limits = Limits::of(&deployment.spec);
        let rollout = (limits.as_ref().ok())
            .map(|limits| Rollout::new(deployment, members, dependencies, *limits, context.now));
        match (&rollout, &limits) {
            _ if deployment.is_deleting() => delete(&mut plan, members),
            (Some(rollout), _) if !is_adopting => rollout.plan(&mut plan, context),
            (_, Err(blocker)) => hold(&mut plan, blocker),
            _ => {}
        }

        let verdicts = members.iter().map(|member| {
            let mut lines = differences(deployment, &member.set, context.now);
            // A deletion leaves no set current, and is no rollout.
            let is_surplus = rollout.as_ref().is_some_and(|rollout| rollout.is_surplus(member));
            if lines.is_empty() && is_surplus && !deployment.is_deleting() {
                lines.push(format!("* MachineSet {} is no longer the current one", member.set.name()));
            }
            (member.machines.as_slice(), status::up_to_date(&lines))
        });
        let machines = status::label_machines(&mut plan, verdicts);
        status::report(&mut plan, &machines, limits.ok().map(|limits| limits.fewest_available));
        let wanted =
            members.iter().filter_map(|member| member.set.spec.replicas).fold(0, i32::saturating_add);
        let newest = members.iter().map(|member| &member.set).max_by_key(|set| revision(*set));
        let current =
            if deployment.is_deleting() { newest } else { rollout.as_ref().and_then(Rollout::current_set) };
        legacy_status::of_deployment(&mut plan.object, &machines, current, wanted);
        // The older status repeats what the set reports, which follows the last Machine by a moment.
        if current.and_then(legacy_status::ready_of).is_none_or(|ready| ready.status != "True") {
            plan.mark_status_interim();
        }
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

/// How many sets to wait for after a restore, if the MachineDeployment has no stored count.
fn expected_sets(deployment: &MachineDeployment, members: &[Member]) -> usize {
    let sets = RestoredSets {
        count: members.len(),
        has_current_revision: members.iter().any(|member| revision(&member.set) >= revision(deployment)),
        replicas: members.iter().map(Member::size).sum(),
    };
    sets.expected(Limits::of(&deployment.spec).ok().map(|limits| limits.fewest_available))
}

fn delete(plan: &mut Plan<MachineDeployment>, members: &[Member]) {
    if members.is_empty() {
        return plan.release();
    }
    let deletion = plan.object.spec.template.spec.deletion.clone();
    for Member { set, .. } in members {
        if set.is_deleting() {
            // A shorter timeout is how a user ends a stuck drain.
            plan.update(set, |set| set.spec.template.spec.deletion.clone_from(&deletion));
        } else {
            plan.delete(set);
        }
    }
    let sets = replicas::listed("MachineSet", members.iter().map(|member| member.set.name()));
    plan.wait(reasons::MACHINE_SETS_DELETING, format!("The deletion of {sets} has not finished"));
}
