//! The provider for Hosts, on simulated machines: claims, bootstraps and cleaning.

mod class;
mod import;
mod updates;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Secret};
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::hosts::{Host, HostPhase};
use keelwright_object::{ApiObject, Resource};
use keelwright_provider_hosts::claim::Claim;
use keelwright_provider_hosts::step::Task;
use serde_json::json;

use super::{has_machines, scale, workers};
use crate::host_fleet::{add, manifest};
use crate::outside::hosts::SimulatedHost;
use crate::{Lab, Scenario};

/// Promise 5, and that no machine is taken without a claim that would have it cleaned.
fn one_host_one_machine(lab: &Lab) -> Result<()> {
    let mut owners = BTreeSet::new();
    for (name, owner) in
        lab.outside.hosts.each(|host| (host.report.hostname.clone(), host.report.owner.clone()))
    {
        let Some(owner) = owner else { continue };
        let claim = Claim::of(&lab.get::<Host>(&name)?);
        ensure!(claim.is_some_and(|claim| claim.identity == owner.identity), "{name} is taken with no claim");
        ensure!(owners.insert(owner.identity), "HostMachine {} has two hosts", owner.name);
    }
    Ok(())
}

fn with_hosts(count: usize) -> Scenario {
    Scenario::default().given(move |lab| add(lab, 0..count)).always(one_host_one_machine)
}

fn a_cluster_on_hosts(control_planes: usize, workers: usize) -> Scenario {
    with_hosts(control_planes + workers).given(move |lab| lab.create(&manifest(control_planes, workers)))
}

/// The steps that each machine has ever run, as the tasks' initials, in any order of the machines.
fn have_run(lab: &Lab, expected: &[&str]) -> Result<()> {
    let initial = |task: &Task| task.to_string().remove(0);
    let mut found = lab.outside.hosts.each(|host| String::from_iter(host.history.iter().map(initial)));
    found.sort();
    ensure!(found == expected, "the hosts have run {found:?}");
    Ok(())
}

fn phases(lab: &Lab, phase: HostPhase) -> Result<usize> {
    let is_in_it = |host: &&Host| host.status.as_ref().is_some_and(|status| status.phase == Some(phase));
    Ok(lab.list::<Host>()?.iter().filter(is_in_it).count())
}

fn on_each(change: impl Fn(&mut SimulatedHost) + Copy) -> impl Fn(&Lab) -> Result<()> {
    move |lab| {
        lab.outside.hosts.each(change);
        Ok(())
    }
}

#[test]
fn each_machine_claims_one_host_and_bootstraps_it_once() -> Result<()> {
    with_hosts(4)
        .when(|lab| lab.create(&manifest(1, 2)))
        .creating(3)
        .then(|lab| {
            ensure!((phases(lab, HostPhase::Claimed)?, phases(lab, HostPhase::Available)?) == (3, 1));
            has_machines(1, 2)(lab).and(have_run(lab, &["", "b", "b", "b"]))
        })
        .survives_faults()
}

#[test]
fn with_too_few_hosts_none_is_touched_and_one_that_runs_a_cluster_does_not_count() -> Result<()> {
    with_hosts(3)
        .given(|lab| {
            let occupy = |host: &mut SimulatedHost| host.report.cluster_trace = Some("/var/lib/etcd".into());
            lab.outside.hosts.with("node1", occupy).context("there is no node1")
        })
        .when(|lab| lab.create(&manifest(1, 2)))
        .with_any_turnover()
        .waiting_for("The cluster needs 3 Hosts, and 2 are available")
        .then(|lab| have_run(lab, &["", "", ""]))
        .holds()
}

#[test]
fn a_pod_range_that_contains_the_hosts_is_refused_before_any_is_touched() -> Result<()> {
    let routed = manifest(1, 0).replace("virtualIP:", "podNetwork: Routed\n  virtualIP:");
    with_hosts(1)
        .when(move |lab| lab.create(&routed.replace("10.244.0.0/16", "240.0.0.0/8")))
        .creating(1)
        .waiting_for("The pod range 240.0.0.0/8 contains")
        .then(|lab| have_run(lab, &[""]))
        .holds()
}

#[test]
fn a_host_that_someone_has_used_since_its_check_is_passed_over() -> Result<()> {
    a_cluster_on_hosts(1, 0)
        .given(|lab| add(lab, 1..3))
        .when(|lab| {
            lab.outside.hosts.with("node1", |host| host.report.cluster_trace = Some("/var/lib/etcd".into()));
            scale(1)(lab)
        })
        .creating(1)
        .then(|lab| {
            ensure!(phases(lab, HostPhase::Occupied)? == 1);
            has_machines(1, 1)(lab).and(have_run(lab, &["", "b", "b"]))
        })
        .survives_faults()
}

#[test]
fn a_released_host_is_cleaned_before_it_serves_again() -> Result<()> {
    a_cluster_on_hosts(1, 1)
        .when(|lab| lab.delete::<Machine>(workers(lab)?[0].name()))
        .creating(1)
        .then(|lab| has_machines(1, 1)(lab).and(have_run(lab, &["b", "bcb"])))
        .survives_faults()
}

