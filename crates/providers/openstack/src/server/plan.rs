//! The order in which a server's parts are made and deleted, and what it reports.

use jiff::Timestamp;
use keelwright_api::condition_types::READY;
use keelwright_api::meta::{Condition, MachineAddressType};
use keelwright_api::openstack::{
    InstanceAddress, InstanceStatus, OpenStackServer, PortStatus, ResolvedServer, ServerResources,
};
use keelwright_object::ApiObject;

use super::{Observed, ServerPlan, instance, ports, volumes};
use crate::client::Record;
use crate::compute::Server;
use crate::{reasons, state};

pub(crate) const INSTANCE_READY: &str = "InstanceReady";

pub(super) fn plan(object: &OpenStackServer, observed: &Observed, now: Timestamp, plan: &mut ServerPlan) {
    plan.adopt_and_count(
        &observed.claim.object,
        usize::from(object.spec.options.floating_ip_pool_ref.is_some()),
    );
    plan.record(&observed.servers);
    plan.record(&observed.ports);
    plan.record(&observed.trunks);
    plan.record(&observed.volumes);
    let (mut is_running, mut is_complete) = (false, false);
    if object.is_deleting() {
        delete(observed, plan);
    } else if let Some(server) = plan.keep(&observed.servers, &instance::role()) {
        is_running = instance::follow(server, &observed.servers, now, plan);
        is_complete = maintain(object, observed, plan);
    } else if let Some(id) = instance::lost(&observed.servers, plan) {
        let message = format!(
            "The server {id} was deleted by someone else, and is not made again; replace the machine"
        );
        plan.blocked(reasons::INSTANCE_DELETED, message);
    } else {
        build(object, observed, plan);
    }
    report(object, observed, is_running, is_complete, plan);
}

fn build(object: &OpenStackServer, observed: &Observed, plan: &mut ServerPlan) {
    let resolved_spec = match &observed.resolved_spec {
        Some(Ok(resolved_spec)) => resolved_spec,
        Some(Err(problems)) => {
            for wait in problems {
                plan.blocked(wait.reason, &wait.message);
            }
            return;
        }
        None => return,
    };
    plan.set_state(&state::FLAVOR, &resolved_spec.flavor);
    plan.set_state(&state::IMAGE, &resolved_spec.image);
    if let Some(group) = &resolved_spec.server_group {
        plan.set_state(&state::SERVER_GROUP, group);
    }
    let pool = object.spec.options.floating_ip_pool_ref.as_ref();
    let floating_ip = pool.and_then(|pool| observed.claim.request(object, pool, plan));
    if pool.is_some() && floating_ip.is_none() {
        return;
    }
    let ports = ports::plan(object, observed, Some(resolved_spec), plan);
    let disks = volumes::plan(object, &resolved_spec.image, &observed.volumes, plan);
    // Attaching is the only sure test for a route, so it comes before the server.
    let ports = ports.filter(|ports| floating_ip.is_none_or(|ip| observed.claim.attach(ip, ports, plan)));
    if let Some((ports, disks)) = ports.zip(disks) {
        instance::create(object, resolved_spec, &ports, disks, plan);
    }
}

/// Returns whether the server has all that it asked for.
fn maintain(object: &OpenStackServer, observed: &Observed, plan: &mut ServerPlan) -> bool {
    for volume in volumes::wanted(object) {
        plan.keep(&observed.volumes, &volume.role);
    }
    let Some(ports) = ports::plan(object, observed, None, plan) else { return false };
    object.spec.options.floating_ip_pool_ref.as_ref().is_none_or(|pool| {
        observed.claim.request(object, pool, plan).is_some_and(|ip| observed.claim.attach(ip, &ports, plan))
    })
}

fn delete(observed: &Observed, plan: &mut ServerPlan) {
    // Nova deletes them with the server.
    plan.expect_deletion(&observed.volumes);
    if !instance::remove(&observed.servers, plan) {
        return;
    }
    // A snapshot is the user's, and needs its volume. That keeps its mark, by which `doctor` reports it.
    let are_volumes_gone = plan.remove(&observed.volumes.without(&observed.with_snapshots));
    // Deleting a port detaches its floating IP, which only then may go to another claim.
    if plan.remove(&observed.trunks) && plan.remove(&observed.ports) {
        observed.claim.release(plan);
        if are_volumes_gone {
            plan.release();
        }
    }
}

fn report(
    object: &OpenStackServer,
    observed: &Observed,
    is_running: bool,
    is_complete: bool,
    plan: &mut ServerPlan,
) {
    let server = observed.servers.chosen(object, &instance::role());
    let instance = describe(object, server, observed, plan);
    let conditions = [(INSTANCE_READY, is_running), (READY, is_running && is_complete)];
    let conditions: [Condition; 2] = conditions.map(|(type_, holds)| plan.condition(type_, holds));
    let status = plan.object.status.get_or_insert_default();
    status.instance = instance;
    status.ready = Some(is_running && is_complete);
    status.conditions.extend(conditions);
}

fn describe(
    object: &OpenStackServer,
    server: Option<&Record<Server>>,
    observed: &Observed,
    plan: &ServerPlan,
) -> InstanceStatus {
    let (ids, ports): (Vec<_>, Vec<_>) = ports::describe(object, &observed.ports).into_iter().unzip();
    let fixed = ports.iter().flat_map(|port| &port.fixed_ips).filter_map(|ip| ip.ip_address.as_ref());
    let mut floating: Vec<_> = observed.floating_ips.iter().map(|ip| &ip.address).collect();
    floating.sort_unstable();
    let address = |type_: MachineAddressType| {
        move |address: &String| InstanceAddress { type_: type_.to_string(), address: address.clone() }
    };
    let addresses = fixed.map(address(MachineAddressType::InternalIp));
    let addresses = addresses.chain(floating.into_iter().map(address(MachineAddressType::ExternalIp)));

    let flavor_id = plan.state(&state::FLAVOR);
    let instance_id = plan.last_kept::<Server>(&instance::role());
    InstanceStatus {
        instance_state: server
            .map(|server| server.status.clone())
            .or(instance_id.as_ref().map(|_| "DELETED".into())),
        instance_id,
        addresses: if server.is_some() { addresses.collect() } else { Vec::new() },
        // The flavor of a server that was taken over without status is not known.
        resolved: (flavor_id.is_some() || !ports.is_empty()).then(|| ResolvedServer {
            flavor_id,
            image_id: plan.state(&state::IMAGE),
            server_group_id: plan.state(&state::SERVER_GROUP),
            ports,
        }),
        resources: ServerResources { ports: ids.into_iter().map(|id| PortStatus { id }).collect() },
    }
}
