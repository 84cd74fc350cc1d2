//! The supervisor's record of its processes. It outlives the supervisor, so that its orphans can be found.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::component::Component;
use crate::error::{Error, Result};
use crate::home::{self, Home};
use crate::process::Process;

/// Short, because every child is safe to kill.
pub(crate) const CHILD_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProcessTable {
    scope: BootAndFolder,
    pub(crate) supervisor: Process,
    /// The settings that the child which serves the webhooks was started with.
    pub(crate) controllers: bool,
    #[serde(default)]
    pub(crate) without: Vec<String>,
    #[serde(default)]
    pub(crate) flags: BTreeMap<String, String>,
    pub(crate) children: BTreeMap<Component, Child>,
}

/// A process table from before a reboot, or in a copy of the folder, describes processes that are not ours.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct BootAndFolder {
    boot: String,
    device: u64,
    inode: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Child {
    pub(crate) process: Option<Process>,
    pub(crate) ready: bool,
    pub(crate) restarts: u32,
    /// Why its last probe failed. For an etcd that is ready, why it stays full.
    pub(crate) blocker: Option<String>,
    /// How it ended, if that was before it became ready and it has not been ready since.
    pub(crate) failure: Option<String>,
}

impl Child {
    pub(crate) fn live_pid(&self) -> Option<u32> {
        self.process.filter(|process| process.is_alive()).map(|process| process.pid)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.ready && self.blocker.is_none() && self.live_pid().is_some()
    }
}

impl ProcessTable {
    pub(crate) fn new(home: &Home, supervisor: Process, controllers: bool) -> Result<Self> {
        let children = Component::ALL.map(|component| (component, Child::default())).into();
        Ok(Self {
            scope: BootAndFolder::current(home)?,
            supervisor,
            controllers,
            without: Vec::new(),
            flags: BTreeMap::new(),
            children,
        })
    }

    /// Only a power cut can damage the file, and that leaves no process to account for.
    pub(crate) fn load(home: &Home) -> Option<Self> {
        let process_table: Self = serde_json::from_slice(&fs::read(home.process_table()).ok()?).ok()?;
        (process_table.scope == BootAndFolder::current(home).ok()?).then_some(process_table)
    }

    /// The process table of a supervisor that is alive.
    pub(crate) fn load_live(home: &Home) -> Option<Self> {
        Self::load(home).filter(|process_table| process_table.supervisor.is_alive())
    }

    pub(crate) fn save(&self, home: &Home) -> Result<()> {
        let path = home.process_table();
        let text =
            serde_json::to_string_pretty(self).map_err(|error| Error::file("write", &path)(error.into()))?;
        home::write_volatile(&path, &text)
    }

    /// Stops each child before the one that it depends on.
    pub(crate) async fn stop_children(&self) -> Result<()> {
        for process in self.children.values().rev().filter_map(|child| child.process) {
            process.stop(CHILD_GRACE).await?;
        }
        Ok(())
    }

    /// Stops what the last supervisor left behind, and forgets it. The caller holds the supervisor's lock.
    pub(crate) async fn clear(home: &Home) -> Result<()> {
        if let Some(process_table) = Self::load(home) {
            process_table.stop_children().await?;
        }
        home::remove(&home.process_table())
    }
}

impl BootAndFolder {
    fn current(home: &Home) -> Result<Self> {
        let boot_id = Path::new("/proc/sys/kernel/random/boot_id");
        let boot = fs::read_to_string(boot_id).map_err(Error::file("read", boot_id))?;
        let folder = fs::metadata(&home.0).map_err(Error::file("read", &home.0))?;
        Ok(Self { boot: boot.trim().into(), device: folder.dev(), inode: folder.ino() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::home::tests::claimed;
    use crate::process::tests::idle_shell;

    /// Whether an orphan survives `clear`, once `store` has put its process table into the home.
    async fn orphan_survives(store: impl FnOnce(ProcessTable, &Home)) -> bool {
        let (_folder, home) = claimed();
        let (mut orphan, process) = idle_shell("true");
        let mut process_table = ProcessTable::new(&home, process, true).unwrap();
        process_table.children.insert(Component::Etcd, Child { process: Some(process), ..Child::default() });
        store(process_table, &home);
        ProcessTable::clear(&home).await.unwrap();
        assert!(!home.process_table().exists());
        orphan.wait().unwrap().success()
    }

    #[tokio::test]
    async fn an_orphan_is_stopped() {
        assert!(!orphan_survives(|process_table, home| process_table.save(home).unwrap()).await);
    }

    #[tokio::test]
    async fn a_process_table_from_before_a_reboot_stops_nothing() {
        let before_reboot = |mut process_table: ProcessTable, home: &Home| {
            process_table.scope.boot = "earlier".into();
            process_table.save(home).unwrap();
        };
        assert!(orphan_survives(before_reboot).await);
    }

    #[tokio::test]
    async fn a_process_table_copied_from_another_plane_stops_nothing() {
        let (_folder, original) = claimed();
        let copied = |mut process_table: ProcessTable, home: &Home| {
            process_table.scope = BootAndFolder::current(&original).unwrap();
            process_table.save(home).unwrap();
        };
        assert!(orphan_survives(copied).await);
    }
}
