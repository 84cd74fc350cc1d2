//! A DevCluster in memory: a simulated cluster on a loopback port.

use k8s_openapi::api::core::v1::Secret;
use keelwright_api::cluster::Machine;
use keelwright_api::dev::{DevCluster, DevMachine};
use keelwright_api::meta::{ApiEndpoint, Condition};
use keelwright_contract::secrets::Purpose;
use keelwright_engine::{Context, Error, View, Wait};
use keelwright_object::ApiObject;
use keelwright_pki::KeyPair;
use keelwright_simulator::Service;

use super::action::HostToRun;
use super::state::{BUILT_FOR, MachineState};
use super::{Action, World};
use crate::backend::{ClusterPlan, cluster_status};
use crate::reasons;

const ENDPOINT_AVAILABLE: &str = "EndpointAvailable";
pub(crate) const CONDITIONS: [&str; 1] = [ENDPOINT_AVAILABLE];

const HOSTS: [&str; 2] = ["127.0.0.1", "localhost"];

#[derive(Default)]
pub(crate) struct Observed {
    is_built: bool,
    port: Option<u16>,
    /// The CAs that the cluster does not serve under yet, each with the name of its Secret.
    new_authorities: Vec<(Service, String, KeyPair)>,
    /// Read only to build or to delete.
    dev_machines: Vec<DevMachine>,
    /// Likewise.
    machines: Vec<Machine>,
}

pub(crate) async fn observe(
    world: &World,
    object: &DevCluster,
    context: &Context,
    view: &View,
) -> Result<Observed, Error> {
    let simulation = world.simulation(&context.identity);
    let port = simulation.as_ref().and_then(|simulation| simulation.port);
    let mut observed = Observed { is_built: simulation.is_some(), port, ..Observed::default() };
    let Some(cluster) = &context.cluster else { return Ok(observed) };
    if simulation.is_none() || object.is_deleting() {
        observed.dev_machines = view.in_cluster(object.namespace(), cluster.name()).await?;
        observed.machines = view.in_cluster(object.namespace(), cluster.name()).await?;
    }
    for (service, purpose) in [(Service::Api, Purpose::Cluster), (Service::Etcd, Purpose::Etcd)] {
        let name = purpose.secret_name(cluster.name());
        let Some(secret) = view.get::<Secret>(object.namespace(), &name).await? else { continue };
        let authority = key_pair(&secret);
        // An etcd CA without its key is that of an external etcd, which no controller calls.
        let is_needed = service == Service::Api || !authority.key.is_empty();
        if is_needed
            && !simulation.as_ref().is_some_and(|simulation| simulation.cluster.trusts(service, &authority))
        {
            observed.new_authorities.push((service, name, authority));
        }
    }
    Ok(observed)
}

fn key_pair(secret: &Secret) -> KeyPair {
    let text = |key| {
        secret.data.as_ref().and_then(|data| data.get(key)).map(|bytes| String::from_utf8_lossy(&bytes.0))
    };
    let [certificate, key] = ["tls.crt", "tls.key"].map(|key| text(key).unwrap_or_default().into_owned());
    KeyPair { certificate, key }
}

pub(crate) fn plan(plan: &mut ClusterPlan, observed: &Observed, context: &Context) {
    let progress = if plan.object.is_deleting() {
        delete(plan, observed, context)
    } else {
        serve(plan, observed, context)
    };
    let condition = progress.unwrap_or_else(|Wait { reason, message }| {
        plan.wait(reason, &message);
        Condition::new(ENDPOINT_AVAILABLE, false, reason).with_message(message)
    });
    cluster_status(plan).conditions.set(condition);
}

fn delete(plan: &mut ClusterPlan, observed: &Observed, context: &Context) -> Result<Condition, Wait> {
    if let Some(machine) = observed.dev_machines.iter().find(|machine| MachineState::of(machine).is_some()) {
        let message = format!("Waiting for DevMachine {} to be deleted", machine.name());
        return Err(Wait { reason: reasons::WAITING_FOR_MACHINES, message });
    }
    if observed.is_built {
        plan.act(Action::Destroy { simulation: context.identity.clone() }.into());
    }
    plan.release();
    Ok(Condition::new(ENDPOINT_AVAILABLE, false, "Deleting"))
}

