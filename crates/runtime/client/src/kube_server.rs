//! A real API server, over HTTP.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::core::v1::Pod;
use keelwright_metrics::METRICS;
use keelwright_object::{Key, Resource};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use tower::BoxError;

use crate::throttle::{RequestClass, Throttle};
use crate::transport::{Body, Transport};
use crate::{
    APPLY_MANAGER, FIELD_MANAGER, Page, Part, Preconditions, Scope, Server, ServerError, Tunnel, WatchEvent,
    WatchEvents, nesting,
};

const PAGE_SIZE: &str = "250";
const MOST_REQUESTS_AT_ONCE: usize = 32;
const LARGEST_RESPONSE: usize = 256 << 20;
const LARGEST_WORKLOAD_RESPONSE: usize = 16 << 20;
const LONGEST_MESSAGE: usize = 2048;
const LARGEST_WATCH_EVENT: usize = 8 << 20;
const WATCH_LIFETIME: Duration = Duration::from_secs(280);
/// A watch on the management cluster is a chain of requests, each of which asks the server to end it after this long.
/// A request that ends on time proves that the connection is alive, whatever proxies are in the way. Workload
/// clusters are probed instead.
const MANAGEMENT_WATCH_REQUEST: Duration = Duration::from_secs(30);
/// A watch request that stays open for this much longer than it asked for has died.
const WATCH_SLACK: Duration = Duration::from_secs(10);
const MANAGEMENT_DEADLINE: Duration = Duration::from_secs(40);
const WORKLOAD_DEADLINE: Duration = Duration::from_secs(10);

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// Clones share their connections and limits.
#[derive(Clone)]
pub struct KubeServer {
    transport: Arc<Transport>,
    /// What the metrics call it.
    role: &'static str,
    deadline: Duration,
    largest_response: usize,
    watch_request: Duration,
    permits: Arc<Semaphore>,
    throttle: Arc<Throttle>,
}

