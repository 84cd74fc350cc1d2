//! When a Machine is added, updated or deleted, and which. One change at a time; a replacement takes two.

use std::cmp::Reverse;

use keelwright_api::annotations::DELETE_MACHINE;
use keelwright_api::condition_types::INFRASTRUCTURE_READY;
use keelwright_api::replicas;
use keelwright_contract::in_place::is_prepared;
use keelwright_engine::Wait;
use keelwright_object::ApiObject;

use super::assessment::{AssessedReplica, Assessment};
use super::{
    ControlPlanePlan, addons, desired_replicas, evidence, in_place, machines, quorum, remediation, removal,
    settings, skew,
};
use crate::reasons;

enum Need {
    Nothing,
    Grow,
    Shrink,
    Update,
    /// Some Machine is being deleted, and nothing else begins until it is gone.
    Depart,
}

pub(super) fn advance(plan: &mut ControlPlanePlan, assessment: &Assessment) -> Result<(), Wait> {
    quorum::require(assessment)?;
    if remediation::advance(plan, assessment) {
        return Ok(());
    }
    let need = need(assessment);
    if !matches!(need, Need::Nothing) {
        evidence::schedule(plan, assessment);
    }
    if !matches!(need, Need::Grow) {
        machines::discard_unfinished(plan, assessment.observed);
    }
    if !matches!(need, Need::Depart) {
        if !assessment.is_initialized()
            && let Some(first) = assessment.replicas.first()
        {
            return start_again(plan, assessment, first);
        }
        if removal::remove_leftover_member(plan, assessment)? {
            return Ok(());
        }
    }
    match need {
        Need::Nothing => {
            remediation::conclude(plan);
            skew::require_supported(assessment).and_then(|()| addons::update(plan, assessment))
        }
        Need::Grow => grow(plan, assessment),
        Need::Shrink => shrink(plan, assessment),
        Need::Update => in_place::advance(plan, assessment),
        Need::Depart => match failed_successor(assessment) {
            Some(successor) => {
                delete(plan, assessment, successor).or_else(|_| removal::advance(plan, assessment))
            }
            None => removal::advance(plan, assessment),
        },
    }
}

fn need(assessment: &Assessment) -> Need {
    let replicas = &assessment.replicas;
    let desired = desired_replicas(assessment.control_plane).max(1);
    if replicas.iter().any(|replica| !replica.is_staying()) {
        // The only Machine holds the only copy of etcd, so its successor must join before it can leave.
        let is_last =
            matches!(&replicas[..], [only] if removal::is_held(only.machine()) && only.is_healthy());
        return if is_last && assessment.is_initialized() { Need::Grow } else { Need::Depart };
    }
    let rolls = skew::require_supported(assessment).is_ok();
    let mut outdated = replicas.iter().filter(|replica| rolls && replica.drift.is_outdated());
    let updating = in_place::under_way(assessment);
    // A change of size goes first, since the update may be stuck. It only must not find a spec half written.
    if updating.is_some_and(|one| {
        replicas.len() == desired || one.drift.is_outdated() || !is_prepared(one.machine())
    }) {
        Need::Update
    } else if replicas.len() > desired || outdated.clone().any(|replica| blocks_rollout(assessment, replica))
    {
        Need::Shrink
    } else if replicas.len() < desired {
        Need::Grow
    } else if replicas.iter().any(|replica| in_place::is_possible(assessment, replica)) {
        Need::Update
    } else if outdated.next().is_none() {
        Need::Nothing
    } else if deletes_first(assessment) {
        Need::Shrink
    } else {
        Need::Grow
    }
}

/// An outdated Machine that does not work would keep every later step waiting for its health.
fn blocks_rollout(assessment: &Assessment, replica: &AssessedReplica) -> bool {
    replica.drift.is_outdated() && (replica.is_joining() || evidence::has_failed(assessment, replica))
}

/// An outdated and broken Machine that keeps the deleted ones from leaving.
fn failed_successor<'a>(assessment: &'a Assessment) -> Option<&'a AssessedReplica<'a>> {
    let (staying, leaving): (Vec<_>, Vec<_>) =
        assessment.replicas.iter().partition(|replica| replica.is_staying());
    let cannot_recover = |replica: &&AssessedReplica| {
        blocks_rollout(assessment, replica)
            || (replica.drift.is_outdated() && evidence::has_stayed_unready(assessment, replica))
    };
    let newest = staying.into_iter().filter(cannot_recover).max_by_key(|replica| replica.age_rank())?;
    leaving.iter().all(|replica| removal::is_stuck(assessment, replica)).then_some(newest)
}

