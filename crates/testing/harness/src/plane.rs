//! A local plane of one test's own, driven through the built binary.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use keelwright_downloads::{Cache, DEFAULT_KUBERNETES_VERSION, Package, kubernetes};
use keelwright_local_plane::{ChildStatus, Plane, Status};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Run, Tethered, kill, wait_for, wait_for_value};

const LOG_LINES: usize = 30;

/// Cleans up once its stdin closes. A destructor would not do: it does not run when the tests are
/// interrupted, and a plane is made to outlive whoever started it.
const JANITOR: &str = r#"read -r line; KEELWRIGHT_HOME="$2" "$1" $4; rm -rf "$3""#;

static KEELWRIGHT: LazyLock<OsString> = LazyLock::new(|| {
    std::env::var_os("CARGO_BIN_EXE_keelwright").expect("Cargo names the binary to its tests and benchmarks")
});
static KUBECTL: LazyLock<PathBuf> = LazyLock::new(|| {
    TestPlane::programs(&kubernetes(DEFAULT_KUBERNETES_VERSION).unwrap().client).join("kubectl")
});

pub struct TestPlane {
    plane: Plane,
    folder: TempDir,
    janitor: Child,
}

impl TestPlane {
    /// A plane that has never run.
    pub fn new() -> Self {
        Self::ended_by("plane stop")
    }

    /// A plane that has never run, whose clusters have parts in Docker that must go with it.
    pub fn with_clusters() -> Self {
        Self::ended_by("down --yes --timeout 3m")
    }

    fn ended_by(command: &str) -> Self {
        let folder = TempDir::with_prefix("keelwright-").unwrap();
        // The space keeps every test honest about quoting.
        let plane = Plane::at(folder.path().join("my plane"));
        let mut janitor = Run::new("/bin/sh", "-c")
            .arg(JANITOR)
            .arg("janitor")
            .arg(&*KEELWRIGHT)
            .arg(plane.home())
            .arg(folder.path())
            .arg(command);
        janitor.0.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Self { janitor: janitor.0.spawn().unwrap(), plane, folder }
    }

    /// A plane that runs, with its controllers.
    #[track_caller]
    pub fn start() -> Self {
        let plane = Self::new();
        plane.keelwright("plane start").ok();
        plane
    }

    /// The folder with the programs of a pinned package, from the user's cache.
    pub fn programs(package: &Package) -> PathBuf {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(Cache::from_env().unwrap().fetch(package)).unwrap()
    }

    pub fn home(&self) -> &Path {
        self.plane.home()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.plane.kubeconfig_path()
    }

