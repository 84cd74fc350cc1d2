//! Deleting a Cluster: workers, then the control plane, then the infrastructure, then the generated Secrets.
//!
//! Members are found by the Cluster's name, so one that has lost its owners still goes.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use keelwright_api::annotations::{DELETION_PROTECTION, KCP_CLEANUP_HOOK};
use keelwright_api::cluster::{Cluster, Machine, SECRET_TYPE};
use keelwright_api::meta::Condition;
use keelwright_api::replicas::listed;
use keelwright_contract::owners;
use keelwright_engine::{Context, Wait};
use keelwright_object::ApiObject;

use super::{ClusterPlan, Observed};
use crate::waiting::conclude_deletion;
use crate::{reasons, restore};

/// Returns the `Deleting` condition.
pub(super) fn plan(plan: &mut ClusterPlan, observed: &Observed, context: &Context) -> Condition {
    let outcome = advance(plan, observed, context);
    conclude_deletion(plan, outcome)
}

fn advance(plan: &mut ClusterPlan, observed: &Observed, context: &Context) -> Result<(), Wait> {
    // Admission refuses such a deletion. This holds for one that got past it.
    if plan.object.annotation(DELETION_PROTECTION).is_some() {
        let message =
            format!("It has the annotation {DELETION_PROTECTION}. Remove that to let the deletion begin");
        return Err(Wait { reason: reasons::DELETION_PROTECTED, message });
    }
    let parts = observed.infrastructure.iter().chain(&observed.control_plane);
    restore::await_parts(plan, parts, context)?;
    delete_workers(plan, observed)?;
    delete_control_plane(plan, observed)?;
    if let Some(part) = &observed.infrastructure {
        part.delete(plan, reasons::WAITING_FOR_INFRASTRUCTURE_DELETION)?;
    }
    // Its sets own it, so the garbage collector would keep it.
    delete_all(plan, &observed.binding);
    let cluster = plan.object.clone();
    let generated = observed.remaining_secrets.iter().filter(|secret| is_generated(secret, &cluster));
    match delete_all(plan, generated) {
        Some(left) => {
            Err(Wait::new(reasons::WAITING_FOR_SECRET_DELETION, format!("{left} must be deleted first")))
        }
        None => Ok(()),
    }
}

/// Whether the Secret goes with the Cluster. If that were left to a garbage collector that lags, a Cluster that
/// is made again under the name would take over the old keys.
fn is_generated(secret: &Secret, cluster: &Cluster) -> bool {
    let control_plane = cluster.spec.control_plane_ref.as_ref();
    let is_going = |owner: &OwnerReference| {
        let is = |kind: &str, name: &str| owner.kind == kind && owner.name == name;
        is("Cluster", cluster.name())
            || control_plane.is_some_and(|named| is(&named.kind, &named.name))
            || owner.api_version.starts_with("bootstrap.cluster.x-k8s.io/")
    };
    let owners = owners::all(&secret.metadata);
    secret.type_.as_deref() == Some(SECRET_TYPE) && !owners.is_empty() && owners.iter().all(is_going)
}

/// Deletes from the top: an owner that is still there would replace what was deleted beneath it.
fn delete_workers(plan: &mut ClusterPlan, observed: &Observed) -> Result<(), Wait> {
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
    if left.is_empty() {
        Ok(())
    } else {
        Err(Wait::new(
            reasons::WAITING_FOR_WORKERS_DELETION,
            format!("{} must be deleted first", left.join("; ")),
        ))
    }
}

fn delete_control_plane(plan: &mut ClusterPlan, observed: &Observed) -> Result<(), Wait> {
    let reason = reasons::WAITING_FOR_CONTROL_PLANE_DELETION;
    if let Some(part) = &observed.control_plane {
        part.delete(plan, reason)?;
    }
    for machine in &observed.control_plane_machines {
        // The control plane that set this hook is gone, and no etcd will be left to tidy.
        plan.update(machine, |machine| machine.remove_annotation(KCP_CLEANUP_HOOK));
    }
    delete_all(plan, &observed.control_plane_machines)
        .map_or(Ok(()), |left| Err(Wait::new(reason, format!("{left} must be deleted first"))))
}

/// Returns the objects' kind and names, if there are any.
fn delete_all<'a, T: ApiObject + 'a>(
    plan: &mut ClusterPlan,
    objects: impl IntoIterator<Item = &'a T>,
) -> Option<String> {
    let objects: Vec<_> = objects.into_iter().collect();
    for object in objects.iter() {
        plan.delete(*object);
    }
    Some(listed(&objects.first()?.resource().kind, objects.iter().map(|object| object.name())))
}

fn has_controller_among(object: &impl ApiObject, candidates: &[impl ApiObject]) -> bool {
    candidates.iter().any(|candidate| owners::is_controlled_by(object, candidate))
}
