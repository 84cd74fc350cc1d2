//! Waking an object's controller.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

use crate::Key;

/// Asks for a pass over one object. Wake-ups that come before that pass starts count as one.
#[derive(Clone, Debug)]
pub struct Waker {
    key: Arc<Key>,
    queue: UnboundedSender<Key>,
}

impl Waker {
    pub(crate) fn new(key: Key, queue: UnboundedSender<Key>) -> Self {
        Self { key: Arc::new(key), queue }
    }

    pub fn wake(&self) {
        // A closed queue belongs to a controller that has stopped.
        let _ = self.queue.send(Key::clone(&self.key));
    }
}

/// Who waits for which topic.
pub(crate) struct Subscribers<Topic> {
    wakers: BTreeMap<(Topic, u64), Waker>,
    issued: u64,
}

impl<Topic> Default for Subscribers<Topic> {
    fn default() -> Self {
        Self { wakers: BTreeMap::new(), issued: 0 }
    }
}

impl<Topic: Clone + Ord> Subscribers<Topic> {
    pub(crate) fn add(&mut self, topic: Topic, waker: &Waker) -> (Topic, u64) {
        self.issued += 1;
        self.wakers.insert((topic.clone(), self.issued), waker.clone());
        (topic, self.issued)
    }

    pub(crate) fn remove(&mut self, ticket: &(Topic, u64)) {
        self.wakers.remove(ticket);
    }

    pub(crate) fn wake(&self, topic: &Topic) {
        self.wakers.range((topic.clone(), 0)..=(topic.clone(), u64::MAX)).for_each(|(_, waker)| waker.wake());
    }

    pub(crate) fn wake_all(&self) {
        self.wakers.values().for_each(Waker::wake);
    }
}

/// Keeps its source alive, and unsubscribes when dropped.
pub(crate) struct Subscription(Box<dyn Fn() + Send + Sync>);

impl Subscription {
    pub(crate) fn new(cancel: impl Fn() + Send + Sync + 'static) -> Self {
        Self(Box::new(cancel))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        (self.0)();
    }
}
