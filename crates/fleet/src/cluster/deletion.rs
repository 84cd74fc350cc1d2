//! Deleting a Cluster: workers, then the control plane, then the infrastructure.
//!
//! Members are found by the Cluster's name, so one that has lost its owners still goes.

use keelwright_api::annotations::{DELETION_PROTECTION, KCP_CLEANUP_HOOK};
use keelwright_api::cluster::Machine;
use keelwright_api::meta::Condition;
use keelwright_api::replicas::listed;
use keelwright_engine::{ApiObject, Wait, owners};

use super::{ClusterPlan, Observed};
use crate::waiting::{because, conclude_deletion};

/// Returns the `Deleting` condition.
pub(super) fn plan(plan: &mut ClusterPlan, observed: &Observed) -> Condition {
    let outcome = advance(plan, observed);
    conclude_deletion(plan, outcome)
}

fn advance(plan: &mut ClusterPlan, observed: &Observed) -> Result<(), Wait> {
    // Admission refuses such a deletion. This holds for one that got past it.
    if plan.object.annotation(DELETION_PROTECTION).is_some() {
        let message =
            format!("It has the annotation {DELETION_PROTECTION}. Remove that to let the deletion begin");
        return Err(Wait { reason: "DeletionProtected", message });
    }
    delete_workers(plan, observed).map_err(because("WaitingForWorkersDeletion"))?;
    delete_control_plane(plan, observed).map_err(because("WaitingForControlPlaneDeletion"))?;
    let infrastructure = observed.infrastructure.as_ref().map_or(Ok(()), |part| part.delete(plan));
    infrastructure.map_err(because("WaitingForInfrastructureDeletion"))
}

/// Deletes from the top: an owner that is still there would replace what was deleted beneath it.
fn delete_workers(plan: &mut ClusterPlan, observed: &Observed) -> Result<(), String> {
    let Observed { deployments, pools, sets, worker_machines, .. } = observed;
    let is_loose =
        |machine: &&Machine| !has_controller_among(*machine, sets) && !has_controller_among(*machine, pools);
    let groups = [
        delete_all(plan, deployments),
        delete_all(plan, pools),
        delete_all(plan, sets.iter().filter(|set| !has_controller_among(*set, deployments))),
        delete_all(plan, worker_machines.iter().filter(is_loose)),
    ];
    let left: Vec<String> = groups.into_iter().flatten().collect();
    if left.is_empty() { Ok(()) } else { Err(format!("{} must be deleted first", left.join("; "))) }
}

fn delete_control_plane(plan: &mut ClusterPlan, observed: &Observed) -> Result<(), String> {
    observed.control_plane.as_ref().map_or(Ok(()), |part| part.delete(plan))?;
    for machine in &observed.control_plane_machines {
        // The control plane that set this hook is gone, and no etcd will be left to tidy.
        plan.update(machine, |machine| machine.remove_annotation(KCP_CLEANUP_HOOK));
    }
    delete_all(plan, &observed.control_plane_machines)
        .map_or(Ok(()), |left| Err(format!("{left} must be deleted first")))
}

/// Returns the objects' kind and names, if there are any.
fn delete_all<'a, T: ApiObject + 'a>(
    plan: &mut ClusterPlan,
    objects: impl IntoIterator<Item = &'a T>,
) -> Option<String> {
    let objects = Vec::from_iter(objects);
    objects.iter().for_each(|object| plan.delete(*object));
    Some(listed(&objects.first()?.resource().kind, objects.iter().map(|object| object.name())))
}

fn has_controller_among(object: &impl ApiObject, candidates: &[impl ApiObject]) -> bool {
    candidates.iter().any(|candidate| owners::is_controlled_by(object, candidate))
}
