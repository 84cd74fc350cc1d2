//! Rules that the engine keeps for every controller, tried with all of them.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use keelwright_admission::set_stale_owners_aside;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_client::Part;
use keelwright_object::ApiObject;
use keelwright_simulator::Network;
use serde_json::json;

use super::{a_running_cluster, has_machines, is_available, pools, topology};
use crate::lab::NAMESPACE;
use crate::{Lab, Scenario};

fn begin_outage(lab: &Lab, network: Network, seconds: u64) -> Result<()> {
    let cluster = lab.workload("lab")?;
    cluster.set_network(network);
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        cluster.set_network(Network::Works);
    });
    Ok(())
}

/// Seconds from the scenario's change until the Cluster became unavailable, if it is.
fn unavailable_after(lab: &Lab) -> Result<Option<i64>> {
    let conditions = lab.get::<Cluster>("lab")?.status.unwrap_or_default().conditions;
    let lost = conditions.get("Available").filter(|available| !available.is_true());
    let since = lost.and_then(|lost| lost.last_transition_time.as_ref());
    Ok(since.map(|since| since.0.as_second() - lab.changed_at.as_second()))
}

#[test]
fn an_outage_of_45_seconds_causes_no_write() -> Result<()> {
    [Network::Refuses, Network::Hangs].into_iter().try_for_each(|network| {
        a_running_cluster().when(move |lab| begin_outage(lab, network, 45)).costing_at_most(0).holds()
    })
}

#[test]
fn an_outage_that_the_control_plane_meets_in_asking_etcd_leaves_everything_available() -> Result<()> {
    a_running_cluster()
        .when(|lab| {
            begin_outage(lab, Network::Refuses, 45)?;
            lab.patch::<KubeadmControlPlane>("control-plane", json!({ "spec": { "replicas": 3 } }))
        })
        .always(|lab| {
            let is_in_outage = lab.clock.now().duration_since(lab.changed_at).as_secs() < 45;
            let is_well =
                unavailable_after(lab)?.is_none() && lab.list::<Machine>()?.iter().all(is_available);
            ensure!(is_well || !is_in_outage, "the Cluster or a Machine is unavailable");
            Ok(())
        })
        .creating(2)
        .then(has_machines(3, 2))
        .holds()
}

#[test]
fn a_longer_outage_shows_after_50_seconds() -> Result<()> {
    [Network::Refuses, Network::Hangs].into_iter().try_for_each(|network| {
        a_running_cluster()
            .when(move |lab| lab.workload("lab").map(|cluster| cluster.set_network(network)))
            .waiting_for("does not answer")
            .then(|lab| {
                let seconds = unavailable_after(lab)?;
                ensure!(matches!(seconds, Some(50..=65)), "it became unavailable after {seconds:?} s");
                Ok(())
            })
            .holds()
    })
}

const RETIRED: &str = "v1alpha3";

/// Every owner reference in the scene gets a version that is not served, and must be as it was in the end.
fn renews_owner_references(scene: Scenario) -> Result<()> {
    scene
        .when(|lab| {
            for object in lab.objects() {
                let Some(mut references) = object.metadata.owner_references.clone() else { continue };
                for reference in &mut references {
                    let group = reference.api_version.split('/').next().unwrap_or_default();
                    reference.api_version = format!("{group}/{RETIRED}");
                }
                let patch = json!({ "metadata": { "ownerReferences": references } });
                lab.server.patch_now(&object.resource, &object.key(), Part::Main, &patch)?;
            }
            Ok(())
        })
        .then(|lab| {
            let mut outdated = lab.objects();
            outdated.retain(|object| {
                object
                    .metadata
                    .owner_references
                    .iter()
                    .flatten()
                    .any(|owner| owner.api_version.ends_with(RETIRED))
            });
            ensure!(outdated.is_empty(), "{outdated:?} name an owner at {RETIRED}");
            Ok(())
        })
        .holds()
}

#[test]
fn owner_references_are_kept_at_the_current_api_version() -> Result<()> {
    [a_running_cluster(), topology::a_cluster(), pools::a_pool()]
        .into_iter()
        .try_for_each(renews_owner_references)
}

#[test]
fn a_restored_config_map_that_no_controller_adopts_still_goes_with_its_cluster() -> Result<()> {
    a_running_cluster()
        .given(|lab| {
            let owner = json!({ "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "name": "lab", "uid": "old" });
            let labels = json!({ "cluster.x-k8s.io/cluster-name": "lab" });
            let metadata = json!({ "name": "settings", "labels": labels, "ownerReferences": [owner] });
            let mut restored = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata });
            set_stale_owners_aside(&mut restored, NAMESPACE, &lab.server).now_or_never().transpose()?;
            lab.create(&restored.to_string())?;
            lab.get::<ConfigMap>("settings").map(drop)
        })
        .when(|lab| lab.delete::<Cluster>("lab"))
        .deleting(3)
        .then(|lab| {
            ensure!(lab.get::<ConfigMap>("settings").is_err(), "promise 1: it has outlived its Cluster");
            Ok(())
        })
        .holds()
}
