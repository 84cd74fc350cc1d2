//! Which Kubernetes version the control plane and each group of workers get now.
//!
//! The control plane goes first, one minor release at a time. Workers follow at the end, and on the way only
//! where a kubelet would fall too far behind. What is still waiting gets no other change either, so that an
//! edit of the version and of something else replaces its Machines once.

use std::collections::BTreeMap;

use keelwright_api::annotations::{
    BEFORE_UPGRADE_HOOK_PREFIX, DEFER_UPGRADE, HOLD_UPGRADE_SEQUENCE, UPGRADE_CONCURRENCY, UPGRADE_STEP,
};
use keelwright_api::cluster::{Cluster, ClusterClassSpec, MachineDeployment, MachineSet, Topology};
use keelwright_api::labels;
use keelwright_api::meta::VersionCount;
use keelwright_api::replicas::listed;
use keelwright_api::version::KubernetesVersion;
use keelwright_contract::skew::KUBELET_LAG;

use keelwright_engine::{Wait, restore};
use keelwright_object::{ApiObject, Object};

use super::current::ClusterObjects;
use super::{failed, title};
use crate::reasons;

#[derive(Debug, Default)]
pub(super) struct Upgrade {
    /// The version to write now. `None` while the control plane must wait.
    pub(super) control_plane: Option<String>,
    /// The same for MachineDeployments, by the name of their entry. One that is missing may not be written now.
    pub(super) workers: BTreeMap<String, String>,
    /// The same for MachinePools.
    pub(super) pools: BTreeMap<String, String>,
    /// The versions that the control plane and the workers have yet to go through.
    pub(super) control_plane_plan: Vec<KubernetesVersion>,
    pub(super) workers_plan: Vec<KubernetesVersion>,
    /// While an upgrade is under way, the control plane's version after this reconcile.
    pub(super) step: Option<String>,
    pub(super) waits: Vec<Wait>,
}

/// Why no sequence of versions leads to the target.
#[derive(Debug, thiserror::Error)]
enum UpgradePlanError {
    #[error("that is a downgrade")]
    Downgrade,
    #[error("the class's kubernetesVersions lack a minor release between them")]
    MissingMinorRelease,
}

/// MachineDeployments and MachinePools are upgraded in parallel, each with its own limit on concurrency.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WorkerKind {
    Deployment,
    Pool,
}

/// An entry of the topology that has its MachineDeployment or MachinePool.
struct WorkerGroup<'a> {
    worker_kind: WorkerKind,
    entry: &'a str,
    name: &'a str,
    version: KubernetesVersion,
    is_deferred: bool,
    /// It has Machines of another version.
    is_upgrading: bool,
    /// It is upgrading, or has not reported its status yet and so may be.
    is_busy: bool,
}

