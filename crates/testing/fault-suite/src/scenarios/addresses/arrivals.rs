//! Moves and restores, in orders that are chosen to hurt.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use keelwright_api::annotations::DELETE_FOR_MOVE;
use keelwright_engine::restore::RESTORE_COMPLETE;
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_object::{ApiObject, Object, Resource};
use parking_lot::Mutex;
use serde_json::json;

use super::apis::{Api, create, create_bare_cluster, delete, edit, for_each_api};
use crate::{Lab, Scenario};

/// Objects that have left the management cluster, and can come back one by one.
#[derive(Clone, Default)]
struct Luggage(Arc<Mutex<Vec<Object>>>);

impl Luggage {
    /// Takes everything out as `clusterctl move` does, with the pool first, while it is still in use.
    fn pack(&self, lab: &Lab) -> Result<()> {
        let mut objects = lab.objects();
        objects.sort_by_key(|object| !object.resource.kind.ends_with("Pool"));
        for object in &objects {
            let (kind, name) = (&object.resource, object.name());
            edit(
                lab,
                kind,
                name,
                json!({ "metadata": { "annotations": { STATE_ANNOTATION: null, DELETE_FOR_MOVE: "" } } }),
            )?;
        }
        for object in &objects {
            delete(lab, &object.resource, object.name())?;
        }
        for object in &objects {
            edit(lab, &object.resource, object.name(), json!({ "metadata": { "finalizers": null } }))?;
        }
        *self.0.lock() = objects;
        Ok(())
    }

    /// As if upstream's controllers had made them.
    fn forget_notes(&self) {
        self.0.lock().iter_mut().for_each(|object| object.remove_annotation(STATE_ANNOTATION));
    }

    /// Brings back the pool, or the claim or IPAddress of `claim`, with no status and no owners.
    fn unpack(&self, lab: &Lab, kind: Resource, claim: &str) -> Result<()> {
        let is_wanted = |object: &&Object| {
            let spec = &object.body["spec"];
            let names =
                [json!(object.name()), spec["claimRef"]["name"].clone(), spec["claim"]["name"].clone()];
            object.resource == kind && names.contains(&json!(claim))
        };
        let object = json!(self.0.lock().iter().find(is_wanted).context("it is not in the luggage")?);
        create(
            lab,
            (kind, object),
            json!({ "metadata": { "resourceVersion": null, "ownerReferences": null } }),
        )
    }

    fn step(&self, kind: Resource, name: &'static str) -> impl Fn(&Lab) -> Result<()> + use<> {
        let luggage = self.clone();
        move |lab| luggage.unpack(lab, kind.clone(), name)
    }
}

/// `b` holds host 11, and host 10 is free again, so a claim that was served anew would show.
fn moved_away(api: Api, has_notes: bool) -> (Scenario, Luggage) {
    let luggage = Luggage::default();
    let packed = luggage.clone();
    let scenario =
        api.a_pool_with(&["a", "b"]).given(move |lab| api.delete_claim(lab, "a")).given(move |lab| {
            packed.pack(lab)?;
            if !has_notes {
                packed.forget_notes();
            }
            Ok(())
        });
    let is_empty = |lab: &Lab| {
        ensure!(lab.objects().is_empty(), "the source keeps {:?}", lab.objects());
        crate::holders::ledger_matches_claims(lab)
    };
    (scenario.given(is_empty), luggage)
}

#[test]
fn a_claim_that_arrives_before_its_address_keeps_it_and_accepts_the_one_that_follows() -> Result<()> {
    for_each_api(|api| {
        let (scenario, luggage) = moved_away(api, true);
        let (pool, claim, address) = (
            luggage.step(api.pool_kind(), api.pool_name()),
            luggage.step(api.claim_kind(), "b"),
            luggage.step(api.address_kind(), "b"),
        );
        let has_followed = Mutex::new(false);
        scenario
            .given(pool)
            .when(claim)
            .always(move |lab| {
                if !*has_followed.lock() && api.waits(lab, "b", "AddressNotArrived").is_ok() {
                    *has_followed.lock() = true;
                    address(lab)?;
                    let mark = json!({ "metadata": { "labels": { "arrived": "yes" } } });
                    let name = lab.server.objects(&api.address_kind()).remove(0)["metadata"]["name"].take();
                    edit(lab, &api.address_kind(), name.as_str().unwrap_or_default(), mark)?;
                }
                Ok(())
            })
            .then(move |lab| {
                let address = api.address(lab, "b")?;
                ensure!(address.label("arrived").is_some(), "another IPAddress was made");
                ensure!(address.metadata.owner_references.iter().flatten().count() == 2, "it has no owners");
                api.expect(lab, &[("b", 11)])
            })
            .holds()
    })
}

