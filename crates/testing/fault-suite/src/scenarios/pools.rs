//! MachinePools, by themselves and from a class.

use anyhow::{Result, ensure};
use keelwright_api::annotations::DELETION_PROTECTION;
use keelwright_api::cluster::{Cluster, ClusterClass, Machine, MachinePool, MachinePoolPhase};
use keelwright_api::dev::{DevMachine, DevMachinePool};
use keelwright_object::ApiObject;
use serde_json::{Value, json};

use super::{CLUSTER, has_machines, topology, workers};
use crate::sweep::is_long;
use crate::{Lab, Scenario};

const EXAMPLE: &str = include_str!("../../../../../examples/machine-pool.yaml");
const OLD: &str = "v1.33.4";
const NEW: &str = "v1.34.3";

const HEALTH_CHECK: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {name: extra}
spec:
  clusterName: lab
  selector: {matchLabels: {cluster.x-k8s.io/pool-name: extra}}
  checks:
    unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 300}]
";

const POOL_TEMPLATE: &str = "
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevMachinePoolTemplate
metadata: {name: lab}
spec: {template: {spec: {}}}
";

fn add_cluster(lab: &Lab) -> Result<()> {
    lab.create(&CLUSTER.replace("replicas: 2", "replicas: 0"))
}

/// The MachinePool `extra` of two, one minor release behind the control plane.
fn add_pool(lab: &Lab) -> Result<()> {
    lab.create(&EXAMPLE.replace("clusterName: in-memory", "clusterName: lab"))
}

pub(super) fn a_pool() -> Scenario {
    Scenario::default().given(|lab| add_cluster(lab).and_then(|()| add_pool(lab)))
}

fn edit(spec: Value) -> impl Fn(&Lab) -> Result<()> {
    move |lab| lab.patch::<MachinePool>("extra", json!({ "spec": spec }))
}

/// The only pool is at rest with this many hosts, and everything that counts them agrees.
fn runs(hosts: usize, version: &'static str) -> impl Fn(&Lab) -> Result<()> {
    move |lab| {
        has_machines(1, hosts)(lab)?;
        ensure!(
            workers(lab)?.iter().all(|one| one.spec.version.as_deref() == Some(version)),
            "not all run {version}"
        );
        let MachinePool { spec, status, .. } = lab.list()?.remove(0);
        let (status, cluster) =
            (status.unwrap_or_default(), lab.get::<Cluster>("lab")?.status.unwrap_or_default());
        ensure!([spec.provider_id_list.len(), status.node_refs.len()] == [hosts; 2], "{spec:?} {status:?}");
        let counts = [
            status.replicas,
            status.up_to_date_replicas,
            cluster.workers.desired_replicas,
            cluster.workers.replicas,
        ];
        ensure!(counts == [i32::try_from(hosts).ok(); 4], "the counts are {counts:?}");
        ensure!(status.phase == Some(MachinePoolPhase::Running), "the pool is {:?}", status.phase);
        Ok(())
    }
}

fn has_no_pool(lab: &Lab) -> Result<()> {
    let left = lab.objects().into_iter().filter(|object| object.name().contains("extra"));
    let left = Vec::from_iter(left);
    ensure!(left.is_empty(), "{left:?} are left");
    has_machines(1, 0)(lab)
}

/// A sweep takes too long for every run, so outside the long tier this runs undisturbed.
fn holds_or_survives_faults(scenario: &Scenario) -> Result<()> {
    if is_long() { scenario.survives_faults() } else { scenario.holds() }
}

#[test]
fn a_pool_gets_each_host_and_machine_exactly_once() -> Result<()> {
    holds_or_survives_faults(
        &Scenario::default().given(add_cluster).when(add_pool).creating(2).then(runs(2, OLD)),
    )
}

#[test]
#[ignore = "long"]
fn scaling_a_pool_up_adds_only_the_difference() -> Result<()> {
    a_pool().when(edit(json!({ "replicas": 3 }))).creating(1).then(runs(3, OLD)).survives_faults()
}

#[test]
fn scaling_a_pool_down_removes_only_the_difference() -> Result<()> {
    holds_or_survives_faults(&a_pool().when(edit(json!({ "replicas": 1 }))).deleting(1).then(runs(1, OLD)))
}

#[test]
#[ignore = "long"]
fn a_new_version_replaces_each_host_of_a_pool_once_by_way_of_one_spare() -> Result<()> {
    let scenario = a_pool()
        .when(edit(json!({ "template": { "spec": { "version": NEW } } })))
        .creating(2)
        .deleting(2)
        .always(|lab| {
            let running = lab.hosts().iter().filter(|host| !host.is_control_plane).count();
            ensure!((2..=3).contains(&running), "promise 6: {running} hosts run for 2 replicas");
            Ok(())
        });
    scenario.then(runs(2, NEW)).survives_faults()
}

