//! Finding the holders that a pool's state lacks, as when it was made again from its manifest or comes from an older
//! backup than its claims.

use std::collections::BTreeMap;

use keelwright_api::ipam::IPAddress;
use keelwright_api::openstack::OpenStackFloatingIPPool;
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_object::ApiObject;

use super::{Observed, PoolPlan, ROLE_PREFIX, claims, reference_to, role};
use crate::client::Record;
use crate::entities::FloatingIp;
use crate::ownership::parse_mark;
use crate::state::{self, Holders, LAST_UNKNOWN_HOLDER, PREDECESSORS};

/// Adds the holders that an IPAddress or a claim's own annotation shows.
pub(super) fn find_holders(
    pool: &OpenStackFloatingIPPool,
    observed: &Observed,
    ip_addresses: &BTreeMap<&str, &IPAddress>,
    holders: &mut Holders,
    plan: &mut PoolPlan,
) {
    let fulfilled = ip_addresses
        .iter()
        .map(|(name, ip_address)| (*name, &*ip_address.spec.address, &ip_address.metadata));
    let unfulfilled = observed.claims.iter().map(|claim| &claim.object).filter(|claim| {
        !ip_addresses.contains_key(claim.name())
            && !holders.contains_key(claim.name())
            && !claims::is_released(claim)
    });
    let annotated =
        unfulfilled.filter_map(|claim| Some((claim.name(), claims::address(claim)?, &claim.metadata)));
    for (name, address, metadata) in fulfilled.chain(annotated).collect::<Vec<_>>() {
        if holders.values().any(|held| held == address) {
            continue;
        }
        holders.insert(name.into(), address.into());
        let ip = observed.floating_ips.iter().find(|ip| ip.address == address);
        if let Some(predecessor) = ip.and_then(|ip| take_over(pool, observed, ip, plan)) {
            let mut predecessors = plan.state(&PREDECESSORS).unwrap_or_default();
            predecessors.insert(predecessor.to_owned());
            plan.set_state(&PREDECESSORS, &predecessors);
        }
        let created = metadata.creation_timestamp.as_ref().map(|time| time.0);
        if let Some(latest) = created.max(plan.state(&LAST_UNKNOWN_HOLDER)) {
            plan.set_state(&LAST_UNKNOWN_HOLDER, &latest);
        }
    }
    if restore::is_overridden(pool) {
        plan.clear_state(&LAST_UNKNOWN_HOLDER);
    }
}

/// Takes over the floating IPs that an earlier pool kept for later claims. Call it only once all holders are here.
pub(super) fn inherit_unclaimed(pool: &OpenStackFloatingIPPool, observed: &Observed, plan: &mut PoolPlan) {
    // The other pools have been read only if the stored object has predecessors.
    let Some(mut predecessors) = PREDECESSORS.of(pool) else { return };
    predecessors.retain(|identity| !observed.pool_identities.contains(identity));
    let is_inherited = |ip: &&Record<FloatingIp>| {
        parse_mark(ip).is_some_and(|(identity, _)| predecessors.contains(identity))
    };
    for ip in observed.floating_ips.iter().filter(is_inherited) {
        take_over(pool, observed, ip, plan);
    }
    plan.clear_state(&PREDECESSORS);
}

/// Records a floating IP that a pool with another identity allocated, and returns that. It would otherwise leak.
fn take_over<'a>(
    pool: &OpenStackFloatingIPPool,
    observed: &Observed,
    ip: &'a Record<FloatingIp>,
    plan: &mut PoolPlan,
) -> Option<&'a str> {
    let (identity, role_name) = parse_mark(ip)?;
    let is_still_given =
        |other: &IPAddress| other.spec.address == ip.address && other.spec.pool_ref != reference_to(pool);
    if identity == plan.identity
        || !role_name.starts_with(ROLE_PREFIX)
        || observed.addresses.iter().any(is_still_given)
        || pool.spec.pre_allocated_floating_ips.contains(&ip.address)
    {
        return None;
    }
    let mut fields = (0..).map(|index| state::resource_id::<FloatingIp>(role(index).name()));
    let field = fields.find(|field| plan.state(field).is_none_or(|id| id == ip.id))?;
    plan.set_state(&field, &ip.id);
    Some(identity)
}

/// The message to wait with while unknown holders keep appearing: an address that looks free may belong to the next.
pub(super) fn wait_for_holders(plan: &mut PoolPlan) -> Option<String> {
    let end = restore::deadline(plan.state(&LAST_UNKNOWN_HOLDER)?, plan.now)?;
    plan.recheck_at(end);
    Some(format!(
        "Pool {} has found holders that it did not know of, and waits for more until {end}. If all are here, \
         annotate it with {RESTORE_COMPLETE}=true",
        plan.object.name()
    ))
}
