//! A management cluster that reads from the real one and keeps every write to itself.

mod admission;
mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelwright_api::cluster::Cluster;
use keelwright_client::{Server, ServerError};
use keelwright_contract::membership::cluster_named_by;
use keelwright_conversion::{as_stored, respell};
use keelwright_engine::preview::{Change, placeholder_uid};
use keelwright_object::{ApiObject, Key, Resource};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use self::admission::DryRuns;
use crate::{Edit, Error, versions};

/// Caches take the higher resource version for the newer, so ours begin above any real one.
const FIRST_VERSION: u64 = 1 << 62;

pub(crate) struct Sandbox {
    real: Arc<dyn Server>,
    /// Those that are listed. `None` stands for all.
    namespaces: Option<BTreeSet<String>>,
    /// Whether lists may come from the API server's cache, which is quicker.
    may_lag: bool,
    state: Mutex<State>,
    dry_runs: DryRuns,
    now: Timestamp,
}

/// A fleet's objects are kept as JSON text, which takes a tenth of the memory.
#[derive(Default)]
struct State {
    /// As the real server answered, by API version.
    stored: BTreeMap<Id, BTreeMap<String, Arc<str>>>,
    listed: BTreeSet<Resource>,
    local_writes: BTreeMap<Id, LocalWrite>,
    /// The local writes of each cluster, in the order of their first write.
    by_cluster: BTreeMap<Key, Vec<Id>>,
    writes: u64,
    failure: Option<Error>,
}

/// An object, at whichever API version.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Id {
    group: String,
    kind: String,
    key: Key,
}

impl Id {
    fn of(resource: &Resource, key: &Key) -> Self {
        Self { group: resource.group.to_string(), kind: resource.kind.to_string(), key: key.clone() }
    }
}

/// An object that was written here.
#[derive(Clone)]
pub(crate) struct LocalWrite {
    pub(crate) resource: Resource,
    pub(crate) key: Key,
    pub(crate) before: Option<Arc<str>>,
    pub(crate) after: Option<Arc<str>>,
    /// Of the first write.
    pub(crate) author: Author,
    has_cluster: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    User,
    Controller,
    /// A controller, and the object is a Machine's bootstrap config or infrastructure machine.
    Part,
}

impl LocalWrite {
    pub(crate) fn before(&self) -> Option<Value> {
        self.before.as_deref().map(parse)
    }

    pub(crate) fn after(&self) -> Option<Value> {
        self.after.as_deref().map(parse)
    }
}

/// The text is our own printing of a value.
fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

fn key_of(object: &Value) -> Key {
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
    Key::new(text("namespace"), text("name"))
}

/// The Cluster that an object is, or says that it belongs to.
pub(crate) fn cluster_of(resource: &Resource, object: &Value) -> Option<Key> {
    let Key { namespace, name } = key_of(object);
    let metadata = ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default();
    let named = if resource.is::<Cluster>() { &name } else { cluster_named_by(&metadata, &object["spec"])? };
    (!namespace.is_empty()).then(|| Key::new(&namespace, named))
}

impl Sandbox {
    pub(crate) fn new(real: Arc<dyn Server>, namespaces: Option<BTreeSet<String>>, now: Timestamp) -> Self {
        Self { real, namespaces, may_lag: true, state: Mutex::default(), dry_runs: DryRuns::default(), now }
    }

    pub(crate) fn without_lag(self) -> Self {
        Self { may_lag: false, ..self }
    }

    pub(crate) fn edit(&self, Edit { before, after }: &Edit) {
        let resource = &after.resource;
        let key = after.key();
        let mut json = json!(after);
        if let Some(before) = before {
            self.remember(resource, &json!(before));
        } else {
            // An object of a kind that is not served yet has had no dry run.
            json["metadata"]["uid"] = placeholder_uid(&key.name).into();
        }
        self.write(resource, &key, Some(json), Author::User);
    }

    /// Takes in what a forecast says of an object.
    pub(crate) async fn apply_change(
        &self,
        resource: &Resource,
        key: &Key,
        change: Change,
        author: Author,
    ) -> Result<(), ServerError> {
        let after = match change {
            Change::Created(object) => Some(object),
            Change::Patched(patch) => self.current(resource, key).await?.map(|mut object| {
                json_patch::merge(&mut object, &patch);
                object
            }),
            Change::Deleted => None,
        };
        self.write(resource, key, after, author);
        Ok(())
    }

    /// Counts a local write that names no cluster among this one's.
    pub(crate) fn assign(&self, resource: &Resource, key: &Key, cluster: Key) {
        self.state.lock().assign(Id::of(resource, key), cluster);
    }

    /// The local writes of one cluster, or those of none.
    pub(crate) fn local_writes(&self, cluster: Option<&Key>) -> Vec<LocalWrite> {
        let state = self.state.lock();
        let Some(cluster) = cluster else {
            return state
                .local_writes
                .values()
                .filter(|local_write| !local_write.has_cluster)
                .cloned()
                .collect();
        };
        state
            .by_cluster
            .get(cluster)
            .into_iter()
            .flatten()
            .filter_map(|id| state.local_writes.get(id))
            .cloned()
            .collect()
    }

