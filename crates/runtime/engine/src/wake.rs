//! Waking an object's controller.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use keelwright_object::{Key, fingerprint};
use tokio::sync::mpsc::UnboundedSender;

/// Asks for a pass over one object. Wake-ups that come before that pass starts count as one.
#[derive(Clone, Debug)]
pub struct Waker(Arc<Sleeper>);

#[derive(Debug)]
struct Sleeper {
    serial: u64,
    key: Key,
    queue: UnboundedSender<Key>,
}

impl Waker {
    pub(crate) fn new(key: Key, queue: UnboundedSender<Key>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Sleeper { serial: MADE.fetch_add(1, Ordering::Relaxed), key, queue }))
    }

    pub fn wake(&self) {
        // A closed queue belongs to a controller that has stopped.
        let _ = self.0.queue.send(self.0.key.clone());
    }
}

/// Who waits for which topic. Two topics with one fingerprint cost a needless pass, and nothing worse.
#[derive(Default)]
pub(crate) struct Subscribers(BTreeMap<Ticket, Waker>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    topic: u64,
    waker: u64,
}

impl Subscribers {
    /// `None` if this waker has the topic already.
    pub(crate) fn add(&mut self, topic: &impl Hash, waker: &Waker) -> Option<Ticket> {
        let ticket = Ticket { topic: fingerprint(topic), waker: waker.0.serial };
        self.0.insert(ticket, waker.clone()).is_none().then_some(ticket)
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) {
        self.0.remove(&ticket);
    }

    pub(crate) fn wake(&self, topic: &impl Hash) {
        let topic = fingerprint(topic);
        let tickets = Ticket { topic, waker: 0 }..=Ticket { topic, waker: u64::MAX };
        self.0.range(tickets).for_each(|(_, waker)| waker.wake());
    }

    pub(crate) fn wake_all(&self) {
        self.0.values().for_each(Waker::wake);
    }
}

/// Something that has [`Subscribers`].
pub(crate) trait Source: Send + Sync {
    fn unsubscribe(&self, ticket: Ticket);
}

/// Keeps its source alive, and unsubscribes when dropped.
pub(crate) struct Subscription {
    source: Arc<dyn Source>,
    ticket: Ticket,
}

impl Subscription {
    pub(crate) fn new(source: Arc<dyn Source>, ticket: Ticket) -> Self {
        Self { source, ticket }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.source.unsubscribe(self.ticket);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_subscribes_to_a_topic_once_and_outlasts_the_pass_before_it() {
        let (queue, mut woken) = tokio::sync::mpsc::unbounded_channel();
        let [earlier, later] = [queue.clone(), queue].map(|queue| Waker::new(Key::new("ns", "a"), queue));
        let mut subscribers = Subscribers::default();
        let ticket = subscribers.add(&"topic", &earlier).unwrap();
        assert!(subscribers.add(&"topic", &later).is_some() && subscribers.add(&"topic", &later).is_none());

        subscribers.remove(ticket);
        subscribers.wake(&"other");
        subscribers.wake(&"topic");
        assert_eq!([woken.try_recv().is_ok(), woken.try_recv().is_ok()], [true, false]);
    }
}
