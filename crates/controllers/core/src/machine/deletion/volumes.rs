//! Waits until the volumes of evicted pods are detached, since deleting a host can destroy its disks.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Node, PersistentVolume, Pod};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use keelwright_api::replicas::listed;
use keelwright_engine::Wait;
use keelwright_object::{ApiObject, Key};

use crate::machine::drain::{NodeContents, volumes_in_status};
use crate::reasons;

const CSI_PREFIX: &str = "kubernetes.io/csi/";

/// The error names all that is attached, apart from the volumes of pods that are still there.
///
/// Who evicted a pod does not matter: the autoscaler drains a Node itself before it deletes the Machine.
pub(super) fn await_detachment(node: &Node, contents: &NodeContents) -> Result<(), Wait> {
    let in_use: BTreeSet<Key> = contents.pods.iter().flat_map(claims).collect();
    let mut names_by_kind: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    for (name, volume) in attached(node, contents) {
        let (kind, name) = match (volume, volume.and_then(claim_of)) {
            (_, Some(claim)) if in_use.contains(&claim) => continue,
            (_, Some(claim)) => ("PersistentVolumeClaim", claim.to_string()),
            (Some(volume), None) => ("PersistentVolume", volume.name().to_owned()),
            (None, None) => ("Volume", name.to_owned()),
        };
        names_by_kind.entry(kind).or_default().insert(name);
    }
    if names_by_kind.is_empty() {
        return Ok(());
    }
    let lists = names_by_kind.iter().map(|(kind, names)| listed(kind, names.iter().map(String::as_str)));
    Err(Wait::new(
        reasons::WAITING_FOR_VOLUME_DETACH,
        format!("{} must be detached from Node {} first", lists.collect::<Vec<_>>().join("; "), node.name()),
    ))
}

/// The names of the volumes that the Node lists as attached.
/// Each attached volume's name, and its PersistentVolume if it has one. A Node stops listing a volume when
/// detaching begins, and its attachment stays until that is done.
fn attached<'a>(node: &'a Node, contents: &'a NodeContents) -> Vec<(&'a str, Option<&'a PersistentVolume>)> {
    let of_attachment = |attachment: &'a VolumeAttachment| {
        let name = attachment.spec.source.persistent_volume_name.as_deref();
        (
            name.unwrap_or(attachment.name()),
            contents.volumes.iter().find(|volume| Some(volume.name()) == name),
        )
    };
    let listed = volumes_in_status(node).map(|name| match attachment_of(name, node, contents) {
        Some(attachment) => of_attachment(attachment),
        None => (name, contents.volumes.iter().find(|volume| name_on_node(volume).as_deref() == Some(name))),
    });
    let is_attached = |each: &&VolumeAttachment| each.status.as_ref().is_some_and(|status| status.attached);
    listed.chain(contents.attachments.iter().filter(is_attached).map(of_attachment)).collect()
}

fn name_on_node(volume: &PersistentVolume) -> Option<String> {
    let csi = volume.spec.as_ref()?.csi.as_ref()?;
    Some(format!("{CSI_PREFIX}{}^{}", csi.driver, csi.volume_handle))
}

/// By the name that Kubernetes gives it. A PersistentVolume of an in-tree type has no CSI handle to go by.
fn attachment_of<'a>(
    name_on_node: &str,
    node: &Node,
    contents: &'a NodeContents,
) -> Option<&'a VolumeAttachment> {
    let (driver, handle) = name_on_node.strip_prefix(CSI_PREFIX)?.split_once('^')?;
    let name = format!("csi-{}", keelwright_pki::sha256_hex(format!("{handle}{driver}{}", node.name())));
    contents.attachments.iter().find(|attachment| attachment.name() == name)
}

fn claim_of(volume: &PersistentVolume) -> Option<Key> {
    let claim = volume.spec.as_ref()?.claim_ref.as_ref()?;
    Some(Key::new(claim.namespace.as_ref()?, claim.name.as_ref()?))
}

fn claims(pod: &Pod) -> impl Iterator<Item = Key> {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter_map(|volume| {
        let named = volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone());
        let ephemeral = || volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name(), volume.name));
        Some(Key::new(pod.namespace(), named.or_else(ephemeral)?))
    })
}
