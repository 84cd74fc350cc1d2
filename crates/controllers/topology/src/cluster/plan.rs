//! From the survey to steps: all of the changes, or none.

use std::collections::BTreeSet;

use crate::reasons;
use jiff::SignedDuration;
use keelwright_api::cluster::{Cluster, MachineDeployment, UpgradeStep};
use keelwright_api::meta::ContractRef;
use keelwright_api::version::KubernetesVersion;
use keelwright_api::{annotations, labels};
use keelwright_engine::restore::RESTORE_COMPLETE;
use keelwright_engine::{Context, Plan, Wait};
use keelwright_object::ApiObject;

use super::current::{Members, reference_to, templates_of};
use super::ledger::Made;
use super::render::mark;
use super::upgrade::Upgrade;
use super::wanted::{Item, Role};
use super::{FAILED, Observed, Survey, failed, ledger, title};

/// A provider's webhook can change its mind with no change that we watch.
const ASK_AGAIN: SignedDuration = SignedDuration::from_mins(1);
/// What the status has room for.
const LONGEST_ROUTE: usize = 32;

pub(super) fn plan(cluster: &Cluster, observed: &Observed, context: &Context) -> Plan<Cluster> {
    let mut plan = Plan::new(cluster, context);
    let Observed { members, survey } = observed;
    // The other objects have controllers that see to their owners.
    members.templates.iter().chain(&members.pool_parts).for_each(|object| plan.share(object));
    members.deployments.iter().for_each(|deployment| drop_inherited_finalizer(&mut plan, deployment));
    members.sets.iter().for_each(|set| drop_inherited_finalizer(&mut plan, set));

    let survey = survey.as_ref().map_err(Wait::clone).and_then(|survey| {
        if let Some(refusal) = &survey.wanted.refusal {
            return Err(failed(refusal));
        }
        check(cluster, members, &survey.wanted.items).map(|()| survey)
    });
    match survey {
        Ok(survey) => change(&mut plan, members, survey),
        Err(wait) => {
            if wait.reason == FAILED {
                plan.recheck_at(context.now.saturating_add(ASK_AGAIN).unwrap_or(context.now));
            }
            plan.wait(wait.reason, wait.message);
        }
    }
    plan
}

/// Cluster API finds unused templates by finalizing their users. Nobody here would ever release those.
fn drop_inherited_finalizer(plan: &mut Plan<Cluster>, object: &impl ApiObject) {
    let inherited = format!("{}.topology.cluster.x-k8s.io", object.resource().kind.to_lowercase());
    if object.has_finalizer(&inherited) {
        plan.update(object, |object| {
            object.metadata_mut().finalizers.get_or_insert_default().retain(|name| *name != inherited)
        });
    }
}

/// Finds what would make an object twice, or make two of them one.
fn check(cluster: &Cluster, members: &Members, items: &[Item]) -> Result<(), Wait> {
    let mut entries = BTreeSet::new();
    if let Some((entry, _)) = members.managed().find(|(entry, _)| !entries.insert(*entry)) {
        return Err(failed(format!(
            "Two MachineDeployments have the label {}={entry}",
            labels::TOPOLOGY_DEPLOYMENT_NAME
        )));
    }
    let mut entries = BTreeSet::new();
    if let Some((entry, _)) = members.managed_pools().find(|(entry, _)| !entries.insert(*entry)) {
        return Err(failed(format!(
            "Two MachinePools have the label {}={entry}",
            labels::TOPOLOGY_POOL_NAME
        )));
    }
    let known = cluster.spec.infrastructure_ref.iter().chain(&cluster.spec.control_plane_ref);
    let known = BTreeSet::from_iter(known.chain(members.pool_parts_in_use()));
    let mut names = BTreeSet::new();
    for Item { role, intent, live } in items {
        let (name, reference) = (title(intent.object()), reference_to(intent.object()));
        if known.contains(&reference)
            && live.is_none()
            && !ledger::is_unfinished(cluster, &reference)
            && !ledger::is_waived(cluster)
        {
            let has_run = cluster
                .status
                .as_ref()
                .is_some_and(|status| status.initialization.control_plane_initialized == Some(true));
            // A new control plane would never start a cluster that has run.
            let remedy = if *role == Role::ControlPlane && has_run {
                ". If its Machines are gone too, delete the Cluster and create it again".to_owned()
            } else {
                format!(", or {} to have it made anew", ledger::remedy())
            };
            return Err(failed(format!("{name} does not exist. Put it back{remedy}")));
        }
        if *role != Role::HealthCheck && live.as_ref().is_some_and(ApiObject::is_deleting) {
            return Err(failed(format!("{name} is being deleted")));
        }
        if !names.insert(reference) {
            return Err(failed(format!("The class's naming templates would make {name} twice")));
        }
    }
    Ok(())
}

