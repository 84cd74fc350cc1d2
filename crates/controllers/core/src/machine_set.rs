//! MachineSet: keeps a number of identical Machines running.

pub(crate) mod budget;
mod creation;
pub(crate) mod dependencies;

pub(crate) mod order;
mod preflight;
pub(crate) mod preview;
pub(crate) mod propagate;
pub(crate) mod remediation;
pub(crate) mod restored;
#[cfg(test)]
mod tests;
pub(crate) mod transfer;

use std::convert::Infallible;

use keelwright_api::cluster::{Machine, MachineDeployment, MachineSet};
use keelwright_api::condition_types::{MACHINES_READY, MACHINES_UP_TO_DATE};
use keelwright_api::replicas::{self, Replicas};
use keelwright_api::{annotations, labels, selector};
use keelwright_contract::owners;
use keelwright_engine::machine_parts::{self, UnfinishedMachine};
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, Wait};
use keelwright_object::{ApiObject, Kind, Object};

use self::dependencies::{MachineDependencies, part_refs};
use self::order::{KeepPriority, deletion_order};
use self::propagate::PropagatedMetadata;
use self::remediation::Remediation;
use self::transfer::Transfers;
use crate::waiting::hold;
use crate::{legacy_status, members, reasons};

pub(crate) struct MachineSetController;

#[derive(Default)]
pub(crate) struct Observed {
    pub(crate) machines: Vec<Machine>,
    /// The Machines' bootstrap configs and infrastructure machines.
    pub(crate) parts: Vec<Object>,
    pub(crate) unfinished: Vec<UnfinishedMachine>,
    pub(crate) dependencies: MachineDependencies,
    pub(crate) transfers: Transfers,
    pub(crate) deployment: Option<restored::Deployment>,
}

impl Controller for MachineSetController {
    type Object = MachineSet;
    type Observed = Observed;
    type Action = Infallible;

    const FINALIZER: Option<&'static str> = Some(MachineSet::FINALIZER);
    const TOPOLOGY_FINALIZER: Option<&'static str> = Some(MachineSet::TOPOLOGY_FINALIZER);
    const STATE: &'static [&'static dyn Declared] =
        &[&budget::ROUNDS, &machine_parts::TEMPLATES_IN_USE, &transfer::MOVED, &restored::RESTORED_EXCESS];

    async fn observe(&self, set: &MachineSet, context: &Context, view: &View) -> Result<Observed, Error> {
        let machines: Vec<Machine> =
            members::observe(view, set, &set.spec.cluster_name, &set.spec.selector).await?;
        let mut parts = Vec::new();
        for machine in &machines {
            for reference in part_refs(&machine.spec) {
                parts.extend(dependencies::find(view, set.namespace(), reference).await?);
            }
        }
        let unfinished = creation::part_source(set).observe(view, set, &machines).await?;
        let dependencies =
            MachineDependencies::observe(view, set, &set.spec.template, context.cluster.as_ref()).await?;
        let transfers = Transfers::observe(set, view).await?;
        let deployment = restored::Deployment::observe(set, view).await?;
        Ok(Observed { machines, parts, unfinished, dependencies, transfers, deployment })
    }

    fn plan(set: &MachineSet, observed: &Observed, context: &Context) -> Plan<MachineSet> {
        let mut plan = Plan::new(set, context);
        let wanted = if set.is_deleting() { Ok(0) } else { members::wanted_replicas(set.spec.replicas) };
        observed.machines.iter().for_each(|machine| plan.adopt(machine));
        let in_transit = observed.transfers.track(&mut plan);
        plan.count_children(observed.machines.iter().chain(in_transit), *wanted.as_ref().unwrap_or(&0));
        if is_standalone(set) {
            members::join_cluster(&mut plan.object, context.cluster.as_ref());
        }
        let blockers = match wanted {
            Ok(wanted) => regulate(&mut plan, wanted, observed, context),
            Err(blocker) => vec![blocker],
        };
        for blocker in blockers.iter() {
            hold(&mut plan, blocker);
        }
        if set.is_deleting() && observed.machines.is_empty() && plan.unfinished().is_empty() {
            plan.release();
        }
        report(&mut plan, &observed.machines, blockers);
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

/// Whether no MachineDeployment manages the set. The label still tells when a restore has dropped the owner.
pub fn is_standalone(set: &MachineSet) -> bool {
    owners::name_of::<MachineDeployment>(set).is_none() && set.label(labels::DEPLOYMENT_NAME).is_none()
}

/// Plans the steps, and returns what keeps missing Machines from being made. Creation comes last, because
/// it is the step that providers refuse, and a failed step ends the reconcile.
fn regulate(plan: &mut Plan<MachineSet>, wanted: usize, observed: &Observed, context: &Context) -> Vec<Wait> {
    let Observed { machines, parts, unfinished, dependencies, transfers, .. } = observed;
    let set = &plan.object.clone();
    let cluster = context.cluster.as_ref();
    let uncounted = machines.iter().filter(|machine| transfer::is_unacknowledged(set, machine)).count();
    let wanted = wanted + uncounted;
    let mut excess = deletion_order(set, machines);
    excess.truncate(excess.len().saturating_sub(wanted));
    restored::keep_needed(plan, set, &mut excess, observed.deployment.as_ref());
    if !plan.steps().is_empty() {
        // Nothing is scaled until the adoptions have succeeded: another set may win an orphan.
        return Vec::new();
    }
    let mut blockers = dependencies.blockers(set, &set.spec.template, cluster);
    shrink(plan, machines, excess, wanted, transfers, context);
    if !set.is_deleting() {
        remediate(plan, set, machines, &blockers, context);
        dependencies.add_cluster_as_owner(plan, cluster);
    }

    // A Machine holds its place until it is gone, so that the infrastructure never has to fit more.
    let mut room = wanted.saturating_sub(machines.len() + transfer::awaited(set, machines));
    let is_short = room > 0;
    if set.annotation(annotations::DISABLE_MACHINE_CREATE) == Some("true") {
        let message = format!("The annotation {} forbids new Machines", annotations::DISABLE_MACHINE_CREATE);
        room = 0;
        blockers = vec![Wait { reason: reasons::CREATION_DISABLED, message }];
    }
    let kept = creation::discard_beyond(plan, unfinished, room);
    transfer::confirm(plan, machines);
    let propagated = PropagatedMetadata::of(set, context.now);
    propagated.propagate(plan, machines, parts);
    if room > 0 && blockers.is_empty() {
        blockers.extend(creation::create(plan, &kept, room, dependencies, &propagated).err());
    }
    if let Some(leaving) = members::named(machines.iter().filter(|machine| machine.is_deleting())) {
        plan.wait(reasons::MACHINES_DELETING, format!("The deletion of {leaving} has not finished"));
    }
    if is_short { blockers } else { Vec::new() }
}

fn shrink(
    plan: &mut Plan<MachineSet>,
    machines: &[Machine],
    excess: Vec<&Machine>,
    wanted: usize,
    transfers: &Transfers,
    context: &Context,
) {
    let set = &plan.object.clone();
    // Without its status, a Machine could be deleted that is fit to be moved.
    let must_choose = (wanted > 0 || transfers.successor.is_some())
        && excess.iter().any(|machine| KeepPriority::of(machine, set) != KeepPriority::Marked);
    if !must_choose || can_rank_or_wait(plan, machines) {
        for machine in excess {
            if !transfers.try_move(plan, machine, context.now) {
                plan.delete(machine);
            }
        }
    }
}

/// Whether the Machines can be ranked for deletion. If not, the plan waits for that.
pub(crate) fn can_rank_or_wait<'a>(
    plan: &mut Plan<impl Kind>,
    machines: impl IntoIterator<Item = &'a Machine>,
) -> bool {
    let unknown = members::named(machines.into_iter().filter(|machine| members::is_unknown(machine)));
    if let Some(unknown) = &unknown {
        plan.wait(
            reasons::STATUS_UNKNOWN,
            format!(
                "No Machine is chosen for deletion without the infrastructure machine and a current \
                 status of {unknown}"
            ),
        );
    }
    unknown.is_none()
}

