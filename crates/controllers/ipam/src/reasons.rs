//! The reasons for which this crate's objects wait. `docs/troubleshooting.md` explains each.

keelwright_engine::declare_reasons! {
    ADDRESS_IN_USE = "AddressInUse",
    ADDRESS_NOT_ARRIVED = "AddressNotArrived",
    ALLOCATION_FAILED = "AllocationFailed",
    DELETING = "Deleting",
    INVALID_SPEC = "InvalidSpec",
    POOL_EXHAUSTED = "PoolExhausted",
    POOL_NOT_READY = "PoolNotReady",
    POOL_PAUSED = "PoolPaused",
    RESTORE_INCOMPLETE = "RestoreIncomplete",
    REUSE_GRACE_PERIOD = "ReuseGracePeriod",
}
