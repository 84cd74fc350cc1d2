//! Following one kind by listing and watching, through broken watches and restarts of the API server.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use keelwright_object::Resource;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::{Scope, Server, ServerError, WatchEvent, WatchEvents, jittered, parse_version};

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// A watch that lasted this long was working, however it ended.
const HEALTHY_WATCH: Duration = Duration::from_secs(5);
/// Short, because what has killed a watch may have killed the idle connections too.
const VERSION_DEADLINE: Duration = Duration::from_secs(4);

/// Receives a [`Reflector`]'s stream of lists and events. An error from a method counts as a failed request.
pub trait Sink: Send + Sync {
    /// The pages of a list so far. Each is converted as it comes, since parsed JSON takes much memory.
    type List: Default + Send;

    /// For this long after the sink was last current, a broken watch is resumed. After that it takes a new list.
    const LONGEST_STALENESS: Duration;
    const SLOWEST_RETRY: Duration;

    fn add_page(&self, list: &mut Self::List, objects: Vec<Value>) -> Result<(), ServerError>;

    /// The list is complete, and replaces all that came before.
    fn listed(&self, list: Self::List, version: &str) -> impl Future<Output = ()> + Send;

    fn applied(&self, object: Value) -> impl Future<Output = Result<(), ServerError>> + Send;

    fn deleted(&self, object: Value) -> impl Future<Output = Result<(), ServerError>> + Send;

    /// The reflector tries again afterwards.
    fn failed(&self, failure: Failure) -> impl Future<Output = ()> + Send;
}

pub struct Failure {
    pub error: ServerError,
    /// Whether a list failed, rather than a watch or the attempt to resume one.
    pub is_of_list: bool,
    /// Whether it begins a run of failures.
    pub is_first: bool,
    /// Whether [`Sink::LONGEST_STALENESS`] has run out.
    pub is_too_stale: bool,
}

/// Keeps a [`Sink`] current.
pub struct Reflector<S> {
    pub server: Arc<dyn Server>,
    pub resource: Resource,
    pub scope: Scope,
    pub sink: S,
}

/// How far the sink has come.
struct Position {
    /// Where a watch goes on from. `None` if it takes a list.
    version: Option<String>,
    /// When the sink was last known to be current.
    current_at: Instant,
    /// Whether the server may have restarted since then.
    was_cut_off: bool,
}

impl<S: Sink> Reflector<S> {
    /// Runs until dropped. It begins with a list, unless the caller gives the `version` of one that it has made.
    pub async fn run(self, version: Option<String>) {
        let mut position = Position { version, current_at: Instant::now(), was_cut_off: false };
        let mut delay = FIRST_RETRY;
        let mut failures = 0_u32;
        loop {
            let start = Instant::now();
            let Err(error) = self.keep_current(&mut position).await;
            if position.current_at > start + HEALTHY_WATCH {
                delay = FIRST_RETRY;
            }
            let is_of_list = position.version.is_none();
            let is_too_stale = position.current_at.elapsed() >= S::LONGEST_STALENESS;
            if is_too_stale || !error.is_transient() {
                position.version = None;
            }
            position.was_cut_off |= !matches!(error, ServerError::Refused { code: 429, .. });
            self.sink
                .failed(Failure { error, is_of_list, is_first: delay == FIRST_RETRY, is_too_stale })
                .await;
            delay = S::SLOWEST_RETRY.min(delay * 2);
            failures = failures.wrapping_add(1);
            sleep(jittered(delay, &(&self.resource.plural, failures))).await;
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
            let start = Instant::now();
            let before = version.clone();
            let events = self.server.watch(&self.resource, &self.scope, version).await?;
            let ending = self.follow(events, version).await;
            // A watch that keeps breaking at the same event must grow stale, so that a list gets past that event.
            if ending.is_ok() || *version != before || start.elapsed() > HEALTHY_WATCH {
                *current_at = Instant::now();
            }
            ending?;
            sleep(FIRST_RETRY).await;
        }
    }

    /// Whether the server's version is older than ours, as after a restore of etcd. A watch would then stay silent.
    /// A list that matches nothing is a cheap way to ask.
    async fn has_gone_back(&self, reached: &str) -> Result<bool, ServerError> {
        let nothing = Scope { fields: Some("metadata.name=-".into()), may_lag: true, ..self.scope.clone() };
        let page = timeout(VERSION_DEADLINE, self.server.list(&self.resource, &nothing, None)).await;
        let page = page.map_err(|_| ServerError::Unanswered("no answer in time".into()))??;
        Ok(parse_version(&page.resource_version) < parse_version(reached))
    }

    async fn follow(&self, mut events: WatchEvents, version: &mut String) -> Result<(), ServerError> {
        while let Some(event) = events.next().await {
            let event = event?;
            event.resource_version().clone_into(version);
            match event {
                WatchEvent::Applied(object) => self.sink.applied(object).await?,
                WatchEvent::Deleted(object) => self.sink.deleted(object).await?,
                WatchEvent::Bookmark(_) => {}
            }
        }
        Ok(())
    }

    /// Returns the list's version.
    async fn list(&self) -> Result<String, ServerError> {
        let mut list = S::List::default();
        let mut next = None;
        loop {
            let page = self.server.list(&self.resource, &self.scope, next.as_deref()).await?;
            self.sink.add_page(&mut list, page.items)?;
            next = page.next;
            if next.is_none() {
                self.sink.listed(list, &page.resource_version).await;
                return Ok(page.resource_version);
            }
        }
    }
}