fn deletes_first(assessment: &Assessment) -> bool {
    assessment.control_plane.spec.rollout.max_surge() == 0 && assessment.replicas.len() >= 3
}

/// A first Machine whose host is ready may run a cluster that we merely cannot reach, so only the user
/// deletes that one.
fn start_again(
    plan: &mut ControlPlanePlan,
    assessment: &Assessment,
    first: &AssessedReplica,
) -> Result<(), Wait> {
    let mut message = format!("Machine {} has not been seen to finish kubeadm init", first.name());
    if first.drift.is_outdated() && assessment.is_unfinished_start() {
        if evidence::has_failed_to_start(assessment, first) {
            machines::require_creatable(assessment)?;
            plan.delete(first.machine());
            return Ok(());
        }
        message.push_str(". It was made from an earlier spec; delete it to start again from the present one");
    }
    Err(Wait::new(reasons::WAITING_FOR_KUBEADM_INIT, message))
}

fn grow(plan: &mut ControlPlanePlan, assessment: &Assessment) -> Result<(), Wait> {
    if !assessment.replicas.is_empty() {
        machines::require_creatable(assessment)?;
        assessment.require_complete_machines()?;
        assessment.workload()?;
        assessment.replicas.iter().try_for_each(AssessedReplica::require_health)?;
        // What made the last bootstrap fail would make the next fail too.
        let newest = assessment.replicas.iter().max_by_key(|replica| replica.age_rank());
        if let Some(newest) = newest.filter(|newest| !newest.drift.is_outdated())
            && replicas::is_false(newest.machine(), INFRASTRUCTURE_READY)
        {
            newest.require_ready()?;
        }
        assessment.membership()?;
        settings::publish(plan, assessment)?;
    } else if assessment.has_run() {
        let message = format!(
            "Cluster {} has been running and has no control plane Machine to join. A new one would start an \
             empty cluster, so none is made. If the hosts still run, put their Machines back. Otherwise delete the \
             Cluster and create it again",
            assessment.cluster.name()
        );
        return Err(Wait::new(reasons::CONTROL_PLANE_LOST, message));
    }
    let load = |domain: &&str| {
        let placed = in_domain(assessment, Some(domain));
        (
            placed.clone().filter(|replica| !replica.drift.is_outdated()).count(),
            placed.count(),
            domain.to_string(),
        )
    };
    machines::create(plan, assessment, failure_domains(assessment).min_by_key(load).map(str::to_owned))
}

fn shrink(plan: &mut ControlPlanePlan, assessment: &Assessment) -> Result<(), Wait> {
    let chosen = assessment.replicas.iter().max_by_key(|replica| {
        let machine = replica.machine();
        let is_outdated = replica.drift.is_outdated();
        let is_ready = replica.is_ready();
        let domain = machine.spec.failure_domain.as_deref();
        (
            blocks_rollout(assessment, replica),
            is_outdated && !is_ready,
            machine.annotation(DELETE_MACHINE).is_some(),
            is_outdated,
            replica.is_joining(),
            !replica.is_healthy(),
            // Of those that are not Ready, the newest is the likeliest never to have been.
            (!is_ready).then(|| replica.age_rank()),
            !failure_domains(assessment).any(|offered| Some(offered) == domain),
            in_domain(assessment, domain).count(),
            Reverse(replica.age_rank()),
        )
    });
    chosen.map_or(Ok(()), |chosen| delete(plan, assessment, chosen))
}

fn delete(
    plan: &mut ControlPlanePlan,
    assessment: &Assessment,
    chosen: &AssessedReplica,
) -> Result<(), Wait> {
    assessment.require_complete_machines()?;
    assessment.membership()?;
    evidence::require_dispensable(assessment, chosen)?;
    // A deletion cannot be taken back, so it begins only if it could end, and any successor could follow.
    if assessment.replicas.len() <= desired_replicas(assessment.control_plane) {
        machines::require_creatable(assessment)?;
    }
    removal::safe_change(assessment, chosen)?;
    plan.delete(chosen.machine());
    Ok(())
}

fn failure_domains<'a>(assessment: &Assessment<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    let domains = assessment.cluster.status.iter().flat_map(|status| &status.failure_domains);
    domains.filter(|domain| domain.control_plane == Some(true)).map(|domain| domain.name.as_str())
}

fn in_domain<'a>(
    assessment: &'a Assessment,
    domain: Option<&'a str>,
) -> impl Iterator<Item = &'a AssessedReplica<'a>> + Clone {
    let is_there =
        move |replica: &&AssessedReplica| replica.machine().spec.failure_domain.as_deref() == domain;
    assessment.replicas.iter().filter(|replica| replica.is_staying()).filter(is_there)
}
