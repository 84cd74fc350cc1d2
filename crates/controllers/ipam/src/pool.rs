//! The controller of pools, of all kinds: records the expected claims, reports usage, and keeps a deleted pool
//! while it is in use.

mod expected_claims;
mod nodes;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::marker::PhantomData;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::Cluster;
use keelwright_api::condition_types::READY;
use keelwright_api::ipam::{
    GlobalInClusterIPPool, GlobalInClusterPrefixPool, InClusterIPPool, InClusterPrefixPool, PoolUsage, metal3,
};
use keelwright_api::labels;
use keelwright_api::meta::{Condition, Conditions};
use keelwright_contract::owners;
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, Wait};
use keelwright_object::{ApiObject, Kind};
use serde_json::json;

pub(crate) use self::nodes::NODE_READ_TIMEOUT;
use self::nodes::ServedCluster;
use crate::allocator::{Layout, SpecError};
use crate::ids::{PoolId, PoolKind, in_use};
use crate::index::{self, PoolIndex, PoolSummary, WatchKey};
use crate::state::{self, ExpectedClaims, NodeAddresses, WaitingClaims};
use crate::{adoption, reasons};

/// The most bytes of names and addresses in an IPPool's `status.indexes`. An object may take 1.5 MiB, and the
/// API server repeats each name in `managedFields`.
const LARGEST_INDEXES: usize = 400 << 10;

pub(crate) trait Pool: Kind {
    const KIND: PoolKind;
    const FINALIZER: &'static str;

    fn layout(&self) -> Result<Layout, SpecError>;
    fn conditions(&mut self) -> &mut Conditions;
    /// Whether any controller has reported usage in this management cluster.
    fn has_usage(&self) -> bool;
    /// Returns a message for the Ready condition.
    fn report_usage(&mut self, layout: &Layout, summary: &PoolSummary, now: Timestamp) -> Option<String>;
    /// Sets the labels and the owner that the pool's API prescribes for a pool of this Cluster.
    fn attach_to(&mut self, _cluster: &Cluster) {}
}

pub(crate) struct PoolController<P>(pub(crate) PhantomData<P>);

pub(crate) struct Observed {
    summary: PoolSummary,
    served: Vec<ServedCluster>,
}

impl<P: Pool> Controller for PoolController<P> {
    type Object = P;
    type Observed = Observed;
    type Action = Infallible;

