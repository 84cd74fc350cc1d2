//! Claims and pools that another IPAM controller served before. They have its finalizer, and none of our state.

use keelwright_engine::Wait;
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_object::ApiObject;

use crate::ids::ClaimApi;
use crate::reasons;

/// Why such a pool waits if it has no status, which shows that it was moved or restored.
pub(crate) const UNKNOWN_CLAIM_COUNT: &str =
    "It comes from another controller, which did not note how many claims it has";

/// Whether another controller has worked on the claim. Only its IPAddress then says which address it has.
pub(crate) fn is_foreign_claim(claim: &impl ApiObject, api: ClaimApi) -> bool {
    claim.has_finalizer(api.claim_finalizer())
        && claim.annotation(STATE_ANNOTATION).is_none()
        && !restore::is_overridden(claim)
}

/// What such a claim reports until its IPAddress is restored.
pub(crate) fn missing_address() -> Wait {
    let message = format!(
        "Another controller served it, and its IPAddress has not arrived. If it had none, annotate it with \
         {RESTORE_COMPLETE}=true"
    );
    Wait::new(reasons::ADDRESS_NOT_ARRIVED, message)
}
