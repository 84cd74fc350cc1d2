//! Drives the built binary and the servers around it, for tests and benchmarks.
#![expect(clippy::unwrap_used, reason = "it fails as tests do")]

mod bare;
pub mod crowd;
pub mod fleet;
pub mod isolation;
mod plane;
mod run;
mod tethered;
pub mod upstream;

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use keelwright_downloads::Cache;
use rustix::process::{Pid, Signal, kill_process};

pub use self::bare::BareCluster;
pub use self::plane::TestPlane;
pub use self::run::Run;
pub use self::tethered::Tethered;

/// Only a failing test waits this long, so it allows for a very busy machine.
const PATIENCE: Duration = Duration::from_mins(3);
const POLL: Duration = Duration::from_millis(250);

/// Waits until `condition` holds. `what` completes the sentence "gave up waiting for".
#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for_value(what, || condition().then_some(()));
}

/// Waits until `look` finds something, and returns that.
#[track_caller]
pub fn wait_for_value<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(POLL);
    }
}

/// Reports that the test lacks a prerequisite, or fails if skips are forbidden.
pub fn skip(lacking: &str) {
    let no_skip = std::env::var_os("KEELWRIGHT_NO_SKIP").is_some_and(|value| value == "1");
    assert!(!no_skip, "this test needs {lacking}, and KEELWRIGHT_NO_SKIP forbids skipping it");
    report_skip(lacking);
}

/// Whether the long tier runs. If not, the calling test is reported as skipped, which is never a failure.
pub fn is_long() -> bool {
    let is_long = std::env::var_os("KEELWRIGHT_LONG").is_some();
    if !is_long {
        report_skip("KEELWRIGHT_LONG");
    }
    is_long
}

/// A path in `../shared`, which is no part of the repository. Without it, the calling test is reported as skipped.
pub fn shared(path: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../../shared").join(path);
    if !path.exists() {
        report_skip("../shared");
    }
    path.exists().then_some(path)
}

/// A build of the last release, from `KEELWRIGHT_PREVIOUS`. Without it, the calling test is reported as skipped.
pub fn previous_release() -> Option<PathBuf> {
    let program = std::env::var_os("KEELWRIGHT_PREVIOUS").map(PathBuf::from);
    if program.is_none() {
        report_skip("KEELWRIGHT_PREVIOUS");
    }
    program
}

/// What `.ci/install-validators` has unpacked under this name, or else a program of the system that `works`.
/// Without either, the calling test is [skipped](skip).
pub fn validator(name: &str, of_system: &str, works: &[&str]) -> Option<PathBuf> {
    let unpacked = Cache::from_env().unwrap().root().join("validators/bin").join(name);
    let is_usable =
        |program: &PathBuf| Command::new(program).args(works).output().is_ok_and(|run| run.status.success());
    let found = [unpacked, of_system.into()].into_iter().find(is_usable);
    if found.is_none() {
        skip(&format!("{name} from .ci/install-validators"));
    }
    found
}

/// A free port on a loopback address of its own, so that no other test can take it before it is used.
pub fn free_address() -> SocketAddr {
    let [b, c, d] = keelwright_pki::random_bytes().unwrap();
    TcpListener::bind((Ipv4Addr::new(127, b % 200 + 1, c, d), 0)).unwrap().local_addr().unwrap()
}

fn report_skip(lacking: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    // Not `eprintln!`, whose output is hidden when a test passes.
    std::io::stderr().write_all(format!("SKIPPED, for want of {lacking}: {test}\n").as_bytes()).unwrap();
}

/// Sends SIGKILL.
pub fn kill(pid: u32) {
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), Signal::KILL).unwrap();
}

/// The most memory that a process has had resident. `None` once it has ended.
pub fn peak_kibibytes(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    peak.trim_end_matches("kB").trim().parse().ok()
}
