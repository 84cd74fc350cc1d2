//! Watches. Each is a cursor into the history, so a slow reader holds no memory of its own.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use keelwright_client::{Scope, WatchEvent};
use keelwright_object::Resource;
use parking_lot::Mutex;
use serde_json::Value;

use super::storage::{Revision, Storage, at_version};
use super::{MemoryServer, Selector};
use crate::Refusal;

pub(crate) enum Event {
    Added(Value),
    Modified(Value),
    Deleted(Value),
}

pub(crate) type Events = BoxStream<'static, Result<Event, Refusal>>;

impl From<Event> for WatchEvent {
    fn from(event: Event) -> Self {
        match event {
            Event::Added(object) | Event::Modified(object) => Self::Applied(object),
            Event::Deleted(object) => Self::Deleted(object),
        }
    }
}

impl MemoryServer {
    /// The changes after `since`. With no version, or `0`, the present objects come first.
    pub(crate) fn events(&self, resource: &Resource, scope: &Scope, since: &str) -> Result<Events, Refusal> {
        let (present, version) = match since {
            "" | "0" => self.select(resource, scope)?,
            _ => {
                let malformed = |_| Refusal::bad_request(format!("invalid resource version {since:?}"));
                (Vec::new(), since.parse().map_err(malformed)?)
            }
        };
        let selector = Selector::parse(scope)?;
        let cursor = Cursor { storage: self.storage.clone(), resource: resource.clone(), selector, version };
        let changes = stream::unfold(Some(cursor), |cursor| async {
            let mut cursor = cursor?;
            let event = cursor.next().await;
            let cursor = event.is_ok().then_some(cursor);
            Some((event, cursor))
        });
        Ok(stream::iter(present).map(|object| Ok(Event::Added(object))).chain(changes).boxed())
    }
}

struct Cursor {
    storage: Arc<Mutex<Storage>>,
    resource: Resource,
    selector: Selector,
    version: u64,
}

impl Cursor {
    async fn next(&mut self) -> Result<Event, Refusal> {
        let changed = self.storage.lock().table(&self.resource).changed.clone();
        loop {
            let notified = changed.notified();
            match self.advance()? {
                Some(revision) => {
                    if let Some(event) = self.event(revision) {
                        return Ok(event);
                    }
                }
                None => notified.await,
            }
        }
    }

    fn advance(&mut self) -> Result<Option<Revision>, Refusal> {
        let mut storage = self.storage.lock();
        // A version from the future was issued by an earlier server at this address.
        let is_known = self.version <= storage.version;
        let changes = storage.table(&self.resource).changes_after(self.version);
        let (true, Some(mut changes)) = (is_known, changes) else {
            return Err(Refusal::new(410, "Expired", format!("too old resource version: {}", self.version)));
        };
        Ok(changes.next().cloned().inspect(|revision| self.version = revision.version))
    }

    fn event(&self, Revision { version, before, after }: Revision) -> Option<Event> {
        let visible = |object: Option<Arc<Value>>| object.filter(|object| self.selector.matches(object));
        match (visible(before), visible(after)) {
            (None, None) => None,
            (None, Some(after)) => Some(Event::Added(self.selector.project(&after))),
            (Some(_), Some(after)) => Some(Event::Modified(self.selector.project(&after))),
            (Some(before), None) => Some(Event::Deleted(at_version(self.selector.project(&before), version))),
        }
    }
}
