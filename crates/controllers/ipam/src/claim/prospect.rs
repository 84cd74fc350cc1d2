//! Which address a claim has, or should try for.

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use keelwright_engine::Context;
use keelwright_engine::Reason;
use keelwright_engine::restore::{self, RESTORE_COMPLETE, restored_at};
use keelwright_object::ApiObject;

use super::{EXHAUSTED, FAILED, NOT_READY};
use crate::allocator::{Block, Layout};
use crate::arrivals::closed_until;
use crate::book::{Page, Sign, Terms};
use crate::dialect::{Claim, Dialect};
use crate::names::{ClaimId, PoolId};
use crate::nodes::Waiters;

/// On a claim for an IPPool: the address that it wants.
const REQUESTED: &str = "ipAddress";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Prospect {
    /// The ledger does not keep this address for anyone yet.
    Unreserved(Block),
    /// The ledger keeps it for the claim, and the pool has yet to put the claim on its roll.
    Unadmitted(Block),
    /// The same, because the Nodes of this Cluster cannot be read.
    AwaitingNodes(String),
    Certain(Block),
    Blocked(Blocker),
    /// It is blocked, and has reservations with these UIDs, which others could use meanwhile.
    Idle(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Blocker {
    pub(super) reason: Reason,
    pub(super) message: String,
    /// When it ends, if it does with time alone.
    pub(super) until: Option<Timestamp>,
}

pub(super) fn blocker(reason: Reason, message: impl Into<String>) -> Blocker {
    Blocker { reason, message: message.into(), until: None }
}

pub(super) struct Seeker<'a, C> {
    pub(super) claim: &'a C,
    pub(super) id: &'a ClaimId,
    pub(super) pool: &'a PoolId,
    /// From its notes or its IPAddress.
    pub(super) held: Option<Block>,
    pub(super) context: &'a Context,
}

impl<C: Claim> Seeker<'_, C> {
    pub(super) fn prospect(&self, page: &Page) -> Prospect {
        let found = self.held.map_or_else(|| self.choose(page), |block| self.keep(page, block));
        found.unwrap_or_else(|blocker| match page.reserved(self.id, self.claim.uid()) {
            idle if idle.is_empty() || self.held.is_some() => Prospect::Blocked(blocker),
            idle => Prospect::Idle(idle.into_iter().map(|(uid, _)| uid.clone()).collect()),
        })
    }

    /// A holder needs nothing of its pool, which may not even have arrived.
    fn keep(&self, page: &Page, block: Block) -> Result<Prospect, Blocker> {
        if page.reserved(self.id, self.claim.uid()).iter().any(|(_, reserved)| *reserved == block) {
            return Ok(Prospect::Certain(block));
        }
        match page.find(block, |_, sign| matches!(sign, Sign::Reservation { .. })) {
            None => Ok(Prospect::Unreserved(block)),
            Some(other) if other == self.id => Err(blocker(
                NOT_READY,
                format!("Its address {block} is still reserved for an earlier claim of the same name"),
            )),
            Some(other) => Err(blocker(
                FAILED,
                format!("Its address {block} is reserved for {other}; delete one of them"),
            )),
        }
    }

    fn choose(&self, page: &Page) -> Result<Prospect, Blocker> {
        let layout = self.open_layout(page)?;
        let wish = self.wish(layout)?;
        // A pre-allocated address was never another claim's to have, so its Node is this claim's own.
        if let Some(wish) = wish.filter(|wish| layout.is_open(*wish) && page.on_nodes.contains(wish)) {
            let remedy =
                "delete that Node if its host is gone, or pre-allocate the address if it is this claim's";
            return Err(blocker(FAILED, format!("It asks for {wish}, which a Node has; {remedy}")));
        }
        let layout = layout.without(&page.on_nodes);
        let is_usable = |block: &Block| {
            wish.map_or_else(|| layout.is_open(*block), |wish| wish == *block)
                && page.find(*block, |other, sign| other != self.id && sign.held().is_some()).is_none()
        };
        let reserved = page.reserved(self.id, self.claim.uid()).into_iter().map(|(_, block)| block);
        if let Some(block) = reserved.filter(is_usable).min() {
            return Ok(self.admission(page, block));
        }
        let Some(wish) = wish else {
            let exhausted = || {
                let skipped = match page.on_nodes.len() {
                    0 => String::new(),
                    count => format!(" but {count} that Nodes have"),
                };
                let pool = self.pool;
                blocker(
                    EXHAUSTED,
                    format!("{pool} has no free address{skipped}; extend it, or delete a claim"),
                )
            };
            return layout
                .next_free(&page.holdings, dice(self.claim.uid()))
                .map(Prospect::Unreserved)
                .ok_or_else(exhausted);
        };
        match page.find(wish, |_, _| true) {
            Some(other) => Err(blocker(FAILED, format!("It asks for {wish}, which {other} holds"))),
            None => Ok(Prospect::Unreserved(wish)),
        }
    }

    fn admission(&self, page: &Page, block: Block) -> Prospect {
        if page.roll.admitted.contains(&self.id.to_string()) {
            return Prospect::Certain(block);
        }
        let own = self.context.cluster.as_ref().map(|cluster| cluster.key().to_string());
        let mut unread = page.roll.unread.iter();
        let awaited =
            unread.find(|(key, waiters)| **waiters == Waiters::OfPool || own.as_ref() == Some(*key));
        awaited.map_or(Prospect::Unadmitted(block), |(key, _)| Prospect::AwaitingNodes(key.clone()))
    }

    /// Fails while a pool without a roll from before may have holders that are still on their way.
    fn await_holders(&self, page: &Page, terms: &Terms) -> Result<(), Blocker> {
        if terms.accounted_until == Timestamp::MAX {
            return Ok(());
        }
        let holder = page.arrivals.iter().max_by_key(|(_, time)| **time);
        let holder = holder.map(|(claim, time)| (*time, claim.to_string()));
        let cluster = self.context.cluster.as_ref();
        let cluster =
            cluster.and_then(|found| Some((restored_at(found)?, format!("Cluster {}", found.key()))));
        let Some((time, what)) = holder.max(cluster) else { return Ok(()) };
        let Some(until) = closed_until(time, terms.accounted_until, self.context.now) else { return Ok(()) };
        let message = format!(
            "{} is new here, but {what} was moved or restored, so more holders may follow. It waits until none has \
             come for {} minutes; if all are here, annotate it with {RESTORE_COMPLETE}=true",
            self.pool,
            restore::TIMEOUT.as_mins()
        );
        Err(Blocker { until: Some(until), ..blocker(NOT_READY, message) })
    }

    fn open_layout<'p>(&self, page: &'p Page) -> Result<&'p Layout, Blocker> {
        let pool = self.pool;
        let not_ready = |why: String| blocker(NOT_READY, format!("{pool} {why}"));
        if page.unplaced.contains(self.id) {
            return Err(blocker(
                super::ARRIVING,
                format!(
                    "Another controller served it, and its IPAddress has not arrived. If it had none, annotate \
                     it with {RESTORE_COMPLETE}=true"
                ),
            ));
        }
        if let Some(field) = self.claim.unsupported_field() {
            let remedy = "a claim names an IPPool of its own namespace, by name; remove that field";
            return Err(blocker(FAILED, format!("{field} cannot be honoured: {remedy}")));
        }
        let terms = page.terms.as_ref().ok_or_else(|| not_ready("does not exist".into()))?;
        let layout = terms.layout.as_ref().map_err(|flaw| not_ready(format!("is invalid: {flaw}")))?;
        match page.unplaced.first() {
            _ if terms.head.is_deleting() => Err(not_ready("is being deleted".into())),
            _ if !terms.is_open => {
                Err(not_ready("takes no new claims for now; its conditions say why".into()))
            }
            Some(other) => Err(not_ready(format!("waits for the IPAddress of {other}"))),
            None => self.await_holders(page, terms).map(|()| layout),
        }
    }

    /// The one address that will do, by the pool's pre-allocation or the claim's request.
    fn wish(&self, layout: &Layout) -> Result<Option<Block>, Blocker> {
        let kept = layout.kept.get(&self.id.key.name).copied();
        let requested = self.claim.annotation(REQUESTED).filter(|_| self.id.dialect != Dialect::InCluster);
        let Some(text) = requested.filter(|text| !text.is_empty()) else { return Ok(kept) };
        let refused =
            |why: String| Err(blocker(FAILED, format!("Its annotation {REQUESTED} is {text:?}, {why}")));
        match (Block::single(text), kept) {
            (None, _) => refused("which is not an IP address".into()),
            (Some(block), Some(kept)) if block != kept => {
                refused(format!("but the pool pre-allocates {kept}"))
            }
            (Some(block), None) if !layout.is_open(block) => {
                refused(format!("which {} does not cover, or keeps for another claim", self.pool))
            }
            (block, _) => Ok(block),
        }
    }
}

/// The same in each pass, so that two processes try the same address for one claim.
fn dice(uid: &str) -> u128 {
    let half = |salt: u8| {
        let mut hasher = DefaultHasher::new();
        (salt, uid).hash(&mut hasher);
        u128::from(hasher.finish())
    };
    half(0) << 64 | half(1)
}
