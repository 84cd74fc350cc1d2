//! The steps that give a claim its address, and take it back.

use crate::reasons;
use jiff::{SignedDuration, Timestamp};
use keelwright_api::labels;
use keelwright_api::meta::Condition;
use keelwright_contract::owners;
use keelwright_engine::restore::{self};
use keelwright_engine::{Context, Plan, Write};
use keelwright_object::{ApiObject, Object};

use super::prospect::{Blocker, Prospect, blocker};
use super::{ARRIVING, FAILED, NOT_READY, Observed};
use crate::allocator::Block;
use crate::book::{ADDRESS_NOTE, CLUSTER_ANNOTATION, POOL_NOTE, RENOUNCED_NOTE};
use crate::dialect::{Claim, Dialect, READY, address_name, new_address, pass_on_labels};
use crate::nodes;

/// Admission takes a moment, and reporting that wait would cost every claim two more writes.
const UNREPORTED_WAIT: SignedDuration = SignedDuration::from_mins(5);
/// How long a restored claim leaves the making of its IPAddress to the tool that restored it, which would
/// fail on finding one there.
const ARRIVAL_MINUTES: i64 = 10;

pub(super) fn plan<C: Claim>(plan: &mut Plan<C>, observed: &Observed, context: &Context) {
    let is_served = observed.noted.is_some() && !observed.addresses.is_empty();
    match &observed.pool_pause {
        Some(why) => {
            plan.provisional();
            if plan.object.is_deleting() || !is_served {
                plan.wait(reasons::POOL_PAUSED, format!("Its pool stands still: {why}"));
            }
        }
        None if plan.object.is_deleting() => release(plan, observed, context.now),
        None => {
            if let Err(Blocker { reason, message, until }) = allocate(plan, observed, context) {
                until.into_iter().for_each(|time| plan.recheck_at(time));
                plan.provisional();
                plan.object.report(Condition::new(READY, false, reason).with_message(&message), None);
                plan.wait(reason, message);
            }
        }
    }
}

fn allocate<C: Claim>(plan: &mut Plan<C>, observed: &Observed, context: &Context) -> Result<(), Blocker> {
    let Observed { id, pool, .. } = observed;
    match observed.prospect {
        Prospect::Blocked(ref blocker) => return Err(blocker.clone()),
        Prospect::Idle(ref reservations) => {
            let all = plan.note(RENOUNCED_NOTE).into_iter().chain(reservations.iter().map(String::as_str));
            plan.set_note(RENOUNCED_NOTE, all.collect::<Vec<_>>().join(" "));
            return Ok(());
        }
        Prospect::Certain(block) => return hold(plan, observed, block, context),
        Prospect::Unreserved(block) => {
            let mut reservation = pool.reservation(block, id, plan.object.uid());
            if let Some(cluster) = &context.cluster {
                reservation.set_annotation(CLUSTER_ANNOTATION, cluster.name());
            }
            plan.write(Write::create(&reservation));
        }
        Prospect::AwaitingNodes(ref cluster) => {
            let message = format!(
                "{pool} cannot read the Nodes of Cluster {cluster}, which may have addresses that look free. It \
                 waits for them for up to {} minutes",
                nodes::PATIENCE.as_mins()
            );
            return Err(blocker(NOT_READY, message));
        }
        Prospect::Unadmitted(block) => {
            if !is_younger_than(plan, UNREPORTED_WAIT, context.now) {
                return Err(blocker(
                    NOT_READY,
                    format!("{block} is reserved for it, and {pool} has yet to note that"),
                ));
            }
        }
    }
    // A reservation needs no finalizer: it is swept up once its claim is gone.
    plan.provisional();
    Ok(())
}

/// The engine stores the notes and the finalizer before it makes the IPAddress.
fn hold<C: Claim>(
    plan: &mut Plan<C>,
    observed: &Observed,
    block: Block,
    context: &Context,
) -> Result<(), Blocker> {
    let claim = plan.object.clone();
    let complete = |address: &mut Object| complete(address, &claim, observed, context);
    let name = if let Some((_, address)) = observed.addresses.iter().find(|(given, _)| *given == block) {
        plan.update(address, complete);
        address.name().to_owned()
    } else {
        let mut address = draft(plan, observed, block, context.now)?;
        complete(&mut address);
        plan.write(Write::create(&address));
        address.name().to_owned()
    };
    plan.set_note(ADDRESS_NOTE, block.to_string());
    plan.set_note(POOL_NOTE, observed.pool.to_string());
    // The status of a pass whose create fails must not point to the IPAddress.
    if !observed.addresses.is_empty() {
        plan.object.report(Condition::new(READY, true, READY), Some(&name));
    }
    Ok(())
}

