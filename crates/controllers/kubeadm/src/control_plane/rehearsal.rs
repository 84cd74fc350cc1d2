//! A control plane's planner, played over its Machines until it rests.
//!
//! Neither the workload cluster nor any Secret is read. Pods and etcd members are taken to be as the
//! Machines' conditions last said, and the key pairs to be in order.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, PodCondition, PodStatus, Secret};
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::replicas;
use keelwright_contract::age;
use keelwright_engine::rehearsal::{self, Effect, Forecast};
use keelwright_engine::{Context, Error, Unreachable, Verb, View, Write};
use keelwright_etcd::Member;
use keelwright_object::ApiObject;

use super::checkup::Checkup;
use super::intent::Drift;
use super::membership::Membership;
use super::observed::{Observed, Parts, Replica, WorkloadState};
use super::{desired_replicas, has_stacked_etcd, health, labels_and_taints, plan, settings, skew};
use crate::key_pairs::KeyPairs;

/// Each Machine takes a few passes, and each pass looks at every Machine.
const MOST_REPLICAS: usize = 99;

/// What a KubeadmControlPlane will do.
pub async fn rehearse_control_plane(
    control_plane: &KubeadmControlPlane,
    context: &Context,
    view: &View,
) -> Result<Forecast, Error> {
    let mut observed = Observed::read_machines(control_plane, Checkup::default(), context, view).await?;
    if observed.foreign().next().is_some() {
        return Err(Error::other("it has Machines to adopt first"));
    }
    if desired_replicas(control_plane) > MOST_REPLICAS {
        return Err(Error::other(format!("it has more than {MOST_REPLICAS} replicas")));
    }
    observed.key_pairs = KeyPairs::stand_ins().map_err(Error::other)?;
    observed.kubeconfig.kubeconfig = Some(Secret::default());
    // Unfinished Machines are made afresh.
    observed.unfinished.iter_mut().for_each(|(_, parts)| *parts = Parts::default());
    let before = observed.replicas.clone();
    observed.replicas.retain(|replica| !replica.machine.is_deleting());

    let mut play = Play {
        control_plane: control_plane.clone(),
        observed,
        parts: BTreeMap::new(),
        forecast: Forecast::default(),
        context,
    };
    play.until_at_rest()?;

    let (mut forecast, after) = (play.forecast, &play.observed.replicas);
    forecast.compare([control_plane], [&play.control_plane]);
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

struct Play<'a> {
    control_plane: KubeadmControlPlane,
    observed: Observed,
    /// Those whose Machine is about to be made.
    parts: BTreeMap<String, Parts>,
    forecast: Forecast,
    context: &'a Context,
}

impl Play<'_> {
    fn until_at_rest(&mut self) -> Result<(), Error> {
        for _ in 0..16 + 4 * (self.observed.replicas.len() + desired_replicas(&self.control_plane)) {
            self.assume_workload();
            let plan = plan::plan(&self.control_plane, &self.observed, self.context);
            let Effect { object, writes, waits } = Effect::of(plan, &self.control_plane);
            let mut has_moved = false;
            for write in &writes {
                has_moved |= self.apply(write)?;
            }
            if let Some(mut next) = object {
                next.status.get_or_insert_default().observed_generation = next.metadata.generation;
                self.control_plane = next;
            }
            if !has_moved && !self.observed.replicas.iter_mut().any(|one| rehearsal::start(&mut one.machine))
            {
                self.forecast.waits = waits;
                return Ok(());
            }
        }
        Err(rehearsal::restless())
    }

    /// Carries out a write if it is to a Machine or one of its parts, and says whether it was.
    fn apply(&mut self, write: &Write) -> Result<bool, Error> {
        let (name, replicas) = (write.key.name.as_str(), &mut self.observed.replicas);
        let (is_machine, is_config) = (write.resource.is::<Machine>(), write.resource.is::<KubeadmConfig>());
        match &write.verb {
            Verb::Create(json) if is_machine => {
                // Of two Machines that are otherwise alike, the older goes first.
                let delay = SignedDuration::from_secs(self.forecast.arrivals.len().try_into().unwrap_or(0));
                let mut machine: Machine =
                    rehearsal::created(json, self.context.now.saturating_add(delay).map_err(Error::other)?)?;
                machine.remove_annotation(age::CREATED);
                rehearsal::start(&mut machine);
                replicas.push(Replica {
                    machine,
                    parts: self.parts.remove(name).unwrap_or_default(),
                    node: None,
                });
                self.forecast.arrivals.push(name.to_owned());
            }
            Verb::Create(json) if is_config => {
                self.parts.entry(name.to_owned()).or_default().config =
                    Some(rehearsal::created(json, self.context.now)?);
            }
            Verb::Create(_) => {
                self.parts.entry(name.to_owned()).or_default().infrastructure = write.created()
            }
            Verb::Patch(_, patch) => {
                for Replica { machine, parts: Parts { config, infrastructure }, .. } in replicas {
                    if is_machine && machine.name() == name {
                        return rehearsal::patch(machine, patch).map(|()| true);
                    }
                    if let Some(config) = config.as_mut().filter(|config| is_config && config.name() == name)
                    {
                        return rehearsal::patch(config, patch).map(|()| true);
                    }
                    if let Some(part) = infrastructure
                        .as_mut()
                        .filter(|part| part.resource == write.resource && part.name() == name)
                    {
                        return rehearsal::patch_untyped(part, patch).map(|()| true);
                    }
                }
                return Ok(false);
            }
            Verb::Delete if is_machine => return Ok(self.depart(name)),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The planner deletes a Machine only if its etcd member can leave too, so it is gone at once.
    fn depart(&mut self, name: &str) -> bool {
        let Self { control_plane, observed, .. } = self;
        let Some(index) = observed.replicas.iter().position(|replica| replica.machine.name() == name) else {
            return false;
        };
        let leaving = &observed.replicas[index];
        let fields = match Drift::of(control_plane, leaving, observed.founder(), self.context.now) {
            Drift::Known(fields) if skew::too_far(&leaving.machine, control_plane).is_none() => fields,
            _ => Vec::new(),
        };
        self.forecast.depart(&observed.replicas.remove(index).machine, fields);
        true
    }

    fn assume_workload(&mut self) {
        if let Some(unreachable) =
            self.context.cluster.as_ref().and_then(|cluster| outage(cluster, self.context.now))
        {
            self.observed.workload = Err(unreachable);
            return;
        }
        let (mut state, mut etcd) = (WorkloadState::default(), Membership::default());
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
    let probe = cluster.status.as_ref()?.conditions.get("RemoteConnectionProbe")?;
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
