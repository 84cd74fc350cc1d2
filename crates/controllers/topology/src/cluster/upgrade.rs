//! Which Kubernetes version the control plane and each group of workers get now.
//!
//! The control plane goes first, one minor release at a time. Workers follow at the end, and on the way only
//! where a kubelet would fall too far behind. Whatever awaits its turn gets no other change either, so that an
//! edit of the version and of something else replaces its Machines once.

use std::collections::BTreeMap;

use crate::reasons;
use keelwright_api::annotations::{
    BEFORE_UPGRADE_HOOK_PREFIX, DEFER_UPGRADE, HOLD_UPGRADE_SEQUENCE, UPGRADE_CONCURRENCY, UPGRADE_STEP,
};
use keelwright_api::cluster::{Cluster, ClusterClassSpec, MachineDeployment, MachineSet, Topology};
use keelwright_api::labels;
use keelwright_api::meta::VersionCount;
use keelwright_api::replicas::listed;
use keelwright_api::version::KubernetesVersion;
use keelwright_contract::skew::KUBELET_LAG;
use keelwright_engine::Reason;
use keelwright_engine::{Wait, restore};
use keelwright_object::{ApiObject, Object};

use super::current::Members;
use super::{failed, title};

const UPGRADING: Reason = reasons::CLUSTER_UPGRADING;

#[derive(Debug, Default)]
pub(super) struct Upgrade {
    /// `None` while the control plane awaits its turn.
    pub(super) control_plane: Option<String>,
    /// By entry. One that is not here awaits its turn, or may not be created yet.
    pub(super) workers: BTreeMap<String, String>,
    /// The same for MachinePools.
    pub(super) pools: BTreeMap<String, String>,
    /// The versions that each side has yet to be given.
    pub(super) control_plane_route: Vec<KubernetesVersion>,
    pub(super) workers_route: Vec<KubernetesVersion>,
    /// While an upgrade is under way, the control plane's version after this pass.
    pub(super) step: Option<String>,
    pub(super) waits: Vec<Wait>,
}

/// Each sort of workers has a queue of its own, and the two advance side by side.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sort {
    Deployment,
    Pool,
}

/// An entry of the topology that has its MachineDeployment or MachinePool.
struct Workers<'a> {
    sort: Sort,
    entry: &'a str,
    name: &'a str,
    version: KubernetesVersion,
    is_deferred: bool,
    /// It has Machines of another version.
    is_upgrading: bool,
    /// Or may have: it is new here, and has not said yet.
    is_busy: bool,
}

impl Upgrade {
    pub(super) fn of(
        cluster: &Cluster,
        topology: &Topology,
        class: &ClusterClassSpec,
        control_plane: Option<&Object>,
        members: &Members,
    ) -> Result<Self, Wait> {
        let target = parse(&topology.version, "spec.topology")?;
        let mut workers = deployments(topology, members)?;
        workers.extend(pools(topology, members)?);
        let mut upgrade = Self::default();
        let Some(control_plane) = control_plane else {
            upgrade.control_plane = Some(topology.version.clone());
            upgrade.keep_or_create_workers(topology, &target, &workers, true);
            return Ok(upgrade);
        };
        let name = title(control_plane);
        let given = parse(&control_plane.field::<String>("/spec/version").unwrap_or_default(), &name)?;
        upgrade.control_plane_route = control_plane_route(&given, &target, &class.kubernetes_versions)
            .map_err(|why| failed(format!("{name} cannot go from {given} to {target}: {why}")))?;
        upgrade.workers_route = workers_route(&given, &upgrade.control_plane_route, &target, &workers);

        let oldest = oldest_running(control_plane);
        let is_upgrading = oldest.as_ref().is_some_and(|oldest| *oldest < given);
        let is_settled = oldest.is_some() && !is_upgrading;
        let is_workers_turn = is_settled && upgrade.workers_route.first() == Some(&given);
        let hook = hook(cluster);
        let may_step = is_settled && !is_workers_turn && !workers.iter().any(|workers| workers.is_busy);
        // Its Machines are being replaced anyway, and a correction must reach one that cannot start.
        upgrade.control_plane = is_upgrading.then(|| given.to_string());
        match upgrade.control_plane_route.first().cloned() {
            None => upgrade.control_plane = Some(topology.version.clone()),
            Some(next) if may_step && hook.is_none() => {
                upgrade.control_plane = Some(next.to_string());
                upgrade.wait(format!("{name} is being upgraded to {next}"));
            }
            Some(next) => upgrade.wait(match hook {
                Some(hook) => format!("The upgrade to {target} starts once the annotation {hook} is removed"),
                None if oldest.is_none() => format!("{name} goes to {next} once it is provisioned"),
                None if is_upgrading => format!("{name} is being upgraded to {given}"),
                None => format!("{name} goes to {next} once the workers are upgraded"),
            }),
        }
        let has_arrived = upgrade.control_plane_route.is_empty();
        if has_arrived && is_upgrading {
            upgrade.wait(format!("{name} is being upgraded to {given}"));
        }
        if (!has_arrived && hook.is_none()) || (has_arrived && !upgrade.workers_route.is_empty()) {
            upgrade.step = Some(upgrade.control_plane.clone().unwrap_or_else(|| given.to_string()));
        }
        upgrade.keep_or_create_workers(topology, &target, &workers, has_arrived && !is_upgrading);
        let (turn, concurrency) = (is_workers_turn.then_some(&given), concurrency(cluster)?);
        for sort in [Sort::Deployment, Sort::Pool] {
            upgrade.advance_workers(sort, &workers, &target, turn, concurrency);
        }
        // The first wait gives the condition its reason, and one that lasts on purpose must hide no other.
        upgrade.waits.sort_by_key(|wait| wait.reason != UPGRADING);
        Ok(upgrade)
    }

