//! Deleting a MachinePool: the provider's pool, any Machines that it left, the bootstrap config, the Nodes.

use jiff::{SignedDuration, Timestamp};
use keelwright_api::meta::Condition;
use keelwright_api::replicas::listed;
use keelwright_engine::{ApiObject, Context, Wait, Write};

use super::{Observed, PoolPlan, nodes};
use crate::latecomers;
use crate::machine_set::members;
use crate::waiting::{because, conclude_deletion, has_elapsed, whole_seconds};

/// The note of when the deletion of the Nodes began.
const NODES_SINCE: &str = "nodeDeletion";

/// For a pool that is not being deleted. A restore may bring one back with the notes of a deletion.
pub(super) fn reset(plan: &mut PoolPlan) {
    plan.remove_note(NODES_SINCE);
    plan.remove_note(latecomers::AWAITED);
}

/// Returns the `Deleting` condition.
pub(super) fn plan(plan: &mut PoolPlan, observed: &Observed, context: &Context) -> Condition {
    let outcome = advance(plan, observed, context);
    conclude_deletion(plan, outcome)
}

fn advance(plan: &mut PoolPlan, observed: &Observed, context: &Context) -> Result<(), Wait> {
    let Observed { infrastructure, bootstrap, machines, unowned_data, .. } = observed;
    latecomers::await_all(plan, infrastructure, bootstrap.as_ref(), unowned_data.as_ref(), context)
        .map_err(because("WaitingForRestore"))?;
    // First, because the provider would replace any host that went before it.
    infrastructure.delete(plan).map_err(because("WaitingForInfrastructureDeletion"))?;
    if let Some(left) = members::named(machines) {
        machines.iter().for_each(|machine| plan.delete(machine));
        return Err(Wait { reason: "MachinesDeleting", message: format!("{left} must be deleted first") });
    }
    if let Some(config) = bootstrap {
        config.delete(plan).map_err(because("WaitingForBootstrapDeletion"))?;
    }
    delete_nodes(plan, observed, context.now).map_err(because("DeletingNodes"))
}

/// Only marked Nodes go: a copied manifest lists the provider IDs of the original's.
fn delete_nodes(plan: &mut PoolPlan, observed: &Observed, now: Timestamp) -> Result<(), String> {
    let pool = &plan.object.clone();
    let mut left = Vec::from_iter(observed.nodes.iter().flatten());
    left.retain(|node| nodes::is_marked(node, pool) && !node.is_deleting());
    let blocker = match &observed.nodes {
        Err(cause) if !pool.spec.provider_id_list.is_empty() => {
            format!("The Nodes are out of reach, because {cause}")
        }
        _ if left.is_empty() => return Ok(()),
        _ => format!(
            "The deletion of {} has not finished",
            listed("Node", left.iter().map(|node| node.name()))
        ),
    };
    let since = plan.note(NODES_SINCE).and_then(|text| text.parse().ok()).unwrap_or(whole_seconds(now));
    plan.set_note(NODES_SINCE, since.to_string());
    let limit = pool.spec.template.spec.deletion.with_defaults().node_deletion_timeout_seconds;
    let limit = limit.filter(|seconds| *seconds > 0).map(|seconds| SignedDuration::from_secs(seconds.into()));
    if limit.is_some_and(|limit| has_elapsed(plan, since, limit, now)) {
        return Ok(());
    }
    left.into_iter().for_each(|node| plan.in_workload(Write::delete(node)));
    Err(blocker)
}
