//! How long our writes to the API server take.

use std::time::Duration;

use parking_lot::Mutex;

/// Making a cluster takes about this many writes that wait for each other.
const WRITES_IN_A_ROW: u32 = 50;
const SHORTEST_DELAY: Duration = Duration::from_secs(2);
const LONGEST_DELAY: Duration = Duration::from_mins(1);
/// Roughly how many of the latest writes make the average.
const SPAN: u32 = 16;

/// The moving average of a write's duration.
#[derive(Default)]
pub(crate) struct WriteLatency(Mutex<Duration>);

impl WriteLatency {
    pub(crate) fn record(&self, write: Duration) {
        let mut average = self.0.lock();
        *average = (*average * (SPAN - 1) + write) / SPAN;
    }

    /// How long an [interim](crate::Plan::mark_status_interim) status may stay unwritten. It grows with the latency: on
    /// a slow server every interim status would outlast a fixed delay, and add to the load.
    pub(crate) fn interim_delay(&self) -> Duration {
        (*self.0.lock() * WRITES_IN_A_ROW).clamp(SHORTEST_DELAY, LONGEST_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interim_delay_grows_and_shrinks_with_the_duration_of_writes_within_limits() {
        let latency = WriteLatency::default();
        for (milliseconds, seconds) in [(10, 2.0), (200, 10.0), (9_000, 60.0), (10, 2.0)] {
            (0..200).for_each(|_| latency.record(Duration::from_millis(milliseconds)));
            assert_eq!(latency.interim_delay().as_secs_f64().round(), seconds);
        }
    }
}
