//! A full etcd and a full disk. A smaller quota makes the one take seconds, and a small file system the other.

use std::fs;

use keelwright_downloads::ETCD;
use keelwright_harness::{Run, TestPlane, isolation, kill, wait_for};
use serde_json::json;

use super::{assert_finds, assert_nothing_is_wrong, binaries, findings, store, stored};

const CHECK: &str = "plane-storage";

/// A running plane with a small quota, and the command that starts it so.
fn small_plane() -> (TestPlane, impl Fn(&TestPlane) -> Run) {
    let plane = TestPlane::new();
    let folder = binaries(&plane, &ETCD, &format!("--quota-backend-bytes={}", 32 << 20));
    let start = move |plane: &TestPlane| plane.keelwright("plane start --binaries").arg(&folder);
    start(&plane).ok();
    store(&plane, "kept");
    (plane, start)
}

/// Writes nearly a megabyte at a time into the ConfigMap that `name` gives, until etcd refuses.
fn fill(plane: &TestPlane, verb: &str, name: impl Fn(u32) -> String) {
    let is_refused = |round| {
        let metadata = json!({"name": name(round), "labels": {"ballast": "yes"}});
        let data = json!({format!("round-{round}"): "x".repeat(900_000)});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        let written =
            plane.kubectl(&format!("{verb} --validate=false -f -")).stdin(&object.to_string()).output();
        String::from_utf8_lossy(&written.stderr).contains("database space exceeded")
    };
    assert!((0..200).any(is_refused), "etcd never became full");
}

fn fill_with_history(plane: &TestPlane) {
    fill(plane, "replace", |_| "kept".into());
}

fn wait_to_store(plane: &TestPlane, name: &str) {
    wait_for("a write to be taken", || plane.kubectl(&format!("create configmap {name}")).succeeds());
}

#[test]
#[ignore = "slow"]
fn an_etcd_that_is_full_of_history_is_reported_starts_and_heals_while_it_runs() {
    let (plane, start) = small_plane();
    // Without a supervisor, etcd stays full for as long as it takes to look.
    kill(plane.status().supervisor_pid.unwrap());
    fill_with_history(&plane);
    let report = plane.keelwright("plane status").exits_with(1).0;
    assert!(report.contains("etcd is full and refuses writes") && report.contains("not ready"), "{report}");
    assert_finds(&plane, CHECK, &["etcd is full", "keelwright plane start"]);

    plane.keelwright("plane stop").ok();
    start(&plane).ok();
    store(&plane, "after-start");

    let etcd = plane.child("etcd").pid;
    fill_with_history(&plane);
    wait_to_store(&plane, "while-running");
    assert_eq!(plane.child("etcd").pid, etcd);
    assert_eq!(stored(&plane), ["after-start", "kept", "while-running"]);
    assert_nothing_is_wrong(&plane);
}

#[test]
#[ignore = "long"]
fn an_etcd_that_is_full_of_objects_serves_their_deletion_and_then_heals() {
    let (plane, start) = small_plane();
    // The first time, dropping the history may make room for a few more.
    let mut attempt = 0;
    wait_for("etcd to stay full", || {
        attempt += 1;
        fill(&plane, "create", |round| format!("ballast-{attempt}-{round}"));
        !start(&plane).succeeds()
    });
    plane.keelwright("plane status").fails_with(&["etcd is full", "delete objects"]);
    assert_finds(&plane, CHECK, &["etcd is full", "delete objects"]);

    plane.keelwright("plane stop").ok();
    start(&plane).fails_with(&["takes no writes", "delete objects"]);
    assert_finds(&plane, CHECK, &["etcd is full", "delete objects"]);
    plane.kubectl("delete configmaps --selector ballast --wait=false").ok();
    wait_for("the plane to work", || plane.keelwright("plane status").succeeds());
    store(&plane, "later");
    assert_eq!(stored(&plane), ["kept", "later"]);
    assert_nothing_is_wrong(&plane);
}

#[test]
#[ignore = "long"]
fn a_plane_on_a_full_disk_says_so_and_goes_on_once_there_is_room() {
    if !isolation::is_inside() {
        let launcher = || isolation::launcher().arg("unshare").arg("--mount");
        assert!(launcher().arg("true").succeeds(), "this test needs user namespaces");
        return isolation::repeat_test(launcher());
    }
    let plane = TestPlane::new();
    fs::create_dir(plane.home()).unwrap();
    Run::new("mount", "-t tmpfs -o size=512m,mode=700 tmpfs").arg(plane.home()).ok();
    plane.keelwright("plane start").ok();
    store(&plane, "kept");
    assert_eq!(findings(&plane, CHECK), [""; 0]);

    let ballast = plane.home().join("ballast");
    let fill_disk = || {
        let mut file = fs::File::options().create(true).append(true).open(&ballast).unwrap();
        std::io::copy(&mut std::io::repeat(1), &mut file).unwrap_err();
    };
    fill_disk();
    kill(plane.child("etcd").pid.unwrap());
    wait_for("etcd to end", || plane.child("etcd").pid.is_none());
    plane.keelwright("plane status").fails_with(&["Its disk has 0 MiB free", "Make room"]);
    assert_finds(&plane, CHECK, &["Its disk has 0 MiB free", "Make room"]);
    fs::remove_file(&ballast).unwrap();
    wait_for("the plane to work", || plane.keelwright("plane status").succeeds());
    store(&plane, "later");
    assert_nothing_is_wrong(&plane);

    fill_disk();
    plane.keelwright("plane stop").ok();
    fill_disk();
    plane.keelwright("plane start").fails_with(&["No space left"]);
    fs::remove_file(&ballast).unwrap();
    plane.keelwright("plane start").ok();
    assert_eq!(stored(&plane), ["kept", "later"]);
    plane.keelwright("plane stop").ok();
    Run::new("umount", "--lazy").arg(plane.home()).ok();
}
