//! Moves and restores by our own commands. Every run also checks that the two sides are never both active, that
//! an abort leaves both as they were, and that repeating a finished command writes nothing.

mod doctor;
mod meddling;
mod providers;
mod support;
mod takeover;

use anyhow::{Result, ensure};
use keelwright_api::annotations::{DELETION_PROTECTION, PAUSED};
use keelwright_api::cluster::{Cluster, Machine, MachineDeployment};
use keelwright_api::dev::{DevMachine, DevMachineTemplate};
use keelwright_api::ipam::{IPAddress, InClusterIPPool, metal3};
use keelwright_object::ApiObject;
use serde_json::json;

use super::{CLUSTER, a_running_cluster, has_machines, scale, workers};
use crate::{Lab, Scenario};

/// The cluster's claim on each kind of pool, and a claim of no cluster.
const ADDRESSES: &str = "
apiVersion: ipam.cluster.x-k8s.io/v1alpha2
kind: InClusterIPPool
metadata: {name: nodes}
spec: {addresses: [10.0.0.10-10.0.0.19], prefix: 24}
---
apiVersion: ipam.metal3.io/v1alpha1
kind: IPPool
metadata: {name: hosts}
spec: {clusterName: lab, namePrefix: hosts, prefix: 24, allocationStrategy: random, pools: [{subnet: 10.0.1.0/24}]}
---
apiVersion: ipam.cluster.x-k8s.io/v1beta2
kind: IPAddressClaim
metadata: {name: loose}
spec: {poolRef: {apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool, name: nodes}}
---
apiVersion: ipam.metal3.io/v1alpha1
kind: IPClaim
metadata: {name: host, labels: {cluster.x-k8s.io/cluster-name: lab}}
spec: {pool: {name: hosts}}
";

const ANOTHER_CLAIM: &str = "
apiVersion: ipam.cluster.x-k8s.io/v1beta2
kind: IPAddressClaim
metadata: {name: later}
spec: {clusterName: lab, poolRef: {apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool, name: nodes}}
";

/// Every further object would add a dozen runs to a sweep.
fn a_small_cluster() -> Scenario {
    Scenario::default().given(|lab| lab.create(&CLUSTER.replace("replicas: 2", "replicas: 1")))
}

fn a_cluster_with_addresses() -> Scenario {
    a_small_cluster().given(|lab| lab.create(ADDRESSES))
}

/// The auditor checks that no address has changed.
fn is_whole_with_addresses(lab: &Lab) -> Result<()> {
    has_machines(1, 1)(lab)?;
    ensure!((lab.list::<IPAddress>()?.len(), lab.list::<metal3::IPAddress>()?.len()) == (1, 1));
    for object in lab.objects() {
        let ours = ["keelwright.io/held-by", "keelwright.io/restore-complete", PAUSED];
        ensure!(ours.iter().all(|name| object.annotation(name).is_none()), "{object:?} is still marked");
    }
    Ok(())
}

fn source_is_empty(lab: &Lab) -> Result<()> {
    let left = lab.peer()?.objects();
    ensure!(left.is_empty(), "the source still has {left:?}");
    Ok(())
}

#[test]
fn a_move_keeps_machines_and_addresses_and_leaves_the_source_empty() -> Result<()> {
    a_cluster_with_addresses()
        .when_moved(None)
        .then(|lab| is_whole_with_addresses(lab).and(source_is_empty(lab)))
        .survives_faults()
}

#[test]
fn a_restore_changes_no_machine_and_no_address() -> Result<()> {
    a_cluster_with_addresses().when_restored().then(is_whole_with_addresses).survives_faults()
}

#[test]
fn what_the_user_had_paused_stays_paused_after_a_move_and_after_an_abort() -> Result<()> {
    a_small_cluster()
        .given(|lab| lab.create(ADDRESSES.split("---").next().unwrap_or_default()))
        .given(|lab| {
            lab.annotate::<Cluster>("lab", DELETION_PROTECTION, "")?;
            lab.annotate::<InClusterIPPool>("nodes", PAUSED, "for repairs")?;
            lab.patch::<Cluster>("lab", json!({ "spec": { "paused": true } }))
        })
        .when_moved(None)
        .then(|lab| {
            ensure!(lab.get::<Cluster>("lab")?.spec.paused == Some(true));
            ensure!(lab.get::<InClusterIPPool>("nodes")?.annotation(PAUSED) == Some("for repairs"));
            source_is_empty(lab)
        })
        .survives_an_abort()
}

