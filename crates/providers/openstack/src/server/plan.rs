//! The order in which a server's parts are made and deleted, and what it reports.

use crate::reasons;
use jiff::Timestamp;
use keelwright_api::meta::{Condition, MachineAddressType};
use keelwright_api::openstack::{
    InstanceAddress, InstanceStatus, OpenStackServer, PortStatus, ResolvedServer, ServerResources,
};
use keelwright_object::ApiObject;

use super::instance::{self, FLAVOR, IMAGE, SERVER_GROUP};
use super::{Observed, ServerPlan, ports, volumes};
use crate::client::Record;
use crate::compute::Server;
use crate::controller::READY;

pub(crate) const INSTANCE_READY: &str = "InstanceReady";

pub(super) fn plan(object: &OpenStackServer, seen: &Observed, now: Timestamp, plan: &mut ServerPlan) {
    plan.owns(&seen.claim.object, usize::from(object.spec.options.floating_ip_pool_ref.is_some()));
    plan.record(&seen.servers);
    plan.record(&seen.ports);
    plan.record(&seen.trunks);
    plan.record(&seen.volumes);
    let (mut is_running, mut is_complete) = (false, false);
    if object.is_deleting() {
        delete(seen, plan);
    } else if let Some(server) = plan.keep(&seen.servers, &instance::role()) {
        is_running = instance::follow(server, &seen.servers, now, plan);
        is_complete = maintain(object, seen, plan);
    } else if let Some(id) = instance::lost(&seen.servers, plan) {
        let message = format!(
            "The server {id} was deleted by someone else, and is not made again; replace the machine"
        );
        plan.blocked(reasons::INSTANCE_DELETED, message);
    } else {
        build(object, seen, plan);
    }
    report(object, seen, is_running, is_complete, plan);
}

fn build(object: &OpenStackServer, seen: &Observed, plan: &mut ServerPlan) {
    let blueprint = match &seen.blueprint {
        Some(Ok(blueprint)) => blueprint,
        Some(Err(problems)) => {
            return problems.iter().for_each(|wait| plan.blocked(wait.reason, &wait.message));
        }
        None => return,
    };
    plan.set_note(FLAVOR, &blueprint.flavor);
    plan.set_note(IMAGE, &blueprint.image);
    if let Some(group) = &blueprint.server_group {
        plan.set_note(SERVER_GROUP, group);
    }
    let pool = object.spec.options.floating_ip_pool_ref.as_ref();
    let floating_ip = pool.and_then(|pool| seen.claim.request(object, pool, plan));
    if pool.is_some() && floating_ip.is_none() {
        return;
    }
    let ports = ports::plan(object, seen, Some(blueprint), plan);
    let disks = volumes::plan(object, &blueprint.image, &seen.volumes, plan);
    // Attaching is the only sure test for a route, so it comes before the server.
    let ports = ports.filter(|ports| floating_ip.is_none_or(|ip| seen.claim.attach(ip, ports, plan)));
    if let Some((ports, disks)) = ports.zip(disks) {
        instance::create(object, blueprint, &ports, disks, plan);
    }
}

/// Returns whether the server has all that it asked for.
fn maintain(object: &OpenStackServer, seen: &Observed, plan: &mut ServerPlan) -> bool {
    for volume in volumes::wanted(object) {
        plan.keep(&seen.volumes, &volume.role);
    }
    let Some(ports) = ports::plan(object, seen, None, plan) else { return false };
    object.spec.options.floating_ip_pool_ref.as_ref().is_none_or(|pool| {
        seen.claim.request(object, pool, plan).is_some_and(|ip| seen.claim.attach(ip, &ports, plan))
    })
}

fn delete(seen: &Observed, plan: &mut ServerPlan) {
    // Nova deletes them with the server.
    plan.expect_deletion(&seen.volumes);
    if !instance::remove(&seen.servers, plan) {
        return;
    }
    let are_volumes_gone = plan.remove(&seen.volumes);
    // Deleting a port detaches its floating IP, which only then may go to another claim.
    if plan.remove(&seen.trunks) && plan.remove(&seen.ports) {
        seen.claim.give_back(plan);
        if are_volumes_gone {
            plan.release();
        }
    }
}

fn report(
    object: &OpenStackServer,
    seen: &Observed,
    is_running: bool,
    is_complete: bool,
    plan: &mut ServerPlan,
) {
    let server = seen.servers.chosen(object, &instance::role());
    let instance = describe(object, server, seen, plan);
    let conditions = [(INSTANCE_READY, is_running), (READY, is_running && is_complete)];
    let conditions: [Condition; 2] = conditions.map(|(type_, holds)| plan.verdict(type_, holds));
    let status = plan.object.status.get_or_insert_default();
    status.instance = instance;
    status.ready = Some(is_running && is_complete);
    status.conditions.extend(conditions);
}

fn describe(
    object: &OpenStackServer,
    server: Option<&Record<Server>>,
    seen: &Observed,
    plan: &ServerPlan,
) -> InstanceStatus {
    let (ids, ports): (Vec<_>, Vec<_>) = ports::describe(object, &seen.ports).into_iter().unzip();
    let fixed = ports.iter().flat_map(|port| &port.fixed_ips).filter_map(|ip| ip.ip_address.as_ref());
    let mut floating: Vec<_> = seen.floating_ips.iter().map(|ip| &ip.address).collect();
    floating.sort_unstable();
    let address = |type_: MachineAddressType| {
        move |address: &String| InstanceAddress { type_: type_.to_string(), address: address.clone() }
    };
    let addresses = fixed.map(address(MachineAddressType::InternalIp));
    let addresses = addresses.chain(floating.into_iter().map(address(MachineAddressType::ExternalIp)));
    let note = |name| plan.note(name).map(str::to_owned);
    let instance_id = plan.last_kept::<Server>(&instance::role()).map(str::to_owned);
    InstanceStatus {
        instance_state: server
            .map(|server| server.status.clone())
            .or(instance_id.as_ref().map(|_| "DELETED".into())),
        instance_id,
        addresses: addresses.filter(|_| server.is_some()).collect(),
        resolved: note(FLAVOR).map(|flavor| ResolvedServer {
            flavor_id: Some(flavor),
            image_id: note(IMAGE),
            server_group_id: note(SERVER_GROUP),
            ports,
        }),
        resources: ServerResources { ports: ids.into_iter().map(|id| PortStatus { id }).collect() },
    }
}
