//! Creates a DevCluster's network and load balancer, keeps haproxy's configuration current, and removes both.

use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;
use jiff::SignedDuration;
use keelwright_api::dev::{DevCluster, DockerLoadBalancer};
use keelwright_api::meta::Condition;
use keelwright_contract::membership::is_control_plane;
use keelwright_downloads::DEFAULT_KUBERNETES_VERSION;
use keelwright_engine::Context;
use keelwright_object::ApiObject;

use super::{
    LOAD_BALANCER_AVAILABLE, Observed, custom_image, custom_template_name, listener, port_or_default,
};
use crate::backend::docker::container_spec::ContainerSpec;
use crate::backend::docker::haproxy::{self, Server};
use crate::backend::docker::objects::{Container, ContainerRole, ContainerState, Network, Owner};
use crate::backend::docker::{
    Action, Pending, USED_DOCKER, Unreachable, addresses, blocked, deletion, missing_node_image,
};
use crate::backend::{ClusterPlan, cluster_status};
use crate::reasons;

/// No event tells when a route to the load balancer appears.
const PROBE_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

pub(crate) fn plan(plan: &mut ClusterPlan, observed: &Result<Observed, Unreachable>, context: &Context) {
    let object = plan.object.clone();
    let spec = object.spec.backend.docker.clone().unwrap_or_default();
    if object.is_deleting() {
        if let Some(pending) = deletion(plan, observed.as_ref().map(leftover)) {
            let condition = pending.add_to(plan, LOAD_BALANCER_AVAILABLE, "Deleting");
            cluster_status(plan).conditions.set(condition);
        }
        return;
    }

    let progress = observed.as_ref().map_err(Pending::from).and_then(|observed| {
        Planner { object: &object, spec: &spec.load_balancer, observed, context }.load_balancer()
    });
    let condition = match progress {
        Ok(listener) => {
            plan.set_state(&USED_DOCKER, &true);
            let endpoint = &mut plan.object.spec.control_plane_endpoint;
            endpoint.host.get_or_insert_with(|| listener.ip().to_string());
            endpoint.port = Some(listener.port().into());
            Condition::new(LOAD_BALANCER_AVAILABLE, true, "Available")
        }
        Err(pending) => {
            if let (Pending::Blocked { reason: reasons::LOAD_BALANCER_UNREACHABLE, .. }, Ok(time)) =
                (&pending, context.now.checked_add(PROBE_INTERVAL))
            {
                plan.recheck_at(time);
            }
            pending.add_to(plan, LOAD_BALANCER_AVAILABLE, "NotAvailable")
        }
    };
    let status = cluster_status(plan);
    status.conditions.set(condition);
    status.failure_domains = spec.failure_domains;
}

/// A node whose DevMachine exists is left to that DevMachine. One without would otherwise stay for ever.
fn leftover(observed: &Observed) -> Option<Pending> {
    if let Some(key) = observed.dev_machines.first() {
        return Some(blocked(
            reasons::WAITING_FOR_MACHINES,
            format!("Waiting for DevMachine {} to be deleted", key.name),
        ));
    }
    let containers =
        observed.containers.iter().map(|container| Action::RemoveContainer(container.name.clone()));
    let volumes = observed.volumes.iter().cloned().map(Action::RemoveVolume);
    let networks = observed.networks.iter().map(|network| Action::RemoveNetwork(network.name.clone()));
    containers.chain(volumes).chain(networks).next().map(Pending::from)
}

struct Planner<'a> {
    object: &'a DevCluster,
    spec: &'a DockerLoadBalancer,
    observed: &'a Observed,
    context: &'a Context,
}

