//! Waking an object's controller.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use keelwright_object::{Key, fingerprint};
use tokio::sync::mpsc::UnboundedSender;

/// Queues a reconcile of one object. Wake-ups that come before it starts count as one.
#[derive(Clone, Debug)]
pub struct Waker(Arc<Target>);

#[derive(Debug)]
struct Target {
    serial: u64,
    key: Key,
    queue: UnboundedSender<Key>,
}

impl Waker {
    pub(crate) fn new(key: Key, queue: UnboundedSender<Key>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Target { serial: MADE.fetch_add(1, Ordering::Relaxed), key, queue }))
    }

    pub fn wake(&self) {
        // A closed queue belongs to a controller that has stopped.
        let _ = self.0.queue.send(self.0.key.clone());
    }
}

/// Who waits for which topic. Two topics with one fingerprint cost a needless reconcile, and nothing worse.
#[derive(Default)]
pub(crate) struct Subscribers(BTreeMap<SubscriptionId, Waker>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SubscriptionId {
    topic: u64,
    waker: u64,
}

impl Subscribers {
    /// `None` if this waker has the topic already.
    pub(crate) fn add(&mut self, topic: &impl Hash, waker: &Waker) -> Option<SubscriptionId> {
        let id = SubscriptionId { topic: fingerprint(topic), waker: waker.0.serial };
        self.0.insert(id, waker.clone()).is_none().then_some(id)
    }

    pub(crate) fn remove(&mut self, id: SubscriptionId) {
        self.0.remove(&id);
    }

    pub(crate) fn wake(&self, topic: &impl Hash) {
        let topic = fingerprint(topic);
        let ids = SubscriptionId { topic, waker: 0 }..=SubscriptionId { topic, waker: u64::MAX };
        self.0.range(ids).for_each(|(_, waker)| waker.wake());
    }

    pub(crate) fn wake_all(&self) {
        self.0.values().for_each(Waker::wake);
    }
}

/// Something that has [`Subscribers`].
pub(crate) trait Source: Send + Sync {
    fn unsubscribe(&self, id: SubscriptionId);
}

/// Keeps its source alive, and unsubscribes when dropped.
pub(crate) struct Subscription {
    source: Arc<dyn Source>,
    id: SubscriptionId,
}

impl Subscription {
    pub(crate) fn new(source: Arc<dyn Source>, id: SubscriptionId) -> Self {
        Self { source, id }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.source.unsubscribe(self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reconcile_subscribes_to_a_topic_once_and_outlasts_the_reconcile_before_it() {
        let (queue, mut woken) = tokio::sync::mpsc::unbounded_channel();
        let [earlier, later] = [queue.clone(), queue].map(|queue| Waker::new(Key::new("ns", "a"), queue));
        let mut subscribers = Subscribers::default();
        let id = subscribers.add(&"topic", &earlier).unwrap();
        assert!(subscribers.add(&"topic", &later).is_some() && subscribers.add(&"topic", &later).is_none());

        subscribers.remove(id);
        subscribers.wake(&"other");
        subscribers.wake(&"topic");
        assert_eq!([woken.try_recv().is_ok(), woken.try_recv().is_ok()], [true, false]);
    }
}
