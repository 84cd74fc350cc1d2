//! Deleting a Machine: hooks, drain, volumes, more hooks, the host, the bootstrap config, the Node.

mod drain;
mod rules;
mod stage;
mod surroundings;
#[cfg(test)]
mod tests;
mod volumes;
#[cfg(test)]
mod wake_tests;

use std::fmt;

use crate::reasons;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Node;
use keelwright_api::annotations::{
    DELETION_PROTECTION, EXCLUDE_NODE_DRAINING, EXCLUDE_WAIT_FOR_NODE_VOLUME_DETACH, KCP_CLEANUP_HOOK,
    MACHINE, PRE_DRAIN_HOOK_PREFIX, PRE_TERMINATE_HOOK_PREFIX,
};
use keelwright_api::cluster::Machine;
use keelwright_api::meta::Condition;
use keelwright_api::replicas::listed;
use keelwright_contract::membership::is_control_plane;
use keelwright_engine::restore;
use keelwright_engine::{Context, Effects, Unreachable, Wait, Write};
use keelwright_object::ApiObject;

use self::stage::Stage;
use self::surroundings::Contents;
pub(super) use self::surroundings::Surroundings;
use super::node::{self, Sighting};
use super::{MachinePlan, Observed};
use crate::machine_set::members::awaits_host;
use crate::waiting::{DELETING, because, conclude_deletion, has_elapsed};
use crate::{latecomers, leftover_nodes};

/// Whether the whole cluster goes, which leaves its pods nowhere to move to.
pub(crate) fn cluster_is_going(context: &Context) -> bool {
    context
        .cluster
        .as_ref()
        .is_none_or(|cluster| cluster.is_deleting() && cluster.annotation(DELETION_PROTECTION).is_none())
}

/// For a Machine that is not being deleted. A restore may bring one back with the notes of a deletion.
pub(super) fn reset(plan: &mut MachinePlan) {
    Stage::forget_all(plan);
    latecomers::reset(plan);
    plan.object.status.get_or_insert_default().conditions.set(Condition::new(DELETING, false, "NotDeleting"));
}

pub(super) fn plan(plan: &mut MachinePlan, observed: &Observed, sighting: &Sighting<'_>, context: &Context) {
    if !cluster_is_going(context) {
        node::report(plan, sighting, context.now);
    }
    let machine = plan.object.clone();
    let outcome = Deletion { machine: &machine, observed, sighting, context }.advance(plan);
    Stage::report_all(plan);
    let condition = conclude_deletion(plan, outcome);
    plan.object.status.get_or_insert_default().conditions.set(condition);
}

/// A write to the workload cluster whose failure holds nothing up.
#[derive(Debug, PartialEq)]
pub(crate) struct LastTry(pub(crate) Write);

impl LastTry {
    pub(crate) async fn run(self, effects: &Effects) {
        if let Err(error) = effects.write_in_workload(&self.0).await {
            tracing::warn!("giving up: {error}");
        }
    }
}

impl fmt::Display for LastTry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "try once more to {}", self.0)
    }
}

struct Deletion<'a> {
    machine: &'a Machine,
    observed: &'a Observed,
    sighting: &'a Sighting<'a>,
    context: &'a Context,
}

