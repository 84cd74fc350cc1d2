//! Workers: scaling, rolling and healing.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use keelwright_api::cluster::{Cluster, Machine, MachineDeployment};
use keelwright_api::dev::{DevMachine, DevMachineTemplate};
use keelwright_object::{ApiObject, Resource};
use keelwright_simulator::Network;
use serde_json::json;

use super::{a_running_cluster, has_machines, is_available, scale, workers};
use crate::Lab;

const HEALTH_CHECK: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {name: workers}
spec:
  clusterName: lab
  selector: {matchLabels: {cluster.x-k8s.io/deployment-name: workers}}
  checks:
    unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 300}]
";

fn change_template(lab: &Lab) -> Result<()> {
    let template = json!({ "spec": { "version": "v1.34.2" } });
    lab.patch::<MachineDeployment>("workers", json!({ "spec": { "template": template } }))
}

#[test]
fn scaling_up_adds_only_the_difference() -> Result<()> {
    a_running_cluster().when(scale(4)).creating(2).then(has_machines(1, 4)).survives_faults()
}

#[test]
fn scaling_down_removes_only_the_difference() -> Result<()> {
    a_running_cluster().when(scale(1)).deleting(1).then(has_machines(1, 1)).survives_faults()
}

#[test]
fn a_rollout_replaces_each_worker_once_within_surge_and_availability() -> Result<()> {
    a_running_cluster()
        .when(change_template)
        .creating(2)
        .deleting(2)
        .always(|lab| {
            let running = lab.hosts().iter().filter(|host| !host.is_control_plane).count();
            ensure!(
                (2..=3).contains(&running),
                "promise 6: {running} workers run, for 2 replicas with a surge of 1"
            );
            Ok(())
        })
        .then(|lab| {
            let is_new = |version: Option<&str>| version == Some("v1.34.2");
            ensure!(
                workers(lab)?.iter().all(|worker| is_new(worker.spec.version.as_deref())),
                "an old worker is left"
            );
            has_machines(1, 2)(lab)
        })
        .survives_faults()
}

#[test]
fn a_powered_off_worker_is_replaced_and_the_healthy_one_stays() -> Result<()> {
    a_running_cluster()
        .given(|lab| lab.create(HEALTH_CHECK))
        .when(|lab| {
            lab.annotate::<DevMachine>(workers(lab)?[0].name(), "keelwright.io/simulate", "powered-off")
        })
        .creating(1)
        .deleting(1)
        .then(has_machines(1, 2))
        .survives_faults()
}

#[test]
fn replacements_that_never_join_stop_at_the_users_limit_and_healthy_workers_stay() -> Result<()> {
    let broken = json!({ "metadata": { "annotations": { "keelwright.io/simulate": "never-joins" } } });
    a_running_cluster()
        .given(|lab| lab.create(HEALTH_CHECK))
        .given(move |lab| lab.patch::<DevMachineTemplate>("lab", json!({ "spec": { "template": broken } })))
        .given(|lab| lab.annotate::<MachineDeployment>("workers", "keelwright.io/remediation-retries", "6"))
        .when(scale(3))
        .creating(8)
        .deleting(7)
        .always(|lab| {
            let healthy = workers(lab)?.iter().filter(|worker| is_available(worker)).count();
            ensure!(healthy == 2, "promise 6: {healthy} of the 2 healthy workers are left");
            Ok(())
        })
        .waiting_for("RemediationBudgetSpent")
        .holds()
}

#[test]
fn a_budget_holds_up_one_drain_by_name_while_the_other_worker_goes() -> Result<()> {
    a_running_cluster()
        .given(|lab| {
            let metadata = json!({ "namespace": "default", "name": "web", "labels": { "app": "web" } });
            let pod = json!({ "nodeName": workers(lab)?[0].name(), "containers": [{ "name": "web" }] });
            let budget = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": "web" } } });
            for (resource, spec) in
                [(Resource::of::<Pod>(), pod), (Resource::of::<PodDisruptionBudget>(), budget)]
            {
                let object = json!({ "metadata": metadata, "spec": spec });
                lab.workload("lab")?.write(|api| api.create_now(&resource, &object))?;
            }
            Ok(())
        })
        .when(scale(0))
        .deleting(2)
        .waiting_for("default/web")
        .then(|lab| {
            ensure!(
                workers(lab)?.len() == 1 && lab.hosts().len() == 2,
                "the blocked worker is not the only one left"
            );
            Ok(())
        })
        .holds()
}

#[test]
fn workers_that_all_fall_silent_are_replaced_only_after_a_first_replacement_has_joined() -> Result<()> {
    a_running_cluster()
        .given(|lab| lab.create(HEALTH_CHECK))
        .when(|lab| {
            workers(lab)?.iter().try_for_each(|worker| {
                lab.annotate::<DevMachine>(worker.name(), "keelwright.io/simulate", "powered-off")
            })
        })
        .creating(2)
        .deleting(2)
        .always(|lab| {
            let mut staying = workers(lab)?;
            staying.retain(|worker| !worker.is_deleting() && worker.spec.provider_id.is_some());
            ensure!(!staying.is_empty(), "promise 8: all workers were deleted at once");
            Ok(())
        })
        .then(has_machines(1, 2))
        .holds()
}

#[test]
fn the_node_of_a_machine_that_was_deleted_during_an_outage_goes_afterwards() -> Result<()> {
    let limits = json!({ "deletion": { "nodeDrainTimeoutSeconds": 5, "nodeVolumeDetachTimeoutSeconds": 5 } });
    let spec = json!({ "spec": { "template": { "spec": limits } } });
    a_running_cluster()
        .given(move |lab| lab.patch::<MachineDeployment>("workers", spec.clone()))
        .given(|lab| lab.workload("lab").map(|cluster| cluster.set_network(Network::Refuses)))
        .given(scale(1))
        .when(|lab| {
            ensure!(lab.list::<Machine>()?.len() == 2, "the Machine did not go during the outage");
            lab.workload("lab").map(|cluster| cluster.set_network(Network::Works))
        })
        .then(|lab| {
            ensure!(lab.get::<Cluster>("lab")?.annotation("keelwright.io/nodes-left-by").is_none());
            has_machines(1, 1)(lab)
        })
        .holds()
}
