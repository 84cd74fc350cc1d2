//! `plan` for a class edit over a fleet on a real API server: `cargo bench -p keelwright --bench plan [-- SIZE...]`.
//!
//! Running a thousand clusters would take hours. So one cluster of one control plane and three workers comes to
//! rest, the controllers stop, and its objects are copied into a namespace for each further cluster, with their
//! status and field ownership. Its Secrets, which `plan` never reads, are left out.

#![expect(clippy::unwrap_used, reason = "it fails as tests do")]

use std::fs::{self, File};
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::StreamExt;
use keelwright_client::{KubeServer, Part, Server};
use keelwright_harness::{TestPlane, peak_kibibytes};
use keelwright_object::{Key, Resource};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

const EXAMPLE: &str = include_str!("../../../examples/class-in-memory.yaml");
/// Owners come before what they own.
const KINDS: &str = "clusters,devclusters,devmachinetemplates,kubeadmconfigtemplates,kubeadmcontrolplanes,\
                     machinedeployments,machinehealthchecks,machinesets,machines,devmachines,kubeadmconfigs";
const RUNS: usize = 3;

fn main() {
    let mut sizes = Vec::from_iter(std::env::args().filter_map(|word| word.parse::<usize>().ok()));
    if sizes.is_empty() {
        sizes = vec![100, 1_000];
    }
    sizes.sort_unstable();
    let plane = TestPlane::new();
    let manifest = EXAMPLE
        .replacen("replicas: 3", "replicas: 1", 1)
        .replace("classRef:\n", "classRef:\n      namespace: default\n");
    plane.keelwright("up -f -").stdin(&manifest).ok();
    plane.keelwright("plane stop").ok();
    plane.keelwright("plane start --no-controllers").ok();
    let originals = plane
        .get(&format!("{KINDS} -l cluster.x-k8s.io/cluster-name=demo --show-managed-fields"))["items"]
        .take();
    let mut originals = originals.as_array().unwrap().clone();
    originals.retain(|object| object["kind"] != "Cluster");
    originals.insert(0, plane.get("cluster demo --show-managed-fields"));

    let (class, _) = manifest.rsplit_once("---\n").unwrap();
    let workers = class.replace(
        "name: max-pods\n                        value",
        "name: pod-max-pids\n                        value",
    );
    let all = workers.replace("{{ if .eventTTL }}true{{ end }}", "true").replace("{{ .eventTTL }}", "2h");
    println!(
        "{:>8}  {:<14}{:>10}{:>10}{:>14}",
        "clusters", "edit replaces", "Machines", "seconds", "peak MiB"
    );
    let mut present = 1;
    for size in sizes {
        copy_fleet(&plane, &originals, present..size);
        present = present.max(size);
        for (label, edit, machines) in
            [("workers", &workers, 3 * present), ("all Machines", &all, 4 * present)]
        {
            let mut runs = Vec::from_iter((0..RUNS).map(|_| measure(&plane, edit, machines)));
            runs.sort_unstable();
            let (time, kibibytes) = runs[RUNS / 2];
            println!(
                "{present:>8}  {label:<14}{machines:>10}{:>10.2}{:>14}",
                time.as_secs_f64(),
                kibibytes / 1024
            );
        }
    }
}

/// The time from the command's start to its end, and its peak resident memory.
fn measure(plane: &TestPlane, manifest: &str, machines: usize) -> (Duration, u64) {
    let (report, mut run) =
        (plane.scratch("report.json"), plane.keelwright("plan -f - -o json").stdin(manifest));
    run.0.stdout(File::create(&report).unwrap()).stderr(File::create(plane.scratch("errors")).unwrap());
    let (start, mut child, mut peak) = (Instant::now(), run.0.spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        peak = peak_kibibytes(child.id()).unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(10));
    }
    let time = start.elapsed();
    let [errors, report] = [plane.scratch("errors"), report].map(|file| fs::read_to_string(file).unwrap());
    assert!(child.wait().unwrap().success(), "{errors}{report:.2000}");
    let plan: Value = serde_json::from_str(&report).unwrap();
    let found = (&plan["summary"]["machinesReplaced"], &plan["summary"]["clustersWaiting"]);
    assert_eq!(
        found,
        (&json!(machines), &json!(0)),
        "{:#}",
        plan["clusters"].as_array().unwrap().last().unwrap()
    );
    (time, peak)
}

fn copy_fleet(plane: &TestPlane, originals: &[Value], indexes: Range<usize>) {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let kubeconfig = Kubeconfig::read_from(plane.keelwright("plane kubeconfig").ok().trim_end()).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let config =
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        let server = &KubeServer::new(kube::Client::try_from(KubeServer::adjust(config)).unwrap());
        futures::stream::iter(indexes)
            .for_each_concurrent(8, |index| copy(server, originals, format!("fleet-{index}")))
            .await;
    });
}

async fn copy(server: &KubeServer, originals: &[Value], namespace: String) {
    let home = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": namespace } });
    server.create(&Resource::named("v1", "Namespace"), &home).await.unwrap();
    // Owner references and notes hold UIDs, and notes say whose they are.
    let mut renamed = vec![("/default/".to_owned(), format!("/{namespace}/"))];
    let adapt = |value: &Value, renamed: &[(String, String)]| -> Value {
        serde_json::from_str(
            &renamed.iter().fold(value.to_string(), |text, (old, new)| text.replace(old, new)),
        )
        .unwrap()
    };
    for original in originals {
        let text = |pointer: &str| original.pointer(pointer).and_then(Value::as_str).unwrap();
        let (resource, key) = (
            Resource::named(text("/apiVersion"), text("/kind")),
            Key::new(&namespace, text("/metadata/name")),
        );
        let mut object = adapt(original, &renamed);
        object["metadata"]["namespace"] = namespace.as_str().into();
        object["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|name, _| !["uid", "resourceVersion", "managedFields"].contains(&name.as_str()));
        let made = server.create(&resource, &object).await.unwrap();
        renamed
            .push((text("/metadata/uid").to_owned(), made["metadata"]["uid"].as_str().unwrap().to_owned()));

        let mut status = original["status"].clone();
        if let Some(observed) = status.get_mut("observedGeneration") {
            observed.clone_from(&made["metadata"]["generation"]);
        }
        if status.is_object() {
            server.patch(&resource, &key, Part::Status, &json!({ "status": status })).await.unwrap();
        }
        let metadata = adapt(&original["metadata"], &renamed);
        let metadata =
            json!({ "annotations": metadata["annotations"], "managedFields": metadata["managedFields"] });
        server.patch(&resource, &key, Part::Main, &json!({ "metadata": metadata })).await.unwrap();
    }
}
