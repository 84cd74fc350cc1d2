//! The world fails around a rollout: bad replacements, outages, partitions and old backups.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use keelwright_api::cluster::{Cluster, Machine, MachineDeployment};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::dev::DevMachine;
use keelwright_object::{ApiObject, Resource};
use keelwright_provider_dev::in_memory::SIMULATE;
use keelwright_simulator::Network;
use serde_json::{Value, json};

use super::control_plane::{HEALTH_CHECK, NAME, a_control_plane_of, change, names};
use super::{a_running_cluster, has_machines, is_available, scale, workers};
use crate::Lab;
use crate::world::repair;

/// The ways in which a new control plane machine can fail, each with what the control plane must then say.
pub(super) const BAD_STARTS: [(&str, &str); 4] = [
    ("never-joins", "keeps the machine from joining"),
    ("fails-after-joining", "keeps the machine from finishing its bootstrap"),
    ("api-server-crashes", "The Machine has no Node"),
    ("scheduler-crashes", "Its log ends:\nError: simulated crash"),
];

/// Makes a template whose machines take a while to start, and have this fault if there is one.
pub(super) fn make_template(lab: &Lab, name: &str, fault: Option<&str>) -> Result<()> {
    let taking = |duration| json!({ "provisioning": { "startupDuration": duration } });
    let backend = json!({ "inMemory": { "vm": taking("20s"), "node": taking("10s"), "etcd": taking("5s") } });
    let mut template = json!({ "spec": { "backend": backend } });
    if let Some(fault) = fault {
        template["metadata"]["annotations"][SIMULATE] = fault.into();
    }
    let object = json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "DevMachineTemplate",
        "metadata": { "name": name }, "spec": { "template": template },
    });
    lab.create(&object.to_string())
}

pub(super) fn roll_onto(name: &str, fault: Option<&'static str>) -> impl Fn(&Lab) -> Result<()> + use<> {
    let name = name.to_owned();
    move |lab| {
        make_template(lab, &name, fault)?;
        change(json!({ "machineTemplate": { "spec": { "infrastructureRef": { "name": name } } } }))(lab)
    }
}

fn available(lab: &Lab) -> Result<usize> {
    Ok(lab.list::<Machine>()?.iter().filter(|machine| is_available(machine)).count())
}

fn waits_of<K: keelwright_object::Kind>(lab: &Lab) -> String {
    lab.waits().into_iter().filter(|(object, _)| object.resource.is::<K>()).map(|(_, wait)| wait).collect()
}

/// Puts a pod on the first worker, under a budget that never lets it go.
pub(super) fn protect_a_pod(lab: &Lab) -> Result<()> {
    let metadata = json!({ "namespace": "default", "name": "web", "labels": { "app": "web" } });
    let pod = json!({ "nodeName": workers(lab)?[0].name(), "containers": [{ "name": "web" }] });
    let budget = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": "web" } } });
    for (resource, spec) in [(Resource::of::<Pod>(), pod), (Resource::of::<PodDisruptionBudget>(), budget)] {
        let object = json!({ "metadata": metadata, "spec": spec });
        lab.workload("lab")?.write(|api| api.create_now(&resource, &object))?;
    }
    Ok(())
}

fn roll_workers(template: Value) -> impl Fn(&Lab) -> Result<()> {
    move |lab| {
        lab.patch::<MachineDeployment>("workers", json!({ "spec": { "template": { "spec": template } } }))
    }
}

#[test]
fn a_failed_replacement_costs_no_old_machine_is_named_and_goes_after_the_correction() -> Result<()> {
    BAD_STARTS.into_iter().try_for_each(|(fault, cause)| {
        a_control_plane_of(3)
            .given(roll_onto("bad", Some(fault)))
            .when(move |lab| {
                let wait = waits_of::<KubeadmControlPlane>(lab);
                ensure!(available(lab)? == 3 && wait.contains(cause), "{fault}: it waits with {wait:?}");
                roll_onto("good", None)(lab)
            })
            .creating(3)
            .deleting(4)
            .then(has_machines(3, 0))
            .holds()
    })
}

#[test]
fn a_health_check_replaces_a_failed_bootstrap_and_the_rollout_goes_on() -> Result<()> {
    a_control_plane_of(1)
        .given(|lab| lab.create(HEALTH_CHECK))
        .when(roll_onto("new", None))
        .later(Duration::from_secs(10), |lab| {
            let mut machines = lab.list::<Machine>()?;
            machines.retain(|machine| !is_available(machine));
            lab.annotate::<DevMachine>(machines[0].name(), SIMULATE, "fails-after-joining")
        })
        .creating(2)
        .deleting(2)
        .then(has_machines(1, 0))
        .holds()
}

