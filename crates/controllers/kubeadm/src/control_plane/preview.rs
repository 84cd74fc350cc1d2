//! A control plane's planner, run in memory until it converges.
//!
//! Neither the workload cluster nor any Secret is read. Pods and etcd members are taken to be as the
//! Machines' conditions last said, and the key pairs to be in order.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, PodCondition, PodStatus, Secret};
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::condition_types::REMOTE_CONNECTION_PROBE;
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::replicas;
use keelwright_contract::{age, in_place};
use keelwright_engine::preview::{self, Applied, Forecast, PlanOutcome};
use keelwright_engine::{Context, Error, Unreachable, View, Write};
use keelwright_etcd::Member;
use keelwright_object::ApiObject;

use super::drift::Drift;
use super::membership::Membership;
use super::observed::{Observed, Parts, Replica, WorkloadState};
use super::{
    ControlPlaneController, adoption, desired_replicas, has_stacked_etcd, health, labels_and_taints, plan,
    settings, versions,
};
use crate::key_pairs::KeyPairs;

/// Each Machine takes a few reconciles, and each reconcile looks at every Machine.
const MOST_REPLICAS: usize = 99;

/// What a KubeadmControlPlane will do.
pub async fn preview_control_plane(
    control_plane: &KubeadmControlPlane,
    context: &Context,
    view: &View,
) -> Result<Forecast, Error> {
    let mut observed = Observed::read_machines(control_plane, context, view).await?;
    if observed.foreign().next().is_some() {
        return Err(Error::other("it has Machines to adopt first"));
    }
    if desired_replicas(control_plane) > MOST_REPLICAS {
        return Err(Error::other(format!("it has more than {MOST_REPLICAS} replicas")));
    }
    observed.key_pairs = KeyPairs::placeholders().map_err(Error::other)?;
    observed.kubeconfig.kubeconfig = Some(Secret::default());
    // Unfinished Machines are made afresh.
    for machine in &mut observed.unfinished {
        machine.parts.clear();
    }
    let before = observed.replicas.clone();
    observed.replicas.retain(|replica| !replica.machine.is_deleting());

    let mut simulation = Simulation {
        control_plane: control_plane.clone(),
        observed,
        parts: BTreeMap::new(),
        forecast: Forecast::default(),
        context,
    };
    simulation.until_at_rest()?;

    let mut forecast = simulation.forecast;
    let after = &simulation.observed.replicas;
    forecast.compare([control_plane], [&simulation.control_plane]);
    let [before, after] = [&before, after].map(|replicas| replicas.iter());
    forecast.compare(before.clone().map(|old| &old.machine), after.clone().map(|new| &new.machine));
    forecast.compare(
        before.clone().flat_map(|old| &old.parts.config),
        after.clone().flat_map(|new| &new.parts.config),
    );
    forecast.compare(
        before.flat_map(|old| &old.parts.infrastructure),
        after.flat_map(|new| &new.parts.infrastructure),
    );
    Ok(forecast)
}

struct Simulation<'a> {
    control_plane: KubeadmControlPlane,
    observed: Observed,
    /// Those whose Machine is about to be made.
    parts: BTreeMap<String, Parts>,
    forecast: Forecast,
    context: &'a Context,
}

