//! Which claim gets which floating IP, and when floating IPs are allocated and deleted.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_api::condition_types::READY;
use keelwright_api::ipam::{IPAddress, IPAddressClaim};
use keelwright_api::openstack::{NamedResource, OpenStackFloatingIPPool, ReclaimPolicy};
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_object::ApiObject;
use serde_json::json;

use super::{Claim, Observed, PoolPlan, claims, recovery, reference_to, role};
use crate::client::Record;
use crate::entities::FloatingIp;
use crate::ownership::{Owned, ResourceRole};
use crate::reasons;
use crate::state::{self, Holders};

/// The state must fit into an object's annotations, whatever the claims are called.
const MOST_HOLDERS: usize = 500;

/// A floating IP that the pool may give to a claim.
struct Candidate<'a> {
    ip: &'a Record<FloatingIp>,
    /// `None` for a pre-allocated one, which is never deleted.
    role: Option<ResourceRole>,
}

pub(super) fn plan(pool: &OpenStackFloatingIPPool, observed: &Observed, plan: &mut PoolPlan) {
    if let Some(wait) = &observed.takeover {
        return plan.wait(wait.reason, &wait.message);
    }
    let mut holders = plan.state(&state::HOLDERS).unwrap_or_default();
    let reference = reference_to(pool);
    let ip_addresses = observed.addresses.iter().filter(|address| address.spec.pool_ref == reference);
    let ip_addresses: BTreeMap<&str, &IPAddress> =
        ip_addresses.map(|address| (&*address.spec.claim_ref.name, address)).collect();
    let owned = Owned::among(observed.floating_ips.iter().cloned(), &plan.identity)
        .with_recorded(pool, &observed.floating_ips)
        .without_copies(pool);
    plan.record(&owned);
    recovery::find_holders(pool, observed, &ip_addresses, &mut holders, plan);
    let mut pending = reconcile_claims(pool, observed, &ip_addresses, &mut holders, plan);
    let restore_wait = recovery::wait_for_holders(plan);
    let inherits = state::PREDECESSORS.of(pool).is_some();
    if inherits && (restore_wait.is_none() || pool.is_deleting()) {
        recovery::inherit_unclaimed(pool, observed, plan);
        // The next reconcile finds them among the pool's own, before anything is allocated or released.
        return plan.set_state(&state::HOLDERS, &holders);
    }
    if let Some(message) = &restore_wait {
        for claim in pending.drain(..) {
            claims::refuse(claim, claims::POOL_NOT_READY, message, plan);
            plan.wait(reasons::HOLDERS_ARRIVING, message);
        }
    }

    let mut unheld = candidates(pool, observed, &owned, plan);
    let mut failed = pool.spec.pre_allocated_floating_ips.clone();
    failed.retain(|address| observed.floating_ips.iter().all(|ip| ip.address != *address));
    let given = observed.addresses.iter().filter(|address| address.spec.pool_ref.kind == reference.kind);
    let taken: BTreeSet<_> =
        holders.values().chain(given.map(|address| &address.spec.address)).cloned().collect();
    unheld.retain(|candidate| !taken.contains(&candidate.ip.address));
    // An address that is attached to a port is in use, whatever the state says.
    let (mut free, attached): (Vec<_>, Vec<_>) =
        unheld.into_iter().partition(|candidate| candidate.ip.port_id.is_none());

    let served = free.len().min(pending.len()).min(MOST_HOLDERS.saturating_sub(holders.len()));
    for (claim, candidate) in pending.iter().zip(free.drain(..served)) {
        holders.insert(claim.name().into(), candidate.ip.address.clone());
        claims::fulfil(claim, &candidate.ip.address, None, plan);
    }
    plan.set_state(&state::HOLDERS, &holders);
    allocate(pool, observed, &pending[served..], holders.len(), &owned, plan);

    // A claim that has only just been seen may want what is free.
    let has_new_claim = observed.claims.iter().any(|Claim { object, is_paused }| {
        !is_paused && !object.has_finalizer(claims::FINALIZER) && !object.is_deleting()
    });
    let reclaims =
        pool.spec.reclaim_policy == ReclaimPolicy::Delete && !has_new_claim && restore_wait.is_none();
    if pool.is_deleting() || reclaims {
        let mut is_empty = true;
        for Candidate { ip, role } in free.iter().chain(&attached) {
            let Some(role) = role else { continue };
            is_empty = false;
            match &ip.port_id {
                None => drop(plan.remove_role(&owned, role)),
                Some(port) => plan.blocked(
                    reasons::FLOATING_IP_IN_USE,
                    format!(
                        "No claim holds {}, but it is on the port {port}; detach it to have it deleted",
                        ip.address
                    ),
                ),
            }
        }
        if pool.is_deleting() {
            finish_deletion(observed, &holders, is_empty, plan);
        }
    }

    let ready = plan.condition(READY, observed.network.is_ok() && !pool.is_deleting());
    let status = plan.object.status.get_or_insert_default();
    status.conditions.set(ready);
    status.claimed_ips = Some(holders.into_values().collect::<BTreeSet<_>>().into_iter().collect());
    status.available_ips = Some(free.iter().map(|candidate| candidate.ip.address.clone()).collect());
    status.failed_ips = failed;
    let network = observed.network.as_ref().ok();
    status.floating_ip_network = network.map(|network| NamedResource {
        id: network.id.clone(),
        name: network.name.clone(),
        tags: Vec::new(),
    });
}

