//! Taking a host that runs a Node already. The spec could be a copy, so the Node must show that it is this host.

use k8s_openapi::api::core::v1::Node;
use keelwright_engine::{Wait, Write};
use keelwright_object::ApiObject;

use super::claiming;
use super::observed::READY_AT;
use super::planner::{MachinePlan, Planner, Stop, waits};
use crate::claim::Claim;
use crate::reasons;

pub(super) fn plan(plan: &mut MachinePlan, planner: Planner) -> Result<(), Stop> {
    planner.related()?;
    let name = planner.object.spec.imported_node.as_deref().unwrap_or_default();
    if let Some(host) = planner.observed.host.as_ref().filter(|host| Claim::of(*host).is_none()) {
        return claiming::claim(plan, planner, host);
    }
    let host = planner.own_host()?;
    let (Some(node), Some(provider_id)) = (&planner.observed.node, &planner.object.spec.provider_id) else {
        return waits(
            reasons::WAITING_FOR_IMPORTED_NODE,
            format!("It needs spec.providerID, and the cluster's Node {name}"),
        );
    };
    let reached = planner.reach(plan, host)?;
    let is_other = |id: &String| id != provider_id;
    let Some(address) = reached.report.address_of(node).filter(|_| !current_id(node).is_some_and(is_other))
    else {
        let message =
            format!("Node {name} has another machine ID, address or provider ID than Host {}", host.name());
        return planner.retry(plan, Wait::new(reasons::WAITING_FOR_IMPORTED_NODE, message));
    };
    if reached.report.is_owned_by(&planner.context.identity) && current_id(node).is_some() {
        plan.set_state(&READY_AT, &address);
        return Ok(());
    }
    planner.take(plan, &reached);
    plan.in_workload(Write::update(node, |node| {
        node.spec.get_or_insert_default().provider_id = Some(provider_id.clone())
    }));
    waits(reasons::WAITING_FOR_IMPORTED_NODE, format!("Node {name} is being imported"))
}

fn current_id(node: &Node) -> Option<&String> {
    node.spec.as_ref()?.provider_id.as_ref().filter(|id| !id.is_empty())
}
