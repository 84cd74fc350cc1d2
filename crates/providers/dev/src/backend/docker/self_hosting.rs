//! A Docker cluster whose own pods run the controllers. Its nodes need the Docker socket, and an image that no
//! registry has.
//!
//! The image's name is kept in a file in each of the cluster's containers, and each new node copies it from an
//! existing one. So it does not matter which management cluster makes the node, and nothing outlives the cluster.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use bollard::Docker;
use keelwright_node_image::{self as node_image, Tree, found};

use super::exec;
use super::inspect::Inspect;
use super::objects::{CLUSTER, Container, ContainerRole, ContainerState};

/// Where nodes and pods have the host's Docker socket.
pub const SOCKET: &str = "/var/run/docker.sock";
const IMAGE_FILE: &str = "/etc/keelwright/controller-image";
const BOOT_DEADLINE: Duration = Duration::from_mins(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot tell the group of the Docker socket {path}: {cause}")]
    NoSocket { path: String, cause: std::io::Error },
    #[error("the node {0} is not one of Keelwright's containers in this host's Docker")]
    NotOurs(String),
    #[error(
        "the container {0} lacks the Docker socket. Give every DevMachineTemplate of the cluster \
         `extraMounts: [{{hostPath: {SOCKET}, containerPath: {SOCKET}}}]`, as examples/self-hosted.yaml does"
    )]
    NotMounted(String),
    #[error(transparent)]
    Docker(#[from] node_image::Error),
}

/// The group that may use this host's Docker socket.
pub fn socket_group() -> Result<u32, Error> {
    let address = std::env::var("DOCKER_HOST").unwrap_or_default();
    let path = address.strip_prefix("unix://").unwrap_or(SOCKET);
    std::fs::metadata(path)
        .map(|socket| socket.gid())
        .map_err(|cause| Error::NoSocket { path: path.into(), cause })
}

/// The containers of a cluster whose nodes all have the socket.
pub struct Hosts(Vec<Container>);

impl Hosts {
    /// Finds the cluster by the name and provider ID of one of its Nodes.
    pub async fn of(docker: &Docker, node: &str, provider_id: &str) -> Result<Self, Error> {
        let not_ours = || Error::NotOurs(node.to_owned());
        let container = provider_id
            .strip_prefix("docker:////")
            .filter(|name| keelwright_api::naming::is_dns_subdomain(name));
        let (cluster, _) = describe(docker, container.ok_or_else(not_ours)?).await?.ok_or_else(not_ours)?;
        let containers = docker.containers(CLUSTER, &cluster).await?;
        for node in containers.iter().filter(|container| container.role != ContainerRole::LoadBalancer) {
            if let Some((_, false)) = describe(docker, &node.name).await? {
                return Err(Error::NotMounted(node.name.clone()));
            }
        }
        Ok(Self(containers))
    }

    /// Loads `image` into the nodes that run now, and has it loaded into all that are made later.
    pub async fn preload(&self, docker: &Docker, image: &str, progress: impl Fn(&str)) -> Result<(), Error> {
        node_image::pull(docker, image).await?;
        let running = || self.0.iter().filter(|container| container.state == ContainerState::Running);
        for container in running() {
            record(docker, &container.name, image).await?;
        }
        for node in running().filter(|container| container.role != ContainerRole::LoadBalancer) {
            progress(&format!("Loading {image} into {}", node.name));
            exec::await_boot(docker, &node.name, BOOT_DEADLINE).await?;
            exec::load_image(docker, &node.name, image).await?;
        }
        Ok(())
    }
}

/// Gives a new node the controllers' image, if its cluster has one.
pub(super) async fn load_controller_image(docker: &Docker, node: &str) -> Result<(), node_image::Error> {
    let Some((cluster, true)) = describe(docker, node).await? else { return Ok(()) };
    let mut peers = docker.containers(CLUSTER, &cluster).await?;
    peers.retain(|peer| peer.state == ContainerState::Running && peer.role != ContainerRole::Worker);
    peers.sort_by_key(|peer| peer.role != ContainerRole::LoadBalancer);
    for peer in peers {
        let Some(image) = docker.file(&peer.name, IMAGE_FILE).await? else { continue };
        record(docker, node, &image).await?;
        // The user may have pruned it, and a node without it is better than no node.
        if docker.image(&image).await?.is_some() {
            return exec::load_image(docker, node, &image).await;
        }
        tracing::warn!("{node} cannot run the controllers, because Docker no longer has their image {image}");
        break;
    }
    Ok(())
}

async fn record(docker: &Docker, container: &str, image: &str) -> Result<(), node_image::Error> {
    let mut files = Tree::default();
    files.file(IMAGE_FILE, 0o644, image);
    exec::upload(docker, container, &files).await
}

/// The identity of a container's cluster, and whether it has the socket. `None` unless it is one of ours.
async fn describe(docker: &Docker, container: &str) -> Result<Option<(String, bool)>, node_image::Error> {
    let details = found(docker.inspect_container(container, None).await);
    let details = details.map_err(node_image::Error::docker(format!("inspect the container {container}")))?;
    Ok(details.and_then(|details| {
        // `/var/run` is a link to `/run`.
        let is_socket = |path: &str| path == SOCKET || Some(path) == SOCKET.strip_prefix("/var");
        let has_socket =
            details.mounts.iter().flatten().any(|mount| mount.destination.as_deref().is_some_and(is_socket));
        Some((details.config?.labels?.remove(CLUSTER)?, has_socket))
    }))
}
