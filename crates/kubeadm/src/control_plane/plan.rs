//! The order of a control plane's concerns.

use keelwright_api::control_plane::{ControlPlaneRemediation, KubeadmControlPlane};
use keelwright_api::replicas::{awaits_remediation, listed};
use keelwright_engine::{ApiObject, Context, Plan, Wait, owners};

use super::observed::Observed;
use super::survey::{INITIALIZED, Survey};
use super::{Action, ControlPlanePlan, deletion, desired_replicas, machines, scaling, status};
use crate::{blocker, history, key_pairs, provisioned_endpoint};

/// The note that the key pairs were once complete. From then on none is generated.
const KEY_PAIRS_COMPLETE: &str = "key-pairs-complete";

pub(super) fn plan(
    control_plane: &KubeadmControlPlane,
    observed: &Observed,
    context: &Context,
) -> ControlPlanePlan {
    let mut plan = Plan::new(control_plane, context);
    plan.owns(observed.replicas.iter().map(|replica| &replica.machine), desired_replicas(control_plane));
    let Some(cluster) = context.cluster.as_ref().filter(|_| !control_plane.is_deleting()) else {
        deletion::plan(&mut plan, control_plane, observed, context);
        return plan;
    };

    let survey = Survey::new(control_plane, cluster, observed, context.now);
    if survey.is_initialized() {
        plan.set_note(INITIALIZED, "true");
    }
    observed.replicas.iter().for_each(|replica| machines::update_in_place(&mut plan, &survey, replica));
    if let Err(wait) = advance(&mut plan, &survey, context) {
        plan.wait(wait.reason, wait.message);
    }
    if let Some(template) = observed.template.as_ref().ok().filter(|_| !cluster.is_deleting()) {
        plan.update(template, |template| owners::add(template, cluster));
    }
    if let Some(after) = control_plane.spec.rollout.after.as_ref().filter(|after| after.0 > context.now) {
        plan.recheck_at(after.0);
    }
    status::report(&mut plan, &survey);
    name_what_is_not_honoured(&mut plan, &survey);
    plan
}

fn advance(plan: &mut ControlPlanePlan, survey: &Survey, context: &Context) -> Result<(), Wait> {
    let Survey { control_plane, cluster, observed, .. } = *survey;
    require_sole_charge(survey)?;
    let config = &control_plane.spec.kubeadm_config_spec.cluster_configuration;
    observed.key_pairs.managed(cluster).for_each(|secret| plan.adopt(secret));
    // Not earlier, so that key pairs which the user applies along with the Cluster are here first.
    provisioned_endpoint(cluster)?;

    let in_use = plan.note(KEY_PAIRS_COMPLETE).is_some() || !observed.replicas.is_empty() || survey.has_run();
    if let Some(mint) = observed.key_pairs.mint(cluster, config, control_plane, in_use)? {
        plan.act(Action::Mint(mint));
        return Ok(());
    }
    observed.key_pairs.files(cluster, config)?;
    plan.set_note(KEY_PAIRS_COMPLETE, "true");
    observed.kubeconfig.plan(plan, key_pairs::algorithm(config), context);
    scaling::advance(plan, survey)
}

fn require_sole_charge(survey: &Survey) -> Result<(), Wait> {
    let Survey { control_plane, cluster, observed, .. } = *survey;
    if cluster.is_deleting() {
        return Err(blocker("ClusterDeleting", format!("Cluster {} is being deleted", cluster.name())));
    }
    let reference = cluster.spec.control_plane_ref.as_ref();
    if !reference.is_some_and(|named| {
        named.kind == control_plane.resource().kind && named.name == control_plane.name()
    }) {
        let message = format!("Cluster {} does not name it in spec.controlPlaneRef", cluster.name());
        return Err(blocker("NotReferenced", message));
    }
    let foreign = observed.others.iter().filter(|machine| history::is_control_plane(machine));
    let foreign = Vec::from_iter(foreign.map(ApiObject::name));
    if !foreign.is_empty() {
        let message = format!(
            "Adoption is not supported yet, so nothing is created or deleted while the control plane includes {}",
            listed("Machine", foreign)
        );
        return Err(blocker("AdoptionNotSupported", message));
    }
    Ok(())
}

fn name_what_is_not_honoured(plan: &mut ControlPlanePlan, survey: &Survey) {
    let spec = &survey.control_plane.spec;
    let fields = [
        ("spec.rollout.before", spec.rollout.before.certificates_expiry_days.is_some()),
        ("spec.remediation", spec.remediation != ControlPlaneRemediation::default()),
    ];
    for (field, _) in fields.into_iter().filter(|(_, is_set)| *is_set) {
        plan.wait("NotSupported", format!("{field} is not supported yet and has no effect; remove it"));
    }
    if desired_replicas(survey.control_plane) == 0 {
        plan.wait("NotSupported", "spec.replicas must be at least 1, so one Machine is kept");
    }
    for replica in
        survey.replicas.iter().filter(|replica| replica.is_staying() && awaits_remediation(replica.machine()))
    {
        let message =
            format!("Remediation is not supported yet; delete Machine {} to replace it", replica.name());
        plan.wait("NotSupported", message);
    }
}