/// Reconciles the claims that have an address or release one. Returns those that are ready to get one.
fn reconcile_claims<'a>(
    pool: &OpenStackFloatingIPPool,
    observed: &'a Observed,
    ip_addresses: &BTreeMap<&str, &IPAddress>,
    holders: &mut Holders,
    plan: &mut PoolPlan,
) -> Vec<&'a IPAddressClaim> {
    let mut pending = Vec::new();
    for claim in observed.claims.iter().filter(|claim| !claim.is_paused).map(|claim| &claim.object) {
        let name = claim.name();
        let ip_address = ip_addresses.get(name).copied();
        let is_name_taken =
            ip_address.is_none() && observed.addresses.iter().any(|other| other.name() == name);
        match (holders.get(name), ip_address) {
            (_, Some(ip_address)) if claims::is_released(claim) => {
                claims::delete_ip_address(ip_address, plan)
            }
            _ if claims::is_released(claim) => {
                holders.remove(name);
                claims::remove_finalizer(claim, plan);
            }
            (None, Some(ip_address)) => {
                let message = format!(
                    "Its IPAddress says {}, which another claim holds; make it anew",
                    ip_address.spec.address
                );
                claims::refuse(claim, claims::ALLOCATION_FAILED, &message, plan);
            }
            _ if is_name_taken => {
                claims::refuse(
                    claim,
                    claims::ALLOCATION_FAILED,
                    "Another pool's IPAddress has the claim's name",
                    plan,
                );
            }
            (Some(address), _) => {
                claims::add_finalizer(claim, plan);
                claims::fulfil(claim, address, ip_address, plan);
            }
            (None, None) if pool.is_deleting() => {
                claims::remove_finalizer(claim, plan);
                claims::refuse(claim, claims::POOL_NOT_READY, "Its pool is being deleted", plan);
            }
            (None, None) if claim.is_deleting() => {}
            (None, None) if claims::address(claim).is_some() => {
                let message = "Another claim holds the address that it was given; make it anew";
                claims::refuse(claim, claims::ALLOCATION_FAILED, message, plan);
            }
            (None, None) if claim.has_finalizer(claims::FINALIZER) => pending.push(claim),
            (None, None) => claims::add_finalizer(claim, plan),
        }
    }
    let is_present = |name: &str| {
        ip_addresses.contains_key(name) || observed.claims.iter().any(|claim| claim.object.name() == name)
    };
    if restore::is_overridden(pool) {
        holders.retain(|name, _| is_present(name));
    }
    for (name, address) in holders.iter().filter(|(name, _)| !is_present(name)) {
        let remedy = format!("If it will not come back, annotate the pool with {RESTORE_COMPLETE}=true");
        plan.wait(
            reasons::CLAIM_MISSING,
            format!("{address} is kept for IPAddressClaim {name}, which is missing. {remedy}"),
        );
    }
    pending
}

