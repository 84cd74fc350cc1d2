//! A cache, and the task that keeps it current by listing and watching.

use std::sync::Arc;
use std::time::Duration;

use keelwright_client::reflector::{Failure, Reflector, Sink};
use keelwright_client::{Scope, Server, ServerError, parse_version};
use keelwright_object::Resource;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use super::cache::Cache;
use super::{Entry, Query};
use crate::Waker;
use crate::wake::{Source, Subscription, SubscriptionId};

/// Counted against the size limit, so that a list of endless empty pages ends.
const PAGE_OVERHEAD: usize = 64 << 10;

/// `None` while the first list is under way.
pub(crate) type Answer = Option<Result<Vec<Arc<Entry>>, ServerError>>;

pub(crate) struct Table {
    pub(super) cache: Arc<Mutex<Cache>>,
    _reflector: JoinSet<()>,
}

impl Table {
    pub(super) fn start(
        server: Arc<dyn Server>,
        resource: Resource,
        scope: Scope,
        size_limit: usize,
    ) -> Self {
        let cache = Arc::<Mutex<Cache>>::default();
        let mut reflector = JoinSet::new();
        let sink = CacheSink {
            resource: resource.clone(),
            is_whole: !scope.metadata_only,
            size_limit,
            cache: cache.clone(),
        };
        reflector.spawn(Reflector { server, resource, scope, sink }.run(None));
        Self { cache, _reflector: reflector }
    }

    pub(crate) fn read(self: Arc<Self>, query: &Query, waker: &Waker) -> (Option<Subscription>, Answer) {
        let mut cache = self.cache.lock();
        let answer = cache.read(query);
        let id = cache.subscribers.add(query, waker);
        drop(cache);
        (id.map(|id| Subscription::new(self, id)), answer)
    }

    pub(crate) fn listen(&self, listener: tokio::sync::mpsc::UnboundedSender<keelwright_object::Key>) {
        self.cache.lock().listen(listener);
    }
}

impl Source for Table {
    fn unsubscribe(&self, id: SubscriptionId) {
        self.cache.lock().subscribers.remove(id);
    }
}

/// Fills a cache, and keeps it within its size limit.
struct CacheSink {
    resource: Resource,
    is_whole: bool,
    size_limit: usize,
    cache: Arc<Mutex<Cache>>,
}

#[derive(Default)]
struct PartialList {
    entries: Vec<Entry>,
    size: usize,
}

impl Sink for CacheSink {
    type List = PartialList;

    const LONGEST_STALENESS: Duration = Duration::from_secs(30);
    const SLOWEST_RETRY: Duration = Duration::from_secs(5);

    fn add_page(&self, list: &mut PartialList, objects: Vec<Value>) -> Result<(), ServerError> {
        list.size += PAGE_OVERHEAD;
        self.check_size(list.size)?;
        for object in objects {
            let entry = Entry::new(object, self.is_whole);
            list.size += entry.size();
            self.check_size(list.size)?;
            list.entries.push(entry);
        }
        Ok(())
    }

    async fn listed(&self, list: PartialList, version: &str) {
        self.cache.lock().listed(list.entries, parse_version(version));
    }

    async fn applied(&self, object: Value) -> Result<(), ServerError> {
        let entry = Entry::new(object, self.is_whole);
        let mut cache = self.cache.lock();
        self.check_size(cache.size)?;
        cache.watched(entry);
        Ok(())
    }

    async fn deleted(&self, object: Value) -> Result<(), ServerError> {
        let entry = Entry::new(object, self.is_whole);
        self.cache.lock().watched_deletion(&entry);
        Ok(())
    }

    async fn failed(&self, failure: Failure) {
        if failure.is_first {
            tracing::warn!("cannot watch {}: {}", self.resource.plural, failure.error);
        }
        self.cache.lock().failed(failure.error, failure.is_too_stale);
    }
}

impl CacheSink {
    fn check_size(&self, size: usize) -> Result<(), ServerError> {
        if size <= self.size_limit {
            return Ok(());
        }
        let message = format!("they take more than {} MiB", self.size_limit >> 20);
        Err(ServerError::Refused { code: 413, message })
    }
}
