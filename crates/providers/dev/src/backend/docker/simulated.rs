//! A Docker engine in memory, for the fault suite. It has every image, and a bootstrap succeeds at once.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::sync::Arc;

use async_trait::async_trait;
use ipnet::Ipv4Net;
use keelwright_engine::Waker;
use keelwright_node_image::Error;
use keelwright_object::Key;
use parking_lot::Mutex;

use super::inspect::{ImageKind, Inspect};
use super::objects::{Container, ContainerState, Network, Owner};
use super::{Action, Daemon, addresses, bootstrap, haproxy};

/// Clones are handles on the same engine.
#[derive(Clone, Default)]
pub struct SimulatedDocker(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    networks: Vec<(Network, Owner)>,
    containers: Vec<Container>,
    /// By container and path.
    files: BTreeMap<(String, String), String>,
    /// How many networks and containers were ever made.
    made: usize,
    wakers: Vec<Waker>,
}

/// The way from a controller to Docker, on which a change or its reply may be lost.
#[async_trait]
pub trait Link: Send + Sync {
    async fn send(
        &self,
        change: &str,
        apply: Box<dyn FnOnce() -> Result<(), String> + Send>,
    ) -> Result<(), String>;
}

#[derive(Clone)]
pub struct Connection {
    pub docker: SimulatedDocker,
    pub link: Arc<dyn Link>,
}

impl SimulatedDocker {
    /// The kind of each network and container, and the identity that it was made for.
    pub fn inventory(&self) -> Vec<(&'static str, String)> {
        let state = self.0.lock();
        let networks = state.networks.iter().map(|(_, owner)| ("network", owner.identity.clone()));
        networks
            .chain(state.containers.iter().map(|found| ("container", found.owner.identity.clone())))
            .collect()
    }

    /// How many networks and containers were ever made.
    pub fn made(&self) -> usize {
        self.0.lock().made
    }
}

impl State {
    fn apply(&mut self, action: Action) -> Result<(), String> {
        self.wakers.drain(..).for_each(|waker| waker.wake());
        match action {
            Action::PullImage(_) | Action::RemoveVolume(_) => {}
            Action::CreateNetwork(network, owner) => {
                let clashes = |other: &Network| {
                    other.name == network.name || addresses::overlap(other.subnet, network.subnet)
                };
                refuse_if(
                    self.networks.iter().any(|(other, _)| clashes(other)),
                    "the name or the range is in use",
                )?;
                self.networks.push((network, owner));
                self.made += 1;
            }
            Action::CreateContainer(spec) => {
                refuse_if(self.container(&spec.container.name).is_ok(), "the name is in use")?;
                self.containers.push(spec.container);
                self.made += 1;
            }
            Action::StartLoadBalancer { container, config, .. } => {
                self.write(&container, haproxy::APPLIED, config)?;
                self.start(&container)?;
            }
            Action::ConfigureLoadBalancer { container, config } => {
                self.write(&container, haproxy::APPLIED, config)?
            }
            Action::StartNode { container, .. } => self.start(&container)?,
            Action::Bootstrap(launch) => {
                self.write(
                    &launch.container,
                    &format!("{}/state", bootstrap::FOLDER),
                    "v1 exited 0\n".into(),
                )?;
            }
            Action::RemoveContainer(name) => {
                self.containers.retain(|container| container.name != name);
                self.files.retain(|(container, _), _| *container != name);
            }
            Action::RemoveNetwork(name) => {
                let Some(index) = self.networks.iter().position(|(network, _)| network.name == name) else {
                    return Ok(());
                };
                let subnet = self.networks[index].0.subnet;
                refuse_if(
                    self.containers.iter().any(|on| subnet.contains(&on.address)),
                    "it has active endpoints",
                )?;
                self.networks.remove(index);
            }
        }
        Ok(())
    }

    fn container(&mut self, name: &str) -> Result<&mut Container, String> {
        self.containers.iter_mut().find(|found| found.name == name).ok_or_else(|| "no such container".into())
    }

    fn start(&mut self, name: &str) -> Result<(), String> {
        let address = self.container(name)?.address;
        let has_it = |other: &Container| {
            other.name != name && other.address == address && other.state == ContainerState::Running
        };
        refuse_if(self.containers.iter().any(has_it), "the address is in use")?;
        self.container(name)?.state = ContainerState::Running;
        Ok(())
    }

    fn write(&mut self, container: &str, path: &str, text: String) -> Result<(), String> {
        self.container(container)?;
        self.files.insert((container.into(), path.into()), text);
        Ok(())
    }
}

fn refuse_if(is_refused: bool, reason: &str) -> Result<(), String> {
    if is_refused { Err(reason.into()) } else { Ok(()) }
}

#[async_trait]
impl Daemon for Connection {
    async fn connect(&self) -> Result<Box<dyn Inspect>, Error> {
        Ok(Box::new(self.docker.clone()))
    }

    async fn perform(&self, action: Action) -> Result<(), Error> {
        let (change, docker) = (action.to_string(), self.docker.clone());
        let sent = self.link.send(&change, Box::new(move || docker.0.lock().apply(action))).await;
        sent.map_err(|reason| Error::Docker { action: change, reason })
    }

    fn watch(&self, _: Key, _: &str, waker: Waker) {
        self.docker.0.lock().wakers.push(waker);
    }

    fn forget(&self, _: &Key) {}
}

#[async_trait]
impl Inspect for SimulatedDocker {
    async fn containers(&self, label: &str, value: &str) -> Result<Vec<Container>, Error> {
        let mut containers = self.0.lock().containers.clone();
        containers.retain(|container| container.labels().get(label).is_some_and(|found| found == value));
        containers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(containers)
    }

    async fn volumes(&self, _: &str, _: &str) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    async fn networks(&self, cluster: &str) -> Result<(Vec<Network>, Vec<Ipv4Net>), Error> {
        let (own, others): (Vec<_>, Vec<_>) =
            self.0.lock().networks.iter().cloned().partition(|(_, owner)| owner.identity == cluster);
        Ok((
            own.into_iter().map(|(network, _)| network).collect(),
            others.into_iter().map(|(network, _)| network.subnet).collect(),
        ))
    }

    async fn host_routes(&self) -> Vec<Ipv4Net> {
        Vec::new()
    }

    async fn image(&self, _: &str) -> Result<Option<ImageKind>, Error> {
        Ok(Some(ImageKind::Keelwright))
    }

    async fn start_time(&self, _: &str) -> Result<String, Error> {
        Ok(String::new())
    }

    async fn file(&self, container: &str, path: &str) -> Result<Option<String>, Error> {
        Ok(self.0.lock().files.get(&(container.into(), path.into())).cloned())
    }

    async fn recent_output(&self, _: &str) -> String {
        String::new()
    }

    async fn has_node_image(&self, _: &str) -> Result<bool, Error> {
        Ok(true)
    }

    async fn answers(&self, _: SocketAddrV4) -> bool {
        true
    }
}
