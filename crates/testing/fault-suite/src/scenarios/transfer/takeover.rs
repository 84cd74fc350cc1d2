//! A restore beside a management cluster that has not stopped for good.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use keelwright_api::annotations::DELETION_PROTECTION;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_client::Preconditions;
use keelwright_engine::manager::{MANAGER, TAKE_OVER};
use keelwright_object::{ApiObject, Key, Resource};
use keelwright_simulator::Network;
use keelwright_transfer::{Move, Outcome, Report, Subject};
use serde_json::json;
use tokio::task::JoinSet;

use super::support::{back_up, restore, session, settle, simulate, start};
use crate::Lab;
use crate::lab::NAMESPACE;
use crate::scenarios::{CLUSTER, has_machines, scale};

fn record_key() -> Key {
    Key::new("kube-system", "keelwright-manager-lab")
}

fn is_manager(lab: &Lab) -> Result<bool> {
    let record = lab.workload("lab")?.api().get_now(&Resource::of::<ConfigMap>(), &record_key());
    Ok(record.unwrap_or_default()["data"]["clusterUID"] == lab.get::<Cluster>("lab")?.uid())
}

/// It says so, and is paused for other providers' controllers too.
fn has_stopped(lab: &Lab) -> Result<bool> {
    let cluster = lab.get::<Cluster>("lab")?;
    let conditions = cluster.status.unwrap_or_default().conditions;
    let says_so = conditions.get("Paused").is_some_and(|paused| paused.message.contains("--forget"));
    Ok(says_so && cluster.spec.paused == Some(true))
}

async fn with_a_cluster(lab: &Lab) -> Result<JoinSet<()>> {
    let controllers = start(lab);
    lab.create(CLUSTER)?;
    settle(&[lab]).await.map(|()| controllers)
}

async fn restored_beside(old: &Lab) -> Result<(Lab, JoinSet<()>)> {
    let new = old.fresh("restored")?;
    let controllers = start(&new);
    restore(&new, back_up(old).await?).await?;
    settle(&[old, &new]).await?;
    Ok((new, controllers))
}

fn subject() -> Subject {
    Subject { namespace: NAMESPACE.into(), cluster: Some("lab".into()) }
}

async fn forget(lab: &Lab) -> Result<Report> {
    Ok(Move { source: &lab.server, subject: subject(), session: &session()? }.forget(false).await?)
}

#[test]
fn the_earlier_manager_stops_and_can_take_the_cluster_back() -> Result<()> {
    simulate(async |old| {
        let _old = with_a_cluster(&old).await?;
        let (new, _new) = restored_beside(&old).await?;
        ensure!(has_stopped(&old)? && is_manager(&new)? && !has_stopped(&new)?);

        let refusal = restore(&old, back_up(&new).await?).await.unwrap_err().to_string();
        ensure!(refusal.contains("stale Cluster default/lab") && refusal.contains(TAKE_OVER), "{refusal}");

        // Neither of these takes it back.
        old.patch::<Cluster>("lab", json!({ "spec": { "paused": false } }))?;
        old.annotate::<Cluster>("lab", TAKE_OVER, "false")?;
        scale(3)(&old)?;
        settle(&[&old, &new]).await?;
        ensure!(has_stopped(&old)? && old.list::<Machine>()?.len() == 3);
        has_machines(1, 2)(&new)?;

        old.annotate::<Cluster>("lab", TAKE_OVER, "true")?;
        settle(&[&old, &new]).await?;
        ensure!(is_manager(&old)? && has_stopped(&new)?);
        has_machines(1, 3)(&old)
    })
}

#[test]
fn a_backup_of_the_earlier_manager_does_not_bring_its_pause_back() -> Result<()> {
    simulate(async |old| {
        let _old = with_a_cluster(&old).await?;
        let (_, lost) = restored_beside(&old).await?;
        drop(lost);
        let third = old.fresh("third")?;
        let _third = start(&third);
        restore(&third, back_up(&old).await?).await?;
        settle(&[&old, &third]).await?;
        ensure!(third.get::<Cluster>("lab")?.spec.paused.is_none() && is_manager(&third)?);
        has_machines(1, 2)(&third)
    })
}

