//! Address pools: one allocator behind the in-cluster and Metal3 APIs.
//!
//! A claim gets its address in four steps, and any of them may be the last before a crash or a backup:
//!
//! 1. It creates an AddressReservation, whose name follows from pool and address. The API server lets only
//!    one such create succeed, and uniqueness rests on nothing else.
//! 2. The pool admits the claim: it adds it to its expected claims, so that a restored pool knows what to wait for.
//!    It first checks which addresses Nodes have.
//! 3. The claim stores the address in its persisted state. From here on the address never changes.
//! 4. The IPAddress is made.
//!
//! The reservation is deleted only after the claim is gone.

mod adoption;
pub mod allocator;
mod claim;
mod claim_api;
mod guard;
mod ids;
mod index;
mod inspection;
mod pool;
pub mod reasons;
mod restore;
mod state;
mod sweep;

use std::marker::PhantomData;

use keelwright_api::ipam::{
    GlobalInClusterIPPool, GlobalInClusterPrefixPool, InClusterIPPool, InClusterPrefixPool, metal3,
};
use keelwright_engine::Engine;

use self::claim::ClaimController;
use self::claim_api::{ClaimApiTypes, InCluster, Metal3, Metal3Contract};
pub use self::guard::guards;
pub use self::inspection::{Inspection, inspect};
use self::pool::PoolController;
use self::sweep::{AddressSweeper, ReservationSweeper};

pub fn register(engine: &mut Engine) {
    engine.register(PoolController::<InClusterIPPool>(PhantomData));
    engine.register(PoolController::<GlobalInClusterIPPool>(PhantomData));
    engine.register(PoolController::<InClusterPrefixPool>(PhantomData));
    engine.register(PoolController::<GlobalInClusterPrefixPool>(PhantomData));
    engine.register(PoolController::<metal3::IPPool>(PhantomData));
    register_claim_api::<InCluster>(engine);
    register_claim_api::<Metal3Contract>(engine);
    register_claim_api::<Metal3>(engine);
    engine.register(ReservationSweeper);
}

fn register_claim_api<S: ClaimApiTypes>(engine: &mut Engine) {
    engine.register(ClaimController::<S>(PhantomData));
    engine.register(AddressSweeper::<S, false>(PhantomData));
    if S::API.other_address_finalizer() != S::API.address_finalizer() {
        engine.register(AddressSweeper::<S, true>(PhantomData));
    }
}
