//! Deleting a Machine: hooks, drain, volumes, more hooks, the host, the bootstrap config, the Node.

mod inputs;
pub(super) mod stage;
#[cfg(test)]
mod tests;
mod volumes;
#[cfg(test)]
mod wake_tests;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Node;
use keelwright_api::annotations::{
    DELETION_PROTECTION, EXCLUDE_NODE_DRAINING, EXCLUDE_WAIT_FOR_NODE_VOLUME_DETACH, KCP_CLEANUP_HOOK,
    MACHINE, PRE_DRAIN_HOOK_PREFIX, PRE_TERMINATE_HOOK_PREFIX,
};
use keelwright_api::cluster::Machine;
use keelwright_api::condition_types::DELETING;
use keelwright_api::meta::Condition;
use keelwright_api::replicas::listed;
use keelwright_contract::membership::is_control_plane;
use keelwright_engine::restore::was_restored;
use keelwright_engine::{Context, Reason, Unreachable, Wait, Write};
use keelwright_object::ApiObject;

pub(super) use self::inputs::DeletionInputs;
use self::stage::DeletionStage;
use super::drain::{self, NodeContents, Rules};
use super::node::{self, NodeLookup};
use super::{MachinePlan, Observed};
use crate::members::awaits_restored_host;
use crate::nodes::{BestEffortWrite, is_silent};
use crate::timing::has_elapsed;
use crate::waiting::conclude_deletion;
use crate::{leftover_nodes, reasons, restore};

/// Whether the whole cluster goes, which leaves its pods nowhere to move to.
pub(crate) fn cluster_is_deleting(context: &Context) -> bool {
    context
        .cluster
        .as_ref()
        .is_none_or(|cluster| cluster.is_deleting() && cluster.annotation(DELETION_PROTECTION).is_none())
}

/// For a Machine that is not being deleted. A restore may bring one back with the persisted state of a deletion.
pub(super) fn reset(plan: &mut MachinePlan) {
    DeletionStage::forget_all(plan);
    restore::reset(plan);
    plan.object.status.get_or_insert_default().conditions.set(Condition::new(DELETING, false, "NotDeleting"));
}

pub(super) fn plan(
    plan: &mut MachinePlan,
    observed: &Observed,
    node_lookup: &NodeLookup<'_>,
    context: &Context,
) {
    if !cluster_is_deleting(context) {
        node::report(plan, node_lookup, context.now);
    }
    let machine = plan.object.clone();
    let outcome = Deletion { machine: &machine, observed, node_lookup, context }.advance(plan);
    DeletionStage::report_all(plan);
    let condition = conclude_deletion(plan, outcome);
    plan.object.status.get_or_insert_default().conditions.set(condition);
}

struct Deletion<'a> {
    machine: &'a Machine,
    observed: &'a Observed,
    node_lookup: &'a NodeLookup<'a>,
    context: &'a Context,
}

