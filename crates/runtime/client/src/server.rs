//! The one seam between Keelwright and a Kubernetes API server, real or simulated.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use keelwright_object::{Key, Resource};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

/// The field manager of the controllers' other writes.
pub const FIELD_MANAGER: &str = "keelwright-controllers";
/// The field manager of every apply. It is Cluster API's, so a fleet that is taken over keeps its ownership.
pub const APPLY_MANAGER: &str = "capi-topology";
const LIST_RETRIES: u32 = 10;
const LIST_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The requests that Keelwright makes. Objects are JSON, and no write is retried.
#[async_trait]
pub trait Server: Send + Sync {
    /// One page of a consistent list. `next` comes from the page before.
    async fn list(&self, resource: &Resource, scope: &Scope, next: Option<&str>)
    -> Result<Page, ServerError>;

    /// Every page of a list, as one.
    ///
    /// An API server fills its cache of a custom kind on the first request for it, and until then refuses a list
    /// with a selector with code 429. That is waited out.
    async fn list_whole(&self, resource: &Resource, scope: &Scope) -> Result<Page, ServerError> {
        let mut retries = 0..LIST_RETRIES;
        let mut whole = loop {
            match self.list(resource, scope, None).await {
                Err(ServerError::Refused { code: 429, .. }) if retries.next().is_some() => {
                    tokio::time::sleep(LIST_RETRY_PAUSE).await;
                }
                first => break first?,
            }
        };
        while let Some(next) = whole.next.take() {
            let page = self.list(resource, scope, Some(&next)).await?;
            whole.items.extend(page.items);
            whole.next = page.next;
        }
        Ok(whole)
    }

    /// The objects of [`Self::list_whole`]. A kind that is not served has none.
    async fn list_all(&self, resource: &Resource, scope: &Scope) -> Result<Vec<Value>, ServerError> {
        match self.list_whole(resource, scope).await {
            Err(ServerError::Refused { code: 404, .. }) => Ok(Vec::new()),
            answer => Ok(answer?.items),
        }
    }

    /// The changes after resource version `since`. The stream may end at any time.
    async fn watch(
        &self,
        resource: &Resource,
        scope: &Scope,
        since: &str,
    ) -> Result<WatchEvents, ServerError>;

    async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, ServerError>;

    async fn create(&self, resource: &Resource, object: &Value) -> Result<Value, ServerError>;

    /// Applies a JSON merge patch. A `metadata.resourceVersion` in it is a precondition.
    async fn patch(
        &self,
        resource: &Resource,
        key: &Key,
        part: Part,
        patch: &Value,
    ) -> Result<Value, ServerError>;

    /// Server-side apply as [`APPLY_MANAGER`], which wins every conflict and creates what is missing. A UID or
    /// resource version in the object is a precondition. A dry run answers alike and stores nothing.
    ///
    /// Only the management cluster is asked for this.
    async fn apply(
        &self,
        _resource: &Resource,
        _key: &Key,
        _object: &Value,
        _dry_run: bool,
    ) -> Result<Value, ServerError> {
        Err(ServerError::Refused { code: 415, message: "this server takes no server-side apply".into() })
    }

    /// Returns the object if finalizers or a grace period keep it for now.
    async fn delete(
        &self,
        resource: &Resource,
        key: &Key,
        only_if: &Preconditions,
    ) -> Result<Option<Value>, ServerError>;

    /// The resource that serves a kind, and whether its objects have a namespace. `None` if none does.
    async fn discover(
        &self,
        _api_version: &str,
        _kind: &str,
    ) -> Result<Option<(Resource, bool)>, ServerError> {
        Err(ServerError::Refused { code: 405, message: "this server has no discovery".into() })
    }

    /// Asks for a pod to go. A disruption budget refuses with code 429.
    async fn evict(&self, pod: &Key, uid: &str) -> Result<(), ServerError>;

    /// Succeeds if the server answers, and accepts our credentials.
    async fn ping(&self) -> Result<(), ServerError>;

    /// The last lines that the pod's only container wrote before its latest restart.
    async fn previous_log(&self, _pod: &Key, _lines: u16) -> Result<String, ServerError> {
        Err(ServerError::Refused { code: 405, message: "this server keeps no logs".into() })
    }

