//! The bootstrap data of random KubeadmConfigs, as a host reads it.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_harness::fleet::{condition, items, name};
use keelwright_harness::{Run, validator, wait_for};
use regex::Regex;
use serde_json::{Value, json};

use super::differences::{Facts, Report};
use super::random::{Editor, cases};
use super::side::{Side, Sides, with_both_sides};

fn object(group: &str, kind: &str, name: &str, spec: Value) -> Value {
    let version = format!("{group}cluster.x-k8s.io/v1beta2");
    json!({ "apiVersion": version, "kind": kind, "metadata": { "name": name }, "spec": spec })
}

fn reference(object: &Value) -> Value {
    let group = object["apiVersion"].as_str().unwrap().split('/').next();
    json!({ "apiGroup": group, "kind": object["kind"], "name": name(object) })
}

fn create(sides: &Sides, objects: &[&Value]) {
    for side in sides {
        objects.iter().for_each(|object| drop(side.create(object, "").unwrap()));
    }
}

fn in_memory(kind: &str, name: &str) -> Value {
    object("infrastructure.", kind, name, json!({ "backend": { "inMemory": {} } }))
}

fn create_cluster(sides: &Sides, name: &str) {
    let infrastructure = in_memory("DevCluster", name);
    let network = json!({ "pods": { "cidrBlocks": ["10.244.0.0/16"] }, "services": { "cidrBlocks": ["10.96.0.0/12"] }, "serviceDomain": "k.test" });
    let spec = json!({ "infrastructureRef": reference(&infrastructure), "clusterNetwork": network });
    create(sides, &[&infrastructure, &object("", "Cluster", name, spec)]);
}

/// Its infrastructure machine is left to the caller.
fn create_machine(sides: &Sides, cluster: &str, config: &Value, is_control_plane: bool) {
    let spec = json!({
        "clusterName": cluster,
        "version": "v1.34.3",
        "bootstrap": { "configRef": reference(config) },
        "infrastructureRef": reference(&in_memory("DevMachine", name(config))),
    });
    let mut machine = object("", "Machine", name(config), spec);
    if is_control_plane {
        machine["metadata"]["labels"] = json!({ "cluster.x-k8s.io/control-plane": "" });
    }
    create(sides, &[config, &machine]);
}

/// A config that both sides admit, and the edits that made it.
fn random_config(sides: &Sides, editor: &mut Editor, mut config: Value) -> (Value, String) {
    // A Secret would only be missing, and random content has no encoding.
    let is_wanted =
        |edit: &str| !["From.", ".encoding", "spec.format"].iter().any(|part| edit.contains(part));
    let edits = editor.vary(sides, &mut config, 8, is_wanted);
    (config, edits.join(" "))
}

/// The data of each config, or else why it has none.
fn data_of(side: &Side, names: &[&str]) -> Vec<Value> {
    let secrets = Regex::new(
        r"(?s)-----BEGIN [A-Z ]+-----.*?-----END [A-Z ]+-----|LS0tLS1CRUdJTi[\w+/=]+|sha256:[0-9a-f]{64}|\b[a-z0-9]{6}\.[a-z0-9]{16}\b|127\.0\.0\.1:\d{5}",
    )
    .unwrap();
    let data = names.iter().map(|name| {
        let secret = side.get(&format!("/api/v1/namespaces/default/secrets/{name}")).ok()?;
        String::from_utf8(BASE64_STANDARD.decode(secret["data"]["value"].as_str()?).unwrap()).ok()
    });
    let data = Vec::from_iter(data);
    let python = validator("cloud-init-python", "python3", &["-c", "import cloudinit"]);
    let run = Run::new(python, "-c").arg(include_str!("read_bootstrap_data.py"));
    let read = run.stdin(&json!(Vec::from_iter(data.iter().flatten())).to_string()).ok();
    let mut read =
        serde_json::from_str::<Vec<Value>>(&secrets.replace_all(&read, "RANDOM")).unwrap().into_iter();
    let refusal = |name: &str| {
        let config = side.plane().get(&format!("kubeadmconfig {name}"));
        let mut conditions = config["status"]["conditions"].as_array().unwrap().iter();
        json!({ "failure": conditions.find(|condition| condition["type"] == "Ready").unwrap()["message"] })
    };
    names
        .iter()
        .zip(data)
        .map(|(name, data)| data.map_or_else(|| refusal(name), |_| read.next().unwrap()))
        .collect()
}