#[test]
fn a_failed_worker_costs_no_old_one() -> Result<()> {
    ["never-joins", "fails-after-joining"].into_iter().try_for_each(|fault| {
        a_running_cluster()
            .given(move |lab| make_template(lab, "bad", Some(fault)))
            .when(roll_workers(json!({ "infrastructureRef": { "name": "bad" } })))
            .creating(1)
            .waiting_for(SIMULATE)
            .holds()
    })
}

#[test]
fn a_control_plane_rollout_under_a_health_check_outlasts_every_failure_of_the_world() -> Result<()> {
    a_control_plane_of(3)
        .given(|lab| lab.create(HEALTH_CHECK))
        .when(roll_onto("new", None))
        .creating(3)
        .deleting(3)
        .then(has_machines(3, 0))
        .survives_the_world()
}

#[test]
fn a_budget_outlasts_every_failure_of_the_world() -> Result<()> {
    a_running_cluster()
        .given(protect_a_pod)
        .when(scale(0))
        .deleting(2)
        .waiting_for("default/web")
        .survives_the_world()
}

#[test]
fn a_partition_of_all_workers_for_two_hours_breaks_no_budget() -> Result<()> {
    let partition =
        |is_on| move |lab: &Lab| lab.workload("lab").map(|cluster| cluster.partition_workers(is_on));
    let check = HEALTH_CHECK
        .replace("cluster.x-k8s.io/control-plane: ''", "cluster.x-k8s.io/deployment-name: workers");
    a_running_cluster()
        .given(protect_a_pod)
        .given(move |lab| lab.create(&check))
        .when(partition(true))
        .later(Duration::from_hours(2), partition(false))
        .always(|lab| {
            let pods = lab.workload("lab")?.api().objects(&Resource::of::<Pod>());
            let web = pods.iter().find(|pod| pod["metadata"]["name"] == "web");
            let runs =
                web.is_some_and(|web| lab.hosts().iter().any(|host| web["spec"]["nodeName"] == host.name));
            ensure!(runs, "promise 8: the protected pod has lost its host");
            Ok(())
        })
        .with_any_turnover()
        .waiting_for("default/web")
        .holds()
}

#[test]
fn a_short_outage_or_a_slow_etcd_answer_leaves_the_cluster_available() -> Result<()> {
    let set_network =
        |network| move |lab: &Lab| lab.workload("lab").map(|cluster| cluster.set_network(network));
    // Only a change that is due has etcd read at once.
    let slow = |lab: &Lab| {
        lab.annotate::<DevMachine>(&names(lab)?[0], SIMULATE, "etcd-slow")?;
        change(json!({ "replicas": 3 }))(lab)
    };
    let brief = Duration::from_secs(40);
    let scenarios = [
        a_control_plane_of(1).when(set_network(Network::Refuses)).later(brief, set_network(Network::Works)),
        a_control_plane_of(1).when(slow).later(brief, |lab| repair(lab, "etcd-slow")).creating(2),
    ];
    scenarios.into_iter().try_for_each(|scenario| {
        let stays_available = |lab: &Lab| {
            let conditions = lab.get::<Cluster>("lab")?.status.unwrap_or_default().conditions;
            ensure!(conditions.is_true("Available"), "the Cluster is not available: {conditions:?}");
            Ok(())
        };
        scenario.always(stays_available).holds()
    })
}

#[test]
fn a_lost_quorum_is_named_and_ends_when_a_host_is_back() -> Result<()> {
    let power_off_two = |lab: &Lab| {
        names(lab)?[..2].iter().try_for_each(|name| lab.annotate::<DevMachine>(name, SIMULATE, "powered-off"))
    };
    a_control_plane_of(3)
        .given(|lab| lab.create(HEALTH_CHECK))
        .when(power_off_two)
        .losing_the_quorum()
        .later(Duration::from_hours(1), |lab| {
            let wait = waits_of::<KubeadmControlPlane>(lab);
            ensure!(wait.starts_with("QuorumLost: etcd has 1 of 3 members"), "{NAME} waits with {wait:?}");
            repair(lab, "powered-off")
        })
        .then(has_machines(3, 0))
        .holds()
}

#[test]
fn after_an_older_backup_new_machines_take_no_name_or_host_of_those_made_since() -> Result<()> {
    a_running_cluster()
        .going_back_to_here()
        .given(scale(4))
        .when(scale(4))
        .later(Duration::from_mins(5), scale(2))
        .creating(2)
        .deleting(2)
        .then(|lab| {
            let nodes = lab.workload("lab")?.api().objects(&Resource::named("v1", "Node")).len();
            ensure!((lab.hosts().len(), nodes) == (5, 5), "a host or Node that was made since is gone");
            ensure!(available(lab)? == 3, "a Machine is not available");
            Ok(())
        })
        .holds()
}
