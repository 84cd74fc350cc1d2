//! Workload clusters that do not answer. Times are by the simulated clock, so the machine plays no part.

use anyhow::{Result, ensure};
use keelwright_api::cluster::{Machine, MachineDeployment};
use keelwright_object::ApiObject;
use keelwright_simulator::Network;
use serde_json::json;

use super::{CLUSTER, a_running_cluster, has_machines, scale, workers};
use crate::{Lab, Scenario};

/// Seconds from the scenario's change until the last of these Machines was available.
fn seconds_until_available(lab: &Lab, machines: &[Machine]) -> Option<i64> {
    let since = |machine: &Machine| {
        let available =
            machine.status.as_ref()?.conditions.get("Available").filter(|found| found.is_true())?;
        Some(available.last_transition_time.as_ref()?.0.duration_since(lab.changed_at).as_secs())
    };
    machines.iter().map(since).collect::<Option<Vec<_>>>()?.into_iter().max()
}

#[test]
fn six_clusters_scale_at_once_while_four_others_hang() -> Result<()> {
    let named = |index: usize| {
        let renamed = ["lab", "workers", "control-plane"]
            .map(|name| (format!("ame: {name}\n"), format!("ame: {name}-{index}\n")));
        renamed.iter().fold(CLUSTER.replace("replicas: 2", "replicas: 0"), |manifest, (old, new)| {
            manifest.replace(old, new)
        })
    };
    Scenario::default()
        .given(move |lab| (0..10).try_for_each(|index| lab.create(&named(index))))
        .when(|lab| {
            for index in 0..10 {
                if index < 4 {
                    lab.workload(&format!("lab-{index}"))?.set_network(Network::Hangs);
                }
                lab.patch::<MachineDeployment>(
                    &format!("workers-{index}"),
                    json!({ "spec": { "replicas": 1 } }),
                )?;
            }
            Ok(())
        })
        .creating(10)
        .waiting_for("does not answer")
        .then(|lab| {
            let mut of_the_six = workers(lab)?;
            of_the_six.retain(|worker| worker.name() >= "workers-4");
            let seconds = seconds_until_available(lab, &of_the_six);
            ensure!(of_the_six.len() == 6 && seconds == Some(0), "they took {seconds:?} s");
            Ok(())
        })
        .holds()
}

#[test]
fn work_resumes_within_seconds_of_an_api_server_that_comes_back_late() -> Result<()> {
    let set_network =
        |network| move |lab: &Lab| lab.workload("lab").map(|cluster| cluster.set_network(network));
    a_running_cluster()
        .given(set_network(Network::Refuses))
        .given(scale(3))
        .when(set_network(Network::Works))
        .then(|lab| {
            let seconds = seconds_until_available(lab, &workers(lab)?);
            ensure!(seconds.is_some_and(|seconds| seconds <= 5), "it took {seconds:?} s");
            has_machines(1, 3)(lab)
        })
        .holds()
}
