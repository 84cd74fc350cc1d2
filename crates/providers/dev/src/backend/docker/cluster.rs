//! A DevCluster in Docker: a bridge network, and haproxy in front of the control plane's containers.

mod plan;
#[cfg(test)]
mod tests;

use std::net::SocketAddrV4;

use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::ConfigMap;
use keelwright_api::cluster::Machine;
use keelwright_api::dev::{DevCluster, DevMachine, DockerCluster, DockerLoadBalancer};
use keelwright_downloads::{DEFAULT_KUBERNETES_VERSION, KUBERNETES_VERSIONS};
use keelwright_engine::{Context, Error, View};
use keelwright_node_image::{self as node_image, Docker};
use keelwright_object::{ApiObject, Key};

pub(crate) use self::plan::plan;
use super::objects::{CLUSTER, Container, ContainerRole, ContainerState, Network};
use super::{Daemon, Unreachable, haproxy, inspect, observation};

const LOAD_BALANCER_AVAILABLE: &str = "LoadBalancerAvailable";
pub(crate) const CONDITIONS: [&str; 1] = [LOAD_BALANCER_AVAILABLE];

const DEFAULT_PORT: u16 = 6443;

#[derive(Default)]
pub(crate) struct Observed {
    networks: Vec<Network>,
    /// Other Docker networks and the host's routes.
    taken: Vec<Ipv4Net>,
    /// The load balancer and all nodes.
    containers: Vec<Container>,
    /// Read only during deletion.
    volumes: Vec<String>,
    /// The DevMachines that exist for those containers. Read only during deletion.
    dev_machines: Vec<Key>,
    machines: Vec<Machine>,
    custom_template: Option<String>,
    /// An image that Docker has and that can run the load balancer. Read only while there is none.
    image: Option<String>,
    /// The configuration that the running load balancer has loaded.
    applied: Option<String>,
    /// Whether this host can connect to the running load balancer.
    answers: bool,
}

pub(crate) async fn observe(
    daemon: &Daemon,
    object: &DevCluster,
    spec: &DockerCluster,
    context: &Context,
    view: &View,
) -> Result<Result<Observed, Unreachable>, Error> {
    let mut observed = Observed::default();
    if let Some(cluster) = &context.cluster {
        observed.machines = view.in_cluster(object.namespace(), cluster.name()).await?;
    }
    if let Some(name) = custom_template_name(&spec.load_balancer) {
        let config_map = view.get::<ConfigMap>(object.namespace(), name).await?;
        observed.custom_template = config_map.and_then(|config_map| config_map.data?.remove("value"));
    }
    daemon.watch(object.key(), &context.identity, view.waker());
    let read = async { observed.read(&daemon.docker().await?, object, spec, &context.identity).await };
    if let Err(unreachable) = observation(read.await)? {
        return Ok(Err(unreachable));
    }
    if !object.is_deleting() {
        return Ok(Ok(observed));
    }
    for node in observed.containers.iter().filter(|container| container.role != ContainerRole::LoadBalancer) {
        let Key { namespace, name } = &node.owner.object;
        observed.dev_machines.extend(view.get::<DevMachine>(namespace, name).await?.map(|found| found.key()));
    }
    Ok(Ok(observed))
}

impl Observed {
    async fn read(
        &mut self,
        docker: &Docker,
        object: &DevCluster,
        spec: &DockerCluster,
        identity: &str,
    ) -> Result<(), node_image::Error> {
        (self.networks, self.taken) = inspect::networks(docker, identity).await?;
        self.containers = inspect::containers(docker, CLUSTER, identity).await?;
        if object.is_deleting() {
            self.volumes = inspect::volumes(docker, CLUSTER, identity).await?;
            return Ok(());
        }
        match self.load_balancer().cloned() {
            None => {
                self.taken.extend(inspect::host_routes().await);
                self.image = available_image(docker, &spec.load_balancer).await?;
            }
            Some(balancer) if balancer.state == ContainerState::Running => {
                self.applied = inspect::file(docker, &balancer.name, haproxy::APPLIED).await?;
                // Every probe is a failed handshake in an API server's log, so one success is enough.
                let conditions = object.status.as_ref().map(|status| &status.conditions);
                self.answers = conditions
                    .is_some_and(|conditions| conditions.is_true(LOAD_BALANCER_AVAILABLE))
                    || inspect::answers(listener(object, &balancer)).await;
            }
            Some(_) => {}
        }
        Ok(())
    }

    fn load_balancer(&self) -> Option<&Container> {
        self.containers.iter().find(|container| container.role == ContainerRole::LoadBalancer)
    }
}

async fn available_image(
    docker: &Docker,
    spec: &DockerLoadBalancer,
) -> Result<Option<String>, node_image::Error> {
    if let Some(image) = custom_image(spec) {
        return Ok(inspect::image(docker, &image).await?.map(|_| image));
    }
    // Every node image has haproxy.
    for version in [DEFAULT_KUBERNETES_VERSION].into_iter().chain(KUBERNETES_VERSIONS) {
        if node_image::exists(docker, version).await? {
            return Ok(Some(node_image::image_name(version)));
        }
    }
    Ok(None)
}

/// Where only one part is given, the other is that of kind's haproxy image, as upstream has it.
fn custom_image(spec: &DockerLoadBalancer) -> Option<String> {
    let [repository, tag] =
        [&spec.image_repository, &spec.image_tag].map(|part| part.as_deref().filter(|part| !part.is_empty()));
    repository.or(tag)?;
    Some(format!("{}/haproxy:{}", repository.unwrap_or("kindest"), tag.unwrap_or("v20230606-42a2262b")))
}

fn custom_template_name(spec: &DockerLoadBalancer) -> Option<&str> {
    Some(spec.custom_ha_proxy_config_template_ref.as_ref()?.name.as_deref().unwrap_or_default())
}

fn listener(object: &DevCluster, balancer: &Container) -> SocketAddrV4 {
    SocketAddrV4::new(balancer.address, port_or_default(object.spec.control_plane_endpoint.port))
}

fn port_or_default(port: Option<i32>) -> u16 {
    port.and_then(|port| port.try_into().ok()).unwrap_or(DEFAULT_PORT)
}