impl Simulation<'_> {
    fn until_at_rest(&mut self) -> Result<(), Error> {
        for _ in 0..16 + 4 * (self.observed.replicas.len() + desired_replicas(&self.control_plane)) {
            self.assume_workload();
            let plan = plan::plan(&self.control_plane, &self.observed, self.context);
            let PlanOutcome { object, writes, waits } =
                PlanOutcome::of::<ControlPlaneController>(plan, &self.control_plane)?;
            let updating = self.updating();
            let mut has_moved = false;
            for write in &writes {
                has_moved |= self.apply(write)?;
            }
            if let Some((index, fields)) = updating
                && let Some(replica) = self.observed.replicas.get_mut(index)
            {
                self.forecast.follow_update(&mut replica.machine, fields);
            }
            if let Some(next) = object {
                self.control_plane = next;
            }
            if !has_moved && !self.observed.replicas.iter_mut().any(|one| preview::start(&mut one.machine)) {
                self.forecast.waits = waits;
                return Ok(());
            }
        }
        Err(preview::does_not_converge())
    }

    /// The position of the Machine whose update is about to begin, and the fields that it is for.
    fn updating(&self) -> Option<(usize, Vec<String>)> {
        let Self { control_plane, observed, context, .. } = self;
        let is_next =
            |one: &Replica| in_place::is_updating(&one.machine) && !in_place::is_prepared(&one.machine);
        let index = observed.replicas.iter().position(is_next)?;
        match Drift::of(
            control_plane,
            &observed.replicas[index],
            adoption::init_config(observed),
            context.now,
        ) {
            Drift::Known(fields) => Some((index, fields)),
            Drift::Unknown(_) => None,
        }
    }

    /// Carries out a write if it is to a Machine or one of its parts, and says whether it was.
    fn apply(&mut self, write: &Write) -> Result<bool, Error> {
        if write.resource.is::<Machine>() {
            return self.apply_to_machine(write);
        }
        let name = &write.key.name;
        let parts = self.observed.replicas.iter_mut().map(|replica| &mut replica.parts);
        if write.resource.is::<KubeadmConfig>() {
            let target = parts.filter_map(|parts| parts.config.as_mut()).find(|config| config.name() == name);
            match preview::apply(write, target, self.context.now)? {
                Applied::Created(config) => self.parts.entry(name.clone()).or_default().config = Some(config),
                Applied::Patched => {}
                Applied::Deleted | Applied::Nothing => return Ok(false),
            }
        } else {
            let target = parts
                .filter_map(|parts| parts.infrastructure.as_mut())
                .find(|part| part.resource == write.resource && part.name() == name);
            match preview::apply_untyped(write, target, self.context.now)? {
                Applied::Created(part) => {
                    self.parts.entry(name.clone()).or_default().infrastructure = Some(part)
                }
                Applied::Patched => {}
                Applied::Deleted | Applied::Nothing => return Ok(false),
            }
        }
        Ok(true)
    }

    fn apply_to_machine(&mut self, write: &Write) -> Result<bool, Error> {
        let name = &write.key.name;
        // Each new Machine is a second younger than the last, because age decides which of two equals goes first.
        let delay = SignedDuration::from_secs(self.forecast.created_machines.len().try_into().unwrap_or(0));
        let now = self.context.now.saturating_add(delay).map_err(Error::other)?;
        let target = self
            .observed
            .replicas
            .iter_mut()
            .map(|replica| &mut replica.machine)
            .find(|machine| machine.name() == name);
        match preview::apply(write, target, now)? {
            Applied::Created(mut machine) => {
                machine.remove_annotation(age::CREATED);
                preview::start(&mut machine);
                let parts = self.parts.remove(name).unwrap_or_default();
                self.observed.replicas.push(Replica { machine, parts, node: None });
                self.forecast.created_machines.push(name.clone());
                Ok(true)
            }
            Applied::Patched => Ok(true),
            Applied::Deleted => Ok(self.delete_machine(name)),
            Applied::Nothing => Ok(false),
        }
    }

    /// The planner deletes a Machine only if its etcd member can leave too, so it is gone at once.
    fn delete_machine(&mut self, name: &str) -> bool {
        let Self { control_plane, observed, .. } = self;
        let Some(index) = observed.replicas.iter().position(|replica| replica.machine.name() == name) else {
            return false;
        };
        let leaving = &observed.replicas[index];
        let fields =
            match Drift::of(control_plane, leaving, adoption::init_config(observed), self.context.now) {
                Drift::Known(fields) if versions::too_far(&leaving.machine, control_plane).is_none() => {
                    fields
                }
                _ => Vec::new(),
            };
        self.forecast.delete_machine(&observed.replicas.remove(index).machine, fields);
        true
    }

    fn assume_workload(&mut self) {
        if let Some(unreachable) =
            self.context.cluster.as_ref().and_then(|cluster| outage(cluster, self.context.now))
        {
            self.observed.workload = Err(unreachable);
            return;
        }
        let mut state = WorkloadState::default();
        let mut etcd = Membership::default();
        for (id, replica) in (1..).zip(&mut self.observed.replicas) {
            let Some(node) = replica.node_name().map(str::to_owned) else { continue };
            for (type_, component) in health::checks(true) {
                let is_sound = !replicas::is_false(&replica.machine, type_);
                match component {
                    Some(component) => {
                        state.static_pods.push(pod(health::pod_name(component, &node), is_sound))
                    }
                    None => etcd.responsive.extend(is_sound.then_some(id)),
                }
            }
            etcd.members.push(Member { id, name: node.clone(), ..Member::default() });
            let mut node = labels_and_taints::marked_node(&node);
            node.spec.take_if(|_| replicas::is_false(&replica.machine, labels_and_taints::CONDITION));
            replica.node = Some(node);
        }
        if !etcd.members.is_empty() {
            let data = Some([(settings::KEY.to_owned(), "{}".to_owned())].into());
            state.kubeadm_config = Some(ConfigMap { data, ..ConfigMap::default() });
            state.etcd = has_stacked_etcd(&self.control_plane).then_some(Ok(etcd));
        }
        state.has_kubelet_access = true;
        self.observed.workload = Ok(state);
    }
}

/// A cluster that has run and no longer answers is taken to stay silent.
fn outage(cluster: &Cluster, since: Timestamp) -> Option<Unreachable> {
    let probe = cluster.status.as_ref()?.conditions.get(REMOTE_CONNECTION_PROBE)?;
    (probe.is_false() && crate::history::is_initialized(cluster))
        .then(|| Unreachable::NoAnswer { since, cause: probe.message.clone() })
}

fn pod(name: String, is_ready: bool) -> Pod {
    let status = if is_ready { "True" } else { "False" };
    let ready = PodCondition { type_: "Ready".into(), status: status.into(), ..PodCondition::default() };
    let mut pod = Pod::default();
    pod.metadata.name = Some(name);
    pod.status = Some(PodStatus { conditions: Some(vec![ready]), ..PodStatus::default() });
    pod
}