#[test]
#[ignore = "long"]
fn a_powered_off_host_of_a_pool_is_replaced_and_the_healthy_one_stays() -> Result<()> {
    let scenario = a_pool().given(|lab| lab.create(HEALTH_CHECK)).when(|lab| {
        lab.annotate::<DevMachine>(workers(lab)?[0].name(), "keelwright.io/simulate", "powered-off")
    });
    scenario.creating(1).deleting(1).then(runs(2, OLD)).survives_faults()
}

#[test]
fn deleting_a_pool_leaves_nothing_of_it() -> Result<()> {
    holds_or_survives_faults(
        &a_pool().when(|lab| lab.delete::<MachinePool>("extra")).deleting(2).then(has_no_pool),
    )
}

#[test]
#[ignore = "long"]
fn deleting_a_cluster_takes_its_pool_along() -> Result<()> {
    let scenario = a_pool().when(|lab| lab.delete::<Cluster>("lab")).deleting(3).then(|lab| {
        ensure!(
            lab.objects().is_empty() && lab.world.simulations().is_empty(),
            "{:?} are left",
            lab.objects()
        );
        Ok(())
    });
    scenario.survives_faults()
}

#[test]
#[ignore = "long"]
fn a_pool_is_moved_with_its_hosts() -> Result<()> {
    a_pool().when_moved(Some("lab")).then(runs(2, OLD)).survives_faults()
}

#[test]
#[ignore = "long"]
fn a_pool_is_restored_with_its_hosts() -> Result<()> {
    a_pool().when_restored().then(runs(2, OLD)).survives_faults()
}

/// A Cluster without workers, whose class offers pools.
fn a_class_based_control_plane() -> Scenario {
    Scenario::default().given(|lab| {
        lab.create(topology::CLASS)?;
        lab.create(POOL_TEMPLATE)?;
        let general = lab.get::<ClusterClass>("lab")?.spec.workers.machine_deployments.remove(0);
        let mut offered = json!({ "class": "wide", "bootstrap": general.bootstrap, "infrastructure": general.infrastructure });
        offered["infrastructure"]["templateRef"]["kind"] = "DevMachinePoolTemplate".into();
        lab.patch::<ClusterClass>("lab", json!({ "spec": { "workers": { "machinePools": [offered] } } }))?;
        let spec = json!({ "topology": { "classRef": { "name": "lab" }, "version": OLD } });
        let cluster = json!({ "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": { "name": "lab" }, "spec": spec });
        lab.create(&cluster.to_string())
    })
}

fn ask_for_a_pool(lab: &Lab) -> Result<()> {
    topology::edit(
        json!({ "workers": { "machinePools": [{ "name": "extra", "class": "wide", "replicas": 1 }] } }),
    )(lab)
}

#[test]
#[ignore = "long"]
fn a_pool_is_made_from_its_class_exactly_once() -> Result<()> {
    a_class_based_control_plane().when(ask_for_a_pool).creating(1).then(runs(1, OLD)).survives_faults()
}

#[test]
#[ignore = "long"]
fn a_pool_is_upgraded_after_the_control_plane() -> Result<()> {
    let scenario = a_class_based_control_plane()
        .given(ask_for_a_pool)
        .when(topology::edit(json!({ "version": NEW })))
        .creating(2)
        .deleting(2)
        .always(|lab| {
            let is_due = lab.list::<MachinePool>()?.iter().any(|pool| pool.is_outdated(OLD));
            let is_old =
                |one: &Machine| !one.name().contains("extra") && one.spec.version.as_deref() == Some(OLD);
            ensure!(!is_due || !lab.list::<Machine>()?.iter().any(is_old), "the pool went first");
            Ok(())
        });
    scenario.then(runs(1, NEW)).survives_faults()
}

#[test]
#[ignore = "long"]
fn a_pool_that_leaves_the_topology_leaves_nothing() -> Result<()> {
    let scenario =
        a_class_based_control_plane().given(ask_for_a_pool).when(topology::edit(json!({ "workers": null })));
    scenario.deleting(1).then(has_no_pool).survives_faults()
}

#[test]
fn a_pool_of_a_protected_cluster_goes_only_when_it_leaves_the_topology() -> Result<()> {
    a_class_based_control_plane()
        .given(ask_for_a_pool)
        .when(|lab| {
            lab.annotate::<Cluster>("lab", DELETION_PROTECTION, "true")?;
            ensure!(lab.delete::<MachinePool>(lab.list::<MachinePool>()?[0].name()).is_err());
            ensure!(lab.delete::<DevMachinePool>(lab.list::<DevMachinePool>()?[0].name()).is_err());
            topology::edit(json!({ "workers": null }))(lab)
        })
        .deleting(1)
        .then(has_no_pool)
        .holds()
}