    async fn port_forward(&self, pod: &Key, port: u16) -> Result<Box<dyn Tunnel>, ServerError>;
}

/// Turns a workload cluster's kubeconfig into a client with a connection of its own, yet to be made.
#[async_trait]
pub trait Connector: Send + Sync {
    async fn connect(&self, kubeconfig: &[u8]) -> Result<Arc<dyn Server>, KubeconfigError>;
}

/// Why a kubeconfig gives no client. It quotes nothing of the kubeconfig.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KubeconfigError {
    #[error("it is not a kubeconfig")]
    Malformed,
    #[error("it sets {0}, and only embedded credentials are allowed")]
    UsesThisHost(&'static str),
    #[error("{0}")]
    Unusable(String),
}

/// A byte stream to a port of a pod.
pub trait Tunnel: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Tunnel for T {}

/// Which objects of a kind to list or watch; by default all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub namespace: Option<String>,
    /// A label selector in query syntax.
    pub labels: Option<String>,
    /// A field selector in query syntax.
    pub fields: Option<String>,
    pub metadata_only: bool,
    /// Lists the objects as they were at this resource version. Code 410 says that it is too long ago.
    pub at: Option<String>,
    /// Lets the server answer from its watch cache, which may be a moment behind. Otherwise it may have to decode
    /// every object of the kind from etcd, however few the selectors match.
    pub may_lag: bool,
}

impl Scope {
    /// The one object with this key.
    pub fn named(Key { namespace, name }: Key) -> Self {
        let namespace = (!namespace.is_empty()).then_some(namespace);
        Self { namespace, fields: Some(format!("metadata.name={name}")), ..Self::default() }
    }

    /// Whether the object is certain to be listed. Selectors other than `key` and `key=value` are left to the server.
    pub fn surely_includes(&self, object: &Value) -> bool {
        fn terms(selector: Option<&str>) -> impl Iterator<Item = &str> {
            selector.into_iter().flat_map(|selector| selector.split(','))
        }
        let metadata = &object["metadata"];
        let has_label = |term: &str| match term.split_once('=') {
            Some((key, value)) => metadata["labels"][key] == value,
            None => metadata["labels"][term].is_string(),
        };
        let has_field = |term: &str| {
            let Some((path, value)) = term.split_once('=') else { return false };
            path.split('.').fold(object, |parent, name| &parent[name]) == value
        };
        self.namespace.as_ref().is_none_or(|namespace| metadata["namespace"] == **namespace)
            && terms(self.labels.as_deref()).all(has_label)
            && terms(self.fields.as_deref()).all(has_field)
    }
}

#[derive(Debug, Default)]
pub struct Page {
    pub items: Vec<Value>,
    pub resource_version: String,
    pub next: Option<String>,
}

pub type WatchEvents = BoxStream<'static, Result<WatchEvent, ServerError>>;

#[derive(Clone, Debug)]
pub enum WatchEvent {
    Applied(Value),
    /// The object was deleted, or left the scope.
    Deleted(Value),
    /// Nothing changed up to this resource version.
    Bookmark(String),
}

impl WatchEvent {
    /// The version from which a watch can go on after this event.
    pub(crate) fn resource_version(&self) -> &str {
        match self {
            Self::Applied(object) | Self::Deleted(object) => {
                object["metadata"]["resourceVersion"].as_str().unwrap_or_default()
            }
            Self::Bookmark(version) => version,
        }
    }
}

/// A resource version as a number, to compare it with others of the same kind. 0 if it is none.
pub fn parse_version(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or(0)
}

/// An object has two parts that are written separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Main,
    Status,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Preconditions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ServerError {
    /// The server answered with this HTTP status.
    #[error("{message}")]
    Refused { code: u16, message: String },
    /// There was no usable answer, so a write may or may not have happened.
    #[error("{0}")]
    Unanswered(String),
}

impl ServerError {
    /// Whether the trouble is with the server or the way there, and not with the request.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unanswered(_) | Self::Refused { code: 429 | 500.., .. })
    }
}
