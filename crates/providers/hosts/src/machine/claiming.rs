//! Taking a Host from the inventory, and giving it back.

use jiff::{SignedDuration, Timestamp};
use keelwright_api::hosts::Host;
use keelwright_api::meta::ContractRef;
use keelwright_engine::restore::was_restored;
use keelwright_engine::state::Field;
use keelwright_object::{ApiObject, Resource};

use super::planner::{MachinePlan, Planner, Stop, waits};
use crate::claim::Claim;
use crate::reasons;

pub(super) const RELEASED_AT: Field<Timestamp> = Field::seconds("released-at");
/// After this, a deletion goes on without the Host, which is cleaned whenever it can be.
const CLEANING_PATIENCE: SignedDuration = SignedDuration::from_mins(3);

/// The reference is stored before the claim, so a crash cannot leave a claim that nothing leads to.
pub(super) fn claim<T>(plan: &mut MachinePlan, planner: Planner, host: &Host) -> Result<T, Stop> {
    let (cluster, ..) = planner.related()?;
    let Resource { group, kind, .. } = host.resource();
    plan.object.spec.host_ref =
        Some(ContractRef { api_group: group.into(), kind: kind.into(), name: host.name().into() });
    plan.update(host, |host| {
        Claim::place(host, planner.object.name(), &planner.context.identity, cluster.name())
    });
    waits(reasons::WAITING_FOR_HOST, format!("Host {} is being claimed", host.name()))
}

pub(super) fn release(plan: &mut MachinePlan, planner: Planner) {
    let Planner { object, observed, context } = planner;
    let held = observed
        .host
        .as_ref()
        .filter(|host| Claim::of(*host).is_some_and(|claim| claim.identity == context.identity));
    // After a restore, the Host may be yet to come.
    let is_missing = object.spec.host_ref.is_some() && observed.host.is_none() && was_restored(object);
    if held.is_none() && !is_missing {
        return plan.release();
    }
    let since = plan.state(&RELEASED_AT).unwrap_or(context.now);
    let end = since.saturating_add(CLEANING_PATIENCE).unwrap_or(since);
    if context.now >= end {
        if let Some(host) = held {
            plan.update(host, Claim::set_aside);
        }
        return plan.release();
    }
    plan.set_state(&RELEASED_AT, &since);
    plan.recheck_at(end);
    if let Some(host) = held {
        plan.update(host, Claim::release);
    }
    let state = if held.is_some() {
        "is being cleaned, and is set aside if that takes over 3 minutes"
    } else {
        "may be yet to be restored"
    };
    plan.wait(reasons::CLEANING_HOST, format!("Host {} {state}", planner.host_name()));
}
