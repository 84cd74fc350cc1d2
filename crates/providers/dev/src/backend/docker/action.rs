//! Every change that we make in Docker.

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddrV4;
use std::time::Duration;

use bollard::Docker;
use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};
use bollard::query_parameters::{
    CreateContainerOptions, KillContainerOptions, RemoveContainerOptions, RemoveVolumeOptions,
};
use keelwright_node_image::{Error, Tree, found};

use super::bootstrap::Scripts;
use super::capabilities::must_drop_sys_resource;
use super::container_spec::ContainerSpec;
use super::inspect::Inspect;
use super::launch::Launch;
use super::objects::{Network, Owner};
use super::{exec, haproxy};

/// haproxy listens within milliseconds. If it has not by the end of this, the planner says so.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(5);
const LISTEN_RETRY: Duration = Duration::from_millis(10);
const MTU: &str = "com.docker.network.driver.mtu";

#[derive(Clone, Debug)]
pub(crate) enum Action {
    PullImage(String),
    CreateNetwork(Network, Owner),
    CreateContainer(ContainerSpec),
    StartLoadBalancer {
        container: String,
        config: String,
        listener: SocketAddrV4,
    },
    ConfigureLoadBalancer {
        container: String,
        config: String,
    },
    /// The scripts go in first, so a node that has ever run has them whole.
    StartNode {
        container: String,
        scripts: Scripts,
    },
    Bootstrap(Launch),
    RemoveContainer(String),
    RemoveVolume(String),
    RemoveNetwork(String),
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PullImage(image) => write!(f, "pull the image {image}"),
            Self::CreateNetwork(Network { name, subnet }, _) => {
                write!(f, "create the network {name} at {subnet}")
            }
            Self::CreateContainer(container_spec) => {
                write!(f, "create the container {}", container_spec.container.name)
            }
            Self::StartLoadBalancer { container, .. } | Self::StartNode { container, .. } => {
                write!(f, "start the container {container}")
            }
            Self::ConfigureLoadBalancer { container, .. } => write!(f, "configure haproxy in {container}"),
            Self::Bootstrap(launch) => write!(f, "start the bootstrap in {}", launch.container),
            Self::RemoveContainer(name) => write!(f, "remove the container {name}"),
            Self::RemoveVolume(name) => write!(f, "remove the volume {name}"),
            Self::RemoveNetwork(name) => write!(f, "remove the network {name}"),
        }
    }
}

impl Action {
    pub(super) async fn perform(self, docker: &Docker) -> Result<(), Error> {
        let failed = Error::docker(self.to_string());
        match self {
            Self::PullImage(image) => keelwright_node_image::pull(docker, &image).await,
            Self::CreateNetwork(network, owner) => {
                let created = async {
                    let default = found(docker.inspect_network("bridge", None).await)?;
                    let options = default.and_then(|default| default.options).unwrap_or_default();
                    docker.create_network(network_request(network, &owner, options)).await
                };
                created.await.map(drop).map_err(failed)
            }
            Self::CreateContainer(container_spec) => {
                let options = CreateContainerOptions {
                    name: Some(container_spec.container.name.clone()),
                    ..Default::default()
                };
                let body = container_spec.body(must_drop_sys_resource(docker));
                docker.create_container(Some(options), body).await.map(drop).map_err(failed)
            }
            Self::StartLoadBalancer { container, config, listener } => {
                exec::upload(docker, &container, &copies(&config, &[haproxy::CONFIG, haproxy::APPLIED]))
                    .await?;
                docker.start_container(&container, None).await.map_err(failed)?;
                let listening = async {
                    while !docker.answers(listener).await {
                        tokio::time::sleep(LISTEN_RETRY).await;
                    }
                };
                let _ = tokio::time::timeout(LISTEN_TIMEOUT, listening).await;
                Ok(())
            }
            Self::ConfigureLoadBalancer { container, config } => {
                let write = async |path| exec::upload(docker, &container, &copies(&config, &[path])).await;
                write(haproxy::CANDIDATE).await?;
                exec::run(
                    docker,
                    &container,
                    &["haproxy", "-c", "-f", haproxy::CANDIDATE],
                    futures::stream::empty(),
                )
                .await?;
                write(haproxy::CONFIG).await?;
                let reload = KillContainerOptions { signal: "SIGUSR2".to_owned() };
                docker.kill_container(&container, Some(reload)).await.map_err(failed)?;
                write(haproxy::APPLIED).await
            }
            Self::StartNode { container, scripts } => {
                exec::upload(docker, &container, &scripts.files).await?;
                docker.start_container(&container, None).await.map_err(failed)
            }
            Self::Bootstrap(launch) => launch.perform(docker).await,
            Self::RemoveContainer(name) => {
                let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
                found(docker.remove_container(&name, Some(options)).await).map(drop).map_err(failed)
            }
            Self::RemoveVolume(name) => found(docker.remove_volume(&name, None::<RemoveVolumeOptions>).await)
                .map(drop)
                .map_err(failed),
            Self::RemoveNetwork(name) => found(docker.remove_network(&name).await).map(drop).map_err(failed),
        }
    }
}

/// The daemon's MTU applies only to its default network, whose `options` it is therefore taken from.
fn network_request(
    network: Network,
    owner: &Owner,
    mut options: HashMap<String, String>,
) -> NetworkCreateRequest {
    options.retain(|name, _| name == MTU);
    let range = IpamConfig { subnet: Some(network.subnet.to_string()), ..Default::default() };
    NetworkCreateRequest {
        name: network.name,
        driver: Some("bridge".to_owned()),
        ipam: Some(Ipam { config: Some(vec![range]), ..Default::default() }),
        labels: Some(owner.labels()),
        options: Some(options),
        ..Default::default()
    }
}

fn copies(content: &str, paths: &[&str]) -> Tree {
    let mut files = Tree::default();
    paths.iter().for_each(|path| files.file(path, 0o644, content));
    files
}

#[cfg(test)]
mod tests {
    use keelwright_object::Key;

    use super::*;

    #[test]
    fn a_network_takes_only_the_mtu_from_the_default_one() {
        let network = Network { name: "demo".into(), subnet: "10.1.2.0/24".parse().unwrap() };
        let owner = Owner { identity: "a".into(), cluster: "a".into(), object: Key::new("ns", "demo") };
        let default = [(MTU, "1400"), ("com.docker.network.bridge.name", "docker0")];
        let default = default.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let request = network_request(network, &owner, default.clone().into());
        assert_eq!(request.options, Some([default[0].clone()].into()));
    }
}
