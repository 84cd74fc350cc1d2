//! A DevCluster in Docker: a bridge network, and haproxy in front of the control plane's containers.

mod plan;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::SocketAddrV4;
use std::sync::Arc;

use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::ConfigMap;
use keelwright_api::cluster::Machine;
use keelwright_api::dev::{DevCluster, DevMachine, DockerCluster, DockerLoadBalancer};
use keelwright_contract::DEFAULT_API_PORT;
use keelwright_downloads::{DEFAULT_KUBERNETES_VERSION, KUBERNETES_VERSIONS};
use keelwright_engine::{Caller, Context, Endpoint, Error, Question, View};
use keelwright_node_image as node_image;
use keelwright_object::{ApiObject, Key};

pub(crate) use self::plan::plan;
use super::inspect::Inspect;
use super::objects::{CLUSTER, Container, ContainerRole, ContainerState, Network};
use super::{Daemon, Unreachable, endpoint, haproxy, observation};

const LOAD_BALANCER_AVAILABLE: &str = "LoadBalancerAvailable";
pub(crate) const CONDITIONS: [&str; 1] = [LOAD_BALANCER_AVAILABLE];

#[derive(Clone, Default)]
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

/// Reads what a DevCluster has in Docker.
#[derive(Clone)]
pub(crate) struct Inspection {
    daemon: Arc<dyn Daemon>,
    object: DevCluster,
    spec: DockerCluster,
    identity: String,
    /// With what the management cluster says. Its DevMachines are all of the namespace's.
    cached: Observed,
}

pub(crate) async fn observe(
    daemon: &Arc<dyn Daemon>,
    object: &DevCluster,
    spec: &DockerCluster,
    context: &Context,
    view: &View,
) -> Result<Inspection, Error> {
    let mut cached = Observed::default();
    if let Some(cluster) = &context.cluster {
        cached.machines = view.in_cluster(object.namespace(), cluster.name()).await?;
    }
    if let Some(name) = custom_template_name(&spec.load_balancer) {
        let config_map = view.get::<ConfigMap>(object.namespace(), name).await?;
        cached.custom_template = config_map.and_then(|config_map| config_map.data?.remove("value"));
    }
    if object.is_deleting() {
        cached.dev_machines =
            view.in_namespace(object.namespace()).await?.iter().map(DevMachine::key).collect();
    }
    daemon.watch(object.key(), &context.identity, view.waker());
    let (daemon, identity) = (daemon.clone(), context.identity.clone());
    Ok(Inspection { daemon, object: object.clone(), spec: spec.clone(), identity, cached })
}

impl Question for Inspection {
    type Answer = Result<Observed, Unreachable>;

    fn endpoint(&self) -> Option<Endpoint> {
        endpoint()
    }

    async fn call(&self, _: &Caller<'_>) -> Result<Self::Answer, Error> {
        let Self { daemon, object, spec, identity, cached } = self;
        let read = async {
            let mut observed = cached.clone();
            observed.read(&*daemon.connect().await?, object, spec, identity).await?;
            Ok(observed)
        };
        observation(read.await)
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("read its network and containers in Docker")
    }
}

impl Observed {
    async fn read(
        &mut self,
        docker: &dyn Inspect,
        object: &DevCluster,
        spec: &DockerCluster,
        identity: &str,
    ) -> Result<(), node_image::Error> {
        (self.networks, self.taken) = docker.networks(identity).await?;
        self.containers = docker.containers(CLUSTER, identity).await?;
        if object.is_deleting() {
            let nodes =
                self.containers.iter().filter(|container| container.role != ContainerRole::LoadBalancer);
            self.dev_machines.retain(|key| nodes.clone().any(|node| node.owner.object == *key));
            self.volumes = docker.volumes(CLUSTER, identity).await?;
            return Ok(());
        }
        match self.load_balancer().cloned() {
            None => {
                self.taken.extend(docker.host_routes().await);
                self.image = available_image(docker, &spec.load_balancer).await?;
            }
            Some(balancer) if balancer.state == ContainerState::Running => {
                self.applied = docker.file(&balancer.name, haproxy::APPLIED).await?;
                // Every probe is a failed handshake in an API server's log, so one success is enough.
                let conditions = object.status.as_ref().map(|status| &status.conditions);
                self.answers = conditions
                    .is_some_and(|conditions| conditions.is_true(LOAD_BALANCER_AVAILABLE))
                    || docker.answers(listener(object, &balancer)).await;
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
    docker: &dyn Inspect,
    spec: &DockerLoadBalancer,
) -> Result<Option<String>, node_image::Error> {
    if let Some(image) = custom_image(spec) {
        return Ok(docker.image(&image).await?.map(|_| image));
    }
    // Every node image has haproxy.
    for version in [DEFAULT_KUBERNETES_VERSION].into_iter().chain(KUBERNETES_VERSIONS) {
        if docker.has_node_image(version).await? {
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
    port.and_then(|port| port.try_into().ok()).unwrap_or(DEFAULT_API_PORT)
}
