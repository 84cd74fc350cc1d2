//! What providers and clients of the older contract read in `status.deprecated`.

use anyhow::{Context, Result, ensure};
use keelwright_api::cluster::Machine;
use keelwright_client::Part;
use keelwright_object::{ApiObject, Object};
use serde_json::{Value, json};

use super::{CLUSTER, a_running_cluster, workers};
use crate::Scenario;

fn older(object: &Object) -> &Value {
    &object.body["status"]["deprecated"]["v1beta1"]
}

/// The types of the older conditions. Those that are not true have a `!`.
fn conditions(object: &Object) -> String {
    let all = older(object)["conditions"].as_array().into_iter().flatten();
    let marked = all.map(|condition| {
        let mark = if condition["status"] == "True" { "" } else { "!" };
        format!("{mark}{}", condition["type"].as_str().unwrap_or_default())
    });
    marked.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_new_cluster_has_the_older_conditions_and_counters() -> Result<()> {
    let expected = [
        ("Cluster", "Ready ControlPlaneInitialized ControlPlaneReady InfrastructureReady", None),
        (
            "KubeadmControlPlane",
            "Ready Available CertificatesAvailable ControlPlaneComponentsHealthy EtcdClusterHealthy MachinesCreated \
             MachinesReady Resized",
            Some(1),
        ),
        ("MachineDeployment", "Ready Available MachineSetReady", Some(2)),
        ("MachineSet", "Ready MachinesCreated MachinesReady Resized", Some(2)),
        ("KubeadmConfig", "Ready CertificatesAvailable DataSecretAvailable", None),
        ("DevMachine", "Ready", None),
    ];
    Scenario::default()
        .when(|lab| lab.create(CLUSTER))
        .creating(3)
        .then(move |lab| {
            let objects = lab.objects();
            for (kind, types, ready) in expected {
                let object = objects.iter().find(|object| object.resource.kind == kind).context(kind)?;
                ensure!(conditions(object) == types, "{object:?} has {}", conditions(object));
                ensure!(older(object)["readyReplicas"] == json!(ready), "{object:?} has {}", older(object));
            }
            let worker = conditions(&Object::of(&workers(lab)?[0]));
            ensure!(
                worker.starts_with("Ready BootstrapReady ") && !worker.contains('!'),
                "a worker has {worker}"
            );
            Ok(())
        })
        .survives_faults()
}

#[test]
fn an_older_condition_of_another_controller_is_kept_and_causes_no_write() -> Result<()> {
    let theirs = json!({ "type": "AgentHealthy", "status": "False", "reason": "Theirs", "lastTransitionTime": "2020-01-01T00:00:00Z" });
    a_running_cluster()
        .when(move |lab| {
            let machine = &workers(lab)?[0];
            lab.server.update(&machine.resource(), &machine.key(), Part::Status, |json| {
                if let Some(all) = json["status"]["deprecated"]["v1beta1"]["conditions"].as_array_mut() {
                    all.push(theirs.clone());
                }
            })?;
            Ok(())
        })
        .costing_at_most(0)
        .then(|lab| {
            let has_it = |machine: &Machine| conditions(&Object::of(machine)).ends_with(" !AgentHealthy");
            ensure!(workers(lab)?.iter().any(has_it), "the condition is gone");
            Ok(())
        })
        .holds()
}
