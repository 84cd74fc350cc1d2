//! Spreading retries, so that all that failed together does not come back together.

use std::hash::Hash;
use std::time::Duration;

use keelwright_object::fingerprint;

/// Between half of `delay` and all of it. It is derived from `retry`, which names the retrier and the attempt, and is
/// not random, so that simulations are repeatable.
pub fn jittered(delay: Duration, retry: &impl Hash) -> Duration {
    const STEPS: u32 = 1024;
    let step = u32::try_from(fingerprint(retry) % u64::from(STEPS)).unwrap_or_default();
    delay - delay / 2 / STEPS * step
}
