//! The caches of one API server. They start on first use, and see our own writes at once.

mod cache;
mod entry;
mod index;
mod latency;
mod lenient;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_client::{Preconditions, Scope, Server, ServerError, parse_version};
use keelwright_object::{Key, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub(crate) use self::entry::{Entry, OwnerVersion, Query};
pub use self::index::Index;
use self::index::Indexes;
pub(crate) use self::index::SharedIndex;
use self::latency::WriteLatency;
pub(crate) use self::lenient::Leniency;
use self::table::Table;
use crate::locks::NamedLocks;
use crate::{Error, Verb, Write};

/// The most JSON that one watch on a workload cluster may hold: some thousands of Nodes.
const WORKLOAD_TABLE_LIMIT: usize = 64 << 20;

pub(crate) struct Store {
    pub(crate) server: Arc<dyn Server>,
    size_limit: usize,
    tables: Mutex<BTreeMap<Resource, BTreeMap<Scope, Weak<Table>>>>,
    /// A watch on a whole kind is shared widely and stays. A narrower one lives while a reconcile subscribes to it.
    permanent: Mutex<Vec<Arc<Table>>>,
    indexes: Indexes,
    pub(crate) locks: NamedLocks,
    pub(crate) latency: WriteLatency,
}

impl Store {
    pub(crate) fn for_management(server: Arc<dyn Server>) -> Self {
        Self {
            server,
            size_limit: usize::MAX,
            tables: Mutex::default(),
            permanent: Mutex::default(),
            indexes: Indexes::default(),
            locks: NamedLocks::default(),
            latency: WriteLatency::default(),
        }
    }

    pub(crate) fn for_workload(server: Arc<dyn Server>) -> Self {
        Self { size_limit: WORKLOAD_TABLE_LIMIT, ..Self::for_management(server) }
    }

    /// Of the kinds that are large and mostly other people's, only the metadata is watched.
    pub(crate) fn usual_scope(resource: &Resource) -> Scope {
        let metadata_only = resource.is::<Secret>()
            || resource.is::<ConfigMap>()
            || resource.is::<CustomResourceDefinition>();
        Scope { metadata_only, ..Scope::default() }
    }

    pub(crate) fn table(&self, resource: &Resource, scope: &Scope) -> Arc<Table> {
        let mut tables = self.tables.lock();
        if let Some(table) = tables.get(resource).and_then(|scopes| scopes.get(scope)?.upgrade()) {
            return table;
        }
        let table =
            Arc::new(Table::start(self.server.clone(), resource.clone(), scope.clone(), self.size_limit));
        let scopes = tables.entry(resource.clone()).or_default();
        scopes.retain(|_, table| table.strong_count() > 0);
        scopes.insert(scope.clone(), Arc::downgrade(&table));
        if *scope == Self::usual_scope(resource) {
            self.permanent.lock().push(table.clone());
        }
        table
    }

    /// Whether a watch has been failing in a way that another API server of the same cluster might not.
    pub(crate) fn has_failing_watch(&self) -> bool {
        let tables: Vec<_> =
            self.tables.lock().values().flat_map(BTreeMap::values).filter_map(Weak::upgrade).collect();
        tables.iter().any(|table| table.cache.lock().failure().is_some_and(ServerError::is_transient))
    }

    /// The whole object, of which the cache may hold only the metadata.
    pub(crate) async fn complete(
        &self,
        resource: &Resource,
        entry: Arc<Entry>,
    ) -> Result<Option<Arc<Entry>>, Error> {
        if entry.is_whole { Ok(Some(entry)) } else { self.fetch(resource, &entry.key).await }
    }

    /// Reads past the caches, and corrects them.
    pub(crate) async fn fetch(&self, resource: &Resource, key: &Key) -> Result<Option<Arc<Entry>>, Error> {
        // Taken before the request: an object that is cached later may be one that was created later.
        let cached = self.tables_of(resource).iter().find_map(|(_, table)| table.cache.lock().uid_of(key));
        let answer = self.server.get(resource, key).await;
        let object =
            answer.map_err(|source| Error::server(format!("read {} {key}", resource.kind), source))?;
        if let (None, Some(uid)) = (&object, cached) {
            self.record_gone(resource, key, &uid);
        }
        Ok(object.map(|object| self.record(resource, object)))
    }

    /// Whether a cache has a later version of the object than `seen`, so that the server would refuse a write.
    pub(crate) fn has_newer_version(&self, resource: &Resource, key: &Key, seen: &Preconditions) -> bool {
        let (Some(uid), Some(version)) = (&seen.uid, &seen.resource_version) else { return false };
        let is_later = |entry: &Arc<Entry>| entry.uid == *uid && entry.version > parse_version(version);
        self.tables_of(resource).iter().any(|(_, table)| table.cache.lock().get(key).is_some_and(is_later))
    }

    /// Returns the object as it is afterwards, if it still exists.
    pub(crate) async fn write(
        &self,
        write: &Write,
        preconditions: &Preconditions,
    ) -> Result<Option<Value>, ServerError> {
        let Write { resource, key, verb, .. } = write;
        let uid = preconditions.uid.as_deref().unwrap_or_default();
        let object = match verb {
            Verb::Create(object) => Some(self.server.create(resource, object).await?),
            Verb::Patch(part, patch) => {
                let mut patch = patch.clone();
                patch["metadata"]["resourceVersion"] = json!(preconditions.resource_version);
                Some(self.server.patch(resource, key, *part, &patch).await?)
            }
            Verb::Apply { intent, .. } => {
                let mut object = intent.request();
                json_patch::merge(&mut object["metadata"], &json!(preconditions));
                Some(self.server.apply(resource, key, &object, false).await?)
            }
            Verb::Delete => self.server.delete(resource, key, preconditions).await?,
            Verb::Evict => {
                self.server.evict(key, uid).await?;
                self.server.get(resource, key).await?
            }
        };
        let object = object.filter(|object| !is_finalized(object));
        match &object {
            Some(object) => drop(self.record(resource, object.clone())),
            None => self.record_gone(resource, key, uid),
        }
        Ok(object)
    }

    fn record(&self, resource: &Resource, object: Value) -> Arc<Entry> {
        let tables = self.tables_of(resource).into_iter();
        let tables: Vec<_> = tables.map(|(scope, table)| (scope.surely_includes(&object), table)).collect();
        let entry = Arc::new(Entry::new(object, true));
        for (is_included, table) in tables {
            let mut cache = table.cache.lock();
            if is_included || cache.uid_of(&entry.key).is_some() {
                cache.answered(entry.clone());
            }
        }
        entry
    }

    fn record_gone(&self, resource: &Resource, key: &Key, uid: &str) {
        for (_, table) in self.tables_of(resource) {
            table.cache.lock().answered_gone(key, uid);
        }
    }

    fn tables_of(&self, resource: &Resource) -> Vec<(Scope, Arc<Table>)> {
        let tables = self.tables.lock();
        let scopes = tables.get(resource).into_iter().flatten();
        scopes.filter_map(|(scope, table)| Some((scope.clone(), table.upgrade()?))).collect()
    }
}

/// The write that removes the last finalizer is answered with the object that it has just deleted.
fn is_finalized(object: &Value) -> bool {
    let metadata = &object["metadata"];
    metadata["deletionTimestamp"].is_string()
        && metadata["finalizers"].as_array().is_none_or(Vec::is_empty)
        && metadata["deletionGracePeriodSeconds"].as_i64().unwrap_or(0) == 0
}