impl KubeServer {
    /// Makes a configuration fit for [`new`](Self::new).
    pub fn adjust(mut config: kube::Config) -> kube::Config {
        // kube's retries would repeat creates, and wait after every refused eviction.
        config.default_retry = false;
        // As with kubectl, HTTPS_PROXY does not apply to this machine, and a kubeconfig's `proxy-url` does.
        if matches!(config.cluster_url.host(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            let variables = ["HTTPS_PROXY", "https_proxy"].map(|name| std::env::var(name).ok()?.parse().ok());
            config.proxy_url.take_if(|proxy| variables.contains(&Some(proxy.clone())));
        }
        config
    }

    pub fn new(client: kube::Client) -> Self {
        Self::over(Transport::Plain(client))
    }

    fn over(transport: Transport) -> Self {
        Self {
            transport: transport.into(),
            role: "management",
            deadline: MANAGEMENT_DEADLINE,
            largest_response: LARGEST_RESPONSE,
            watch_request: MANAGEMENT_WATCH_REQUEST,
            permits: Semaphore::new(MOST_REQUESTS_AT_ONCE).into(),
            throttle: Arc::default(),
        }
    }

    /// A workload cluster is trusted with less time and memory.
    pub(crate) fn for_workload(transport: Transport) -> Self {
        Self {
            role: "workload",
            deadline: WORKLOAD_DEADLINE,
            largest_response: LARGEST_WORKLOAD_RESPONSE,
            watch_request: WATCH_LIFETIME,
            ..Self::over(transport)
        }
    }

    async fn with_deadline<T>(
        &self,
        request: impl Future<Output = Result<T, ServerError>>,
    ) -> Result<T, ServerError> {
        let late = || ServerError::Unanswered(format!("no answer within {} s", self.deadline.as_secs()));
        let queued = async {
            let _permit = self.permits.acquire().await;
            request.await
        };
        tokio::time::timeout(self.deadline, queued).await.map_err(|_| late())?
    }

    async fn open(
        &self,
        method: Method,
        url: String,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Response<Body>, ServerError> {
        let class = RequestClass::of(&method, &url);
        self.check_status(&method, class, self.transport.send(request(&method, url, accept, body)?).await)
            .await
    }

    async fn check_status(
        &self,
        method: &Method,
        class: Option<RequestClass>,
        response: Result<Response<Body>, BoxError>,
    ) -> Result<Response<Body>, ServerError> {
        let code = response.as_ref().ok().map(|answer| answer.status().as_u16());
        METRICS.requested(self.role, method.as_str(), code);
        let response = response.map_err(|error| ServerError::Unanswered(root_cause(&*error)))?;
        let code = response.status();
        if code.is_success() {
            return Ok(response);
        }
        self.throttle.record(class, &response);
        let status: Value = serde_json::from_slice(&self.read(response).await?).unwrap_or_default();
        Err(refusal(code.as_u16(), &status))
    }

    async fn read(&self, response: Response<Body>) -> Result<Bytes, ServerError> {
        let body = Limited::new(response.into_body(), self.largest_response).collect().await;
        Ok(body.map_err(|error| ServerError::Unanswered(root_cause(&*error)))?.to_bytes())
    }

    async fn json(
        &self,
        method: Method,
        url: String,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, ServerError> {
        let class = RequestClass::of(&method, &url);
        self.throttle.wait(class.as_ref(), &url).await;
        let envelope =
            if class.is_some_and(|class| method == Method::GET && !class.names_an_object) { 2 } else { 0 };
        let bytes = self
            .with_deadline(async { self.read(self.open(method, url, accept, body).await?).await })
            .await?;
        let answer = nesting::parse(&bytes, envelope).map_err(unanswered)?;
        if answer.is_object() {
            Ok(answer)
        } else {
            Err(ServerError::Unanswered("the answer is not a JSON object".into()))
        }
    }

    /// One request, whose events end in an error if the server does not end them in time.
    async fn open_watch(
        &self,
        resource: &Resource,
        scope: &Scope,
        since: &str,
    ) -> Result<WatchEvents, ServerError> {
        let seconds = self.watch_request.as_secs().to_string();
        let parameters = [
            ("watch", Some("true")),
            ("allowWatchBookmarks", Some("true")),
            ("resourceVersion", Some(since)),
            ("timeoutSeconds", Some(&*seconds)),
        ];
        let url = collection_url(resource, scope, &parameters);
        let class = RequestClass::of(&Method::GET, &url);
        self.throttle.wait(class.as_ref(), &url).await;
        let request = request(&Method::GET, url, if scope.metadata_only { METADATA } else { JSON }, None)?;
        let response = self
            .with_deadline(async {
                self.check_status(&Method::GET, class, self.transport.watch(request).await).await
            })
            .await?;
        let bytes = StreamReader::new(response.into_body().into_data_stream());
        // Many watches never see an event, and need no buffer.
        let lines = FramedRead::with_capacity(bytes, LinesCodec::new_with_max_length(LARGEST_WATCH_EVENT), 0);
        let overdue = Instant::now() + self.watch_request + WATCH_SLACK;
        let events = stream::unfold(Some(lines), move |lines| async move {
            let mut lines = lines?;
            Some(match timeout_at(overdue, lines.next()).await {
                Ok(line) => (line?.map_err(unanswered).and_then(|line| parse_event(&line)), Some(lines)),
                Err(_) => (Err(ServerError::Unanswered("the watch has fallen silent".into())), None),
            })
        });
        Ok(events.boxed())
    }
}

/// Watch requests in a row, each from where the one before it ended.
struct Watch {
    server: KubeServer,
    resource: Resource,
    scope: Scope,
    version: String,
    began: Instant,
    /// Of the request under way.
    events: WatchEvents,
    sent: Instant,
}

impl Watch {
    async fn next(&mut self) -> Result<Option<WatchEvent>, ServerError> {
        loop {
            if let Some(event) = self.events.next().await.transpose()? {
                event.resource_version().clone_into(&mut self.version);
                return Ok(Some(event));
            }
            // A server that ends it early is going down, which is for the caller to deal with.
            if self.sent.elapsed() < self.server.watch_request || self.began.elapsed() >= WATCH_LIFETIME {
                return Ok(None);
            }
            self.sent = Instant::now();
            self.events = self.server.open_watch(&self.resource, &self.scope, &self.version).await?;
        }
    }
}

#[async_trait]
impl Server for KubeServer {
    async fn list(
        &self,
        resource: &Resource,
        scope: &Scope,
        next: Option<&str>,
    ) -> Result<Page, ServerError> {
        // A later page is at the version of the first.
        let at = scope.at.as_deref().filter(|_| next.is_none());
        let any_version = (scope.may_lag && next.is_none()).then_some("0");
        let parameters = [
            ("limit", Some(PAGE_SIZE)),
            ("continue", next),
            ("resourceVersion", at.or(any_version)),
            ("resourceVersionMatch", at.map(|_| "Exact")),
        ];
        let url = collection_url(resource, scope, &parameters);
        let mut list =
            self.json(Method::GET, url, if scope.metadata_only { METADATA_LIST } else { JSON }, None).await?;
        let text =
            |field: &str| list["metadata"][field].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let (resource_version, next) = (text("resourceVersion").unwrap_or_default(), text("continue"));
        let items = list["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        Ok(Page { items, resource_version, next })
    }

    async fn watch(
        &self,
        resource: &Resource,
        scope: &Scope,
        since: &str,
    ) -> Result<WatchEvents, ServerError> {
        let began = Instant::now();
        let watch = Watch {
            events: self.open_watch(resource, scope, since).await?,
            sent: began,
            server: self.clone(),
            resource: resource.clone(),
            scope: scope.clone(),
            version: since.to_owned(),
            began,
        };
        let events = stream::try_unfold(watch, |mut watch| async move {
            Ok::<_, ServerError>(watch.next().await?.map(|event| (event, watch)))
        });
        Ok(events.boxed())
    }

    async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, ServerError> {
        match self.json(Method::GET, object_url(resource, key), JSON, None).await {
            Err(ServerError::Refused { code: 404, .. }) => Ok(None),
            answer => answer.map(Some),
        }
    }

    async fn create(&self, resource: &Resource, object: &Value) -> Result<Value, ServerError> {
        let path = path(resource, object["metadata"]["namespace"].as_str().unwrap_or_default());
        self.json(Method::POST, format!("{path}?fieldManager={FIELD_MANAGER}"), JSON, Some((JSON, object)))
            .await
    }

    async fn patch(
        &self,
        resource: &Resource,
        key: &Key,
        part: Part,
        patch: &Value,
    ) -> Result<Value, ServerError> {
        let subresource = if part == Part::Status { "/status" } else { "" };
        let url = format!("{}{subresource}?fieldManager={FIELD_MANAGER}", object_url(resource, key));
        self.json(Method::PATCH, url, JSON, Some((MERGE_PATCH, patch))).await
    }

    async fn apply(
        &self,
        resource: &Resource,
        key: &Key,
        object: &Value,
        dry_run: bool,
    ) -> Result<Value, ServerError> {
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let url = format!("{}?fieldManager={APPLY_MANAGER}&force=true{dry_run}", object_url(resource, key));
        self.json(Method::PATCH, url, JSON, Some((APPLY_PATCH, object))).await
    }

    async fn delete(
        &self,
        resource: &Resource,
        key: &Key,
        only_if: &Preconditions,
    ) -> Result<Option<Value>, ServerError> {
        let options = json!({ "preconditions": only_if, "propagationPolicy": "Background" });
        let answer =
            self.json(Method::DELETE, object_url(resource, key), JSON, Some((JSON, &options))).await?;
        Ok(answer["metadata"]["deletionTimestamp"].is_string().then_some(answer))
    }

    async fn discover(&self, api_version: &str, kind: &str) -> Result<Option<(Resource, bool)>, ServerError> {
        let named = Resource::named(api_version, kind);
        let url = match &*named.group {
            "" => format!("/api/{}", escape(&named.version)),
            group => format!("/apis/{}/{}", escape(group), escape(&named.version)),
        };
        let listed = match self.json(Method::GET, url, JSON, None).await {
            Err(ServerError::Refused { code: 404, .. }) => return Ok(None),
            answer => answer?,
        };
        Ok(listed["resources"].as_array().into_iter().flatten().find_map(|served| {
            let plural =
                served["name"].as_str().filter(|name| served["kind"] == kind && !name.contains('/'))?;
            Some((
                Resource { plural: plural.to_owned().into(), ..named.clone() },
                served["namespaced"] == true,
            ))
        }))
    }

    async fn evict(&self, pod: &Key, uid: &str) -> Result<(), ServerError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "namespace": pod.namespace, "name": pod.name },
            "deleteOptions": { "preconditions": { "uid": uid } },
        });
        let url = format!("{}/eviction", object_url(&Resource::of::<Pod>(), pod));
        self.json(Method::POST, url, JSON, Some((JSON, &eviction))).await.map(drop)
    }

