//! Promise 4: nothing is changed for a restored Cluster until the objects in its [`inventory`] are back.

use std::collections::BTreeMap;

use keelwright_api::cluster::{Cluster, Topology};
use keelwright_api::replicas::listed;
use keelwright_engine::Wait;
use keelwright_engine::restore::{RESTORE_COMPLETE, is_overridden};
use keelwright_object::ApiObject;

use super::current::{ClusterObjects, ReferencedObjects};
use super::{adoption, inventory};
use crate::reasons;

/// How the user says that what is missing will not be restored, and may be created again.
pub(super) fn remedy() -> String {
    format!("annotate the Cluster with {RESTORE_COMPLETE}=true")
}

/// Fails while a restored Cluster lacks an object that it had.
pub(super) fn check_complete(
    cluster: &Cluster,
    topology: &Topology,
    objects: &ClusterObjects,
    current: &ReferencedObjects,
) -> Result<(), Wait> {
    if is_overridden(cluster) {
        return Ok(());
    }
    let missing = match inventory::UID.of(cluster) {
        Some(uid) if uid == cluster.uid() => return Ok(()),
        Some(_) => missing_objects(cluster, objects, current),
        None => adoption::missing_workers(cluster, topology, objects),
    };
    if missing.is_empty() {
        return Ok(());
    }
    let missing: Vec<_> =
        missing.iter().map(|(kind, names)| listed(kind, names.iter().map(String::as_str))).collect();
    let message = format!(
        "It was restored or moved, and still lacks {}. If no more will come, {}",
        missing.join("; "),
        remedy()
    );
    Err(Wait::new(reasons::RESTORE_INCOMPLETE, message))
}

/// Their names, by kind.
fn missing_objects(
    cluster: &Cluster,
    objects: &ClusterObjects,
    current: &ReferencedObjects,
) -> BTreeMap<String, Vec<String>> {
    let present = objects.present(current);
    let mut missing = BTreeMap::<String, Vec<String>>::new();
    for object in inventory::created_objects(cluster) {
        if !present.contains(&object) {
            missing.entry(object.kind).or_default().push(object.name);
        }
    }
    missing
}
