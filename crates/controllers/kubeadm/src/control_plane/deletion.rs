//! Deleting the whole control plane. etcd's quorum no longer matters, so nothing here needs the cluster.

use k8s_openapi::api::core::v1::Secret;
use keelwright_api::annotations::DELETION_PROTECTION;
use keelwright_api::condition_types::{AVAILABLE, DELETING};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::Condition;
use keelwright_api::replicas::listed;
use keelwright_contract::membership::is_control_plane;
use keelwright_engine::{Context, Wait};
use keelwright_object::ApiObject;

use super::observed::{Observed, is_orphan_of};
use super::{ControlPlanePlan, machines, status};
use crate::reasons;

pub(super) fn plan(
    plan: &mut ControlPlanePlan,
    control_plane: &KubeadmControlPlane,
    observed: &Observed,
    context: &Context,
) {
    let Err(wait) = advance(plan, control_plane, observed, context) else { return plan.release() };
    plan.wait(wait.reason, &wait.message);
    status::count_replicas(plan, observed, 0);
    plan.object.status.get_or_insert_default().conditions.extend([
        Condition::new(DELETING, true, wait.reason).with_message(wait.message),
        Condition::new(AVAILABLE, false, "NotAvailable").with_message("The control plane is being deleted"),
    ]);
}

fn advance(
    plan: &mut ControlPlanePlan,
    control_plane: &KubeadmControlPlane,
    observed: &Observed,
    context: &Context,
) -> Result<(), Wait> {
    if control_plane.has_finalizer("orphan") {
        return Err(Wait::new(
            reasons::WAITING_FOR_GARBAGE_COLLECTOR,
            "The garbage collector has yet to orphan the Machines",
        ));
    }
    // Admission refuses such a deletion. This holds for one that got past it, as that of a CRD does.
    if let Some(cluster) = &context.cluster
        && cluster.annotation(DELETION_PROTECTION).is_some()
    {
        let message = format!(
            "Cluster {} has the annotation {DELETION_PROTECTION}. Remove that to let the deletion begin",
            cluster.name()
        );
        return Err(Wait::new(reasons::DELETION_PROTECTED, message));
    }
    // Workers need the API server to leave in good order.
    let workers = observed.others.iter().filter(|machine| !is_control_plane(*machine));
    let workers: Vec<_> = workers.map(ApiObject::name).collect();
    let cluster_is_deleting = context.cluster.as_ref().is_some_and(ApiObject::is_deleting);
    if cluster_is_deleting && !workers.is_empty() && !observed.replicas.is_empty() {
        let message = format!("Workers go first: {}", listed("Machine", workers));
        return Err(Wait::new(reasons::WAITING_FOR_WORKERS_DELETION, message));
    }

    // Nobody would be left to lift the hook from an orphan.
    for orphan in observed.others.iter().filter(|machine| is_orphan_of(machine, control_plane)) {
        machines::release(plan, orphan);
    }
    for replica in &observed.replicas {
        machines::release(plan, &replica.machine);
        plan.delete(&replica.machine);
    }
    machines::discard_unfinished(plan, observed);

    let unfinished = plan.unfinished();
    let replicas = observed.replicas.iter().map(|replica| replica.machine.name());
    let left: Vec<_> = replicas.chain(unfinished.iter().map(String::as_str)).collect();
    if left.is_empty() {
        return delete_secrets(plan, control_plane, observed);
    }
    Err(Wait::new(reasons::WAITING_FOR_MACHINE_DELETION, format!("Deleting {}", listed("Machine", left))))
}

/// Deletes those that the garbage collector would. If it lagged, a control plane that is made again would take
/// them for its own.
fn delete_secrets(
    plan: &mut ControlPlanePlan,
    control_plane: &KubeadmControlPlane,
    observed: &Observed,
) -> Result<(), Wait> {
    // Machines that were orphaned still run on them.
    if observed.foreign().next().is_some() {
        return Ok(());
    }
    let has_no_other_owner = |secret: &&Secret| matches!(secret.metadata.owner_references.as_deref(), Some([only]) if only.uid == control_plane.uid());
    let secrets = observed.kubeconfig.kubeconfig.iter().chain(observed.key_pairs.0.values());
    let secrets: Vec<&Secret> = secrets.filter(has_no_other_owner).collect();
    if secrets.is_empty() {
        return Ok(());
    }
    for secret in secrets.iter() {
        plan.delete(*secret);
    }
    let names = listed("Secret", secrets.iter().map(|secret| secret.name()));
    Err(Wait::new(reasons::WAITING_FOR_SECRET_DELETION, format!("Deleting {names}")))
}
