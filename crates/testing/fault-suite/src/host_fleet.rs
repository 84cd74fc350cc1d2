//! The cluster `lab` on simulated Hosts, for the scenarios and for the benchmark.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use keelwright_api::cluster::{Cluster, MachineDeployment};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_engine::Clock;
use keelwright_object::Resource;
use keelwright_provider_dev::in_memory::World;
use keelwright_provider_hosts::login;
use serde_json::json;

use crate::Lab;
use crate::wire::{Fate, Passing, Weather};

/// As the scenarios' manifests spell it.
const BACKENDS: [&str; 3] =
    ["backend: {inMemory: {}}", "backend:\n    inMemory: {}", "backend:\n        inMemory: {}"];
const POLL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_hours(2);

/// A manifest for simulated DevMachines, rewritten for Hosts.
pub(crate) fn on_hosts(manifest: &str) -> String {
    let rewrite = |document: &str| {
        let spec =
            if document.contains("kind: DevCluster") { "virtualIP: 192.0.2.250" } else { "hostSelector: {}" };
        BACKENDS
            .iter()
            .fold(document.replace("kind: Dev", "kind: Host"), |text, backend| text.replace(backend, spec))
    };
    let manifest = Vec::from_iter(manifest.split("---").map(rewrite)).join("---");
    manifest.replace("infrastructure.cluster.x-k8s.io/v1beta2", "infrastructure.cluster.x-k8s.io/v1alpha1")
}

/// The scenarios' usual cluster, at v1.33.4 and with no Machine to spare for a rollout.
pub(crate) fn manifest(control_planes: usize, workers: usize) -> String {
    let rollout =
        "rollout: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}}";
    on_hosts(include_str!("scenarios/cluster.yaml"))
        .replace("replicas: 2\n", &format!("replicas: {workers}\n  {rollout}\n"))
        .replace("replicas: 1\n  version", &format!("replicas: {control_planes}\n  version"))
        .replace("v1.34.3", "v1.33.4")
}

/// Adds machines to the inventory, as `host add` does.
pub(crate) fn add(lab: &Lab, numbers: Range<usize>) -> Result<()> {
    for name in numbers.map(|number| format!("node{number}")) {
        lab.outside.hosts.add(&name);
        let host_key = keelwright_ssh::KeyPair::generate()?.public_text();
        let host = json!({
            "apiVersion": "keelwright.io/v1alpha1",
            "kind": "Host",
            "metadata": { "name": name },
            "spec": { "ssh": { "address": name, "user": "admin", "hostKey": host_key }, "sshKeySecretName": name },
        });
        lab.create(&json!(login::generate_secret(&serde_json::from_value(host.clone())?)?).to_string())?;
        lab.create(&host.to_string())?;
    }
    Ok(())
}

/// What one phase of a cluster's life has taken.
pub struct Cost {
    pub phase: &'static str,
    /// To API servers and on hosts.
    pub writes: usize,
    pub ssh_commands: usize,
    /// Of the one thread that runs the controllers and the simulated servers. It never waits for the clock.
    pub time: Duration,
}

/// Creates, upgrades and deletes a cluster of one control plane node and as many workers as make up the number.
pub fn cost_of_hosts(hosts: usize) -> Result<Vec<Cost>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    runtime.block_on(async {
        let clock = Clock::simulated(jiff::Timestamp::now());
        let (lab, weather) = (&Lab::new("first", World::detached(clock), clock)?, Arc::new(Calm::default()));
        tokio::spawn(crate::controllers::engine(lab.clone(), weather.clone()).run());
        let is_at = |version: &str| {
            let status = lab.get::<Cluster>("lab").map(|cluster| json!(cluster.status)).unwrap_or_default();
            let counts = ["availableReplicas", "upToDateReplicas"].map(|count| &status["workers"][count]);
            counts == [hosts - 1; 2]
                && status["workers"]["versions"] == json!([{ "version": version, "replicas": hosts - 1 }])
        };
        let mut costs = Vec::new();

        add(lab, 0..hosts)?;
        lab.create(&manifest(1, hosts - 1))?;
        costs.push(weather.until(lab, "create", || is_at("v1.33.4")).await?);

        let version = json!({ "spec": { "version": "v1.34.3" } });
        let rollout = json!({ "strategy": { "rollingUpdate": { "maxUnavailable": "20%" } } });
        lab.patch::<KubeadmControlPlane>("control-plane", version.clone())?;
        lab.patch::<MachineDeployment>(
            "workers",
            json!({ "spec": { "template": version, "rollout": rollout } }),
        )?;
        costs.push(weather.until(lab, "upgrade", || is_at("v1.34.3")).await?);

        lab.delete::<Cluster>("lab")?;
        costs.push(weather.until(lab, "delete", || lab.get::<Cluster>("lab").is_err()).await?);
        Ok(costs)
    })
}

/// No faults. It counts the writes.
#[derive(Default)]
struct Calm(AtomicUsize);

impl Calm {
    async fn until(&self, lab: &Lab, phase: &'static str, is_done: impl Fn() -> bool) -> Result<Cost> {
        let (began, deadline) = (Instant::now(), tokio::time::Instant::now() + PATIENCE);
        while !is_done() {
            ensure!(
                tokio::time::Instant::now() < deadline,
                "the phase {phase} does not end: {:?}",
                lab.waits()
            );
            tokio::time::sleep(POLL).await;
        }
        let ssh_commands = lab.outside.hosts.each(|host| std::mem::take(&mut host.calls)).into_iter().sum();
        Ok(Cost { phase, writes: self.0.swap(0, Ordering::Relaxed), ssh_commands, time: began.elapsed() })
    }
}

impl Weather for Calm {
    fn latency(&self) -> Duration {
        Duration::from_millis(2)
    }

    fn lag(&self, _: &Resource) -> Option<Duration> {
        Some(self.latency())
    }

    fn of_request(&self, _: &Passing) -> Fate {
        self.0.fetch_add(1, Ordering::Relaxed);
        Fate::Arrives
    }

    fn of_reply(&self, _: &Passing) -> Fate {
        Fate::Arrives
    }
}
