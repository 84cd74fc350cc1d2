//! Finding the holders that a pool's state lacks, as when it was made again from its manifest or comes from an older
//! backup than its claims.

use std::collections::BTreeMap;

use keelwright_api::ipam::IPAddress;
use keelwright_api::openstack::OpenStackFloatingIPPool;
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_object::ApiObject;

use super::{Observed, PoolPlan, ROLE_PREFIX, claims, reference_to, role};
use crate::entities::FloatingIp;
use crate::ownership::parse_mark;
use crate::state::{self, Holders, LAST_UNKNOWN_HOLDER};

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
        take_over(pool, observed, address, plan);
        let created = metadata.creation_timestamp.as_ref().map(|time| time.0);
        if let Some(latest) = created.max(plan.state(&LAST_UNKNOWN_HOLDER)) {
            plan.set_state(&LAST_UNKNOWN_HOLDER, &latest);
        }
    }
    if restore::is_overridden(pool) {
        plan.clear_state(&LAST_UNKNOWN_HOLDER);
    }
}

/// Records a holder's floating IP that a pool with another identity allocated. It would otherwise leak.
fn take_over(pool: &OpenStackFloatingIPPool, observed: &Observed, address: &str, plan: &mut PoolPlan) {
    let Some(ip) = observed.floating_ips.iter().find(|ip| ip.address == address) else { return };
    let is_another_pool_s = parse_mark(ip)
        .is_some_and(|(identity, role)| identity != plan.identity && role.starts_with(ROLE_PREFIX));
    let is_still_given =
        |other: &IPAddress| other.spec.address == address && other.spec.pool_ref != reference_to(pool);
    if !is_another_pool_s
        || observed.addresses.iter().any(is_still_given)
        || pool.spec.pre_allocated_floating_ips.contains(&ip.address)
    {
        return;
    }
    let mut fields = (0..).map(|index| state::resource_id::<FloatingIp>(role(index).name()));
    if let Some(field) = fields.find(|field| plan.state(field).is_none_or(|id| id == ip.id)) {
        plan.set_state(&field, &ip.id);
    }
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
