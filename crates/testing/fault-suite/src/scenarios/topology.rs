//! Clusters that are made from a class: creating, upgrading and deleting them.

mod edits;

use anyhow::{Context, Result, ensure};
use keelwright_api::bootstrap::KubeadmConfigTemplate;
use keelwright_api::cluster::{
    Cluster, ClusterClass, Machine, MachineDeployment, MachineHealthCheck, MachineSet,
};
use keelwright_api::dev::DevMachineTemplate;
use keelwright_api::{annotations, labels};
use keelwright_object::ApiObject;
use serde_json::{Value, json};

use super::{has_machines, workers};
use crate::{Lab, Scenario};

/// The ClusterClass `lab` and its templates.
pub(super) const CLASS: &str = include_str!("topology/class.yaml");

/// The Cluster `lab`, with one control plane Machine and one worker.
pub(super) fn cluster(version: &str) -> String {
    let topology = json!({ "classRef": { "name": "lab" }, "version": version, "workers": group(json!({})) });
    let spec = json!({ "topology": topology });
    json!({ "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": { "name": "lab" }, "spec": spec })
        .to_string()
}

/// A topology's `workers`, whose one entry has these further fields.
fn group(fields: Value) -> Value {
    let mut entry = json!({ "name": "main", "class": "general" });
    fields.as_object().into_iter().flatten().for_each(|(name, value)| entry[name] = value.clone());
    json!({ "machineDeployments": [entry] })
}

fn a_cluster_at(version: &'static str) -> Scenario {
    Scenario::default().given(move |lab| lab.create(CLASS).and_then(|()| lab.create(&cluster(version))))
}

pub(super) fn a_cluster() -> Scenario {
    a_cluster_at("v1.33.4")
}

pub(super) fn edit(topology: Value) -> impl Fn(&Lab) -> Result<()> {
    move |lab| lab.patch::<Cluster>("lab", json!({ "spec": { "topology": topology } }))
}

/// Changes the class's spec, as JSON.
fn edit_class(change: impl Fn(&mut Value)) -> impl Fn(&Lab) -> Result<()> {
    move |lab| {
        let mut spec = json!(lab.get::<ClusterClass>("lab")?.spec);
        change(&mut spec);
        lab.patch::<ClusterClass>("lab", json!({ "spec": spec }))
    }
}

fn deployment(lab: &Lab) -> Result<MachineDeployment> {
    lab.list()?.pop().context("there is no MachineDeployment")
}

/// The cluster runs, is in line with its class, and has no template to spare.
fn is_reconciled(wanted_workers: usize) -> impl Fn(&Lab) -> Result<()> {
    move |lab| {
        has_machines(1, wanted_workers)(lab)?;
        let conditions = lab.get::<Cluster>("lab")?.status.unwrap_or_default().conditions;
        ensure!(conditions.is_true(Cluster::TOPOLOGY_RECONCILED), "{conditions:?}");
        let copies = lab.objects().into_iter().filter(|object| {
            object.resource.kind.ends_with("Template") && object.label(labels::TOPOLOGY_OWNED).is_some()
        });
        let copies = Vec::from_iter(copies);
        ensure!(
            copies.len() == 1 + 2 * lab.list::<MachineDeployment>()?.len(),
            "the templates are {copies:?}"
        );
        Ok(())
    }
}

fn sets_have_their_templates(lab: &Lab) -> Result<()> {
    for set in lab.list::<MachineSet>()? {
        let spec = set.spec.template.spec;
        lab.get::<DevMachineTemplate>(&spec.infrastructure_ref.name)?;
        lab.get::<KubeadmConfigTemplate>(&spec.bootstrap.config_ref.unwrap_or_default().name)?;
    }
    Ok(())
}

fn runs(lab: &Lab, version: &str) -> Result<()> {
    let machines = lab.list::<Machine>()?;
    ensure!(
        machines.iter().all(|machine| machine.spec.version.as_deref() == Some(version)),
        "not all run {version}"
    );
    Ok(())
}

#[test]
fn a_cluster_is_made_from_its_class_exactly_once() -> Result<()> {
    Scenario::default()
        .given(|lab| lab.create(CLASS))
        .when(|lab| lab.create(&cluster("v1.34.3")))
        .creating(2)
        .then(|lab| {
            ensure!(lab.list::<MachineHealthCheck>()?.len() == 1, "there is not one health check");
            is_reconciled(1)(lab)
        })
        .survives_faults()
}

/// The fleet benchmark's cluster, but for its stacked etcd.
#[test]
fn making_a_cluster_of_four_machines_costs_few_writes() -> Result<()> {
    Scenario::default()
        .given(|lab| lab.create(CLASS))
        .given(edit_class(|class| class["patches"] = Value::Null))
        .when(|lab| {
            lab.create(&cluster("v1.34.3"))?;
            edit(json!({ "workers": group(json!({ "replicas": 3 })) }))(lab)
        })
        .creating(4)
        .costing_at_most(140)
        .then(is_reconciled(3))
        .holds()
}

