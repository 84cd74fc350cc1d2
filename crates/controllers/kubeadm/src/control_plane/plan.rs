//! The planner of a control plane: adoption, key pairs, the kubeconfig, scaling and status, in that order.

use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_contract::owners;
use keelwright_engine::{Context, Plan, Wait, machine_parts};
use keelwright_object::ApiObject;

use super::assessment::Assessment;
use super::observed::Observed;
use super::state::{HAS_GROWN, INITIALIZED, KEY_PAIRS_COMPLETE};
use super::{
    Action, ControlPlanePlan, adoption, deletion, desired_replicas, etcd_polling, expiry, machines, scaling,
    status,
};
use crate::{key_pairs, provisioned_endpoint, reasons};

pub(super) fn plan(
    control_plane: &KubeadmControlPlane,
    observed: &Observed,
    context: &Context,
) -> ControlPlanePlan {
    let mut plan = Plan::new(control_plane, context);
    let own = observed.replicas.iter().map(|replica| &replica.machine);
    let (Some(cluster), false) = (&context.cluster, control_plane.is_deleting()) else {
        plan.adopt_and_count(own, desired_replicas(control_plane));
        machine_parts::forget_unused_templates(&mut plan);
        deletion::plan(&mut plan, control_plane, observed, context);
        return plan;
    };

    let assessment = Assessment::new(control_plane, cluster, observed, context.now);
    if assessment.is_initialized() {
        plan.set_state(&INITIALIZED, &true);
    } else if assessment.has_grown() {
        plan.set_state(&HAS_GROWN, &true);
    }
    let adoptable = require_reference(&assessment)
        .and_then(|()| adoption::check(control_plane, cluster, observed, assessment.has_run()));
    if adoptable.is_ok() {
        adoption::take_key_pairs(&mut plan, cluster, observed);
    }
    plan.adopt_and_count(own.chain(adoptable.iter().flatten().copied()), desired_replicas(control_plane));
    machine_parts::forget_unused_templates(&mut plan);
    for replica in &observed.replicas {
        machines::propagate_to(&mut plan, &assessment, replica);
    }
    if let Err(wait) = adoptable.and_then(|_| advance(&mut plan, &assessment, context)) {
        plan.wait(wait.reason, wait.message);
    }
    if !cluster.is_deleting()
        && let Ok(template) = &observed.template
    {
        plan.update(template, |template| owners::add(template, cluster));
    }
    if let Some(after) = control_plane.spec.rollout.after.as_ref().filter(|after| after.0 > context.now) {
        plan.recheck_at(after.0);
    }
    status::report(&mut plan, &assessment.for_status());
    expiry::watch(&mut plan, &assessment);
    etcd_polling::schedule(&mut plan, &assessment);
    if desired_replicas(control_plane) == 0 {
        plan.wait(reasons::NOT_SUPPORTED, "spec.replicas must be at least 1, so one Machine is kept");
    }
    plan
}

fn advance(plan: &mut ControlPlanePlan, assessment: &Assessment, context: &Context) -> Result<(), Wait> {
    let Assessment { control_plane, cluster, observed, .. } = *assessment;
    let config = &control_plane.spec.kubeadm_config_spec.cluster_configuration;
    // Not earlier, so that key pairs which the user applies along with the Cluster are here first.
    provisioned_endpoint(cluster)?;

    let in_use =
        plan.state(&KEY_PAIRS_COMPLETE).is_some() || !observed.replicas.is_empty() || assessment.has_run();
    if let Some(generation) = observed.key_pairs.generate_missing(cluster, config, control_plane, in_use)? {
        key_pairs::begin_generation(plan, context)?;
        plan.act(Action::GenerateKeyPairs(generation));
        return Ok(());
    }
    observed.key_pairs.files(cluster, config)?;
    plan.set_state(&KEY_PAIRS_COMPLETE, &true);
    observed.kubeconfig.plan(plan, key_pairs::algorithm(config), context);
    // Machines that this reconcile adopts are not in the assessment yet.
    if observed.foreign().next().is_some() {
        return Ok(());
    }
    scaling::advance(plan, assessment)
}

fn require_reference(assessment: &Assessment) -> Result<(), Wait> {
    let Assessment { control_plane, cluster, .. } = *assessment;
    if cluster.is_deleting() {
        return Err(Wait::new(
            reasons::CLUSTER_DELETING,
            format!("Cluster {} is being deleted", cluster.name()),
        ));
    }
    let reference = cluster.spec.control_plane_ref.as_ref();
    if !reference.is_some_and(|named| {
        named.kind == control_plane.resource().kind && named.name == control_plane.name()
    }) {
        let message = format!("Cluster {} does not name it in spec.controlPlaneRef", cluster.name());
        return Err(Wait::new(reasons::NOT_REFERENCED, message));
    }
    Ok(())
}