#[test]
fn a_cluster_with_a_machine_that_never_joined_and_one_that_is_stuck_deleting_can_be_moved() -> Result<()> {
    const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/stuck";
    a_small_cluster()
        .given(|lab| {
            let broken =
                json!({ "metadata": { "annotations": { "keelwright.io/simulate": "never-joins" } } });
            lab.patch::<DevMachineTemplate>("lab", json!({ "spec": { "template": broken } }))
        })
        .given(|lab| {
            let worker = workers(lab)?.remove(0);
            lab.annotate::<Machine>(worker.name(), HOOK, "")?;
            lab.delete::<Machine>(worker.name())?;
            scale(2)(lab)
        })
        .when_moved(None)
        .waiting_for("hook")
        .then(|lab| {
            let workers = workers(lab)?;
            let has_no_node =
                |worker: &Machine| worker.status.as_ref().is_some_and(|status| status.node_ref.is_none());
            ensure!(
                workers.iter().any(ApiObject::is_deleting) && workers.iter().any(has_no_node),
                "{workers:?}"
            );
            ensure!(lab.hosts().len() == lab.list::<DevMachine>()?.len());
            source_is_empty(lab)
        })
        .holds()
}

#[test]
fn one_of_two_clusters_moves_and_the_template_that_they_share_is_on_both_sides() -> Result<()> {
    let second = CLUSTER.split("---\n").filter(|part| {
        ["Cluster\n", "DevCluster\n", "KubeadmControlPlane\n"]
            .iter()
            .any(|kind| part.contains(&format!("\nkind: {kind}")))
    });
    let second = Vec::from_iter(second)
        .join("---\n")
        .replace("name: lab", "name: other")
        .replace("control-plane", "other");
    let second =
        second.replace("DevMachineTemplate\n        name: other", "DevMachineTemplate\n        name: lab");
    a_small_cluster()
        .given(move |lab| lab.create(&second))
        .when_moved(Some("other"))
        .then(|target| {
            let source = target.peer()?;
            for (lab, name, machines) in [(target, "other", 1), (&source, "lab", 2)] {
                let [cluster] = &lab.list::<Cluster>()?[..] else { anyhow::bail!("{:?}", lab.objects()) };
                let conditions = cluster.status.clone().unwrap_or_default().conditions;
                ensure!(
                    cluster.name() == name
                        && conditions.is_true("Available")
                        && conditions.is_false("Paused")
                );
                ensure!(lab.list::<Machine>()?.len() == machines);
                lab.get::<DevMachineTemplate>("lab")?;
            }
            Ok(())
        })
        .holds()
}

#[test]
fn a_cluster_moves_with_its_class_and_no_template_is_rotated() -> Result<()> {
    let workers = json!({ "machineDeployments": [{ "name": "main", "class": "general" }] });
    let spec =
        json!({ "topology": { "classRef": { "name": "lab" }, "version": "v1.34.3", "workers": workers } });
    let cluster = json!({ "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": { "name": "lab" }, "spec": spec });
    Scenario::default()
        .given(move |lab| {
            lab.create(include_str!("topology/class.yaml")).and_then(|()| lab.create(&cluster.to_string()))
        })
        .when_moved(None)
        .then(|lab| {
            let conditions = lab.get::<Cluster>("lab")?.status.unwrap_or_default().conditions;
            ensure!(conditions.is_true(Cluster::TOPOLOGY_RECONCILED), "{conditions:?}");
            has_machines(1, 1)(lab).and(source_is_empty(lab))
        })
        .survives_an_abort()
}

#[test]
fn a_cluster_that_is_moved_while_it_is_being_created_is_finished_by_the_target() -> Result<()> {
    Scenario::default().when(|lab| lab.create(CLUSTER)).creating(3).then(has_machines(1, 2)).survives_a_move()
}

#[test]
fn a_rollout_and_an_allocation_that_a_move_interrupts_go_on_in_the_target() -> Result<()> {
    a_running_cluster()
        .given(|lab| lab.create(ADDRESSES))
        .when(|lab| {
            lab.create(ANOTHER_CLAIM)?;
            lab.delete::<metal3::IPClaim>("host")?;
            let older =
                json!({ "spec": { "replicas": 1, "template": { "spec": { "version": "v1.34.2" } } } });
            lab.patch::<MachineDeployment>("workers", older)
        })
        .creating(1)
        .deleting(2)
        .then(|lab| {
            ensure!((lab.list::<IPAddress>()?.len(), lab.list::<metal3::IPAddress>()?.len()) == (2, 0));
            has_machines(1, 1)(lab)
        })
        .survives_a_move()
}

#[test]
fn a_deletion_that_a_move_interrupts_is_finished_by_the_target() -> Result<()> {
    a_small_cluster()
        .when(|lab| lab.delete::<Cluster>("lab"))
        .deleting(2)
        .then(|lab| {
            ensure!(
                lab.objects().is_empty() && lab.world.simulations().is_empty(),
                "left: {:?}",
                lab.objects()
            );
            Ok(())
        })
        .survives_a_move()
}
