//! The local plane itself: starting, stopping, surviving, and keeping others out.

mod certificates;
mod storage;
mod upgrade;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_downloads::{DEFAULT_KUBERNETES_VERSION, ETCD, Package, kubernetes};
use keelwright_harness::{Run, TestPlane, kill, wait_for};
use keelwright_pki::KeyPair;
use serde_json::{Value, json};

const CHILDREN: [&str; 4] = ["etcd", "kube-apiserver", "controllers", "kube-controller-manager"];
const PORTS: [&str; 4] = ["apiServer", "etcd", "etcdPeer", "webhooks"];

/// The supervisor's and then the children's.
fn pids(plane: &TestPlane) -> Vec<u32> {
    let status = plane.status();
    status.supervisor_pid.into_iter().chain(status.children.iter().filter_map(|child| child.pid)).collect()
}

/// Every process that works in the plane's folder, whatever the plane itself believes.
fn processes(plane: &TestPlane) -> BTreeSet<u32> {
    let is_inside = |pid: &u32| {
        // The link of a deleted folder has a suffix, so this compares the folder above.
        fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|folder| folder.parent() == plane.home().parent())
    };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_inside).collect()
}

#[track_caller]
fn assert_runs_once(plane: &TestPlane) {
    assert_eq!(pids(plane).len(), 1 + CHILDREN.len());
    assert_eq!(processes(plane), pids(plane).into_iter().collect());
}

#[track_caller]
fn assert_stopped(plane: &TestPlane) {
    assert!(!plane.status().running);
    assert_eq!(processes(plane), BTreeSet::new());
}

fn settings(plane: &TestPlane) -> Value {
    serde_json::from_slice(&fs::read(plane.home().join("plane.json")).unwrap()).unwrap()
}

/// A folder for `--binaries` with the etcd of `package`, which gets `flags` after the plane's own.
fn binaries(plane: &TestPlane, package: &Package, flags: &str) -> PathBuf {
    let folder = plane.scratch(package.version);
    fs::create_dir(&folder).unwrap();
    let server = TestPlane::programs(&kubernetes(DEFAULT_KUBERNETES_VERSION).unwrap().server);
    for name in ["kube-apiserver", "kube-controller-manager"] {
        symlink(server.join(name), folder.join(name)).unwrap();
    }
    symlink(TestPlane::programs(package).join("etcd"), folder.join("etcd.real")).unwrap();
    fs::write(folder.join("etcd"), format!("#!/bin/sh\nexec \"$0.real\" \"$@\" {flags}\n")).unwrap();
    fs::set_permissions(folder.join("etcd"), fs::Permissions::from_mode(0o755)).unwrap();
    folder
}

/// The problem and the remedy of each of `doctor`'s findings under one check.
fn findings(plane: &TestPlane, check: &str) -> Vec<String> {
    let report = plane.keelwright("doctor --watch 0s -o json").output().stdout;
    let report: Value = serde_json::from_slice(&report).unwrap();
    let found = report["findings"].as_array().unwrap().iter().filter(|finding| finding["check"] == check);
    found.map(|finding| format!("{} {}", finding["problem"], finding["remedy"])).collect()
}

#[track_caller]
fn assert_finds(plane: &TestPlane, check: &str, parts: &[&str]) {
    let found = findings(plane, check);
    assert!(found.iter().any(|finding| parts.iter().all(|part| finding.contains(part))), "{found:?}");
}

#[track_caller]
fn assert_nothing_is_wrong(plane: &TestPlane) {
    plane.keelwright("plane status").ok();
    assert_eq!(plane.keelwright("doctor --watch 0s").ok(), "Nothing is wrong.\n");
}

fn port(plane: &TestPlane, name: &str) -> u16 {
    settings(plane)["ports"][name].as_u64().unwrap().try_into().unwrap()
}

fn store(plane: &TestPlane, name: &str) {
    plane.kubectl(&format!("create configmap {name}")).ok();
}