    fn due(&mut self, sort: Sort) -> &mut BTreeMap<String, String> {
        match sort {
            Sort::Deployment => &mut self.workers,
            Sort::Pool => &mut self.pools,
        }
    }

    fn keep_or_create_workers(
        &mut self,
        topology: &Topology,
        target: &KubernetesVersion,
        workers: &[Workers],
        may_create: bool,
    ) {
        let mut postponed = Vec::new();
        let deployments =
            topology.workers.machine_deployments.iter().map(|entry| (Sort::Deployment, &entry.name));
        let pools = topology.workers.machine_pools.iter().map(|entry| (Sort::Pool, &entry.name));
        for (sort, entry) in deployments.chain(pools) {
            let existing = workers.iter().find(|workers| workers.sort == sort && workers.entry == entry);
            if existing.map_or(may_create, |existing| existing.version == *target) {
                self.due(sort).insert(entry.clone(), topology.version.clone());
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
        sort: Sort,
        workers: &[Workers],
        target: &KubernetesVersion,
        turn: Option<&KubernetesVersion>,
        concurrency: usize,
    ) {
        let workers = Vec::from_iter(workers.iter().filter(|workers| workers.sort == sort));
        let (kind, deferral) = match sort {
            Sort::Deployment => ("MachineDeployment", reasons::MACHINE_DEPLOYMENTS_UPGRADE_DEFERRED),
            Sort::Pool => ("MachinePool", reasons::MACHINE_POOLS_UPGRADE_DEFERRED),
        };
        let mut busy = workers.iter().filter(|workers| workers.is_busy).count();
        let (mut upgrading, mut pending, mut deferred) = (Vec::new(), Vec::new(), Vec::new());
        for each in &workers {
            let next = turn.filter(|next| !each.is_deferred && next.may_follow(&each.version));
            // One that is busy holds its place already. It may be stuck, and the new version its cure.
            if let Some(next) = next.filter(|_| busy - usize::from(each.is_busy) < concurrency) {
                busy += usize::from(!each.is_busy);
                self.due(sort).insert(each.entry.to_owned(), next.to_string());
                upgrading.push(each.name);
            } else if each.is_upgrading {
                self.due(sort).entry(each.entry.to_owned()).or_insert_with(|| each.version.to_string());
                upgrading.push(each.name);
            } else if each.version != *target {
                if each.is_deferred { &mut deferred } else { &mut pending }.push(each.name);
            }
        }
        let named = |names: Vec<&str>| (!names.is_empty()).then(|| listed(kind, names));
        if let Some(names) = named(upgrading) {
            self.wait(format!("The upgrade of {names} is under way"));
        }
        let silent = workers.iter().filter(|each| each.is_busy && !each.is_upgrading).map(|each| each.name);
        if let Some(names) = named(silent.collect()).filter(|_| self.step.is_some()) {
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
        self.waits.push(Wait { reason: UPGRADING, message });
    }
}

fn deployments<'a>(topology: &'a Topology, members: &'a Members) -> Result<Vec<Workers<'a>>, Wait> {
    let mut all = Vec::new();
    let mut is_held = false;
    for entry in &topology.workers.machine_deployments {
        is_held |= entry.metadata.annotations.contains_key(HOLD_UPGRADE_SEQUENCE);
        let Some(deployment) = members.deployment(&entry.name) else { continue };
        let version = deployment.spec.template.spec.version.as_deref().unwrap_or_default();
        let is_own = |set: &&MachineSet| set.label(labels::TOPOLOGY_DEPLOYMENT_NAME) == Some(&entry.name);
        let is_upgrading = members.sets.iter().filter(is_own).any(|set| lags(set, deployment));
        let has_reported =
            deployment.status.as_ref().is_some_and(|status| status.observed_generation.is_some());
        all.push(Workers {
            sort: Sort::Deployment,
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

fn pools<'a>(topology: &'a Topology, members: &'a Members) -> Result<Vec<Workers<'a>>, Wait> {
    let mut all = Vec::new();
    let mut is_held = false;
    for entry in &topology.workers.machine_pools {
        is_held |= entry.metadata.annotations.contains_key(HOLD_UPGRADE_SEQUENCE);
        let Some(pool) = members.pool(&entry.name) else { continue };
        let version = pool.spec.template.spec.version.as_deref().unwrap_or_default();
        let has_reported = pool.status.as_ref().is_some_and(|status| {
            status.observed_generation.is_some()
                && (pool.spec.provider_id_list.is_empty() || !status.versions.is_empty())
        });
        all.push(Workers {
            sort: Sort::Pool,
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
fn lags(set: &MachineSet, deployment: &MachineDeployment) -> bool {
    let is_empty =
        set.spec.replicas == Some(0) && set.status.as_ref().is_some_and(|status| status.replicas == Some(0));
    !is_empty && set.spec.template.spec.version != deployment.spec.template.spec.version
}

/// Of each minor release on the way, the last version that the class lists; then the target.
fn control_plane_route(
    given: &KubernetesVersion,
    target: &KubernetesVersion,
    listed: &[String],
) -> Result<Vec<KubernetesVersion>, String> {
    if given == target {
        return Ok(Vec::new());
    }
    if !target.may_follow(given) {
        return Err("that is a downgrade".into());
    }
    let listed: Vec<KubernetesVersion> = listed.iter().filter_map(|version| version.parse().ok()).collect();
    let stops = (1..target.minor_skew(given)).map(|ahead| {
        let stop = listed.iter().rfind(|version| version.minor_skew(given) == ahead);
        stop.cloned().ok_or_else(|| "the class's kubernetesVersions lack a minor release between them".into())
    });
    stops.chain([Ok(target.clone())]).collect()
}

/// The control plane's stops at which the oldest workers are as far behind as they may be; then the target.
fn workers_route(
    given: &KubernetesVersion,
    control_plane_route: &[KubernetesVersion],
    target: &KubernetesVersion,
    workers: &[Workers],
) -> Vec<KubernetesVersion> {
    let behind = workers.iter().map(|workers| &workers.version).filter(|version| *version != target);
    let Some(mut oldest) = behind.min() else { return Vec::new() };
    let mut route = Vec::new();
    for stop in [given].into_iter().chain(control_plane_route) {
        if target.minor_skew(stop) > 0 && stop.minor_skew(oldest) >= KUBELET_LAG {
            route.push(stop.clone());
            oldest = stop;
        }
    }
    route.push(target.clone());
    route
}

/// `None` until the control plane has said what it runs, knowing all of its Machines.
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
    let mut names = cluster.metadata.annotations.iter().flatten().map(|(name, _)| name.as_str());
    let hook = names.find(|name| name.starts_with(BEFORE_UPGRADE_HOOK_PREFIX));
    hook.filter(|_| cluster.annotation(UPGRADE_STEP).is_none_or(str::is_empty))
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
