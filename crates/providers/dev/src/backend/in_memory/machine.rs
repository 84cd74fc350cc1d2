//! A DevMachine in memory: a host in its DevCluster's simulation.

use keelwright_api::dev::DevMachine;
use keelwright_api::meta::{Condition, MachineAddress, MachineAddressType};
use keelwright_contract::membership::is_control_plane;
use keelwright_downloads::DEFAULT_KUBERNETES_VERSION;
use keelwright_engine::state::identity;
use keelwright_engine::{Context, View, Wait};
use keelwright_object::ApiObject;
use keelwright_simulator::{Host, Stage};

use super::action::HostToRun;
use super::state::{Fault, MachineState, SIMULATE, fault};
use super::{Action, World, startup};
use crate::backend::{MachinePlan, machine_status};
use crate::reasons;
use crate::related::RelatedObjects;

/// One for each of [`STAGES`].
pub(crate) const CONDITIONS: [&str; 4] =
    ["VMProvisioned", "NodeProvisioned", "EtcdProvisioned", "APIServerProvisioned"];
const STAGES: [Stage; 4] = [Stage::Vm, Stage::Node, Stage::Etcd, Stage::ApiServer];

pub(crate) struct Observed {
    /// The identity of the cluster's simulation, once that is built.
    simulation: Option<String>,
    /// This machine in that simulation.
    host: Option<Host>,
    /// Whether any simulation holds this machine, which shows even if the Cluster is gone.
    exists: bool,
}

pub(crate) fn observe(
    world: &World,
    object: &DevMachine,
    related: &RelatedObjects,
    context: &Context,
    view: &View,
) -> Observed {
    let cluster = related.dev_cluster.as_ref().map(identity);
    let simulation = cluster.and_then(|identity| world.simulation_for(&identity, object.key(), view.waker()));
    let host = simulation.as_ref().and_then(|simulation| simulation.cluster.host(&context.identity));
    Observed {
        simulation: simulation.map(|simulation| simulation.identity),
        host,
        exists: world.has_host(&object.key()),
    }
}

pub(crate) fn plan(plan: &mut MachinePlan, related: &RelatedObjects, observed: &Observed, context: &Context) {
    let object = plan.object.clone();
    if object.is_deleting() {
        return delete(plan, related, observed);
    }
    let mut state =
        match MachineState::of(&object).map_or_else(|| begin(&object, related, observed, context), Ok) {
            Ok(state) => state,
            Err(wait) => {
                let is_control_plane = related.machine.as_ref().is_some_and(is_control_plane);
                return report(plan, Stage::Created, is_control_plane, Some(wait));
            }
        };
    // While the cluster is being built again nothing advances, and so nothing is written.
    let blocker = advance(plan, &mut state, observed.simulation.is_some(), context).err();
    state.store(plan);
    let host = state.host(&object);
    if host.stage >= Stage::Vm {
        plan.object.spec.provider_id = Some(host.provider_id.clone());
        machine_status(plan).addresses = vec![
            MachineAddress { type_: MachineAddressType::Hostname, address: host.name.clone() },
            MachineAddress { type_: MachineAddressType::InternalIp, address: host.address().to_string() },
        ];
    }
    let reached = match &blocker {
        _ if !host.is_powered => Stage::Created,
        Some(Wait { reason: reasons::FAILED, .. }) => Stage::Vm,
        _ => host.stage,
    };
    report(plan, reached, host.is_control_plane, blocker);
    if let Some(simulation) = observed.simulation.clone()
        && observed.host.as_ref() != Some(&host)
    {
        plan.act(
            Action::PutHost { simulation, to_run: HostToRun::new(host, related.machine.as_ref()) }.into(),
        );
    }
}

fn delete(plan: &mut MachinePlan, related: &RelatedObjects, observed: &Observed) {
    let will_be_built = related.dev_cluster.as_ref().is_some_and(|dev_cluster| !dev_cluster.is_deleting());
    // A build that is under way may still include this machine.
    if observed.simulation.is_none() && will_be_built && MachineState::of(&plan.object).is_some() {
        let Wait { reason, message } = not_built();
        return plan.wait(reason, message);
    }
    if observed.exists {
        plan.act(Action::RemoveHost(plan.object.key()).into());
    }
    plan.release();
}

fn not_built() -> Wait {
    let message = "Waiting for the DevCluster to build the simulated cluster".into();
    Wait { reason: reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE_READY, message }
}

fn begin(
    object: &DevMachine,
    related: &RelatedObjects,
    observed: &Observed,
    context: &Context,
) -> Result<MachineState, Wait> {
    let machine = related.prerequisites(object, context)?.machine;
    observed.simulation.as_ref().ok_or_else(not_built)?;
    Ok(MachineState {
        started: context.now,
        stage: Stage::Created,
        version: related.version(object).unwrap_or(DEFAULT_KUBERNETES_VERSION).to_owned(),
        is_control_plane: is_control_plane(machine),
    })
}

/// Advances to the last stage that is due. The error is what keeps it from the next.
fn advance(
    plan: &mut MachinePlan,
    state: &mut MachineState,
    is_built: bool,
    context: &Context,
) -> Result<(), Wait> {
    let simulated = |reason, what| Wait {
        reason,
        message: format!("The annotation {SIMULATE} keeps the machine {what}"),
    };
    let fault = fault(&plan.object)?;
    if fault == Some(Fault::PoweredOff) {
        return Err(simulated(reasons::POWERED_OFF, "powered off"));
    }
    let spec = plan.object.spec.backend.in_memory.clone().unwrap_or_default();
    let reached = state.stage;
    let schedule = startup::schedule(&spec, &context.identity, state.is_control_plane)
        .map_err(|error| Wait::new(reasons::INVALID_SPEC, error))?;
    for (stage, delay) in schedule.into_iter().filter(|(stage, _)| *stage > reached) {
        if stage == Stage::Node && fault == Some(Fault::NeverJoins) {
            return Err(simulated(reasons::NEVER_JOINS, "from joining"));
        }
        let due = state.started.saturating_add(delay).unwrap_or(jiff::Timestamp::MAX);
        if context.now < due {
            plan.recheck_at(due);
            let message = format!("The simulated startup takes until {due:.0}");
            return Err(Wait { reason: reasons::WAITING_FOR_STARTUP_TIMEOUT, message });
        }
        if !is_built {
            return Err(not_built());
        }
        state.stage = stage;
    }
    if fault == Some(Fault::FailsAfterJoining) {
        return Err(simulated(reasons::FAILED, "from finishing its bootstrap"));
    }
    Ok(())
}

/// The condition of the first stage that is not reached names the blocker. Later ones name the stage that they need.
fn report(plan: &mut MachinePlan, reached: Stage, is_control_plane: bool, mut blocker: Option<Wait>) {
    if let Some(Wait { reason, message }) = &blocker {
        plan.wait(*reason, message);
    }
    let later = match reached {
        Stage::Created => "WaitingForVMProvisioned",
        Stage::Vm => "WaitingForNodeProvisioned",
        _ => "WaitingForStartupTimeout",
    };
    let parts =
        STAGES.into_iter().zip(CONDITIONS).filter(|(stage, _)| is_control_plane || *stage <= Stage::Node);
    for (stage, type_) in parts {
        let condition = if stage <= reached {
            Condition::new(type_, true, "Provisioned")
        } else if let Some(Wait { reason, message }) = blocker.take() {
            Condition::new(type_, false, reason).with_message(message)
        } else {
            Condition::new(type_, false, later)
        };
        machine_status(plan).conditions.set(condition);
    }
}