#[test]
fn an_interim_status_is_held_back_for_two_seconds_and_no_longer() -> Result<()> {
    Scenario::default()
        .when(|lab| lab.create(&cluster("v1.34.3")))
        .waiting_for("ClusterClass default/lab does not exist")
        .then(|lab| {
            let conditions = lab.get::<Cluster>("lab")?.status.unwrap_or_default().conditions;
            let since = conditions.get("Waiting").and_then(|waiting| waiting.last_transition_time.clone());
            let delay = since.context("it does not wait")?.0.duration_since(lab.changed_at).as_secs_f64();
            // A condition's time has whole seconds.
            ensure!((1.0..3.0).contains(&delay), "it was reported after {delay} s");
            Ok(())
        })
        .holds()
}

#[test]
fn a_cluster_that_comes_before_its_class_waits_and_then_gets_its_defaults() -> Result<()> {
    Scenario::default()
        .given(|lab| lab.create(&cluster("v1.34.3")))
        .when(|lab| {
            let waits = lab.waits();
            ensure!(waits[0].1.contains("ClusterClass default/lab does not exist"), "{waits:?}");
            lab.create(CLASS)
        })
        .creating(2)
        .then(|lab| {
            let variables = lab.get::<Cluster>("lab")?.spec.topology.unwrap_or_default().variables;
            ensure!(json!(variables) == json!([{ "name": "greeting", "value": "hello" }]), "{variables:?}");
            is_reconciled(1)(lab)
        })
        .holds()
}

/// The machine templates change with the version, and their webhook refuses every update, dry run or not.
#[test]
fn one_edit_of_version_and_failure_domain_rolls_the_workers_once_after_the_control_plane() -> Result<()> {
    a_cluster()
        .when(edit(json!({ "version": "v1.34.3", "workers": group(json!({ "failureDomain": "west" })) })))
        .creating(2)
        .deleting(2)
        .always(|lab| {
            let is_new = |machine: &Machine| machine.spec.version.as_deref() == Some("v1.34.3");
            let machines = lab.list::<Machine>()?;
            let mut control_planes =
                machines.iter().filter(|machine| machine.label(labels::CONTROL_PLANE).is_some());
            ensure!(!workers(lab)?.iter().any(is_new) || control_planes.all(is_new), "a worker went first");
            sets_have_their_templates(lab)
        })
        .then(|lab| {
            ensure!(
                workers(lab)?[0].spec.failure_domain.as_deref() == Some("west"),
                "the worker is not in the west"
            );
            runs(lab, "v1.34.3").and_then(|()| is_reconciled(1)(lab))
        })
        .survives_faults()
}

#[test]
fn an_upgrade_passes_through_the_classs_versions_and_workers_skip_them() -> Result<()> {
    a_cluster_at("v1.32.1")
        .when(edit(json!({ "version": "v1.34.3" })))
        .creating(3)
        .deleting(3)
        .then(|lab| {
            let cluster = lab.get::<Cluster>("lab")?;
            ensure!(cluster.annotation(annotations::UPGRADE_STEP).is_none(), "the upgrade has not ended");
            runs(lab, "v1.34.3").and_then(|()| is_reconciled(1)(lab))
        })
        .holds()
}

#[test]
fn a_deferred_group_keeps_its_machines_and_the_cluster_says_so() -> Result<()> {
    let deferred = group(json!({ "metadata": { "annotations": { annotations::DEFER_UPGRADE: "" } } }));
    a_cluster()
        .when(edit(json!({ "version": "v1.34.3", "workers": deferred })))
        .creating(1)
        .deleting(1)
        .waiting_for("is put off by")
        .then(|lab| {
            let route = lab.get::<Cluster>("lab")?.status.unwrap_or_default().workers.upgrade_plan;
            ensure!(json!(route) == json!([{ "version": "v1.34.3" }]), "{route:?}");
            has_machines(1, 1)(lab)
        })
        .holds()
}

#[test]
fn deleting_the_cluster_leaves_only_its_class() -> Result<()> {
    a_cluster()
        .when(|lab| lab.delete::<Cluster>("lab"))
        .deleting(2)
        .then(|lab| {
            let left = lab.objects();
            ensure!(
                left.len() == 5 && left.iter().all(|object| object.label(labels::CLUSTER_NAME).is_none()),
                "{left:?}"
            );
            ensure!(lab.world.simulations().is_empty(), "the simulated cluster still runs");
            Ok(())
        })
        .survives_faults()
}
