//! An API server for any kind, with no I/O and no randomness.

mod collector;
mod eviction;
mod ownership;
mod rules;
mod selector;
mod storage;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use keelwright_client::{
    APPLY_MANAGER, Page, Part, Preconditions, Scope, Server, ServerError, Tunnel, WatchEvent, WatchEvents,
};
use keelwright_engine::Clock;
use keelwright_object::{Key, Resource};
use parking_lot::Mutex;
use serde_json::Value;

pub(crate) use self::eviction::covers;
pub use self::ownership::applied;
pub(crate) use self::selector::{Selector, metadata_of};
use self::storage::Storage;
pub(crate) use self::watch::Event;
use crate::Refusal;
use crate::json::{self, text};

type Admission = dyn Fn(&Resource, Option<&Value>, Option<&mut Value>) -> Result<(), String> + Send + Sync;
type Schemas = fn(&Resource, Option<&Value>, &mut Value) -> Result<(), String>;

/// Behaves as kube-apiserver does wherever a controller can tell. Clones share their objects.
///
/// It has no schemas [of its own](Self::with_schemas), does not convert, takes every custom kind to have a status
/// subresource, and does not ask whether a namespace exists.
#[derive(Clone)]
pub struct MemoryServer {
    storage: Arc<Mutex<Storage>>,
    clock: Clock,
    uid_prefix: Arc<str>,
    serials: Arc<AtomicU64>,
    admission: Option<Arc<Admission>>,
    schemas: Schemas,
    collects: bool,
    is_collector_stopped: Arc<AtomicBool>,
}

/// The options of a delete request.
#[derive(Clone, Debug, Default)]
pub struct Deletion {
    pub only_if: Preconditions,
    /// Keeps the dependents, without their references to this object.
    pub orphan: bool,
    /// Overrides a pod's own grace period.
    pub grace_seconds: Option<i64>,
}

impl Deletion {
    pub(crate) fn of_uid(uid: &str) -> Self {
        Self {
            only_if: Preconditions { uid: Some(uid.to_owned()), resource_version: None },
            ..Self::default()
        }
    }
}

impl MemoryServer {
    /// An empty server. Give each server whose UIDs may meet another's a prefix of its own.
    pub fn new(uid_prefix: &str, clock: Clock) -> Self {
        Self::starting_at(1, uid_prefix, clock)
    }

    pub(crate) fn starting_at(version: u64, uid_prefix: &str, clock: Clock) -> Self {
        Self {
            storage: Arc::new(Mutex::new(Storage::new(version))),
            clock,
            uid_prefix: uid_prefix.into(),
            serials: Arc::default(),
            admission: None,
            schemas: |_, _, _| Ok(()),
            collects: false,
            is_collector_stopped: Arc::default(),
        }
    }

    /// A handle on the same objects whose writes pass through `admit`, as through a webhook.
    ///
    /// It gets the stored object, unless this is a create, and may edit the new one, unless this is a delete.
    /// It may read from the server. Its error becomes a refusal with code 422. Status writes bypass it.
    pub fn with_admission(
        self,
        admit: impl Fn(&Resource, Option<&Value>, Option<&mut Value>) -> Result<(), String>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { admission: Some(Arc::new(admit)), ..self }
    }

    /// A handle on the same objects that gives `schemas` each object before it is stored, also after a status write.
    pub fn with_schemas(self, schemas: Schemas) -> Self {
        Self { schemas, ..self }
    }

    /// A handle on the same objects that [collects garbage](Self::collect_garbage) as part of each write.
    pub fn with_garbage_collector(self) -> Self {
        Self { collects: true, ..self }
    }

    /// The resource version of the latest change. Every change adds one.
    pub fn version(&self) -> u64 {
        self.storage.lock().version
    }

    /// Forgets all changes, so that a watch which has not seen them ends with code 410.
    pub fn compact(&self) {
        self.storage.lock().compact();
    }

    /// The objects of a kind, ordered by namespace and name.
    pub fn objects(&self, resource: &Resource) -> Vec<Value> {
        self.shared(resource).into_iter().map(Arc::unwrap_or_clone).collect()
    }

    pub(crate) fn shared(&self, resource: &Resource) -> Vec<Arc<Value>> {
        self.storage.lock().table(resource).objects.values().cloned().collect()
    }

    /// Every object, ordered by group, kind, namespace and name.
    pub fn dump(&self) -> Vec<(Resource, Value)> {
        self.snapshot().into_iter().map(|(resource, object)| (resource, Value::clone(&object))).collect()
    }

    /// As [`dump`](Self::dump), without copying the objects.
    pub fn snapshot(&self) -> Vec<(Resource, Arc<Value>)> {
        let storage = self.storage.lock();
        let tables = storage.tables().iter();
        tables
            .flat_map(|table| table.objects.values().map(|object| (table.resource.clone(), object.clone())))
            .collect()
    }

