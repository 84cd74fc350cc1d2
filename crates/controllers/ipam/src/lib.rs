//! Address pools: one allocator behind the in-cluster and Metal3 APIs.
//!
//! A claim gets its address in four steps, and any of them may be the last before a crash or a backup:
//!
//! 1. It creates an AddressReservation, whose name follows from pool and address. The API server lets only
//!    one such create succeed, and uniqueness rests on nothing else.
//! 2. The pool enters the claim in its roll, so that a restored pool knows whom to wait for. It first looks
//!    at which addresses Nodes have.
//! 3. The claim notes the address in its own metadata. From here on the address never changes.
//! 4. The IPAddress is made.
//!
//! The reservation is deleted only after the claim is gone.

pub mod allocator;
mod arrivals;
mod book;
mod claim;
mod dialect;
mod guard;
mod inspection;
mod names;
mod nodes;
mod pool;
pub mod reasons;
mod roll;
mod sweep;

use std::marker::PhantomData;

use keelwright_api::ipam::{
    GlobalInClusterIPPool, GlobalInClusterPrefixPool, InClusterIPPool, InClusterPrefixPool, metal3,
};
use keelwright_engine::Engine;

use self::claim::ClaimController;
use self::dialect::{InCluster, Metal3, Metal3Contract, Speaker};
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
    register_dialect::<InCluster>(engine);
    register_dialect::<Metal3Contract>(engine);
    register_dialect::<Metal3>(engine);
    engine.register(ReservationSweeper);
}

fn register_dialect<S: Speaker>(engine: &mut Engine) {
    engine.register(ClaimController::<S>(PhantomData));
    engine.register(AddressSweeper::<S>(PhantomData));
}
