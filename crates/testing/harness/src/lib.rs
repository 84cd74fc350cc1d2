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

/// A path in `../shared`, which is no part of the repository.
pub fn shared(path: &str) -> PathBuf {
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../../shared").join(path);
    assert!(found.exists(), "this test needs ../shared/{path}");
    found
}

/// A file of another project, in the folder that `KEELWRIGHT_PEERS` names.
pub fn peer(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("KEELWRIGHT_PEERS").expect("this test needs KEELWRIGHT_PEERS")).join(path)
}

/// A build of the last release.
pub fn previous_release() -> PathBuf {
    std::env::var_os("KEELWRIGHT_PREVIOUS").expect("this test needs KEELWRIGHT_PREVIOUS").into()
}

/// What `.ci/install-validators` has unpacked under this name, or else a program of the system that `works`.
pub fn validator(name: &str, of_system: &str, works: &[&str]) -> PathBuf {
    let unpacked = Cache::from_env().unwrap().root().join("validators/bin").join(name);
    let is_usable =
        |program: &PathBuf| Command::new(program).args(works).output().is_ok_and(|run| run.status.success());
    let found = [unpacked, of_system.into()].into_iter().find(is_usable);
    found.expect("this test needs the programs that .ci/install-validators unpacks")
}

/// A free port on a loopback address of its own, so that no other test can take it before it is used.
pub fn free_address() -> SocketAddr {
    let [b, c, d] = keelwright_pki::random_bytes().unwrap();
    TcpListener::bind((Ipv4Addr::new(127, b % 200 + 1, c, d), 0)).unwrap().local_addr().unwrap()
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
