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
use super::inspect::{self, Flavor};
use super::objects::{CLUSTER, Container, IDENTITY, Network, Role, State};
use super::{Host, Unreachable, haproxy, observation};
use crate::machine::Surroundings;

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
    last_words: String,
    /// Read only until the bootstrap has started.
    site: Site,
}

/// Where a new node goes.
#[derive(Default)]
struct Site {
    network: Option<Network>,
    /// The cluster's other containers.
    neighbours: Vec<Container>,
    load_balancer_config: Option<String>,
    /// `None` if Docker lacks the node's image.
    image: Option<Flavor>,
}

pub(crate) async fn observe(
    host: &Host,
    object: &DevMachine,
    surroundings: &Surroundings,
    context: &Context,
    view: &View,
) -> Result<Result<Observed, Unreachable>, Error> {
    let cluster = cluster_identity(surroundings, context);
    host.watch(object.key(), &cluster, view.waker());
    let read = async {
        let docker = &host.docker().await?;
        let mut observed = Observed::read(docker, object, &context.identity).await?;
        if observed.bootstrap == Outcome::NotStarted && !object.is_deleting() {
            observed.site = Site::read(docker, &cluster, &context.identity).await?;
            observed.site.image = match (custom_image(object), surroundings.version(object)) {
                (Some(image), _) => inspect::image(docker, image).await?,
                (None, Some(version)) => {
                    node_image::exists(docker, version).await?.then_some(Flavor::Keelwright)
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
            if *state == State::Stopped {
                observed.last_words = inspect::last_words(docker, name).await;
            }
            if object.status.as_ref().is_some_and(|status| status.conditions.is_true(BOOTSTRAP_COMPLETED)) {
                observed.bootstrap = Outcome::Succeeded;
            } else if *state == State::Running {
                let state = inspect::file(docker, name, &format!("{}/state", bootstrap::FOLDER)).await?;
                observed.bootstrap =
                    Outcome::read(state.as_deref(), &inspect::start_time(docker, name).await?);
                if observed.bootstrap == Outcome::Running {
                    let crashes =
                        inspect::file(docker, name, &format!("{}/crashes", bootstrap::FOLDER)).await?;
                    observed.last_words = log_tail(&crashes.unwrap_or_default());
                }
            }
        }
        Ok(observed)
    }
}

impl Site {
    async fn read(docker: &Docker, cluster: &str, identity: &str) -> Result<Self, node_image::Error> {
        let mut neighbours = inspect::containers(docker, CLUSTER, cluster).await?;
        neighbours.retain(|container| container.owner.identity != identity);
        let is_balancing =
            |other: &&Container| other.role == Role::LoadBalancer && other.state == State::Running;
        let load_balancer_config = match neighbours.iter().find(is_balancing) {
            Some(balancer) => inspect::file(docker, &balancer.name, haproxy::APPLIED).await?,
            None => None,
        };
        let network = inspect::networks(docker, cluster).await?.0.into_iter().next();
        Ok(Self { network, neighbours, load_balancer_config, image: None })
    }
}

/// The DevCluster's stored identity; empty while there is no DevCluster.
fn cluster_identity(surroundings: &Surroundings, context: &Context) -> String {
    let dev_cluster = surroundings.dev_cluster.as_ref();
    dev_cluster.map(|dev_cluster| Context::new(dev_cluster, None, context.now).identity).unwrap_or_default()
}

fn custom_image(object: &DevMachine) -> Option<&str> {
    object.spec.backend.docker.as_ref()?.custom_image.as_deref().filter(|image| !image.is_empty())
}