/// The pre-allocated floating IPs, then those that the pool made.
fn candidates<'a>(
    pool: &OpenStackFloatingIPPool,
    observed: &'a Observed,
    owned: &'a Owned<FloatingIp>,
    plan: &mut PoolPlan,
) -> Vec<Candidate<'a>> {
    let is_listed = |ip: &Record<FloatingIp>| pool.spec.pre_allocated_floating_ips.contains(&ip.address);
    let mut all: Vec<_> = observed
        .floating_ips
        .iter()
        .filter(|ip| is_listed(ip))
        .map(|ip| Candidate { ip, role: None })
        .collect();
    all.sort_by_key(|candidate| &candidate.ip.address);
    let roles: BTreeSet<_> = owned.iter().map(|(role, _)| role).collect();
    for role in roles.into_iter().map(ResourceRole::new) {
        let kept = plan.keep(owned, &role).filter(|ip| !is_listed(ip));
        all.extend(kept.map(|ip| Candidate { ip, role: Some(role) }));
    }
    all
}

/// Makes floating IPs for the claims that none was left for. A later reconcile finds them and gives them out.
fn allocate(
    pool: &OpenStackFloatingIPPool,
    observed: &Observed,
    pending: &[&IPAddressClaim],
    held: usize,
    owned: &Owned<FloatingIp>,
    plan: &mut PoolPlan,
) {
    let network = match &observed.network {
        Ok(network) => network,
        Err(_) if pool.is_deleting() => return,
        Err(problem) => {
            plan.blocked(problem.reason, &problem.message);
            for claim in pending {
                claims::refuse(claim, claims::POOL_NOT_READY, &problem.message, plan);
            }
            return;
        }
    };
    let most = pool.spec.max_ips.and_then(|most| usize::try_from(most).ok()).unwrap_or(usize::MAX);
    let (served, unserved) = pending.split_at(most.min(MOST_HOLDERS).saturating_sub(held).min(pending.len()));
    let vacant = (0..).map(role).filter(|role| owned.chosen(pool, role).is_none());
    for (claim, role) in served.iter().zip(vacant) {
        let earlier = plan.waits().len();
        plan.ensure(owned, &role, json!({ "floating_network_id": network.id }));
        if let Some(wait) = plan.waits().get(earlier).cloned() {
            let is_transient = matches!(wait.reason, reasons::REQUEST_IN_DOUBT | reasons::CONFIRMING_ABSENCE);
            let reason = if is_transient { claims::POOL_NOT_READY } else { claims::ALLOCATION_FAILED };
            claims::refuse(claim, reason, &wait.message, plan);
        }
    }
    let message = match most {
        ..MOST_HOLDERS => {
            format!("Pool {} has given out the {most} floating IPs that maxIPs allows", pool.name())
        }
        _ => format!(
            "Pool {} has given out {MOST_HOLDERS} floating IPs, which is all that one pool can",
            pool.name()
        ),
    };
    for claim in unserved {
        claims::refuse(claim, claims::POOL_EXHAUSTED, &message, plan);
        plan.wait(reasons::MAX_IPS_REACHED, &message);
    }
}

fn finish_deletion(observed: &Observed, holders: &Holders, is_empty: bool, plan: &mut PoolPlan) {
    let users = observed.claims.iter().map(|claim| &claim.object);
    let users: Vec<_> = users
        .filter(|claim| holders.contains_key(claim.name()) || claim.has_finalizer(claims::FINALIZER))
        .collect();
    for claim in &users {
        plan.wait(reasons::POOL_IN_USE, format!("Waiting for IPAddressClaim {} to be deleted", claim.name()));
    }
    if is_empty && holders.is_empty() && users.is_empty() {
        plan.release();
    }
}
