//! What `doctor` finds in a fleet that real controllers run, and that following each remedy ends the finding.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Secret};
use keelwright_api::cluster::{Cluster, Machine, MachineDeployment};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::dev::{DevMachine, DevMachineTemplate};
use keelwright_api::labels;
use keelwright_client::Preconditions;
use keelwright_doctor::{Finding, Reach, Survey};
use keelwright_object::{ApiObject, Key, Resource};
use keelwright_provider_dev::in_memory::SIMULATE;
use keelwright_simulator::Network;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::support::{back_up, restore, settle, simulate, start};
use crate::Lab;
use crate::scenarios::{CLUSTER, control_plane, has_machines, scale, topology, workers};

async fn findings(lab: &Lab) -> Result<Vec<Finding>> {
    let reach = Reach { openstack: false, workloads: Some(&lab.world), clock: lab.clock };
    Ok(Survey::take(Arc::new(lab.server.clone()), Duration::from_secs(1), reach).await?.findings())
}

/// Exactly these checks must find something once the controllers have had their say.
async fn finds(lab: &Lab, checks: &[&str]) -> Result<Vec<Finding>> {
    sleep(Duration::from_secs(90)).await;
    let found = findings(lab).await?;
    ensure!(found.iter().map(|finding| finding.check).eq(checks.iter().copied()), "{found:#?}");
    Ok(found)
}

fn simulation(fault: impl Into<Value>) -> Value {
    json!({ "metadata": { "annotations": { SIMULATE: fault.into() } } })
}

fn with_three_members() -> String {
    CLUSTER.replace("replicas: 1", "replicas: 3")
}

#[test]
fn a_cluster_that_is_being_created_rolled_or_deleted_gives_no_finding() -> Result<()> {
    simulate(async |lab| {
        let _controllers = start(&lab);
        let parts = ["vm", "node", "etcd", "apiServer"]
            .map(|part| format!("{part}: {{provisioning: {{startupDuration: 3s}}}}"));
        let slowly = format!("        inMemory: {{{}}}", parts.join(", "));
        let is_quiet_until = async |is_done: &dyn Fn() -> Result<bool>| {
            for _ in 0..300 {
                let found = findings(&lab).await?;
                ensure!(found.is_empty(), "{found:#?}");
                if is_done()? {
                    return Ok(());
                }
            }
            anyhow::bail!("it does not finish: {:?}", lab.waits())
        };
        lab.create(&with_three_members().replace("        inMemory: {}", &slowly))?;
        is_quiet_until(&|| Ok(has_machines(3, 2)(&lab).is_ok())).await?;

        let version = json!({ "version": "v1.34.4" });
        lab.patch::<KubeadmControlPlane>("control-plane", json!({ "spec": version }))?;
        lab.patch::<MachineDeployment>(
            "workers",
            json!({ "spec": { "replicas": 3, "template": { "spec": version } } }),
        )?;
        let is_new = |machine: &Machine| machine.spec.version.as_deref() == Some("v1.34.4");
        is_quiet_until(&|| Ok(lab.list()?.iter().all(is_new) && has_machines(3, 3)(&lab).is_ok())).await?;

        lab.delete::<Cluster>("lab")?;
        is_quiet_until(&|| Ok(lab.objects().is_empty())).await
    })
}

