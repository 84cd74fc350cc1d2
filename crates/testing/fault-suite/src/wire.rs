//! The network between the controllers and the API servers, where faults strike.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use keelwright_client::{
    Connector, KubeconfigError, Page, Part, Preconditions, Scope, Server, ServerError, Tunnel, WatchEvents,
};
use keelwright_object::{Key, Resource};
use keelwright_provider_dev::in_memory::World;
use keelwright_provider_dev::simulated_docker::Link;
use serde_json::Value;

/// A write, as it passes.
pub(crate) struct Passing<'a> {
    pub(crate) verb: &'static str,
    pub(crate) resource: &'a Resource,
    pub(crate) key: Key,
    /// It does not go to the management cluster.
    pub(crate) in_workload: bool,
    /// The object or patch.
    pub(crate) body: &'a Value,
}

impl Passing<'_> {
    pub(crate) fn refreshes_token(&self) -> bool {
        self.in_workload && self.verb == "patch" && self.resource.kind == "Secret"
    }

    /// Whether it makes a bootstrap token, or puts one into bootstrap data that exists.
    pub(crate) fn renews_token(&self) -> bool {
        let key = if self.in_workload { "token-id" } else { "token" };
        self.resource.kind == "Secret"
            && self.in_workload == (self.verb == "create")
            && self.body["data"].get(key).is_some()
    }
}

impl std::fmt::Display for Passing<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} {}", self.verb, self.resource.kind, self.key.name)?;
        if self.verb != "patch" || self.resource.kind == "Secret" || self.body.get("binaryData").is_some() {
            return Ok(());
        }
        let mut patch = self.body.clone();
        patch["metadata"].as_object_mut().and_then(|metadata| metadata.remove("resourceVersion"));
        for condition in
            patch.pointer_mut("/status/conditions").and_then(Value::as_array_mut).into_iter().flatten()
        {
            *condition = condition["reason"].take();
        }
        write!(f, " {patch}")
    }
}

pub(crate) enum Fate {
    Arrives,
    Fails(ServerError),
    /// The sender is dead.
    Vanishes,
}

/// Decides what happens to the requests of one controller process.
pub(crate) trait Weather: Send + Sync {
    /// The time that a request takes on its way.
    fn latency(&self) -> Duration;
    /// The time that a watch event takes, or `None` if the watch breaks and the event is lost.
    fn lag(&self, resource: &Resource) -> Option<Duration>;
    fn of_request(&self, write: &Passing) -> Fate;
    /// Called once a write has been carried out.
    fn of_reply(&self, write: &Passing) -> Fate;
}

pub(crate) struct Wire {
    pub(crate) server: Arc<dyn Server>,
    pub(crate) weather: Arc<dyn Weather>,
    pub(crate) in_workload: bool,
}

impl Fate {
    async fn meet(self) -> Result<(), ServerError> {
        match self {
            Self::Arrives => Ok(()),
            Self::Fails(error) => Err(error),
            Self::Vanishes => std::future::pending().await,
        }
    }
}

/// The real client has deadlines of its own.
async fn in_time<T>(request: impl Future<Output = Result<T, ServerError>>) -> Result<T, ServerError> {
    let answer = tokio::time::timeout(Duration::from_secs(10), request).await;
    answer.map_err(|_| ServerError::Unanswered("no answer in time".into()))?
}

impl Wire {
    async fn travel(&self) {
        tokio::time::sleep(self.weather.latency()).await;
    }

