//! How full etcd and its disk are, and what that calls for. No I/O.

use std::time::Duration;

use serde::Serialize;

const MIB: u64 = 1 << 20;
/// Room for two of etcd's log files, which it must be able to write at any time.
const LOG_ROOM: u64 = 128 * MIB;
/// Watches resume from etcd's history, so a burst of writes alone is no reason to drop it.
const COMPACTION_DELAY: Duration = Duration::from_mins(1);

/// etcd's database, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// What the quota limits. Only defragmenting makes it smaller.
    pub size: u64,
    /// The part of the size that holds objects and their history.
    pub in_use: u64,
    pub quota: u64,
    /// Whether etcd has raised the alarm with which it refuses writes. It never lifts that by itself.
    pub full: bool,
}

impl Storage {
    pub(crate) fn is_nearly_full(self) -> bool {
        self.in_use >= self.share(80)
    }

    /// The API server compacts every five minutes, but that takes a write, which a full etcd refuses.
    pub(crate) fn needs_compaction(self, nearly_full_for: Duration) -> bool {
        self.full || self.is_nearly_full() && nearly_full_for >= COMPACTION_DELAY
    }

    /// etcd counts freed pages only as it writes, so a full one does not show what a compaction has gained.
    /// Defragmenting writes a second copy, and etcd crashes if the disk has no room for that.
    pub(crate) fn needs_defragmenting(self, just_compacted: bool, free_disk: u64) -> bool {
        let gains = self.size.saturating_sub(self.in_use) >= self.share(10) || self.full && just_compacted;
        gains && free_disk >= self.in_use.saturating_add(LOG_ROOM)
    }

    /// With less room than this, the next writes would raise the alarm again.
    pub(crate) fn can_be_disarmed(self) -> bool {
        self.full && self.size <= self.share(90)
    }

    fn share(self, percent: u64) -> u64 {
        self.quota / 100 * percent
    }
}

/// The free space below which the disk is reported: more than it takes to defragment.
pub(crate) fn wanted_disk(storage: Option<Storage>) -> u64 {
    storage.map_or(0, |storage| storage.in_use).saturating_add(2 * LOG_ROOM)
}

pub(crate) fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes / MIB)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Sizes in percent of a quota of 2000 MiB.
    pub(crate) fn storage(size: u64, in_use: u64, full: bool) -> Storage {
        Storage { size: size * 20 * MIB, in_use: in_use * 20 * MIB, quota: 2000 * MIB, full }
    }

    #[test]
    fn history_is_dropped_when_etcd_is_full_or_stays_nearly_full() {
        for (storage, seconds, expected) in [
            (storage(100, 100, true), 0, true),
            (storage(85, 85, false), 59, false),
            (storage(85, 85, false), 60, true),
            (storage(85, 79, false), 600, false),
        ] {
            assert_eq!(storage.needs_compaction(Duration::from_secs(seconds)), expected, "{storage:?}");
        }
    }

    #[test]
    fn defragmenting_needs_a_gain_and_room_on_the_disk() {
        for (storage, just_compacted, free_mebibytes, expected) in [
            (storage(30, 20, false), false, 528, true),
            (storage(30, 20, false), false, 527, false),
            (storage(9, 1, false), true, 9000, false),
            (storage(100, 100, true), true, 9000, true),
            (storage(100, 100, true), false, 9000, false),
        ] {
            assert_eq!(
                storage.needs_defragmenting(just_compacted, free_mebibytes * MIB),
                expected,
                "{storage:?}"
            );
        }
    }

    #[test]
    fn a_full_etcd_that_is_no_longer_nearly_full_always_has_a_next_step() {
        for size in 0..=101 {
            for in_use in 0..=size.min(79) {
                let storage = storage(size, in_use, true);
                let has_step = storage.needs_defragmenting(false, wanted_disk(Some(storage)));
                assert!(has_step || storage.can_be_disarmed(), "{storage:?}");
            }
        }
        assert!(!storage(95, 95, true).can_be_disarmed() && !storage(5, 5, false).can_be_disarmed());
    }
}
