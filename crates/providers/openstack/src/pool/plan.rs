//! Which claim gets which floating IP, and when floating IPs are allocated and deleted.

use std::collections::{BTreeMap, BTreeSet};

use crate::reasons;
use keelwright_api::ipam::{IPAddress, IPAddressClaim};
use keelwright_api::openstack::{NamedResource, OpenStackFloatingIPPool, ReclaimPolicy};
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_object::ApiObject;
use serde_json::json;

use super::{Claim, Observed, PoolPlan, claims, recovery, reference_to};
use crate::client::Record;
use crate::controller::READY;
use crate::entities::FloatingIp;
use crate::ownership::{Owned, Role};

pub(super) const HOLDERS: &str = "holders";
pub(super) const ROLE_PREFIX: &str = "ip-";
/// The notes must fit into an object's annotations, whatever the claims are called.
const MOST_HOLDERS: usize = 500;

/// The address of each claim that has one.
pub(super) type Holders = BTreeMap<String, String>;

/// A floating IP that is the pool's to give.
struct Stock<'a> {
    ip: &'a Record<FloatingIp>,
    /// `None` for a pre-allocated one, which is never deleted.
    role: Option<Role>,
}

pub(super) fn role(slot: usize) -> Role {
    Role::new(format!("{ROLE_PREFIX}{slot}"))
}

pub(super) fn plan(pool: &OpenStackFloatingIPPool, seen: &Observed, plan: &mut PoolPlan) {
    if let Some(wait) = &seen.takeover {
        return plan.wait(wait.reason, &wait.message);
    }
    let Ok(mut holders) = plan.note(HOLDERS).map_or(Ok(Holders::new()), serde_json::from_str) else {
        return plan.wait(
            reasons::NOTES_UNREADABLE,
            "Its note of who holds which address is damaged; put it back from a backup",
        );
    };
    let reference = reference_to(pool);
    let answers = seen.addresses.iter().filter(|address| address.spec.pool_ref == reference);
    let answers: BTreeMap<&str, &IPAddress> =
        answers.map(|address| (&*address.spec.claim_ref.name, address)).collect();
    let owned = Owned::among(seen.floating_ips.iter().cloned(), &plan.identity)
        .with_noted(pool, &seen.floating_ips)
        .without_copies(pool);
    plan.record(&owned);
    recovery::find_holders(pool, seen, &answers, &mut holders, plan);
    let mut seekers = settle(pool, seen, &answers, &mut holders, plan);
    let arrivals = recovery::awaits_holders(plan);
    if let Some(message) = &arrivals {
        for claim in seekers.drain(..) {
            claims::refuse(claim, "PoolNotReady", message, plan);
            plan.wait(reasons::HOLDERS_ARRIVING, message);
        }
    }

    let mut unheld = stock(pool, seen, &owned, plan);
    let mut failed = pool.spec.pre_allocated_floating_ips.clone();
    failed.retain(|address| seen.floating_ips.iter().all(|ip| ip.address != *address));
    let given = seen.addresses.iter().filter(|address| address.spec.pool_ref.kind == reference.kind);
    let taken: BTreeSet<_> =
        holders.values().chain(given.map(|address| &address.spec.address)).cloned().collect();
    unheld.retain(|stock| !taken.contains(&stock.ip.address));
    // Whatever the notes say, an address that leads somewhere is in use.
    let (mut free, attached): (Vec<_>, Vec<_>) =
        unheld.into_iter().partition(|stock| stock.ip.port_id.is_none());

    let served = free.len().min(seekers.len()).min(MOST_HOLDERS.saturating_sub(holders.len()));
    for (claim, stock) in seekers.iter().zip(free.drain(..served)) {
        holders.insert(claim.name().into(), stock.ip.address.clone());
        claims::answer(claim, &stock.ip.address, None, plan);
    }
    plan.set_note(HOLDERS, json!(holders).to_string());
    allocate(pool, seen, &seekers[served..], holders.len(), &owned, plan);

    // A claim that has only just been seen may want what is free.
    let is_settling = seen.claims.iter().any(|Claim { object, is_paused }| {
        !is_paused && !object.has_finalizer(claims::FINALIZER) && !object.is_deleting()
    });
    let reclaims = pool.spec.reclaim_policy == ReclaimPolicy::Delete && !is_settling && arrivals.is_none();
    if pool.is_deleting() || reclaims {
        let mut is_empty = true;
        for Stock { ip, role } in free.iter().chain(&attached) {
            let Some(role) = role else { continue };
            is_empty = false;
            match &ip.port_id {
                None => drop(plan.remove_role(&owned, role)),
                Some(port) => plan.blocked(
                    reasons::FLOATING_IPIN_USE,
                    format!(
                        "No claim holds {}, but it is on the port {port}; detach it to have it deleted",
                        ip.address
                    ),
                ),
            }
        }
        if pool.is_deleting() {
            finish(seen, &holders, is_empty, plan);
        }
    }

    let ready = plan.verdict(READY, seen.network.is_ok() && !pool.is_deleting());
    let status = plan.object.status.get_or_insert_default();
    status.conditions.set(ready);
    status.claimed_ips = Some(BTreeSet::from_iter(holders.into_values()).into_iter().collect());
    status.available_ips = Some(free.iter().map(|stock| stock.ip.address.clone()).collect());
    status.failed_ips = failed;
    let network = seen.network.as_ref().ok();
    status.floating_ip_network = network.map(|network| NamedResource {
        id: network.id.clone(),
        name: network.name.clone(),
        tags: Vec::new(),
    });
}

