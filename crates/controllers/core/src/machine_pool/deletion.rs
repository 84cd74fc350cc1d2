//! Deleting a MachinePool: the provider's pool, any Machines that it left, the bootstrap config, the Nodes.

use jiff::{SignedDuration, Timestamp};
use keelwright_api::condition_types::INFRASTRUCTURE_READY;
use keelwright_api::meta::Condition;
use keelwright_api::replicas::listed;
use keelwright_engine::state::Field;
use keelwright_engine::{Context, Wait, Write};
use keelwright_object::ApiObject;

use super::{Observed, PoolPlan, nodes};
use crate::nodes::is_silent;
use crate::provider::NEVER_SEEN;
use crate::timing::{has_elapsed, whole_seconds};
use crate::waiting::conclude_deletion;
use crate::{leftover_nodes, members, reasons, restore};

/// When the deletion of the Nodes began.
pub(super) const NODES_SINCE: Field<Timestamp> = Field::text("nodeDeletion");

/// For a pool that is not being deleted. A restore may bring one back with the persisted state of a deletion.
pub(super) fn reset(plan: &mut PoolPlan) {
    plan.clear_state(&NODES_SINCE);
    restore::reset(plan);
}

/// Returns the `Deleting` condition.
pub(super) fn plan(plan: &mut PoolPlan, observed: &Observed, context: &Context) -> Condition {
    let outcome = advance(plan, observed, context);
    conclude_deletion(plan, outcome)
}

fn advance(plan: &mut PoolPlan, observed: &Observed, context: &Context) -> Result<(), Wait> {
    let Observed { infrastructure, bootstrap, machines, unowned_data, .. } = observed;
    restore::await_all(plan, infrastructure, bootstrap.as_ref(), unowned_data.as_ref(), context)?;
    if runs_without_object(plan, observed) {
        restore::await_running_hosts(plan, infrastructure)?;
    }
    // First, because the provider would replace any host that went before it.
    infrastructure.delete(plan, reasons::WAITING_FOR_INFRASTRUCTURE_DELETION)?;
    if let Some(left) = members::named(machines) {
        for machine in machines.iter() {
            plan.delete(machine);
        }
        return Err(Wait {
            reason: reasons::MACHINES_DELETING,
            message: format!("{left} must be deleted first"),
        });
    }
    if let Some(config) = bootstrap {
        config.delete(plan, reasons::WAITING_FOR_BOOTSTRAP_DELETION)?;
    }
    delete_nodes(plan, observed, context)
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
fn delete_nodes(plan: &mut PoolPlan, observed: &Observed, context: &Context) -> Result<(), Wait> {
    let pool = &plan.object.clone();
    let now = context.now;
    let mut left: Vec<_> = observed.nodes.iter().flatten().collect();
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
    let since = plan.state(&NODES_SINCE).unwrap_or(whole_seconds(now));
    plan.set_state(&NODES_SINCE, &since);
    let limit = pool.spec.template.spec.deletion.with_defaults().node_deletion_timeout_seconds;
    let limit = limit.filter(|seconds| *seconds > 0).map(|seconds| SignedDuration::from_secs(seconds.into()));
    if limit.is_some_and(|limit| has_elapsed(plan, since, limit, now)) {
        return leftover_nodes::hand_over(plan, context, reasons::DELETING_NODES);
    }
    for node in left {
        plan.in_workload(Write::delete(node));
    }
    Err(Wait::new(reasons::DELETING_NODES, blocker))
}
