//! Which address a claim has, or should try for.

use jiff::Timestamp;
use keelwright_engine::restore::{self, RESTORE_COMPLETE, restored_at};
use keelwright_engine::{Context, Reason, Wait};
use keelwright_object::ApiObject;

use super::reading::{IndexReading, REQUESTED_ADDRESS};
use crate::allocator::{Block, Layout};
use crate::claim_api::Claim;
use crate::ids::{ClaimApi, ClaimId, PoolId};
use crate::index::PoolConfig;
use crate::restore::closed_until;
use crate::state::WaitingClaims;
use crate::{adoption, reasons};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Allocation {
    /// The claim should try to reserve this address.
    Unreserved(Block),
    /// The address is reserved, and the pool has yet to add the claim to its expected claims.
    AwaitingPool(Block),
    /// The pool cannot admit the claim yet, because the Nodes of this Cluster cannot be read.
    AwaitingNodes(String, WaitingClaims),
    /// The address is reserved, and the claim may use it.
    Confirmed(Block),
    /// `unused` has the UIDs of the reservations that a claim without an address has, but cannot use now.
    Blocked { blocker: Blocker, unused: Vec<String> },
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Blocker {
    pub(super) wait: Wait,
    /// Set if the wait ends at a known time.
    pub(super) until: Option<Timestamp>,
}

pub(super) fn blocker(reason: Reason, message: String) -> Blocker {
    Blocker { wait: Wait { reason, message }, until: None }
}

/// A claim, with all that its allocation depends on.
pub(super) struct AllocationRequest<'a, C> {
    pub(super) claim: &'a C,
    pub(super) id: &'a ClaimId,
    pub(super) pool: &'a PoolId,
    pub(super) config: Option<&'a PoolConfig>,
    /// The address that it already has, by its persisted state or its IPAddress.
    pub(super) held: Option<Block>,
    pub(super) index: &'a IndexReading,
    pub(super) context: &'a Context,
}

