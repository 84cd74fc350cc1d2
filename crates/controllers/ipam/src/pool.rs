//! The controller of pools, of all kinds: keeps the roll, reports usage, and holds a deleted pool while it
//! is in use.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::marker::PhantomData;
use std::time::Duration;

use crate::reasons;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::Cluster;
use keelwright_api::ipam::{
    GlobalInClusterIPPool, GlobalInClusterPrefixPool, InClusterIPPool, InClusterPrefixPool, PoolUsage, metal3,
};
use keelwright_api::labels;
use keelwright_api::meta::{Condition, Conditions};
use keelwright_contract::owners;
use keelwright_engine::Reason;
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View};
use keelwright_object::{ApiObject, Kind};
use serde_json::json;

use crate::allocator::Layout;
use crate::arrivals::COMPLETE_NOTE;
use crate::book::{self, Census, Topic};
use crate::dialect::READY;
use crate::names::{PoolId, PoolKind, in_use};
use crate::nodes::{self, NODES_NOTE, NodeAddresses, Served, Waiters};
use crate::roll::{ROLL_NOTE, Roll};

/// The most bytes of names and addresses in an IPPool's `status.indexes`. An object may take 1.5 MiB, and the
/// API server repeats each name in `managedFields`.
const LARGEST_INDEXES: usize = 400 << 10;

pub(crate) trait Pool: Kind {
    const KIND: PoolKind;
    const FINALIZER: &'static str;

    fn layout(&self) -> Result<Layout, String>;
    fn conditions(&mut self) -> &mut Conditions;
    /// Whether any controller has reported usage in this management cluster.
    fn has_usage(&self) -> bool;
    /// Returns a remark for the Ready condition.
    fn report_usage(&mut self, layout: &Layout, census: &Census, now: Timestamp) -> Option<String>;
    fn join(&mut self, _cluster: &Cluster) {}
}

pub(crate) struct PoolController<P>(pub(crate) PhantomData<P>);

impl<P: Pool> Controller for PoolController<P> {
    type Object = P;
    type Observed = (Census, Vec<Served>);
    type Action = Infallible;

    const FINALIZER: Option<&'static str> = Some(P::FINALIZER);
    const NEEDS_CLUSTER: bool = false;
    const PACE: Duration = Duration::from_millis(250);

    async fn observe(&self, pool: &P, context: &Context, view: &View) -> Result<Self::Observed, Error> {
        let id = PoolId { kind: P::KIND, key: pool.key() };
        let census = book::read(view, &id, &[Topic::Census(id.clone())], book::Page::census)?;
        let mut clusters = census.clusters.clone();
        clusters
            .extend(NodeAddresses::of(pool).clusters().chain(context.cluster.as_ref().map(ApiObject::key)));
        let mut served = Vec::new();
        for cluster in clusters {
            served.push(Served::observe(cluster, view).await?);
        }
        Ok((census, served))
    }

