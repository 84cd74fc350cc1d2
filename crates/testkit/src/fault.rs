//! What can go wrong in a run.

use std::fmt;

use crate::random::Random;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The controllers die right after the write, and start again with empty caches.
    Crash,
    /// The write happens, and its answer never arrives.
    LostReply,
    /// The server refuses the write with an internal error.
    Refusal,
    /// From the write on, watches lag by seconds, each kind by its own amount.
    StaleCaches,
    /// After the write, another tool restores the objects into a new management cluster.
    Restore,
    /// After the write, the user pauses the clusters for a while.
    Pause,
}

const KINDS: [Kind; 6] =
    [Kind::Crash, Kind::LostReply, Kind::Refusal, Kind::StaleCaches, Kind::Restore, Kind::Pause];

/// One fault, at the controllers' write with this number after the scenario's change, counted from 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    pub(crate) write: u64,
}

impl Fault {
    /// Each kind at each of `writes`, or at a sample of that many spread over them that includes the last.
    pub(crate) fn all(writes: u64, sample: Option<u64>, random: &mut Random) -> Vec<Self> {
        let count = sample.map_or(writes, |sample| sample.min(writes));
        let mut faults = Vec::new();
        for kind in KINDS {
            for part in 1..=count {
                let (after, until) = (writes * (part - 1) / count, writes * part / count);
                let write = if part == count { writes } else { until - random.below(until - after) };
                faults.push(Self { kind, write });
            }
        }
        faults
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}@{}", self.kind, self.write)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crashes(writes: u64, sample: Option<u64>) -> Vec<u64> {
        let faults = Fault::all(writes, sample, &mut Random(1));
        faults.iter().filter(|fault| fault.kind == Kind::Crash).map(|fault| fault.write).collect()
    }

    #[test]
    fn a_sweep_hits_every_write_and_a_sample_is_spread() {
        assert_eq!(crashes(5, None), [1, 2, 3, 4, 5]);
        assert_eq!(crashes(2, Some(4)), [1, 2]);
        let quarters: Vec<u64> = crashes(100, Some(4)).iter().map(|write| (write - 1) / 25).collect();
        assert_eq!(quarters, [0, 1, 2, 3]);
    }
}
