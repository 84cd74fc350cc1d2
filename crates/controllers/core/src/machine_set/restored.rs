//! A set that a backup caught between being scaled down and deleting its Machines.
//!
//! Its MachineDeployment had seen their replacements available. Those may not be back yet, or may have failed since.

use keelwright_api::cluster::{Machine, MachineDeployment, MachineSet};
use keelwright_api::{labels, naming};
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_engine::state::Field;
use keelwright_engine::{Error, Plan, View};
use keelwright_object::ApiObject;

use super::order::{KeepPriority, is_available};
use crate::machine_deployment::limits::Limits;
use crate::{members, reasons};

/// The set has had too many Machines ever since its restore.
pub(super) const RESTORED_EXCESS: Field<bool> = Field::text("restored-excess");

pub(crate) fn is_affected(set: &MachineSet) -> bool {
    (restore::is_pending(set) || RESTORED_EXCESS.of(set).is_some())
        && set.label(labels::DEPLOYMENT_NAME).is_some()
        && !set.is_deleting()
}

/// The MachineDeployment of a set that [`is_affected`].
pub(crate) struct Deployment {
    pub(crate) object: Option<MachineDeployment>,
    pub(crate) machines: Vec<Machine>,
}

impl Deployment {
    pub(super) async fn observe(set: &MachineSet, view: &View) -> Result<Option<Self>, Error> {
        let label = set.label(labels::DEPLOYMENT_NAME).filter(|_| is_affected(set));
        let Some(label) = label else { return Ok(None) };
        let (namespace, cluster) = (set.namespace(), &set.spec.cluster_name);
        let deployments: Vec<MachineDeployment> = view.in_cluster(namespace, cluster).await?;
        let object = deployments.into_iter().find(|one| naming::label_value(one.name()) == label);
        let mut machines: Vec<Machine> = view.in_cluster(namespace, cluster).await?;
        machines.retain(|machine| machine.label(labels::DEPLOYMENT_NAME) == Some(label));
        Ok(Some(Self { object, machines }))
    }

    fn can_spare(&self, excess: &[&Machine]) -> bool {
        let stays = |machine: &&Machine| {
            !machine.is_deleting() && excess.iter().all(|one| one.name() != machine.name())
        };
        let available = self.machines.iter().filter(stays).filter(|machine| is_available(machine)).count();
        let limits = self.object.as_ref().and_then(|deployment| Limits::of(&deployment.spec).ok());
        limits.is_some_and(|limits| available >= limits.fewest_available)
    }
}

/// Takes the Machines that may be good out of `excess`, until the deployment can spare them.
pub(super) fn keep_needed(
    plan: &mut Plan<MachineSet>,
    set: &MachineSet,
    excess: &mut Vec<&Machine>,
    deployment: Option<&Deployment>,
) {
    plan.clear_state(&RESTORED_EXCESS);
    if restore::is_overridden(set) || deployment.is_none_or(|deployment| deployment.can_spare(excess)) {
        return;
    }
    let may_be_good = |machine: &mut &Machine| match KeepPriority::of(machine, set) {
        KeepPriority::Marked => false,
        priority => priority == KeepPriority::Available || members::is_unknown(machine),
    };
    if let Some(kept) = members::named(excess.extract_if(.., may_be_good)) {
        plan.set_state(&RESTORED_EXCESS, &true);
        let message = format!(
            "It was restored or moved while it scaled down, and keeps {kept} until its MachineDeployment has enough \
             other available Machines. To go on without them, annotate it with {RESTORE_COMPLETE}=true"
        );
        plan.wait(reasons::WAITING_FOR_RESTORE, message);
    }
}
