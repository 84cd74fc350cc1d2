//! A machine's OpenStackServer, and what the machine reports of it.

use keelwright_api::condition_types::{READY, WAITING};
use keelwright_api::labels;
use keelwright_api::meta::{Condition, ConditionStatus, MachineAddressType};
use keelwright_api::openstack::{
    InstanceAddress, OpenStackMachine, OpenStackMachineTemplate, OpenStackServer, PortSpec, UserDataRef,
};
use keelwright_contract::membership::is_control_plane;
use keelwright_engine::{Context, Wait, restore};
use keelwright_object::ApiObject;
use serde_json::json;

use super::{MachinePlan, Observed};
use crate::server::INSTANCE_READY;
use crate::server_spec::server_spec;
use crate::{reasons, state};

const INGRESS_READY: &str = "APIServerIngressReady";

pub(super) fn plan(
    object: &OpenStackMachine,
    observed: &Observed,
    context: &Context,
    plan: &mut MachinePlan,
) {
    let server = observed.own_server(object);
    plan.adopt_and_count(server, 1);
    if let Some(cluster) = &observed.cluster
        && object.spec.identity_ref.is_none()
    {
        plan.set_state(&state::CLUSTER_CREDENTIALS, &cluster.spec.identity_ref);
    }
    let instance = match server {
        _ if object.is_deleting() => return delete(server, observed, plan),
        Some(server) => {
            plan.set_state(&state::HAD_SERVER, &true);
            propagate_changes(server, observed, plan);
            mirror_readiness(server, plan)
        }
        None => {
            match new_server(object, observed, context, plan) {
                Ok(server) => plan.create(server),
                Err(wait) => plan.wait(wait.reason, wait.message),
            }
            plan.condition(INSTANCE_READY, false)
        }
    };
    let mut addresses = Vec::new();
    let mut conditions = vec![Condition { type_: READY.into(), ..instance.clone() }];
    if instance.is_true() && observed.machine.as_ref().is_some_and(is_control_plane) {
        let is_reached = observed.ingress.join(observed, plan, &mut addresses);
        conditions = [READY, INGRESS_READY].map(|type_| plan.condition(type_, is_reached)).into();
    }
    conditions.push(instance);
    report(server, addresses, conditions, plan);
}

fn new_server(
    object: &OpenStackMachine,
    observed: &Observed,
    context: &Context,
    plan: &MachinePlan,
) -> Result<OpenStackServer, Wait> {
    let name = object.name();
    if observed.server.is_some() {
        return Err(Wait::new(
            reasons::NAME_TAKEN,
            format!("OpenStackServer {name} belongs to something else"),
        ));
    }
    if object.spec.provider_id.is_some() || plan.state(&state::HAD_SERVER) == Some(true) {
        return Err(if restore::is_pending(object) {
            Wait::new(reasons::WAITING_FOR_SERVER, format!("OpenStackServer {name} has not arrived yet"))
        } else {
            Wait::new(
                reasons::INSTANCE_DELETED,
                format!("OpenStackServer {name} is gone, and is not made again; replace the machine"),
            )
        });
    }
    let Some((cluster, machine)) = context.cluster.as_ref().zip(observed.machine.as_ref()) else {
        return Err(Wait::new(
            reasons::WAITING_FOR_MACHINE,
            format!("No Machine owns OpenStackMachine {name} yet"),
        ));
    };
    if machine.is_deleting() {
        return Err(Wait::new(reasons::DELETING, format!("Machine {} is being deleted", machine.name())));
    }
    let with_infrastructure = || {
        let infrastructure = observed.cluster.as_ref()?;
        let status = infrastructure
            .status
            .as_ref()
            .filter(|status| status.initialization.provisioned == Some(true))?;
        let group = match infrastructure.spec.managed_security_groups {
            None => None,
            Some(_) if is_control_plane(machine) => Some(status.control_plane_security_group.as_ref()?),
            Some(_) => Some(status.worker_security_group.as_ref()?),
        };
        server_spec(&object.spec, infrastructure, group.map(|group| group.id.as_str())).ok()
    };
    let Some(mut spec) = with_infrastructure() else {
        let message = format!("Waiting for the network and security groups of Cluster {}", cluster.name());
        return Err(Wait::new(reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE, message));
    };
    let Some(secret) = &machine.spec.bootstrap.data_secret_name else {
        let message = format!("Waiting for the bootstrap data of Machine {}", machine.name());
        return Err(Wait::new(reasons::WAITING_FOR_BOOTSTRAP_DATA, message));
    };
    spec.availability_zone.clone_from(&machine.spec.failure_domain);
    spec.user_data_ref = Some(UserDataRef { name: Some(secret.clone()) });
    let mut server = OpenStackServer::new(name, spec);
    server.metadata.namespace = Some(object.namespace().into());
    server.set_label(labels::CLUSTER_NAME, cluster.name());
    Ok(server)
}