    pub(crate) fn count(&self) -> usize {
        self.storage.lock().tables().iter().map(|table| table.objects.len()).sum()
    }

    /// The objects in a scope, and the version at which they were read.
    pub(crate) fn select(&self, resource: &Resource, scope: &Scope) -> Result<(Vec<Value>, u64), Refusal> {
        let selector = Selector::parse(scope)?;
        let mut storage = self.storage.lock();
        if scope.at.as_ref().is_some_and(|at| *at != storage.version.to_string()) {
            return Err(Refusal::new(410, "Expired", "only the latest resource version can be listed"));
        }
        let objects = storage.table(resource).objects.values().filter(|object| selector.matches(object));
        Ok((objects.map(|object| selector.project(object)).collect(), storage.version))
    }

    pub fn get_now(&self, resource: &Resource, key: &Key) -> Option<Value> {
        self.storage.lock().table(resource).objects.get(key).map(|object| Value::clone(object))
    }

    pub fn create_now(&self, resource: &Resource, object: &Value) -> Result<Value, Refusal> {
        let object = self.admitted(resource, object.clone())?;
        let key = json::key(&object);
        self.swap(resource, &key, None, object).ok_or_else(|| Refusal::already_exists(resource, &key.name))
    }

    /// A new object as it would be stored.
    fn admitted(&self, resource: &Resource, mut object: Value) -> Result<Value, Refusal> {
        rules::normalize(resource, &mut object)?;
        let serial = self.serials.fetch_add(1, Ordering::Relaxed) + 1;
        if let ("", Some(prefix)) =
            (text(&object, "/metadata/name"), object["metadata"]["generateName"].as_str())
        {
            object["metadata"]["name"] = format!("{prefix}{serial:05}").into();
        }
        self.admit(resource, None, Some(&mut object))?;
        let mut object =
            rules::created(resource, object, format!("{}-{serial}", self.uid_prefix), self.clock.now())?;
        self.conform(resource, None, &mut object)?;
        Ok(object)
    }

    /// An object as it would be stored after a write of one part.
    fn updated(
        &self,
        resource: &Resource,
        old: &Value,
        part: Part,
        mut sent: Value,
    ) -> Result<Value, Refusal> {
        self.conform(resource, Some(old), &mut sent)?;
        rules::updated(resource, old, part, sent)
    }

    fn conform(&self, resource: &Resource, old: Option<&Value>, new: &mut Value) -> Result<(), Refusal> {
        (self.schemas)(resource, old, new)
            .map_err(|cause| Refusal::invalid(resource, &json::key(new).name, &cause))
    }

    /// Server-side apply, as [`Server::apply`] describes it.
    pub fn apply_now(
        &self,
        resource: &Resource,
        key: &Key,
        config: &Value,
        dry_run: bool,
    ) -> Result<Value, Refusal> {
        if !config["metadata"].is_object() || json::key(config) != *key {
            return Err(Refusal::bad_request("the name or namespace of the object does not match the URL"));
        }
        let next = |old: &Value| {
            let mut sent = applied(Some(old), config, APPLY_MANAGER);
            rules::normalize(resource, &mut sent)?;
            self.admit(resource, Some(old), Some(&mut sent))?;
            self.updated(resource, old, Part::Main, sent)
        };
        match self.existing(resource, key) {
            Ok(old) if dry_run => next(&old),
            Ok(_) => self.rewrite(resource, key, next),
            Err(_) if !config["metadata"]["uid"].is_null() => {
                Err(Refusal::conflict(resource, &key.name, "uid mismatch: no existing object was found"))
            }
            Err(_) if dry_run => self.admitted(resource, applied(None, config, APPLY_MANAGER)),
            Err(_) => self.create_now(resource, &applied(None, config, APPLY_MANAGER)),
        }
    }

    /// Applies a JSON merge patch.
    pub fn patch_now(
        &self,
        resource: &Resource,
        key: &Key,
        part: Part,
        patch: &Value,
    ) -> Result<Value, Refusal> {
        self.update(resource, key, part, |object| json_patch::merge(object, patch))
    }

    /// Writes one part of an object as `edit` leaves it. That is called again if another write comes between.
    pub fn update(
        &self,
        resource: &Resource,
        key: &Key,
        part: Part,
        edit: impl Fn(&mut Value),
    ) -> Result<Value, Refusal> {
        self.rewrite(resource, key, |old| {
            let mut sent = old.clone();
            edit(&mut sent);
            rules::normalize(resource, &mut sent)?;
            if part == Part::Main {
                ownership::updated(old, &mut sent);
                self.admit(resource, Some(old), Some(&mut sent))?;
            }
            self.updated(resource, old, part, sent)
        })
    }

    /// Returns the object if finalizers or a grace period keep it for now.
    pub fn delete_now(
        &self,
        resource: &Resource,
        key: &Key,
        only_if: &Preconditions,
    ) -> Result<Option<Value>, Refusal> {
        self.delete_with(resource, key, &Deletion { only_if: only_if.clone(), ..Deletion::default() })
    }