fn stored(plane: &TestPlane) -> Vec<String> {
    let list = plane.get("configmaps");
    list["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["metadata"]["name"].as_str().unwrap().into())
        .collect()
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

/// The addresses that the plane's processes listen on, as /proc/net writes them.
fn listening_addresses(plane: &TestPlane) -> BTreeSet<String> {
    let descriptors =
        processes(plane).into_iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).unwrap());
    let open: BTreeSet<_> = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();
    let tables =
        ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
    let rows =
        tables.iter().flat_map(|table| table.lines()).map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[3] == "0A" && open.contains(Path::new(&format!("socket:[{}]", row[9]))))
        .map(|row| row[1].into())
        .collect()
}

/// The status of a GET from one of the plane's ports, with one of its certificates or with none.
fn get(plane: &TestPlane, port_name: &str, path: &str, identity: Option<&str>) -> io::Result<String> {
    let read = |name: &str| fs::read_to_string(plane.home().join("pki").join(name)).unwrap();
    let identity = identity
        .map(|name| KeyPair { certificate: read(&format!("{name}.crt")), key: read(&format!("{name}.key")) });
    let webhooks = plane.get("mutatingwebhookconfiguration keelwright");
    let bundle =
        BASE64_STANDARD.decode(webhooks["webhooks"][0]["clientConfig"]["caBundle"].as_str().unwrap());
    let authorities = [read("ca.crt"), read("etcd-ca.crt"), String::from_utf8(bundle.unwrap()).unwrap()];
    let config = keelwright_pki::client_config(&authorities.concat(), identity.as_ref());
    let tls =
        rustls::ClientConnection::new(Arc::new(config.unwrap()), "127.0.0.1".try_into().unwrap()).unwrap();
    let mut stream =
        rustls::StreamOwned::new(tls, TcpStream::connect(("127.0.0.1", port(plane, port_name))).unwrap());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")?;
    let mut status_line = String::new();
    BufReader::new(stream).read_line(&mut status_line)?;
    status_line.split(' ').nth(1).map(str::to_owned).ok_or(io::ErrorKind::UnexpectedEof.into())
}

#[test]
fn a_plane_is_private() {
    let plane = TestPlane::new();
    plane.keelwright("plane start").env("ETCD_LISTEN_METRICS_URLS", "http://127.0.0.1:0").ok();

    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(plane.home()), 0o700);
    let files = files_below(plane.home());
    assert!(files.contains(&PathBuf::from(plane.keelwright("plane kubeconfig").ok().trim_end())));
    for file in files {
        assert_eq!(mode(&file), 0o600, "{file:?}");
    }

    let loopback = u32::from_ne_bytes([127, 0, 0, 1]);
    let expected = PORTS.map(|name| port(&plane, name));
    assert_eq!(listening_addresses(&plane), expected.map(|port| format!("{loopback:08X}:{port:04X}")).into());

    for path in ["/readyz", "/api/v1/secrets"] {
        assert_eq!(get(&plane, "apiServer", path, Some("supervisor")).unwrap(), "200");
        assert_eq!(get(&plane, "apiServer", path, Some("etcd-client")).unwrap(), "401");
        assert_eq!(get(&plane, "apiServer", path, None).unwrap(), "401");
    }
    for port in ["etcd", "etcdPeer"] {
        assert_eq!(get(&plane, port, "/version", Some("etcd-client")).unwrap(), "200");
        get(&plane, port, "/version", Some("supervisor")).unwrap_err();
        get(&plane, port, "/version", None).unwrap_err();
    }
    // A GET is no review, but it is refused only after the caller has been admitted.
    assert_eq!(get(&plane, "webhooks", "/", Some("supervisor")).unwrap(), "400");
    assert_eq!(get(&plane, "webhooks", "/", None).unwrap(), "401");
    get(&plane, "webhooks", "/", Some("etcd-client")).unwrap_err();
    // The API server has no certificate to show when it asks for a conversion.
    assert_eq!(get(&plane, "webhooks", "/convert", None).unwrap(), "400");
    plane.kubectl("get secrets --as nobody").fails_with(&["Forbidden"]);
}

