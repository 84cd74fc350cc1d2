//! Indexes that controllers define, kept current one change at a time.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use keelwright_object::{Object, Resource};
use parking_lot::Mutex;

use super::{Entry, Store};
use crate::Waker;
use crate::wake::{Source, Subscribers, Subscription, SubscriptionId};

/// A summary of all objects of some kinds, in all namespaces, for reconciles that cannot afford to list them.
/// There is one of each type in a process, and [`View::read_index`](crate::View::read_index) reads it.
pub trait Index: Default + Send + 'static {
    /// A part of the index that a reconcile can depend on.
    type Topic: Hash;

    fn kinds() -> Vec<Resource>;

    /// Records that an object was created, changed or deleted, and returns the topics that this changed.
    fn replace(&mut self, old: Option<&Object>, new: Option<&Object>) -> Vec<Self::Topic>;
}

pub(crate) struct SharedIndex<I: Index> {
    index: I,
    subscribers: Subscribers,
    /// Every kind has been listed, which is never undone.
    pub(crate) is_complete: bool,
}

impl<I: Index> SharedIndex<I> {
    /// Reads and subscribes under one lock, so that no change falls between the two.
    pub(crate) fn read<T>(
        shared: Arc<Mutex<Self>>,
        topics: &[I::Topic],
        waker: &Waker,
        read: impl FnOnce(&I) -> T,
    ) -> (Vec<Subscription>, T) {
        let mut locked = shared.lock();
        let answer = read(&locked.index);
        let ids = topics.iter().filter_map(|topic| locked.subscribers.add(topic, waker));
        (ids.map(|id| Subscription::new(shared.clone(), id)).collect(), answer)
    }
}

impl<I: Index> Source for Mutex<SharedIndex<I>> {
    fn unsubscribe(&self, id: SubscriptionId) {
        self.lock().subscribers.remove(id);
    }
}

#[derive(Default)]
pub(super) struct Indexes(Mutex<BTreeMap<TypeId, Arc<dyn Any + Send + Sync>>>);

impl Store {
    /// The index of this type, which starts on first use.
    pub(crate) fn index<I: Index>(&self) -> Arc<Mutex<SharedIndex<I>>> {
        let mut indexes = self.indexes.0.lock();
        if let Some(started) = indexes.get(&TypeId::of::<I>()).and_then(|any| any.clone().downcast().ok()) {
            return started;
        }
        let locked =
            SharedIndex { index: I::default(), subscribers: Subscribers::default(), is_complete: false };
        let shared = Arc::new(Mutex::new(locked));
        for resource in I::kinds() {
            let (table, shared) = (self.table(&resource, &Self::usual_scope(&resource)), shared.clone());
            table.cache.lock().follow(Box::new(move |old, new| {
                let [old, new] = [old, new].map(|entry: Option<&Entry>| entry?.object(&resource).ok());
                let mut locked = shared.lock();
                for topic in locked.index.replace(old.as_ref(), new.as_ref()) {
                    locked.subscribers.wake(&topic);
                }
            }));
        }
        indexes.insert(TypeId::of::<I>(), shared.clone());
        shared
    }
}