    pub fn delete_with(
        &self,
        resource: &Resource,
        key: &Key,
        deletion: &Deletion,
    ) -> Result<Option<Value>, Refusal> {
        let object = self.rewrite(resource, key, |old| {
            rules::check_preconditions(resource, old, &deletion.only_if)?;
            self.admit(resource, Some(old), None)?;
            if deletion.orphan {
                self.orphan_dependents(text(old, "/metadata/uid"));
            }
            Ok(rules::marked(resource, old, deletion.grace_seconds, self.clock.now()))
        })?;
        Ok(Some(object).filter(|object| !rules::is_finished(object)))
    }

    pub(crate) fn existing(&self, resource: &Resource, key: &Key) -> Result<Arc<Value>, Refusal> {
        let object = self.storage.lock().table(resource).objects.get(key).cloned();
        object.ok_or_else(|| Refusal::not_found(resource, &key.name))
    }

    fn admit(
        &self,
        resource: &Resource,
        old: Option<&Value>,
        mut new: Option<&mut Value>,
    ) -> Result<(), Refusal> {
        let Some(admit) = &self.admission else { return Ok(()) };
        let name = old.or(new.as_deref()).map(json::key).map(|key| key.name).unwrap_or_default();
        admit(resource, old, new.as_deref_mut())
            .map_err(|cause| Refusal::invalid(resource, &name, &cause))?;
        new.map_or(Ok(()), |new| rules::normalize(resource, new))
    }

    /// Holds no lock while `next` runs, so that admission can read other objects.
    fn rewrite(
        &self,
        resource: &Resource,
        key: &Key,
        next: impl Fn(&Value) -> Result<Value, Refusal>,
    ) -> Result<Value, Refusal> {
        loop {
            let old = self.existing(resource, key)?;
            let new = next(&old)?;
            if new == *old {
                return Ok(new);
            }
            if let Some(written) = self.swap(resource, key, Some(&old), new) {
                return Ok(written);
            }
        }
    }

    /// Stores `new`, or removes it if it is finished. `None` if the stored object is no longer `old`.
    fn swap(&self, resource: &Resource, key: &Key, old: Option<&Arc<Value>>, new: Value) -> Option<Value> {
        let mut storage = self.storage.lock();
        if storage.table(resource).objects.get(key).map(Arc::as_ptr) != old.map(Arc::as_ptr) {
            return None;
        }
        let is_finished = rules::is_finished(&new);
        let stored = storage.commit(resource, key, (!is_finished).then(|| new.clone()));
        drop(storage);
        if self.collects
            && !self.is_collector_stopped.load(Ordering::Relaxed)
            && (is_finished || collector::owners(&new) != old.map_or(&[][..], |old| collector::owners(old)))
        {
            self.collect_garbage();
        }
        Some(stored.map_or(new, Arc::unwrap_or_clone))
    }
}

#[async_trait]
impl Server for MemoryServer {
    async fn list(
        &self,
        resource: &Resource,
        scope: &Scope,
        _next: Option<&str>,
    ) -> Result<Page, ServerError> {
        let (items, version) = self.select(resource, scope)?;
        Ok(Page { items, resource_version: version.to_string(), next: None })
    }

    async fn watch(
        &self,
        resource: &Resource,
        scope: &Scope,
        since: &str,
    ) -> Result<WatchEvents, ServerError> {
        Ok(self.events(resource, scope, since)?.map_ok(WatchEvent::from).err_into().boxed())
    }

    async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, ServerError> {
        Ok(self.get_now(resource, key))
    }

    async fn create(&self, resource: &Resource, object: &Value) -> Result<Value, ServerError> {
        Ok(self.create_now(resource, object)?)
    }

    async fn patch(
        &self,
        resource: &Resource,
        key: &Key,
        part: Part,
        patch: &Value,
    ) -> Result<Value, ServerError> {
        Ok(self.patch_now(resource, key, part, patch)?)
    }

    async fn apply(
        &self,
        resource: &Resource,
        key: &Key,
        object: &Value,
        dry_run: bool,
    ) -> Result<Value, ServerError> {
        Ok(self.apply_now(resource, key, object, dry_run)?)
    }

    async fn delete(
        &self,
        resource: &Resource,
        key: &Key,
        only_if: &Preconditions,
    ) -> Result<Option<Value>, ServerError> {
        Ok(self.delete_now(resource, key, only_if)?)
    }

    async fn evict(&self, pod: &Key, uid: &str) -> Result<(), ServerError> {
        Ok(self.evict_now(pod, &Deletion::of_uid(uid))?)
    }

    async fn ping(&self) -> Result<(), ServerError> {
        Ok(())
    }

    async fn port_forward(&self, pod: &Key, _port: u16) -> Result<Box<dyn Tunnel>, ServerError> {
        Err(Refusal::bad_request(format!("no kubelet runs pod {pod}")).into())
    }
}