    /// A place for the test's own files, which goes with the plane.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn keelwright(&self, arguments: &str) -> Run {
        // With the plane stopped, a command must find no cluster of the user's to fall back on.
        Run::new(&*KEELWRIGHT, arguments)
            .env("KEELWRIGHT_HOME", self.home())
            .env("KUBECONFIG", self.scratch("none"))
    }

    /// Runs a script that stops at its first failure, with `keelwright` and the pinned `kubectl` on its path.
    pub fn shell(&self, script: &str) -> Run {
        let folders = [Path::new(&*KEELWRIGHT), &KUBECTL].map(|program| program.parent().unwrap().to_owned());
        let usual = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&usual))).unwrap();
        Run::new("bash", "-euxo pipefail -c")
            .arg(script)
            .env("PATH", path)
            .env("KEELWRIGHT_HOME", self.home())
            .env("KUBECONFIG", self.scratch("none"))
            .env("KUBECACHEDIR", self.scratch("kubectl-cache"))
    }

    /// Starts a program in the background. Its log is `logs/NAME.log` in the plane's folder.
    pub fn tether(&self, name: &str, program: &Run) -> Tethered {
        Tethered::start(program, fs::File::create(self.home().join(format!("logs/{name}.log"))).unwrap())
    }

    /// `keelwright run`, beside a plane that runs no controllers of its own.
    pub fn controllers(&self, identity: &str, flags: &str) -> Tethered {
        self.tether(identity, &self.keelwright(&format!("run --identity {identity} {flags}")))
    }

    /// `keelwright run` with its webhooks on a free port, as it takes over from outside a cluster.
    pub fn run_with_webhooks(&self, kubeconfig: &Path, flags: &str) -> Run {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        self.keelwright(&format!("run --webhook-url https://{address} {flags} --kubeconfig")).arg(kubeconfig)
    }

    /// The pinned kubectl, aimed at this plane unless the arguments name another kubeconfig.
    pub fn kubectl(&self, arguments: &str) -> Run {
        Run::new(&*KUBECTL, arguments)
            .env("KUBECONFIG", self.plane.kubeconfig_path())
            .env("KUBECACHEDIR", self.scratch("kubectl-cache"))
            .env("KUBERC", "off")
    }

    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        self.kubectl("apply -f -").stdin(manifest).ok();
    }

    /// What `kubectl get` finds, such as `"machines -A"` or `"cluster demo"`.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        self.kubectl(&format!("get {what} -o json")).json()
    }

    pub fn status(&self) -> Status {
        self.plane.status().unwrap()
    }

    #[track_caller]
    pub fn child(&self, name: &str) -> ChildStatus {
        self.status().children.into_iter().find(|child| child.name == name).unwrap()
    }

    /// Sends SIGKILL to a child, such as `"controllers"`, and waits until its successor is ready.
    #[track_caller]
    pub fn crash(&self, name: &str) {
        let pid = self.child(name).pid.unwrap();
        kill(pid);
        wait_for(&format!("{name} to be restarted"), || {
            let child = self.child(name);
            child.ready && child.pid != Some(pid)
        });
    }

    /// The write requests since the API server started, by its own count, under keys such as
    /// `PATCH machines/status`. Refused ones count; leases and dry runs do not.
    pub fn writes(&self) -> BTreeMap<String, u64> {
        let mut writes = BTreeMap::new();
        for line in self.kubectl("get --raw /metrics").ok().lines() {
            let Some(sample) = line.strip_prefix("apiserver_request_total{") else { continue };
            let (labels, count) = sample.split_once("\"} ").unwrap();
            let labels: BTreeMap<_, _> =
                labels.split("\",").filter_map(|label| label.split_once("=\"")).collect();
            let is_read = matches!(labels["verb"], "GET" | "LIST" | "WATCH");
            if !is_read && labels["resource"] != "leases" && labels["dry_run"].is_empty() {
                let key = format!("{} {}/{}", labels["verb"], labels["resource"], labels["subresource"]);
                *writes.entry(key.trim_end_matches('/').into()).or_default() += count.parse::<u64>().unwrap();
            }
        }
        writes
    }

    /// The [`writes`](Self::writes) so far, once three looks in a row have seen no more and `is_settled` holds.
    #[track_caller]
    pub fn writes_at_rest(&self, is_settled: impl Fn() -> bool) -> BTreeMap<String, u64> {
        self.some_writes_at_rest(|_| true, is_settled)
    }

    /// As [`Self::writes_at_rest`], for the keys that `count`.
    #[track_caller]
    pub fn some_writes_at_rest(
        &self,
        counts: impl Fn(&str) -> bool,
        is_settled: impl Fn() -> bool,
    ) -> BTreeMap<String, u64> {
        let mut seen = Vec::new();
        wait_for_value("the writes to end", || {
            std::thread::sleep(Duration::from_secs(1));
            seen.push(BTreeMap::from_iter(self.writes().into_iter().filter(|(key, _)| counts(key))));
            let [.., first, _, last] = &seen[..] else { return None };
            (first == last && is_settled()).then(|| last.clone())
        })
    }

    fn print_logs(&self) {
        for log in fs::read_dir(self.home().join("logs")).into_iter().flatten().flatten() {
            let text = fs::read_to_string(log.path()).unwrap_or_default();
            eprintln!("--- the end of {}", log.path().display());
            for line in text.lines().skip(text.lines().count().saturating_sub(LOG_LINES)) {
                eprintln!("{line:.400}");
            }
        }
    }
}

impl Default for TestPlane {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for TestPlane {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        }
        // Waiting closes its stdin.
        let _ = self.janitor.wait();
    }
}
