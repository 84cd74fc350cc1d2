//! Keeps one run of etcd below its quota, and makes it take writes again once it has been full.

use std::time::Duration;

use tokio::time::Instant;

use crate::etcd::Etcd;
use crate::home::Home;
use crate::https::{CallError, CallResult};
use crate::logs::note;
use crate::problem::Problem;
use crate::storage::mebibytes;

pub(crate) struct Maintenance<'a> {
    home: &'a Home,
    etcd: &'a Etcd,
    quota: Option<u64>,
    /// When etcd last had room, or was compacted. `None` at first, when no watch needs its history yet.
    last_had_room: Option<Instant>,
    /// The revision of the last compaction. Until a deletion moves it on, a full etcd gains nothing by another.
    compacted: Option<u64>,
}

impl<'a> Maintenance<'a> {
    pub(crate) fn new(home: &'a Home, etcd: &'a Etcd) -> Self {
        Self { home, etcd, quota: None, last_had_room: None, compacted: None }
    }

    /// Takes the steps that are due. Returns why etcd is still full, if it is.
    pub(crate) async fn round(&mut self) -> CallResult<Option<Problem>> {
        let quota = match self.quota {
            Some(quota) => quota,
            None => *self.quota.insert(self.etcd.quota().await?),
        };
        let (mut storage, revision) = self.etcd.storage(quota).await?;
        let nearly_full_for =
            self.last_had_room.map_or(Duration::MAX, |last_had_room| last_had_room.elapsed());
        let compacts = storage.needs_compaction(nearly_full_for) && self.compacted != Some(revision);
        if compacts {
            note(&format!("compacting etcd, which has {} in use", mebibytes(storage.in_use)));
            self.etcd.compact(revision).await?;
            storage = self.etcd.storage(quota).await?.0;
        }
        if compacts || !storage.is_nearly_full() {
            self.last_had_room = Some(Instant::now());
        }

        let free_disk = self.home.free_space().map_err(CallError::Disk)?;
        let defragments = storage.needs_defragmenting(compacts, free_disk);
        if defragments {
            note(&format!("defragmenting etcd, whose database has {}", mebibytes(storage.size)));
            self.etcd.defragment().await?;
            storage = self.etcd.storage(quota).await?.0;
        }
        // A round that failed, or found no room on the disk, is repeated from the compaction.
        if compacts && defragments {
            self.compacted = Some(revision);
        }

        if storage.can_be_disarmed() {
            self.etcd.disarm().await?;
            note(&format!("etcd takes writes again, with {} in use", mebibytes(storage.in_use)));
            return Ok(None);
        }
        if !storage.full {
            return Ok(None);
        }
        Ok(Problem::of_disk(free_disk, Some(storage)).or_else(|| Problem::of_etcd(storage, true)))
    }
}