impl Upgrade {
    pub(super) fn of(
        cluster: &Cluster,
        topology: &Topology,
        class: &ClusterClassSpec,
        control_plane: Option<&Object>,
        objects: &ClusterObjects,
    ) -> Result<Self, Wait> {
        let target = parse(&topology.version, "spec.topology")?;
        let mut workers = deployments(topology, objects)?;
        workers.extend(pools(topology, objects)?);
        let mut upgrade = Self::default();
        let Some(control_plane) = control_plane else {
            upgrade.control_plane = Some(topology.version.clone());
            upgrade.keep_or_create_workers(topology, &target, &workers, true);
            return Ok(upgrade);
        };
        let name = title(control_plane);
        let current = parse(&control_plane.field::<String>("/spec/version").unwrap_or_default(), &name)?;
        upgrade.control_plane_plan = control_plane_plan(&current, &target, &class.kubernetes_versions)
            .map_err(|why| failed(format!("{name} cannot go from {current} to {target}: {why}")))?;
        upgrade.workers_plan = workers_plan(&current, &upgrade.control_plane_plan, &target, &workers);

        let oldest = oldest_running(control_plane);
        let is_upgrading = oldest.as_ref().is_some_and(|oldest| *oldest < current);
        let is_settled = oldest.is_some() && !is_upgrading;
        let is_workers_turn = is_settled && upgrade.workers_plan.first() == Some(&current);
        let hook = hook(cluster);
        let may_step = is_settled && !is_workers_turn && !workers.iter().any(|workers| workers.is_busy);
        // An upgrading control plane takes other changes too: they may be what lets a new Machine start.
        upgrade.control_plane = is_upgrading.then(|| current.to_string());
        match upgrade.control_plane_plan.first().cloned() {
            None => upgrade.control_plane = Some(topology.version.clone()),
            Some(next) if may_step && hook.is_none() => {
                upgrade.control_plane = Some(next.to_string());
                upgrade.wait(format!("{name} is being upgraded to {next}"));
            }
            Some(next) => upgrade.wait(match hook {
                Some(hook) => format!("The upgrade to {target} starts once the annotation {hook} is removed"),
                None if oldest.is_none() => format!("{name} goes to {next} once it is provisioned"),
                None if is_upgrading => format!("{name} is being upgraded to {current}"),
                None => format!("{name} goes to {next} once the workers are upgraded"),
            }),
        }
        let is_at_target = upgrade.control_plane_plan.is_empty();
        if is_at_target && is_upgrading {
            upgrade.wait(format!("{name} is being upgraded to {current}"));
        }
        if (!is_at_target && hook.is_none()) || (is_at_target && !upgrade.workers_plan.is_empty()) {
            upgrade.step = Some(upgrade.control_plane.clone().unwrap_or_else(|| current.to_string()));
        }
        upgrade.keep_or_create_workers(topology, &target, &workers, is_at_target && !is_upgrading);
        let allowed = is_workers_turn.then_some(&current);
        let concurrency = concurrency(cluster)?;
        for worker_kind in [WorkerKind::Deployment, WorkerKind::Pool] {
            upgrade.advance_workers(worker_kind, &workers, &target, allowed, concurrency);
        }
        // The first wait gives the condition its reason, and a deferred upgrade must not hide one that is under way.
        upgrade.waits.sort_by_key(|wait| wait.reason != reasons::CLUSTER_UPGRADING);
        Ok(upgrade)
    }

    fn due(&mut self, worker_kind: WorkerKind) -> &mut BTreeMap<String, String> {
        match worker_kind {
            WorkerKind::Deployment => &mut self.workers,
            WorkerKind::Pool => &mut self.pools,
        }
    }

    fn keep_or_create_workers(
        &mut self,
        topology: &Topology,
        target: &KubernetesVersion,
        workers: &[WorkerGroup],
        may_create: bool,
    ) {
        let mut postponed = Vec::new();
        let deployments =
            topology.workers.machine_deployments.iter().map(|entry| (WorkerKind::Deployment, &entry.name));
        let pools = topology.workers.machine_pools.iter().map(|entry| (WorkerKind::Pool, &entry.name));
        for (worker_kind, entry) in deployments.chain(pools) {
            let existing =
                workers.iter().find(|workers| workers.worker_kind == worker_kind && workers.entry == entry);
            if existing.map_or(may_create, |existing| existing.version == *target) {
                self.due(worker_kind).insert(entry.clone(), topology.version.clone());
            } else if existing.is_none() {
                postponed.push(entry.as_str());
            }
        }
        if !postponed.is_empty() {
            self.wait(format!(
                "{} will be made once the control plane is upgraded",
                listed("Worker group", postponed)
            ));
        }
    }

