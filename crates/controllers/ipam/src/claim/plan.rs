//! The steps that give a claim its address, and take it back.

use jiff::{SignedDuration, Timestamp};
use keelwright_api::condition_types::READY;
use keelwright_api::labels;
use keelwright_api::meta::Condition;
use keelwright_contract::owners;
use keelwright_engine::{Context, Plan, Wait, Write, restore};
use keelwright_object::{ApiObject, Object};

use super::Observed;
use super::address::{address_name, new_address, propagate_labels};
use super::allocation::{Allocation, AllocationRequest, Blocker, blocker};
use crate::allocator::Block;
use crate::claim_api::Claim;
use crate::ids::ClaimApi;
use crate::index::CLUSTER_ANNOTATION;
use crate::pool::NODE_READ_TIMEOUT;
use crate::restore::created_at;
use crate::state::WaitingClaims;
use crate::{reasons, state};

/// A pool normally admits a claim at once, and reporting that wait would cost every claim two more writes.
const UNREPORTED_WAIT: SignedDuration = SignedDuration::from_mins(5);

pub(super) fn plan<C: Claim>(plan: &mut Plan<C>, observed: &Observed, context: &Context) {
    let is_served = observed.stored_address.is_some() && !observed.addresses.is_empty();
    match &observed.pool_pause {
        Some(why) => {
            plan.defer_finalizer_and_state();
            if plan.object.is_deleting() || !is_served {
                plan.wait(reasons::POOL_PAUSED, format!("Its pool stands still: {why}"));
            }
        }
        None if plan.object.is_deleting() => release(plan, observed, context.now),
        None => {
            if let Err(Blocker { wait: Wait { reason, message }, until }) = allocate(plan, observed, context)
            {
                if let Some(time) = until {
                    plan.recheck_at(time);
                }
                plan.defer_finalizer_and_state();
                plan.object.report(Condition::new(READY, false, reason).with_message(&message), None);
                plan.wait(reason, message);
            }
        }
    }
}

fn allocate<C: Claim>(plan: &mut Plan<C>, observed: &Observed, context: &Context) -> Result<(), Blocker> {
    let Observed { id, pool, config, held, index, .. } = observed;
    let (claim, config, held) = (&plan.object, config.as_deref(), *held);
    let allocation = AllocationRequest { claim, id, pool, config, held, index, context }.evaluate();
    match allocation {
        Allocation::Blocked { ref blocker, ref unused } => {
            if unused.is_empty() {
                return Err(blocker.clone());
            }
            // First give these up, so that other claims can have their addresses meanwhile.
            let mut abandoned = plan.state(&state::ABANDONED_RESERVATIONS).unwrap_or_default();
            abandoned.extend_from_slice(unused);
            plan.set_state(&state::ABANDONED_RESERVATIONS, &abandoned);
            return Ok(());
        }
        Allocation::Confirmed(block) => return bind(plan, observed, block, context),
        Allocation::Unreserved(block) => {
            let mut reservation = pool.reservation(block, id, plan.object.uid());
            if let Some(cluster) = &context.cluster {
                reservation.set_annotation(CLUSTER_ANNOTATION, cluster.name());
            }
            plan.write(Write::create(&reservation));
        }
        Allocation::AwaitingNodes(cluster, waiting) => {
            let outlook = if waiting == WaitingClaims::UntilRead {
                format!(
                    "The Cluster was restored or moved. If no machine was made for it after the backup, annotate the \
                     pool with {}=true",
                    restore::RESTORE_COMPLETE
                )
            } else {
                format!("It waits for them for up to {} minutes", NODE_READ_TIMEOUT.as_mins())
            };
            let message = format!(
                "{pool} cannot read the Nodes of Cluster {cluster}, which may have addresses that look free. {outlook}"
            );
            return Err(blocker(reasons::POOL_NOT_READY, message));
        }
        Allocation::AwaitingPool(block) => {
            if !is_younger_than(plan, UNREPORTED_WAIT, context.now) {
                return Err(blocker(
                    reasons::POOL_NOT_READY,
                    format!("{block} is reserved for it, and {pool} has yet to note that"),
                ));
            }
        }
    }
    // A reservation needs no finalizer: it is swept up once its claim is gone.
    plan.defer_finalizer_and_state();
    Ok(())
}

/// The engine stores the state and the finalizer before it makes the IPAddress.
fn bind<C: Claim>(
    plan: &mut Plan<C>,
    observed: &Observed,
    block: Block,
    context: &Context,
) -> Result<(), Blocker> {
    let claim = plan.object.clone();
    let ensure_metadata = |address: &mut Object| ensure_metadata(address, &claim, observed, context);
    let name = if let Some((_, address)) = observed.addresses.iter().find(|(given, _)| *given == block) {
        plan.update(address, ensure_metadata);
        address.name().to_owned()
    } else {
        let mut address = missing_address(plan, observed, block, context.now)?;
        ensure_metadata(&mut address);
        plan.write(Write::create(&address));
        address.name().to_owned()
    };
    plan.set_state(&state::ADDRESS, &block);
    plan.set_state(&state::POOL, &observed.pool.to_string());
    // The create may still fail, so the status names only an IPAddress that was observed.
    if !observed.addresses.is_empty() {
        plan.object.report(Condition::new(READY, true, READY), Some(&name));
    }
    Ok(())
}

