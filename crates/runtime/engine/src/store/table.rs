//! A cache, and the task that keeps it current by listing and watching.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use keelwright_client::{Change, Scope, Server, ServerError, WatchEvents, jittered};
use keelwright_object::Resource;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::cache::Cache;
use super::entry::parse_version;
use super::{Entry, Query};
use crate::Waker;
use crate::wake::{Source, Subscription, Ticket};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_STALENESS: Duration = Duration::from_secs(30);
/// Short, because what has killed a watch may have killed the idle connections too.
const VERSION_DEADLINE: Duration = Duration::from_secs(4);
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
        reflector.spawn(Reflector { server, resource, scope, size_limit, cache: cache.clone() }.run());
        Self { cache, _reflector: reflector }
    }

    pub(crate) fn read(self: Arc<Self>, query: &Query, waker: &Waker) -> (Option<Subscription>, Answer) {
        let mut cache = self.cache.lock();
        let answer = cache.read(query);
        let ticket = cache.subscribers.add(query, waker);
        drop(cache);
        (ticket.map(|ticket| Subscription::new(self, ticket)), answer)
    }

    pub(crate) fn listen(&self, listener: tokio::sync::mpsc::UnboundedSender<keelwright_object::Key>) {
        self.cache.lock().listen(listener);
    }
}

impl Source for Table {
    fn unsubscribe(&self, ticket: Ticket) {
        self.cache.lock().subscribers.remove(ticket);
    }
}

struct Reflector {
    server: Arc<dyn Server>,
    resource: Resource,
    scope: Scope,
    size_limit: usize,
    cache: Arc<Mutex<Cache>>,
}

/// How far the cache has come.
struct Position {
    /// Where a watch goes on from. `None` if it takes a list.
    version: Option<String>,
    /// When the cache was last known to follow the server.
    current_at: Instant,
    /// Whether the server may have been started anew since then.
    was_cut_off: bool,
}

impl Reflector {
    async fn run(self) {
        let mut position = Position { version: None, current_at: Instant::now(), was_cut_off: false };
        let (mut delay, mut failures) = (FIRST_RETRY, 0_u32);
        loop {
            let start = Instant::now();
            let Err(error) = self.keep_current(&mut position).await;
            if position.current_at > start + SLOWEST_RETRY {
                delay = FIRST_RETRY;
            }
            if delay == FIRST_RETRY {
                tracing::warn!("cannot watch {}: {error}", self.resource.plural);
            }
            let is_too_stale = position.current_at.elapsed() >= LONGEST_STALENESS;
            if is_too_stale || !error.is_transient() {
                position.version = None;
            }
            position.was_cut_off |= !matches!(error, ServerError::Refused { code: 429, .. });
            self.cache.lock().failed(error, is_too_stale);
            (delay, failures) = (SLOWEST_RETRY.min(delay * 2), failures.wrapping_add(1));
            tokio::time::sleep(jittered(delay, &(&self.resource.plural, failures))).await;
        }
    }

    async fn keep_current(&self, position: &mut Position) -> Result<Infallible, ServerError> {
        let Position { version, current_at, was_cut_off } = position;
        if let Some(reached) = version.as_deref()
            && *was_cut_off
            && self.has_gone_back(reached).await?
        {
            *version = None;
        }
        *was_cut_off = false;
        let version = match version {
            Some(reached) => reached,
            None => {
                let listed = self.list().await?;
                *current_at = Instant::now();
                version.insert(listed)
            }
        };
        loop {
            let (start, before) = (Instant::now(), version.clone());
            let changes = self.server.watch(&self.resource, &self.scope, version).await?;
            let ending = self.follow(changes, version).await;
            // A watch that breaks at once, each time at the same event, must end in a list.
            if ending.is_ok() || *version != before || start.elapsed() > SLOWEST_RETRY {
                *current_at = Instant::now();
            }
            ending?;
            tokio::time::sleep(FIRST_RETRY).await;
        }
    }

    /// After a restore of etcd, a watch from a version that is yet to come would stay silent. A list that matches
    /// nothing tells the server's version, from its memory.
    async fn has_gone_back(&self, reached: &str) -> Result<bool, ServerError> {
        let nothing = Scope { fields: Some("metadata.name=-".into()), may_lag: true, ..self.scope.clone() };
        let page =
            tokio::time::timeout(VERSION_DEADLINE, self.server.list(&self.resource, &nothing, None)).await;
        let page = page.map_err(|_| ServerError::Unanswered("no answer in time".into()))??;
        Ok(parse_version(&page.resource_version) < parse_version(reached))
    }

    async fn follow(&self, mut changes: WatchEvents, version: &mut String) -> Result<(), ServerError> {
        while let Some(change) = changes.next().await {
            let (entry, exists) = match change? {
                Change::Applied(object) => (self.entry(object), true),
                Change::Deleted(object) => (self.entry(object), false),
                Change::Bookmark(reached) => {
                    *version = reached;
                    continue;
                }
            };
            *version = entry.version.to_string();
            let mut cache = self.cache.lock();
            if exists {
                self.check_size(cache.size)?;
                cache.watched(entry);
            } else {
                cache.watched_deletion(&entry);
            }
        }
        Ok(())
    }

    async fn list(&self) -> Result<String, ServerError> {
        let (mut entries, mut size, mut next) = (Vec::new(), 0, None);
        loop {
            let page = self.server.list(&self.resource, &self.scope, next.as_deref()).await?;
            size += PAGE_OVERHEAD;
            self.check_size(size)?;
            for entry in page.items.into_iter().map(|object| self.entry(object)) {
                size += entry.size();
                self.check_size(size)?;
                entries.push(entry);
            }
            next = page.next;
            if next.is_none() {
                self.cache.lock().listed(entries, parse_version(&page.resource_version));
                return Ok(page.resource_version);
            }
        }
    }

    fn entry(&self, object: serde_json::Value) -> Entry {
        Entry::new(object, !self.scope.metadata_only)
    }

    fn check_size(&self, size: usize) -> Result<(), ServerError> {
        if size <= self.size_limit {
            return Ok(());
        }
        let message = format!("they take more than {} MiB", self.size_limit >> 20);
        Err(ServerError::Refused { code: 413, message })
    }
}
