//! The life of simulated clusters, from `up` to `down`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use keelwright_harness::{TestPlane, wait_for};

use super::background::Background;
use super::{example_path, names, small_cluster, up, without_docker};

const EVERYTHING: &str = "clusters,machinedeployments,machinesets,machines,kubeadmcontrolplanes,kubeadmconfigs,\
    kubeadmconfigtemplates,devclusters,devmachines,devmachinetemplates,secrets";

fn paused_cluster() -> String {
    small_cluster().replace("  clusterNetwork:", "  paused: true\n  clusterNetwork:")
}

fn resume(plane: &TestPlane) {
    plane.kubectl(r#"patch cluster in-memory --type merge -p {"spec":{"paused":false}}"#).ok();
}

#[test]
fn the_example_comes_up_and_can_be_reached_described_and_deleted() {
    let plane = TestPlane::new();
    let (stdout, stderr) = without_docker(&plane, "up -f").arg(example_path("in-memory.yaml")).exits_with(0);
    assert!(stdout.starts_with("Cluster in-memory (simulated) is available."), "{stdout}");
    assert!(
        stderr.contains("Cluster/in-memory (simulated): Available") && !stderr.contains('\u{1b}'),
        "{stderr}"
    );

    let saved =
        PathBuf::from(stdout.split_once("--kubeconfig '").unwrap().1.split_once("' get nodes").unwrap().0);
    assert_eq!(fs::metadata(&saved).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(plane.kubectl("get nodes --kubeconfig").arg(&saved).ok().matches(" Ready ").count(), 6);
    let (kubeconfig, choice) = plane.keelwright("get kubeconfig in-memory").exits_with(0);
    assert_eq!(kubeconfig, fs::read_to_string(&saved).unwrap());
    assert!(choice.starts_with("Using the local plane"), "{choice}");

    let description = plane.keelwright("describe cluster in-memory").ok();
    assert_eq!(description.matches("└─3 Machines").count(), 2, "{description}");
    assert!(description.ends_with("(simulated) is available, and waiting for nothing.\n"), "{description}");
    let report = plane.keelwright("describe cluster in-memory -o json").json();
    assert_eq!([&report["settled"], &report["simulated"]], [true, true]);
    plane.keelwright("describe cluster in-memory -n other").fails_with(&["there is in-memory -n default"]);

    plane.keelwright("delete cluster in-memory").fails_with(&["in-memory (simulated)", "add --yes"]);
    assert!(plane.get("cluster in-memory")["metadata"]["deletionTimestamp"].is_null());
    plane.keelwright("delete cluster in-memory --yes").ok();
    assert_eq!(names(&plane, EVERYTHING), [""; 0]);
    assert!(!saved.exists());
    // With nothing to delete there is nothing to ask.
    plane.keelwright("down").ok();
    assert!(!plane.status().running);
}

#[test]
#[ignore = "slow"]
fn one_up_finishes_while_another_waits() {
    let plane = TestPlane::new();
    let mut waiting = Background::start(up(&plane, "", &paused_cluster()));
    waiting.wait_for_line("paused");
    let stdout = up(&plane, "", &small_cluster().replace("in-memory", "other")).ok();
    assert!(stdout.starts_with("Cluster other (simulated) is available."), "{stdout}");
    plane.keelwright("down --yes").fails_with(&["is running on this plane"]);
    waiting.interrupt("Repeat the command to continue");
}

#[test]
#[ignore = "long"]
fn up_waits_for_a_rollout_and_a_paused_one_cannot_be_restarted() {
    let plane = TestPlane::new();
    up(&plane, "", &small_cluster()).ok();
    for target in ["machinedeployment/in-memory-workers", "kubeadmcontrolplane/in-memory-control-plane"] {
        plane.keelwright(&format!("rollout pause {target}")).ok();
        plane.keelwright(&format!("rollout restart {target}")).fails_with(&["rollout resume"]);
        plane.keelwright(&format!("alpha rollout resume {target}")).ok();
    }
    let workers = || names(&plane, "machines -l cluster.x-k8s.io/deployment-name");
    let before = workers();
    // Creation times are whole seconds, and only older machines are replaced.
    let created = plane.get(&before[0])["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap();
    wait_for("the next second", || jiff::Timestamp::now().duration_since(created).as_secs() > 0);
    plane.keelwright("rollout restart md/in-memory-workers").ok();

    // This time the plane plays an installation.
    let stdout = up(&plane, "--kubeconfig", &small_cluster()).arg(plane.status().kubeconfig).ok();
    assert!(stdout.contains("keelwright get kubeconfig in-memory -n default --kubeconfig '"), "{stdout}");
    let after = workers();
    assert!(after.len() == 1 && after != before, "{before:?} became {after:?}");
}

#[test]
#[ignore = "long"]
fn an_interrupted_up_is_continued_by_the_next_and_shuts_out_down() {
    let plane = TestPlane::new();
    let mut first = Background::start(up(&plane, "", &small_cluster()));
    first.wait_for_line("Starting the local plane");
    first.interrupt("Repeat the command to continue");

    let mut second = Background::start(up(&plane, "", &paused_cluster()));
    second.wait_for_line("paused");
    plane
        .keelwright("down --yes")
        .fails_with(&["another `keelwright up` or `keelwright down` is running", "wait for it"]);
    second.interrupt("`keelwright delete cluster` to give up");

    let blocker = "is waiting for:\n  Cluster/in-memory: ";
    up(&plane, "--timeout 0s", &paused_cluster()).fails_with(&["timed out", blocker]);
    assert!(plane.keelwright("describe cluster in-memory").ok().contains(blocker));
    plane.keelwright("get kubeconfig in-memory").fails_with(&["no kubeconfig yet", "describe cluster"]);

    let mut last = Background::start(up(&plane, "", &paused_cluster()));
    last.wait_for_line("paused");
    plane.crash("kube-apiserver");
    resume(&plane);
    last.ends_with(0);
    assert_eq!(names(&plane, "machines").len(), 2);
}

#[test]
#[ignore = "long"]
fn down_names_what_blocks_it_and_up_works_again_afterwards() {
    let plane = TestPlane::new();
    up(&plane, "", &small_cluster()).ok();
    let protection = "annotate cluster in-memory keelwright.io/deletion-protection";
    plane.kubectl(&format!("{protection}=yes")).ok();
    plane.keelwright("down --yes").fails_with(&["nothing was deleted", "deletion-protection"]);
    plane.kubectl(&format!("{protection}-")).ok();

    plane.kubectl(r#"patch cluster in-memory --type merge -p {"spec":{"paused":true}}"#).ok();
    plane.keelwright("plane stop").ok();
    plane.keelwright("down").fails_with(&["add --yes"]);
    assert!(!plane.status().running);

    let mut down = Background::start(plane.keelwright("down --yes"));
    down.wait_for_line("paused");
    down.interrupt("`keelwright down` again");
    up(&plane, "", &small_cluster()).fails_with(&["Cluster/in-memory: is being deleted"]);
    plane.keelwright("down --yes --timeout 0s").fails_with(&["timed out", "Cluster/in-memory: ", "paused"]);
    resume(&plane);
    plane.keelwright("down --yes").ok();
    assert!(!plane.status().running && !plane.home().join("cluster-kubeconfigs").exists());

    plane.keelwright("plane start --no-controllers").ok();
    assert_eq!(names(&plane, EVERYTHING), [""; 0]);
    up(&plane, "", &small_cluster()).ok();
}

#[test]
#[ignore = "long"]
fn a_failed_bootstrap_ends_up_unless_it_predates_a_change() {
    let manifest = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: a}
spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevCluster, name: a}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: a}
spec:
  clusterName: a
  bootstrap: {dataSecretName: first}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevMachine, name: a}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevMachine
metadata: {name: a}
spec: {backend: {inMemory: {}}}
";
    // The test plays the provider.
    let plane = TestPlane::new();
    plane.keelwright("plane start --no-controllers").ok();
    let up =
        |flags: &str, text: &str| up(&plane, flags, text).arg("--kubeconfig").arg(plane.status().kubeconfig);
    let mut waiting = Background::start(up("", manifest));
    waiting.wait_for_line("Machine/a: Pending");
    let failure = r#"{"status": {"conditions": [{"type": "Waiting", "status": "True", "reason": "Failed",
        "message": "no space left", "lastTransitionTime": "2030-01-01T00:00:00Z"}]}}"#;
    plane.kubectl("patch devmachine a --subresource status --type merge -p").arg(failure).ok();
    waiting.wait_for_line("DevMachine/a: no space left");
    waiting.ends_with(1);

    up("--timeout 0s", manifest).fails_with(&["failed to bootstrap", "DevCluster/a: does not exist"]);
    up("--timeout 0s", &manifest.replace("first", "second")).fails_with(&["timed out"]);
}
