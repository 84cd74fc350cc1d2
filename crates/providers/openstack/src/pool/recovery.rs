//! Finding the holders that a pool's notes lack, as when it was made again from its manifest or comes from an older
//! backup than its claims.

use std::collections::BTreeMap;

use jiff::Timestamp;
use keelwright_api::ipam::IPAddress;
use keelwright_api::openstack::OpenStackFloatingIPPool;
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_object::ApiObject;

use super::plan::{Holders, ROLE_PREFIX, role};
use super::{Observed, PoolPlan, claims, reference_to};
use crate::entities::FloatingIp;
use crate::ownership::{note_of, parse_mark};

/// The second in which the latest holder arrived that the pool did not know of.
const LAST_ARRIVAL: &str = "last-arrival";

/// Adds the holders that an IPAddress or a claim's own annotation shows.
pub(super) fn find_holders(
    pool: &OpenStackFloatingIPPool,
    seen: &Observed,
    answers: &BTreeMap<&str, &IPAddress>,
    holders: &mut Holders,
    plan: &mut PoolPlan,
) {
    let answered = answers.iter().map(|(name, answer)| (*name, &*answer.spec.address, &answer.metadata));
    let unanswered = seen.claims.iter().map(|claim| &claim.object).filter(|claim| {
        !answers.contains_key(claim.name())
            && !holders.contains_key(claim.name())
            && !claims::is_released(claim)
    });
    let annotated =
        unanswered.filter_map(|claim| Some((claim.name(), claims::address(claim)?, &claim.metadata)));
    for (name, address, metadata) in answered.chain(annotated).collect::<Vec<_>>() {
        if holders.values().any(|held| held == address) {
            continue;
        }
        holders.insert(name.into(), address.into());
        take_over(pool, seen, address, plan);
        if let Some(arrival) = metadata.creation_timestamp.as_ref().map(|time| time.0).max(last_arrival(plan))
        {
            plan.set_note(LAST_ARRIVAL, arrival.as_second().to_string());
        }
    }
    if restore::is_overridden(pool) {
        plan.remove_note(LAST_ARRIVAL);
    }
}

/// The pool's predecessor had another identity. What it allocated for a holder would otherwise never be deleted.
fn take_over(pool: &OpenStackFloatingIPPool, seen: &Observed, address: &str, plan: &mut PoolPlan) {
    let Some(ip) = seen.floating_ips.iter().find(|ip| ip.address == address) else { return };
    let is_another_pool_s = parse_mark(ip)
        .is_some_and(|(identity, role)| identity != plan.identity && role.starts_with(ROLE_PREFIX));
    let is_still_given =
        |other: &IPAddress| other.spec.address == address && other.spec.pool_ref != reference_to(pool);
    if !is_another_pool_s
        || seen.addresses.iter().any(is_still_given)
        || pool.spec.pre_allocated_floating_ips.contains(&ip.address)
    {
        return;
    }
    let mut notes = (0..).map(|slot| note_of::<FloatingIp>(role(slot).name()));
    if let Some(note) = notes.find(|note| plan.note(note).is_none_or(|id| id == ip.id)) {
        plan.set_note(&note, &ip.id);
    }
}

fn last_arrival(plan: &PoolPlan) -> Option<Timestamp> {
    Timestamp::from_second(plan.note(LAST_ARRIVAL)?.parse().ok()?).ok()
}

/// While holders turn up that the pool did not know of, any address that looks free may be the next one's.
pub(super) fn awaits_holders(plan: &mut PoolPlan) -> Option<String> {
    let end = last_arrival(plan)?.checked_add(restore::TIMEOUT).ok().filter(|end| plan.now < *end)?;
    plan.recheck_at(end);
    Some(format!(
        "Pool {} has found holders that it did not know of, and waits for more until {end}. If all are here, \
         annotate it with {RESTORE_COMPLETE}=true",
        plan.object.name()
    ))
}
