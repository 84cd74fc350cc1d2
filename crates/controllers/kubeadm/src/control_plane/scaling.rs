//! When a Machine is added or deleted, and which. One change at a time; a rollout alternates the two.

use std::cmp::Reverse;

use crate::reasons;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use keelwright_api::annotations::DELETE_MACHINE;
use keelwright_api::replicas;
use keelwright_engine::Wait;
use keelwright_object::ApiObject;

use super::survey::{Assessed, INFRASTRUCTURE_READY, Survey};
use super::{
    ControlPlanePlan, addons, departure, desired_replicas, evidence, machines, quorum, remediation, settings,
    skew,
};
use crate::blocker;

enum Need {
    Nothing,
    Grow,
    Shrink,
    /// Some Machine is being deleted, and nothing else begins until it is gone.
    Depart,
}

pub(super) fn advance(plan: &mut ControlPlanePlan, survey: &Survey) -> Result<(), Wait> {
    quorum::require(survey)?;
    if remediation::advance(plan, survey) {
        return Ok(());
    }
    let need = need(survey);
    if !matches!(need, Need::Nothing) {
        evidence::schedule(plan, survey);
    }
    if !matches!(need, Need::Grow) {
        machines::discard_unfinished(plan, survey.observed);
    }
    if !matches!(need, Need::Depart) {
        if let Some(first) = survey.replicas.first().filter(|_| !survey.is_initialized()) {
            return start_again(plan, survey, first);
        }
        if departure::remove_leftover_member(plan, survey)? {
            return Ok(());
        }
    }
    match need {
        Need::Nothing => {
            remediation::conclude(plan);
            skew::require_supported(survey).and_then(|()| addons::update(plan, survey))
        }
        Need::Grow => grow(plan, survey),
        Need::Shrink => shrink(plan, survey),
        Need::Depart => match failed_successor(survey) {
            Some(successor) => delete(plan, survey, successor).or_else(|_| departure::advance(plan, survey)),
            None => departure::advance(plan, survey),
        },
    }
}

fn need(survey: &Survey) -> Need {
    let (replicas, desired) = (&survey.replicas, desired_replicas(survey.control_plane).max(1));
    if replicas.iter().any(|replica| !replica.is_staying()) {
        // The only Machine holds the only copy of etcd, so its successor must join before it can leave.
        let is_last =
            matches!(&replicas[..], [only] if departure::is_held(only.machine()) && only.is_healthy());
        return if is_last && survey.is_initialized() { Need::Grow } else { Need::Depart };
    }
    let rolls = skew::require_supported(survey).is_ok();
    let mut outdated = replicas.iter().filter(|replica| rolls && replica.drift.is_outdated());
    if replicas.len() > desired || outdated.clone().any(|replica| blocks_rollout(survey, replica)) {
        Need::Shrink
    } else if replicas.len() < desired {
        Need::Grow
    } else if outdated.next().is_none() {
        Need::Nothing
    } else if deletes_first(survey) {
        Need::Shrink
    } else {
        Need::Grow
    }
}

/// An outdated Machine that does not work would keep every later step waiting for its health.
fn blocks_rollout(survey: &Survey, replica: &Assessed) -> bool {
    replica.drift.is_outdated() && (replica.is_joining() || evidence::has_failed(survey, replica))
}

/// An outdated Machine that the deleted ones wait for in vain.
fn failed_successor<'a>(survey: &'a Survey) -> Option<&'a Assessed<'a>> {
    let (staying, leaving): (Vec<_>, Vec<_>) =
        survey.replicas.iter().partition(|replica| replica.is_staying());
    let is_hopeless = |replica: &&Assessed| {
        blocks_rollout(survey, replica)
            || (replica.drift.is_outdated() && evidence::has_stayed_unready(survey, replica))
    };
    let newest = staying.into_iter().filter(is_hopeless).max_by_key(|replica| replica.seniority())?;
    leaving.iter().all(|replica| departure::is_stuck(survey, replica)).then_some(newest)
}

fn deletes_first(survey: &Survey) -> bool {
    let strategy = survey.control_plane.spec.rollout.strategy.as_ref();
    let has_no_surge = match strategy.and_then(|strategy| strategy.rolling_update.max_surge.as_ref()) {
        Some(IntOrString::Int(surge)) => *surge == 0,
        Some(IntOrString::String(surge)) => surge == "0",
        None => false,
    };
    has_no_surge && survey.replicas.len() >= 3
}