/// Credentials and allowed address pairs are all that can change.
fn propagate_changes(server: &OpenStackServer, observed: &Observed, plan: &mut MachinePlan) {
    if let Some(template) = &observed.template {
        sync_from_template(template, plan);
    }
    let spec = plan.object.spec.clone();
    let credentials =
        spec.identity_ref.as_ref().or(observed.cluster.as_ref().map(|cluster| &cluster.spec.identity_ref));
    plan.update(server, |server| {
        copy_address_pairs(&spec.options.ports, &mut server.spec.options.ports);
        if let Some(credentials) = credentials.filter(|new| new.region == server.spec.identity_ref.region) {
            server.spec.identity_ref = credentials.clone();
        }
    });
}

/// Only a change in the template is taken over, so that an edit of the machine itself stands until then.
fn sync_from_template(template: &OpenStackMachineTemplate, plan: &mut MachinePlan) {
    let ports = &template.spec.template.spec.options.ports;
    let pairs: Vec<_> = ports.iter().map(|port| &port.options.allowed_address_pairs).collect();
    let digest = keelwright_pki::sha256_hex(json!(pairs).to_string());
    if !ports.is_empty() && plan.state(&state::TEMPLATE_PAIRS).as_ref() != Some(&digest) {
        plan.set_state(&state::TEMPLATE_PAIRS, &digest);
        copy_address_pairs(ports, &mut plan.object.spec.options.ports);
    }
}

fn copy_address_pairs(from: &[PortSpec], to: &mut [PortSpec]) {
    if from.len() == to.len() {
        for (from, to) in from.iter().zip(to) {
            to.options.allowed_address_pairs.clone_from(&from.options.allowed_address_pairs);
        }
    }
}

/// The server's readiness, as the machine's.
fn mirror_readiness(server: &OpenStackServer, plan: &mut MachinePlan) -> Condition {
    let status = server.status.clone().unwrap_or_default();
    let blocker = status.conditions.get(WAITING).map(|waiting| waiting.message.as_str());
    let Some(ready) = status.conditions.get(READY) else {
        let message = format!("OpenStackServer {} has not reported yet", server.name());
        plan.wait(
            reasons::WAITING_FOR_SERVER,
            blocker.map_or(message.clone(), |why| format!("{message}: {why}")),
        );
        return Condition::new(INSTANCE_READY, ConditionStatus::Unknown, "WaitingForServer")
            .with_message(message);
    };
    if !ready.is_true() {
        plan.wait(
            reasons::WAITING_FOR_SERVER,
            format!("OpenStackServer {}: {}", server.name(), blocker.unwrap_or(&ready.message)),
        );
    } else if let Some(id) = &status.instance.instance_id {
        let spec = &mut plan.object.spec;
        let region = spec.identity_ref.as_ref().and_then(|own| own.region.as_deref()).unwrap_or_default();
        spec.provider_id.get_or_insert(format!("openstack://{region}/{id}"));
    }
    Condition::new(INSTANCE_READY, ready.status, &ready.reason).with_message(&ready.message)
}

/// The member goes first: once the port is gone, its address may be another machine's.
fn delete(server: Option<&OpenStackServer>, observed: &Observed, plan: &mut MachinePlan) {
    match server {
        _ if !observed.ingress.leave(plan) => {}
        Some(server) => {
            plan.delete(server);
            let blocker = server.status.as_ref().and_then(|status| status.conditions.get(WAITING));
            let why = blocker.map(|waiting| format!(": {}", waiting.message)).unwrap_or_default();
            plan.wait(
                reasons::DELETING,
                format!("Waiting for OpenStackServer {} to be deleted{why}", server.name()),
            );
        }
        None => plan.release(),
    }
    let ready = plan.condition(READY, false);
    plan.object.status.get_or_insert_default().conditions.set(ready);
}

fn report(
    server: Option<&OpenStackServer>,
    external: Vec<String>,
    conditions: Vec<Condition>,
    plan: &mut MachinePlan,
) {
    let is_provisioned = plan.object.spec.provider_id.is_some();
    let status = plan.object.status.get_or_insert_default();
    status.conditions.extend(conditions);
    if is_provisioned {
        status.initialization.provisioned = Some(true);
    }
    let Some((server, reported)) = server.and_then(|server| Some((server, server.status.as_ref()?))) else {
        return;
    };
    status.failure_domain.clone_from(&server.spec.availability_zone);
    status.instance = reported.instance.clone();
    let addresses = &mut status.instance.addresses;
    if !addresses.is_empty() {
        let external = external.into_iter().map(|address| (MachineAddressType::ExternalIp, address));
        for (type_, address) in external.chain([(MachineAddressType::InternalDns, server.name().to_owned())])
        {
            if addresses.iter().all(|known| known.address != address) {
                addresses.push(InstanceAddress { type_: type_.to_string(), address });
            }
        }
    }
}