    /// `turn` is the version that the workers may take now.
    fn advance_workers(
        &mut self,
        worker_kind: WorkerKind,
        workers: &[WorkerGroup],
        target: &KubernetesVersion,
        allowed: Option<&KubernetesVersion>,
        concurrency: usize,
    ) {
        let workers: Vec<_> = workers.iter().filter(|workers| workers.worker_kind == worker_kind).collect();
        let (kind, deferral) = match worker_kind {
            WorkerKind::Deployment => ("MachineDeployment", reasons::MACHINE_DEPLOYMENTS_UPGRADE_DEFERRED),
            WorkerKind::Pool => ("MachinePool", reasons::MACHINE_POOLS_UPGRADE_DEFERRED),
        };
        let mut busy = workers.iter().filter(|workers| workers.is_busy).count();
        let mut upgrading = Vec::new();
        let mut pending = Vec::new();
        let mut deferred = Vec::new();
        for each in &workers {
            let next = allowed.filter(|next| !each.is_deferred && next.may_follow(&each.version));
            // A busy group already counts towards the limit. It gets the new version too, which may get it unstuck.
            if let Some(next) = next
                && busy - usize::from(each.is_busy) < concurrency
            {
                busy += usize::from(!each.is_busy);
                self.due(worker_kind).insert(each.entry.to_owned(), next.to_string());
                upgrading.push(each.name);
            } else if each.is_upgrading {
                self.due(worker_kind)
                    .entry(each.entry.to_owned())
                    .or_insert_with(|| each.version.to_string());
                upgrading.push(each.name);
            } else if each.version != *target {
                if each.is_deferred { &mut deferred } else { &mut pending }.push(each.name);
            }
        }
        let named = |names: Vec<&str>| (!names.is_empty()).then(|| listed(kind, names));
        if let Some(names) = named(upgrading) {
            self.wait(format!("The upgrade of {names} is under way"));
        }
        let unreported =
            workers.iter().filter(|each| each.is_busy && !each.is_upgrading).map(|each| each.name);
        if let Some(names) = named(unreported.collect())
            && self.step.is_some()
        {
            self.wait(format!("The upgrade waits for the status of {names}"));
        }
        if let Some(names) = named(pending) {
            self.wait(format!("The upgrade of {names} to {target} awaits its turn"));
        }
        if let Some(names) = named(deferred) {
            let message =
                format!("The upgrade of {names} is put off by {DEFER_UPGRADE} or {HOLD_UPGRADE_SEQUENCE}");
            self.waits.push(Wait { reason: deferral, message });
        }
    }

    fn wait(&mut self, message: String) {
        self.waits.push(Wait { reason: reasons::CLUSTER_UPGRADING, message });
    }
}

fn deployments<'a>(
    topology: &'a Topology,
    objects: &'a ClusterObjects,
) -> Result<Vec<WorkerGroup<'a>>, Wait> {
    let mut all = Vec::new();
    let mut is_held = false;
    for entry in &topology.workers.machine_deployments {
        is_held |= entry.metadata.annotations.contains_key(HOLD_UPGRADE_SEQUENCE);
        let Some(deployment) = objects.deployment(&entry.name) else { continue };
        let version = deployment.spec.template.spec.version.as_deref().unwrap_or_default();
        let is_own = |set: &&MachineSet| set.label(labels::TOPOLOGY_DEPLOYMENT_NAME) == Some(&entry.name);
        let is_upgrading = objects.sets.iter().filter(is_own).any(|set| is_outdated(set, deployment));
        let has_reported =
            deployment.status.as_ref().is_some_and(|status| status.observed_generation.is_some());
        all.push(WorkerGroup {
            worker_kind: WorkerKind::Deployment,
            entry: &entry.name,
            name: deployment.name(),
            version: parse(version, &title(deployment))?,
            is_deferred: is_held || entry.metadata.annotations.contains_key(DEFER_UPGRADE),
            is_upgrading,
            is_busy: is_upgrading || !has_reported,
        });
    }
    Ok(all)
}

fn pools<'a>(topology: &'a Topology, objects: &'a ClusterObjects) -> Result<Vec<WorkerGroup<'a>>, Wait> {
    let mut all = Vec::new();
    let mut is_held = false;
    for entry in &topology.workers.machine_pools {
        is_held |= entry.metadata.annotations.contains_key(HOLD_UPGRADE_SEQUENCE);
        let Some(pool) = objects.pool(&entry.name) else { continue };
        let version = pool.spec.template.spec.version.as_deref().unwrap_or_default();
        let has_reported = pool.status.as_ref().is_some_and(|status| {
            status.observed_generation.is_some()
                && (pool.spec.provider_id_list.is_empty() || !status.versions.is_empty())
        });
        all.push(WorkerGroup {
            worker_kind: WorkerKind::Pool,
            entry: &entry.name,
            name: pool.name(),
            version: parse(version, &title(pool))?,
            is_deferred: is_held || entry.metadata.annotations.contains_key(DEFER_UPGRADE),
            is_upgrading: pool.has_outdated_hosts(),
            is_busy: pool.has_outdated_hosts() || !has_reported,
        });
    }
    Ok(all)
}