/// A first Machine whose host is ready may run a cluster that we merely cannot reach, so only the user deletes that one.
fn start_again(plan: &mut ControlPlanePlan, survey: &Survey, first: &Assessed) -> Result<(), Wait> {
    let mut message = format!("Machine {} has not been seen to finish kubeadm init", first.name());
    if first.drift.is_outdated() && survey.is_unfinished_start() {
        if evidence::has_failed_to_start(survey, first) {
            machines::require_creatable(survey)?;
            plan.delete(first.machine());
            return Ok(());
        }
        message.push_str(". It was made from an earlier spec; delete it to start again from the present one");
    }
    Err(blocker(reasons::WAITING_FOR_KUBEADM_INIT, message))
}

fn grow(plan: &mut ControlPlanePlan, survey: &Survey) -> Result<(), Wait> {
    if !survey.replicas.is_empty() {
        machines::require_creatable(survey)?;
        survey.require_complete_machines()?;
        survey.workload()?;
        survey.replicas.iter().try_for_each(Assessed::require_health)?;
        // What made the last bootstrap fail would make the next fail too.
        let newest = survey.replicas.iter().max_by_key(|replica| replica.seniority());
        if let Some(newest) = newest.filter(|newest| !newest.drift.is_outdated())
            && replicas::is_false(newest.machine(), INFRASTRUCTURE_READY)
        {
            newest.require_ready()?;
        }
        survey.membership()?;
        settings::publish(plan, survey)?;
    } else if survey.has_run() {
        let message = format!(
            "Cluster {} has been running and has no control plane Machine to join. A new one would start an \
             empty cluster, so none is made. If the hosts still run, put their Machines back. Otherwise delete the \
             Cluster and create it again",
            survey.cluster.name()
        );
        return Err(blocker(reasons::CONTROL_PLANE_LOST, message));
    }
    let load = |domain: &&str| {
        let placed = in_domain(survey, Some(domain));
        (
            placed.clone().filter(|replica| !replica.drift.is_outdated()).count(),
            placed.count(),
            domain.to_string(),
        )
    };
    machines::create(plan, survey, failure_domains(survey).min_by_key(load).map(str::to_owned))
}

fn shrink(plan: &mut ControlPlanePlan, survey: &Survey) -> Result<(), Wait> {
    let chosen = survey.replicas.iter().max_by_key(|replica| {
        let (machine, is_outdated, is_ready) =
            (replica.machine(), replica.drift.is_outdated(), replica.is_ready());
        let domain = machine.spec.failure_domain.as_deref();
        (
            blocks_rollout(survey, replica),
            is_outdated && !is_ready,
            machine.annotation(DELETE_MACHINE).is_some(),
            is_outdated,
            replica.is_joining(),
            !replica.is_healthy(),
            // Of those that are not Ready, the newest is the likeliest never to have been.
            (!is_ready).then(|| replica.seniority()),
            !failure_domains(survey).any(|offered| Some(offered) == domain),
            in_domain(survey, domain).count(),
            Reverse(replica.seniority()),
        )
    });
    chosen.map_or(Ok(()), |chosen| delete(plan, survey, chosen))
}

fn delete(plan: &mut ControlPlanePlan, survey: &Survey, chosen: &Assessed) -> Result<(), Wait> {
    survey.require_complete_machines()?;
    survey.membership()?;
    evidence::require_dispensable(survey, chosen)?;
    // A deletion cannot be taken back, so it begins only if it could end, and any successor could follow.
    if survey.replicas.len() <= desired_replicas(survey.control_plane) {
        machines::require_creatable(survey)?;
    }
    departure::safe_change(survey, chosen)?;
    plan.delete(chosen.machine());
    Ok(())
}

fn failure_domains<'a>(survey: &Survey<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    let domains = survey.cluster.status.iter().flat_map(|status| &status.failure_domains);
    domains.filter(|domain| domain.control_plane == Some(true)).map(|domain| domain.name.as_str())
}

fn in_domain<'a>(
    survey: &'a Survey,
    domain: Option<&'a str>,
) -> impl Iterator<Item = &'a Assessed<'a>> + Clone {
    let is_there = move |replica: &&Assessed| replica.machine().spec.failure_domain.as_deref() == domain;
    survey.replicas.iter().filter(|replica| replica.is_staying()).filter(is_there)
}