    fn plan(pool: &P, (census, served): &Self::Observed, context: &Context) -> Plan<P> {
        let mut plan = Plan::new(pool, context);
        let ready = match serve(&mut plan, census, served, context) {
            Ok(remark) => Condition::new(READY, true, READY).with_message(remark.unwrap_or_default()),
            Err((reason, message)) => {
                plan.provisional();
                plan.wait(reason, &message);
                Condition::new(READY, false, reason).with_message(message)
            }
        };
        plan.object.conditions().set(ready);
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

/// Fails with the reason and message of what keeps the pool from taking new claims.
fn serve<P: Pool>(
    plan: &mut Plan<P>,
    census: &Census,
    served: &[Served],
    context: &Context,
) -> Result<Option<String>, (Reason, String)> {
    let layout = plan.object.layout();
    if plan.object.is_deleting() {
        if census.holders.is_empty() {
            plan.release();
            return Ok(None);
        }
        if let Ok(layout) = &layout {
            plan.object.report_usage(layout, census, context.now);
        }
        return Err((reasons::DELETING, format!("It stays while it has {}", in_use(census.holders.iter()))));
    }
    if let Some(cluster) = &context.cluster {
        plan.object.join(cluster);
    }
    if let Some(wait) = served.iter().find_map(Served::takeover) {
        return Err((wait.reason, wait.message));
    }
    let roll = Roll::of(&plan.object);
    if let Some(missing) = still_to_arrive(&plan.object, roll.as_ref(), census) {
        let remedy = format!("annotate it with {RESTORE_COMPLETE}=true once no more will come");
        return Err((reasons::RESTORE_INCOMPLETE, format!("{missing}. It takes no new claims; {remedy}")));
    }
    let layout = layout.map_err(|flaw| (reasons::INVALID_SPEC, flaw))?;
    if restore::is_overridden(&plan.object) {
        plan.set_note(COMPLETE_NOTE, context.now.as_second().to_string());
    }
    let on_nodes = NodeAddresses::next(&plan.object, served, &layout, census, context.now);
    match on_nodes.to_note() {
        Some(note) => plan.set_note(NODES_NOTE, note),
        None => plan.remove_note(NODES_NOTE),
    }
    let roll = admit(plan, &roll.unwrap_or_default(), census, served, context.now);
    plan.set_note(ROLL_NOTE, roll.to_note());
    Ok(plan.object.report_usage(&layout, census, context.now).or(on_nodes.remark()))
}

/// The next roll, which leaves out the claims that must first wait for some cluster's Nodes.
fn admit<P: Pool>(
    plan: &mut Plan<P>,
    roll: &Roll,
    census: &Census,
    served: &[Served],
    now: Timestamp,
) -> Roll {
    let awaited: Vec<_> =
        served.iter().filter_map(|served| Some((served.key(), served.waiters(&plan.object, now)?))).collect();
    let (mut stages, mut unread) = (Cow::Borrowed(&census.stages), BTreeMap::new());
    for (claim, (since, cluster)) in &census.reserved {
        let end = since.saturating_add(nodes::PATIENCE).unwrap_or(*since);
        let blocker = awaited
            .iter()
            .find(|(key, waiters)| *waiters == Waiters::OfPool || cluster.as_ref() == Some(*key));
        if let Some((key, waiters)) = blocker
            && now < end
            && !roll.admitted.contains(&claim.to_string())
        {
            stages.to_mut().remove(claim);
            unread.insert(key.to_string(), *waiters);
            plan.recheck_at(end);
        }
    }
    let mut next = roll.next(&stages);
    next.unread = unread;
    next
}

fn still_to_arrive<P: Pool>(pool: &P, roll: Option<&Roll>, census: &Census) -> Option<String> {
    match roll {
        _ if restore::is_overridden(pool) => None,
        Some(roll) if restore::is_pending(pool) => {
            let (here, all) = roll.attendance(&census.stages);
            (here < all).then(|| format!("It was restored or moved, and {here} of its {all} claims are here"))
        }
        None if pool.has_finalizer(P::FINALIZER) && !pool.has_usage() => {
            Some("It comes from another controller, which did not note how many claims it has".into())
        }
        _ => None,
    }
}

fn usage(layout: &Layout, census: &Census) -> PoolUsage {
    let used: BTreeSet<_> = census.holders.iter().map(|(block, _)| *block).collect();
    let covered = used.iter().filter(|block| layout.covers(**block)).count();
    let count = |number: u128| i64::try_from(number).unwrap_or(i64::MAX);
    PoolUsage {
        total: count(layout.total()),
        free: count(layout.total().saturating_sub(covered as u128)),
        used: count(used.len() as u128),
        out_of_range: count((used.len() - covered) as u128),
    }
}

macro_rules! in_cluster_pools {
    ($($pool:ty: $kind:ident,)+) => {$(
        impl Pool for $pool {
            const KIND: PoolKind = PoolKind::$kind;
            const FINALIZER: &'static str = "ipam.cluster.x-k8s.io/ProtectPool";

            fn layout(&self) -> Result<Layout, String> {
                Self::KIND.layout(&json!(self.spec))
            }

            fn conditions(&mut self) -> &mut Conditions {
                &mut self.status.get_or_insert_default().conditions
            }

            fn has_usage(&self) -> bool {
                self.status.as_ref().is_some_and(|status| status.ip_addresses.is_some())
            }

            fn report_usage(&mut self, layout: &Layout, census: &Census, _: Timestamp) -> Option<String> {
                self.status.get_or_insert_default().ip_addresses = Some(usage(layout, census));
                None
            }
        }
    )+};
}

in_cluster_pools! {
    InClusterIPPool: Addresses,
    GlobalInClusterIPPool: GlobalAddresses,
    InClusterPrefixPool: Prefixes,
    GlobalInClusterPrefixPool: GlobalPrefixes,
}

impl Pool for metal3::IPPool {
    const KIND: PoolKind = PoolKind::Metal3;
    const FINALIZER: &'static str = "ippool.ipam.metal3.io";

    fn layout(&self) -> Result<Layout, String> {
        Layout::of_metal3(&self.spec)
    }

    fn conditions(&mut self) -> &mut Conditions {
        &mut self.status.get_or_insert_default().conditions
    }

    fn has_usage(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.last_updated.is_some())
    }

    fn report_usage(&mut self, _: &Layout, census: &Census, now: Timestamp) -> Option<String> {
        let mut indexes = BTreeMap::new();
        for (block, claim) in &census.holders {
            // An IPClaim and an IPAddressClaim may have one name.
            let name = &claim.key.name;
            indexes.insert(
                if indexes.contains_key(name) { claim.to_string() } else { name.clone() },
                block.to_string(),
            );
        }
        let is_too_large =
            indexes.iter().map(|(name, address)| name.len() + address.len()).sum::<usize>() > LARGEST_INDEXES;
        if is_too_large {
            indexes.clear();
        }
        let status = self.status.get_or_insert_default();
        if status.indexes != indexes || status.last_updated.is_none() {
            (status.indexes, status.last_updated) = (indexes, Some(Time(now)));
        }
        is_too_large.then(|| "It has too many claims for status.indexes; list its IPAddresses instead".into())
    }

    fn join(&mut self, cluster: &Cluster) {
        if self.spec.cluster_name.as_deref() == Some(cluster.name()) {
            self.set_label(labels::CLUSTER_NAME, cluster.name());
            self.set_label(labels::PROVIDER, "ipam-metal3");
            owners::add(self, cluster);
        }
    }
}
