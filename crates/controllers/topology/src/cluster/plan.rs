//! From the desired state to steps: all of the changes, or none.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use keelwright_api::cluster::{Cluster, MachineDeployment, MachineSet, UpgradeStep};
use keelwright_api::meta::ContractRef;
use keelwright_api::version::KubernetesVersion;
use keelwright_api::{annotations, labels};
use keelwright_engine::restore::{RESTORE_COMPLETE, is_overridden};
use keelwright_engine::{Context, Plan, Wait};
use keelwright_object::ApiObject;

use super::current::{ClusterObjects, reference_to, templates_of};
use super::desired::{DesiredObject, ObjectRole};
use super::inventory::{self, Inventory};
use super::render::set_topology_labels;
use super::upgrade::Upgrade;
use super::{Comparison, adoption, failed, restore, title};
use crate::reasons;

/// A provider's webhook may come to accept an object without any change that we watch.
const RETRY_INTERVAL: SignedDuration = SignedDuration::from_mins(1);
/// The schema's limit on `upgradePlan` in the status.
const MAX_UPGRADE_STEPS: usize = 32;

pub(super) fn plan(
    cluster: &Cluster,
    objects: &ClusterObjects,
    comparison: &Result<Comparison, Wait>,
    context: &Context,
) -> Plan<Cluster> {
    let mut plan = Plan::new(cluster, context);
    // The other objects have controllers that set their owners.
    for object in objects.templates.iter().chain(&objects.pool_parts) {
        plan.share(object);
    }
    for deployment in &objects.deployments {
        adoption::drop_inherited_finalizer(
            &mut plan,
            deployment,
            [MachineDeployment::FINALIZER, MachineDeployment::TOPOLOGY_FINALIZER],
        );
    }
    for set in &objects.sets {
        adoption::drop_inherited_finalizer(
            &mut plan,
            set,
            [MachineSet::FINALIZER, MachineSet::TOPOLOGY_FINALIZER],
        );
    }

    let comparison = comparison.as_ref().map_err(Wait::clone).and_then(|comparison| {
        if let Some(refusal) = &comparison.desired.refusal {
            return Err(failed(refusal));
        }
        check(cluster, objects, &comparison.desired.items).map(|()| comparison)
    });
    match comparison {
        Ok(comparison) => apply_changes(&mut plan, objects, comparison),
        Err(wait) => {
            if wait.reason == reasons::RECONCILE_FAILED {
                plan.recheck_in(RETRY_INTERVAL);
            }
            plan.wait(wait.reason, wait.message);
        }
    }
    plan
}

/// Fails if the changes would create an object a second time, or give two objects one name.
fn check(cluster: &Cluster, objects: &ClusterObjects, items: &[DesiredObject]) -> Result<(), Wait> {
    let mut entries = BTreeSet::new();
    if let Some((entry, _)) = objects.managed_deployments().find(|(entry, _)| !entries.insert(*entry)) {
        return Err(failed(format!(
            "Two MachineDeployments have the label {}={entry}",
            labels::TOPOLOGY_DEPLOYMENT_NAME
        )));
    }
    let mut entries = BTreeSet::new();
    if let Some((entry, _)) = objects.managed_pools().find(|(entry, _)| !entries.insert(*entry)) {
        return Err(failed(format!(
            "Two MachinePools have the label {}={entry}",
            labels::TOPOLOGY_POOL_NAME
        )));
    }
    let known = cluster.spec.infrastructure_ref.iter().chain(&cluster.spec.control_plane_ref);
    let known: BTreeSet<_> = known.chain(objects.pool_parts_in_use()).collect();
    let mut names = BTreeSet::new();
    for DesiredObject { role, intent, live } in items {
        let name = title(intent.object());
        let reference = reference_to(intent.object());
        if known.contains(&reference)
            && live.is_none()
            && !inventory::is_unfinished(cluster, &reference)
            && !is_overridden(cluster)
        {
            let has_run = cluster
                .status
                .as_ref()
                .is_some_and(|status| status.initialization.control_plane_initialized == Some(true));
            // A new control plane would never start a cluster that has run.
            let remedy = if *role == ObjectRole::ControlPlane && has_run {
                ". If its Machines are gone too, delete the Cluster and create it again".to_owned()
            } else {
                format!(", or {} to have it made anew", restore::remedy())
            };
            return Err(failed(format!("{name} does not exist. Put it back{remedy}")));
        }
        if *role != ObjectRole::HealthCheck && live.as_ref().is_some_and(ApiObject::is_deleting) {
            return Err(failed(format!("{name} is being deleted")));
        }
        if !names.insert(reference) {
            return Err(failed(format!("The class's naming templates would make {name} twice")));
        }
    }
    Ok(())
}

