//! The Docker provider's planners, on a simulated Docker.

use anyhow::{Result, ensure};
use keelwright_api::cluster::{Cluster, Machine};

use super::{bare_cluster, has_ready_hosts};
use crate::{Lab, Scenario};

const NO_NODE: &str = "Node";

fn create(lab: &Lab) -> Result<()> {
    for (kind, name) in [("DevCluster", "lab"), ("DevMachine", "brain"), ("DevMachine", "worker")] {
        lab.create(&format!(
            "{{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: {kind}, metadata: {{name: {name}}},
              spec: {{backend: {{docker: {{}}}}}}}}"
        ))?;
    }
    lab.create(&bare_cluster("DevCluster", "DevMachine"))
}

/// Docker has the network, the load balancer and these nodes, and has never had any others but the two first.
fn has_nodes(names: &'static [&str]) -> impl Fn(&Lab) -> Result<()> {
    move |lab| {
        let expected = [vec!["container"; 1 + names.len()], vec!["network"]].concat();
        ensure!(
            lab.outside.kinds() == expected && lab.outside.made_ever() == 4,
            "{:?}",
            lab.outside.inventory()
        );
        has_ready_hosts(lab, names)
    }
}

#[test]
fn a_cluster_gets_one_network_and_each_container_once() -> Result<()> {
    Scenario::default()
        .when(create)
        .waiting_for(NO_NODE)
        .then(has_nodes(&["brain", "worker"]))
        .survives_faults()
}

#[test]
fn a_deleted_machine_takes_only_its_own_container_along() -> Result<()> {
    Scenario::default()
        .given(create)
        .when(|lab| lab.delete::<Machine>("worker"))
        .waiting_for(NO_NODE)
        .then(has_nodes(&["brain"]))
        .survives_faults()
}

#[test]
fn a_deleted_cluster_leaves_nothing_in_docker() -> Result<()> {
    Scenario::default()
        .given(create)
        .when(|lab| lab.delete::<Cluster>("lab"))
        .deleting(2)
        .then(|lab| {
            ensure!(lab.outside.inventory().is_empty(), "{:?}", lab.outside.inventory());
            Ok(())
        })
        .survives_faults()
}
