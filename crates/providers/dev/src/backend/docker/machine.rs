//! A DevMachine in Docker: a container that runs the Machine's bootstrap data.

mod plan;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use keelwright_api::dev::DevMachine;
use keelwright_client::redaction::log_tail;
use keelwright_engine::{Caller, Context, Endpoint, Error, Question, View};
use keelwright_node_image as node_image;
use keelwright_object::ApiObject;

pub(crate) use self::plan::plan;
use super::bootstrap::{self, Outcome};
use super::inspect::{ImageKind, Inspect};
use super::objects::{CLUSTER, Container, ContainerRole, ContainerState, IDENTITY, Network};
use super::{Daemon, Unreachable, endpoint, haproxy, observation};
use crate::related::RelatedObjects;

const CONTAINER_PROVISIONED: &str = "ContainerProvisioned";
const BOOTSTRAP_COMPLETED: &str = "BootstrapCompleted";
pub(crate) const CONDITIONS: [&str; 2] = [CONTAINER_PROVISIONED, BOOTSTRAP_COMPLETED];

#[derive(Default)]
pub(crate) struct Observed {
    container: Option<Container>,
    /// Read only during deletion.
    volumes: Vec<String>,
    bootstrap: Outcome,
    /// The end of a stopped container's log, or what crashes while the bootstrap runs.
    recent_output: String,
    /// Read only until the bootstrap has started.
    environment: NodeEnvironment,
}

/// What Docker has that a new node depends on.
#[derive(Default)]
struct NodeEnvironment {
    network: Option<Network>,
    /// The cluster's other containers.
    neighbours: Vec<Container>,
    load_balancer_config: Option<String>,
    /// `None` if Docker lacks the node's image.
    image: Option<ImageKind>,
}

/// Reads a DevMachine's container, and what a new one depends on.
#[derive(Clone)]
pub(crate) struct Inspection {
    daemon: Arc<dyn Daemon>,
    object: DevMachine,
    identity: String,
    cluster: String,
    version: Option<String>,
}

pub(crate) fn observe(
    daemon: &Arc<dyn Daemon>,
    object: &DevMachine,
    related: &RelatedObjects,
    context: &Context,
    view: &View,
) -> Inspection {
    let cluster = cluster_identity(related);
    daemon.watch(object.key(), &cluster, view.waker());
    let version = related.version(object).map(Into::into);
    Inspection {
        daemon: daemon.clone(),
        object: object.clone(),
        identity: context.identity.clone(),
        cluster,
        version,
    }
}

impl Question for Inspection {
    type Answer = Result<Observed, Unreachable>;

    fn endpoint(&self) -> Option<Endpoint> {
        endpoint()
    }

    async fn call(&self, _: &Caller<'_>) -> Result<Self::Answer, Error> {
        observation(self.read().await)
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("read its container in Docker")
    }
}

impl Inspection {
    async fn read(&self) -> Result<Observed, node_image::Error> {
        let Self { daemon, object, identity, cluster, version } = self;
        let docker = &*daemon.connect().await?;
        let mut observed = Observed::read(docker, object, identity).await?;
        if observed.bootstrap == Outcome::NotStarted && !object.is_deleting() {
            observed.environment = NodeEnvironment::read(docker, cluster, identity).await?;
            observed.environment.image = match (custom_image(object), version) {
                (Some(image), _) => docker.image(image).await?,
                (None, Some(version)) => {
                    docker.has_node_image(version).await?.then_some(ImageKind::Keelwright)
                }
                (None, None) => None,
            };
        }
        Ok(observed)
    }
}

impl Observed {
    async fn read(
        docker: &dyn Inspect,
        object: &DevMachine,
        identity: &str,
    ) -> Result<Self, node_image::Error> {
        let mut observed =
            Self { container: docker.containers(IDENTITY, identity).await?.pop(), ..Self::default() };
        if object.is_deleting() {
            observed.volumes = docker.volumes(IDENTITY, identity).await?;
        } else if let Some(Container { name, state, .. }) = &observed.container {
            if *state == ContainerState::Stopped {
                observed.recent_output = docker.recent_output(name).await;
            }
            if object.status.as_ref().is_some_and(|status| status.conditions.is_true(BOOTSTRAP_COMPLETED)) {
                observed.bootstrap = Outcome::Succeeded;
            } else if *state == ContainerState::Running {
                let state = docker.file(name, &format!("{}/state", bootstrap::FOLDER)).await?;
                observed.bootstrap = Outcome::read(state.as_deref(), &docker.start_time(name).await?);
                if observed.bootstrap == Outcome::Running {
                    let crashes = docker.file(name, &format!("{}/crashes", bootstrap::FOLDER)).await?;
                    observed.recent_output = log_tail(&crashes.unwrap_or_default());
                }
            }
        }
        Ok(observed)
    }
}

impl NodeEnvironment {
    async fn read(docker: &dyn Inspect, cluster: &str, identity: &str) -> Result<Self, node_image::Error> {
        let mut neighbours = docker.containers(CLUSTER, cluster).await?;
        neighbours.retain(|container| container.owner.identity != identity);
        let is_balancing = |other: &&Container| {
            other.role == ContainerRole::LoadBalancer && other.state == ContainerState::Running
        };
        let load_balancer_config = match neighbours.iter().find(is_balancing) {
            Some(balancer) => docker.file(&balancer.name, haproxy::APPLIED).await?,
            None => None,
        };
        let network = docker.networks(cluster).await?.0.into_iter().next();
        Ok(Self { network, neighbours, load_balancer_config, image: None })
    }
}

/// The DevCluster's stored identity; empty while there is no DevCluster.
fn cluster_identity(related: &RelatedObjects) -> String {
    related.dev_cluster.as_ref().map(keelwright_engine::state::identity).unwrap_or_default()
}

fn custom_image(object: &DevMachine) -> Option<&str> {
    object.spec.backend.docker.as_ref()?.custom_image.as_deref().filter(|image| !image.is_empty())
}