#[test]
fn a_deleted_cluster_leaves_its_hosts_clean_and_available() -> Result<()> {
    a_cluster_on_hosts(1, 2)
        .when(|lab| lab.delete::<Cluster>("lab"))
        .deleting(3)
        .then(|lab| {
            ensure!(phases(lab, HostPhase::Available)? == 3 && lab.hosts().is_empty());
            have_run(lab, &["bc", "bc", "bc"])
        })
        .survives_faults()
}

#[test]
fn a_deleted_host_takes_its_key_along_once_no_machine_uses_it() -> Result<()> {
    a_cluster_on_hosts(1, 0)
        .given(|lab| add(lab, 1..2))
        .when(|lab| lab.delete::<Host>("node0").and(lab.delete::<Host>("node1")))
        .waiting_for("Delete that Machine first")
        .then(|lab| {
            ensure!(lab.get::<Secret>("node0").is_ok() && lab.get::<Secret>("node1").is_err());
            has_machines(1, 0)(lab)
        })
        .holds()
}

#[test]
fn a_host_that_cannot_be_reached_is_set_aside_and_cleaned_on_its_return() -> Result<()> {
    a_cluster_on_hosts(1, 1)
        .when(|lab| on_each(|host| host.is_reachable = false)(lab).and(scale(0)(lab)))
        .later(Duration::from_mins(30), |lab| {
            ensure!(workers(lab)?.is_empty() && phases(lab, HostPhase::SetAside)? == 1);
            on_each(|host| host.is_reachable = true)(lab)
        })
        .deleting(1)
        .then(|lab| {
            ensure!(phases(lab, HostPhase::Available)? == 1);
            have_run(lab, &["b", "bc"])
        })
        .holds()
}

fn a_worker_set_aside() -> Scenario {
    a_cluster_on_hosts(1, 0).given(|lab| add(lab, 1..2).and(scale(1)(lab))).given(|lab| {
        lab.outside.hosts.with("node1", |host| host.is_reachable = false);
        scale(0)(lab)
    })
}

/// Its kubelet registers before it can be cleaned.
fn the_worker_returns(lab: &Lab) -> Result<()> {
    let report = lab.outside.hosts.with("node1", |host| {
        host.is_reachable = true;
        host.report.clone()
    });
    let report = report.context("there is no such host")?;
    let status = json!({
        "nodeInfo": { "machineID": report.machine_id },
        "addresses": [{ "type": "InternalIP", "address": report.ssh_address }],
    });
    let node = json!({ "metadata": { "name": "node1" }, "status": status });
    lab.workload("lab")?.write(|api| api.create_now(&Resource::of::<Node>(), &node))?;
    Ok(())
}

#[test]
fn a_host_that_returns_after_its_machine_is_gone_leaves_no_node() -> Result<()> {
    a_worker_set_aside()
        .when(the_worker_returns)
        .then(|lab| {
            let nodes = lab.workload("lab")?.api().objects(&Resource::of::<Node>());
            ensure!(nodes.len() == 1 && phases(lab, HostPhase::Available)? == 1, "{nodes:?}");
            Ok(())
        })
        .holds()
}

#[test]
fn a_host_that_returns_to_a_paused_cluster_can_join_it_again() -> Result<()> {
    let pause =
        |paused| move |lab: &Lab| lab.patch::<Cluster>("lab", json!({ "spec": { "paused": paused } }));
    a_worker_set_aside()
        .given(pause(true))
        .given(the_worker_returns)
        .when(move |lab| {
            ensure!(lab.workload("lab")?.api().objects(&Resource::of::<Node>()).len() == 2);
            pause(false)(lab).and(scale(1)(lab))
        })
        .creating(1)
        .then(|lab| has_machines(1, 1)(lab).and(have_run(lab, &["b", "bcb"])))
        .survives_faults()
}

#[test]
fn a_failed_bootstrap_is_quoted_and_never_repeated() -> Result<()> {
    a_cluster_on_hosts(1, 0)
        .given(|lab| add(lab, 1..2).and(on_each(|host| host.do_steps_fail = true)(lab)))
        .when(scale(1))
        .creating(1)
        .waiting_for("no space left on device")
        .then(|lab| have_run(lab, &["b", "b"]))
        .survives_faults()
}

#[test]
fn a_moved_cluster_takes_its_hosts_along_and_runs_nothing_on_them() -> Result<()> {
    a_cluster_on_hosts(1, 1)
        .when_moved(Some("lab"))
        .then(|lab| {
            ensure!(phases(lab, HostPhase::Claimed)? == 2 && lab.peer()?.objects().is_empty());
            has_machines(1, 1)(lab).and(have_run(lab, &["b", "b"]))
        })
        .survives_an_abort()
}

#[test]
fn a_restored_cluster_keeps_its_hosts() -> Result<()> {
    a_cluster_on_hosts(1, 1)
        .when_restored()
        .then(|lab| has_machines(1, 1)(lab).and(have_run(lab, &["b", "b"])))
        .survives_an_abort()
}

#[test]
fn a_released_cluster_runs_on_and_leaves_no_object() -> Result<()> {
    a_cluster_on_hosts(1, 1)
        .always(|_| Ok(()))
        .when_released()
        .then(|lab| {
            ensure!(lab.objects().is_empty() && lab.hosts().len() == 2, "{:?} are left", lab.objects());
            have_run(lab, &["b", "b"])
        })
        .survives_faults()
}