#[test]
#[ignore = "long"]
fn two_starts_at_once_give_one_plane_whose_controllers_can_be_switched() {
    let plane = TestPlane::new();
    std::thread::scope(|threads| {
        for _ in 0..2 {
            threads.spawn(|| plane.keelwright("plane start").ok());
        }
    });
    assert_runs_once(&plane);

    let (first, writes) = (pids(&plane), plane.writes());
    plane.keelwright("plane start").ok();
    assert_eq!((pids(&plane), plane.writes()), (first, writes));

    let others = || ["etcd", "kube-apiserver", "kube-controller-manager"].map(|name| plane.child(name).pid);
    let before = others();
    for (command, controllers) in [("plane start --no-controllers", false), ("plane start", true)] {
        plane.keelwright(command).ok();
        assert_eq!(plane.keelwright("plane status -o json").json()["controllers"], controllers);
        let command_line =
            fs::read_to_string(format!("/proc/{}/cmdline", plane.child("controllers").pid.unwrap()));
        assert_eq!(command_line.unwrap().contains("--controllers=none"), !controllers);
        assert_eq!(others(), before);
        assert_runs_once(&plane);
    }
}

#[test]
#[ignore = "slow"]
fn a_child_that_dies_is_restarted_and_does_its_job() {
    let plane = TestPlane::start();
    store(&plane, "owner");
    for name in CHILDREN {
        plane.crash(name);
        assert_eq!(plane.child(name).restarts, 1);
    }
    assert_runs_once(&plane);

    let uid = &plane.get("configmap owner")["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid});
    let metadata = json!({"name": "dependent", "ownerReferences": [owner]});
    let writes = plane.writes().get("POST configmaps").copied().unwrap_or_default();
    plane.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}).to_string());
    assert_eq!(plane.writes()["POST configmaps"], writes + 1);

    plane.kubectl("create namespace doomed").ok();
    plane.kubectl("delete --wait=false configmap/owner namespace/doomed").ok();
    wait_for("the dependent to be collected", || stored(&plane).is_empty());
    wait_for("the namespace to go", || !plane.kubectl("get namespace doomed").succeeds());
}

#[test]
#[ignore = "slow"]
fn data_and_address_survive_a_stop_and_every_kind_of_kill() {
    let plane = TestPlane::start();
    plane.kubectl("config set-context --current --namespace kube-public").ok();
    let kubeconfig = || fs::read_to_string(plane.home().join("kubeconfig")).unwrap();
    let edited = kubeconfig();

    store(&plane, "before-1-stop");
    plane.keelwright("plane stop").ok();
    assert_stopped(&plane);
    plane.keelwright("plane start").ok();

    store(&plane, "before-2-kill-all");
    pids(&plane).into_iter().for_each(kill);
    plane.keelwright("plane start").ok();

    store(&plane, "before-3-kill-supervisor");
    kill(plane.status().supervisor_pid.unwrap());
    plane.keelwright("plane start").ok();
    assert_runs_once(&plane);

    assert_eq!(stored(&plane), ["before-1-stop", "before-2-kill-all", "before-3-kill-supervisor"]);
    assert_eq!(kubeconfig(), edited);

    kill(plane.status().supervisor_pid.unwrap());
    plane.keelwright("plane stop").ok();
    assert_stopped(&plane);
}

#[test]
#[ignore = "long"]
fn taken_ports_are_replaced_and_the_data_stays() {
    let plane = TestPlane::start();
    store(&plane, "kept");
    plane.keelwright("plane stop").ok();

    let taken = PORTS.map(|name| TcpListener::bind(("127.0.0.1", port(&plane, name))).unwrap());
    plane.keelwright("plane start").ok();
    for (name, listener) in PORTS.iter().zip(&taken) {
        assert_ne!(port(&plane, name), listener.local_addr().unwrap().port());
    }
    assert_eq!(stored(&plane), ["kept"]);
}

#[test]
#[ignore = "long"]
fn two_planes_run_side_by_side_and_one_ends_with_its_folder() {
    let (first, second) = (TestPlane::start(), TestPlane::start());
    store(&first, "first");
    store(&second, "second");
    assert_eq!(stored(&first), ["first"]);

    fs::remove_dir_all(first.home()).unwrap();
    wait_for("the plane without a folder to end", || processes(&first).is_empty());
    assert_eq!(stored(&second), ["second"]);
}

