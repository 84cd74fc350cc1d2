//! A DevMachine in memory: a host in its DevCluster's simulation.

use crate::reasons;
use keelwright_api::dev::DevMachine;
use keelwright_api::meta::{Condition, MachineAddress, MachineAddressType};
use keelwright_contract::membership::is_control_plane;
use keelwright_downloads::DEFAULT_KUBERNETES_VERSION;
use keelwright_engine::Reason;
use keelwright_engine::{Context, View, Wait, state};
use keelwright_object::ApiObject;
use keelwright_simulator::{Host, Stage};

use super::action::Resident;
use super::record::{self, Fault, Record, SIMULATE};
use super::{Action, World, startup};
use crate::machine::{MachinePlan, Surroundings, status};

/// One for each of [`STAGES`].
pub(crate) const CONDITIONS: [&str; 4] =
    ["VMProvisioned", "NodeProvisioned", "EtcdProvisioned", "APIServerProvisioned"];
const STAGES: [Stage; 4] = [Stage::Vm, Stage::Node, Stage::Etcd, Stage::ApiServer];
const BOOTSTRAP_FAILED: Reason = reasons::FAILED;

pub(crate) struct Observed {
    /// The identity of the cluster's simulation, once that is built.
    site: Option<String>,
    /// This machine in that simulation.
    host: Option<Host>,
    /// Whether any simulation holds this machine, which shows even if the Cluster is gone.
    exists: bool,
}

pub(crate) fn observe(
    world: &World,
    object: &DevMachine,
    surroundings: &Surroundings,
    context: &Context,
    view: &View,
) -> Observed {
    let identity = surroundings.dev_cluster.as_ref().map(state::identity);
    let site = identity.and_then(|identity| world.site_for(&identity, object.key(), view.waker()));
    let host = site.as_ref().and_then(|site| site.cluster.host(&context.identity));
    Observed { site: site.map(|site| site.identity), host, exists: world.has_host(&object.key()) }
}

pub(crate) fn plan(
    plan: &mut MachinePlan,
    surroundings: &Surroundings,
    observed: &Observed,
    context: &Context,
) {
    let object = plan.object.clone();
    if object.is_deleting() {
        return delete(plan, surroundings, observed);
    }
    let mut record =
        match Record::of(&object).map_or_else(|| begin(&object, surroundings, observed, context), Ok) {
            Ok(record) => record,
            Err(wait) => {
                let is_control_plane = surroundings.machine.as_ref().is_some_and(is_control_plane);
                return report(plan, Stage::Created, is_control_plane, Some(wait));
            }
        };
    // While the cluster is being built again nothing advances, and so nothing is written.
    let blocker = advance(plan, &mut record, observed.site.is_some(), context).err();
    record.store(plan);
    let host = record.host(&object);
    if host.stage >= Stage::Vm {
        plan.object.spec.provider_id = Some(host.provider_id.clone());
        status(plan).addresses = vec![
            MachineAddress { type_: MachineAddressType::Hostname, address: host.name.clone() },
            MachineAddress { type_: MachineAddressType::InternalIp, address: host.address().to_string() },
        ];
    }
    let reached = match &blocker {
        _ if !host.is_powered => Stage::Created,
        Some(Wait { reason: BOOTSTRAP_FAILED, .. }) => Stage::Vm,
        _ => host.stage,
    };
    report(plan, reached, host.is_control_plane, blocker);
    if let Some(site) = observed.site.clone().filter(|_| observed.host.as_ref() != Some(&host)) {
        plan.act(
            Action::PutHost { site, resident: Resident::new(host, surroundings.machine.as_ref()) }.into(),
        );
    }
}

fn delete(plan: &mut MachinePlan, surroundings: &Surroundings, observed: &Observed) {
    let will_be_built =
        surroundings.dev_cluster.as_ref().is_some_and(|dev_cluster| !dev_cluster.is_deleting());
    // A build that is under way may still take this machine for alive.
    if observed.site.is_none() && will_be_built && Record::of(&plan.object).is_some() {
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
    surroundings: &Surroundings,
    observed: &Observed,
    context: &Context,
) -> Result<Record, Wait> {
    let machine = surroundings.prerequisites(object, context)?.machine;
    observed.site.as_ref().ok_or_else(not_built)?;
    Ok(Record {
        started: context.now,
        stage: Stage::Created,
        version: surroundings.version(object).unwrap_or(DEFAULT_KUBERNETES_VERSION).to_owned(),
        is_control_plane: is_control_plane(machine),
    })
}

/// Takes the record to the last stage that is due. The error is what keeps it from the next.
fn advance(
    plan: &mut MachinePlan,
    record: &mut Record,
    is_built: bool,
    context: &Context,
) -> Result<(), Wait> {
    let invalid = |message| Wait { reason: reasons::INVALID_SPEC, message };
    let simulated = |reason, what| Wait {
        reason,
        message: format!("The annotation {SIMULATE} keeps the machine {what}"),
    };
    let fault = record::fault(&plan.object).map_err(invalid)?;
    if fault == Some(Fault::PoweredOff) {
        return Err(simulated(reasons::POWERED_OFF, "powered off"));
    }
    let spec = plan.object.spec.backend.in_memory.clone().unwrap_or_default();
    let reached = record.stage;
    let schedule = startup::schedule(&spec, &context.identity, record.is_control_plane).map_err(invalid)?;
    for (stage, delay) in schedule.into_iter().filter(|(stage, _)| *stage > reached) {
        if stage == Stage::Node && fault == Some(Fault::NeverJoins) {
            return Err(simulated(reasons::NEVER_JOINS, "from joining"));
        }
        let due = record.started.saturating_add(delay).unwrap_or(jiff::Timestamp::MAX);
        if context.now < due {
            plan.recheck_at(due);
            let message = format!("The simulated startup takes until {due:.0}");
            return Err(Wait { reason: reasons::WAITING_FOR_STARTUP_TIMEOUT, message });
        }
        if !is_built {
            return Err(not_built());
        }
        record.stage = stage;
    }
    if fault == Some(Fault::FailsAfterJoining) {
        return Err(simulated(BOOTSTRAP_FAILED, "from finishing its bootstrap"));
    }
    Ok(())
}

/// The first part that is not up tells of the blocker, and the later ones of what they need.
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
        status(plan).conditions.set(condition);
    }
}
