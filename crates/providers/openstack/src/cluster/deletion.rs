//! Deleting what the cluster made, from the outside in and from any partial state.

use keelwright_api::replicas::listed;
use keelwright_object::ApiObject;
use serde_json::json;

use super::{ClusterPlan, Observed};
use crate::client::{Record, Request};
use crate::entities::{Port, Router};
use crate::{reasons, state};

pub(super) fn plan(plan: &mut ClusterPlan, observed: &Observed) {
    let owned = &observed.owned;
    if !observed.machines.is_empty() {
        let machines = listed("OpenStackMachine", observed.machines.iter().map(String::as_str));
        return plan.wait(reasons::WAITING_FOR_MACHINES, format!("{machines} must be deleted first"));
    }
    if let Some(bastion) = &observed.bastion {
        plan.delete(bastion);
        plan.wait(
            reasons::WAITING_FOR_BASTION,
            format!("OpenStackServer {} must be deleted first", bastion.name()),
        );
    }
    // `&` deletes side by side, and `&&` one after the other.
    let is_bare =
        plan.remove(&owned.floating_ips) & plan.remove(&owned.balancers) & plan.remove(&owned.probes);
    if !is_bare || observed.bastion.is_some() {
        return;
    }
    let is_gone = plan.remove(&owned.groups)
        & (leave_network(plan, observed)
            && plan.remove(&owned.routers) & (plan.remove(&owned.subnets) && plan.remove(&owned.networks)));
    if is_gone {
        plan.release();
    }
}

/// Takes our subnet off its router, and returns whether no port blocks the network's deletion. The router stays
/// attached while someone else's port is there, so that the port keeps its connectivity.
fn leave_network(plan: &mut ClusterPlan, observed: &Observed) -> bool {
    let joined = plan.state(&state::JOINED_ROUTER);
    let is_ours = |port: &&Record<Port>| {
        let is_our_router = observed.owned.routers.iter().any(|(_, router)| router.id == port.device_id);
        port.is_router_interface() && (is_our_router || joined.as_ref() == Some(&port.device_id))
    };
    // Neutron removes its own helpers, such as those for DHCP, along with the network.
    let blocking = observed
        .ports
        .iter()
        .filter(|port| port.is_router_interface() || !port.device_owner.starts_with("network:"));
    let (interfaces, foreign): (Vec<_>, Vec<_>) = blocking.partition(is_ours);
    for port in &foreign {
        let user = match port.device_id.as_str() {
            "" => String::new(),
            device => format!(" of {} {device}", port.device_owner),
        };
        let message = format!(
            "The {port}{user} is on network {}, and is not ours to delete; remove it",
            port.network_id
        );
        plan.wait(reasons::NETWORK_IN_USE, message);
        plan.recheck_in(jiff::SignedDuration::from_secs(15));
    }
    if !foreign.is_empty() {
        return false;
    }
    for port in &interfaces {
        let router = Record::<Router>::with_id(&port.device_id);
        let text = format!("take {port} off {router}");
        plan.send(Request::put(&router, "remove_router_interface", json!({ "port_id": port.id }), text));
    }
    interfaces.is_empty()
}