#[test]
#[ignore = "long"]
fn frozen_children_are_reported_and_replaced() {
    let plane = TestPlane::start();
    store(&plane, "kept");
    let frozen = ["etcd", "controllers"];
    for name in frozen {
        Run::new("/bin/sh", "-c").arg(format!("kill -STOP {}", plane.child(name).pid.unwrap())).ok();
    }
    let report = plane.keelwright("plane status -o json").exits_with(1).0;
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["children"][0]["ready"], false);
    assert_finds(&plane, "plane-processes", &["etcd is not ready", "keelwright plane start"]);

    wait_for("both to be replaced", || frozen.iter().all(|name| plane.child(name).restarts > 0));
    wait_for("the plane to work", || plane.keelwright("plane status").succeeds());
    assert_eq!(stored(&plane), ["kept"]);
    assert_eq!(plane.child("kube-apiserver").restarts, 0);
}

#[test]
#[ignore = "long"]
fn a_child_whose_program_has_left_the_cache_is_downloaded_again() {
    let plane = TestPlane::new();
    let packages = plane.scratch("cache/packages");
    fs::create_dir_all(&packages).unwrap();
    let lend = |package| {
        let folder = TestPlane::programs(package);
        let link = packages.join(folder.file_name().unwrap());
        symlink(folder, &link).unwrap();
        link
    };
    let server = kubernetes(DEFAULT_KUBERNETES_VERSION).unwrap().server;
    let [etcd, _] = [&ETCD, &server].map(lend);
    plane.keelwright("plane start").env("KEELWRIGHT_CACHE", plane.scratch("cache")).ok();
    store(&plane, "kept");

    fs::remove_file(etcd).unwrap();
    plane.crash("etcd");
    assert_eq!(stored(&plane), ["kept"]);
}

#[test]
fn a_command_that_waits_for_its_turn_says_for_whom() {
    let plane = TestPlane::new();
    fs::create_dir_all(plane.home().join("plane.locks")).unwrap();
    let mut turn = fs::File::create(plane.home().join("plane.locks/control")).unwrap();
    turn.lock().unwrap();
    write!(turn, "4242").unwrap();
    let mut stop =
        plane.keelwright("plane stop").0.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(stop.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.starts_with("Waiting for another Keelwright (pid 4242)"), "{line}");
    turn.unlock().unwrap();
    assert!(stop.wait().unwrap().success());
}

#[test]
fn a_folder_in_a_newer_format_is_refused_and_left_alone() {
    let plane = TestPlane::new();
    let (settings, text) = (plane.home().join("plane.json"), r#"{"format": 3, "ports": "elsewhere"}"#);
    fs::create_dir(plane.home()).unwrap();
    fs::write(&settings, text).unwrap();
    for command in ["plane start", "plane status", "plane stop"] {
        plane.keelwright(command).fails_with(&["has format 3", "use a newer Keelwright"]);
    }
    assert_eq!(fs::read_to_string(&settings).unwrap(), text);
    assert_eq!(fs::read_dir(plane.home()).unwrap().count(), 1);
}

#[test]
#[ignore = "slow"]
fn a_folder_of_binaries_replaces_downloads_and_a_failing_child_is_quoted() {
    let plane = TestPlane::new();
    let (binaries, cache) = (plane.scratch("my binaries"), plane.scratch("cache"));
    let start = || plane.keelwright("plane start --binaries").arg(&binaries).env("KEELWRIGHT_CACHE", &cache);
    let server = TestPlane::programs(&kubernetes(DEFAULT_KUBERNETES_VERSION).unwrap().server);
    let provide = |folder: &Path, name| symlink(folder.join(name), binaries.join(name)).unwrap();

    fs::create_dir(&binaries).unwrap();
    provide(&TestPlane::programs(&ETCD), "etcd");
    provide(&server, "kube-controller-manager");
    start().fails_with(&["kube-apiserver is not an executable file"]);

    let api_server = binaries.join("kube-apiserver");
    fs::write(&api_server, "#!/bin/sh\necho my last words >&2\nexit 7\n").unwrap();
    fs::set_permissions(&api_server, fs::Permissions::from_mode(0o755)).unwrap();
    start().fails_with(&["kube-apiserver ended with exit status: 7", "kube-apiserver.log", "my last words"]);
    assert_stopped(&plane);

    fs::remove_file(api_server).unwrap();
    provide(&server, "kube-apiserver");
    // Whoever cannot download is often behind a proxy, which must not come between the plane's processes.
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    start().env("HTTPS_PROXY", format!("http://{}", proxy.local_addr().unwrap())).ok();
    assert_runs_once(&plane);
    assert!(!cache.exists());
}