    const FINALIZER: Option<&'static str> = Some(P::FINALIZER);
    const STATE: &'static [&'static dyn Declared] = state::OF_POOL;
    const NEEDS_CLUSTER: bool = false;
    const MIN_INTERVAL: Duration = Duration::from_millis(250);

    async fn observe(&self, pool: &P, context: &Context, view: &View) -> Result<Self::Observed, Error> {
        let id = PoolId { kind: P::KIND, key: pool.key() };
        let summary = index::read(view, &id, &[WatchKey::AllClaims(id.clone())], PoolIndex::summary)?;
        let mut clusters = summary.clusters.clone();
        clusters.extend(state::NODE_ADDRESSES.of(pool).unwrap_or_default().clusters());
        clusters.extend(context.cluster.as_ref().map(ApiObject::key));
        let mut served = Vec::new();
        for cluster in clusters {
            served.push(ServedCluster::observe(cluster, view).await?);
        }
        Ok(Observed { summary, served })
    }

    fn plan(pool: &P, Observed { summary, served }: &Observed, context: &Context) -> Plan<P> {
        let mut plan = Plan::new(pool, context);
        let ready = match reconcile(&mut plan, summary, served, context) {
            Ok(message) => Condition::new(READY, true, READY).with_message(message.unwrap_or_default()),
            Err(Wait { reason, message }) => {
                plan.defer_finalizer_and_state();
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

/// Returns the message of the Ready condition, or what keeps the pool from taking new claims.
fn reconcile<P: Pool>(
    plan: &mut Plan<P>,
    summary: &PoolSummary,
    served: &[ServedCluster],
    context: &Context,
) -> Result<Option<String>, Wait> {
    let layout = plan.object.layout();
    if plan.object.is_deleting() {
        if summary.holders.is_empty() {
            plan.release();
            return Ok(None);
        }
        if let Ok(layout) = &layout {
            plan.object.report_usage(layout, summary, context.now);
        }
        return Err(Wait::new(
            reasons::DELETING,
            format!("It stays while it has {}", in_use(summary.holders.iter())),
        ));
    }
    if let Some(cluster) = &context.cluster {
        plan.object.attach_to(cluster);
    }
    if let Some(wait) = served.iter().find_map(ServedCluster::takeover) {
        return Err(wait);
    }
    let expected = plan.state(&state::EXPECTED_CLAIMS);
    if let Some(missing) = missing_claims(&plan.object, expected.as_ref(), summary) {
        let remedy = format!("annotate it with {RESTORE_COMPLETE}=true once no more will come");
        return Err(Wait::new(
            reasons::RESTORE_INCOMPLETE,
            format!("{missing}. It takes no new claims; {remedy}"),
        ));
    }
    let layout = layout.map_err(|error| Wait::new(reasons::INVALID_SPEC, error))?;
    if restore::is_overridden(&plan.object) {
        plan.set_state(&state::RESTORE_COMPLETED_AT, &context.now);
    }
    let node_addresses = NodeAddresses::next(&plan.object, served, &layout, summary, context.now);
    if node_addresses.0.is_empty() {
        plan.clear_state(&state::NODE_ADDRESSES);
    } else {
        plan.set_state(&state::NODE_ADDRESSES, &node_addresses);
    }
    let before = plan.state(&state::NODES_READ).unwrap_or_default();
    let read: BTreeSet<_> = served.iter().filter_map(|served| served.read_since_restore(&before)).collect();
    if read.is_empty() {
        plan.clear_state(&state::NODES_READ);
    } else {
        plan.set_state(&state::NODES_READ, &read);
    }
    let expected = admit(plan, &expected.unwrap_or_default(), summary, served, context.now);
    plan.set_state(&state::EXPECTED_CLAIMS, &expected);
    Ok(plan.object.report_usage(&layout, summary, context.now).or(node_addresses.message()))
}

/// Admits the claims that have a reservation, except those that must first wait for some cluster's Nodes.
fn admit<P: Pool>(
    plan: &mut Plan<P>,
    expected: &ExpectedClaims,
    summary: &PoolSummary,
    served: &[ServedCluster],
    now: Timestamp,
) -> ExpectedClaims {
    let waiting_claims = |served: &ServedCluster| {
        if served.may_have_unknown_nodes(plan) {
            Some(WaitingClaims::UntilRead)
        } else {
            served.waiting_claims(&plan.object, now)
        }
    };
    let awaited: Vec<_> =
        served.iter().filter_map(|served| Some((served.key(), waiting_claims(served)?))).collect();
    let mut phases = Cow::Borrowed(&summary.phases);
    let mut awaited_clusters = BTreeMap::new();
    for (claim, reserved) in &summary.reserved {
        let end = reserved.since.saturating_add(NODE_READ_TIMEOUT).unwrap_or(reserved.since);
        let blocker = awaited.iter().find(|(key, waiting)| {
            (waiting.includes_all() || reserved.cluster.as_ref() == Some(*key))
                && (now < end || *waiting == WaitingClaims::UntilRead)
        });
        if let Some((key, waiting)) = blocker
            && !expected.admitted.contains(&claim.to_string())
        {
            phases.to_mut().remove(claim);
            awaited_clusters.insert(key.to_string(), *waiting);
            if now < end {
                plan.recheck_at(end);
            }
        }
    }
    let mut next = expected.next(&phases);
    next.awaited_clusters = awaited_clusters;
    next
}

fn missing_claims<P: Pool>(
    pool: &P,
    expected: Option<&ExpectedClaims>,
    summary: &PoolSummary,
) -> Option<String> {
    if restore::is_overridden(pool) {
        return None;
    }
    match expected {
        Some(expected) if restore::is_pending(pool) => {
            let (here, all) = expected.count_present(&summary.phases);
            (here < all).then(|| format!("It was restored or moved, and {here} of its {all} claims are here"))
        }
        None if pool.has_finalizer(P::FINALIZER) && !pool.has_usage() => {
            Some(adoption::UNKNOWN_CLAIM_COUNT.into())
        }
        _ => None,
    }
}

fn usage(layout: &Layout, summary: &PoolSummary) -> PoolUsage {
    let used: BTreeSet<_> = summary.holders.iter().map(|(block, _)| *block).collect();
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

            fn layout(&self) -> Result<Layout, SpecError> {
                Self::KIND.layout(&json!(self.spec))
            }

            fn conditions(&mut self) -> &mut Conditions {
                &mut self.status.get_or_insert_default().conditions
            }

            fn has_usage(&self) -> bool {
                self.status.as_ref().is_some_and(|status| status.ip_addresses.is_some())
            }

            fn report_usage(&mut self, layout: &Layout, summary: &PoolSummary, _: Timestamp) -> Option<String> {
                self.status.get_or_insert_default().ip_addresses = Some(usage(layout, summary));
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

    fn layout(&self) -> Result<Layout, SpecError> {
        Layout::of_metal3(&self.spec)
    }

    fn conditions(&mut self) -> &mut Conditions {
        &mut self.status.get_or_insert_default().conditions
    }

    fn has_usage(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.last_updated.is_some())
    }

    fn report_usage(&mut self, _: &Layout, summary: &PoolSummary, now: Timestamp) -> Option<String> {
        let mut indexes = BTreeMap::new();
        for (block, claim) in &summary.holders {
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
            status.indexes = indexes;
            status.last_updated = Some(Time(now));
        }
        is_too_large.then(|| "It has too many claims for status.indexes; list its IPAddresses instead".into())
    }

    fn attach_to(&mut self, cluster: &Cluster) {
        if self.spec.cluster_name.as_deref() == Some(cluster.name()) {
            self.set_label(labels::CLUSTER_NAME, cluster.name());
            self.set_label(labels::PROVIDER, "ipam-metal3");
            owners::add(self, cluster);
        }
    }
}
