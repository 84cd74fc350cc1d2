//! A ClusterClass and its health check, on Hosts.

use anyhow::{Result, ensure};
use keelwright_api::hosts::HostPhase;
use keelwright_simulator::Host;
use serde_json::json;

use super::updates::{are_upgraded, one_drained_node_at_a_time};
use super::{have_run, phases, with_hosts};
use crate::Scenario;
use crate::host_fleet::on_hosts;
use crate::scenarios::topology::{CLASS, edit};
use crate::scenarios::{has_machines, workers};

const CLUSTER: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: lab}
spec:
  topology:
    classRef: {name: lab}
    version: v1.33.4
    workers:
      machineDeployments:
        - name: main
          class: general
          replicas: 1
          rollout: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}}
          healthCheck: {checks: {unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 300}]}}
";

fn a_cluster_of_the_class(hosts: usize) -> Scenario {
    // Its patches are about DevMachines.
    let class = on_hosts(CLASS.split("  variables:").next().unwrap_or_default());
    with_hosts(hosts).given(move |lab| lab.create(&class).and_then(|()| lab.create(CLUSTER)))
}

#[test]
fn a_new_version_in_the_topology_replaces_no_machine() -> Result<()> {
    a_cluster_of_the_class(2)
        .when(edit(json!({ "version": "v1.34.3" })))
        .always(one_drained_node_at_a_time)
        .then(|lab| are_upgraded(lab, 2).and(has_machines(1, 1)(lab)).and(have_run(lab, &["bu", "bu"])))
        .survives_faults()
}

#[test]
fn a_worker_whose_host_has_died_is_replaced_on_a_spare_one() -> Result<()> {
    a_cluster_of_the_class(3)
        .when(|lab| {
            let cluster = lab.workload("lab")?;
            for host in cluster.hosts().into_iter().filter(|host| !host.is_control_plane) {
                lab.outside.hosts.with(&host.name, |host| host.is_reachable = false);
                cluster.put_host(Host { is_powered: false, ..host });
            }
            Ok(())
        })
        .creating(1)
        .deleting(1)
        .waiting_for("HostUnreachable")
        .then(|lab| {
            ensure!(phases(lab, HostPhase::SetAside)? == 1);
            ensure!(matches!(&workers(lab)?[..], [only] if crate::scenarios::is_available(only)));
            have_run(lab, &["b", "b", "b"])
        })
        .survives_faults()
}