fn serve(plan: &mut ClusterPlan, observed: &Observed, context: &Context) -> Result<Condition, Wait> {
    let simulation = || context.identity.clone();
    let (host, wanted_port) = wanted_endpoint(&plan.object, context)?;
    if !observed.is_built {
        if plan.state(&BUILT_FOR).as_deref() != Some(plan.object.uid()) {
            check_restore_is_complete(observed)?;
        }
        plan.act(
            Action::Build { simulation: simulation(), key: plan.object.key(), hosts: hosts(observed) }.into(),
        );
    }
    plan.set_state(&BUILT_FOR, &plan.object.uid().to_owned());
    for (service, secret, authority) in observed.new_authorities.iter().cloned() {
        plan.act(Action::Trust { simulation: simulation(), service, secret, authority }.into());
    }
    let Some(port) = observed.port.filter(|port| wanted_port.is_none_or(|wanted| wanted == *port)) else {
        let action = Action::Listen { simulation: simulation(), port: wanted_port };
        let condition = Condition::new(ENDPOINT_AVAILABLE, false, "NotAvailable");
        let condition = condition.with_message(format!("The simulated cluster has yet to {action}"));
        plan.act(action.into());
        return Ok(condition);
    };
    plan.object.spec.control_plane_endpoint = ApiEndpoint::new(host, port.into());
    Ok(Condition::new(ENDPOINT_AVAILABLE, true, "Available"))
}

/// What the DevCluster or else its Cluster asks for.
fn wanted_endpoint(object: &DevCluster, context: &Context) -> Result<(String, Option<u16>), Wait> {
    let of_cluster = context.cluster.iter().map(|cluster| &cluster.spec.control_plane_endpoint);
    let endpoints = [&object.spec.control_plane_endpoint].into_iter().chain(of_cluster);
    if let Some(other) =
        endpoints.clone().filter_map(|endpoint| endpoint.host.as_deref()).find(|host| !HOSTS.contains(host))
    {
        let message = format!(
            "A simulated cluster listens on 127.0.0.1, not on {other}; remove spec.controlPlaneEndpoint"
        );
        return Err(Wait { reason: reasons::INVALID_ENDPOINT, message });
    }
    let host =
        endpoints.clone().find_map(|endpoint| endpoint.host.clone()).unwrap_or_else(|| HOSTS[0].into());
    Ok((host, endpoints.filter_map(|endpoint| endpoint.port).find_map(|port| port.try_into().ok())))
}

/// A Node that is missing only because its DevMachine has not been restored yet would look like a failure.
fn check_restore_is_complete(observed: &Observed) -> Result<(), Wait> {
    let provisioned = observed
        .machines
        .iter()
        .filter(|machine| machine.spec.provider_id.is_some() && !machine.is_deleting());
    for machine in provisioned {
        let name = &machine.spec.infrastructure_ref.name;
        if !observed.dev_machines.iter().any(|dev_machine| dev_machine.name() == name) {
            let message = format!(
                "Waiting for DevMachine {name}; if it will not come back, delete Machine {}",
                machine.name()
            );
            return Err(Wait { reason: reasons::WAITING_FOR_MACHINES, message });
        }
    }
    Ok(())
}

/// Oldest first, the order in which they joined etcd.
fn hosts(observed: &Observed) -> Vec<HostToRun> {
    let made = observed.dev_machines.iter().filter(|object| !object.is_deleting());
    let mut made: Vec<_> = made.filter_map(|object| Some((MachineState::of(object)?, object))).collect();
    made.sort_by_key(|(state, _)| state.started);
    let hosts = made.into_iter().map(|(state, object)| {
        let machine =
            observed.machines.iter().find(|machine| machine.spec.infrastructure_ref.name == object.name());
        HostToRun::new(state.host(object), machine)
    });
    hosts.collect()
}
