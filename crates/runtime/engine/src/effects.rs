//! Writing during a pass.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelwright_client::{Preconditions, Server, ServerError};
use keelwright_object::{Key, Object, Resource};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::engine::Shared;
use crate::store::Store;
use crate::{Error, Verb, Write};

/// How steps, and actions that write, reach the API servers. The caches see each write at once.
pub struct Effects {
    management: Arc<Store>,
    workload: Option<Arc<Store>>,
    cores: Arc<Semaphore>,
    /// For each object written in this pass, the version that the planner saw and the version it has now.
    /// A second write to an object is not stale merely because of the first.
    versions: Mutex<BTreeMap<(Resource, Key, String), String>>,
    /// Objects whose write failed. The cache may be wrong about them.
    doubts: Mutex<Vec<(Resource, Key)>>,
}

impl Effects {
    pub(crate) fn new(shared: &Shared, workload: Option<Arc<Store>>) -> Self {
        let (management, cores) = (shared.store.clone(), shared.cores.clone());
        Self { management, workload, cores, versions: Mutex::default(), doubts: Mutex::default() }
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
        self.write_listing_losses(write).await.map(drop)
    }

    /// Returns the fields of an apply that the server took and did not keep.
    pub(crate) async fn write_listing_losses(&self, write: &Write) -> Result<Vec<String>, Error> {
        let answer = self.write_returning(write).await?;
        let (Verb::Apply { intent, .. }, Some(answer)) = (&write.verb, answer) else { return Ok(Vec::new()) };
        let answer = Object::from_json(write.resource.clone(), answer).map_err(Error::other)?;
        if let Some(acceptance) = intent.accept(&answer) {
            self.write_returning(&acceptance).await?;
        }
        Ok(intent.lost_in(&answer))
    }

    /// Writes to the workload cluster that the pass observed.
    pub async fn write_in_workload(&self, write: &Write) -> Result<(), Error> {
        self.send(self.workload_store()?, write).await.map(drop)
    }

    /// The workload cluster that the pass observed.
    pub fn workload(&self) -> Result<Arc<dyn Server>, Error> {
        Ok(self.workload_store()?.server.clone())
    }

    pub(crate) async fn write_returning(&self, write: &Write) -> Result<Option<Value>, Error> {
        let (store, Write { resource, key, .. }) = (&self.management, write);
        // Several controllers write to one Machine. Of two writes that met at the server, one would be refused.
        let _turn = store.turns.take(&format!("write {} {key}", resource.kind)).await;
        if store.has_overtaken(resource, key, &self.preconditions(write)) {
            let message = "the object has changed since it was read".into();
            return Err(Error::server(write, ServerError::Refused { code: 409, message }));
        }
        // Doubted before it is sent, because a deadline may drop this future at any point.
        let (target, start) = ((resource.clone(), key.clone()), Instant::now());
        self.doubts.lock().push(target.clone());
        let object = self.send(store, write).await?;
        store.strain.record(start.elapsed());
        self.doubts.lock().retain(|doubt| *doubt != target);
        Ok(object)
    }

    async fn send(&self, store: &Store, write: &Write) -> Result<Option<Value>, Error> {
        let only_if = self.preconditions(write);
        let object = store.write(write, &only_if).await.map_err(|source| Error::server(write, source))?;
        if let Some(version) =
            object.as_ref().and_then(|object| object["metadata"]["resourceVersion"].as_str())
        {
            self.versions.lock().insert(seen(write), version.to_owned());
        }
        Ok(object)
    }

    fn preconditions(&self, write: &Write) -> Preconditions {
        let mut only_if = write.observed.clone();
        if let Some(current) = self.versions.lock().get(&seen(write)) {
            only_if.resource_version = Some(current.clone());
        }
        only_if
    }

    fn workload_store(&self) -> Result<&Store, Error> {
        self.workload.as_deref().ok_or_else(|| Error::other("the workload cluster is not connected"))
    }

    pub(crate) fn take_doubts(&self) -> Vec<(Resource, Key)> {
        std::mem::take(&mut self.doubts.lock())
    }
}

fn seen(write: &Write) -> (Resource, Key, String) {
    (write.resource.clone(), write.key.clone(), write.observed.resource_version.clone().unwrap_or_default())
}