#[test]
fn a_manager_that_was_away_destroys_nothing_and_its_objects_can_be_dropped() -> Result<()> {
    simulate(async |old| {
        drop(with_a_cluster(&old).await?);
        let (new, _new) = restored_beside(&old).await?;
        // These are due before its controllers have heard from the workload cluster.
        for machine in old.list::<Machine>()? {
            old.delete::<Machine>(machine.name())?;
        }
        old.delete::<Cluster>("lab")?;
        let controllers = start(&old);
        settle(&[&old, &new]).await?;
        ensure!(has_stopped(&old)?);
        has_machines(1, 2)(&new)?;

        // Nor does it go on when it can no longer ask.
        drop(controllers);
        old.workload("lab")?.set_network(Network::Refuses);
        let _old = start(&old);
        settle(&[&old, &new]).await?;
        ensure!(has_stopped(&old)? && old.hosts().len() == 3);
        let forced = old.patch::<Cluster>("lab", json!({ "metadata": { "finalizers": null } }));
        ensure!(forced.is_err_and(|refusal| refusal.to_string().contains("must keep its finalizer")));

        ensure!(forget(&old).await?.outcome == Outcome::Done);
        ensure!(forget(&old).await?.outcome == Outcome::NothingToDo);
        old.workload("lab")?.set_network(Network::Works);
        settle(&[&old, &new]).await?;
        ensure!(old.objects().is_empty(), "left: {:?}", old.objects());
        has_machines(1, 2)(&new)?;

        let refusal = forget(&new).await.unwrap_err().to_string();
        ensure!(refusal.contains("no other management cluster has taken"), "{refusal}");
        Ok(())
    })
}

#[test]
fn the_stale_objects_of_a_protected_cluster_can_be_dropped_too() -> Result<()> {
    simulate(async |old| {
        let _old = with_a_cluster(&old).await?;
        old.annotate::<Cluster>("lab", DELETION_PROTECTION, "")?;
        settle(&[&old]).await?;
        let (new, _new) = restored_beside(&old).await?;
        forget(&old).await?;
        settle(&[&old, &new]).await?;
        ensure!(old.objects().is_empty(), "left: {:?}", old.objects());
        has_machines(1, 2)(&new)
    })
}

#[test]
fn a_manager_that_is_upgraded_after_the_restore_yields_to_it() -> Result<()> {
    simulate(async |old| {
        drop(with_a_cluster(&old).await?);
        // As a release without records leaves it.
        old.patch::<Cluster>("lab", json!({ "metadata": { "annotations": { MANAGER: null } } }))?;
        let (kind, always) = (Resource::of::<ConfigMap>(), Preconditions::default());
        old.workload("lab")?.write(|api| api.delete_now(&kind, &record_key(), &always))?;
        let (new, _new) = restored_beside(&old).await?;
        scale(1)(&old)?;
        let _old = start(&old);
        settle(&[&old, &new]).await?;
        ensure!(has_stopped(&old)? && is_manager(&new)?);
        has_machines(1, 2)(&new)
    })
}

#[test]
fn a_move_there_and_back_takes_the_record_along() -> Result<()> {
    simulate(async |here| {
        let there = here.fresh("there")?;
        let _controllers = (with_a_cluster(&here).await?, start(&there));
        for (source, target) in [(&here, &there), (&there, &here)] {
            Move { source: &source.server, subject: subject(), session: &session()? }
                .run(&target.server)
                .await?;
            settle(&[source, target]).await?;
            ensure!(is_manager(target)? && !has_stopped(target)?);
        }
        has_machines(1, 2)(&here)
    })
}

#[test]
fn a_cluster_that_cannot_say_who_manages_it_can_still_be_deleted() -> Result<()> {
    simulate(async |lab| {
        drop(with_a_cluster(&lab).await?);
        lab.workload("lab")?.set_network(Network::Refuses);
        lab.delete::<Cluster>("lab")?;
        let _controllers = start(&lab);
        settle(&[&lab]).await?;
        ensure!(lab.objects().is_empty() && lab.hosts().is_empty(), "left: {:?}", lab.waits());
        Ok(())
    })
}
