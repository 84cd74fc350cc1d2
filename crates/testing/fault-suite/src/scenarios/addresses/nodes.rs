//! Nodes that have a pool's addresses although no claim holds them, as after an older backup is restored.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelwright_api::cluster::Cluster;
use keelwright_client::{Part, Preconditions};
use keelwright_engine::manager::TAKE_OVER;
use keelwright_engine::restore::RESTORE_COMPLETE;
use keelwright_object::{Key, Resource};
use keelwright_simulator::Network;
use serde_json::{Value, json};

use super::apis::{Api, create, create_bare_cluster, for_each_api};
use crate::scenarios::CLUSTER;
use crate::{Lab, Scenario};

fn member_of(cluster: &str) -> Value {
    json!({ "metadata": { "labels": { "cluster.x-k8s.io/cluster-name": cluster } } })
}

fn claim_for(api: Api, cluster: &'static str, name: &'static str) -> impl Fn(&Lab) -> Result<()> {
    move |lab| create(lab, api.claim_named(name), member_of(cluster))
}

fn node() -> Resource {
    Resource::named("v1", "Node")
}

/// The Cluster `lab` gets a Node `stray` that no Machine accounts for.
fn add_node(host: u8) -> impl Fn(&Lab) -> Result<()> {
    move |lab| {
        let addresses = json!([{ "type": "InternalIP", "address": format!("10.0.0.{host}") }]);
        lab.workload("lab")?.write(|api| {
            api.create_now(&node(), &json!({ "metadata": { "name": "stray" } }))?;
            let status = json!({ "status": { "addresses": addresses } });
            api.patch_now(&node(), &Key::new("", "stray"), Part::Status, &status)
        })?;
        Ok(())
    }
}

fn set_network(network: Network) -> impl Fn(&Lab) -> Result<()> {
    move |lab| lab.workload("lab").map(|cluster| cluster.set_network(network))
}

fn a_cluster_and_a_pool(api: Api) -> Scenario {
    api.a_pool_with(&[]).given(|lab| lab.create(&CLUSTER.replace("replicas: 2", "replicas: 0")))
}

/// Seconds from the scenario's change until the claim had its IPAddress.
fn seconds_until_served(api: Api, lab: &Lab, claim: &str) -> Result<i64> {
    let created = api.address(lab, claim)?.metadata.creation_timestamp.context("it has no time")?;
    Ok(created.0.as_second() - lab.changed_at.as_second())
}

#[test]
fn the_first_claim_of_a_cluster_skips_the_address_that_one_of_its_nodes_has() -> Result<()> {
    for_each_api(|api| {
        a_cluster_and_a_pool(api)
            .given(add_node(10))
            .when(claim_for(api, "lab", "a"))
            .then(move |lab| api.expect(lab, &[("a", 11)]))
            .holds()
    })
}

#[test]
fn a_node_s_address_is_skipped_whatever_interrupts_the_claim() -> Result<()> {
    let api = Api::InCluster;
    a_cluster_and_a_pool(api)
        .given(add_node(10))
        // Only a pool that belongs to the Cluster is paused with it.
        .when(move |lab| api.edit_pool(lab, member_of("lab")).and(claim_for(api, "lab", "a")(lab)))
        .then(move |lab| api.expect(lab, &[("a", 11)]))
        .survives_faults()
}

#[test]
fn after_an_older_backup_is_restored_no_claim_gets_the_address_of_a_node_made_since() -> Result<()> {
    let api = Api::InCluster;
    a_cluster_and_a_pool(api)
        .given(claim_for(api, "lab", "saved"))
        .going_back_to_here()
        .given(claim_for(api, "lab", "since"))
        .given(add_node(11))
        .when(move |lab| claim_for(api, "lab", "own")(lab).and(api.claim(lab, "other")))
        .then(move |lab| {
            ensure!(api.get_claim(lab, "since").is_err());
            ensure!(api.host(lab, "own")? + api.host(lab, "other")? == 12 + 13);
            api.expect(lab, &[("saved", 10)])
        })
        .holds()
}

#[test]
fn a_restored_cluster_that_never_answered_holds_up_the_pool_until_it_does_or_the_user_says_so() -> Result<()>
{
    let api = Api::InCluster;
    let restored = || {
        a_cluster_and_a_pool(api)
            .given(claim_for(api, "lab", "saved"))
            .going_back_to_here()
            .given(add_node(11))
            .given(set_network(Network::Refuses))
            .when(move |lab| api.claim(lab, "other"))
            .later(Duration::from_mins(30), move |lab| api.waits(lab, "other", RESTORE_COMPLETE))
    };
    restored()
        .later(Duration::ZERO, set_network(Network::Works))
        .then(move |lab| api.expect(lab, &[("saved", 10), ("other", 12)]))
        .holds()?;
    let complete = json!({ "metadata": { "annotations": { RESTORE_COMPLETE: "true" } } });
    restored()
        .later(Duration::ZERO, move |lab| api.edit_pool(lab, complete.clone()))
        .waiting_for("does not answer")
        .then(move |lab| api.expect(lab, &[("saved", 10), ("other", 11)]))
        .holds()
}

