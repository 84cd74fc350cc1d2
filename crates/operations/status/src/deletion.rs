//! What is left of clusters that are being deleted.

use std::collections::HashSet;

use keelwright_api::cluster::Cluster;
use keelwright_object::{ApiObject, Object};

use crate::snapshot::Snapshot;

/// The deleted Clusters that still exist, and the objects that the garbage collector will remove with them.
///
/// `deleted_uids` starts with the Clusters' UIDs, and gains those of their dependents. Pass the same set each time, so
/// that a dependent is still known once its owner is gone.
pub fn remaining<'a>(snapshot: &'a Snapshot, deleted_uids: &mut HashSet<String>) -> Vec<&'a Object> {
    loop {
        let is_going = |object: &&Object| match object.metadata.owner_references.as_deref() {
            _ if object.resource.is::<Cluster>() => deleted_uids.contains(object.uid()),
            Some(owners @ [_, ..]) => owners.iter().all(|owner| deleted_uids.contains(&owner.uid)),
            _ => false,
        };
        let remaining: Vec<_> = snapshot.all().filter(is_going).collect();
        let known = deleted_uids.len();
        deleted_uids.extend(remaining.iter().map(|object| object.uid().to_owned()));
        if deleted_uids.len() == known {
            return remaining;
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use keelwright_object::Resource;
    use serde_json::json;

    use super::*;

    fn snapshot(objects: &[(&str, &[&str])]) -> Snapshot {
        let mut snapshot = Snapshot::default();
        snapshot.extend(objects.iter().map(|(name, owners)| {
            let resource =
                if owners.is_empty() { Resource::of::<Cluster>() } else { Resource::of::<Secret>() };
            let owners =
                owners.iter().map(|uid| json!({"apiVersion": "v1", "kind": "K", "name": uid, "uid": uid}));
            let json =
                json!({"metadata": {"name": name, "uid": name, "ownerReferences": owners.collect::<Vec<_>>()}});
            Object::from_json(resource, json).unwrap()
        }));
        snapshot
    }

    #[test]
    fn what_only_a_deleted_cluster_owns_remains_until_it_is_collected() {
        let mut deleted_uids = HashSet::from(["east".to_owned()]);
        let mut names = |objects| {
            remaining(&snapshot(objects), &mut deleted_uids).iter().map(|o| o.key().name).collect::<Vec<_>>()
        };
        let all: &[(&str, &[&str])] = &[
            ("ca", &["plane"]),
            ("plane", &["east"]),
            ("east", &[]),
            ("shared", &["east", "west"]),
            ("west", &[]),
        ];
        assert_eq!(names(all), ["ca", "plane", "east"]);
        assert_eq!(names(&[("ca", &["plane"]), ("west", &[])]), ["ca"]);
        assert_eq!(names(&[("ca", &["west"]), ("west", &[])]), [""; 0]);
    }
}