#[test]
#[ignore = "long, upstream, validators"]
fn hosts_read_the_bootstrap_data_as_they_read_that_of_upstream() {
    with_both_sides(|sides| {
        let config = |name: &str, spec: Value| object("bootstrap.", "KubeadmConfig", name, spec);
        create_cluster(sides, "running");
        create(sides, &[&in_memory("DevMachine", "first")]);
        create_machine(sides, "running", &config("first", json!({ "format": "cloud-config" })), true);
        wait_for("a cluster to join", || {
            sides.iter().all(|side| {
                condition(&side.plane().get("cluster running"), "ControlPlaneInitialized") == Some("True")
            })
        });

        let (mut editor, mut inputs) = (Editor::new(0.0), Vec::new());
        for case in 0..cases(150) {
            let role = ["init", "join", "join", "worker", "worker"][case % 5];
            let format = ["cloud-config", "cloud-config", "ignition"][case % 3];
            let name = format!("{role}-{case}");
            let mut plain = config(&name, json!({ "format": format }));
            plain["apiVersion"] = format!("bootstrap.cluster.x-k8s.io/v1beta{}", 1 + case % 2).into();
            let (config, edits) = random_config(sides, &mut editor, plain);
            if role == "init" {
                create_cluster(sides, &name);
            }
            create_machine(sides, if role == "init" { &name } else { "running" }, &config, role != "worker");
            inputs.push((name, format!("{role} {format} "), format!("{} {edits}", config["apiVersion"])));
        }
        // Too deep for random edits to reach often.
        let kubeconfig =
            json!({ "cluster": { "insecureSkipTLSVerify": true }, "user": { "exec": { "command": "a" } } });
        let file = json!({ "kubeConfigPath": "/a", "kubeConfig": kubeconfig });
        // Each file has a config of its own, since Cluster API refuses some.
        let with_file = |file: Value| json!({ "format": "ignition", "files": [file] });
        for (name, format, spec) in [
            ("insecure", "cloud-config", json!({ "joinConfiguration": { "discovery": { "file": file } } })),
            ("private", "ignition", with_file(json!({ "path": "/a", "content": "a", "permissions": "600" }))),
            ("lines", "ignition", with_file(json!({ "path": "/a", "content": "a\r\n\nb\n\n" }))),
            (
                "encoded",
                "ignition",
                with_file(json!({ "path": "/a", "content": "YQ==", "encoding": "base64" })),
            ),
        ] {
            create_machine(sides, "running", &config(name, spec.clone()), false);
            inputs.push((name.into(), format!("worker {format} "), spec.to_string()));
        }
        for side in sides {
            side.plane().writes_at_rest(|| {
                items(side.plane(), "kubeadmconfigs")
                    .iter()
                    .all(|config| condition(config, "Ready").is_some())
            });
        }

        let names = Vec::from_iter(inputs.iter().map(|(name, ..)| name.as_str()));
        let [ours, theirs] = sides.each_ref().map(|side| data_of(side, &names));
        let (mut report, mut compared) = (Report::new("bootstrap"), 0);
        for ((name, role, edits), data) in inputs.iter().zip(ours.into_iter().zip(theirs)) {
            let failure = |data: &Value| data["failure"].as_str().map(str::to_owned);
            let differences = match [&data.0, &data.1].map(failure) {
                [None, None] => {
                    compared += 1;
                    Facts::differences(&[data.0, data.1].map(|data| Facts::of(role, &data)))
                }
                [Some(_), Some(_)] => Vec::new(),
                [ours, theirs] => {
                    let [ours, theirs] = [ours, theirs].map(|failure| failure.unwrap_or("data".to_owned()));
                    vec![format!("{role}: {ours} | {theirs}")]
                }
            };
            report.add(&format!("{name}: {edits}"), differences);
        }
        report.assert_all_deliberate();
        assert!(compared * 2 > inputs.len(), "only {compared} configs gave data on both sides");
    });
}
