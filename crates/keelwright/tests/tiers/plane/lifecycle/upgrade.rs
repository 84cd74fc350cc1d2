//! What the last release stored, under this build: a plane's folder with the data of etcd 3.4, and a backup.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use keelwright_downloads::PREVIOUS_ETCD;
use keelwright_harness::fleet::{available, condition, is_at_work, items, manifest};
use keelwright_harness::{Run, TestPlane, previous_release, wait_for};
use serde_json::{Value, json};

use super::{assert_nothing_is_wrong, assert_stopped, binaries, processes, settings, store, stored};

const COPY: &str = "before-etcd-3.5";
const CLASS: &str = include_str!("../../../../../../examples/class-in-memory.yaml");
const POOL: &str = include_str!("../../../../../../examples/machine-pool.yaml");

/// A moment of the upgrade, and how to tell from the plane's folder that it has come.
type Moment = (&'static str, fn(&TestPlane) -> bool);

const COPYING: Moment = ("the copy has begun", |plane| {
    [format!("{COPY}.partial/etcd"), COPY.into()].iter().any(|name| plane.home().join(name).exists())
});
const AFTER_THE_COPY: [Moment; 4] = [
    ("the folder has the new format", |plane| settings(plane)["format"] == 2),
    ("the new etcd has opened the database", |plane| has_logged(plane, "opened backend db")),
    ("the new etcd has a leader", |plane| has_logged(plane, "became leader")),
    ("the API server runs", |plane| plane.child("kube-apiserver").pid.is_some()),
];

fn has_logged(plane: &TestPlane, text: &str) -> bool {
    fs::read_to_string(plane.home().join("logs/etcd.log")).is_ok_and(|log| log.contains(text))
}

/// As a power cut would, though what the kernel has accepted still reaches the disk.
fn kill_everything(plane: &TestPlane) {
    wait_for("the plane's processes to end", || {
        let pids: Vec<_> = processes(plane).iter().map(u32::to_string).collect();
        // Some may have ended by themselves.
        Run::new("/bin/sh", "-c").arg(format!("kill -KILL {}", pids.join(" "))).succeeds();
        pids.is_empty()
    });
}

fn kill_a_start_when(plane: &TestPlane, (what, has_come): Moment) {
    fs::write(plane.home().join("logs/etcd.log"), "").unwrap();
    let mut start =
        plane.keelwright("plane start").0.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while !has_come(plane) {
        assert!(start.try_wait().unwrap().is_none(), "the start ended before {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
    start.kill().unwrap();
    start.wait().unwrap();
    kill_everything(plane);
}

/// Waits until etcd, by its own account, has upgraded the data.
fn wait_for_upgraded_data(plane: &TestPlane) {
    let pki = |name| fs::read_to_string(plane.home().join("pki").join(name)).unwrap();
    let identity =
        keelwright_pki::KeyPair { certificate: pki("etcd-client.crt"), key: pki("etcd-client.key") };
    let tls = keelwright_pki::client_config(&pki("etcd-ca.crt"), Some(&identity)).unwrap();
    let client = reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().build().unwrap();
    let url = format!("https://127.0.0.1:{}/version", super::port(plane, "etcd"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    wait_for("etcd to upgrade the data", || {
        let answer = runtime.block_on(async { client.get(&url).send().await?.text().await }).unwrap();
        serde_json::from_str::<Value>(&answer).unwrap()
            == json!({"etcdserver": "3.5.16", "etcdcluster": "3.5.0"})
    });
}

#[test]
#[ignore = "slow"]
fn the_data_of_etcd_3_4_survives_an_upgrade_that_is_killed_at_every_step() {
    let plane = TestPlane::new();
    let older = binaries(&plane, &PREVIOUS_ETCD, "");
    plane.keelwright("plane start --no-controllers --binaries").arg(&older).ok();
    store(&plane, "first");
    let first = plane.get("configmap first");
    store(&plane, "last");
    kill_everything(&plane);
    let mut format_1 = settings(&plane);
    format_1["format"] = 1.into();
    format_1.as_object_mut().unwrap().remove("etcdVersion");
    fs::write(plane.home().join("plane.json"), format_1.to_string()).unwrap();

    for moment in [COPYING].into_iter().chain(AFTER_THE_COPY) {
        kill_a_start_when(&plane, moment);
    }
    plane.keelwright("plane start").ok();
    wait_for_upgraded_data(&plane);
    store(&plane, "new");
    assert_eq!(stored(&plane), ["first", "last", "new"]);
    assert_eq!(plane.get("configmap first"), first);
    assert_eq!(fs::read_to_string(plane.home().join(COPY).join("plane.json")).unwrap(), format_1.to_string());

    let etcd = plane.child("etcd").pid;
    plane
        .keelwright("plane start --binaries")
        .arg(&older)
        .fails_with(&["etcd 3.4 cannot read", "of etcd 3.5"]);
    assert_eq!(plane.child("etcd").pid, etcd);
}

/// A build of the last release, and a plane in which it runs a plain cluster with a pool, and one from a class.
struct Release {
    program: PathBuf,
    plane: TestPlane,
}

impl Release {
    fn with_clusters() -> Self {
        let release = Self { program: previous_release(), plane: TestPlane::new() };
        let pool = POOL.replace("clusterName: in-memory", "clusterName: east");
        let class = CLASS.replace("replicas: 3", "replicas: 1");
        release.run("up -f -").stdin(&[manifest("east", 1), pool, class].join("\n---\n")).ok();
        wait_for_rest(&release.plane);
        assert_eq!(settings(&release.plane)["format"], 1);
        release
    }

    fn run(&self, arguments: &str) -> Run {
        let run = Run::new(&self.program, arguments);
        run.env("KEELWRIGHT_HOME", self.plane.home()).env("KUBECONFIG", self.plane.scratch("none"))
    }
}

fn wait_for_rest(plane: &TestPlane) {
    plane.writes_at_rest(|| available(plane) == 2 && is_at_work(plane));
}

/// Each Machine's host and each key pair, by name. No Machine may be leaving, or due to be replaced.
fn holdings(plane: &TestPlane) -> BTreeMap<String, Value> {
    let mut holdings = BTreeMap::new();
    for machine in items(plane, "machines") {
        let name = &machine["metadata"]["name"];
        assert!(machine["metadata"]["deletionTimestamp"].is_null(), "{name} is being deleted");
        assert_ne!(condition(&machine, "UpToDate"), Some("False"), "{name}");
        holdings.insert(name.to_string(), machine["spec"]["providerID"].clone());
    }
    for secret in
        items(plane, "secrets east-ca east-etcd east-sa east-proxy demo-ca demo-etcd demo-sa demo-proxy")
    {
        let digest = keelwright_pki::sha256_hex(secret["data"].to_string());
        holdings.insert(secret["metadata"]["name"].to_string(), digest.into());
    }
    holdings
}

/// Shows that the controllers have replaced nothing, and that this is not because they do nothing.
fn assert_takes_over(plane: &TestPlane, before: &BTreeMap<String, Value>) {
    wait_for_rest(plane);
    assert_eq!(holdings(plane), *before);
    plane.kubectl("scale machinedeployment/east-workers --replicas 2").ok();
    wait_for("a new worker", || {
        plane.get("machinedeployment east-workers")["status"]["availableReplicas"] == 2
    });
    wait_for_rest(plane);
    let after = holdings(plane);
    assert_eq!(after.len(), before.len() + 1);
    assert!(before.iter().all(|(name, value)| after.get(name) == Some(value)), "{after:?}");
}

#[test]
#[ignore = "long, previous-release"]
fn a_running_plane_of_the_last_release_is_upgraded_with_no_machine_replaced_and_has_a_way_back() {
    let release = Release::with_clusters();
    let (plane, before) = (&release.plane, holdings(&release.plane));
    plane.keelwright("plane start").ok();
    wait_for_upgraded_data(plane);
    assert_takes_over(plane, &before);
    assert_nothing_is_wrong(plane);
    for command in ["plane start", "plane status", "plane stop"] {
        release.run(command).fails_with(&["has format 2", "use a newer Keelwright"]);
    }

    plane.keelwright("plane stop").ok();
    let way_back = format!("mv etcd etcd.upgraded && mv {COPY}/* .");
    let mut shell = Run::new("/bin/sh", "-c").arg(way_back);
    shell.0.current_dir(plane.home());
    shell.ok();
    release.run("plane start").ok();
    assert_takes_over(plane, &before);
}

#[test]
#[ignore = "long, previous-release"]
fn a_plane_of_the_last_release_survives_an_upgrade_that_is_killed_with_no_machine_replaced() {
    let release = Release::with_clusters();
    let (plane, before) = (&release.plane, holdings(&release.plane));
    kill_a_start_when(plane, COPYING);
    assert_stopped(plane);
    // Until the format changes, the folder is still the last release's to use.
    if settings(plane)["format"] == 1 {
        release.run("plane start").ok();
        store(plane, "written-in-between");
        kill_everything(plane);
    }
    let written = settings(plane)["format"] == 1;

    for moment in AFTER_THE_COPY {
        kill_a_start_when(plane, moment);
        release.run("plane start").fails_with(&["has format 2"]);
    }
    plane.keelwright("plane start").ok();
    wait_for_upgraded_data(plane);
    assert_eq!(plane.kubectl("get configmap written-in-between").succeeds(), written);
    assert_takes_over(plane, &before);
}

#[test]
#[ignore = "long, previous-release"]
fn a_backup_of_the_last_release_is_restored_with_no_machine_replaced() {
    let release = Release::with_clusters();
    let (before, new) = (holdings(&release.plane), TestPlane::new());
    release.run("backup --to").arg(new.scratch("backup")).ok();
    drop(release);

    new.keelwright("plane start").ok();
    new.keelwright("restore --from").arg(new.scratch("backup")).ok();
    assert_takes_over(&new, &before);
}
