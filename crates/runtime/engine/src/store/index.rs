//! Indexes that controllers define, kept current one change at a time.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use keelwright_object::{Object, Resource};
use parking_lot::Mutex;

use super::{Entry, Store};
use crate::Waker;
use crate::wake::{Source, Subscribers, Subscription, Ticket};

/// A summary of all objects of some kinds, in all namespaces, for passes that cannot afford to list them.
/// There is one of each type in a process, and [`View::read_index`](crate::View::read_index) reads it.
pub trait Index: Default + Send + 'static {
    /// A part of the index that a pass can depend on.
    type Topic: Hash;

    fn kinds() -> Vec<Resource>;

    /// Takes in that an object came, changed or went, and returns the topics that this changed.
    fn replace(&mut self, old: Option<&Object>, new: Option<&Object>) -> Vec<Self::Topic>;
}

pub(crate) struct Followed<I: Index> {
    index: I,
    subscribers: Subscribers,
    /// Every kind has been listed, which is never undone.
    pub(crate) is_complete: bool,
}

impl<I: Index> Followed<I> {
    /// Reads and subscribes under one lock, so that no change falls between the two.
    pub(crate) fn read<T>(
        shared: Arc<Mutex<Self>>,
        topics: &[I::Topic],
        waker: &Waker,
        read: impl FnOnce(&I) -> T,
    ) -> (Vec<Subscription>, T) {
        let mut followed = shared.lock();
        let answer = read(&followed.index);
        let tickets = topics.iter().filter_map(|topic| followed.subscribers.add(topic, waker));
        (tickets.map(|ticket| Subscription::new(shared.clone(), ticket)).collect(), answer)
    }
}

impl<I: Index> Source for Mutex<Followed<I>> {
    fn unsubscribe(&self, ticket: Ticket) {
        self.lock().subscribers.remove(ticket);
    }
}

#[derive(Default)]
pub(super) struct Indexes(Mutex<BTreeMap<TypeId, Arc<dyn Any + Send + Sync>>>);

impl Store {
    /// The index of this type, which starts on first use.
    pub(crate) fn index<I: Index>(&self) -> Arc<Mutex<Followed<I>>> {
        let mut indexes = self.indexes.0.lock();
        if let Some(started) = indexes.get(&TypeId::of::<I>()).and_then(|any| any.clone().downcast().ok()) {
            return started;
        }
        let followed =
            Followed { index: I::default(), subscribers: Subscribers::default(), is_complete: false };
        let shared = Arc::new(Mutex::new(followed));
        for resource in I::kinds() {
            let (table, shared) = (self.table(&resource, &Self::usual_scope(&resource)), shared.clone());
            table.cache.lock().follow(Box::new(move |old, new| {
                let [old, new] = [old, new].map(|entry: Option<&Entry>| entry?.object(&resource).ok());
                let mut followed = shared.lock();
                for topic in followed.index.replace(old.as_ref(), new.as_ref()) {
                    followed.subscribers.wake(&topic);
                }
            }));
        }
        indexes.insert(TypeId::of::<I>(), shared.clone());
        shared
    }
}
