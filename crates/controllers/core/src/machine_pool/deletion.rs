//! Deleting a MachinePool: the provider's pool, any Machines that it left, the bootstrap config, the Nodes.

use crate::reasons;
use jiff::SignedDuration;
use keelwright_api::meta::Condition;
use keelwright_api::replicas::listed;
use keelwright_engine::{Context, Wait, Write};
use keelwright_object::ApiObject;

use super::{Observed, PoolPlan, nodes};
use crate::machine::is_silent;
use crate::machine_set::members;
use crate::provider::{INFRASTRUCTURE_READY, NEVER_SEEN};
use crate::waiting::{because, conclude_deletion, has_elapsed, whole_seconds};
use crate::{latecomers, leftover_nodes};

/// The note of when the deletion of the Nodes began.
const NODES_SINCE: &str = "nodeDeletion";

/// For a pool that is not being deleted. A restore may bring one back with the notes of a deletion.
pub(super) fn reset(plan: &mut PoolPlan) {
    plan.remove_note(NODES_SINCE);
    latecomers::reset(plan);
}

/// Returns the `Deleting` condition.
pub(super) fn plan(plan: &mut PoolPlan, observed: &Observed, context: &Context) -> Condition {
    let outcome = advance(plan, observed, context);
    conclude_deletion(plan, outcome)
}

fn advance(plan: &mut PoolPlan, observed: &Observed, context: &Context) -> Result<(), Wait> {
    let Observed { infrastructure, bootstrap, machines, unowned_data, .. } = observed;
    latecomers::await_all(plan, infrastructure, bootstrap.as_ref(), unowned_data.as_ref(), context)
        .map_err(because(reasons::WAITING_FOR_RESTORE))?;
    if runs_without_object(plan, observed) {
        latecomers::await_running_hosts(plan, infrastructure)
            .map_err(because(reasons::WAITING_FOR_RESTORE))?;
    }
    // First, because the provider would replace any host that went before it.
    infrastructure.delete(plan).map_err(because(reasons::WAITING_FOR_INFRASTRUCTURE_DELETION))?;
    if let Some(left) = members::named(machines) {
        machines.iter().for_each(|machine| plan.delete(machine));
        return Err(Wait {
            reason: reasons::MACHINES_DELETING,
            message: format!("{left} must be deleted first"),
        });
    }
    if let Some(config) = bootstrap {
        config.delete(plan).map_err(because(reasons::WAITING_FOR_BOOTSTRAP_DELETION))?;
    }
    delete_nodes(plan, observed, context).map_err(because(reasons::DELETING_NODES))
}

/// Whether the provider's pool is missing without having been deleted, while one of its Nodes reports.
fn runs_without_object(plan: &PoolPlan, observed: &Observed) -> bool {
    let pool = &plan.object;
    let mirrored = pool.status.as_ref().and_then(|status| status.conditions.get(INFRASTRUCTURE_READY));
    let reports = |all: &Vec<_>| nodes::listed(pool, all).into_iter().any(|node| !is_silent(node));
    mirrored.is_some_and(|found| found.reason == NEVER_SEEN)
        && !observed.infrastructure.is_foreign
        && observed.nodes.as_ref().is_ok_and(reports)
}

/// Only marked Nodes go: a copied manifest lists the provider IDs of the original's.
fn delete_nodes(plan: &mut PoolPlan, observed: &Observed, context: &Context) -> Result<(), String> {
    let (pool, now) = (&plan.object.clone(), context.now);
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
        return leftover_nodes::hand_over(plan, context);
    }
    left.into_iter().for_each(|node| plan.in_workload(Write::delete(node)));
    Err(blocker)
}
