//! The Nodes of a pool that has no Machines.
//!
//! Each Node is marked as the pool's, so a retired one is recognised even after the pool has lost its status.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use keelwright_api::annotations::{CLUSTER_NAME, CLUSTER_NAMESPACE, MACHINE, OWNER_KIND, OWNER_NAME};
use keelwright_api::cluster::MachinePool;
use keelwright_engine::Write;
use keelwright_object::ApiObject;

use super::PoolPlan;
use crate::machine::sync_taints;
use crate::nodes::is_silent;

/// `spec.providerIDList` must be current: a Node that is not in it is deleted. While the list is shorter than
/// wanted it may be incomplete, so the Node must also have stopped reporting.
pub(super) fn plan(plan: &mut PoolPlan, nodes: &[Node]) {
    let pool = &plan.object.clone();
    let listed = provider_ids(pool);
    let is_complete =
        usize::try_from(pool.spec.replicas.unwrap_or(1)).is_ok_and(|wanted| listed.len() >= wanted);
    let is_retired = |node: &Node| is_marked(node, pool) && (is_complete || is_silent(node));
    for node in nodes {
        match provider_id(node) {
            Some(id) if listed.contains(id) => plan.in_workload(Write::update(node, |node| mark(node, pool))),
            Some(_) if is_retired(node) => plan.in_workload(Write::delete(node)),
            _ => {}
        }
    }
}

/// The Nodes whose provider ID the pool lists.
pub(super) fn listed<'a>(pool: &MachinePool, nodes: &'a [Node]) -> Vec<&'a Node> {
    let listed = provider_ids(pool);
    nodes.iter().filter(|node| provider_id(node).is_some_and(|id| listed.contains(id))).collect()
}

/// Whether the Node is this pool's to delete. One that has a Machine goes with that.
pub(super) fn is_marked(node: &Node, pool: &MachinePool) -> bool {
    node.annotation(OWNER_KIND) == Some(&pool.resource().kind)
        && node.annotation(OWNER_NAME) == Some(pool.name())
        && node.annotation(MACHINE).is_none()
}

fn mark(node: &mut Node, pool: &MachinePool) {
    node.set_annotation(CLUSTER_NAME, &pool.spec.cluster_name);
    node.set_annotation(CLUSTER_NAMESPACE, pool.namespace());
    node.set_annotation(OWNER_KIND, pool.resource().kind);
    node.set_annotation(OWNER_NAME, pool.name());
    sync_taints(node, &pool.spec.template.spec.taints, None);
}

fn provider_ids(pool: &MachinePool) -> BTreeSet<&str> {
    pool.spec.provider_id_list.iter().map(String::as_str).collect()
}

fn provider_id(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
}
