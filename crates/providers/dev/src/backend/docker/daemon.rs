//! This process's link to Docker: a connection made on first use, and wake-ups from its events.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bollard::Docker;
use bollard::models::{EventMessage, EventMessageTypeEnum};
use bollard::query_parameters::EventsOptions;
use futures::StreamExt;
use keelwright_engine::Waker;
use keelwright_node_image::Error;
use keelwright_object::Key;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::Action;
use super::inspect::Inspect;
use super::objects::{CLUSTER, ContainerRole};

/// Reading a container causes none of these, so a settled cluster is not reconciled.
const EVENTS: &str = "create start die destroy pause unpause extract-to-dir exec_die import load pull tag";
const RECONNECT: Duration = Duration::from_secs(1);

/// For each object, the identity of its DevCluster and how to wake it.
type Watchers = Mutex<HashMap<Key, (String, Waker)>>;

/// One controller's access to a Docker engine.
#[async_trait]
pub(crate) trait Daemon: Send + Sync {
    async fn connect(&self) -> Result<Box<dyn Inspect>, Error>;

    async fn perform(&self, action: Action) -> Result<(), Error>;

    /// Wakes `object` when anything of its cluster changes, an image appears, or Docker comes or goes.
    /// Call it before reading.
    fn watch(&self, object: Key, cluster: &str, waker: Waker);

    fn forget(&self, object: &Key);
}

#[derive(Default)]
pub(crate) struct LocalDaemon {
    /// Dropped when Docker goes away, so that the next reconcile reports that.
    docker: Arc<Mutex<Option<Docker>>>,
    watchers: Arc<Watchers>,
    /// Dropped with the controller, which ends it.
    listener: Mutex<JoinSet<()>>,
}

impl LocalDaemon {
    async fn docker(&self) -> Result<Docker, Error> {
        if let Some(docker) = self.docker.lock().clone() {
            return Ok(docker);
        }
        let docker = keelwright_node_image::connect().await?;
        Ok(self.docker.lock().insert(docker).clone())
    }
}

#[async_trait]
impl Daemon for LocalDaemon {
    async fn connect(&self) -> Result<Box<dyn Inspect>, Error> {
        Ok(Box::new(self.docker().await?))
    }

    async fn perform(&self, action: Action) -> Result<(), Error> {
        action.perform(&self.docker().await?).await
    }

    fn watch(&self, object: Key, cluster: &str, waker: Waker) {
        self.watchers.lock().insert(object, (cluster.to_owned(), waker));
        let mut listener = self.listener.lock();
        if listener.is_empty() {
            listener.spawn(listen(self.docker.clone(), self.watchers.clone()));
        }
    }

    fn forget(&self, object: &Key) {
        self.watchers.lock().remove(object);
    }
}

async fn listen(connection: Arc<Mutex<Option<Docker>>>, watchers: Arc<Watchers>) {
    loop {
        if let Ok(docker) = keelwright_node_image::connect().await {
            let filters = [("event".to_owned(), EVENTS.split(' ').map(str::to_owned).collect())];
            // The stream opens some time after the wake-up below; `since` replays what happens in between.
            let since = jiff::Timestamp::now().as_second().to_string();
            let options = EventsOptions { since: Some(since), until: None, filters: Some(filters.into()) };
            let mut events = docker.events(Some(options));
            wake(&watchers, None);
            while let Some(Ok(event)) = events.next().await {
                if event.typ != Some(EventMessageTypeEnum::CONTAINER) {
                    // An image or a network may concern any cluster.
                    wake(&watchers, None);
                } else if let Some(cluster) = cluster_of(&event) {
                    await_listing(&docker, &event).await;
                    wake(&watchers, Some(cluster));
                }
            }
            connection.lock().take();
            wake(&watchers, None);
        }
        tokio::time::sleep(RECONNECT).await;
    }
}

/// Docker reports that a container has exited while its list still shows it running. Inspecting the container
/// waits for the lock under which both happen.
async fn await_listing(docker: &Docker, event: &EventMessage) {
    let container = event.actor.as_ref().and_then(|actor| actor.id.as_deref());
    if let (Some("die"), Some(container)) = (event.action.as_deref(), container) {
        let _ = docker.inspect_container(container, None).await;
    }
}

/// The cluster that a container's event concerns, if any.
fn cluster_of(event: &EventMessage) -> Option<&str> {
    let labels = event.actor.as_ref()?.attributes.as_ref()?;
    // A program that ends in a node may be its bootstrap. One in a load balancer changes nothing.
    let is_noise = event.action.as_deref() == Some("exec_die")
        && ContainerRole::of(labels)? == ContainerRole::LoadBalancer;
    if is_noise { None } else { labels.get(CLUSTER).map(String::as_str) }
}

fn wake(watchers: &Watchers, only: Option<&str>) {
    let watchers = watchers.lock();
    let concerned = watchers.values().filter(|(cluster, _)| only.is_none_or(|only| only == cluster));
    concerned.for_each(|(_, waker)| waker.wake());
}