impl<C: Claim> AllocationRequest<'_, C> {
    pub(super) fn evaluate(&self) -> Allocation {
        if let Some(block) = self.held {
            return self
                .keep(block)
                .unwrap_or_else(|blocker| Allocation::Blocked { blocker, unused: Vec::new() });
        }
        self.choose().unwrap_or_else(|blocker| {
            let unused = self.index.reservations.iter().map(|reserved| reserved.uid.clone()).collect();
            Allocation::Blocked { blocker, unused }
        })
    }

    /// A claim that has an address needs nothing of its pool, which may not even be restored yet.
    fn keep(&self, block: Block) -> Result<Allocation, Blocker> {
        if self.index.reservations.iter().any(|reserved| reserved.block == block) {
            return Ok(Allocation::Confirmed(block));
        }
        match self.index.holders.get(&block) {
            None => Ok(Allocation::Unreserved(block)),
            Some(other) if other == self.id => Err(blocker(
                reasons::POOL_NOT_READY,
                format!("Its address {block} is still reserved for an earlier claim of the same name"),
            )),
            Some(other) => Err(blocker(
                reasons::ALLOCATION_FAILED,
                format!("Its address {block} is reserved for {other}; delete one of them"),
            )),
        }
    }

    fn choose(&self) -> Result<Allocation, Blocker> {
        let index = self.index;
        let layout = self.layout_if_ready()?;
        let required = self.required_address(layout)?;
        // No other claim could have had a pre-allocated address, so a Node that has it belongs to this claim.
        if let Some(required) =
            required.filter(|required| layout.is_open(*required) && index.node_addresses.contains(required))
        {
            let remedy =
                "delete that Node if its host is gone, or pre-allocate the address if it is this claim's";
            return Err(blocker(
                reasons::ALLOCATION_FAILED,
                format!("It asks for {required}, which a Node has; {remedy}"),
            ));
        }
        let is_open = |block: &Block| layout.is_open(*block) && !index.node_addresses.contains(block);
        let is_usable =
            |block: &Block| required.map_or_else(|| is_open(block), |required| required == *block);
        let reserved = index.reservations.iter().filter(|reserved| !reserved.is_allocated_to_another);
        if let Some(block) = reserved.map(|reserved| reserved.block).filter(is_usable).min() {
            return Ok(self.admission(block));
        }
        let Some(required) = required else {
            let exhausted = || {
                let skipped = match index.node_addresses.len() {
                    0 => String::new(),
                    count => format!(" but {count} that Nodes have"),
                };
                let pool = self.pool;
                blocker(
                    reasons::POOL_EXHAUSTED,
                    format!("{pool} has no free address{skipped}; extend it, or delete a claim"),
                )
            };
            return index.next_free.map(Allocation::Unreserved).ok_or_else(exhausted);
        };
        match index.holders.get(&required) {
            Some(other) => Err(blocker(
                reasons::ALLOCATION_FAILED,
                format!("It asks for {required}, which {other} holds"),
            )),
            None => Ok(Allocation::Unreserved(required)),
        }
    }

    fn admission(&self, block: Block) -> Allocation {
        if self.index.is_admitted {
            return Allocation::Confirmed(block);
        }
        let own = self.context.cluster.as_ref().map(|cluster| cluster.key().to_string());
        let mut awaited = self.index.awaited_clusters.iter();
        match awaited.find(|(key, waiting)| waiting.includes_all() || own.as_ref() == Some(*key)) {
            Some((key, waiting)) => Allocation::AwaitingNodes(key.clone(), *waiting),
            None => Allocation::AwaitingPool(block),
        }
    }

    /// Fails while a pool that cannot count its claims may have some that are not restored yet.
    fn wait_for_restored_claims(&self, config: &PoolConfig) -> Result<(), Blocker> {
        if config.accounted_until == Timestamp::MAX {
            return Ok(());
        }
        let holder = self.index.last_restored.as_ref().map(|(time, claim)| (*time, claim.to_string()));
        let cluster = self.context.cluster.as_ref();
        let cluster =
            cluster.and_then(|found| Some((restored_at(found)?, format!("Cluster {}", found.key()))));
        let Some((time, what)) = holder.max(cluster) else { return Ok(()) };
        let Some(until) = closed_until(time, config.accounted_until, self.context.now) else { return Ok(()) };
        let message = format!(
            "{} is new here, but {what} was moved or restored, so more holders may follow. It waits until none has \
             come for {} minutes; if all are here, annotate it with {RESTORE_COMPLETE}=true",
            self.pool,
            restore::TIMEOUT.as_mins()
        );
        Err(Blocker { until: Some(until), ..blocker(reasons::POOL_NOT_READY, message) })
    }

    fn layout_if_ready(&self) -> Result<&Layout, Blocker> {
        let pool = self.pool;
        let not_ready = |why: String| blocker(reasons::POOL_NOT_READY, format!("{pool} {why}"));
        if self.index.address_unknown.as_ref() == Some(self.id) {
            return Err(Blocker { wait: adoption::missing_address(), until: None });
        }
        if let Some(field) = self.claim.unsupported_field() {
            let remedy = "a claim names an IPPool of its own namespace, by name; remove that field";
            return Err(blocker(reasons::ALLOCATION_FAILED, format!("{field} cannot be honoured: {remedy}")));
        }
        let config = self.config.ok_or_else(|| not_ready("does not exist".into()))?;
        let layout = config.layout.as_ref().map_err(|error| not_ready(format!("is invalid: {error}")))?;
        if config.pool.is_deleting() {
            return Err(not_ready("is being deleted".into()));
        }
        if !config.is_open {
            return Err(not_ready("takes no new claims for now; its conditions say why".into()));
        }
        if let Some(other) = &self.index.address_unknown {
            return Err(not_ready(format!("waits for the IPAddress of {other}")));
        }
        self.wait_for_restored_claims(config)?;
        Ok(layout)
    }

    /// The address that the claim must get, if the pool pre-allocates one or the claim asks for one.
    fn required_address(&self, layout: &Layout) -> Result<Option<Block>, Blocker> {
        let pre_allocated = layout.pre_allocated.get(&self.id.key.name).copied();
        if self.id.api == ClaimApi::InCluster {
            return Ok(pre_allocated);
        }
        let Some(text) = self.claim.annotation(REQUESTED_ADDRESS).filter(|text| !text.is_empty()) else {
            return Ok(pre_allocated);
        };
        let refused = |why: String| {
            Err(blocker(
                reasons::ALLOCATION_FAILED,
                format!("Its annotation {REQUESTED_ADDRESS} is {text:?}, {why}"),
            ))
        };
        match (Block::single(text), pre_allocated) {
            (None, _) => refused("which is not an IP address".into()),
            (Some(block), Some(pre_allocated)) if block != pre_allocated => {
                refused(format!("but the pool pre-allocates {pre_allocated}"))
            }
            (Some(block), None) if !layout.is_open(block) => {
                refused(format!("which {} does not cover, or keeps for another claim", self.pool))
            }
            (block, _) => Ok(block),
        }
    }
}