    async fn write<T>(
        &self,
        (verb, resource, key, body): (&'static str, &Resource, &Key, &Value),
        request: impl Future<Output = Result<T, ServerError>>,
    ) -> Result<T, ServerError> {
        pass(
            &*self.weather,
            &Passing { verb, resource, key: key.clone(), in_workload: self.in_workload, body },
            request,
        )
        .await
    }
}

async fn pass<T>(
    weather: &dyn Weather,
    write: &Passing<'_>,
    request: impl Future<Output = Result<T, ServerError>>,
) -> Result<T, ServerError> {
    tokio::time::sleep(weather.latency()).await;
    weather.of_request(write).meet().await?;
    let reply = in_time(request).await?;
    weather.of_reply(write).meet().await?;
    tokio::time::sleep(weather.latency()).await;
    Ok(reply)
}

/// A change in Docker or a cloud counts as a write, and meets the same faults.
pub(crate) async fn change_outside<T>(
    weather: &dyn Weather,
    system: &str,
    change: &str,
    request: impl Future<Output = Result<T, ServerError>>,
) -> Result<T, ServerError> {
    let (resource, key) = (&Resource::named("v1", system), Key::new("", change));
    pass(weather, &Passing { verb: "ask", resource, key, in_workload: true, body: &Value::Null }, request)
        .await
}

pub(crate) struct DockerLink(pub(crate) Arc<dyn Weather>);

#[async_trait]
impl Link for DockerLink {
    async fn send(
        &self,
        change: &str,
        apply: Box<dyn FnOnce() -> Result<(), String> + Send>,
    ) -> Result<(), String> {
        let sent = change_outside(&*self.0, "Docker", change, async { Ok(apply()) }).await;
        sent.map_err(|error| error.to_string())?
    }
}

#[async_trait]
impl Server for Wire {
    async fn list(
        &self,
        resource: &Resource,
        scope: &Scope,
        next: Option<&str>,
    ) -> Result<Page, ServerError> {
        self.travel().await;
        in_time(self.server.list(resource, scope, next)).await
    }

    async fn watch(
        &self,
        resource: &Resource,
        scope: &Scope,
        since: &str,
    ) -> Result<WatchEvents, ServerError> {
        let (weather, watched) = (self.weather.clone(), resource.clone());
        let changes = in_time(self.server.watch(resource, scope, since)).await?.map(move |change| {
            let arrival = weather.lag(&watched).map(tokio::time::sleep);
            async {
                arrival.ok_or_else(|| ServerError::Unanswered("injected break of the watch".into()))?.await;
                change
            }
        });
        // Events are under way together and arrive in order.
        Ok(changes.buffered(1024).boxed())
    }

    async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, ServerError> {
        let object = in_time(self.server.get(resource, key)).await;
        self.travel().await;
        object
    }

    async fn create(&self, resource: &Resource, object: &Value) -> Result<Value, ServerError> {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        let key = Key::new(text("namespace"), text("name"));
        self.write(("create", resource, &key, object), self.server.create(resource, object)).await
    }

    async fn patch(
        &self,
        resource: &Resource,
        key: &Key,
        part: Part,
        patch: &Value,
    ) -> Result<Value, ServerError> {
        self.write(("patch", resource, key, patch), self.server.patch(resource, key, part, patch)).await
    }

    async fn apply(
        &self,
        resource: &Resource,
        key: &Key,
        object: &Value,
        dry_run: bool,
    ) -> Result<Value, ServerError> {
        let request = self.server.apply(resource, key, object, dry_run);
        if dry_run {
            self.travel().await;
            return in_time(request).await;
        }
        let verb = if object["metadata"]["uid"].is_null() { "create" } else { "apply" };
        self.write((verb, resource, key, object), request).await
    }

    async fn delete(
        &self,
        resource: &Resource,
        key: &Key,
        only_if: &Preconditions,
    ) -> Result<Option<Value>, ServerError> {
        self.write(("delete", resource, key, &Value::Null), self.server.delete(resource, key, only_if)).await
    }

    async fn evict(&self, pod: &Key, uid: &str) -> Result<(), ServerError> {
        self.write(("evict", &Resource::named("v1", "Pod"), pod, &Value::Null), self.server.evict(pod, uid))
            .await
    }

    async fn ping(&self) -> Result<(), ServerError> {
        in_time(self.server.ping()).await
    }

    async fn previous_log(&self, pod: &Key, lines: u16) -> Result<String, ServerError> {
        in_time(self.server.previous_log(pod, lines)).await
    }

    async fn port_forward(&self, pod: &Key, port: u16) -> Result<Box<dyn Tunnel>, ServerError> {
        self.travel().await;
        in_time(self.server.port_forward(pod, port)).await
    }
}

/// Puts a [`Wire`] before each workload cluster.
pub(crate) struct Wiring {
    pub(crate) world: World,
    pub(crate) weather: Arc<dyn Weather>,
}

#[async_trait]
impl Connector for Wiring {
    async fn connect(&self, kubeconfig: &[u8]) -> Result<Arc<dyn Server>, KubeconfigError> {
        let server = self.world.connect(kubeconfig).await?;
        Ok(Arc::new(Wire { server, weather: self.weather.clone(), in_workload: true }))
    }
}
