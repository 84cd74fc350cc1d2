//! The OpenStack provider's planners, on a simulated cloud.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::openstack::{OpenStackFloatingIPPool, OpenStackServer};
use serde_json::json;

use super::{bare_cluster, has_ready_hosts};
use crate::outside::openstack::SLOW_HOST;
use crate::{Lab, Scenario};

const NO_NODE: &str = "Node";
const OF_CLUSTER: [&str; 7] =
    ["floatingip", "loadbalancer", "network", "router", "security_group", "security_group", "subnet"];
const OF_BRAIN: [&str; 3] = ["port", "server", "volume"];
const OF_WORKER: [&str; 3] = ["floatingip", "port", "server"];

fn create_credentials(lab: &Lab) -> Result<()> {
    let cloud = |host: &str| json!({ "auth": { "auth_url": format!("http://{host}/identity"), "user_id": "u", "password": "p", "project_id": "p" } });
    let clouds = json!({ "clouds": { "quick": cloud("quick.test"), "slow": cloud(SLOW_HOST) } });
    let data = json!({ "clouds.yaml": clouds.to_string() });
    lab.create(
        &json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "cloud" }, "stringData": data })
            .to_string(),
    )
}

fn create(lab: &Lab) -> Result<()> {
    create_credentials(lab)?;
    lab.create(include_str!("openstack.yaml"))?;
    lab.create(&bare_cluster("OpenStackCluster", "OpenStackMachine"))
}

fn has_resources(lab: &Lab, kinds: &[&[&str]]) -> Result<()> {
    let mut expected = kinds.concat();
    expected.sort_unstable();
    ensure!(lab.outside.kinds() == expected, "the cloud has {:#?}", lab.outside.inventory());
    Ok(())
}

fn is_whole(lab: &Lab) -> Result<()> {
    has_resources(lab, &[&OF_CLUSTER, &OF_BRAIN, &OF_WORKER])?;
    let cloud = &lab.outside.openstack;
    ensure!(cloud.all("members").len() == 1, "the load balancer has {:?}", cloud.all("members"));
    ensure!(
        cloud.all("floatingips").iter().all(|ip| ip["port_id"].is_string()),
        "a floating IP is on no port"
    );
    has_ready_hosts(lab, &["brain", "worker"])
}

#[test]
fn a_cluster_gets_each_resource_once() -> Result<()> {
    Scenario::default().when(create).waiting_for(NO_NODE).then(is_whole).survives_faults()
}

#[test]
fn a_deleted_machine_gives_back_its_floating_ip_and_nothing_else() -> Result<()> {
    Scenario::default()
        .given(create)
        .when(|lab| lab.delete::<Machine>("worker"))
        .waiting_for(NO_NODE)
        .then(|lab| has_resources(lab, &[&OF_CLUSTER, &OF_BRAIN]))
        .survives_faults()
}

#[test]
fn a_deleted_cluster_leaves_nothing_in_the_cloud() -> Result<()> {
    Scenario::default()
        .given(create)
        .when(|lab| lab.delete::<Cluster>("lab").and(lab.delete::<OpenStackFloatingIPPool>("public")))
        .deleting(2)
        .then(|lab| {
            ensure!(lab.outside.openstack.all("ports").is_empty(), "a port is left");
            has_resources(lab, &[])
        })
        .survives_faults()
}

#[test]
fn a_moved_cluster_keeps_its_resources() -> Result<()> {
    Scenario::default().given(create).when_moved(None).waiting_for(NO_NODE).then(is_whole).survives_an_abort()
}

fn create_server(lab: &Lab, name: &str, cloud: &str) -> Result<()> {
    let spec = json!({
        "identityRef": { "name": "cloud", "cloudName": cloud },
        "image": { "filter": { "name": "node" } },
        "flavor": "small",
        "sshKeyName": "",
        "ports": [{ "network": { "filter": { "name": "k8s-clusterapi-cluster-default-lab" } } }],
    });
    let api_version = "infrastructure.cluster.x-k8s.io/v1alpha1";
    lab.create(&json!({ "apiVersion": api_version, "kind": "OpenStackServer", "metadata": { "name": name }, "spec": spec }).to_string())
}

/// How many seconds a server takes on the quick cloud, while this many wait for the slow one.
fn seconds_until_ready(slow_servers: usize) -> Result<i64> {
    const HEAD_START: Duration = Duration::from_secs(45);
    let names = move || (0..slow_servers).map(|index| format!("slow-{index}"));
    let seconds = Arc::new(AtomicI64::default());
    let measured = seconds.clone();
    Scenario::default()
        .given(create)
        .when(move |lab| names().try_for_each(|name| create_server(lab, &name, "slow")))
        .later(HEAD_START, |lab| create_server(lab, "quick", "quick"))
        .later(Duration::from_mins(3), move |lab| {
            let late = lab
                .waits()
                .iter()
                .filter(|(_, wait)| {
                    wait.contains("in OpenStack took too long") || wait.contains("to OpenStack took too long")
                })
                .count();
            ensure!(late == slow_servers, "{late} servers report the slow cloud");
            names().try_for_each(|name| lab.delete::<OpenStackServer>(&name))
        })
        .waiting_for(NO_NODE)
        .then(move |lab| {
            let server = lab.get::<OpenStackServer>("quick")?;
            let conditions = server.status.unwrap_or_default().conditions;
            let ready = conditions.get("Ready").filter(|ready| ready.is_true()).context("it is not ready")?;
            let times = ready.last_transition_time.as_ref().zip(server.metadata.creation_timestamp);
            let (ready, created) = times.context("it has no times")?;
            measured.store(ready.0.as_second() - created.0.as_second(), Ordering::Relaxed);
            Ok(())
        })
        .holds()?;
    Ok(seconds.load(Ordering::Relaxed))
}

#[test]
fn a_hundred_servers_on_a_cloud_that_answers_in_30_seconds_delay_none_on_another() -> Result<()> {
    let (alone, beside) = (seconds_until_ready(0)?, seconds_until_ready(100)?);
    // The API server's times are in whole seconds.
    ensure!(beside <= alone + 1, "it took {beside} s, and {alone} s without the slow cloud");
    Ok(())
}