impl Planner<'_> {
    /// Where the load balancer listens, once it is up to date.
    fn load_balancer(&self) -> Result<SocketAddrV4, Pending> {
        let Some(balancer) = self.observed.load_balancer() else { return Err(self.create()?.into()) };
        let container = balancer.name.clone();
        let listener = listener(self.object, balancer);
        match balancer.state {
            // It starts on our template, because a custom one can be checked only in a running container.
            ContainerState::Created | ContainerState::Stopped => {
                let config = self.render(haproxy::DEFAULT_TEMPLATE, listener)?;
                return Err(Action::StartLoadBalancer { container, config, listener }.into());
            }
            ContainerState::Paused => {
                return Err(blocked(
                    reasons::NOT_AVAILABLE,
                    format!("The load balancer is paused; run `docker unpause {container}`"),
                ));
            }
            ContainerState::Removing => return Err(Action::RemoveContainer(container).into()),
            ContainerState::Running => {}
        }
        let config = self.render(self.template()?, listener)?;
        if self.observed.applied.as_ref() != Some(&config) {
            return Err(Action::ConfigureLoadBalancer { container, config }.into());
        }
        if !self.observed.answers {
            let message = format!(
                "This host cannot connect to the load balancer at {listener}. It needs Docker Engine running as root \
                 on this same Linux host, and an haproxy configuration that binds that port"
            );
            return Err(blocked(reasons::LOAD_BALANCER_UNREACHABLE, message));
        }
        Ok(listener)
    }

    fn create(&self) -> Result<Action, Pending> {
        let Some(image) = self.observed.image.clone() else {
            return custom_image(self.spec)
                .map(Action::PullImage)
                .ok_or_else(|| missing_node_image(self.version()));
        };
        let identity = self.context.identity.clone();
        let owner = Owner { cluster: identity.clone(), identity, object: self.object.key() };
        let Some(network) = self.observed.networks.first() else {
            let network = Network { name: owner.name(self.object.name()), subnet: self.subnet()? };
            return Ok(Action::CreateNetwork(network, owner));
        };
        let requested = self.requested_address().filter(|address| network.subnet.contains(address));
        let container = Container {
            name: owner.name(&format!("{}-lb", self.object.name())),
            owner,
            role: ContainerRole::LoadBalancer,
            address: requested.unwrap_or(addresses::first_host(network.subnet)),
            state: ContainerState::Created,
        };
        Ok(Action::CreateContainer(ContainerSpec {
            container,
            image,
            network: network.name.clone(),
            node: None,
        }))
    }

    /// A version whose image the cluster needs anyway, if there is one.
    fn version(&self) -> &str {
        let mut versions =
            self.observed.machines.iter().filter_map(|machine| machine.spec.version.as_deref());
        versions
            .find(|version| keelwright_downloads::kubernetes(version).is_ok())
            .unwrap_or(DEFAULT_KUBERNETES_VERSION)
    }

    /// The endpoint, if it is already set to an address that we can provide. Any other is one that the
    /// user routes to the load balancer.
    fn requested_address(&self) -> Option<Ipv4Addr> {
        let host = self.object.spec.control_plane_endpoint.host.as_ref()?;
        host.parse().ok().filter(|address| addresses::assignable(*address))
    }

    fn subnet(&self) -> Result<Ipv4Net, Pending> {
        let network = self.context.cluster.iter().map(|cluster| &cluster.spec.cluster_network);
        let blocks = network
            .flat_map(|network| network.pods.iter().chain(&network.services))
            .flat_map(|ranges| &ranges.cidr_blocks);
        let mut taken = self.observed.taken.clone();
        taken.extend(blocks.filter_map(|block| block.parse::<Ipv4Net>().ok()));
        let Some(address) = self.requested_address() else {
            let message =
                "Docker networks and the host's routes leave no private /24 free; remove unused networks";
            return addresses::free_subnet(&taken).ok_or_else(|| blocked(reasons::NO_FREE_SUBNET, message));
        };
        let subnet = addresses::subnet_of(address);
        taken.iter().find(|other| addresses::overlap(subnet, **other)).map_or(Ok(subnet), |other| {
            let message =
                format!("spec.controlPlaneEndpoint.host needs the subnet {subnet}, but {other} is in use");
            Err(blocked(reasons::NO_FREE_SUBNET, message))
        })
    }

    fn template(&self) -> Result<&str, Pending> {
        let Some(name) = custom_template_name(self.spec) else { return Ok(haproxy::DEFAULT_TEMPLATE) };
        self.observed.custom_template.as_deref().ok_or_else(|| {
            let message = format!(
                "Waiting for the key value in ConfigMap {name}, which customHAProxyConfigTemplateRef names"
            );
            blocked(reasons::WAITING_FOR_TEMPLATE, message)
        })
    }

    fn render(&self, template: &str, listener: SocketAddrV4) -> Result<String, Pending> {
        let leaving = |node: &Container| {
            let mut machines = self.observed.machines.iter().filter(|machine| is_control_plane(*machine));
            machines.any(|machine| {
                machine.is_deleting() && machine.spec.infrastructure_ref.name == node.owner.object.name
            })
        };
        let nodes = || {
            self.observed.containers.iter().filter(|container| container.role == ContainerRole::ControlPlane)
        };
        // Draining the last server would cut off the controllers that are draining its node.
        let others_remain = !nodes().all(leaving);
        let servers: Vec<_> = nodes()
            .map(|node| Server {
                name: &node.name,
                address: node.address,
                draining: others_remain && leaving(node),
            })
            .collect();
        let server_port =
            self.context.cluster.as_ref().and_then(|cluster| cluster.spec.cluster_network.api_server_port);
        haproxy::render(template, listener.port(), port_or_default(server_port), &servers).map_err(|error| {
            blocked(
                reasons::INVALID_TEMPLATE,
                format!("The template that customHAProxyConfigTemplateRef names fails: {error}"),
            )
        })
    }
}
