//! Finding an owner's children, and judging them in ways that a restore does not disturb.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use keelwright_api::cluster::{Cluster, Machine, MachineTemplate};
use keelwright_api::condition_types::{HEALTH_CHECK_SUCCEEDED, INFRASTRUCTURE_READY};
use keelwright_api::meta::Condition;
use keelwright_api::{labels, replicas, selector};
use keelwright_contract::owners;
use keelwright_engine::{Error, Plan, Step, View, Wait};
use keelwright_object::{ApiObject, Kind};

use crate::provider::NEVER_SEEN;
use crate::reasons;

/// Admission fills in `spec.replicas`. Guessing at it here could delete Machines.
pub(crate) fn wanted_replicas(replicas: Option<i32>) -> Result<usize, Wait> {
    let blocker =
        || Wait { reason: reasons::INVALID_SPEC, message: "spec.replicas must be set to 0 or more".into() };
    replicas.and_then(|replicas| usize::try_from(replicas).ok()).ok_or_else(blocker)
}

/// The objects that `owner` controls, and the orphans that it is to adopt.
pub(crate) async fn observe<T: Kind>(
    view: &View,
    owner: &impl ApiObject,
    cluster: &str,
    selector: &LabelSelector,
) -> Result<Vec<T>, Error> {
    // An owner on its way out adopts nothing: its children may have been orphaned so that they survive it.
    let adopts = !owner.is_deleting() && !selector::is_empty(selector);
    // Orphans are read first, so that one adopted meanwhile shows up twice rather than not at all.
    let orphans: Vec<T> = if adopts { view.orphans(owner.namespace(), cluster).await? } else { Vec::new() };
    let orphans = orphans.into_iter().filter(|orphan| is_selected(orphan, selector));
    let children = view.children::<T>(owner).await?;
    let children = children.into_iter().filter(|child| owners::is_controlled_by(child, owner));
    let by_name: BTreeMap<_, _> = orphans.chain(children).map(|member| (member.key(), member)).collect();
    Ok(by_name.into_values().collect())
}

pub(crate) fn is_selected(object: &impl ApiObject, selector: &LabelSelector) -> bool {
    selector::matches(selector, object.metadata().labels.as_ref().unwrap_or(&Default::default()))
}

/// Gives an object its Cluster's label and makes the Cluster an owner.
pub(crate) fn join_cluster(object: &mut impl ApiObject, cluster: Option<&Cluster>) {
    if let Some(cluster) = cluster.filter(|cluster| !cluster.is_deleting() && !object.is_deleting()) {
        object.set_label(labels::CLUSTER_NAME, cluster.name());
        owners::add(object, cluster);
    }
}

/// Whether the Machine's status describes its present spec.
pub(crate) fn has_reported(machine: &Machine) -> bool {
    machine.status.as_ref().and_then(|status| status.observed_generation) == machine.metadata.generation
}

/// Whether the Machine has a host whose object has not come back from a restore. Deleting the Machine now
/// would skip the drain and leave the host running.
pub(crate) fn awaits_restored_host(machine: &Machine) -> bool {
    let infrastructure = replicas::condition(machine, INFRASTRUCTURE_READY);
    machine.spec.provider_id.is_some() && infrastructure.is_some_and(|found| found.reason == NEVER_SEEN)
}

/// Whether the Machine may be running workloads although its status does not tell, as after a restore.
pub(crate) fn is_unknown(machine: &Machine) -> bool {
    let is_being_restored =
        awaits_restored_host(machine) && !replicas::is_false(machine, HEALTH_CHECK_SUCCEEDED);
    machine.spec.provider_id.is_some()
        && !machine.is_deleting()
        && (!has_reported(machine) || is_being_restored)
}

/// Whether an annotation singles out this Machine, which one that the template gives to all does not.
pub(crate) fn is_marked(machine: &Machine, template: &MachineTemplate, annotation: &str) -> bool {
    machine.annotation(annotation).is_some() && !template.metadata.annotations.contains_key(annotation)
}

/// `Machine a`, or `Machines a, b, c and 2 more`; `None` if there are none.
pub(crate) fn named<'a>(machines: impl IntoIterator<Item = &'a Machine>) -> Option<String> {
    let names: Vec<&str> = machines.into_iter().map(ApiObject::name).collect();
    (!names.is_empty()).then(|| replicas::listed("Machine", names))
}

/// The objects of kind `T` that the plan writes so far, by name. A second write would rest on what was
/// observed before the first, and could undo it.
pub(crate) fn written<T: Kind>(plan: &Plan<impl Kind>) -> BTreeSet<String> {
    let name = |step: &Step<_>| match step {
        Step::Write(write) | Step::Adopt(write) if write.resource.is::<T>() => Some(write.key.name.clone()),
        _ => None,
    };
    plan.steps().iter().filter_map(name).collect()
}

/// Sets conditions on a Machine, in one write, and in none if it has them already.
pub(crate) fn report(plan: &mut Plan<impl Kind>, machine: &Machine, conditions: &[Condition]) {
    let changed: Vec<_> = conditions.iter().filter(|condition| !has(machine, condition)).cloned().collect();
    if !changed.is_empty() {
        plan.update_status(machine, |machine| {
            machine.status.get_or_insert_default().conditions.extend(changed)
        });
    }
}

fn has(machine: &Machine, wanted: &Condition) -> bool {
    replicas::condition(machine, &wanted.type_).is_some_and(|present| {
        (present.status, &present.reason, &present.message)
            == (wanted.status, &wanted.reason, &wanted.message)
    })
}

/// Whether the Machine's status names a Node, which may since have gone.
pub(crate) fn has_joined(machine: &Machine) -> bool {
    machine.status.as_ref().is_some_and(|status| status.node_ref.is_some())
}
