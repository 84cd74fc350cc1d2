//! Which address a claim has, or should try for.

use std::hash::{DefaultHasher, Hash, Hasher};

use keelwright_engine::ApiObject;

use super::{EXHAUSTED, FAILED, NOT_READY};
use crate::allocator::{Block, Layout};
use crate::book::{Page, Sign};
use crate::dialect::{Claim, Dialect};
use crate::names::{ClaimId, PoolId};

/// On a claim for an IPPool: the address that it wants.
const REQUESTED: &str = "ipAddress";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Prospect {
    /// The ledger does not keep this address for anyone yet.
    Unreserved(Block),
    /// The ledger keeps it for the claim, and the pool has yet to put the claim on its roll.
    Unadmitted(Block),
    Certain(Block),
    Blocked(Blocker),
    /// It is blocked, and has reservations with these UIDs, which others could use meanwhile.
    Idle(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Blocker {
    pub(super) reason: &'static str,
    pub(super) message: String,
}

pub(super) fn blocker(reason: &'static str, message: impl Into<String>) -> Blocker {
    Blocker { reason, message: message.into() }
}

pub(super) struct Seeker<'a, C> {
    pub(super) claim: &'a C,
    pub(super) id: &'a ClaimId,
    pub(super) pool: &'a PoolId,
    /// From its notes or its IPAddress.
    pub(super) held: Option<Block>,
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
        let is_usable = |block: &Block| {
            wish.map_or_else(|| layout.is_open(*block), |wish| wish == *block)
                && page.find(*block, |other, sign| other != self.id && sign.held().is_some()).is_none()
        };
        let reserved = page.reserved(self.id, self.claim.uid()).into_iter().map(|(_, block)| block);
        if let Some(block) = reserved.filter(is_usable).min() {
            let is_admitted = page.roll.admitted.contains(&self.id.to_string());
            return Ok(if is_admitted { Prospect::Certain(block) } else { Prospect::Unadmitted(block) });
        }
        let Some(wish) = wish else {
            let exhausted = || {
                blocker(EXHAUSTED, format!("{} has no free address; extend it, or delete a claim", self.pool))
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

    fn open_layout<'p>(&self, page: &'p Page) -> Result<&'p Layout, Blocker> {
        let pool = self.pool;
        let not_ready = |why: String| blocker(NOT_READY, format!("{pool} {why}"));
        if page.unplaced.contains(self.id) {
            let waiver = keelwright_engine::notes::RESTORE_COMPLETE;
            return Err(blocker(
                super::ARRIVING,
                format!(
                    "Another controller served it, and its IPAddress has not arrived. If it had none, annotate \
                     it with {waiver}=true"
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
            _ if !terms.is_open => Err(not_ready("takes no new claims yet; its conditions say why".into())),
            Some(other) => Err(not_ready(format!("waits for the IPAddress of {other}"))),
            None => Ok(layout),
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