fn missing_address<C: Claim>(
    plan: &mut Plan<C>,
    observed: &Observed,
    block: Block,
    now: Timestamp,
) -> Result<Object, Blocker> {
    let Observed { id, pool, .. } = observed;
    if let Some((other, address)) = observed.addresses.first() {
        let name = address.name();
        return Err(blocker(
            reasons::ALLOCATION_FAILED,
            format!("It holds {block}, but its IPAddress {name} says {other}; make the claim anew"),
        ));
    }
    let is_restored = observed.stored_address.is_some()
        && restore::is_pending(&plan.object)
        && !restore::is_overridden(&plan.object);
    // The restoring tool would fail if it found the IPAddress already there, so it gets time to create that itself.
    if is_restored && is_younger_than(plan, restore::TIMEOUT, now) {
        let outlook =
            format!("which is made anew if it does not arrive within {} minutes", restore::TIMEOUT.as_mins());
        return Err(blocker(
            reasons::ADDRESS_NOT_ARRIVED,
            format!("It was restored or moved. It keeps {block} and waits for its IPAddress, {outlook}"),
        ));
    }
    let layout = observed.config.as_ref().and_then(|config| config.layout.as_ref().ok());
    let Some((layout, network)) = layout.and_then(|layout| Some((layout, layout.network_of(block)?))) else {
        return Err(blocker(
            reasons::POOL_NOT_READY,
            format!("It keeps {block}, but {pool} is missing or does not cover that"),
        ));
    };
    let name = address_name(id, layout, block);
    if observed.taken_names.contains(&name) {
        return Err(blocker(
            reasons::ALLOCATION_FAILED,
            format!("Its IPAddress must be called {name}, and that of another claim or pool is"),
        ));
    }
    Ok(new_address(&name, id, pool, block, network))
}

/// Sets the labels, finalizer and owners of an IPAddress, which a restore may have dropped.
fn ensure_metadata(address: &mut Object, claim: &impl Claim, observed: &Observed, context: &Context) {
    if address.is_deleting() {
        return;
    }
    let api = observed.id.api;
    propagate_labels(api, claim, address);
    if let Some(cluster) = &context.cluster {
        address.set_label(labels::CLUSTER_NAME, cluster.name());
    }
    if !address.has_finalizer(api.address_finalizer()) {
        let finalizers = address.metadata.finalizers.get_or_insert_default();
        finalizers.retain(|name| !api.is_address_finalizer(name));
        finalizers.push(api.address_finalizer().into());
    }
    owners::set_controller(address, claim);
    if let Some(pool) = observed.config.as_ref().map(|config| &config.pool).filter(|pool| !pool.is_deleting())
    {
        owners::add(address, pool);
        for owner in
            address.metadata.owner_references.iter_mut().flatten().filter(|owner| owner.uid == pool.uid())
        {
            owner.controller = Some(false);
            owner.block_owner_deletion = Some(true);
        }
    }
}

fn release<C: Claim>(plan: &mut Plan<C>, observed: &Observed, now: Timestamp) {
    plan.defer_finalizer_and_state();
    let api = observed.id.api;
    let metadata = plan.object.metadata().clone();
    // With Metal3, another controller's finalizer means that the address is in use. The garbage collector's does
    // not: it waits for ours.
    let is_user = |name: &&String| *name != api.claim_finalizer() && *name != "foregroundDeletion";
    if api != ClaimApi::InCluster
        && let Some(user) = metadata.finalizers.iter().flatten().find(is_user)
    {
        return plan.wait(
            reasons::ADDRESS_IN_USE,
            format!("It keeps its address while it has the finalizer {user}"),
        );
    }
    let config = observed.config.as_ref().filter(|config| !config.pool.is_deleting());
    let grace =
        config.and_then(|config| config.layout.as_ref().ok()).map_or(0, |layout| layout.grace_seconds);
    let end = metadata
        .deletion_timestamp
        .and_then(|time| time.0.checked_add(SignedDuration::from_secs(grace.into())).ok());
    if let Some(end) = end
        && grace > 0
        && now < end
        && !observed.addresses.is_empty()
    {
        plan.recheck_at(end);
        return plan.wait(
            reasons::REUSE_GRACE_PERIOD,
            format!("{} keeps its address from reuse until {end}", observed.pool),
        );
    }
    for (_, address) in &observed.addresses {
        plan.update(address, |address| {
            if let Some(finalizers) = &mut address.metadata.finalizers {
                finalizers.retain(|name| !api.is_address_finalizer(name));
            }
        });
        plan.delete(address);
    }
    plan.release();
}

/// If the claim is that young, asks for a reconcile when it no longer is.
fn is_younger_than<C: Claim>(plan: &mut Plan<C>, age: SignedDuration, now: Timestamp) -> bool {
    match created_at(&plan.object).and_then(|created| created.checked_add(age).ok()) {
        Some(end) if now < end => {
            plan.recheck_at(end);
            true
        }
        _ => false,
    }
}
