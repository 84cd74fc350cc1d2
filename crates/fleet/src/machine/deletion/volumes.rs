//! Waits until the volumes of evicted pods are detached, since deleting a host can destroy its disks.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Node, PersistentVolume, Pod};
use keelwright_engine::{ApiObject, Key};

use super::Contents;
use crate::waiting::listed_keys;

/// The error names the claims whose pods have left and whose volumes have not.
///
/// Who evicted a pod does not matter: the autoscaler drains a Node itself before it deletes the Machine.
pub(super) fn await_detachment(node: &Node, contents: &Contents) -> Result<(), String> {
    let in_use: BTreeSet<Key> = contents.pods.iter().flat_map(claims).collect();
    let blockers: BTreeSet<Key> = contents
        .volumes
        .iter()
        .filter(|volume| is_attached(volume, node, contents))
        .filter_map(|volume| {
            let claim = volume.spec.as_ref()?.claim_ref.as_ref()?;
            Some(Key::new(claim.namespace.as_ref()?, claim.name.as_ref()?))
        })
        .filter(|claim| !in_use.contains(claim))
        .collect();
    if blockers.is_empty() {
        return Ok(());
    }
    Err(format!(
        "{} must be detached from Node {} first",
        listed_keys("PersistentVolumeClaim", blockers),
        node.name()
    ))
}

/// The names of the volumes that the Node lists as attached.
pub(super) fn in_status(node: &Node) -> impl Iterator<Item = &str> {
    node.status
        .iter()
        .flat_map(|status| status.volumes_attached.iter().flatten())
        .map(|volume| volume.name.as_str())
}

/// A Node stops listing a volume when detaching begins, and its attachment stays until that is done.
fn is_attached(volume: &PersistentVolume, node: &Node, contents: &Contents) -> bool {
    let csi = volume.spec.as_ref().and_then(|spec| spec.csi.as_ref());
    let name_on_node = csi.map(|csi| format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle));
    in_status(node).any(|name| Some(name) == name_on_node.as_deref())
        || contents.attachments.iter().any(|attachment| {
            attachment.spec.source.persistent_volume_name.as_deref() == Some(volume.name())
                && attachment.status.as_ref().is_some_and(|status| status.attached)
        })
}

fn claims(pod: &Pod) -> impl Iterator<Item = Key> {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter_map(|volume| {
        let named = volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone());
        let ephemeral = || volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name(), volume.name));
        Some(Key::new(pod.namespace(), named.or_else(ephemeral)?))
    })
}
