//! The supervisor's account of its processes, which outlives it so that its orphans can be found.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::home::{self, Home};
use crate::process::Process;
use crate::role::Role;

/// Short, because every child is safe to kill.
pub(crate) const CHILD_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Roster {
    scope: Scope,
    pub(crate) supervisor: Process,
    /// The settings that the child which serves the webhooks was started with.
    pub(crate) controllers: bool,
    #[serde(default)]
    pub(crate) without: Vec<String>,
    #[serde(default)]
    pub(crate) flags: BTreeMap<String, String>,
    pub(crate) children: BTreeMap<Role, Child>,
}

/// A roster from before a reboot, or in a copy of the folder, describes processes that are not ours.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Scope {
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

impl Roster {
    pub(crate) fn new(home: &Home, supervisor: Process, controllers: bool) -> Result<Self> {
        let children = Role::ALL.map(|role| (role, Child::default())).into();
        Ok(Self {
            scope: Scope::current(home)?,
            supervisor,
            controllers,
            without: Vec::new(),
            flags: BTreeMap::new(),
            children,
        })
    }

    /// Only a power cut can damage the file, and that leaves no process to account for.
    pub(crate) fn load(home: &Home) -> Option<Self> {
        let roster: Self = serde_json::from_slice(&fs::read(home.roster()).ok()?).ok()?;
        (roster.scope == Scope::current(home).ok()?).then_some(roster)
    }

    /// The roster of a supervisor that is alive.
    pub(crate) fn load_live(home: &Home) -> Option<Self> {
        Self::load(home).filter(|roster| roster.supervisor.is_alive())
    }

    pub(crate) fn save(&self, home: &Home) -> Result<()> {
        let path = home.roster();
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
        if let Some(roster) = Self::load(home) {
            roster.stop_children().await?;
        }
        home::remove(&home.roster())
    }
}

impl Scope {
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
    use crate::process::tests::idler;

    /// Whether an orphan survives `clear`, once `store` has put its roster into the home.
    async fn orphan_survives(store: impl FnOnce(Roster, &Home)) -> bool {
        let (_folder, home) = claimed();
        let (mut orphan, process) = idler("true");
        let mut roster = Roster::new(&home, process, true).unwrap();
        roster.children.insert(Role::Etcd, Child { process: Some(process), ..Child::default() });
        store(roster, &home);
        Roster::clear(&home).await.unwrap();
        assert!(!home.roster().exists());
        orphan.wait().unwrap().success()
    }

    #[tokio::test]
    async fn an_orphan_is_stopped() {
        assert!(!orphan_survives(|roster, home| roster.save(home).unwrap()).await);
    }

    #[tokio::test]
    async fn a_roster_from_before_a_reboot_stops_nothing() {
        let before_reboot = |mut roster: Roster, home: &Home| {
            roster.scope.boot = "earlier".into();
            roster.save(home).unwrap();
        };
        assert!(orphan_survives(before_reboot).await);
    }

    #[tokio::test]
    async fn a_roster_copied_from_another_plane_stops_nothing() {
        let (_folder, original) = claimed();
        let copied = |mut roster: Roster, home: &Home| {
            roster.scope = Scope::current(&original).unwrap();
            roster.save(home).unwrap();
        };
        assert!(orphan_survives(copied).await);
    }
}
