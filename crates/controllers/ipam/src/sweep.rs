//! Removes what a claim leaves when it goes without a release: by force, by a move, or before it had a
//! finalizer. That a claim is gone is never taken from a cache.

use std::convert::Infallible;
use std::marker::PhantomData;

use keelwright_api::ipam::AddressReservation;
use keelwright_contract::owners;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View};
use keelwright_object::{ApiObject, Object};

use crate::book::{self, Fact, Page, Sign, Topic};
use crate::dialect::Speaker;

pub(crate) struct ReservationSweeper;

impl Controller for ReservationSweeper {
    type Object = AddressReservation;
    /// Whether the claim has noted this address, or still may.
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
        let Some(Fact { pool, claim, sign: Sign::Reservation { uid, claim_uid, .. } }) =
            Fact::of(&Object::of(reservation))
        else {
            // A later release may have made it, for a kind of pool that this one does not know.
            return Ok(true);
        };
        let is_listed =
            |page: &Page| page.reserved(&claim, &claim_uid).iter().any(|(other, _)| **other == uid);
        let is_needed = || book::read(view, &pool, &[Topic::Claim(claim.clone())], is_listed);
        if is_needed()? {
            return Ok(true);
        }
        view.refresh(&claim.dialect.claim_kind(), &claim.key).await?;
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
pub(crate) struct AddressSweeper<S>(pub(crate) PhantomData<S>);

impl<S: Speaker> Controller for AddressSweeper<S> {
    type Object = S::Address;
    /// Whether the claim is gone.
    type Observed = bool;
    type Action = Infallible;

    const FINALIZER: Option<&'static str> = Some(S::DIALECT.address_finalizer());
    const NEEDS_CLUSTER: bool = false;
    const HAS_STATUS: bool = false;
    const IN_EVERY_SHARD: bool = true;

    /// One whose claim is yet to arrive has no owners, or has its claim among those set aside.
    fn concerns(address: &Object) -> bool {
        let Some(fact) = Fact::of(address).filter(|fact| fact.claim.dialect == S::DIALECT) else {
            return false;
        };
        let mut owners = address.metadata.owner_references.iter().flatten();
        let has_lost_its_claim = owners.any(|owner| owner.kind == fact.pool.kind.resource().kind)
            && owners::name_of::<S::Claim>(address).is_none();
        address.has_finalizer(S::DIALECT.address_finalizer()) && (address.is_deleting() || has_lost_its_claim)
    }

    async fn observe(&self, address: &S::Address, _: &Context, view: &View) -> Result<bool, Error> {
        let Some(Fact { pool, claim, .. }) = Fact::of(&Object::of(address)) else { return Ok(false) };
        if !claim.key.name.is_empty() {
            view.refresh(&claim.dialect.claim_kind(), &claim.key).await?;
        }
        book::read(view, &pool, &[Topic::Claim(claim.clone())], |page| {
            !page.signs(&claim).iter().any(|sign| matches!(sign, Sign::Claim { .. }))
        })
    }

    fn plan(address: &S::Address, is_claim_gone: &bool, context: &Context) -> Plan<S::Address> {
        let mut plan = Plan::new(address, context);
        plan.provisional();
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