/// Whether the set has, or may have, Machines of another version than its MachineDeployment.
fn is_outdated(set: &MachineSet, deployment: &MachineDeployment) -> bool {
    let is_empty =
        set.spec.replicas == Some(0) && set.status.as_ref().is_some_and(|status| status.replicas == Some(0));
    !is_empty && set.spec.template.spec.version != deployment.spec.template.spec.version
}

/// Of each minor release on the way, the last version that the class lists; then the target.
fn control_plane_plan(
    current: &KubernetesVersion,
    target: &KubernetesVersion,
    listed: &[String],
) -> Result<Vec<KubernetesVersion>, UpgradePlanError> {
    if current == target {
        return Ok(Vec::new());
    }
    if !target.may_follow(current) {
        return Err(UpgradePlanError::Downgrade);
    }
    let listed: Vec<KubernetesVersion> = listed.iter().filter_map(|version| version.parse().ok()).collect();
    let steps = (1..target.minor_skew(current)).map(|ahead| {
        let step = listed.iter().rfind(|version| version.minor_skew(current) == ahead);
        step.cloned().ok_or(UpgradePlanError::MissingMinorRelease)
    });
    steps.chain([Ok(target.clone())]).collect()
}

/// The control plane's versions at which the oldest workers are as far behind as they may be; then the target.
fn workers_plan(
    current: &KubernetesVersion,
    control_plane_plan: &[KubernetesVersion],
    target: &KubernetesVersion,
    workers: &[WorkerGroup],
) -> Vec<KubernetesVersion> {
    let behind = workers.iter().map(|workers| &workers.version).filter(|version| *version != target);
    let Some(mut oldest) = behind.min() else { return Vec::new() };
    let mut plan = Vec::new();
    for step in [current].into_iter().chain(control_plane_plan) {
        if target.minor_skew(step) > 0 && step.minor_skew(oldest) >= KUBELET_LAG {
            plan.push(step.clone());
            oldest = step;
        }
    }
    plan.push(target.clone());
    plan
}

/// `None` until the control plane reports a version. After a restore, that counts only once its Machines are back.
fn oldest_running(control_plane: &Object) -> Option<KubernetesVersion> {
    if restore::is_pending(control_plane)
        && control_plane.field::<i64>("/status/observedGeneration").is_none()
    {
        return None;
    }
    let counts: Vec<VersionCount> = control_plane.field("/status/versions").unwrap_or_default();
    let versions =
        counts.into_iter().map(|count| count.version).chain(control_plane.field("/status/version"));
    versions.filter_map(|version: String| parse(&version, "").ok()).min()
}

/// An annotation that keeps an upgrade from starting. One that has started goes on.
fn hook(cluster: &Cluster) -> Option<&str> {
    if cluster.annotation(UPGRADE_STEP).is_some_and(|step| !step.is_empty()) {
        return None;
    }
    let mut names = cluster.metadata.annotations.iter().flatten().map(|(name, _)| name.as_str());
    names.find(|name| name.starts_with(BEFORE_UPGRADE_HOOK_PREFIX))
}

fn concurrency(cluster: &Cluster) -> Result<usize, Wait> {
    let number = cluster.annotation(UPGRADE_CONCURRENCY).map_or(Some(1), |text| text.parse().ok());
    let invalid = || failed(format!("The annotation {UPGRADE_CONCURRENCY} must be a number from 1 up"));
    number.filter(|number| *number > 0).ok_or_else(invalid)
}

/// Managed control planes often leave out the patch number.
fn parse(version: &str, of: &str) -> Result<KubernetesVersion, Wait> {
    let parsed =
        KubernetesVersion::parse(version).or_else(|_| KubernetesVersion::parse(&format!("{version}.0")));
    parsed.map_err(|_| failed(format!("{of} has no valid version")))
}