impl Deletion<'_> {
    fn advance(&self, plan: &mut MachinePlan) -> Result<(), Wait> {
        let Observed { infrastructure, bootstrap, unowned_data, .. } = self.observed;
        latecomers::await_all(plan, infrastructure, bootstrap.as_ref(), unowned_data.as_ref(), self.context)
            .map_err(because(reasons::WAITING_FOR_RESTORE))?;
        let runs_without_object = self.may_run_without_object(plan);
        if runs_without_object {
            latecomers::await_running_hosts(plan, infrastructure)
                .map_err(because(reasons::WAITING_FOR_RESTORE))?;
        }
        let tends_node = self.has_node() && !self.control_plane_is_going();
        if tends_node && !Stage::PreDrainHooks.is_finished(plan) {
            self.hooks(plan, Stage::PreDrainHooks, PRE_DRAIN_HOOK_PREFIX)
                .map_err(because(reasons::WAITING_FOR_PRE_DRAIN_HOOK))?;
        }
        // Pods cannot end in good order on a host that is already being taken away.
        let host_stays =
            runs_without_object || infrastructure.object().is_some_and(|host| !host.is_deleting());
        if tends_node && host_stays {
            self.drain(plan).map_err(because(reasons::DRAINING_NODE))?;
            self.detach_volumes(plan).map_err(because(reasons::WAITING_FOR_VOLUME_DETACH))?;
            // With or without hooks, this records that the stages above are over.
            Stage::PreTerminateHooks.begin(plan, self.context.now);
        }
        self.hooks(plan, Stage::PreTerminateHooks, PRE_TERMINATE_HOOK_PREFIX)
            .map_err(because(reasons::WAITING_FOR_PRE_TERMINATE_HOOK))?;
        infrastructure.delete(plan).map_err(because(reasons::WAITING_FOR_INFRASTRUCTURE_DELETION))?;
        if let Some(config) = bootstrap {
            config.delete(plan).map_err(because(reasons::WAITING_FOR_BOOTSTRAP_DELETION))?;
        }
        // Last, because a kubelet that still runs would register its Node again.
        if tends_node { self.delete_node(plan).map_err(because(reasons::DELETING_NODE)) } else { Ok(()) }
    }

    /// Whether the provider's object is missing without having been deleted, and the Node does not show that the
    /// host is down.
    fn may_run_without_object(&self, plan: &MachinePlan) -> bool {
        let is_down =
            matches!(self.sighting, Sighting::Absent) || self.sighting.node().is_some_and(is_silent);
        awaits_host(&plan.object) && !is_down && !Stage::VolumeDetach.is_finished(plan)
    }

    /// Whether the host has, had or may have a Node. A lost status must not turn "may" into "has not".
    fn has_node(&self) -> bool {
        let may_have_one = match self.sighting {
            Sighting::Absent => false,
            // Outside a restore, only a cluster that has never come up has no kubeconfig.
            Sighting::Unreachable(Unreachable::NoKubeconfig) => restore::was_restored(self.machine),
            _ => true,
        };
        may_have_one || node::name(self.machine).is_some()
    }

    /// Whether the API server that a drain needs is gone for good, or goes with this Machine.
    fn control_plane_is_going(&self) -> bool {
        let Surroundings { control_plane, has_control_plane_machine, .. } = &self.observed.surroundings;
        let object = control_plane.as_ref().and_then(|part| part.object());
        if cluster_is_going(self.context) || object.is_some_and(ApiObject::is_deleting) {
            return true;
        }
        let is_hosted =
            object.and_then(|object| object.field("/status/externalManagedControlPlane")) == Some(true);
        // An API server that answers is proof enough for a worker: its Machines may not be restored yet.
        let needs_proof = is_control_plane(self.machine) || matches!(self.sighting, Sighting::Unreachable(_));
        needs_proof && !is_hosted && !has_control_plane_machine
    }

    fn hooks(&self, plan: &mut MachinePlan, stage: Stage, prefix: &str) -> Result<(), String> {
        let annotations = self.machine.metadata.annotations.iter().flatten();
        let mut hooks: Vec<&str> =
            annotations.map(|(key, _)| key.as_str()).filter(|key| key.starts_with(prefix)).collect();
        if hooks.is_empty() {
            return Ok(());
        }
        stage.begin(plan, self.context.now);
        // The control plane leaves etcd only after every other hook, so until then it is not the blocker.
        if hooks.len() > 1 {
            hooks.retain(|hook| *hook != KCP_CLEANUP_HOOK);
        }
        Err(format!("It is held by the {}", listed("hook annotation", hooks)))
    }

    fn drain(&self, plan: &mut MachinePlan) -> Result<(), String> {
        let limit = self.machine.spec.deletion.node_drain_timeout_seconds;
        if self.machine.annotation(EXCLUDE_NODE_DRAINING).is_some() {
            return Ok(());
        }
        if !self.enter(plan, Stage::Drain, limit) {
            return Ok(());
        }
        let Some(node) = self.node().map_err(way_out(EXCLUDE_NODE_DRAINING))? else { return Ok(()) };
        let cordon = Write::update(node, |node| node.spec.get_or_insert_default().unschedulable = Some(true));
        let was_open = cordon.is_some();
        plan.in_workload(cordon);
        let contents = self.contents().map_err(way_out(EXCLUDE_NODE_DRAINING))?;
        let rules = rules::Rules::new(self.machine, self.context.cluster.as_ref(), contents);
        match drain::evict(plan, contents, &rules, is_silent(node)) {
            Err(blocker) if is_silent(node) => {
                return Err(format!(
                    "{blocker}. Node {} has stopped reporting. If its host is lost, limit the drain with \
                     spec.deletion.nodeDrainTimeoutSeconds",
                    node.name()
                ));
            }
            outcome => outcome?,
        }
        // A pod may have landed since the list was read.
        if was_open { Err(format!("Node {} is being cordoned", node.name())) } else { Ok(()) }
    }

    fn detach_volumes(&self, plan: &mut MachinePlan) -> Result<(), String> {
        let limit = self.machine.spec.deletion.node_volume_detach_timeout_seconds;
        if self.machine.annotation(EXCLUDE_WAIT_FOR_NODE_VOLUME_DETACH).is_some() {
            return Ok(());
        }
        if !self.enter(plan, Stage::VolumeDetach, limit) {
            return Ok(());
        }
        let way_out = way_out(EXCLUDE_WAIT_FOR_NODE_VOLUME_DETACH);
        // Only a running kubelet unmounts, and a mounted volume is not detached.
        let Some(node) = self.node().map_err(&way_out)?.filter(|node| !is_silent(node)) else {
            return Ok(());
        };
        volumes::await_detachment(node, self.contents().map_err(way_out)?)
    }

    fn delete_node(&self, plan: &mut MachinePlan) -> Result<(), String> {
        // A host that has been released can serve another Machine by now, under the same provider ID.
        let is_left = |node: &&Node| {
            !node.is_deleting() && node.annotation(MACHINE).is_none_or(|name| name == self.machine.name())
        };
        let Some(node) = self.node().map(|node| node.filter(is_left)).transpose() else {
            return Ok(());
        };
        let limit = self.machine.spec.deletion.with_defaults().node_deletion_timeout_seconds;
        if !self.enter(plan, Stage::NodeDeletion, limit) {
            match node {
                // The time may have run out while no controller ran, before any try.
                Ok(node) => Write::delete(node).into_iter().for_each(|write| plan.act(LastTry(write))),
                Err(_) => leftover_nodes::hand_over(plan, self.context)?,
            }
            return Ok(());
        }
        let node = node?;
        plan.in_workload(Write::delete(node));
        Err(format!("Node {} is being deleted", node.name()))
    }

    /// Begins the stage, and returns false if it is finished or out of time. A limit of zero is no limit.
    fn enter(&self, plan: &mut MachinePlan, stage: Stage, limit_in_seconds: Option<i32>) -> bool {
        if stage.is_finished(plan) {
            return false;
        }
        let began = stage.begin(plan, self.context.now);
        let limit = limit_in_seconds
            .filter(|seconds| *seconds > 0)
            .map(|seconds| SignedDuration::from_secs(seconds.into()));
        !limit.is_some_and(|limit| has_elapsed(plan, began, limit, self.context.now))
    }

    fn node(&self) -> Result<Option<&Node>, String> {
        match self.sighting {
            Sighting::Found(node) => Ok(Some(node)),
            Sighting::Absent => Ok(None),
            Sighting::Ambiguous(message) => Err(message.clone()),
            Sighting::Unreachable(cause) => Err(format!("The Node is out of reach, because {cause}")),
        }
    }

    fn contents(&self) -> Result<&Contents, String> {
        let Surroundings { contents, read_failure, .. } = &self.observed.surroundings;
        read_failure
            .as_ref()
            .map_or(Ok(contents), |cause| Err(format!("The Node cannot be inspected: {cause}")))
    }
}

fn way_out(annotation: &'static str) -> impl Fn(String) -> String {
    move |blocker| format!("{blocker}. To skip this step, annotate the Machine with {annotation}")
}

/// Whether the Node's kubelet has stopped reporting.
pub(crate) fn is_silent(node: &Node) -> bool {
    node::condition(node, "Ready").is_some_and(|ready| ready.status == "Unknown")
}