/// Looks after the claims that have an address or give one back. Returns those that are ready to get one.
fn settle<'a>(
    pool: &OpenStackFloatingIPPool,
    seen: &'a Observed,
    answers: &BTreeMap<&str, &IPAddress>,
    holders: &mut Holders,
    plan: &mut PoolPlan,
) -> Vec<&'a IPAddressClaim> {
    let mut seekers = Vec::new();
    for claim in seen.claims.iter().filter(|claim| !claim.is_paused).map(|claim| &claim.object) {
        let (name, answer) = (claim.name(), answers.get(claim.name()).copied());
        let is_name_taken = answer.is_none() && seen.addresses.iter().any(|other| other.name() == name);
        match (holders.get(name), answer) {
            (_, Some(answer)) if claims::is_released(claim) => claims::withdraw(answer, plan),
            _ if claims::is_released(claim) => {
                holders.remove(name);
                claims::let_go(claim, plan);
            }
            (None, Some(answer)) => {
                let message = format!(
                    "Its IPAddress says {}, which another claim holds; make it anew",
                    answer.spec.address
                );
                claims::refuse(claim, "AllocationFailed", &message, plan);
            }
            _ if is_name_taken => {
                claims::refuse(
                    claim,
                    "AllocationFailed",
                    "Another pool's IPAddress has the claim's name",
                    plan,
                );
            }
            (Some(address), _) => {
                claims::watch(claim, plan);
                claims::answer(claim, address, answer, plan);
            }
            (None, None) if pool.is_deleting() => {
                claims::let_go(claim, plan);
                claims::refuse(claim, "PoolNotReady", "Its pool is being deleted", plan);
            }
            (None, None) if claim.is_deleting() => {}
            (None, None) if claims::address(claim).is_some() => {
                let message = "Another claim holds the address that it was given; make it anew";
                claims::refuse(claim, "AllocationFailed", message, plan);
            }
            (None, None) if claim.has_finalizer(claims::FINALIZER) => seekers.push(claim),
            (None, None) => claims::watch(claim, plan),
        }
    }
    let is_present = |name: &str| {
        answers.contains_key(name) || seen.claims.iter().any(|claim| claim.object.name() == name)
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
    seekers
}

/// The pre-allocated floating IPs, then those that the pool made.
fn stock<'a>(
    pool: &OpenStackFloatingIPPool,
    seen: &'a Observed,
    owned: &'a Owned<FloatingIp>,
    plan: &mut PoolPlan,
) -> Vec<Stock<'a>> {
    let is_listed = |ip: &Record<FloatingIp>| pool.spec.pre_allocated_floating_ips.contains(&ip.address);
    let mut stock: Vec<_> =
        seen.floating_ips.iter().filter(|ip| is_listed(ip)).map(|ip| Stock { ip, role: None }).collect();
    stock.sort_by_key(|stock| &stock.ip.address);
    for role in BTreeSet::from_iter(owned.iter().map(|(role, _)| role)).into_iter().map(Role::new) {
        let kept = plan.keep(owned, &role).filter(|ip| !is_listed(ip));
        stock.extend(kept.map(|ip| Stock { ip, role: Some(role) }));
    }
    stock
}

/// Makes floating IPs for the claims that none was left for. A later pass finds them and gives them out.
fn allocate(
    pool: &OpenStackFloatingIPPool,
    seen: &Observed,
    seekers: &[&IPAddressClaim],
    held: usize,
    owned: &Owned<FloatingIp>,
    plan: &mut PoolPlan,
) {
    let network = match &seen.network {
        Ok(network) => network,
        Err(_) if pool.is_deleting() => return,
        Err(problem) => {
            plan.blocked(problem.reason, &problem.message);
            return seekers
                .iter()
                .for_each(|claim| claims::refuse(claim, "PoolNotReady", &problem.message, plan));
        }
    };
    let most = pool.spec.max_ips.and_then(|most| usize::try_from(most).ok()).unwrap_or(usize::MAX);
    let (served, unserved) = seekers.split_at(most.min(MOST_HOLDERS).saturating_sub(held).min(seekers.len()));
    let vacant = (0..).map(role).filter(|role| owned.chosen(pool, role).is_none());
    for (claim, role) in served.iter().zip(vacant) {
        let earlier = plan.waits().len();
        plan.ensure(owned, &role, json!({ "floating_network_id": network.id }));
        if let Some(wait) = plan.waits().get(earlier).cloned() {
            let is_passing = matches!(wait.reason, reasons::REQUEST_IN_DOUBT | reasons::CONFIRMING_ABSENCE);
            let reason = if is_passing { "PoolNotReady" } else { "AllocationFailed" };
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
        claims::refuse(claim, "PoolExhausted", &message, plan);
        plan.wait(reasons::MAX_IPS_REACHED, &message);
    }
}

fn finish(seen: &Observed, holders: &Holders, is_empty: bool, plan: &mut PoolPlan) {
    let users = seen.claims.iter().map(|claim| &claim.object);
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
