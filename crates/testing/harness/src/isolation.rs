//! Network namespaces with no route out, for programs that listen everywhere or might call home.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::process::Stdio;

use keelwright_downloads::{DEFAULT_KUBERNETES_VERSION, ETCD, kubernetes};

use crate::{Run, TestPlane};

/// The flags with which `unshare` makes one, and needs no privilege for it.
pub const NEW_NAMESPACE: &str = "--user --map-root-user --net";
const INSIDE: &str = "KEELWRIGHT_ISOLATED";
const IP: &str = r#"PATH="$PATH:/usr/sbin:/sbin" ip"#;

/// Whether this process came from [`again`].
pub fn is_inside() -> bool {
    let is_inside = std::env::var_os(INSIDE).is_some();
    let routes = std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(!is_inside || routes.lines().count() <= 1, "the network namespace has routes:\n{routes}");
    is_inside
}

/// Runs the program that is added to it in a new namespace, whose loopback is up.
pub fn launcher() -> Run {
    let script = format!(r#"{IP} link set lo up && exec "$@""#);
    Run::new("unshare", NEW_NAMESPACE).arg("/bin/sh").arg("-c").arg(script).arg("launcher")
}

/// This program once more, behind a `launcher` that enters a namespace. What a plane downloads is fetched first.
pub fn again(launcher: Run, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
    let release = kubernetes(DEFAULT_KUBERNETES_VERSION).unwrap();
    for package in [ETCD, release.server, release.client, release.node] {
        TestPlane::programs(&package);
    }
    let mut again = launcher.arg(std::env::current_exe().unwrap()).env(INSIDE, "1").env("NO_PROXY", "*");
    again.0.args(arguments).stderr(Stdio::inherit());
    again
}

/// Runs the calling test [`again`], and asserts that it passes there.
pub fn repeat_test(launcher: Run) {
    let report =
        again(launcher, ["--include-ignored", "--exact", std::thread::current().name().unwrap()]).ok();
    assert!(report.contains("1 passed"), "{report}");
}

/// An address on the loopback interface of this namespace, until it is dropped.
pub struct LocalAddress(IpAddr);

impl LocalAddress {
    pub fn add(address: IpAddr) -> Self {
        assert!(is_inside(), "only a test's own namespace gets addresses");
        let local = Self(address);
        local.change("add").ok();
        local
    }

    fn change(&self, verb: &str) -> Run {
        Run::new("/bin/sh", "-c").arg(format!("{IP} address {verb} {} dev lo", self.0))
    }
}

impl Drop for LocalAddress {
    fn drop(&mut self) {
        self.change("delete").succeeds();
    }
}
