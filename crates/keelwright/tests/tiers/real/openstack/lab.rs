//! The lab, in a network namespace with no route out. Its addresses lead nowhere, and must not be dialled.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::LazyLock;

use keelwright_downloads::{Cache, DEFAULT_KUBERNETES_VERSION, ETCD, kubernetes};

use crate::support::{Run, TestPlane, skip};

const LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tools/openstack-lab");
const PYTHON: &str = "python3.11";
const NEW_NAMESPACE: &str = "--user --map-root-user --net";
/// The process id of a lab that already runs in such a namespace, which saves its start.
const RUNNING_LAB: &str = "KEELWRIGHT_LAB_PID";
const INSIDE: &str = "KEELWRIGHT_INSIDE_LAB";

/// One lab serves all tests. It ends when its standard input closes, which is when this process does.
static SHARED: LazyLock<Child> = LazyLock::new(|| {
    let folder = Cache::from_env().unwrap().root().join("openstack-lab");
    Run::new(PYTHON, "").arg(LAB).arg("install").arg(&folder).ok();
    let mut run = Run::new("unshare", NEW_NAMESPACE).arg(PYTHON).arg(LAB).arg("run").arg(&folder);
    let mut lab = run.0.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(lab.stdout.take().unwrap()).read_line(&mut line).unwrap();
    assert!(line.starts_with("ready"), "the lab did not start");
    lab
});

/// Runs the calling test again in the lab's namespace, and there runs `test`. Its planes and their
/// controllers reach nothing but loopback.
pub(super) fn in_lab(test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        let routes = std::fs::read_to_string("/proc/net/route").unwrap();
        assert!(routes.lines().count() <= 1, "the lab's network namespace has routes:\n{routes}");
        return test();
    }
    let can_run = Run::new("unshare", NEW_NAMESPACE).arg(PYTHON).arg("--version").0.output();
    if !can_run.is_ok_and(|output| output.status.success()) {
        return skip("Python 3.11 and user namespaces");
    }
    let release = kubernetes(DEFAULT_KUBERNETES_VERSION).unwrap();
    for package in [ETCD, release.server, release.client, release.node] {
        TestPlane::programs(&package);
    }
    let lab = std::env::var(RUNNING_LAB).unwrap_or_else(|_| SHARED.id().to_string());
    let mut again = Run::new("nsenter", "--user --net --preserve-credentials --target")
        .arg(lab)
        .arg(std::env::current_exe().unwrap())
        .arg("--exact")
        .arg(std::thread::current().name().unwrap())
        .env(INSIDE, "1")
        .env("NO_PROXY", "*");
    // For the notices of skips, which the test writes there.
    again.0.stderr(Stdio::inherit());
    let report = again.ok();
    assert!(report.contains("1 passed"), "{report}");
}
