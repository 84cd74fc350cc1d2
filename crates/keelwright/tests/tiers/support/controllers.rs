//! `keelwright run`, beside a plane that runs no controllers of its own.

use std::fs::File;
use std::process::Child;

use super::TestPlane;

/// Killed when dropped.
pub(crate) struct Controllers(pub(crate) Child);

impl Controllers {
    /// Its log is `logs/IDENTITY.log` in the plane's folder.
    pub(crate) fn start(plane: &TestPlane, identity: &str, flags: &str) -> Self {
        let log = File::create(plane.home().join(format!("logs/{identity}.log"))).unwrap();
        Self(plane.keelwright(&format!("run --identity {identity} {flags}")).0.stderr(log).spawn().unwrap())
    }
}

impl Drop for Controllers {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
