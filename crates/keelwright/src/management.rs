//! A management cluster, as commands see it.

mod warnings;
mod watcher;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use keelwright_api::cluster::Cluster;
use keelwright_client::{KubeServer, Scope, Server};
use keelwright_local_plane::Plane;
use keelwright_object::{ApiObject, Key, Object, Resource};
pub(crate) use keelwright_status::{GroupKind, Snapshot};
use kube::api::{Api, ApiResource, DynamicObject};
use kube::{Client, Config};

pub(crate) use self::watcher::Watcher;
use crate::output;

const FIRST_ANSWER: Duration = Duration::from_secs(30);
/// An API server answers within a minute, or says that it cannot. A watch that is cut off is begun again.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub(crate) struct Management {
    client: Client,
    pub(crate) server: Arc<dyn Server>,
    /// Its name within a sentence, such as "the local plane in /home/ada/plane".
    pub(crate) name: String,
    /// The local plane, if that is what it is, however it was chosen.
    pub(crate) plane: Option<Plane>,
}

impl Management {
    /// Fails unless the cluster answers and serves Cluster API.
    pub(crate) async fn connect(config: Config, name: String, plane: Option<Plane>) -> Result<Self> {
        let connected = async {
            let client = client(config)?;
            let server = Arc::new(KubeServer::new(client.clone()));
            let management = Self { server, client, name: name.clone(), plane };
            let clusters = Resource::of::<Cluster>();
            let served = management.discover(&clusters.api_version(), &clusters.kind).await?;
            served
                .map(|_| management)
                .with_context(|| format!("it does not serve {}", clusters.api_version()))
        };
        let answer = tokio::time::timeout(FIRST_ANSWER, connected).await;
        answer.unwrap_or_else(|_| Err(anyhow!("it does not answer"))).map_err(|cause| {
            anyhow!("cannot use {name}: {cause}; choose another with --kubeconfig or --local")
        })
    }

    /// The namespace of whatever names none.
    pub(crate) fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub(crate) fn key(&self, name: &str) -> Key {
        Key::new(self.namespace(), name)
    }

    /// A kind at one version, and whether its objects have a namespace. `None` if it is not served.
    pub(crate) async fn discover(&self, api_version: &str, kind: &str) -> Result<Option<(Resource, bool)>> {
        self.server
            .discover(api_version, kind)
            .await
            .with_context(|| format!("cannot list the kinds in {api_version}"))
    }

    /// A kind at the version that the server prefers. `None` if it is not served.
    async fn resolve(&self, GroupKind { group, kind }: &GroupKind) -> Result<Option<Resource>> {
        let groups = self.client.list_api_groups().await.map_err(explain)?.groups;
        for version in
            groups.into_iter().filter(|served| served.name == *group).flat_map(|served| served.versions)
        {
            if let Some((resource, _)) = self.discover(&version.group_version, kind).await? {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    pub(crate) async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Object>> {
        let read =
            async { self.server.get(resource, key).await?.map(|json| object(resource, json)).transpose() };
        read.await.with_context(|| format!("cannot read {} {key}", resource.kind))
    }

    /// Like [`Self::get`], but absence is an error that names what there is instead.
    pub(crate) async fn require(&self, resource: &Resource, key: &Key) -> Result<Object> {
        if let Some(object) = self.get(resource, key).await? {
            return Ok(object);
        }
        // The user may lack the right to list, and then gets no hint.
        let (others, _) = self.list(resource, &Scope::default()).await.unwrap_or_default();
        let others = others.iter().map(|other| format!("{} -n {}", other.name(), other.namespace()));
        let hint =
            if others.len() == 0 { String::new() } else { format!("; there is {}", output::some_of(others)) };
        Err(anyhow!("there is no {} {} in namespace {}{hint}", resource.kind, key.name, key.namespace))
    }

    /// All objects in the scope, and the resource version from which to watch them.
    pub(crate) async fn list(&self, resource: &Resource, scope: &Scope) -> Result<(Vec<Object>, String)> {
        let whole = self.server.list_whole(resource, scope).await;
        let whole = whole.with_context(|| format!("cannot list {}", resource.plural))?;
        let objects = whole.items.into_iter().map(|json| object(resource, json));
        Ok((objects.collect::<Result<_>>()?, whole.resource_version))
    }

    /// A copy whose requests through [`Self::api`] put the server's warnings into the receiver.
    pub(crate) fn collecting_warnings(&self) -> (Self, Receiver<String>) {
        let (client, warnings) = warnings::collecting(self.client.clone());
        (Self { client, ..self.clone() }, warnings)
    }

    /// For the requests that controllers never make: server-side applies and dry runs.
    pub(crate) fn api(&self, resource: &Resource, namespace: &str) -> Api<DynamicObject> {
        let resource = ApiResource {
            api_version: resource.api_version(),
            group: resource.group.to_string(),
            version: resource.version.to_string(),
            kind: resource.kind.to_string(),
            plural: resource.plural.to_string(),
        };
        match namespace {
            "" => Api::all_with(self.client.clone(), &resource),
            _ => Api::namespaced_with(self.client.clone(), namespace, &resource),
        }
    }
}

/// A client whose requests end although the server has fallen silent.
pub(crate) fn client(mut config: Config) -> Result<Client> {
    config.read_timeout = Some(LONGEST_SILENCE);
    Client::try_from(config).map_err(explain)
}

fn object(resource: &Resource, json: serde_json::Value) -> Result<Object> {
    Object::from_json(resource.clone(), json)
        .with_context(|| format!("the server sent a malformed {}", resource.kind))
}

/// Turns "not found" into `None`.
pub(crate) fn found<T>(reply: kube::Result<T>) -> Result<Option<T>> {
    match reply {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(Some).map_err(explain),
    }
}

/// The part of a client's error that tells a user something.
pub(crate) fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        other => anyhow!(anyhow::Error::new(other).root_cause().to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_to_a_server_that_says_nothing_ends() {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut config = Config::new(format!("http://{}", silent.local_addr().unwrap()).parse().unwrap());
        (config.connect_timeout, config.write_timeout) = (None, None);
        let client = client(config).unwrap();
        let mut request = std::pin::pin!(client.list_api_groups());
        // The paused clock leaps ahead whenever the test is idle, also while the connection is being made.
        for _ in 0..1000 {
            if let Ok(answer) = tokio::time::timeout(LONGEST_SILENCE, &mut request).await {
                assert!(answer.is_err());
                return;
            }
        }
        panic!("the request never ended");
    }
}