#[test]
fn an_outage_and_hosts_that_are_down_are_found_and_no_remedy_costs_the_quorum() -> Result<()> {
    simulate(async |lab| {
        let _controllers = start(&lab);
        lab.create(&with_three_members())?;
        settle(&[&lab]).await?;
        lab.workload("lab")?.set_network(Network::Refuses);
        finds(&lab, &["unavailable-cluster"]).await?;
        lab.workload("lab")?.set_network(Network::Works);
        finds(&lab, &[]).await?;

        let mut members = lab.list::<Machine>()?;
        members.retain(|machine| machine.label(labels::CONTROL_PLANE).is_some());
        let power = |index: usize, fault: Option<&str>| {
            lab.patch::<DevMachine>(members[index].name(), simulation(fault))
        };
        power(0, Some("powered-off")).and(power(1, Some("powered-off")))?;
        for seconds in [1, 90] {
            sleep(Duration::from_secs(seconds)).await;
            let found = findings(&lab).await?;
            ensure!(
                found.len() >= 2 && found.iter().all(|finding| !finding.remedy.contains("delete")),
                "{found:#?}"
            );
        }

        let found = finds(&lab, &["lost-quorum", "unhealthy-machine", "unhealthy-machine"]).await?;
        ensure!(found[0].problem.starts_with("etcd has 1 of 3 members"), "{found:#?}");

        power(1, None)?;
        let remedy = finds(&lab, &["unhealthy-machine"]).await?.remove(0).remedy;
        ensure!(
            remedy.contains(&format!("kubectl delete machine -n default {}", members[0].name())),
            "{remedy}"
        );
        lab.delete::<Machine>(members[0].name())?;
        settle(&[&lab]).await?;
        power(1, Some("scheduler-crashes"))?;
        ensure!(finds(&lab, &["unhealthy-machine"]).await?[0].problem.contains("has crashed"));
        power(1, None)?;
        finds(&lab, &[]).await.and(has_machines(3, 2)(&lab))
    })
}

#[test]
fn a_failed_bootstrap_is_found_and_its_machine_can_be_replaced() -> Result<()> {
    simulate(async |lab| {
        let _controllers = start(&lab);
        lab.create(CLUSTER)?;
        settle(&[&lab]).await?;
        let template = |fault: Option<&str>| {
            lab.patch::<DevMachineTemplate>("lab", json!({ "spec": { "template": simulation(fault) } }))
        };
        for (fault, replicas) in [("never-joins", 3), ("fails-after-joining", 4)] {
            template(Some(fault)).and(scale(replicas)(&lab))?;
            let subject = finds(&lab, &["failed-bootstrap"]).await?.remove(0).subject;
            template(None)?;
            lab.delete::<Machine>(subject.trim_start_matches("Machine default/"))?;
            finds(&lab, &[]).await?;
        }
        has_machines(1, 4)(&lab)
    })
}

#[test]
fn deleted_key_pairs_are_found_and_a_restore_brings_back_only_those() -> Result<()> {
    simulate(async |lab| {
        let _controllers = start(&lab);
        lab.create(CLUSTER)?;
        settle(&[&lab]).await?;
        let (backup, authority) = (back_up(&lab).await?, lab.get::<Secret>("lab-ca")?);
        scale(1)(&lab)?;
        settle(&[&lab]).await?;
        lab.delete::<Secret>("lab-ca").and(lab.delete::<Secret>("lab-sa"))?;
        finds(&lab, &["missing-key-pair"; 2]).await?;

        let report = restore(&lab, backup).await?;
        ensure!(
            report.copied.iter().map(|id| &id.name).eq(["lab-ca", "lab-sa"]) && report.warnings.is_empty(),
            "{report:?}"
        );
        let back = lab.get::<Secret>("lab-ca")?;
        ensure!(
            back.data == authority.data
                && back.metadata.owner_references == authority.metadata.owner_references
        );
        finds(&lab, &[]).await?;

        // As `kubectl create secret generic` makes it from a node's files.
        lab.delete::<Secret>("lab-ca")?;
        finds(&lab, &["missing-key-pair"]).await?;
        let by_hand = json!({ "apiVersion": "v1", "kind": "Secret", "type": "Opaque", "metadata": { "name": "lab-ca" }, "data": authority.data });
        lab.create(&by_hand.to_string())?;
        lab.patch::<KubeadmControlPlane>("control-plane", json!({ "spec": { "replicas": 3 } }))?;
        finds(&lab, &[]).await.and(has_machines(3, 1)(&lab))
    })
}

