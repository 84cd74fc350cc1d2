//! A DevMachine in Docker: a container that runs the Machine's bootstrap data.

mod plan;
#[cfg(test)]
mod tests;

use keelwright_api::dev::DevMachine;
use keelwright_client::redaction::log_tail;
use keelwright_engine::{Context, Error, View};
use keelwright_node_image::{self as node_image, Docker};
use keelwright_object::ApiObject;

pub(crate) use self::plan::plan;
use super::bootstrap::{self, Outcome};
use super::inspect::{self, ImageKind};
use super::objects::{CLUSTER, Container, ContainerRole, ContainerState, IDENTITY, Network};
use super::{Daemon, Unreachable, haproxy, observation};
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

pub(crate) async fn observe(
    daemon: &Daemon,
    object: &DevMachine,
    related: &RelatedObjects,
    context: &Context,
    view: &View,
) -> Result<Result<Observed, Unreachable>, Error> {
    let cluster = cluster_identity(related);
    daemon.watch(object.key(), &cluster, view.waker());
    let read = async {
        let docker = &daemon.docker().await?;
        let mut observed = Observed::read(docker, object, &context.identity).await?;
        if observed.bootstrap == Outcome::NotStarted && !object.is_deleting() {
            observed.environment = NodeEnvironment::read(docker, &cluster, &context.identity).await?;
            observed.environment.image = match (custom_image(object), related.version(object)) {
                (Some(image), _) => inspect::image(docker, image).await?,
                (None, Some(version)) => {
                    node_image::exists(docker, version).await?.then_some(ImageKind::Keelwright)
                }
                (None, None) => None,
            };
        }
        Ok(observed)
    };
    observation(read.await)
}

impl Observed {
    async fn read(docker: &Docker, object: &DevMachine, identity: &str) -> Result<Self, node_image::Error> {
        let mut observed = Self {
            container: inspect::containers(docker, IDENTITY, identity).await?.pop(),
            ..Self::default()
        };
        if object.is_deleting() {
            observed.volumes = inspect::volumes(docker, IDENTITY, identity).await?;
        } else if let Some(Container { name, state, .. }) = &observed.container {
            if *state == ContainerState::Stopped {
                observed.recent_output = inspect::recent_output(docker, name).await;
            }
            if object.status.as_ref().is_some_and(|status| status.conditions.is_true(BOOTSTRAP_COMPLETED)) {
                observed.bootstrap = Outcome::Succeeded;
            } else if *state == ContainerState::Running {
                let state = inspect::file(docker, name, &format!("{}/state", bootstrap::FOLDER)).await?;
                observed.bootstrap =
                    Outcome::read(state.as_deref(), &inspect::start_time(docker, name).await?);
                if observed.bootstrap == Outcome::Running {
                    let crashes =
                        inspect::file(docker, name, &format!("{}/crashes", bootstrap::FOLDER)).await?;
                    observed.recent_output = log_tail(&crashes.unwrap_or_default());
                }
            }
        }
        Ok(observed)
    }
}

impl NodeEnvironment {
    async fn read(docker: &Docker, cluster: &str, identity: &str) -> Result<Self, node_image::Error> {
        let mut neighbours = inspect::containers(docker, CLUSTER, cluster).await?;
        neighbours.retain(|container| container.owner.identity != identity);
        let is_balancing = |other: &&Container| {
            other.role == ContainerRole::LoadBalancer && other.state == ContainerState::Running
        };
        let load_balancer_config = match neighbours.iter().find(is_balancing) {
            Some(balancer) => inspect::file(docker, &balancer.name, haproxy::APPLIED).await?,
            None => None,
        };
        let network = inspect::networks(docker, cluster).await?.0.into_iter().next();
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
