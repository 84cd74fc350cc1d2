//! The scenarios, and what they share.

mod addresses;
mod control_plane;
mod lifecycle;
mod outages;
mod pools;
mod preview;
mod topology;
mod transfer;
mod workers;

use anyhow::{Result, ensure};
use keelwright_api::cluster::{Cluster, Machine, MachineDeployment};
use keelwright_api::labels;
use keelwright_engine::ApiObject;
use serde_json::json;

use crate::{Lab, Scenario};

/// The Cluster `lab`: a KubeadmControlPlane `control-plane` of one, and a MachineDeployment `workers` of two.
const CLUSTER: &str = include_str!("cluster.yaml");

fn a_running_cluster() -> Scenario {
    Scenario::default().given(|lab| lab.create(CLUSTER))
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
        let nodes = workload.api().objects(&keelwright_engine::Resource::named("v1", "Node")).len();
        ensure!(nodes == machines.len(), "there are {nodes} Nodes");
        ensure!(workload.etcd_members().len() == control_planes, "etcd has {:?}", workload.etcd_members());
        let conditions = lab.get::<Cluster>("lab")?.status.unwrap_or_default().conditions;
        ensure!(conditions.is_true("Available"), "the Cluster is not available: {conditions:?}");
        Ok(())
    }
}
