//! Writing during a reconcile.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use keelwright_client::{Preconditions, Server, ServerError};
use keelwright_object::{Key, Object, Resource};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::shared::Shared;
use crate::store::Store;
use crate::{Clock, Error, Verb, Write};

/// How steps, and actions that write, reach the API servers. The caches see each write at once.
pub struct Effects {
    management: Arc<Store>,
    workload: Option<Arc<Store>>,
    cores: Arc<Semaphore>,
    clock: Clock,
    /// For each object written in this reconcile, the version that the planner saw and the version it has now.
    /// A second write to an object is not stale merely because of the first.
    versions: Mutex<BTreeMap<ObservedVersion, String>>,
    /// Objects whose write failed. The cache may be wrong about them.
    unconfirmed: Mutex<Vec<(Resource, Key)>>,
}

impl Effects {
    pub(crate) fn new(shared: &Shared, workload: Option<Arc<Store>>) -> Self {
        Self {
            management: shared.store.clone(),
            workload,
            cores: shared.cores.clone(),
            clock: shared.clock,
            versions: Mutex::default(),
            unconfirmed: Mutex::default(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// Runs slow work, such as making a key, on a thread of its own. No more run at once than there are cores, or
    /// a fleet that is made in one go would starve the webhooks and the renewal of Leases.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let core = self.cores.clone().acquire_owned().await.map_err(Error::other)?;
        let thread = tokio::task::spawn_blocking(move || {
            let _core = core;
            work()
        });
        thread.await.map_err(Error::other)
    }

    /// Writes to the management cluster.
    pub async fn write(&self, write: &Write) -> Result<(), Error> {
        self.write_and_find_dropped_fields(write).await.map(drop)
    }

    /// Returns the fields of an apply that the server accepted and did not store.
    pub(crate) async fn write_and_find_dropped_fields(&self, write: &Write) -> Result<Vec<String>, Error> {
        let answer = self.write_returning(write).await?;
        let (Verb::Apply { intent, .. }, Some(answer)) = (&write.verb, answer) else { return Ok(Vec::new()) };
        let answer = Object::from_json(write.resource.clone(), answer).map_err(Error::other)?;
        if let Some(acceptance) = intent.accept(&answer) {
            self.write_returning(&acceptance).await?;
        }
        Ok(intent.lost_in(&answer))
    }

    /// Writes to the workload cluster that the reconcile observed.
    pub async fn write_in_workload(&self, write: &Write) -> Result<(), Error> {
        self.send(self.workload_store()?, write).await.map(drop)
    }

    /// The workload cluster that the reconcile observed.
    pub fn workload(&self) -> Result<Arc<dyn Server>, Error> {
        Ok(self.workload_store()?.server.clone())
    }

    pub(crate) async fn write_returning(&self, write: &Write) -> Result<Option<Value>, Error> {
        let store = &self.management;
        let Write { resource, key, .. } = write;
        // Several controllers write to one Machine. Of two concurrent writes, the server would refuse one.
        let _lock = store.locks.lock(&format!("write {} {key}", resource.kind)).await;
        if store.has_newer_version(resource, key, &self.preconditions(write)) {
            let message = "the object has changed since it was read".into();
            return Err(Error::server(write, ServerError::Refused { code: 409, message }));
        }
        // Marked as unconfirmed before it is sent, because a deadline may drop this future at any point.
        let target = (resource.clone(), key.clone());
        let start = Instant::now();
        self.unconfirmed.lock().push(target.clone());
        let object = self.send(store, write).await?;
        store.latency.record(start.elapsed());
        self.unconfirmed.lock().retain(|other| *other != target);
        Ok(object)
    }

    async fn send(&self, store: &Store, write: &Write) -> Result<Option<Value>, Error> {
        let preconditions = self.preconditions(write);
        let object =
            store.write(write, &preconditions).await.map_err(|source| Error::server(write, source))?;
        if let Some(version) =
            object.as_ref().and_then(|object| object["metadata"]["resourceVersion"].as_str())
        {
            self.versions.lock().insert(ObservedVersion::of(write), version.to_owned());
        }
        Ok(object)
    }

    fn preconditions(&self, write: &Write) -> Preconditions {
        let mut preconditions = write.observed.clone();
        if let Some(current) = self.versions.lock().get(&ObservedVersion::of(write)) {
            preconditions.resource_version = Some(current.clone());
        }
        preconditions
    }

    fn workload_store(&self) -> Result<&Store, Error> {
        self.workload.as_deref().ok_or(Error::NotConnected)
    }

    pub(crate) fn take_unconfirmed(&self) -> Vec<(Resource, Key)> {
        std::mem::take(&mut self.unconfirmed.lock())
    }
}

/// An object, at the resource version that the planner saw.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ObservedVersion {
    resource: Resource,
    key: Key,
    version: String,
}

impl ObservedVersion {
    fn of(write: &Write) -> Self {
        let version = write.observed.resource_version.clone().unwrap_or_default();
        Self { resource: write.resource.clone(), key: write.key.clone(), version }
    }
}
