//! What may be done to a pool that is in use. Warnings and namespaces are left to the plane tier.

use anyhow::{Context, Result, ensure};
use keelwright_api::cluster::Cluster;
use keelwright_contract::owners;
use serde_json::json;

use super::apis::{Api, create, create_bare_cluster, for_each_api};

fn is_refused(outcome: Result<()>, parts: &[&str]) -> Result<()> {
    let refusal = outcome.err().context("it was allowed")?.to_string();
    ensure!(parts.iter().all(|part| refusal.contains(part)), "wanted {parts:?} in: {refusal}");
    Ok(())
}

#[test]
fn deleting_a_pool_in_use_is_refused_whether_its_cluster_is_paused_or_not() -> Result<()> {
    for_each_api(|api| {
        let member = || json!({ "metadata": { "labels": { "cluster.x-k8s.io/cluster-name": "bare" } } });
        let refused = move |lab: &_| {
            is_refused(api.delete_pool(lab), &["2 addresses in use", "default/a", "default/b"])
        };
        api.a_pool_with(&["a", "b"])
            .given(create_bare_cluster)
            .given(move |lab| api.edit_pool(lab, member()))
            .given(refused)
            .when(|lab| lab.patch::<Cluster>("bare", json!({ "spec": { "paused": true } })))
            .waiting_for("DevCluster")
            .then(refused)
            .holds()
    })
}

#[test]
fn a_pool_that_is_deleted_by_force_gives_out_nothing_and_goes_with_its_last_holder() -> Result<()> {
    for force in
        ["ipam.cluster.x-k8s.io/skip-validate-delete-webhook", "ipclaim.ipam.metal3.io/allow-force-delete"]
    {
        for_each_api(|api| {
            api.a_pool_with(&["a"])
                .given(move |lab| api.edit_pool(lab, json!({ "metadata": { "annotations": { force: "" } } })))
                .given(move |lab| api.delete_pool(lab).and(api.claim(lab, "new")))
                .given(move |lab| api.waits(lab, "new", "is being deleted"))
                .given(move |lab| api.waits(lab, api.pool_name(), "default/a"))
                .when(move |lab| api.delete_claim(lab, "a"))
                .waiting_for("does not exist")
                .holds()
        })?;
    }
    Ok(())
}

#[test]
fn a_cluster_takes_its_pool_and_claims_with_it() -> Result<()> {
    [Api::Metal3, Api::Metal3Contract].into_iter().try_for_each(|api| {
        api.a_pool_with(&[])
            .given(create_bare_cluster)
            .given(move |lab| api.edit_pool(lab, json!({ "spec": { "clusterName": "bare" } })))
            .given(move |lab| {
                let mut owned = Cluster::default();
                owners::add(&mut owned, &lab.get::<Cluster>("bare")?);
                create(lab, api.claim_named("a"), json!({ "metadata": owned.metadata }))
            })
            .given(move |lab| api.expect(lab, &[("a", 10)]))
            .when(|lab| lab.delete::<Cluster>("bare"))
            .then(|lab| {
                ensure!(lab.objects().is_empty(), "left behind: {:?}", lab.objects());
                Ok(())
            })
            .survives_faults()
    })
}

#[test]
fn a_pool_cannot_shrink_past_an_address_in_use() -> Result<()> {
    for_each_api(|api| {
        let resize =
            move |lab: &_, first, last| api.edit_pool(lab, json!({ "spec": api.range(first, last) }));
        api.a_pool_with(&["a", "b"])
            .when(move |lab| resize(lab, 10, 11))
            .then(move |lab| is_refused(resize(lab, 10, 10), &["1 address in use: 10.0.0.11", "default/b"]))
            .holds()
    })
}

#[test]
fn an_address_cannot_be_pre_allocated_to_a_second_claim() -> Result<()> {
    let keep = |lab: &_, kept| Api::Metal3.edit_pool(lab, json!({ "spec": { "preAllocations": kept } }));
    Api::Metal3
        .a_pool_with(&["a"])
        .when(move |lab| keep(lab, json!({ "a": "10.0.0.10" })))
        .then(move |lab| {
            is_refused(
                keep(lab, json!({ "x": "10.0.0.12", "y": "10.0.0.12" })),
                &["preAllocations.y", "to x too"],
            )?;
            is_refused(
                keep(lab, json!({ "a": null, "x": "10.0.0.10" })),
                &["preAllocations.x", "held by IPClaim default/a"],
            )
        })
        .holds()
}
