//! What can go wrong in a run.

use std::fmt;
use std::str::FromStr;

use anyhow::Context;

use crate::random::Random;
use crate::world::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The controllers die right after the write, and start again with empty caches.
    Crash,
    /// The write happens, and its answer never arrives.
    LostReply,
    /// The server refuses the write with an internal error.
    Refusal,
    /// From the write on, watches lag by seconds, and now and then one breaks.
    StaleCaches,
    /// After the write, another tool restores the objects into a new management cluster.
    Restore,
    /// After the write, the user pauses the clusters for a while.
    Pause,
    /// After the write, the user moves everything to another management cluster.
    Move,
    /// The command dies right after the write, and is repeated.
    Kill,
    /// The command dies right after the write. The user aborts it, which dies once too, and then starts anew.
    Abort,
    /// After the write, something around the controllers fails for a while.
    World(Failure),
}

/// What can happen at a write of the controllers.
pub(crate) const OF_CONTROLLERS: [Kind; 6] =
    [Kind::Crash, Kind::LostReply, Kind::Refusal, Kind::StaleCaches, Kind::Restore, Kind::Pause];
/// What can happen at a write of `move` or `restore`.
pub(crate) const OF_COMMANDS: [Kind; 6] =
    [Kind::Kill, Kind::Abort, Kind::LostReply, Kind::Refusal, Kind::StaleCaches, Kind::Crash];

/// What can happen to the controllers while the world is failing.
const WITHIN_A_FAILURE: [Kind; 4] = [Kind::Crash, Kind::LostReply, Kind::Refusal, Kind::StaleCaches];

const SAMPLE: u64 = 8;
/// How many writes apart the two faults of one run are at most, so that they often overlap.
const PAIR_SPREAD: u64 = 10;

/// One fault, at the write with this number after the scenario's change, counted from 1. If that change is a
/// move or restore, the command's writes are counted, and otherwise the controllers'.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    pub(crate) write: u64,
}

impl Fault {
    /// Each kind at one of the writes. A sweep ends the writer after every write and loses every reply, and
    /// tries the other kinds at a sample that is spread over the writes and includes the last.
    pub(crate) fn all(kinds: &[Kind], writes: u64, sweeps: bool, random: &mut Random) -> Vec<Self> {
        let mut faults = Vec::new();
        for &kind in kinds {
            let count = writes.min(match kind {
                _ if !sweeps => 1,
                Kind::Crash if kinds.contains(&Kind::Kill) => SAMPLE,
                Kind::Crash | Kind::LostReply | Kind::Move | Kind::Kill | Kind::Abort => writes,
                _ => SAMPLE,
            });
            for part in 1..=count {
                let (after, until) = (writes * (part - 1) / count, writes * part / count);
                let write =
                    if sweeps && part == count { writes } else { until - random.below(until - after) };
                faults.push(Self { kind, write });
            }
        }
        faults
    }

    /// A failure of the world at any of the writes, and soon after it a second fault.
    pub(crate) fn pair(first: Failure, writes: u64, random: &mut Random) -> Vec<Self> {
        let others = Failure::ALL.into_iter().filter(|other| *other != first).map(Kind::World);
        let kinds: Vec<_> = others.chain(WITHIN_A_FAILURE).collect();
        let write = 1 + random.below(writes);
        let second = Self { kind: *random.pick(&kinds), write: write + 1 + random.below(PAIR_SPREAD) };
        vec![Self { kind: Kind::World(first), write }, second]
    }
}

impl FromStr for Fault {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (name, write) = text.split_once('@').context("a fault looks like Crash@17")?;
        let mut kinds = OF_CONTROLLERS
            .into_iter()
            .chain(OF_COMMANDS)
            .chain([Kind::Move])
            .chain(Failure::ALL.map(Kind::World));
        let kind = kinds.find(|kind| kind.to_string() == name).context("no such kind of fault")?;
        Ok(Self { kind, write: write.parse()? })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::World(failure) => write!(f, "{failure:?}"),
            other => write!(f, "{other:?}"),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.kind, self.write)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crashes(writes: u64, sweeps: bool) -> Vec<u64> {
        let faults = Fault::all(&OF_CONTROLLERS, writes, sweeps, &mut Random(1));
        faults.iter().filter(|fault| fault.kind == Kind::Crash).map(|fault| fault.write).collect()
    }

    #[test]
    fn a_sweep_crashes_at_every_write_and_a_plain_run_at_one() {
        assert_eq!(crashes(5, true), [1, 2, 3, 4, 5]);
        assert_eq!(crashes(1, false), [1]);
        assert!(matches!(crashes(100, false)[..], [1..=100]));
    }
}