#[test]
fn an_address_that_never_arrives_is_made_again_as_it_was() -> Result<()> {
    for_each_api(|api| {
        let (scenario, luggage) = moved_away(api, true);
        scenario
            .given(luggage.step(api.claim_kind(), "b"))
            .when(luggage.step(api.pool_kind(), api.pool_name()))
            .then(move |lab| api.expect(lab, &[("b", 11)]))
            .holds()
    })
}

#[test]
fn a_new_claim_waits_while_holders_are_arriving() -> Result<()> {
    for_each_api(|api| {
        let (scenario, luggage) = moved_away(api, true);
        scenario
            .given(luggage.step(api.pool_kind(), api.pool_name()))
            .given(move |lab| api.claim(lab, "new").and(api.claim(lab, "newer")))
            .given(move |lab| api.waits(lab, "new", "PoolNotReady"))
            .given(move |lab| api.waits(lab, api.pool_name(), "0 of its 1 claims"))
            .when(luggage.step(api.claim_kind(), "b"))
            .then(move |lab| {
                ensure!(api.host(lab, "new")? + api.host(lab, "newer")? == 10 + 12);
                api.expect(lab, &[("b", 11)])
            })
            .holds()
    })
}

#[test]
fn an_address_is_kept_for_a_claim_whose_cluster_has_not_arrived() -> Result<()> {
    for_each_api(|api| {
        let (scenario, luggage) = moved_away(api, true);
        let claim = luggage.step(api.claim_kind(), "b");
        let member = || json!({ "metadata": { "labels": { "cluster.x-k8s.io/cluster-name": "bare" } } });
        scenario
            .given(move |lab| claim(lab).and(edit(lab, &api.claim_kind(), "b", member())))
            .given(luggage.step(api.pool_kind(), api.pool_name()))
            .given(move |lab| api.claim(lab, "new").and(api.claim(lab, "newer")))
            .given(move |lab| {
                ensure!(api.host(lab, "new")? + api.host(lab, "newer")? == 10 + 12);
                api.waits(lab, "b", "ClusterMissing")
            })
            .when(create_bare_cluster)
            .waiting_for("DevCluster")
            .then(move |lab| api.expect(lab, &[("b", 11)]))
            .holds()
    })
}

#[test]
fn a_claim_that_upstream_served_waits_for_its_address_and_so_does_its_pool() -> Result<()> {
    for_each_api(|api| {
        let (scenario, luggage) = moved_away(api, false);
        let waiver = || json!({ "metadata": { "annotations": { RESTORE_COMPLETE: "true" } } });
        scenario
            .given(luggage.step(api.pool_kind(), api.pool_name()))
            .given(luggage.step(api.claim_kind(), "b"))
            .given(move |lab| api.claim(lab, "new"))
            .given(move |lab| {
                api.waits(lab, api.pool_name(), "another controller").and(api.edit_pool(lab, waiver()))
            })
            .given(move |lab| {
                api.waits(lab, "b", "AddressNotArrived").and(api.waits(lab, "new", "default/b"))
            })
            .when(luggage.step(api.address_kind(), "b"))
            .then(move |lab| api.expect(lab, &[("b", 11), ("new", 10)]))
            .holds()
    })
}

#[test]
fn a_copy_of_a_claim_under_another_name_gets_its_own_address() -> Result<()> {
    for_each_api(|api| {
        api.a_pool_with(&["a"])
            .when(move |lab| {
                let copy = (api.claim_kind(), json!(api.get_claim(lab, "a")?));
                create(lab, copy, json!({ "metadata": { "name": "copy", "resourceVersion": null } }))
            })
            .then(move |lab| api.expect(lab, &[("a", 10), ("copy", 11)]))
            .holds()
    })
}

