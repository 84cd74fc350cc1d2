//! Updating Machines where they stand, one at a time and with no spare.

use keelwright_contract::in_place;
use keelwright_engine::Wait;

use super::assessment::{AssessedReplica, Assessment};
use super::drift::Drift;
use super::{ControlPlanePlan, intent, machines, settings, skew};
use crate::reasons;

/// Whether the Machine is outdated, and only in what its provider can change.
pub(super) fn is_possible(assessment: &Assessment, replica: &AssessedReplica) -> bool {
    let machine = replica.machine();
    matches!(&replica.drift, Drift::Known(fields) if in_place::covers(&machine.spec.infrastructure_ref, fields))
        && in_place::can_reach(machine, &assessment.control_plane.spec.version)
        && skew::require_supported(assessment).is_ok()
}

/// The Machine whose update has begun and can go on.
pub(super) fn under_way<'a>(assessment: &'a Assessment) -> Option<&'a AssessedReplica<'a>> {
    let can_go_on = |replica| is_possible(assessment, replica) || !replica.drift.is_outdated();
    assessment.replicas.iter().find(|replica| in_place::is_updating(replica.machine()) && can_go_on(replica))
}

pub(super) fn advance(plan: &mut ControlPlanePlan, assessment: &Assessment) -> Result<(), Wait> {
    assessment.require_complete_machines()?;
    let Some(replica) = under_way(assessment) else { return choose(plan, assessment) };
    if !in_place::is_prepared(replica.machine()) {
        return begin(plan, assessment, replica);
    }
    // The spec has changed again, perhaps to correct what made the update fail.
    if replica.drift.is_outdated() {
        plan.update(replica.machine(), in_place::prepare);
    }
    Err(Wait::new(
        reasons::WAITING_FOR_UPDATE,
        format!("Machine {} is being updated in place", replica.name()),
    ))
}

/// An update takes an API server and an etcd member away for a while, so all the others must be well.
fn choose(plan: &mut ControlPlanePlan, assessment: &Assessment) -> Result<(), Wait> {
    let candidates = assessment.replicas.iter().filter(|replica| is_possible(assessment, replica));
    let Some(chosen) = candidates.min_by_key(|replica| (replica.is_ready(), replica.age_rank())) else {
        return Ok(());
    };
    machines::require_creatable(assessment)?;
    assessment.membership()?;
    assessment.staying_beside(chosen).try_for_each(AssessedReplica::require_ready)?;
    plan.update(chosen.machine(), in_place::prepare);
    Ok(())
}

/// The Machine comes last, since its annotation lets the update run.
fn begin(
    plan: &mut ControlPlanePlan,
    assessment: &Assessment,
    replica: &AssessedReplica,
) -> Result<(), Wait> {
    let spec = &assessment.control_plane.spec;
    let (version, _) = machines::require_creatable(assessment)?;
    settings::publish(plan, assessment)?;
    if let Some(config) = &replica.replica.parts.config {
        plan.update(config, |config| {
            let wanted = &spec.kubeadm_config_spec;
            config.spec.cluster_configuration =
                settings::for_version(&wanted.cluster_configuration, &version);
            intent::record(config, wanted);
        });
    }
    plan.update(replica.machine(), |machine| in_place::begin(machine, &spec.version));
    Ok(())
}