fn apply_changes(plan: &mut Plan<Cluster>, objects: &ClusterObjects, comparison: &Comparison) {
    let items = &comparison.desired.items;
    let reference = |item: &DesiredObject| reference_to(item.intent.object());
    let desired: BTreeSet<ContractRef> = items.iter().map(reference).collect();
    let new: BTreeSet<ContractRef> = items.iter().filter(|item| item.live.is_none()).map(reference).collect();

    // An existing template gets only new metadata. It is written last, so that a provider's refusal blocks nothing.
    let (metadata_updates, changes): (Vec<&DesiredObject>, Vec<&DesiredObject>) =
        items.iter().partition(|item| item.role == ObjectRole::Template && item.live.is_some());
    for item in changes {
        plan.apply(&item.intent, item.live.as_ref());
    }
    let inventory = Inventory::of(&plan.object);
    let removed = prune(plan, objects, comparison, &desired, &inventory);
    for item in metadata_updates {
        plan.apply(&item.intent, item.live.as_ref());
    }

    let mut staying = objects.present(comparison.current);
    staying.retain(|object| inventory.includes(object) && !removed.contains(object));
    let all = &staying | &desired;
    inventory::record_removal(plan, &inventory, &removed);
    inventory::record(plan, &all, &new);
    if new.is_empty() {
        // The override is for one restore, and must not get into the next backup.
        plan.object.remove_annotation(RESTORE_COMPLETE);
    }

    let cluster = &mut plan.object;
    let part = |role| items.iter().find(|item| item.role == role).map(reference);
    cluster.spec.infrastructure_ref =
        cluster.spec.infrastructure_ref.take().or_else(|| part(ObjectRole::Infrastructure));
    cluster.spec.control_plane_ref =
        cluster.spec.control_plane_ref.take().or_else(|| part(ObjectRole::ControlPlane));
    // Stored, so that a class's new default changes no cluster that exists.
    cluster.spec.topology = Some(comparison.topology.clone());
    set_topology_labels(cluster);
    report(plan, &comparison.upgrade);
}

/// Deletes what the topology no longer asks for, and returns that.
fn prune(
    plan: &mut Plan<Cluster>,
    objects: &ClusterObjects,
    comparison: &Comparison,
    desired: &BTreeSet<ContractRef>,
    inventory: &Inventory,
) -> BTreeSet<ContractRef> {
    fn remove(
        plan: &mut Plan<Cluster>,
        inventory: &Inventory,
        object: &impl ApiObject,
    ) -> Option<ContractRef> {
        let reference = reference_to(object);
        if !inventory.includes(&reference) {
            return None;
        }
        plan.delete(object);
        Some(reference)
    }
    let health_checks = objects.health_checks.iter().filter(|check| !desired.contains(&reference_to(*check)));
    let mut removed: BTreeSet<ContractRef> =
        health_checks.filter_map(|check| remove(plan, inventory, check)).collect();

    let entries = &comparison.topology.workers.machine_deployments;
    for (entry, deployment) in objects.managed_deployments() {
        if !entries.iter().any(|listed| listed.name == entry) {
            removed.extend(remove(plan, inventory, deployment));
        } else if deployment.is_deleting() {
            let message = format!("{} will be made anew once it is deleted", title(deployment));
            plan.wait(reasons::MACHINE_DEPLOYMENTS_CREATE_PENDING, message);
        }
    }

    for (entry, pool) in objects.managed_pools() {
        if !comparison.topology.workers.machine_pools.iter().any(|listed| listed.name == entry) {
            removed.extend(remove(plan, inventory, pool));
        } else if pool.is_deleting() {
            plan.wait(
                reasons::MACHINE_POOLS_CREATE_PENDING,
                format!("{} will be made anew once it is deleted", title(pool)),
            );
        } else {
            continue;
        }
        // Its parts are deleted with it, so a restore must not wait for them.
        if inventory.includes(&reference_to(pool)) {
            removed.extend(templates_of(&pool.spec.template.spec).cloned());
        }
    }
    // A MachinePool deletes its own parts. These never had a MachinePool, or it now refers to others.
    let used: BTreeSet<_> = objects.pool_parts_in_use().chain(desired).collect();
    let unused = objects.pool_parts.iter().filter(|part| !used.contains(&reference_to(*part)));
    removed.extend(unused.filter_map(|part| remove(plan, inventory, part)));

    // Until a MachineDeployment reports its generation, it may have a MachineSet that our cache lacks.
    if objects.deployments.iter().all(has_reported) {
        let used: BTreeSet<&ContractRef> =
            objects.templates_in_use().chain(&comparison.current.machine_template).chain(desired).collect();
        let unused = objects.templates.iter().filter(|template| !used.contains(&reference_to(*template)));
        removed.extend(unused.filter_map(|template| remove(plan, inventory, template)));
    }
    removed
}

fn has_reported(deployment: &MachineDeployment) -> bool {
    deployment.status.as_ref().and_then(|status| status.observed_generation) == deployment.metadata.generation
}

fn report(plan: &mut Plan<Cluster>, upgrade: &Upgrade) {
    match &upgrade.step {
        Some(step) => plan.object.set_annotation(annotations::UPGRADE_STEP, step),
        None => plan.object.remove_annotation(annotations::UPGRADE_STEP),
    }
    let steps = |versions: &[KubernetesVersion]| {
        versions
            .iter()
            .take(MAX_UPGRADE_STEPS)
            .map(|version| UpgradeStep { version: version.to_string() })
            .collect()
    };
    let status = plan.object.status.get_or_insert_default();
    status.control_plane.upgrade_plan = steps(&upgrade.control_plane_plan);
    status.workers.upgrade_plan = steps(&upgrade.workers_plan);
    for wait in &upgrade.waits {
        plan.wait(wait.reason, &wait.message);
    }
}