    async fn ping(&self) -> Result<(), ServerError> {
        // Not `/readyz`: an API server that is unready for some check of its own still serves all that we need.
        self.with_deadline(async { self.read(self.open(Method::GET, "/".into(), "*/*", None).await?).await })
            .await
            .map(drop)
    }

    async fn previous_log(&self, pod: &Key, lines: u16) -> Result<String, ServerError> {
        let url = format!("{}/log?previous=true&tailLines={lines}", object_url(&Resource::of::<Pod>(), pod));
        let log =
            self.with_deadline(async { self.read(self.open(Method::GET, url, "*/*", None).await?).await });
        Ok(String::from_utf8_lossy(&log.await?).into_owned())
    }

    async fn port_forward(&self, pod: &Key, port: u16) -> Result<Box<dyn Tunnel>, ServerError> {
        let pods = kube::Api::<Pod>::namespaced(
            self.transport.plain().map_err(unanswered)?,
            &escape(&pod.namespace),
        );
        let mut forwarder = self
            .with_deadline(async { pods.portforward(&escape(&pod.name), &[port]).await.map_err(unanswered) })
            .await?;
        let stream = forwarder
            .take_stream(port)
            .ok_or_else(|| ServerError::Unanswered(format!("port {port} was not forwarded")))?;
        Ok(Box::new(stream))
    }
}

