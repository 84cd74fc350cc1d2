//! Whole clusters: creating and deleting.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::annotations;
use keelwright_api::cluster::{Cluster, Machine, MachineDeployment, MachineSet};
use keelwright_api::condition_types::PAUSED;
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::dev::{DevCluster, DevMachine};
use keelwright_client::{Part, Preconditions};
use keelwright_object::ApiObject;
use serde_json::json;

use super::{CLUSTER, a_running_cluster, has_machines, workers};
use crate::Scenario;

fn a_protected_cluster() -> Scenario {
    a_running_cluster().given(|lab| lab.annotate::<Cluster>("lab", annotations::DELETION_PROTECTION, "true"))
}

#[test]
fn creating_a_cluster_makes_exactly_the_machines_asked_for() -> Result<()> {
    Scenario::default().when(|lab| lab.create(CLUSTER)).creating(3).then(has_machines(1, 2)).survives_faults()
}

#[test]
fn deleting_a_cluster_removes_workers_first_and_leaves_nothing() -> Result<()> {
    a_running_cluster()
        .when(|lab| lab.delete::<Cluster>("lab"))
        .deleting(3)
        .always(|lab| {
            let hosts = lab.hosts();
            ensure!(
                hosts.is_empty() || hosts.iter().any(|host| host.is_control_plane),
                "workers outlive the control plane"
            );
            Ok(())
        })
        .then(|lab| {
            ensure!(lab.objects().is_empty(), "left behind: {:?}", lab.objects());
            ensure!(lab.world.simulations().is_empty(), "the simulated cluster still runs");
            Ok(())
        })
        .survives_faults()
}

#[test]
fn deleting_a_paused_cluster_waits_and_says_so() -> Result<()> {
    a_running_cluster()
        .given(|lab| lab.patch::<Cluster>("lab", json!({ "spec": { "paused": true } })))
        .when(|lab| lab.delete::<Cluster>("lab"))
        .then(|lab| {
            let conditions = lab.get::<Cluster>("lab")?.status.unwrap_or_default().conditions;
            let says_so =
                conditions.get(PAUSED).is_some_and(|paused| paused.message.contains("deletion waits"));
            ensure!(says_so, "{conditions:?}");
            ensure!(lab.hosts().len() == 3, "machines were deleted");
            Ok(())
        })
        .holds()
}

#[test]
fn a_cluster_that_could_never_be_built_is_deleted_all_the_same() -> Result<()> {
    let lacks_a_template = CLUSTER.replace(
        "kind: DevMachineTemplate\nmetadata:\n  name: lab",
        "kind: DevMachineTemplate\nmetadata:\n  name: other",
    );
    Scenario::default()
        .given(move |lab| lab.create(&lacks_a_template))
        .given(|lab| {
            ensure!(
                lab.waits().iter().any(|(_, wait)| wait.contains("DevMachineTemplate lab does not exist"))
            );
            Ok(())
        })
        .when(|lab| lab.delete::<Cluster>("lab"))
        .then(|lab| {
            ensure!(
                format!("{:?}", lab.objects()) == "[DevMachineTemplate default/other]",
                "{:?}",
                lab.objects()
            );
            Ok(())
        })
        .holds()
}

#[test]
fn workers_outlive_a_set_that_is_deleted_with_cascade_orphan() -> Result<()> {
    a_running_cluster()
        .given(|lab| lab.delete_orphaning::<MachineDeployment>("workers"))
        .when(|lab| lab.delete_orphaning::<MachineSet>(lab.list::<MachineSet>()?[0].name()))
        .then(has_machines(1, 2))
        .survives_faults()
}

#[test]
fn a_move_that_deletes_the_objects_leaves_the_machines_running() -> Result<()> {
    a_running_cluster()
        .given(|lab| lab.patch::<Cluster>("lab", json!({ "spec": { "paused": true } })))
        .given(|lab| {
            for object in lab.objects() {
                lab.server.update(&object.resource, &object.key(), Part::Main, |json| {
                    json["metadata"]["annotations"][annotations::DELETE_FOR_MOVE] = "".into();
                })?;
            }
            Ok(())
        })
        // Whatever was deleted keeps its finalizers for now, and has lost its paused Cluster.
        .when(|lab| {
            for object in lab.objects() {
                // The collector may have been quicker.
                let _ = lab.server.delete_now(&object.resource, &object.key(), &Preconditions::default());
            }
            lab.patch::<Cluster>("lab", json!({ "metadata": { "finalizers": null } }))
        })
        .always(|_| bail!("the controllers wrote to an object that a move is deleting"))
        .then(|lab| {
            ensure!(lab.hosts().len() == 3, "machines were deleted");
            Ok(())
        })
        .holds()
}

#[test]
fn a_protected_cluster_keeps_its_parts_and_still_replaces_a_machine() -> Result<()> {
    a_protected_cluster()
        .when(|lab| {
            for attempt in [
                lab.delete::<KubeadmControlPlane>("control-plane"),
                lab.delete::<DevCluster>("lab"),
                lab.delete::<Secret>("lab-ca"),
                lab.delete::<MachineDeployment>("workers"),
                lab.delete::<MachineSet>(lab.list::<MachineSet>()?[0].name()),
            ] {
                let Err(refusal) = attempt else { bail!("a deletion was allowed") };
                ensure!(refusal.to_string().contains(annotations::DELETION_PROTECTION), "{refusal}");
            }
            lab.delete::<Machine>(workers(lab)?[0].name())
        })
        .creating(1)
        .then(has_machines(1, 2))
        .holds()
}

#[test]
fn a_protected_control_plane_keeps_its_host_until_that_has_been_replaced() -> Result<()> {
    a_protected_cluster()
        .when(|lab| {
            let hosts = lab.hosts();
            let Some(host) = hosts.iter().find(|host| host.is_control_plane) else {
                bail!("there is no host")
            };
            ensure!(lab.delete::<DevMachine>(&host.name).is_err(), "the host was deleted");
            lab.delete::<Machine>(&host.name)
        })
        .creating(1)
        .then(has_machines(1, 2))
        .holds()
}

#[test]
fn a_protected_cluster_is_rolled_and_its_spent_set_goes() -> Result<()> {
    let template = json!({ "spec": { "template": { "spec": { "version": "v1.34.2" } } } });
    a_protected_cluster()
        .when(move |lab| lab.patch::<MachineDeployment>("workers", template.clone()))
        .creating(2)
        .deleting(2)
        .then(|lab| {
            ensure!(lab.list::<MachineSet>()?.len() == 1, "the old set is left");
            has_machines(1, 2)(lab)
        })
        .holds()
}
