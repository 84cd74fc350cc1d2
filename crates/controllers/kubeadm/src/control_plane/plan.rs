//! The order of a control plane's concerns.

use crate::reasons;
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_contract::owners;
use keelwright_engine::{Context, Plan, Wait};
use keelwright_object::ApiObject;

use super::observed::Observed;
use super::survey::{HAS_GROWN, INITIALIZED, Survey};
use super::{
    Action, ControlPlanePlan, adoption, checkup, deletion, desired_replicas, expiry, machines, scaling,
    status,
};
use crate::{blocker, key_pairs, provisioned_endpoint};

/// The note that the key pairs were once complete. From then on none is generated.
const KEY_PAIRS_COMPLETE: &str = "key-pairs-complete";

pub(super) fn plan(
    control_plane: &KubeadmControlPlane,
    observed: &Observed,
    context: &Context,
) -> ControlPlanePlan {
    let mut plan = Plan::new(control_plane, context);
    let own = observed.replicas.iter().map(|replica| &replica.machine);
    let Some(cluster) = context.cluster.as_ref().filter(|_| !control_plane.is_deleting()) else {
        plan.owns(own, desired_replicas(control_plane));
        deletion::plan(&mut plan, control_plane, observed, context);
        return plan;
    };

    let survey = Survey::new(control_plane, cluster, observed, context.now);
    if survey.is_initialized() {
        plan.set_note(INITIALIZED, "true");
    } else if survey.has_grown() {
        plan.set_note(HAS_GROWN, "true");
    }
    let adoptable = require_reference(&survey).and_then(|()| adoption::check(&survey));
    if adoptable.is_ok() {
        adoption::take_key_pairs(&mut plan, &survey);
    }
    plan.owns(own.chain(adoptable.iter().flatten().copied()), desired_replicas(control_plane));
    observed.replicas.iter().for_each(|replica| machines::update_in_place(&mut plan, &survey, replica));
    if let Err(wait) = adoptable.and_then(|_| advance(&mut plan, &survey, context)) {
        plan.wait(wait.reason, wait.message);
    }
    if let Some(template) = observed.template.as_ref().ok().filter(|_| !cluster.is_deleting()) {
        plan.update(template, |template| owners::add(template, cluster));
    }
    if let Some(after) = control_plane.spec.rollout.after.as_ref().filter(|after| after.0 > context.now) {
        plan.recheck_at(after.0);
    }
    status::report(&mut plan, &survey.for_status());
    expiry::watch(&mut plan, &survey);
    checkup::schedule(&mut plan, &survey);
    if desired_replicas(control_plane) == 0 {
        plan.wait(reasons::NOT_SUPPORTED, "spec.replicas must be at least 1, so one Machine is kept");
    }
    plan
}

fn advance(plan: &mut ControlPlanePlan, survey: &Survey, context: &Context) -> Result<(), Wait> {
    let Survey { control_plane, cluster, observed, .. } = *survey;
    let config = &control_plane.spec.kubeadm_config_spec.cluster_configuration;
    // Not earlier, so that key pairs which the user applies along with the Cluster are here first.
    provisioned_endpoint(cluster)?;

    let in_use = plan.note(KEY_PAIRS_COMPLETE).is_some() || !observed.replicas.is_empty() || survey.has_run();
    if let Some(mint) = observed.key_pairs.mint(cluster, config, control_plane, in_use)? {
        key_pairs::begin_minting(plan, context)?;
        plan.act(Action::Mint(mint));
        return Ok(());
    }
    observed.key_pairs.files(cluster, config)?;
    plan.set_note(KEY_PAIRS_COMPLETE, "true");
    observed.kubeconfig.plan(plan, key_pairs::algorithm(config), context);
    // Machines that this pass adopts are not in the survey yet.
    if observed.foreign().next().is_some() {
        return Ok(());
    }
    scaling::advance(plan, survey)
}

fn require_reference(survey: &Survey) -> Result<(), Wait> {
    let Survey { control_plane, cluster, .. } = *survey;
    if cluster.is_deleting() {
        return Err(blocker(
            reasons::CLUSTER_DELETING,
            format!("Cluster {} is being deleted", cluster.name()),
        ));
    }
    let reference = cluster.spec.control_plane_ref.as_ref();
    if !reference.is_some_and(|named| {
        named.kind == control_plane.resource().kind && named.name == control_plane.name()
    }) {
        let message = format!("Cluster {} does not name it in spec.controlPlaneRef", cluster.name());
        return Err(blocker(reasons::NOT_REFERENCED, message));
    }
    Ok(())
}