fn draft<C: Claim>(
    plan: &mut Plan<C>,
    observed: &Observed,
    block: Block,
    now: Timestamp,
) -> Result<Object, Blocker> {
    let Observed { id, pool, .. } = observed;
    if let Some((other, address)) = observed.addresses.first() {
        let name = address.name();
        return Err(blocker(
            FAILED,
            format!("It holds {block}, but its IPAddress {name} says {other}; make the claim anew"),
        ));
    }
    let is_restored = observed.noted.is_some()
        && restore::is_pending(&plan.object)
        && !restore::is_overridden(&plan.object);
    if is_restored && is_younger_than(plan, SignedDuration::from_mins(ARRIVAL_MINUTES), now) {
        let outlook = format!("which is made anew if it does not arrive within {ARRIVAL_MINUTES} minutes");
        return Err(blocker(
            ARRIVING,
            format!("It was restored or moved. It keeps {block} and waits for its IPAddress, {outlook}"),
        ));
    }
    let layout = observed.terms.as_ref().and_then(|terms| terms.layout.as_ref().ok());
    let Some((layout, network)) = layout.and_then(|layout| Some((layout, layout.network_of(block)?))) else {
        return Err(blocker(
            NOT_READY,
            format!("It keeps {block}, but {pool} is missing or does not cover that"),
        ));
    };
    let name = address_name(id, layout, block);
    if observed.is_name_taken {
        return Err(blocker(
            FAILED,
            format!("Its IPAddress must be called {name}, and that of another claim or pool is"),
        ));
    }
    Ok(new_address(&name, id, pool, block, network))
}

/// The labels, finalizer and owners of an IPAddress, which a restore may have dropped.
fn complete(address: &mut Object, claim: &impl Claim, observed: &Observed, context: &Context) {
    if address.is_deleting() {
        return;
    }
    let dialect = observed.id.dialect;
    pass_on_labels(dialect, claim, address);
    if let Some(cluster) = &context.cluster {
        address.set_label(labels::CLUSTER_NAME, cluster.name());
    }
    if !address.has_finalizer(dialect.address_finalizer()) {
        address.metadata.finalizers.get_or_insert_default().push(dialect.address_finalizer().into());
    }
    owners::set_controller(address, claim);
    if let Some(pool) = observed.terms.as_ref().map(|terms| &terms.head).filter(|pool| !pool.is_deleting()) {
        owners::add(address, pool);
        for owner in
            address.metadata.owner_references.iter_mut().flatten().filter(|owner| owner.uid == pool.uid())
        {
            (owner.controller, owner.block_owner_deletion) = (Some(false), Some(true));
        }
    }
}

fn release<C: Claim>(plan: &mut Plan<C>, observed: &Observed, now: Timestamp) {
    plan.provisional();
    let (dialect, metadata) = (observed.id.dialect, plan.object.metadata().clone());
    // With Metal3, another's finalizer says that the address is in use. The collector's waits for ours.
    let is_user = |name: &&String| *name != dialect.claim_finalizer() && *name != "foregroundDeletion";
    if let Some(user) =
        metadata.finalizers.iter().flatten().find(is_user).filter(|_| dialect != Dialect::InCluster)
    {
        return plan.wait(
            reasons::ADDRESS_IN_USE,
            format!("It keeps its address while it has the finalizer {user}"),
        );
    }
    let terms = observed.terms.as_ref().filter(|terms| !terms.head.is_deleting());
    let grace = terms.and_then(|terms| terms.layout.as_ref().ok()).map_or(0, |layout| layout.grace_seconds);
    let end = metadata
        .deletion_timestamp
        .and_then(|time| time.0.checked_add(SignedDuration::from_secs(grace.into())).ok());
    if let Some(end) = end.filter(|end| grace > 0 && now < *end && !observed.addresses.is_empty()) {
        plan.recheck_at(end);
        return plan.wait(
            reasons::REUSE_GRACE_PERIOD,
            format!("{} keeps its address from reuse until {end}", observed.pool),
        );
    }
    for (_, address) in &observed.addresses {
        plan.update(address, |address| {
            address
                .metadata
                .finalizers
                .iter_mut()
                .for_each(|all| all.retain(|name| name != dialect.address_finalizer()));
        });
        plan.delete(address);
    }
    plan.release();
}

/// If the claim is that young, asks for a pass when it no longer is.
fn is_younger_than<C: Claim>(plan: &mut Plan<C>, age: SignedDuration, now: Timestamp) -> bool {
    let created = plan.object.metadata().creation_timestamp.as_ref();
    let end = created.and_then(|time| time.0.checked_add(age).ok()).filter(|end| now < *end);
    end.inspect(|end| plan.recheck_at(*end)).is_some()
}