fn change(plan: &mut Plan<Cluster>, members: &Members, survey: &Survey) {
    let items = &survey.wanted.items;
    let reference = |item: &Item| reference_to(item.intent.object());
    let wanted: BTreeSet<ContractRef> = items.iter().map(reference).collect();
    let new: BTreeSet<ContractRef> = items.iter().filter(|item| item.live.is_none()).map(reference).collect();

    // A template that stays gets new metadata at most, and a provider that refuses even that holds up nothing.
    let (touch_ups, changes): (Vec<&Item>, Vec<&Item>) =
        items.iter().partition(|item| item.role == Role::Template && item.live.is_some());
    changes.iter().for_each(|item| plan.apply(&item.intent, item.live.as_ref()));
    let made = Made::of(&plan.object);
    let removed = remove_surplus(plan, members, survey, &wanted, &made);
    touch_ups.iter().for_each(|item| plan.apply(&item.intent, item.live.as_ref()));

    let mut staying = ledger::present(members, &survey.current);
    staying.retain(|object| made.includes(object) && !removed.contains(object));
    let all = &staying | &wanted;
    ledger::record_removal(plan, &made, &removed);
    ledger::record(plan, &all, &new);
    if new.is_empty() {
        // A waiver is for one occasion, and must not travel with the next backup.
        plan.object.remove_annotation(RESTORE_COMPLETE);
    }

    let cluster = &mut plan.object;
    let part = |role| items.iter().find(|item| item.role == role).map(reference);
    cluster.spec.infrastructure_ref =
        cluster.spec.infrastructure_ref.take().or_else(|| part(Role::Infrastructure));
    cluster.spec.control_plane_ref =
        cluster.spec.control_plane_ref.take().or_else(|| part(Role::ControlPlane));
    // Stored, so that a class's new default changes no cluster that exists.
    cluster.spec.topology = Some(survey.topology.clone());
    mark(cluster);
    report(plan, &survey.upgrade);
}

/// Deletes what the topology no longer asks for, and returns that.
fn remove_surplus(
    plan: &mut Plan<Cluster>,
    members: &Members,
    survey: &Survey,
    wanted: &BTreeSet<ContractRef>,
    made: &Made,
) -> BTreeSet<ContractRef> {
    fn remove(plan: &mut Plan<Cluster>, made: &Made, object: &impl ApiObject) -> Option<ContractRef> {
        let reference = reference_to(object);
        if !made.includes(&reference) {
            return None;
        }
        plan.delete(object);
        Some(reference)
    }
    let health_checks = members.health_checks.iter().filter(|check| !wanted.contains(&reference_to(*check)));
    let mut removed: BTreeSet<ContractRef> =
        health_checks.filter_map(|check| remove(plan, made, check)).collect();

    let entries = &survey.topology.workers.machine_deployments;
    for (entry, deployment) in members.managed() {
        if !entries.iter().any(|listed| listed.name == entry) {
            removed.extend(remove(plan, made, deployment));
        } else if deployment.is_deleting() {
            let message = format!("{} will be made anew once it is deleted", title(deployment));
            plan.wait(reasons::MACHINE_DEPLOYMENTS_CREATE_PENDING, message);
        }
    }

    for (entry, pool) in members.managed_pools() {
        if !survey.topology.workers.machine_pools.iter().any(|listed| listed.name == entry) {
            removed.extend(remove(plan, made, pool));
        } else if pool.is_deleting() {
            plan.wait(
                reasons::MACHINE_POOLS_CREATE_PENDING,
                format!("{} will be made anew once it is deleted", title(pool)),
            );
        } else {
            continue;
        }
        // They go with it, so a restore must not wait for them.
        if made.includes(&reference_to(pool)) {
            removed.extend(templates_of(&pool.spec.template.spec).cloned());
        }
    }
    // A MachinePool deletes its own parts. These never got one, or it has gone over to others.
    let used = BTreeSet::from_iter(members.pool_parts_in_use().chain(wanted));
    let unused = members.pool_parts.iter().filter(|part| !used.contains(&reference_to(*part)));
    removed.extend(unused.filter_map(|part| remove(plan, made, part)));

    // Until a MachineDeployment has seen its own spec, it may have a set that we have not seen.
    if members.deployments.iter().all(has_reported) {
        let used: BTreeSet<&ContractRef> =
            members.templates_in_use().chain(&survey.current.machine_template).chain(wanted).collect();
        let unused = members.templates.iter().filter(|template| !used.contains(&reference_to(*template)));
        removed.extend(unused.filter_map(|template| remove(plan, made, template)));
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
    let steps = |route: &[KubernetesVersion]| {
        route.iter().take(LONGEST_ROUTE).map(|version| UpgradeStep { version: version.to_string() }).collect()
    };
    let status = plan.object.status.get_or_insert_default();
    status.control_plane.upgrade_plan = steps(&upgrade.control_plane_route);
    status.workers.upgrade_plan = steps(&upgrade.workers_route);
    upgrade.waits.iter().for_each(|wait| plan.wait(wait.reason, &wait.message));
}
