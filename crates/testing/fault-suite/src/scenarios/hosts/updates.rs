//! Updates in place.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use keelwright_api::cluster::{Machine, MachineDeployment, MachineSet};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::labels;
use keelwright_contract::in_place;
use keelwright_object::{ApiObject, Key, Resource};
use keelwright_provider_hosts::step::{State, Task};
use serde_json::{Value, json};

use super::{a_cluster_on_hosts, have_run, on_each, one_host_one_machine};
use crate::Lab;
use crate::scenarios::has_machines;

const NEW: &str = "v1.34.3";

fn upgrade_control_plane(lab: &Lab) -> Result<()> {
    lab.patch::<KubeadmControlPlane>("control-plane", json!({ "spec": { "version": NEW } }))
}

fn upgrade_workers(lab: &Lab) -> Result<()> {
    lab.patch::<MachineDeployment>(
        "workers",
        json!({ "spec": { "template": { "spec": { "version": NEW } } } }),
    )
}

fn nodes(lab: &Lab) -> Result<Vec<Value>> {
    Ok(lab.workload("lab")?.api().objects(&Resource::of::<Node>()))
}

/// The names of the hosts on which an update is running.
fn updating(lab: &Lab) -> Vec<String> {
    let names = lab.outside.hosts.each(|host| {
        let step = host.report.step.as_ref().filter(|step| step.state == State::Running)?;
        matches!(step.task, Task::Update(_)).then(|| host.report.hostname.clone())
    });
    names.into_iter().flatten().collect()
}

/// One Node at most is out of service, and an update runs on no other.
pub(super) fn one_drained_node_at_a_time(lab: &Lab) -> Result<()> {
    let mut cordoned = nodes(lab)?;
    cordoned.retain(|node| node["spec"]["unschedulable"] == true);
    ensure!(cordoned.len() <= 1, "{} Nodes are cordoned", cordoned.len());
    for name in updating(lab) {
        ensure!(cordoned.iter().any(|node| node["metadata"]["name"] == name), "{name} was not drained");
    }
    one_host_one_machine(lab)
}

/// This many Nodes run the new version, and no trace of an update is left.
pub(super) fn are_upgraded(lab: &Lab, count: usize) -> Result<()> {
    let nodes = nodes(lab)?;
    let found = nodes.iter().filter(|node| node["status"]["nodeInfo"]["kubeletVersion"] == NEW).count();
    ensure!(found == count, "{found} Nodes run {NEW}");
    ensure!(nodes.iter().all(|node| node["spec"]["unschedulable"] != true), "a Node is still cordoned");
    ensure!(!lab.list::<Machine>()?.iter().any(in_place::is_updating), "a Machine is still marked");
    Ok(())
}

#[test]
fn a_control_plane_is_upgraded_one_node_at_a_time_with_no_spare_host() -> Result<()> {
    a_cluster_on_hosts(3, 0)
        .when(upgrade_control_plane)
        .always(one_drained_node_at_a_time)
        .then(|lab| are_upgraded(lab, 3).and(has_machines(3, 0)(lab)).and(have_run(lab, &["bu", "bu", "bu"])))
        .survives_faults()
}

#[test]
fn workers_are_upgraded_within_their_budget_and_end_in_the_new_set() -> Result<()> {
    a_cluster_on_hosts(1, 2)
        .given(upgrade_control_plane)
        .when(upgrade_workers)
        .always(one_drained_node_at_a_time)
        .then(|lab| {
            let sets = lab.list::<MachineSet>()?;
            let [set] = &sets[..] else { anyhow::bail!("there are {} MachineSets", sets.len()) };
            let workers = crate::scenarios::workers(lab)?;
            ensure!(workers.iter().all(|machine| machine.label(labels::SET_NAME) == Some(set.name())));
            are_upgraded(lab, 3).and(has_machines(1, 2)(lab)).and(have_run(lab, &["bu", "bu", "bu"]))
        })
        .survives_faults()
}

#[test]
fn a_flag_of_the_api_server_reaches_kubeadm_before_the_node_is_updated() -> Result<()> {
    let flags = json!({ "apiServer": { "extraArgs": [{ "name": "audit-log-maxage", "value": "7" }] } });
    let patch = json!({ "spec": { "kubeadmConfigSpec": { "clusterConfiguration": flags } } });
    a_cluster_on_hosts(1, 1)
        .when(move |lab| lab.patch::<KubeadmControlPlane>("control-plane", patch.clone()))
        .always(|lab| {
            let key = Key::new("kube-system", "kubeadm-config");
            let config = lab.workload("lab")?.api().get_now(&Resource::of::<ConfigMap>(), &key);
            let has_flag = config.is_some_and(|config| config.to_string().contains("audit-log-maxage"));
            ensure!(has_flag || updating(lab).is_empty(), "kubeadm would write the old flags");
            one_drained_node_at_a_time(lab)
        })
        .then(|lab| has_machines(1, 1)(lab).and(have_run(lab, &["b", "bu"])))
        .survives_faults()
}

#[test]
fn a_failed_update_stops_the_rollout_at_its_node_until_it_succeeds() -> Result<()> {
    a_cluster_on_hosts(3, 0)
        .when(|lab| on_each(|host| host.do_steps_fail = true)(lab).and(upgrade_control_plane(lab)))
        .later(Duration::from_mins(10), |lab| {
            let says_why = |(object, wait): &(keelwright_object::Object, String)| {
                object.resource.is::<Machine>()
                    && wait.starts_with("InPlaceUpdateFailed")
                    && wait.contains("no space left")
            };
            ensure!(lab.waits().iter().filter(|wait| says_why(wait)).count() == 1);
            have_run(lab, &["b", "b", "buuuu"]).and(on_each(|host| host.do_steps_fail = false)(lab))
        })
        .always(one_drained_node_at_a_time)
        .then(|lab| are_upgraded(lab, 3).and(have_run(lab, &["bu", "bu", "buuuuu"])))
        .holds()
}

#[test]
fn a_cut_connection_repeats_no_update() -> Result<()> {
    let mut scenario = a_cluster_on_hosts(3, 0).when(upgrade_control_plane);
    for _ in 0..8 {
        scenario = scenario
            .later(Duration::from_secs(12), on_each(|host| host.is_reachable = false))
            .later(Duration::from_secs(25), on_each(|host| host.is_reachable = true));
    }
    scenario
        .always(one_drained_node_at_a_time)
        .then(|lab| are_upgraded(lab, 3).and(have_run(lab, &["bu", "bu", "bu"])))
        .holds()
}

#[test]
fn an_upgrade_goes_on_in_the_management_cluster_that_it_is_moved_to() -> Result<()> {
    a_cluster_on_hosts(1, 2)
        .given(upgrade_control_plane)
        .when(upgrade_workers)
        .always(one_drained_node_at_a_time)
        .then(|lab| are_upgraded(lab, 3).and(have_run(lab, &["bu", "bu", "bu"])))
        .survives_a_move()
}
