//! Address pools: allocating and releasing, in each of the three ways to ask for an address.

mod apis;
mod arrivals;
mod guard;
mod nodes;

use anyhow::{Result, ensure};
use keelwright_api::annotations::PAUSED;
use keelwright_api::cluster::Cluster;
use keelwright_api::ipam::{
    AddressReservation, GlobalInClusterPrefixPool, IPAddress, IPAddressClaim, InClusterIPPool, PoolUsage,
    metal3,
};
use keelwright_object::{ApiObject, Resource};
use serde_json::json;

use self::apis::{Api, create, edit, for_each_api, no_address_is_left};
use crate::Scenario;

#[test]
fn claims_made_back_to_back_get_different_addresses() -> Result<()> {
    for_each_api(|api| {
        api.a_pool_with(&["a"])
            .when(move |lab| ["b", "c", "d"].iter().try_for_each(|name| api.claim(lab, name)))
            .then(move |lab| {
                let mut hosts = ["a", "b", "c", "d"]
                    .into_iter()
                    .map(|name| api.host(lab, name))
                    .collect::<Result<Vec<_>>>()?;
                hosts.sort();
                ensure!(hosts == [10, 11, 12, 13], "the claims have {hosts:?}");
                Ok(())
            })
            .survives_faults()
    })
}

#[test]
fn a_release_serves_the_claim_that_waited_for_it() -> Result<()> {
    for_each_api(|api| {
        api.an_exhausted_pool()
            .when(move |lab| api.delete_claim(lab, "b"))
            .then(move |lab| api.expect(lab, &[("a", 10), ("late", 11), ("c", 12), ("d", 13)]))
            .survives_faults()
    })
}

#[test]
fn a_pool_that_grows_serves_the_claim_that_waited() -> Result<()> {
    for_each_api(|api| {
        api.an_exhausted_pool()
            .when(move |lab| api.edit_pool(lab, json!({ "spec": api.range(10, 14) })))
            .then(move |lab| api.expect(lab, &[("late", 14)]))
            .holds()
    })
}

#[test]
fn the_claims_of_a_cluster_are_served_from_both_apis_and_stand_still_while_it_is_paused() -> Result<()> {
    let member = || json!({ "metadata": { "labels": { "cluster.x-k8s.io/cluster-name": "bare" } } });
    Scenario::default()
        .given(apis::create_bare_cluster)
        .given(move |lab| {
            create(lab, Api::InCluster.pool(), member())?;
            create(lab, Api::Metal3.pool(), json!({ "spec": { "clusterName": "bare" } }))
        })
        .when(move |lab| {
            create(lab, Api::InCluster.claim_named("a"), json!({ "spec": { "clusterName": "bare" } }))?;
            create(lab, Api::Metal3.claim_named("b"), member())?;
            create(lab, Api::Metal3Contract.claim_named("c"), member())
        })
        .waiting_for("DevCluster")
        .then(|lab| {
            Api::InCluster.expect(lab, &[("a", 10)])?;
            ensure!(Api::Metal3.host(lab, "b")? + Api::Metal3Contract.host(lab, "c")? == 10 + 11);
            let indexes = lab.get::<metal3::IPPool>("metal3")?.status.unwrap_or_default().indexes;
            ensure!(indexes.keys().eq(["b", "c"]), "{indexes:?}");
            Ok(())
        })
        .survives_faults()
}

#[test]
fn an_address_has_what_infrastructure_providers_rely_on() -> Result<()> {
    let api = Api::InCluster;
    api.a_pool_with(&["a"])
        .then(|lab| {
            let (address, claim) = (lab.get::<IPAddress>("a")?, lab.get::<IPAddressClaim>("a")?);
            let spec = json!({
                "address": "10.0.0.10", "prefix": 24, "gateway": "10.0.0.1",
                "claimRef": { "name": "a" }, "poolRef": claim.spec.pool_ref,
            });
            ensure!(json!(address.spec) == spec, "{address:?}");
            let owners = address.metadata.owner_references.iter().flatten();
            let owners: Vec<_> = owners
                .map(|owner| json!([owner.kind, owner.controller, owner.block_owner_deletion]))
                .collect();
            ensure!(
                owners == [json!(["IPAddressClaim", true, true]), json!(["InClusterIPPool", false, true])]
            );
            ensure!(address.has_finalizer("ipam.cluster.x-k8s.io/ProtectAddress"));
            ensure!(claim.has_finalizer("ipam.cluster.x-k8s.io/ReleaseAddress"));
            let usage = lab.get::<InClusterIPPool>("in-cluster")?.status.unwrap_or_default().ip_addresses;
            ensure!(usage == Some(PoolUsage { total: 4, free: 3, used: 1, out_of_range: 0 }), "{usage:?}");
            Ok(())
        })
        .holds()
}