fn request(
    method: &Method,
    url: String,
    accept: &str,
    body: Option<(&str, &Value)>,
) -> Result<Request<kube::client::Body>, ServerError> {
    let (content_type, body) = match body {
        Some((content_type, body)) => (content_type, nesting::print(body).into_bytes().into()),
        None => (JSON, kube::client::Body::empty()),
    };
    let request = Request::builder().method(method).uri(url).header(ACCEPT, accept);
    request.header(CONTENT_TYPE, content_type).body(body).map_err(unanswered)
}

fn path(resource: &Resource, namespace: &str) -> String {
    let root =
        if resource.group.is_empty() { "/api".into() } else { format!("/apis/{}", escape(&resource.group)) };
    let within =
        if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escape(namespace)) };
    format!("{root}/{}{within}/{}", escape(&resource.version), escape(&resource.plural))
}

fn object_url(resource: &Resource, key: &Key) -> String {
    format!("{}/{}", path(resource, &key.namespace), escape(&key.name))
}

fn collection_url(resource: &Resource, scope: &Scope, parameters: &[(&str, Option<&str>)]) -> String {
    let selectors = [("labelSelector", scope.labels.as_deref()), ("fieldSelector", scope.fields.as_deref())];
    let pairs = parameters.iter().chain(&selectors).filter_map(|(name, value)| Some((name, (*value)?)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    format!("{}?{query}", path(resource, scope.namespace.as_deref().unwrap_or_default()))
}

fn escape(segment: &str) -> String {
    form_urlencoded::byte_serialize(segment.as_bytes()).collect()
}

fn parse_event(line: &str) -> Result<WatchEvent, ServerError> {
    let mut event = nesting::parse(line.as_bytes(), 1).map_err(unanswered)?;
    let Some(object) = event.get_mut("object").map(Value::take) else {
        return Err(ServerError::Unanswered("a watch event has no object".into()));
    };
    match event["type"].as_str().unwrap_or_default() {
        "ADDED" | "MODIFIED" => Ok(WatchEvent::Applied(object)),
        "DELETED" => Ok(WatchEvent::Deleted(object)),
        "BOOKMARK" => Ok(WatchEvent::Bookmark(
            object["metadata"]["resourceVersion"].as_str().unwrap_or_default().into(),
        )),
        _ => Err(refusal(
            object["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500),
            &object,
        )),
    }
}

fn refusal(code: u16, status: &Value) -> ServerError {
    let message =
        status["message"].as_str().map(|text| text[..text.floor_char_boundary(LONGEST_MESSAGE)].to_owned());
    ServerError::Refused { code, message: message.unwrap_or_else(|| format!("HTTP status {code}")) }
}

fn unanswered(error: impl std::error::Error + 'static) -> ServerError {
    ServerError::Unanswered(root_cause(&error))
}

/// The outer layers say only "client error".
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_path_segment() {
        let url = object_url(&Resource::of::<Pod>(), &Key::new("ns", "../secrets/a?b"));
        assert_eq!(url, "/api/v1/namespaces/ns/pods/..%2Fsecrets%2Fa%3Fb");
    }
}
