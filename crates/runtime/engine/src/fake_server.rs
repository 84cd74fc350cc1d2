//! An API server for this crate's tests, which cannot use the simulator: that is built on this crate.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use keelwright_client::{
    Page, Part, Preconditions, Scope, Server, ServerError, Tunnel, WatchEvent, WatchEvents,
};
use keelwright_object::{Key, Kind, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

/// Every object is in the namespace `ns`. Clones are handles on one server.
#[derive(Clone, Default)]
pub(crate) struct FakeServer(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Each kind and object as it was written, in the order of their versions.
    history: Vec<(String, Value)>,
    watches: Vec<(String, UnboundedSender<Result<WatchEvent, ServerError>>)>,
    /// Such as `patch Cluster`.
    requests: Vec<String>,
    /// By the start of the requests that they fail.
    failures: BTreeMap<&'static str, ServerError>,
}

pub(crate) async fn sleep_seconds(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub(crate) fn refusal(code: u16, message: &str) -> ServerError {
    ServerError::Refused { code, message: message.into() }
}

impl FakeServer {
    /// Makes the object, or merges `patch` into it.
    pub(crate) fn put<K: Kind>(&self, name: &str, patch: Value) {
        self.merge(&Resource::of::<K>().kind, name, &patch);
    }

    pub(crate) fn stored<K: Kind>(&self, name: &str) -> Value {
        self.objects(&Resource::of::<K>().kind).remove(name).unwrap_or_default()
    }

    pub(crate) fn fail(&self, requests: &'static str, error: ServerError) {
        self.0.lock().failures.insert(requests, error);
    }

    pub(crate) fn recover(&self) {
        self.0.lock().failures.clear();
    }

    pub(crate) fn break_watches(&self, error: &ServerError) {
        for (_, watch) in self.0.lock().watches.drain(..) {
            let _ = watch.send(Err(error.clone()));
        }
    }

    /// As a restore of etcd.
    pub(crate) fn go_back_to(&self, version: usize) {
        self.0.lock().history.truncate(version);
    }

    pub(crate) fn count(&self, requests: &str) -> usize {
        self.0.lock().requests.iter().filter(|request| request.starts_with(requests)).count()
    }

    fn receive(&self, verb: &str, kind: &str) -> Result<(), ServerError> {
        let (mut state, request) = (self.0.lock(), format!("{verb} {kind}"));
        state.requests.push(request.clone());
        let failure = state.failures.iter().find(|(start, _)| request.starts_with(**start));
        failure.map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    fn objects(&self, kind: &str) -> BTreeMap<String, Value> {
        let state = self.0.lock();
        let versions = state.history.iter().filter(|(other, _)| other == kind);
        versions
            .map(|(_, object)| (object["metadata"]["name"].as_str().unwrap().into(), object.clone()))
            .collect()
    }

    fn merge(&self, kind: &str, name: &str, patch: &Value) -> Value {
        let mut object = self.objects(kind).remove(name).unwrap_or(json!({ "kind": kind }));
        let mut state = self.0.lock();
        let version = (state.history.len() + 1).to_string();
        let metadata = json!({ "namespace": "ns", "name": name, "uid": name, "resourceVersion": version });
        json_patch::merge(&mut object, patch);
        json_patch::merge(&mut object, &json!({ "metadata": metadata }));
        state.history.push((kind.into(), object.clone()));
        for (_, watch) in state.watches.iter().filter(|(watched, _)| watched == kind) {
            let _ = watch.send(Ok(WatchEvent::Applied(object.clone())));
        }
        object
    }
}

#[async_trait]
impl Server for FakeServer {
    async fn list(&self, resource: &Resource, scope: &Scope, _: Option<&str>) -> Result<Page, ServerError> {
        self.receive(if scope.fields.is_some() { "select" } else { "list" }, &resource.kind)?;
        let items = self.objects(&resource.kind).into_values().filter(|_| scope.fields.is_none()).collect();
        Ok(Page { items, resource_version: self.0.lock().history.len().to_string(), next: None })
    }

    async fn watch(&self, resource: &Resource, _: &Scope, since: &str) -> Result<WatchEvents, ServerError> {
        self.receive("watch", &resource.kind)?;
        let (mut state, (watch, mut changes)) = (self.0.lock(), unbounded_channel());
        let missed = state.history.iter().skip(since.parse().unwrap());
        for (_, object) in missed.filter(|(kind, _)| *kind == resource.kind) {
            watch.send(Ok(WatchEvent::Applied(object.clone()))).unwrap();
        }
        state.watches.push((resource.kind.to_string(), watch));
        Ok(futures::stream::poll_fn(move |context| changes.poll_recv(context)).boxed())
    }

    async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, ServerError> {
        self.receive("get", &resource.kind)?;
        Ok(self.objects(&resource.kind).remove(&key.name))
    }

    async fn create(&self, resource: &Resource, object: &Value) -> Result<Value, ServerError> {
        self.receive("create", &resource.kind)?;
        Ok(self.merge(&resource.kind, object["metadata"]["name"].as_str().unwrap(), object))
    }

    async fn patch(
        &self,
        resource: &Resource,
        key: &Key,
        _: Part,
        patch: &Value,
    ) -> Result<Value, ServerError> {
        self.receive("patch", &resource.kind)?;
        Ok(self.merge(&resource.kind, &key.name, patch))
    }

    async fn delete(&self, _: &Resource, _: &Key, _: &Preconditions) -> Result<Option<Value>, ServerError> {
        Err(refusal(405, "this server deletes nothing"))
    }

    async fn evict(&self, _: &Key, _: &str) -> Result<(), ServerError> {
        Err(refusal(405, "this server has no pods"))
    }

    async fn ping(&self) -> Result<(), ServerError> {
        self.receive("ping", "")
    }

    async fn port_forward(&self, _: &Key, _: u16) -> Result<Box<dyn Tunnel>, ServerError> {
        Err(refusal(405, "this server has no pods"))
    }
}