#[test]
fn a_claim_on_another_providers_pool_is_left_alone() -> Result<()> {
    let foreign = || json!({ "spec": { "poolRef": { "apiGroup": "example.test" } } });
    Api::InCluster
        .a_pool_with(&[])
        .when(move |lab| create(lab, Api::InCluster.claim_named("a"), foreign()))
        .always(|_| anyhow::bail!("something was written"))
        .holds()
}

#[test]
fn a_claim_that_is_deleted_right_after_it_is_made_leaves_no_address() -> Result<()> {
    for_each_api(|api| {
        for moment in [Resource::of::<AddressReservation>(), api.address_kind()] {
            api.a_pool_with(&[])
                .when(move |lab| api.claim(lab, "a"))
                .always(move |lab| {
                    let is_due = !lab.server.objects(&moment).is_empty() && api.get_claim(lab, "a").is_ok();
                    if is_due { api.delete_claim(lab, "a") } else { Ok(()) }
                })
                .then(no_address_is_left)
                .holds()?;
        }
        Ok(())
    })
}

#[test]
fn a_claim_that_is_removed_by_force_strands_no_address() -> Result<()> {
    for_each_api(|api| {
        api.a_pool_with(&["a"])
            .when(move |lab| {
                edit(lab, &api.claim_kind(), "a", json!({ "metadata": { "finalizers": null } }))?;
                api.delete_claim(lab, "a")
            })
            .then(no_address_is_left)
            .holds()
    })
}

#[test]
fn a_claim_is_released_after_its_cluster_has_gone() -> Result<()> {
    for_each_api(|api| {
        let member = || json!({ "metadata": { "labels": { "cluster.x-k8s.io/cluster-name": "bare" } } });
        api.a_pool_with(&[])
            .given(apis::create_bare_cluster)
            .given(move |lab| create(lab, api.claim_named("a"), member()))
            .given(move |lab| api.expect(lab, &[("a", 10)]))
            .given(|lab| lab.delete::<Cluster>("bare"))
            .when(move |lab| {
                ensure!(lab.list::<Cluster>()?.is_empty());
                api.delete_claim(lab, "a")
            })
            .then(no_address_is_left)
            .holds()
    })
}

#[test]
fn a_paused_pool_neither_gives_nor_takes_back() -> Result<()> {
    for_each_api(|api| {
        let pause = move |value| {
            move |lab: &_| api.edit_pool(lab, json!({ "metadata": { "annotations": { PAUSED: value } } }))
        };
        api.a_pool_with(&["a"])
            .given(pause(Some("")))
            .given(move |lab| api.claim(lab, "b").and(api.delete_claim(lab, "a")))
            .given(move |lab| {
                api.waits(lab, "b", "PoolPaused")?;
                api.expect(lab, &[("a", 10)])
            })
            .when(pause(None))
            .then(move |lab| {
                ensure!(api.get_claim(lab, "a").is_err());
                api.host(lab, "b").map(drop)
            })
            .holds()
    })
}

#[test]
fn a_released_address_rests_for_the_grace_period() -> Result<()> {
    let api = Api::InCluster;
    api.an_exhausted_pool()
        .given(move |lab| api.edit_pool(lab, json!({ "spec": { "addressReuseGracePeriodSeconds": 90 } })))
        .when(move |lab| {
            api.delete_claim(lab, "a")?;
            lab.annotate::<IPAddressClaim>("late", "released-at", &lab.clock.now().as_second().to_string())
        })
        .then(move |lab| {
            let released: i64 =
                api.get_claim(lab, "late")?.annotation("released-at").unwrap_or_default().parse()?;
            let given = api.address(lab, "late")?.metadata.creation_timestamp.map(|time| time.0.as_second());
            ensure!(
                given.is_some_and(|given| (90..=91).contains(&(given - released))),
                "{released}, {given:?}"
            );
            api.expect(lab, &[("late", 10)])
        })
        .holds()
}

