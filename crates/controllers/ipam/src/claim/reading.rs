//! What the index says that bears on one claim. A copy of the whole would grow with the number of claims.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use keelwright_engine::{Error, View};
use keelwright_object::ApiObject;

use crate::allocator::Block;
use crate::ids::{ClaimId, PoolId};
use crate::index::{self, PoolIndex, Record, WatchKey};
use crate::state::WaitingClaims;

/// On a claim for an IPPool: the address that it wants.
pub(super) const REQUESTED_ADDRESS: &str = "ipAddress";

#[derive(Default)]
pub(super) struct IndexReading {
    pub(super) reservations: Vec<Reservation>,
    /// Who has reserved the address that the claim holds, or who has any that it may ask for.
    pub(super) holders: BTreeMap<Block, ClaimId>,

    // The rest is read only for a claim without an address.
    pub(super) next_free: Option<Block>,
    pub(super) node_addresses: BTreeSet<Block>,
    pub(super) is_admitted: bool,
    pub(super) awaited_clusters: BTreeMap<String, WaitingClaims>,
    /// A claim that came from another controller without its IPAddress: this one, or else the first.
    pub(super) address_unknown: Option<ClaimId>,
    pub(super) last_restored: Option<(Timestamp, ClaimId)>,
}

/// One of the claim's own.
pub(super) struct Reservation {
    pub(super) uid: String,
    pub(super) block: Block,
    pub(super) is_allocated_to_another: bool,
}

impl IndexReading {
    /// Watches only what can change the plan: a claim that has its reservation ignores released addresses.
    pub(super) async fn observe(
        claim: &impl ApiObject,
        id: &ClaimId,
        pool: &PoolId,
        held: Option<Block>,
        view: &View,
    ) -> Result<Self, Error> {
        let read =
            |watched: &[WatchKey]| index::read(view, pool, watched, |index| Self::of(index, claim, id, held));
        let of_new_claim = [WatchKey::Admitted(id.to_string()), WatchKey::NewClaimInputs(pool.clone())];
        let reading = read(if held.is_none() { &of_new_claim } else { &[] })?;
        if reading.reservations.iter().any(|reserved| held.is_none_or(|held| held == reserved.block)) {
            return Ok(reading);
        }
        // Without the lock, concurrent reconciles would all try for the same address.
        if reading.next_free.is_some() {
            view.lock(&pool.to_string()).await;
        }
        read(&[WatchKey::AddressReleased(pool.clone())])
    }

    fn of(index: &PoolIndex, claim: &impl ApiObject, id: &ClaimId, held: Option<Block>) -> Self {
        let reservation = |(uid, block): (&String, Block)| {
            let other = index.find(block, |other, record| other != id && record.allocated().is_some());
            Reservation { uid: uid.clone(), block, is_allocated_to_another: other.is_some() }
        };
        let reservations = index.reservations(id, claim.uid()).into_iter().map(reservation).collect();
        if let Some(block) = held {
            let holder = index.find(block, |_, record| matches!(record, Record::Reservation { .. }));
            let holders = holder.map(|holder| (block, holder.clone())).into_iter().collect();
            return Self { reservations, holders, ..Self::default() };
        }
        let layout = index.config.as_ref().and_then(|config| config.layout.as_ref().ok());
        let pre_allocated = layout.and_then(|layout| layout.pre_allocated.get(&id.key.name).copied());
        let wanted =
            claim.annotation(REQUESTED_ADDRESS).and_then(Block::single).into_iter().chain(pre_allocated);
        Self {
            reservations,
            holders: wanted
                .filter_map(|block| Some((block, index.find(block, |_, _| true)?.clone())))
                .collect(),
            next_free: layout.and_then(|layout| {
                layout.without(&index.node_addresses).next_free(&index.allocated, seed(claim.uid()))
            }),
            node_addresses: index.node_addresses.clone(),
            is_admitted: index.expected.admitted.contains(&id.to_string()),
            awaited_clusters: index.expected.awaited_clusters.clone(),
            address_unknown: index.address_unknown.get(id).or(index.address_unknown.first()).cloned(),
            last_restored: index.last_restored().cloned(),
        }
    }
}

/// The same in each reconcile, so that two processes try the same address for one claim.
fn seed(uid: &str) -> u128 {
    let half = |salt: u8| {
        let mut hasher = DefaultHasher::new();
        (salt, uid).hash(&mut hasher);
        u128::from(hasher.finish())
    };
    half(0) << 64 | half(1)
}