#[test]
fn a_lost_client_certificate_for_an_external_etcd_is_found_and_restored() -> Result<()> {
    simulate(async |lab| {
        let _controllers = start(&lab);
        control_plane::create_with_external_etcd(&lab)?;
        finds(&lab, &[]).await?;
        let backup = back_up(&lab).await?;
        lab.delete::<Secret>("lab-apiserver-etcd-client")?;
        let remedy = finds(&lab, &["missing-key-pair"]).await?.remove(0).remedy;
        ensure!(remedy.contains("--from-file tls.crt=/crt --from-file tls.key=/key"), "{remedy}");
        restore(&lab, backup).await?;
        finds(&lab, &[]).await.map(drop)
    })
}

#[test]
fn a_class_that_cannot_be_applied_is_found_until_it_is_corrected() -> Result<()> {
    simulate(async |lab| {
        let _controllers = start(&lab);
        lab.create(&topology::cluster("v1.33.4"))?;
        let problem = finds(&lab, &["class-not-applied"]).await?.remove(0).problem;
        ensure!(problem.contains("ClusterClass default/lab does not exist"), "{problem}");
        lab.create(topology::CLASS)?;
        finds(&lab, &[]).await.map(drop)
    })
}

#[test]
fn a_missing_control_plane_is_found_and_its_manifest_brings_it_back() -> Result<()> {
    simulate(async |lab| {
        let _controllers = start(&lab);
        lab.create(CLUSTER)?;
        settle(&[&lab]).await?;
        lab.delete_orphaning::<KubeadmControlPlane>("control-plane")?;
        ensure!(finds(&lab, &["missing-part"]).await?[0].remedy == "Apply its manifest");
        lab.create(
            CLUSTER
                .split("---\n")
                .find(|part| part.contains("\nkind: KubeadmControlPlane"))
                .context("it has one")?,
        )?;
        finds(&lab, &[]).await.and(has_machines(1, 2)(&lab))?;

        lab.delete::<KubeadmControlPlane>("control-plane")?;
        sleep(Duration::from_secs(90)).await;
        let found = findings(&lab).await?;
        ensure!(found.iter().any(|finding| finding.remedy.contains("Delete the Cluster")), "{found:#?}");
        lab.delete::<Cluster>("lab")?;
        finds(&lab, &[]).await?;
        lab.create(CLUSTER)?;
        finds(&lab, &[]).await.and(has_machines(1, 2)(&lab))
    })
}

#[test]
fn after_an_older_backup_the_nodes_made_since_are_found() -> Result<()> {
    simulate(async |lost| {
        let controllers = start(&lost);
        lost.create(CLUSTER)?;
        settle(&[&lost]).await?;
        let (older, saved) = (back_up(&lost).await?, workers(&lost)?);
        scale(3)(&lost)?;
        settle(&[&lost]).await?;
        let newer = back_up(&lost).await?;
        drop(controllers);
        let since =
            workers(&lost)?.into_iter().find(|worker| saved.iter().all(|old| old.name() != worker.name()));
        let since = since.context("no worker was added")?;

        let (first, second) = (lost.fresh("older")?, lost.fresh("newer")?);
        let _controllers = (start(&first), start(&second));
        let warnings = restore(&first, older).await?.warnings;
        ensure!(warnings.iter().any(|warning| warning.contains("since the backup")), "{warnings:?}");
        let subject = finds(&first, &["node-without-machine"]).await?.remove(0).subject;
        ensure!(subject == format!("Node {} of Cluster default/lab", since.name()), "{subject}");

        restore(&second, newer).await?;
        finds(&second, &[]).await?;
        finds(&first, &["managed-elsewhere"]).await?;

        // The other remedy, for a Node that was joined by hand.
        let (workload, nodes) = (second.workload("lab")?, Resource::of::<Node>());
        workload.write(|api| api.create_now(&nodes, &json!({ "metadata": { "name": "stray" } })))?;
        finds(&second, &["node-without-machine"]).await?;
        workload.write(|api| api.delete_now(&nodes, &Key::new("", "stray"), &Preconditions::default()))?;
        finds(&second, &[]).await.map(drop)
    })
}