#[test]
fn a_metal3_claim_keeps_its_address_while_another_finalizer_says_that_it_is_used() -> Result<()> {
    let api = Api::Metal3;
    let finalizers = move |names: &'static [&str]| {
        move |lab: &_| edit(lab, &api.claim_kind(), "a", json!({ "metadata": { "finalizers": names } }))
    };
    api.a_pool_with(&["a"])
        .given(finalizers(&["ipclaim.ipam.metal3.io", "example.test/user"]))
        .given(move |lab| api.delete_claim(lab, "a"))
        .given(move |lab| api.waits(lab, "a", "example.test/user").and(api.expect(lab, &[("a", 10)])))
        .when(finalizers(&["ipclaim.ipam.metal3.io"]))
        .then(no_address_is_left)
        .holds()
}

#[test]
fn an_ipv6_pool_pre_allocates_its_last_address() -> Result<()> {
    const LAST: &str = "fd00::ffff:ffff:ffff:ffff";
    let spec = json!({ "pools": [{ "subnet": "fd00::/64" }], "prefix": 64, "gateway": null, "preAllocations": { "a": LAST } });
    [Api::Metal3, Api::Metal3Contract].into_iter().try_for_each(|api| {
        let spec = spec.clone();
        Scenario::default()
            .given(move |lab| create(lab, api.pool(), json!({ "spec": spec })))
            .when(move |lab| api.claim(lab, "a").and(api.claim(lab, "b")))
            .then(move |lab| {
                ensure!(api.address(lab, "a")?.name() == "p-fd00--ffff-ffff-ffff-ffff");
                ensure!(api.address(lab, "a")?.body["spec"]["address"] == LAST);
                ensure!(api.address(lab, "b")?.body["spec"]["address"] == "fd00::1");
                Ok(())
            })
            .holds()
    })
}

#[test]
fn a_metal3_claim_gets_the_address_that_it_asks_for_or_is_told_why_not() -> Result<()> {
    let api = Api::Metal3;
    let asking = |address: &str| json!({ "metadata": { "annotations": { "ipAddress": address } } });
    api.a_pool_with(&["a"])
        .when(move |lab| {
            for (name, address) in
                [("free", "10.0.0.12"), ("held", "10.0.0.10"), ("far", "10.0.1.1"), ("odd", "ten")]
            {
                create(lab, api.claim_named(name), asking(address))?;
            }
            create(lab, api.claim_named("abroad"), json!({ "spec": { "pool": { "namespace": "other" } } }))
        })
        .waiting_for("AllocationFailed")
        .then(move |lab| {
            api.waits(lab, "held", "IPClaim default/a holds")?;
            api.waits(lab, "far", "does not cover")?;
            api.waits(lab, "odd", "not an IP address")?;
            api.waits(lab, "abroad", "spec.pool.namespace")?;
            api.expect(lab, &[("free", 12)])
        })
        .holds()
}

#[test]
fn a_global_prefix_pool_gives_each_claim_a_prefix() -> Result<()> {
    let kind = Resource::of::<GlobalInClusterPrefixPool>();
    let pool = json!({ "metadata": { "name": "in-cluster" }, "spec": { "prefixes": ["fd00::/48"], "allocationPrefixLength": 56 } });
    let claim = |name| {
        let global = json!({ "spec": { "poolRef": { "kind": "GlobalInClusterPrefixPool" } } });
        move |lab: &_| create(lab, Api::InCluster.claim_named(name), global.clone())
    };
    Scenario::default()
        .given(move |lab| Ok(lab.server.create_now(&kind, &pool).map(drop)?))
        .given(claim("a"))
        .when(claim("b"))
        .then(|lab| {
            let given: Vec<_> = lab
                .list::<IPAddress>()?
                .iter()
                .map(|IPAddress { spec, .. }| format!("{}/{}", spec.address, spec.prefix))
                .collect();
            ensure!(given == ["fd00::/56", "fd00:0:0:100::/56"], "{given:?}");
            Ok(())
        })
        .holds()
}