#[test]
fn any_claim_skips_the_nodes_of_a_cluster_that_the_pool_serves_until_they_go() -> Result<()> {
    let api = Api::InCluster;
    a_cluster_and_a_pool(api)
        .given(claim_for(api, "lab", "a"))
        .given(add_node(11))
        .given(move |lab| api.claim(lab, "b"))
        .given(move |lab| api.claim(lab, "c"))
        .given(move |lab| api.claim(lab, "late"))
        .given(move |lab| api.waits(lab, "late", "no free address but 1 that Nodes have"))
        .when(|lab| {
            let stray = Key::new("", "stray");
            lab.workload("lab")?.write(|api| api.delete_now(&node(), &stray, &Preconditions::default()))?;
            Ok(())
        })
        .then(move |lab| api.expect(lab, &[("a", 10), ("b", 12), ("c", 13), ("late", 11)]))
        .holds()
}

#[test]
fn a_node_s_address_goes_to_the_claim_it_is_pre_allocated_for_and_not_to_one_that_asks() -> Result<()> {
    let api = Api::Metal3;
    a_cluster_and_a_pool(api)
        .given(add_node(12))
        .given(move |lab| {
            let mut asking = member_of("lab");
            asking["metadata"]["annotations"]["ipAddress"] = "10.0.0.12".into();
            create(lab, api.claim_named("a"), asking)
        })
        .given(move |lab| api.waits(lab, "a", "which a Node has"))
        .when(move |lab| api.edit_pool(lab, json!({ "spec": { "preAllocations": { "a": "10.0.0.12" } } })))
        .then(move |lab| api.expect(lab, &[("a", 12)]))
        .holds()
}

#[test]
fn a_dead_cluster_delays_only_its_own_claims_for_minutes_and_its_nodes_are_remembered() -> Result<()> {
    let api = Api::InCluster;
    a_cluster_and_a_pool(api)
        // A restart makes the pool wait for its first look at the cluster too.
        .seeing_each_step_whole()
        .given(claim_for(api, "lab", "a"))
        .given(add_node(11))
        .given(set_network(Network::Hangs))
        .when(move |lab| claim_for(api, "lab", "own")(lab).and(api.claim(lab, "other")))
        .always(move |lab| {
            let has_waited = lab.clock.now().duration_since(lab.changed_at).as_secs() > 60;
            if has_waited && api.address(lab, "own").is_err() {
                api.waits(lab, "own", "the Nodes of Cluster default/lab")?;
            }
            Ok(())
        })
        .waiting_for("does not answer")
        .then(move |lab| {
            let seconds = [seconds_until_served(api, lab, "other")?, seconds_until_served(api, lab, "own")?];
            ensure!(seconds[0] <= 1 && (179..=182).contains(&seconds[1]), "they took {seconds:?} s");
            ensure!(api.host(lab, "own")? + api.host(lab, "other")? == 12 + 13);
            Ok(())
        })
        .holds()
}

#[test]
fn a_cluster_that_has_no_api_server_yet_gets_its_addresses_at_once() -> Result<()> {
    let api = Api::InCluster;
    api.a_pool_with(&[])
        .when(move |lab| create_bare_cluster(lab).and(claim_for(api, "bare", "a")(lab)))
        .waiting_for("DevCluster")
        .then(move |lab| {
            ensure!(lab.get::<Cluster>("bare").is_ok() && seconds_until_served(api, lab, "a")? <= 1);
            Ok(())
        })
        .holds()
}

#[test]
fn a_pool_gives_out_nothing_while_another_management_cluster_has_one_of_its_clusters() -> Result<()> {
    let take_over = |lab: &Lab| {
        let (kind, key) =
            (Resource::named("v1", "ConfigMap"), Key::new("kube-system", "keelwright-manager-lab"));
        let record = json!({ "data": { "clusterUID": "elsewhere", "term": "9" } });
        lab.workload("lab")?.write(|api| api.patch_now(&kind, &key, Part::Main, &record))?;
        Ok(())
    };
    for_each_api(|api| {
        let asked = || {
            let shared = a_cluster_and_a_pool(api).given(claim_for(api, "lab", "a"));
            shared.given(take_over).given(move |lab| api.claim(lab, "b"))
        };
        asked()
            .waiting_for("ManagedElsewhere")
            .then(move |lab| {
                ensure!(
                    api.address(lab, "b").is_err(),
                    "promise 5: the other side may give that address out"
                );
                Ok(())
            })
            .holds()?;
        asked()
            .when(|lab| lab.annotate::<Cluster>("lab", TAKE_OVER, "true"))
            .then(move |lab| api.expect(lab, &[("a", 10), ("b", 11)]))
            .holds()
    })
}
