//! Objects of a management cluster as last seen.

use std::collections::BTreeMap;

use keelwright_api::meta::ContractRef;
use keelwright_object::{ApiObject, Key, Object, Resource};

/// A kind at whichever version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKind {
    pub group: String,
    pub kind: String,
}

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.into(), kind: kind.into() }
    }

    pub fn core(kind: &str) -> Self {
        Self::new("cluster.x-k8s.io", kind)
    }
}

impl From<&Resource> for GroupKind {
    fn from(resource: &Resource) -> Self {
        Self::new(&resource.group, &resource.kind)
    }
}

impl From<&ContractRef> for GroupKind {
    fn from(reference: &ContractRef) -> Self {
        Self::new(&reference.api_group, &reference.kind)
    }
}

#[derive(Default)]
pub struct Snapshot(BTreeMap<GroupKind, BTreeMap<Key, Object>>);

impl Snapshot {
    pub fn get(&self, kind: &GroupKind, key: &Key) -> Option<&Object> {
        self.0.get(kind)?.get(key)
    }

    pub fn of_kind(&self, kind: &GroupKind) -> impl Iterator<Item = &Object> + use<'_> {
        self.0.get(kind).into_iter().flat_map(BTreeMap::values)
    }

    pub fn all(&self) -> impl Iterator<Item = &Object> {
        self.0.values().flat_map(BTreeMap::values)
    }

    pub fn clear(&mut self, kind: &GroupKind) {
        self.0.remove(kind);
    }

    pub fn remove(&mut self, object: &Object) {
        self.0.entry((&object.resource).into()).or_default().remove(&object.key());
    }
}

impl Extend<Object> for Snapshot {
    fn extend<T: IntoIterator<Item = Object>>(&mut self, objects: T) {
        for object in objects {
            self.0.entry((&object.resource).into()).or_default().insert(object.key(), object);
        }
    }
}