impl Deletion<'_> {
    fn advance(&self, plan: &mut MachinePlan) -> Result<(), Wait> {
        let Observed { infrastructure, bootstrap, unowned_data, .. } = self.observed;
        restore::await_all(plan, infrastructure, bootstrap.as_ref(), unowned_data.as_ref(), self.context)?;
        let runs_without_object = self.may_run_without_object(plan);
        if runs_without_object {
            restore::await_running_hosts(plan, infrastructure)?;
        }
        let manages_node = self.has_node() && !self.control_plane_is_deleting();
        if manages_node && !DeletionStage::PreDrainHooks.is_finished(plan) {
            self.hooks(
                plan,
                DeletionStage::PreDrainHooks,
                PRE_DRAIN_HOOK_PREFIX,
                reasons::WAITING_FOR_PRE_DRAIN_HOOK,
            )?;
        }
        // Pods cannot end in good order on a host that is already being taken away.
        let host_stays =
            runs_without_object || infrastructure.object().is_some_and(|host| !host.is_deleting());
        if manages_node && host_stays {
            self.drain(plan)?;
            self.detach_volumes(plan)?;
            // With or without hooks, this records that the stages above are over.
            DeletionStage::PreTerminateHooks.begin(plan, self.context.now);
        }
        self.hooks(
            plan,
            DeletionStage::PreTerminateHooks,
            PRE_TERMINATE_HOOK_PREFIX,
            reasons::WAITING_FOR_PRE_TERMINATE_HOOK,
        )?;
        infrastructure.delete(plan, reasons::WAITING_FOR_INFRASTRUCTURE_DELETION)?;
        if let Some(config) = bootstrap {
            config.delete(plan, reasons::WAITING_FOR_BOOTSTRAP_DELETION)?;
        }
        // Last, because a kubelet that still runs would register its Node again.
        if manages_node { self.delete_node(plan) } else { Ok(()) }
    }

    /// Whether the provider's object is missing without having been deleted, and the Node does not show that the
    /// host is down.
    fn may_run_without_object(&self, plan: &MachinePlan) -> bool {
        let is_down =
            matches!(self.node_lookup, NodeLookup::Absent) || self.node_lookup.node().is_some_and(is_silent);
        awaits_restored_host(&plan.object) && !is_down && !DeletionStage::VolumeDetach.is_finished(plan)
    }

    /// Whether the host has, had or may have a Node. In doubt, as after a lost status, it may.
    fn has_node(&self) -> bool {
        let may_have_one = match self.node_lookup {
            NodeLookup::Absent => false,
            // Outside a restore, only a cluster that has never come up has no kubeconfig.
            NodeLookup::Unreachable(Unreachable::NoKubeconfig) => was_restored(self.machine),
            _ => true,
        };
        may_have_one || node::name(self.machine).is_some()
    }

    /// Whether the API server that a drain needs is gone for good, or goes with this Machine.
    fn control_plane_is_deleting(&self) -> bool {
        let DeletionInputs { control_plane, has_control_plane_machine, .. } = &self.observed.deletion_inputs;
        let object = control_plane.as_ref().and_then(|part| part.object());
        if cluster_is_deleting(self.context) || object.is_some_and(ApiObject::is_deleting) {
            return true;
        }
        let is_hosted =
            object.and_then(|object| object.field("/status/externalManagedControlPlane")) == Some(true);
        // A worker whose Node can be read has an API server, even if the control plane Machines are not
        // restored yet.
        let needs_proof =
            is_control_plane(self.machine) || matches!(self.node_lookup, NodeLookup::Unreachable(_));
        needs_proof && !is_hosted && !has_control_plane_machine
    }

    fn hooks(
        &self,
        plan: &mut MachinePlan,
        stage: DeletionStage,
        prefix: &str,
        reason: Reason,
    ) -> Result<(), Wait> {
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
        Err(Wait::new(reason, format!("It is held by the {}", listed("hook annotation", hooks))))
    }

    fn drain(&self, plan: &mut MachinePlan) -> Result<(), Wait> {
        let limit = self.machine.spec.deletion.node_drain_timeout_seconds;
        if self.machine.annotation(EXCLUDE_NODE_DRAINING).is_some() {
            return Ok(());
        }
        if !self.enter(plan, DeletionStage::Drain, limit) {
            return Ok(());
        }
        let Some(node) = self.node(reasons::DRAINING_NODE).map_err(with_skip_hint(EXCLUDE_NODE_DRAINING))?
        else {
            return Ok(());
        };
        let cordon = Write::update(node, |node| node.spec.get_or_insert_default().unschedulable = Some(true));
        let was_open = cordon.is_some();
        plan.in_workload(cordon);
        let contents =
            self.contents(reasons::DRAINING_NODE).map_err(with_skip_hint(EXCLUDE_NODE_DRAINING))?;
        let rules = Rules::new(self.machine, self.context.cluster.as_ref(), contents);
        match drain::evict(plan, contents, &rules, is_silent(node)) {
            Err(Wait { message: blocker, .. }) if is_silent(node) => {
                return Err(Wait::new(
                    reasons::DRAINING_NODE,
                    format!(
                        "{blocker}. Node {} has stopped reporting. If its host is lost, limit the drain with \
                     spec.deletion.nodeDrainTimeoutSeconds",
                        node.name()
                    ),
                ));
            }
            outcome => outcome?,
        }
        // A pod may have landed since the list was read.
        if was_open {
            Err(Wait::new(reasons::DRAINING_NODE, format!("Node {} is being cordoned", node.name())))
        } else {
            Ok(())
        }
    }

    fn detach_volumes(&self, plan: &mut MachinePlan) -> Result<(), Wait> {
        let limit = self.machine.spec.deletion.node_volume_detach_timeout_seconds;
        if self.machine.annotation(EXCLUDE_WAIT_FOR_NODE_VOLUME_DETACH).is_some() {
            return Ok(());
        }
        if !self.enter(plan, DeletionStage::VolumeDetach, limit) {
            return Ok(());
        }
        let with_skip_hint = with_skip_hint(EXCLUDE_WAIT_FOR_NODE_VOLUME_DETACH);
        // Only a running kubelet unmounts, and a mounted volume is not detached.
        let Some(node) = self
            .node(reasons::WAITING_FOR_VOLUME_DETACH)
            .map_err(&with_skip_hint)?
            .filter(|node| !is_silent(node))
        else {
            return Ok(());
        };
        volumes::await_detachment(
            node,
            self.contents(reasons::WAITING_FOR_VOLUME_DETACH).map_err(with_skip_hint)?,
        )
    }

    fn delete_node(&self, plan: &mut MachinePlan) -> Result<(), Wait> {
        // A host that has been released can serve another Machine by now, under the same provider ID.
        let is_left = |node: &&Node| {
            !node.is_deleting() && node.annotation(MACHINE).is_none_or(|name| name == self.machine.name())
        };
        let Some(node) = self.node(reasons::DELETING_NODE).map(|node| node.filter(is_left)).transpose()
        else {
            return Ok(());
        };
        let limit = self.machine.spec.deletion.with_defaults().node_deletion_timeout_seconds;
        if !self.enter(plan, DeletionStage::NodeDeletion, limit) {
            match node {
                // The time may have run out while no controller ran, before any try.
                Ok(node) => {
                    if let Some(write) = Write::delete(node) {
                        plan.act(BestEffortWrite(write));
                    }
                }
                Err(_) => leftover_nodes::hand_over(plan, self.context, reasons::DELETING_NODE)?,
            }
            return Ok(());
        }
        let node = node?;
        plan.in_workload(Write::delete(node));
        Err(Wait::new(reasons::DELETING_NODE, format!("Node {} is being deleted", node.name())))
    }

    /// Begins the stage, and returns false if it is finished or out of time. A limit of zero is no limit.
    fn enter(&self, plan: &mut MachinePlan, stage: DeletionStage, limit_in_seconds: Option<i32>) -> bool {
        if stage.is_finished(plan) {
            return false;
        }
        let began = stage.begin(plan, self.context.now);
        let limit = limit_in_seconds
            .filter(|seconds| *seconds > 0)
            .map(|seconds| SignedDuration::from_secs(seconds.into()));
        !limit.is_some_and(|limit| has_elapsed(plan, began, limit, self.context.now))
    }

    fn node(&self, reason: Reason) -> Result<Option<&Node>, Wait> {
        match self.node_lookup {
            NodeLookup::Found(node) => Ok(Some(node)),
            NodeLookup::Absent => Ok(None),
            NodeLookup::Ambiguous(message) => Err(Wait::new(reason, message.clone())),
            NodeLookup::Unreachable(cause) => {
                Err(Wait::new(reason, format!("The Node is out of reach, because {cause}")))
            }
        }
    }

    fn contents(&self, reason: Reason) -> Result<&NodeContents, Wait> {
        let DeletionInputs { contents, read_failure, .. } = &self.observed.deletion_inputs;
        read_failure.as_ref().map_or(Ok(contents), |cause| {
            Err(Wait::new(reason, format!("The Node cannot be inspected: {cause}")))
        })
    }
}

fn with_skip_hint(annotation: &'static str) -> impl Fn(Wait) -> Wait {
    move |Wait { reason, message }| {
        Wait::new(reason, format!("{message}. To skip this step, annotate the Machine with {annotation}"))
    }
}
