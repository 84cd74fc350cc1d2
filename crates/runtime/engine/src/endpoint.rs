//! The limits on calls to the outside. Each endpoint has its own, so a slow one delays no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::{Backoff, Error};

const MOST_CALLS_AT_ONCE: usize = 16;
/// It limits how old an observation can be when its plan is made.
const QUEUE_DEADLINE: Duration = Duration::from_mins(1);
const CALL_DEADLINE: Duration = Duration::from_secs(90);

/// Who answers a [`Question`](crate::Question).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint(pub String);

/// Sees each call before it is made, and fails it by returning an error.
pub(crate) type Interceptor = Arc<dyn Fn(&Endpoint) -> Result<(), Error> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Endpoints {
    in_use: Mutex<BTreeMap<Endpoint, Arc<Limits>>>,
    interceptor: Option<Interceptor>,
}

struct Limits {
    permits: Semaphore,
    /// It keeps no cause, because one object's error may name what another's users must not see.
    backoff: Backoff<()>,
}

impl Endpoints {
    pub(crate) fn intercepted_by(interceptor: Interceptor) -> Self {
        Self { interceptor: Some(interceptor), ..Self::default() }
    }

    /// `what` completes "the call to ...".
    pub(crate) async fn call<T>(
        &self,
        endpoint: &Endpoint,
        what: &str,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let limits = self.limits(endpoint);
        // One text for every sort of delay, so that the condition which reports it does not keep changing.
        let too_late = || Error::Deadline(format!("the call to {what}"));
        let _permit = timeout(QUEUE_DEADLINE, limits.permits.acquire()).await.map_err(|_| too_late())?;
        limits.backoff.wait().await.map_err(|()| too_late())?;
        let intercepted = async {
            self.interceptor.as_ref().map_or(Ok(()), |intercept| intercept(endpoint))?;
            call.await
        };
        let answer = timeout(CALL_DEADLINE, intercepted).await.unwrap_or_else(|_| Err(too_late()));
        if answer.as_ref().is_err_and(Error::is_outage) {
            limits.backoff.record_outage((), None);
        } else {
            limits.backoff.record_answer();
        }
        answer
    }

    fn limits(&self, endpoint: &Endpoint) -> Arc<Limits> {
        let mut in_use = self.in_use.lock();
        in_use.retain(|_, limits| Arc::strong_count(limits) > 1 || !limits.backoff.is_idle());
        let new = || Limits { permits: Semaphore::new(MOST_CALLS_AT_ONCE), backoff: Backoff::default() };
        in_use.entry(endpoint.clone()).or_insert_with(|| new().into()).clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use keelwright_client::ServerError;
    use tokio::time::{Instant, sleep};

    use super::*;

    /// When a call that takes this long ends, in seconds from now, and whether it succeeded.
    async fn timed(endpoints: &Endpoints, name: &str, seconds: u64) -> (u64, bool) {
        let start = Instant::now();
        let call = async {
            sleep(Duration::from_secs(seconds)).await;
            Ok(())
        };
        let answer = endpoints.call(&Endpoint(name.into()), "read", call).await;
        (start.elapsed().as_secs(), answer.is_ok())
    }

    async fn fail(endpoints: &Endpoints, error: ServerError) {
        let call = async { Err::<(), _>(Error::server("read", error)) };
        endpoints.call(&Endpoint("a".into()), "read", call).await.unwrap_err();
    }

    #[tokio::test(start_paused = true)]
    async fn calls_queue_only_behind_those_of_their_own_endpoint_and_not_for_ever() {
        let endpoints = Endpoints::default();
        let slow = join_all((0..3 * MOST_CALLS_AT_ONCE).map(|_| timed(&endpoints, "slow", 40)));
        let (slow, quick) = tokio::join!(slow, timed(&endpoints, "quick", 1));
        assert_eq!(quick, (1, true));
        let batches = [(40, true), (80, true), (60, false)].map(|end| vec![end; MOST_CALLS_AT_ONCE]);
        assert_eq!(slow, batches.concat());
        assert_eq!(timed(&endpoints, "hanging", 1_000).await, (90, false));
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_pauses_its_endpoint_and_a_refusal_does_not() {
        let endpoints = Endpoints::default();
        for _ in 0..5 {
            fail(&endpoints, ServerError::Refused { code: 500, message: "this object".into() }).await;
        }
        assert_eq!(timed(&endpoints, "a", 0).await, (0, true));
        for _ in 0..5 {
            fail(&endpoints, ServerError::Unanswered("down".into())).await;
        }
        assert_eq!(
            [timed(&endpoints, "a", 0).await, timed(&endpoints, "b", 0).await],
            [(0, false), (0, true)]
        );
        sleep(Duration::from_secs(4)).await;
        assert_eq!(timed(&endpoints, "a", 0).await, (0, true));
    }
}
