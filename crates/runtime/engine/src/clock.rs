//! The time, real or simulated.

use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    /// Follows Tokio's clock, which a test can pause and advance.
    Simulated {
        epoch: Timestamp,
        start: Instant,
    },
}

impl Clock {
    pub fn simulated(epoch: Timestamp) -> Self {
        Self::Simulated { epoch, start: Instant::now() }
    }

    pub fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
            Self::Simulated { epoch, start } => {
                epoch.saturating_add(start.elapsed()).unwrap_or(Timestamp::MAX)
            }
        }
    }
}
