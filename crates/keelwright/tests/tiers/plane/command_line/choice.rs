//! Which management cluster a command acts on, and which files a backup may replace.

use std::fs;
use std::path::Path;

use keelwright_harness::{Run, TestPlane};
use serde_json::{Value, json};

use super::{names, up};

const BOTH_FLAGS: [&str; 3] = ["cannot tell which management cluster", "--local", "--kubeconfig"];

fn cluster(namespace: &str, name: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Namespace, metadata: {{name: {namespace}}}}}\n---\n\
         {{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {{namespace: {namespace}, name: {name}}}, \
         spec: {{infrastructureRef: {{apiGroup: infrastructure.cluster.x-k8s.io, kind: DevCluster, name: {name}}}}}}}\n"
    )
}

fn plane_with(name: &str) -> TestPlane {
    let plane = TestPlane::new();
    plane.keelwright("plane start --no-controllers").ok();
    plane.apply(&cluster("default", name));
    plane
}

fn pointed_at(kubeconfig: &Path, command: Run) -> Run {
    command.env("KUBECONFIG", kubeconfig)
}

#[test]
#[ignore = "slow"]
fn no_command_guesses_between_the_local_plane_and_another_management_cluster() {
    let (production, laptop, newcomer) = (plane_with("shop"), plane_with("toy"), TestPlane::new());
    let (remote, manifest) = (production.kubeconfig(), cluster("default", "new"));
    let torn = |arguments: &str| pointed_at(&remote, laptop.keelwright(arguments)).stdin(&manifest);
    let every_command_refuses = || {
        for arguments in [
            "up -f -",
            "plan -f -",
            "delete cluster shop --yes",
            "describe cluster shop",
            "get kubeconfig shop",
            "rollout restart md/shop",
            "generate cluster shop -i in-memory",
            "doctor",
            "install --image a",
            "uninstall --yes",
            "move --dry-run",
            "restore --abort",
            "run",
        ] {
            torn(arguments).fails_with(&BOTH_FLAGS);
        }
        torn("backup --to").arg(laptop.scratch("backup")).fails_with(&BOTH_FLAGS);
    };
    every_command_refuses();

    // A flag decides, and the question names the result.
    let server = production.status().server.unwrap();
    let context = production.kubectl("config current-context").ok();
    torn(&format!("delete cluster shop --kubeconfig-context {context}")).fails_with(&[&server, "add --yes"]);
    let local = format!("from the local plane in {}", laptop.home().display());
    torn("delete cluster toy --local").fails_with(&[&local, "add --yes"]);
    torn("down").fails_with(&["cluster toy", &local]);

    // A copy of the plane's own kubeconfig names no second cluster.
    let copy = laptop.scratch("copy");
    fs::copy(laptop.kubeconfig(), &copy).unwrap();
    pointed_at(&copy, laptop.keelwright("describe cluster toy")).ok();

    // Without a local plane the configured cluster counts, except where `up` would make a plane.
    fs::create_dir(newcomer.scratch(".kube")).unwrap();
    fs::copy(&remote, newcomer.scratch(".kube/config")).unwrap();
    for variable in [remote.as_path(), Path::new("")] {
        let at_home = |command| pointed_at(variable, command).env("HOME", newcomer.scratch(""));
        at_home(newcomer.keelwright("describe cluster shop")).ok();
        at_home(newcomer.keelwright("plan -f -").stdin(&manifest)).fails_with(&BOTH_FLAGS);
        at_home(up(&newcomer, "", &manifest)).fails_with(&BOTH_FLAGS);
    }
    assert!(!newcomer.home().exists());

    // Another tool has added its cluster to the plane's own kubeconfig, and made it current.
    let mut theirs: Value = production.kubectl("config view --raw -o json").json();
    let mut merged: Value = laptop.kubectl("config view --raw -o json").json();
    theirs["contexts"][0]["context"] = json!({"cluster": "theirs", "user": "theirs"});
    for list in ["clusters", "users", "contexts"] {
        theirs[list][0]["name"] = "theirs".into();
        merged[list].as_array_mut().unwrap().insert(0, theirs[list][0].take());
    }
    merged["current-context"] = "theirs".into();
    fs::write(laptop.kubeconfig(), merged.to_string()).unwrap();
    laptop.keelwright("down").fails_with(&["cluster toy", &local]);

    // Stopping the plane changes no choice.
    laptop.keelwright("plane stop").ok();
    every_command_refuses();
    let at_home = pointed_at(Path::new(""), laptop.keelwright("delete cluster shop --yes"));
    at_home.env("HOME", newcomer.scratch("")).fails_with(&["is not running", "keelwright plane start"]);
    assert_eq!(names(&production, "clusters"), ["cluster.cluster.x-k8s.io/shop"]);

    // Nor does a cluster that fails to answer drop out.
    production.keelwright("plane stop").ok();
    torn("up -f -").fails_with(&BOTH_FLAGS);
    assert!(!laptop.status().running);
}

#[test]
#[ignore = "slow"]
fn a_backup_asks_before_it_replaces_one_that_holds_more() {
    let plane = plane_with("east");
    plane.apply(&cluster("far", "west"));
    let recipient = format!("--recipient {}", age::pq::Identity::generate().to_public());
    for (name, encryption) in [("plain", ""), ("sealed", recipient.as_str())] {
        let file = plane.scratch(name);
        let backup = |flags: &str| plane.keelwright(&format!("backup {encryption} {flags} --to")).arg(&file);
        backup("").ok();
        backup("").ok();
        let whole = fs::read(&file).unwrap();
        backup("-n kube-public").fails_with(&[
            "Cluster default/east, Cluster far/west",
            "the local plane",
            "--yes",
        ]);
        backup("-n far").fails_with(&["its copy of Cluster default/east,", "--yes"]);
        assert_eq!(fs::read(&file).unwrap(), whole);
        backup("-n far --yes").ok();

        // The index describes the file that was there before this one.
        fs::write(&file, "my notes").unwrap();
        backup("").fails_with(&["no backup", "--yes"]);
        assert_eq!(fs::read(&file).unwrap(), b"my notes");
    }
}
