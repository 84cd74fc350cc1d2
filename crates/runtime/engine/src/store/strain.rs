//! How slowly the API server takes our writes.

use std::time::Duration;

use parking_lot::Mutex;

/// Making a cluster takes about this many writes that wait for each other.
const WRITES_IN_A_ROW: u32 = 50;
const LEAST_PATIENCE: Duration = Duration::from_secs(2);
const MOST_PATIENCE: Duration = Duration::from_mins(1);
/// Roughly how many of the latest writes make the average.
const SPAN: u32 = 16;

/// The moving average of a write's duration.
#[derive(Default)]
pub(crate) struct Strain(Mutex<Duration>);

impl Strain {
    pub(crate) fn record(&self, write: Duration) {
        let mut average = self.0.lock();
        *average = (*average * (SPAN - 1) + write) / SPAN;
    }

    /// How long an [interim](crate::Plan::interim) status may stay unwritten. With a fixed time, a busy server
    /// would see every status last that long, and get more writes for being busy.
    pub(crate) fn patience(&self) -> Duration {
        (*self.0.lock() * WRITES_IN_A_ROW).clamp(LEAST_PATIENCE, MOST_PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patience_grows_and_shrinks_with_the_duration_of_writes_within_limits() {
        let strain = Strain::default();
        for (milliseconds, seconds) in [(10, 2.0), (200, 10.0), (9_000, 60.0), (10, 2.0)] {
            (0..200).for_each(|_| strain.record(Duration::from_millis(milliseconds)));
            assert_eq!(strain.patience().as_secs_f64().round(), seconds);
        }
    }
}
