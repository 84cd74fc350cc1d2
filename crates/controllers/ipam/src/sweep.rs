//! Removes what a claim leaves when it goes without a release: by force, by a move, or before it had a
//! finalizer. The API server, and never a cache, confirms that the claim is gone.

use std::convert::Infallible;
use std::marker::PhantomData;

use keelwright_api::ipam::AddressReservation;
use keelwright_contract::owners;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View};
use keelwright_object::{ApiObject, Object};

use crate::claim_api::ClaimApiTypes;
use crate::index::{self, IndexEntry, PoolIndex, Record, WatchKey};

pub(crate) struct ReservationSweeper;

impl Controller for ReservationSweeper {
    type Object = AddressReservation;
    /// Whether the claim has stored this address, or still may.
    type Observed = bool;
    type Action = Infallible;

    const NEEDS_CLUSTER: bool = false;
    const HAS_STATUS: bool = false;
    const IN_EVERY_SHARD: bool = true;

    async fn observe(
        &self,
        reservation: &AddressReservation,
        _: &Context,
        view: &View,
    ) -> Result<bool, Error> {
        let Some(IndexEntry { pool, claim, record: Record::Reservation { uid, claim_uid, .. } }) =
            IndexEntry::of(&Object::of(reservation))
        else {
            // A later release may have made it, for a kind of pool that this one does not know.
            return Ok(true);
        };
        let is_listed = |index: &PoolIndex| {
            index.reservations(&claim, &claim_uid).iter().any(|(other, _)| **other == uid)
        };
        let is_needed = || index::read(view, &pool, &[WatchKey::Claim(claim.clone())], is_listed);
        if is_needed()? {
            return Ok(true);
        }
        view.refresh(&claim.api.claim_kind(), &claim.key).await?;
        is_needed()
    }

    fn plan(
        reservation: &AddressReservation,
        is_needed: &bool,
        context: &Context,
    ) -> Plan<AddressReservation> {
        let mut plan = Plan::new(reservation, context);
        if !is_needed {
            plan.delete(reservation);
        }
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

/// An IPAddress is owned by its pool too, so the garbage collector leaves it when only its claim goes.
///
/// A controller releases one finalizer. With `OTHER`, that is the API's other one.
pub(crate) struct AddressSweeper<S, const OTHER: bool>(pub(crate) PhantomData<S>);

impl<S: ClaimApiTypes, const OTHER: bool> Controller for AddressSweeper<S, OTHER> {
    type Object = S::Address;
    /// Whether the claim is gone.
    type Observed = bool;
    type Action = Infallible;

    const FINALIZER: Option<&'static str> =
        Some(if OTHER { S::API.other_address_finalizer() } else { S::API.address_finalizer() });
    const NEEDS_CLUSTER: bool = false;
    const HAS_STATUS: bool = false;
    const IN_EVERY_SHARD: bool = true;

    /// Not an IPAddress whose claim is yet to be restored: that has no owners, or its claim is among those set aside.
    fn concerns(address: &Object) -> bool {
        let Some(entry) = IndexEntry::of(address).filter(|entry| entry.claim.api == S::API) else {
            return false;
        };
        let mut owners = address.metadata.owner_references.iter().flatten();
        let has_lost_its_claim = owners.any(|owner| owner.kind == entry.pool.kind.resource().kind)
            && owners::name_of::<S::Claim>(address).is_none();
        Self::FINALIZER.is_some_and(|name| address.has_finalizer(name))
            && (address.is_deleting() || has_lost_its_claim)
    }

    async fn observe(&self, address: &S::Address, _: &Context, view: &View) -> Result<bool, Error> {
        let Some(IndexEntry { pool, claim, .. }) = IndexEntry::of(&Object::of(address)) else {
            return Ok(false);
        };
        if !claim.key.name.is_empty() {
            view.refresh(&claim.api.claim_kind(), &claim.key).await?;
        }
        index::read(view, &pool, &[WatchKey::Claim(claim.clone())], |index| {
            !index.records(&claim).iter().any(|record| matches!(record, Record::Claim { .. }))
        })
    }

    fn plan(address: &S::Address, is_claim_gone: &bool, context: &Context) -> Plan<S::Address> {
        let mut plan = Plan::new(address, context);
        plan.defer_finalizer_and_state();
        if *is_claim_gone {
            plan.delete(address);
            plan.release();
        }
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}