    pub(crate) fn local_write(&self, resource: &Resource, key: &Key) -> Option<LocalWrite> {
        self.state.lock().local_writes.get(&Id::of(resource, key)).cloned()
    }

    /// Each of a cluster's local writes whose kind has been listed at another API version, once for every
    /// listed version.
    pub(crate) fn writes_at_several_versions(&self, cluster: &Key) -> Vec<(Resource, Key)> {
        let local_writes = self.local_writes(Some(cluster));
        let mut found = Vec::new();
        let state = self.state.lock();
        for LocalWrite { resource, key, .. } in local_writes {
            let versions = state
                .listed
                .iter()
                .filter(|other| other.group == resource.group && other.kind == resource.kind);
            if versions.clone().any(|other| *other != resource) {
                found.extend(versions.map(|version| (version.clone(), key.clone())));
            }
        }
        found
    }

    /// The last that is known of an object, even if it was deleted here. `version` is a preference.
    pub(crate) fn last_known(&self, group: &str, kind: &str, key: Key, version: &str) -> Option<Value> {
        let id = Id { group: group.into(), kind: kind.into(), key };
        let state = self.state.lock();
        let stored =
            state.stored.get(&id).and_then(|versions| versions.get(version).or(versions.values().next()));
        let text = state
            .local_writes
            .get(&id)
            .and_then(|local_write| local_write.after.as_ref())
            .or(stored)
            .cloned();
        drop(state);
        text.as_deref().map(parse)
    }

    /// Fails if the real server ever did. The planners took that for a blocker, and their result is void.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.state.lock().failure.clone().map_or(Ok(()), Err)
    }

    fn fail(&self, action: String, error: ServerError) -> ServerError {
        self.state.lock().failure.get_or_insert_with(|| Error(format!("cannot {action}: {error}")));
        error
    }

    /// Only our own kinds can be converted here, so a local write of any other has one shape at all API versions.
    async fn current(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, ServerError> {
        let Some(stored) = versions::stored(resource) else { return self.unconverted(resource, key).await };
        Ok(self.unconverted(&stored, key).await?.map(|object| respell(object, &resource.api_version())))
    }

    async fn unconverted(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, ServerError> {
        let known = {
            let id = Id::of(resource, key);
            let state = self.state.lock();
            let stored = state.stored.get(&id).and_then(|versions| versions.get(&*resource.version));
            match state.local_writes.get(&id) {
                Some(local_write) => Some(local_write.after.clone()),
                None => (stored.is_some() || state.listed.contains(resource)).then(|| stored.cloned()),
            }
        };
        if let Some(text) = known {
            return Ok(text.as_deref().map(parse));
        }
        let answer = self.real.get(resource, key).await;
        let object = answer.map_err(|error| self.fail(format!("read {} {key}", resource.kind), error))?;
        Ok(object.inspect(|object| self.remember(resource, object)))
    }

    fn remember(&self, resource: &Resource, object: &Value) {
        let id = Id::of(resource, &key_of(object));
        let text = object.to_string().into();
        self.state.lock().stored.entry(id).or_default().entry(resource.version.to_string()).or_insert(text);
    }

    /// Returns the object with its new resource version.
    fn write(
        &self,
        resource: &Resource,
        key: &Key,
        mut after: Option<Value>,
        author: Author,
    ) -> Option<Value> {
        if let Some(stored) = versions::stored(resource) {
            let written = self.write(&stored, key, after.map(as_stored), author);
            return written.map(|object| respell(object, &resource.api_version()));
        }
        let version = {
            let mut state = self.state.lock();
            state.writes += 1;
            FIRST_VERSION + state.writes
        };
        after
            .iter_mut()
            .for_each(|object| object["metadata"]["resourceVersion"] = version.to_string().into());
        let id = Id::of(resource, key);
        let text = after.as_ref().map(|object| object.to_string().into());

        let mut state = self.state.lock();
        let before = state.stored.get(&id).and_then(|versions| versions.get(&*resource.version)).cloned();
        let first = || LocalWrite {
            resource: resource.clone(),
            key: key.clone(),
            before: before.clone(),
            after: None,
            author,
            has_cluster: false,
        };
        let local_write = state.local_writes.entry(id.clone()).or_insert_with(first);
        local_write.after = text;
        if !local_write.has_cluster {
            drop(state);
            let cluster = match &after {
                Some(object) => cluster_of(resource, object),
                None => before.and_then(|text| cluster_of(resource, &parse(&text))),
            };
            if let Some(cluster) = cluster {
                self.state.lock().assign(id, cluster);
            }
        }
        after
    }
}

impl State {
    fn assign(&mut self, id: Id, cluster: Key) {
        if let Some(local_write) =
            self.local_writes.get_mut(&id).filter(|local_write| !local_write.has_cluster)
        {
            local_write.has_cluster = true;
            self.by_cluster.entry(cluster).or_default().push(id);
        }
    }
}

fn refused(code: u16, message: String) -> ServerError {
    ServerError::Refused { code, message }
}
