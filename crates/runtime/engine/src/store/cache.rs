//! The objects of one kind, merged from two sources that race: the watch, and the answers to our own requests.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use keelwright_client::ServerError;
use keelwright_object::{Key, fingerprint};
use tokio::sync::mpsc::UnboundedSender;

use super::{Entry, Query};
use crate::wake::Subscribers;

/// Is called with the old and the new entry on each change.
type Follower = Box<dyn Fn(Option<&Entry>, Option<&Entry>) + Send>;

#[derive(Default)]
pub(super) struct Cache {
    entries: BTreeMap<Key, Arc<Entry>>,
    /// By the fingerprint of a query, the entries that it may find, in the order of their keys.
    index: BTreeMap<u64, Vec<Arc<Entry>>>,
    /// UIDs that we know to be deleted, until the watch confirms it. Its older events must not bring them back.
    gone: BTreeSet<String>,
    /// The version up to which the watch has told us everything.
    watched: u64,
    /// `None` until the first list has ended.
    listed: Option<Result<(), ServerError>>,
    pub(super) size: usize,
    pub(super) subscribers: Subscribers,
    listeners: Vec<UnboundedSender<Key>>,
    followers: Vec<Follower>,
}

impl Cache {
    pub(super) fn read(&self, query: &Query) -> Option<Result<Vec<Arc<Entry>>, ServerError>> {
        let found: Vec<&Arc<Entry>> = match query {
            Query::All => self.entries.values().collect(),
            Query::Name(key) | Query::Outline(key) => self.entries.get(key).into_iter().collect(),
            Query::Namespace(namespace) => {
                let from_there = self.entries.range(Key::new(namespace, "")..).map(|(_, entry)| entry);
                from_there.take_while(|entry| entry.key.namespace == *namespace).collect()
            }
            indexed => {
                let candidates = self.index.get(&fingerprint(indexed)).into_iter().flatten();
                candidates.filter(|entry| entry.indexed.contains(indexed)).collect()
            }
        };
        Some(self.listed.clone()?.map(|()| found.into_iter().cloned().collect()))
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Arc<Entry>> {
        self.entries.get(key)
    }

    pub(super) fn uid_of(&self, key: &Key) -> Option<String> {
        self.get(key).map(|entry| entry.uid.clone())
    }

    /// Sends the key of every object now, and of every change from now on.
    pub(super) fn listen(&mut self, listener: UnboundedSender<Key>) {
        if self.entries.keys().all(|key| listener.send(key.clone()).is_ok()) {
            self.listeners.push(listener);
        }
    }

    /// Tells the follower of every object now, and of every change from now on before anyone is woken.
    pub(super) fn follow(&mut self, follower: Follower) {
        self.entries.values().for_each(|entry| follower(None, Some(entry)));
        self.followers.push(follower);
    }

    pub(super) fn listed(&mut self, entries: Vec<Entry>, version: u64) {
        let uids: BTreeSet<&String> = entries.iter().map(|entry| &entry.uid).collect();
        // After a restore of etcd, nothing that we knew holds.
        let has_gone_back = version < self.watched;
        let is_gone =
            |entry: &&Arc<Entry>| has_gone_back || (entry.version <= version && !uids.contains(&entry.uid));
        let vanished = self.entries.values().filter(is_gone);
        for key in vanished.map(|entry| entry.key.clone()).collect::<Vec<_>>() {
            self.replace(&key, None);
        }
        self.gone.retain(|uid| !has_gone_back && uids.contains(uid));
        for entry in entries {
            self.accept(Arc::new(entry));
        }
        self.watched = version;
        self.set_listed(Ok(()));
    }

    /// A cache that was filled once keeps answering for a while, since planners must cope with stale reads anyway.
    pub(super) fn failed(&mut self, error: ServerError, is_too_stale: bool) {
        if self.listed.as_ref().is_none_or(|listed| listed.is_ok() && is_too_stale) {
            self.set_listed(Err(error));
        }
    }

    pub(super) fn failure(&self) -> Option<&ServerError> {
        self.listed.as_ref()?.as_ref().err()
    }

    pub(super) fn watched(&mut self, entry: Entry) {
        self.watched = entry.version;
        self.accept(Arc::new(entry));
    }

    pub(super) fn watched_deletion(&mut self, entry: &Entry) {
        self.watched = entry.version;
        self.gone.remove(&entry.uid);
        if self.entries.get(&entry.key).is_some_and(|cached| cached.version <= entry.version) {
            self.replace(&entry.key, None);
        }
    }

    /// Records the answer to one of our requests, unless the watch is already past it.
    pub(super) fn answered(&mut self, entry: Arc<Entry>) {
        if entry.version > self.watched || self.entries.contains_key(&entry.key) {
            self.accept(entry);
        }
    }

    pub(super) fn answered_gone(&mut self, key: &Key, uid: &str) {
        if self.uid_of(key).as_deref() == Some(uid) {
            self.gone.insert(uid.to_owned());
            self.replace(key, None);
        }
    }

    fn accept(&mut self, entry: Arc<Entry>) {
        let cached = self.entries.get(&entry.key).map(|cached| (cached.version, cached.is_whole));
        if !self.gone.contains(&entry.uid) && cached < Some((entry.version, entry.is_whole)) {
            self.replace(&entry.key.clone(), Some(entry));
        }
    }

    fn replace(&mut self, key: &Key, new: Option<Arc<Entry>>) {
        let old = self.entries.remove(key);
        let place = |row: &[Arc<Entry>]| row.binary_search_by(|entry| entry.key.cmp(key));
        for query in old.iter().flat_map(|old| &old.indexed).map(fingerprint) {
            let row = self.index.entry(query).or_default();
            if let Ok(place) = place(row) {
                row.remove(place);
            }
            if row.is_empty() {
                self.index.remove(&query);
            }
        }
        self.size -= old.as_ref().map_or(0, |old| old.size());
        if let Some(new) = &new {
            for query in new.indexed.iter().map(fingerprint) {
                let row = self.index.entry(query).or_default();
                if let Err(place) = place(row) {
                    row.insert(place, new.clone());
                }
            }
            self.size += new.size();
            self.entries.insert(key.clone(), new.clone());
        }
        self.followers.iter().for_each(|follower| follower(old.as_deref(), new.as_deref()));
        let queries: BTreeSet<Query> = old.iter().chain(&new).flat_map(|entry| entry.queries()).collect();
        queries.iter().for_each(|query| self.subscribers.wake(query));
        if old.as_ref().and_then(|old| old.outline.as_ref())
            != new.as_ref().and_then(|new| new.outline.as_ref())
        {
            self.subscribers.wake(&Query::Outline(key.clone()));
        }
        self.listeners.retain(|listener| listener.send(key.clone()).is_ok());
    }

    fn set_listed(&mut self, outcome: Result<(), ServerError>) {
        if self.listed.replace(outcome) != self.listed {
            self.subscribers.wake_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Waker;

    fn entry(uid: &str, version: u64, cluster: &str) -> Entry {
        let metadata =
            json!({ "namespace": "ns", "name": "a", "uid": uid, "resourceVersion": version.to_string() });
        Entry::new(json!({ "metadata": metadata, "spec": { "clusterName": cluster } }), true)
    }

    fn empty() -> Cache {
        let mut cache = Cache::default();
        cache.listed(Vec::new(), 1);
        cache
    }

    fn versions(cache: &Cache) -> Vec<u64> {
        cache.read(&Query::All).unwrap().unwrap().iter().map(|entry| entry.version).collect()
    }

    #[test]
    fn a_slow_watch_does_not_undo_our_write() {
        let mut cache = empty();
        cache.answered(entry("u", 3, "c").into());
        cache.watched(entry("u", 2, "c"));
        assert_eq!(versions(&cache), [3]);
        cache.listed(Vec::new(), 2);
        assert_eq!(versions(&cache), [3]);
    }

    #[test]
    fn a_list_from_a_restored_etcd_replaces_newer_versions() {
        let mut cache = empty();
        cache.watched(entry("u", 9, "c"));
        cache.listed(vec![entry("u", 2, "c")], 3);
        assert_eq!(versions(&cache), [2]);
    }

    #[test]
    fn a_cache_that_has_long_been_cut_off_answers_with_the_cause() {
        let (mut cache, cause) = (empty(), ServerError::Unanswered("no route".into()));
        cache.failed(cause.clone(), false);
        assert_eq!(versions(&cache), [0; 0]);
        cache.failed(cause.clone(), true);
        assert_eq!(cache.read(&Query::All).unwrap().err(), Some(cause));
    }

    #[test]
    fn a_slow_watch_does_not_undo_our_deletion() {
        let mut cache = empty();
        cache.answered(entry("u", 3, "c").into());
        cache.answered_gone(&Key::new("ns", "a"), "u");
        cache.watched(entry("u", 2, "c"));
        assert_eq!(versions(&cache), [0; 0]);

        cache.answered(entry("successor", 5, "c").into());
        cache.watched_deletion(&entry("u", 4, "c"));
        assert_eq!(versions(&cache), [5]);
    }

    #[test]
    fn a_slow_answer_does_not_bring_back_a_deleted_object() {
        let mut cache = empty();
        cache.watched(entry("u", 2, "c"));
        cache.watched_deletion(&entry("u", 3, "c"));
        cache.answered(entry("u", 2, "c").into());
        assert_eq!(versions(&cache), [0; 0]);
    }

    #[test]
    fn the_members_of_a_cluster_wake_for_its_spec_and_not_for_its_counters() {
        let (queue, mut woken) = tokio::sync::mpsc::unbounded_channel();
        let mut cache = empty();
        cache
            .subscribers
            .add(&Query::Outline(Key::new("ns", "a")), &Waker::new(Key::new("ns", "member"), queue));
        for (version, paused, workers, wakes) in
            [(2, false, 0, true), (3, false, 1, false), (4, true, 1, true)]
        {
            let metadata = json!({ "namespace": "ns", "name": "a", "resourceVersion": version.to_string() });
            let (spec, status) = (json!({ "paused": paused }), json!({ "workers": { "replicas": workers } }));
            cache.watched(Entry::new(
                json!({ "kind": "Cluster", "metadata": metadata, "spec": spec, "status": status }),
                true,
            ));
            assert_eq!(woken.try_recv().is_ok(), wakes, "version {version}");
        }
    }

    #[test]
    fn a_new_list_reveals_a_deletion_that_the_watch_missed() {
        let mut cache = empty();
        cache.watched(entry("u", 2, "c"));
        cache.listed(Vec::new(), 9);
        assert_eq!((versions(&cache), cache.size, cache.index.len()), (vec![], 0, 0));
    }

    #[test]
    fn a_reader_wakes_when_an_object_enters_or_leaves_its_answer_and_not_otherwise() {
        let (queue, mut woken) = tokio::sync::mpsc::unbounded_channel();
        let mut cache = empty();
        cache
            .subscribers
            .add(&Query::Cluster(Key::new("ns", "mine")), &Waker::new(Key::new("ns", "reader"), queue));
        for (version, cluster, wakes) in
            [(2, "other", false), (3, "mine", true), (4, "other", true), (5, "other", false)]
        {
            cache.watched(entry("u", version, cluster));
            assert_eq!(woken.try_recv().is_ok(), wakes, "version {version}");
        }
    }
}
