//! When all Nodes stop reporting together, the network is a likelier cause than the hosts.
//!
//! Only one of their Machines is then replaced. If its replacement joins, the network works and the rest follow.

use jiff::{SignedDuration, Timestamp};
use keelwright_api::annotations::REMEDIATE_MACHINE;
use keelwright_api::cluster::MachineHealthCheck;
use keelwright_engine::state::Field;
use keelwright_engine::{Plan, Wait};
use keelwright_object::ApiObject;

use super::verdict::Target;
use crate::nodes::{is_silent, node_condition};
use crate::reasons;
use crate::timing::has_elapsed;

/// The one Machine that may be replaced, or has been.
pub(super) const FIRST_SILENT_MACHINE: Field<String> = Field::text("first-silent-machine");
/// After a partition the kubelets come back one by one.
const RECOVERY: SignedDuration = SignedDuration::from_mins(1);

pub(super) struct Partition {
    first: String,
}

impl Partition {
    /// `failed` are the targets that have failed the check.
    pub(super) fn suspect(
        plan: &mut Plan<MachineHealthCheck>,
        targets: &[Target],
        failed: &[&Target],
        now: Timestamp,
    ) -> Option<Self> {
        let silent = targets.iter().filter(|target| has_silent_node(target)).count();
        let enough = if plan.state(&FIRST_SILENT_MACHINE).is_some() { 1 } else { 2 };
        if silent < enough || targets.iter().any(|target| reports_steadily(plan, target, now)) {
            plan.clear_state(&FIRST_SILENT_MACHINE);
            return None;
        }
        let first = match plan.state(&FIRST_SILENT_MACHINE) {
            Some(name) => name,
            None => failed.iter().find(|target| has_silent_node(target))?.machine.name().to_owned(),
        };
        plan.set_state(&FIRST_SILENT_MACHINE, &first);
        Some(Self { first })
    }

    /// Why this failed target is not remediated yet.
    pub(super) fn objection(&self, target: &Target) -> Option<Wait> {
        let is_asked_for = target.machine.annotation(REMEDIATE_MACHINE).is_some();
        (has_silent_node(target) && target.machine.name() != self.first && !is_asked_for).then(|| Wait {
            reason: reasons::ALL_NODES_SILENT,
            message: format!(
                "The Nodes stopped reporting together, which points to the network. No Machine but {} is \
                 remediated until some Node has been Ready for a minute. To replace another now, annotate it \
                 with {REMEDIATE_MACHINE}",
                self.first
            ),
        })
    }
}

fn has_silent_node(target: &Target) -> bool {
    target.node.as_ref().is_some_and(is_silent)
}

/// A kubelet that says that it is not ready has reached the API server too.
fn reports_steadily(plan: &mut Plan<MachineHealthCheck>, target: &Target, now: Timestamp) -> bool {
    let ready = target.node.as_ref().and_then(|node| node_condition(node, "Ready"));
    ready.is_some_and(|ready| {
        let since = ready.last_transition_time.as_ref();
        ready.status != "Unknown" && since.is_none_or(|since| has_elapsed(plan, since.0, RECOVERY, now))
    })
}
