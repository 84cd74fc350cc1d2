//! Docker as a user sees it, through its own command line.

use std::fs::File;
use std::path::Path;

use keelwright_harness::{Run, TestPlane, wait_for, wait_for_value};
use serde_json::Value;

use super::items;

pub(super) fn run(arguments: &str) -> Run {
    Run::new("docker", arguments)
}

pub(super) fn inspect(container: &str) -> Value {
    run("container inspect").arg(container).json()[0].take()
}

/// Removes a container, and waits until it is gone. Docker fails a removal that meets a copy of the container's
/// files, and the controllers then finish it.
pub(super) fn remove(container: &str) {
    let id = inspect(container)["Id"].as_str().unwrap().to_owned();
    run("rm --force").arg(&id).output();
    wait_for(&format!("{container} to go"), || !run("container inspect").arg(&id).succeeds());
}

/// Waits for this test's turn, since real nodes are too heavy to run side by side.
pub(super) fn turn() -> File {
    assert!(run("version").0.output().is_ok_and(|output| output.status.success()), "this test needs Docker");
    let lock = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("real-tier.lock")).unwrap();
    lock.lock().unwrap();
    lock
}

/// What Docker holds for one DevCluster.
pub(super) struct Cluster {
    filter: String,
}

impl Cluster {
    /// Waits for the plane's only DevCluster.
    pub(super) fn of(plane: &TestPlane) -> Self {
        let object = wait_for_value("a DevCluster", || items(plane.get("devclusters")).pop());
        // An object's identity is its first UID.
        Self {
            filter: format!("label=keelwright.io/cluster={}", object["metadata"]["uid"].as_str().unwrap()),
        }
    }

    pub(super) fn containers(&self) -> Vec<String> {
        self.list("ps --all --format {{.Names}}")
    }

    /// `role` is `load-balancer`, `control-plane` or `worker`.
    pub(super) fn with_role(&self, role: &str) -> Vec<String> {
        self.list(&format!("ps --all --format {{{{.Names}}}} --filter label=keelwright.io/role={role}"))
    }

    pub(super) fn container_ids(&self) -> Vec<String> {
        self.list("ps --all --quiet")
    }

    pub(super) fn networks(&self) -> Vec<String> {
        self.list("network ls --quiet")
    }

    pub(super) fn volumes(&self) -> Vec<String> {
        self.list("volume ls --quiet")
    }

    fn list(&self, command: &str) -> Vec<String> {
        run(command).arg("--filter").arg(&self.filter).ok().lines().map(str::to_owned).collect()
    }
}
