//! The scenarios, and what they share.

mod addresses;
mod control_plane;
mod docker;
mod engine;
mod failures;
mod hosts;
mod legacy_status;
mod lifecycle;
mod openstack;
mod outages;
mod pools;
mod preview;
mod random_control_plane;
mod topology;
mod transfer;
mod workers;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use keelwright_api::cluster::{Cluster, Machine, MachineDeployment};
use keelwright_api::labels;
use keelwright_object::ApiObject;
use serde_json::json;

use crate::sweep::is_long;
use crate::{Lab, Scenario};

/// The Cluster `lab`: a KubeadmControlPlane `control-plane` of one, and a MachineDeployment `workers` of two.
const CLUSTER: &str = include_str!("scenarios/cluster.yaml");

fn a_running_cluster() -> Scenario {
    Scenario::default().given(|lab| lab.create(CLUSTER))
}

/// The Cluster `lab` with the Machines `brain` and `worker`, for a provider whose objects have those names. Its hosts
/// never get a Node.
fn bare_cluster(cluster_kind: &str, machine_kind: &str) -> String {
    include_str!("scenarios/bare-cluster.yaml")
        .replace("CLUSTER_KIND", cluster_kind)
        .replace("MACHINE_KIND", machine_kind)
}

/// The infrastructure of exactly these Machines is ready.
fn has_ready_hosts(lab: &Lab, names: &[&str]) -> Result<()> {
    let mut machines = lab.list::<Machine>()?;
    machines.retain(|machine| keelwright_api::replicas::is_true(machine, "InfrastructureReady"));
    let ready: Vec<_> = machines.iter().map(Machine::name).collect();
    ensure!(ready == names, "the hosts of {ready:?} are ready");
    Ok(())
}

/// The seeds of a test's random cases: those of `KEELWRIGHT_CASES`, or else as many as the tier has.
fn cases(usual: u64, long: u64) -> Result<Range<u64>> {
    let Ok(cases) = std::env::var("KEELWRIGHT_CASES") else {
        return Ok(1..1 + if is_long() { long } else { usual });
    };
    let (first, end) = cases.split_once("..").context("KEELWRIGHT_CASES is no range, such as 1..9")?;
    Ok(first.parse()?..end.parse()?)
}

fn scale(replicas: u32) -> impl Fn(&Lab) -> Result<()> {
    move |lab| lab.patch::<MachineDeployment>("workers", json!({ "spec": { "replicas": replicas } }))
}

fn workers(lab: &Lab) -> Result<Vec<Machine>> {
    Ok(lab
        .list::<Machine>()?
        .into_iter()
        .filter(|machine| machine.label(labels::CONTROL_PLANE).is_none())
        .collect())
}

fn is_available(machine: &Machine) -> bool {
    !machine.is_deleting()
        && machine.status.as_ref().is_some_and(|status| status.conditions.is_true("Available"))
}

/// The Cluster is available with exactly these Machines, each with a running host and a Node.
fn has_machines(control_planes: usize, wanted_workers: usize) -> impl Fn(&Lab) -> Result<()> {
    move |lab| {
        let machines = lab.list::<Machine>()?;
        let found = (machines.len() - workers(lab)?.len(), workers(lab)?.len());
        ensure!(found == (control_planes, wanted_workers), "there are {found:?} control planes and workers");
        ensure!(machines.iter().all(is_available), "a Machine is not available");
        ensure!(lab.hosts().len() == machines.len(), "there are {} hosts", lab.hosts().len());
        let workload = lab.workload("lab")?;
        let nodes = workload.api().objects(&keelwright_object::Resource::named("v1", "Node")).len();
        ensure!(nodes == machines.len(), "there are {nodes} Nodes");
        ensure!(workload.etcd_members().len() == control_planes, "etcd has {:?}", workload.etcd_members());
        let conditions = lab.get::<Cluster>("lab")?.status.unwrap_or_default().conditions;
        ensure!(conditions.is_true("Available"), "the Cluster is not available: {conditions:?}");
        Ok(())
    }
}
