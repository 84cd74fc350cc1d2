//! The lab, in a network namespace with no route out. Its addresses lead nowhere, and must not be dialled.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::LazyLock;

use keelwright_downloads::Cache;
use keelwright_harness::Run;
use keelwright_harness::isolation::{NEW_NAMESPACE, is_inside, repeat_test};

const LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tools/openstack-lab");
const PYTHON: &str = "python3.11";
/// The process id of a lab that already runs in such a namespace, which saves its start.
const RUNNING_LAB: &str = "KEELWRIGHT_LAB_PID";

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
    if is_inside() {
        return test();
    }
    let can_run = Run::new("unshare", NEW_NAMESPACE).arg(PYTHON).arg("--version").0.output();
    assert!(
        can_run.is_ok_and(|output| output.status.success()),
        "this test needs Python 3.11 and user namespaces"
    );
    let lab = std::env::var(RUNNING_LAB).unwrap_or_else(|_| SHARED.id().to_string());
    repeat_test(Run::new("nsenter", "--user --net --preserve-credentials --target").arg(lab));
}