/// `a` held host 10 and `b` host 11. The pool is back from its manifest, and the claims are not back yet.
fn made_again(api: Api) -> (Scenario, Luggage) {
    let luggage = Luggage::default();
    let packed = luggage.clone();
    let scenario = api.a_pool_with(&["a", "b"]).given(move |lab| packed.pack(lab));
    (scenario.given(move |lab| create(lab, api.pool(), json!({}))), luggage)
}

/// A step for `always`, taken once, as soon as the claim `new` waits for more holders.
fn once_new_waits(
    api: Api,
    step: impl Fn(&Lab) -> Result<()> + Send + Sync,
) -> impl Fn(&Lab) -> Result<()> + Send + Sync {
    let is_done = Mutex::new(false);
    move |lab| {
        if !*is_done.lock() && api.waits(lab, "new", "more holders may follow").is_ok() {
            *is_done.lock() = true;
            step(lab)?;
        }
        Ok(())
    }
}

#[test]
fn a_pool_made_again_from_its_manifest_gives_out_nothing_while_holders_turn_up() -> Result<()> {
    for_each_api(|api| {
        for first in [api.claim_kind(), api.address_kind()] {
            let (scenario, luggage) = made_again(api);
            let (first, late) = (luggage.step(first, "b"), luggage.step(api.claim_kind(), "a"));
            scenario
                .when(move |lab| first(lab).and(api.claim(lab, "new")))
                .always(once_new_waits(api, late))
                .then(move |lab| api.expect(lab, &[("a", 10), ("new", 12)]))
                .holds()?;
        }
        Ok(())
    })
}

#[test]
fn a_pool_made_again_goes_on_as_soon_as_it_is_told_that_all_holders_are_there() -> Result<()> {
    let api = Api::InCluster;
    let (scenario, luggage) = made_again(api);
    let holder = luggage.step(api.claim_kind(), "a");
    let waive = move |lab: &Lab| {
        api.edit_pool(lab, json!({ "metadata": { "annotations": { RESTORE_COMPLETE: "true" } } }))
    };
    scenario
        .when(move |lab| holder(lab).and(api.claim(lab, "new")))
        .always(once_new_waits(api, waive))
        .then(move |lab| {
            let given = api.address(lab, "new")?.metadata.creation_timestamp.context("it has no time")?;
            ensure!(given.0.duration_since(lab.changed_at).as_secs() < 5, "it was served at {given:?}");
            api.expect(lab, &[("a", 10), ("new", 11)])
        })
        .holds()
}

#[test]
fn a_metal3_address_is_released_under_either_name_of_its_finalizer() -> Result<()> {
    const THEIRS: &str = "ipaddress.ipam.metal3.io";
    let api = Api::Metal3;
    let finalize = move |lab: &Lab, claim, name: &str| {
        let patch = json!({ "metadata": { "finalizers": [name] } });
        edit(lab, &api.address_kind(), api.address(lab, claim)?.name(), patch)
    };
    api.a_pool_with(&["kept", "deleted", "forced"])
        .when(move |lab| {
            ensure!(api.address(lab, "kept")?.has_finalizer(THEIRS), "a new address has another finalizer");
            for claim in ["kept", "deleted", "forced"] {
                finalize(lab, claim, "ipam.metal3.io/ipaddress")?;
            }
            delete(lab, &api.address_kind(), api.address(lab, "forced")?.name())?;
            edit(lab, &api.claim_kind(), "forced", json!({ "metadata": { "finalizers": null } }))?;
            api.delete_claim(lab, "forced")?;
            api.delete_claim(lab, "deleted")
        })
        .then(move |lab| {
            let left: Vec<_> =
                lab.objects().into_iter().filter(|object| object.resource == api.address_kind()).collect();
            let is_renamed =
                matches!(&left[..], [kept] if kept.metadata.finalizers == Some(vec![THEIRS.into()]));
            ensure!(is_renamed, "these are left: {}", json!(left));
            Ok(())
        })
        .holds()
}
