//! Promise 8: no good Machine goes before its replacement is Ready, and no disruption budget is broken.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use keelwright_api::cluster::{Cluster, Machine, MachineDeployment};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::dev::DevMachine;
use keelwright_api::{annotations, labels, replicas, selector};
use keelwright_object::{ApiObject, Resource};
use serde_json::{Value, json};

use crate::Lab;
use crate::wire::Passing;

#[derive(Default)]
pub(crate) struct Replacements {
    /// Controllers act on caches, so a Machine that has just stopped being Ready must still count.
    once_ready: BTreeSet<String>,
}

impl Replacements {
    pub(crate) fn after_write(&mut self, lab: &Lab, write: &Passing) -> Result<()> {
        let is_deletion = write.verb == "delete";
        ensure!(!(is_deletion && write.resource.is::<Pod>()), "promise 8: pod {} was not evicted", write.key);
        if is_deletion && write.resource.is::<DevMachine>() {
            return budgets_hold(lab, &write.key.name);
        }
        let Some(machine) =
            write.resource.is::<Machine>().then(|| lab.get::<Machine>(&write.key.name).ok()).flatten()
        else {
            return Ok(());
        };
        if replicas::is_true(&machine, "Ready") {
            self.once_ready.insert(machine.name().to_owned());
        }
        if is_deletion { self.enough_are_left(lab, &machine) } else { Ok(()) }
    }

    fn enough_are_left(&self, lab: &Lab, deleted: &Machine) -> Result<()> {
        if !self.once_ready.contains(deleted.name()) || has_failed(lab, deleted) || is_going(lab, deleted) {
            return Ok(());
        }
        let Some((label, owner, least)) = least_ready(lab, deleted) else { return Ok(()) };
        let is_left = |machine: &&Machine| {
            machine.label(label) == Some(owner)
                && !machine.is_deleting()
                && self.once_ready.contains(machine.name())
        };
        let left = lab.list::<Machine>()?.iter().filter(is_left).count();
        ensure!(
            left >= least,
            "promise 8: the good Machine {} was deleted, which leaves {left} that have been Ready, not {least}",
            deleted.name()
        );
        Ok(())
    }
}

/// By a health check's word, or because its host really is down. A slow or cut-off one has not.
fn has_failed(lab: &Lab, machine: &Machine) -> bool {
    let runs =
        lab.hosts().iter().any(|host| host.name == machine.spec.infrastructure_ref.name && host.is_powered);
    !runs || replicas::is_false(machine, replicas::HEALTH_CHECK_SUCCEEDED)
}

fn is_going(lab: &Lab, machine: &Machine) -> bool {
    lab.get::<Cluster>(&machine.spec.cluster_name).map_or(true, |cluster| cluster.is_deleting())
}

/// The label that the Machine shares with its peers, its value, and how many of them the user wants kept Ready.
fn least_ready<'a>(lab: &Lab, machine: &'a Machine) -> Option<(&'static str, &'a str, usize)> {
    let spec_of =
        |owner: Value| owner["metadata"]["deletionTimestamp"].is_null().then(|| owner["spec"].clone());
    let wanted = |spec: &Value| usize::try_from(spec["replicas"].as_u64()?).ok();
    if let Some(name) = machine.label(labels::CONTROL_PLANE_NAME) {
        let spec = spec_of(json!(lab.get::<KubeadmControlPlane>(name).ok()?))?;
        let deletes_first = spec["rollout"]["strategy"]["rollingUpdate"]["maxSurge"] == 0;
        return Some((labels::CONTROL_PLANE_NAME, name, wanted(&spec)?.saturating_sub(deletes_first.into())));
    }
    let name = machine.label(labels::DEPLOYMENT_NAME)?;
    let spec = spec_of(json!(lab.get::<MachineDeployment>(name).ok()?))?;
    let (wanted, rolling) = (wanted(&spec)?, &spec["rollout"]["strategy"]["rollingUpdate"]);
    let count = |field: &str| match serde_json::from_value(rolling[field].clone()).ok()? {
        IntOrString::Int(count) => usize::try_from(count).ok(),
        IntOrString::String(share) => Some(share.strip_suffix('%')?.parse::<usize>().ok()? * wanted / 100),
    };
    // A rollout that may neither add nor take away could never begin.
    let may_lack = count("maxUnavailable").unwrap_or(0).max((count("maxSurge") == Some(0)).into());
    Some((labels::DEPLOYMENT_NAME, name, wanted.saturating_sub(may_lack)))
}

/// A host may be destroyed only once each pod that a budget covers has been evicted, unless the user set a limit.
fn budgets_hold(lab: &Lab, host: &str) -> Result<()> {
    let machines = lab.list::<Machine>()?;
    let Some(machine) = machines.iter().find(|machine| machine.spec.infrastructure_ref.name == host) else {
        return Ok(());
    };
    let has_limit = machine.spec.deletion.node_drain_timeout_seconds.is_some_and(|seconds| seconds > 0)
        || machine.annotation(annotations::EXCLUDE_NODE_DRAINING).is_some();
    if has_limit || is_going(lab, machine) {
        return Ok(());
    }
    for simulation in lab.world.simulations() {
        let objects = |resource| Value::from(simulation.cluster.api().objects(&resource));
        let budgets: Vec<PodDisruptionBudget> =
            serde_json::from_value(objects(Resource::of::<PodDisruptionBudget>()))?;
        let pods: Vec<Pod> = serde_json::from_value(objects(Resource::of::<Pod>()))?;
        let is_there =
            |pod: &&Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.as_deref() == Some(host));
        for pod in pods.iter().filter(is_there).filter(|pod| !pod.is_deleting()) {
            let labels = pod.metadata.labels.clone().unwrap_or_default();
            let covers = |budget: &PodDisruptionBudget| {
                let chosen = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
                budget.namespace() == pod.namespace()
                    && chosen.is_some_and(|chosen| selector::matches(chosen, &labels))
            };
            ensure!(!budgets.iter().any(covers), "promise 8: {host} was destroyed under pod {}", pod.key());
        }
    }
    Ok(())
}
