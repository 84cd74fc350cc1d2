//! The local management plane: etcd, kube-apiserver, our controllers and kube-controller-manager, run by
//! a supervisor in the background.
//!
//! Callers and the supervisor share nothing but the plane's folder. `start` writes the settings and
//! launches the supervisor, which reports back through the process table.

mod arguments;
mod component;
mod control;
mod credentials;
mod error;
mod etcd;
mod etcd_version;
mod home;
mod https;
mod kubeconfig;
mod lock;
mod logs;
mod maintenance;
mod ports;
mod probe;
mod problem;
mod process;
mod process_table;
mod programs;
mod settings;
mod status;
mod storage;
mod supervisor;
mod upgrade;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use control::StartOptions;
pub use error::Error;
pub use lock::Lock;
pub use problem::{Problem, Subject};
pub use status::{ChildStatus, Examination, Status};
pub use storage::Storage;

use crate::error::Result;
use crate::home::Home;
use crate::process_table::ProcessTable;

const HOME_VARIABLE: &str = "KEELWRIGHT_HOME";

/// How often we look at what cannot notify us. Only starts and stops do so this often.
const POLL: Duration = Duration::from_millis(25);

/// The plane in one folder, whether or not it exists yet.
#[derive(Clone, Debug)]
pub struct Plane {
    home: Home,
}

impl Plane {
    /// The plane in `KEELWRIGHT_HOME`, or else in the XDG state folder.
    pub fn from_env() -> Result<Self> {
        Ok(Self::at(keelwright_downloads::user_folder(HOME_VARIABLE, "XDG_STATE_HOME", ".local/state")?))
    }

    pub fn at(home: impl Into<PathBuf>) -> Self {
        let home = home.into();
        Self { home: Home(std::path::absolute(&home).unwrap_or(home)) }
    }

    pub fn home(&self) -> &Path {
        &self.home.0
    }

    /// The administrator's kubeconfig, which exists once the plane has been started.
    pub fn kubeconfig_path(&self) -> PathBuf {
        self.home.kubeconfig()
    }

    /// Whether the plane has ever stored anything.
    pub fn has_data(&self) -> bool {
        self.home.is_claimed() && self.home.data().exists()
    }

    pub fn is_running(&self) -> bool {
        ProcessTable::load_live(&self.home).is_some()
    }

    /// What the supervisor has recorded. It asks no process, and so returns at once.
    pub fn status(&self) -> Result<Status> {
        Status::read(&self.home)
    }

    /// Asks the processes whether they work now, and looks at the storage and the certificates. Changes nothing.
    pub async fn examine(&self) -> Result<Examination> {
        Examination::take(&self.home).await
    }

    /// Returns once the CRDs, the webhooks and the garbage collector work. A running plane is kept if it is
    /// healthy. Safe to repeat, to cancel, and to call from two processes at once.
    ///
    /// The current executable must answer `plane supervise` by calling [`Self::supervise`].
    pub async fn start(&self, options: StartOptions) -> Result<()> {
        control::start(&self.home, &options).await
    }

    /// Returns once none of the plane's processes is left. All data stays.
    pub async fn stop(&self) -> Result<()> {
        control::stop(&self.home).await
    }

    /// Turns this process into the supervisor, until it gets SIGTERM.
    pub async fn supervise(&self) -> Result<()> {
        supervisor::run(&self.home).await
    }

    /// Keeps other `up` and `down` commands off this plane, or fails at once if one is running.
    pub fn lock_operation(&self) -> Result<Lock> {
        self.home.claim()?;
        let path = self.home.lock(lock::OPERATION);
        Lock::try_take(&path)?.ok_or_else(|| Error::Busy { pid: Lock::holder(&path) })
    }

    /// Keeps `down` off this plane but lets other `up` commands in, or fails at once if `down` is running.
    pub fn share_operation(&self) -> Result<Lock> {
        self.home.claim()?;
        let path = self.home.lock(lock::OPERATION);
        Lock::try_share(&path)?.ok_or_else(|| Error::Busy { pid: Lock::holder(&path) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::home::tests::claimed;

    #[test]
    fn a_second_operation_is_told_the_pid_of_the_first() {
        let (_folder, home) = claimed();
        let plane = Plane { home };
        let first = plane.lock_operation().unwrap();
        let message = plane.lock_operation().unwrap_err().to_string();
        assert!(message.contains(&format!("(pid {})", std::process::id())), "{message}");
        assert!(plane.share_operation().is_err());
        drop(first);
        let shared = [plane.share_operation().unwrap(), plane.share_operation().unwrap()];
        assert!(plane.lock_operation().is_err());
        drop(shared);
        assert!(plane.lock_operation().is_ok());
    }

    #[tokio::test]
    async fn looking_at_or_stopping_a_plane_that_never_ran_creates_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let plane = Plane::at(folder.path().join("absent"));
        plane.stop().await.unwrap();
        assert!(!plane.is_running() && !plane.status().unwrap().running);
        assert!(!plane.home().exists());
    }

    #[tokio::test]
    async fn damaged_settings_are_named_with_the_remedy_and_do_not_prevent_a_stop() {
        let (_folder, home) = claimed();
        let plane = Plane { home };
        for text in ["", "{}", r#"{"format": 1}"#] {
            std::fs::write(plane.home.settings(), text).unwrap();
            let message = plane.start(StartOptions::default()).await.unwrap_err().to_string();
            assert!(message.contains("plane.json is damaged") && message.contains("delete it"), "{message}");
            plane.stop().await.unwrap();
        }
    }
}
