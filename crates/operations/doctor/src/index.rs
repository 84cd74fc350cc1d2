//! Lookups among a survey's objects, so that a fleet's checks take linear time.

use std::collections::BTreeMap;

use keelwright_object::{ApiObject, Key, Object};

/// Positions in the list of objects.
#[derive(Default)]
pub(crate) struct Index {
    /// By group, kind and key.
    pub(crate) named: BTreeMap<(String, String, Key), usize>,
    /// By the Cluster in `spec.clusterName`.
    pub(crate) members: BTreeMap<Key, Vec<usize>>,
}

impl Index {
    pub(crate) fn of(objects: &[Object]) -> Self {
        let mut index = Self::default();
        for (position, object) in objects.iter().enumerate() {
            let name = (object.resource.group.to_string(), object.resource.kind.to_string(), object.key());
            index.named.insert(name, position);
            if let Some(cluster) = object.body["spec"]["clusterName"].as_str() {
                index.members.entry(Key::new(object.namespace(), cluster)).or_default().push(position);
            }
        }
        index
    }
}