fn remediate(
    plan: &mut Plan<MachineSet>,
    set: &MachineSet,
    machines: &[Machine],
    blockers: &[Wait],
    context: &Context,
) {
    if is_standalone(set) {
        let revision = remediation::fingerprint(&set.spec.template).to_string();
        let machines = machines.iter().collect();
        Remediation { machines, max_in_flight: usize::MAX, blockers, revision }.plan(plan, context.now);
    } else if owners::controller(set).is_none()
        && let Some(marked) =
            members::named(machines.iter().filter(|machine| replicas::awaits_remediation(machine)))
    {
        let label = labels::DEPLOYMENT_NAME;
        let message = format!(
            "Remediation of {marked} is left to the MachineDeployment in the label {label}. If that is \
             gone for good, remove the label"
        );
        plan.wait(reasons::DEPLOYMENT_MISSING, message);
    }
}

fn report(plan: &mut Plan<MachineSet>, machines: &[Machine], blockers: Vec<Wait>) {
    let set = &mut plan.object;
    let is_deleting = set.is_deleting();
    let desired = if is_deleting { 0 } else { set.spec.replicas.unwrap_or(0) };
    legacy_status::of_set(set, machines, desired, blockers.first());
    let blockers: Vec<_> = blockers.into_iter().map(|blocker| blocker.message).collect();
    let group = Replicas::of(machines);
    let status = set.status.get_or_insert_default();
    status.selector = Some(selector::to_query(&set.spec.selector)).filter(|query| !query.is_empty());
    status.replicas = Some(group.count());
    status.ready_replicas = Some(group.ready());
    status.available_replicas = Some(group.available());
    status.up_to_date_replicas = Some(group.up_to_date());
    status.versions = group.versions();
    status.conditions.extend([
        group.all_ready(MACHINES_READY),
        group.all_up_to_date(MACHINES_UP_TO_DATE),
        group.scaling_up(desired, &blockers),
        group.scaling_down(desired),
        group.remediating(),
        group.deleting(is_deleting),
    ]);
    if group.count() != desired || group.available() != desired {
        plan.mark_status_interim();
    }
}
