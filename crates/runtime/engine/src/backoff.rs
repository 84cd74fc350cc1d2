//! Leaving a service alone while it is down, or asks us to slow down.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(15);
/// A pause with more than this to go fails the call, so that its object can report the cause.
const LONGEST_SLEEP: Duration = Duration::from_secs(2);

/// The pause that all callers of one service share. It doubles with each failure in a row.
pub struct Backoff<E>(Mutex<Option<Outage<E>>>);

struct Outage<E> {
    cause: E,
    pause: Duration,
    until: Instant,
}

impl<E> Default for Backoff<E> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<E: Clone> Backoff<E> {
    /// Waits out a short pause. A longer one is an error, with the failure that caused it.
    pub async fn wait(&self) -> Result<(), E> {
        let outage = self.0.lock().as_ref().map(|outage| (outage.until, outage.cause.clone()));
        match outage {
            Some((until, cause)) if until > Instant::now() + LONGEST_SLEEP => return Err(cause),
            Some((until, _)) => tokio::time::sleep_until(until).await,
            None => {}
        }
        Ok(())
    }

    /// Calls that were under way together do not end a pause.
    pub fn record_answer(&self) {
        self.0.lock().take_if(|outage| outage.until <= Instant::now());
    }

    /// Calls that were under way together do not double the pause.
    pub fn record_outage(&self, cause: E, retry_after: Option<Duration>) {
        let mut outage = self.0.lock();
        let now = Instant::now();
        let (pause, earliest) = match &*outage {
            None => (FIRST_PAUSE, now),
            Some(last) if now < last.until => (last.pause, last.until),
            Some(last) => (LONGEST_PAUSE.min(last.pause * 2), now),
        };
        let until = now + retry_after.map_or(pause, |asked| asked.clamp(pause, LONGEST_RETRY_AFTER));
        *outage = Some(Outage { cause, pause, until: until.max(earliest) });
    }

    /// Whether a new back-off would do as well, since nothing has failed for a while.
    pub(crate) fn is_idle(&self) -> bool {
        self.0.lock().as_ref().is_none_or(|outage| outage.until + 2 * LONGEST_PAUSE < Instant::now())
    }
}
