//! MachineSet: keeps a number of like Machines in being.

pub(crate) mod blueprint;
pub(crate) mod budget;
pub(crate) mod drafts;
pub(crate) mod members;
pub(crate) mod order;
mod preflight;
pub(crate) mod propagate;
pub(crate) mod rehearsal;
pub(crate) mod remediation;
#[cfg(test)]
mod tests;

use std::convert::Infallible;

use crate::reasons;
use keelwright_api::cluster::{Machine, MachineDeployment, MachineSet};
use keelwright_api::replicas::{self, Replicas};
use keelwright_api::{annotations, labels, selector};
use keelwright_contract::owners;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, Wait};
use keelwright_object::{ApiObject, Kind, Object};

use self::blueprint::{Blueprint, part_refs};
use self::drafts::Draft;
use self::order::{Worth, deletion_order};
use self::propagate::Heritage;
use self::remediation::Remediation;
use crate::waiting::hold;

pub(crate) struct MachineSetController;

#[derive(Default)]
pub(crate) struct Observed {
    pub(crate) machines: Vec<Machine>,
    /// The Machines' bootstrap configs and infrastructure machines.
    pub(crate) parts: Vec<Object>,
    pub(crate) drafts: Vec<Draft>,
    pub(crate) blueprint: Blueprint,
}

impl Controller for MachineSetController {
    type Object = MachineSet;
    type Observed = Observed;
    type Action = Infallible;

    const FINALIZER: Option<&'static str> = Some(MachineSet::FINALIZER);

    async fn observe(&self, set: &MachineSet, context: &Context, view: &View) -> Result<Observed, Error> {
        let machines: Vec<Machine> =
            members::observe(view, set, &set.spec.cluster_name, &set.spec.selector).await?;
        let mut parts = Vec::new();
        for machine in &machines {
            for reference in part_refs(&machine.spec) {
                parts.extend(blueprint::find(view, set.namespace(), reference).await?);
            }
        }
        let drafts = drafts::observe(view, set, &machines).await?;
        let blueprint = Blueprint::observe(view, set, &set.spec.template, context.cluster.as_ref()).await?;
        Ok(Observed { machines, parts, drafts, blueprint })
    }

    fn plan(set: &MachineSet, observed: &Observed, context: &Context) -> Plan<MachineSet> {
        let mut plan = Plan::new(set, context);
        let wanted = if set.is_deleting() { Ok(0) } else { wanted_replicas(set.spec.replicas) };
        plan.owns(&observed.machines, *wanted.as_ref().unwrap_or(&0));
        if is_standalone(set) {
            members::join_cluster(&mut plan.object, context.cluster.as_ref());
        }
        let blockers = match wanted {
            Ok(wanted) => regulate(&mut plan, wanted, observed, context),
            Err(blocker) => vec![blocker],
        };
        blockers.iter().for_each(|blocker| hold(&mut plan, blocker));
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

/// Admission fills in `spec.replicas`. Guessing at it here could delete Machines.
pub(crate) fn wanted_replicas(replicas: Option<i32>) -> Result<usize, Wait> {
    let blocker =
        || Wait { reason: reasons::INVALID_SPEC, message: "spec.replicas must be set to 0 or more".into() };
    replicas.and_then(|replicas| usize::try_from(replicas).ok()).ok_or_else(blocker)
}

/// Whether no MachineDeployment manages the set. The label still tells when a restore has dropped the owner.
pub fn is_standalone(set: &MachineSet) -> bool {
    owners::name_of::<MachineDeployment>(set).is_none() && set.label(labels::DEPLOYMENT_NAME).is_none()
}

/// Plans the steps, and returns what keeps missing Machines from being made. Creation comes last, because
/// it is the step that providers refuse, and a failed step ends the pass.
fn regulate(plan: &mut Plan<MachineSet>, wanted: usize, observed: &Observed, context: &Context) -> Vec<Wait> {
    let Observed { machines, parts, drafts, blueprint } = observed;
    let (set, cluster) = (&plan.object.clone(), context.cluster.as_ref());
    if !plan.steps().is_empty() {
        // Adopt first, count second: an orphan may yet go to another set.
        return Vec::new();
    }
    let mut blockers = blueprint.blockers(set, &set.spec.template, cluster);
    shrink(plan, set, machines, wanted);
    if !set.is_deleting() {
        remediate(plan, set, machines, &blockers, context);
        blueprint.give_to_cluster(plan, cluster);
    }

    // A Machine holds its place until it is gone, so that the infrastructure never has to fit more.
    let mut room = wanted.saturating_sub(machines.len());
    let is_short = room > 0;
    if set.annotation(annotations::DISABLE_MACHINE_CREATE) == Some("true") {
        let message = format!("The annotation {} forbids new Machines", annotations::DISABLE_MACHINE_CREATE);
        (room, blockers) = (0, vec![Wait { reason: reasons::CREATION_DISABLED, message }]);
    }
    let kept = drafts::discard_beyond(plan, drafts, room);
    let heritage = Heritage::of(set, context.now);
    heritage.propagate(plan, machines, parts);
    if room > 0 && blockers.is_empty() {
        blockers.extend(drafts::create(plan, &kept, room, blueprint, &heritage).err());
    }
    if let Some(leaving) = members::named(machines.iter().filter(|machine| machine.is_deleting())) {
        plan.wait(reasons::MACHINES_DELETING, format!("The deletion of {leaving} has not finished"));
    }
    if is_short { blockers } else { Vec::new() }
}

fn shrink(plan: &mut Plan<MachineSet>, set: &MachineSet, machines: &[Machine], wanted: usize) {
    let mut excess = deletion_order(set, machines);
    excess.truncate(excess.len().saturating_sub(wanted));
    let must_choose = wanted > 0 && excess.iter().any(|machine| Worth::of(machine, set) != Worth::Marked);
    if !must_choose || all_known(plan, machines) {
        excess.into_iter().for_each(|machine| plan.delete(machine));
    }
}

/// Whether the Machines can be ranked for deletion. If not, the plan waits for that.
pub(crate) fn all_known<'a>(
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
    let blockers = Vec::from_iter(blockers.into_iter().map(|blocker| blocker.message));
    let group = Replicas::of(machines);
    let status = set.status.get_or_insert_default();
    status.selector = Some(selector::to_query(&set.spec.selector)).filter(|query| !query.is_empty());
    status.replicas = Some(group.count());
    status.ready_replicas = Some(group.ready());
    status.available_replicas = Some(group.available());
    status.up_to_date_replicas = Some(group.up_to_date());
    status.versions = group.versions();
    status.conditions.extend([
        group.all_ready("MachinesReady"),
        group.all_up_to_date("MachinesUpToDate"),
        group.scaling_up(desired, &blockers),
        group.scaling_down(desired),
        group.remediating(),
        group.deleting(is_deleting),
    ]);
    if [group.count(), group.available()] != [desired; 2] {
        plan.interim();
    }
}
