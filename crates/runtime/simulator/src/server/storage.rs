//! Objects, and the recent changes to them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use keelwright_object::{Key, Resource};
use serde_json::Value;
use tokio::sync::Notify;

/// Changes kept for each kind. A watch that falls further behind must list again.
pub(super) const HISTORY: usize = 500;

pub(super) struct Storage {
    /// Ordered by group and kind. All API versions of a kind share a table, without conversion.
    tables: Vec<Table>,
    first_version: u64,
    /// Of the latest change.
    pub(super) version: u64,
}

pub(super) struct Table {
    pub(super) resource: Resource,
    pub(super) objects: BTreeMap<Key, Arc<Value>>,
    history: VecDeque<Revision>,
    /// The history holds every change after this version.
    floor: u64,
    /// Not a watch channel, which wakes its receivers in random order.
    pub(super) changed: Arc<Notify>,
}

#[derive(Clone)]
pub(super) struct Revision {
    pub(super) version: u64,
    pub(super) before: Option<Arc<Value>>,
    pub(super) after: Option<Arc<Value>>,
}

impl Storage {
    pub(super) fn new(first_version: u64) -> Self {
        Self { tables: Vec::new(), first_version, version: first_version }
    }

    pub(super) fn tables(&self) -> &[Table] {
        &self.tables
    }

    pub(super) fn table(&mut self, resource: &Resource) -> &mut Table {
        let place = self.tables.binary_search_by(|table| {
            (&table.resource.group, &table.resource.kind).cmp(&(&resource.group, &resource.kind))
        });
        if let Err(index) = place {
            let table = Table {
                resource: resource.clone(),
                objects: BTreeMap::new(),
                history: VecDeque::new(),
                floor: self.first_version,
                changed: Arc::default(),
            };
            self.tables.insert(index, table);
        }
        &mut self.tables[place.unwrap_or_else(|index| index)]
    }

    /// Stores an object under the next resource version, or removes it.
    pub(super) fn commit(
        &mut self,
        resource: &Resource,
        key: &Key,
        object: Option<Value>,
    ) -> Option<Arc<Value>> {
        self.version += 1;
        let version = self.version;
        let after = object.map(|object| Arc::new(at_version(object, version)));
        let table = self.table(resource);
        let before = match &after {
            Some(object) => table.objects.insert(key.clone(), object.clone()),
            None => table.objects.remove(key),
        };
        table.history.push_back(Revision { version, before, after: after.clone() });
        table.keep_latest(HISTORY);
        table.changed.notify_waiters();
        after
    }

    pub(super) fn compact(&mut self) {
        self.tables.iter_mut().for_each(|table| table.keep_latest(0));
    }
}

impl Table {
    /// `None` if some of those changes are forgotten.
    pub(super) fn changes_after(&self, version: u64) -> Option<impl Iterator<Item = &Revision>> {
        let start = self.history.partition_point(|revision| revision.version <= version);
        (version >= self.floor).then(|| self.history.range(start..))
    }

    fn keep_latest(&mut self, count: usize) {
        let excess = self.history.len().saturating_sub(count);
        if let Some(last) = self.history.drain(..excess).next_back() {
            self.floor = last.version;
        }
    }
}

pub(super) fn at_version(mut object: Value, version: u64) -> Value {
    object["metadata"]["resourceVersion"] = version.to_string().into();
    object
}
