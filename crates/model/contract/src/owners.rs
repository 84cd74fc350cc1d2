//! Ownership by group, kind and name. UIDs change in a restore, so they never decide who owns what.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use keelwright_api::ipam::metal3;
use keelwright_object::{ApiObject, Kind, Resource};

/// A JSON list of the owner references whose owner did not exist when the object was created. In `ownerReferences`
/// they would make the garbage collector delete the object.
pub const SET_ASIDE: &str = "keelwright.io/set-aside-owners";

/// The object's owner references, including those set aside.
pub fn all(metadata: &ObjectMeta) -> Vec<OwnerReference> {
    metadata.owner_references.iter().flatten().cloned().chain(set_aside(metadata)).collect()
}

/// The name of the object's owner of kind `K`.
pub fn name_of<K: Kind>(object: &impl ApiObject) -> Option<String> {
    let wanted = Resource::of::<K>();
    all(object.metadata()).into_iter().find(|owner| names_kind(owner, &wanted)).map(|owner| owner.name)
}

/// The one owner that manages the object, if any.
pub fn controller(object: &impl ApiObject) -> Option<OwnerReference> {
    all(object.metadata()).into_iter().find(|owner| owner.controller == Some(true))
}

pub fn is_controlled_by(object: &impl ApiObject, owner: &impl ApiObject) -> bool {
    controller(object).is_some_and(|controller| same_owner(&controller, &reference_to(owner, true)))
}

/// Makes `owner` the object's controller, in place of any other.
pub fn set_controller(object: &mut impl ApiObject, owner: &impl ApiObject) {
    set(object.metadata_mut(), reference_to(owner, true));
}

/// Makes `owner` one of the object's owners, without making it the controller.
pub fn add(object: &mut impl ApiObject, owner: &impl ApiObject) {
    let controls = is_controlled_by(object, owner);
    set(object.metadata_mut(), reference_to(owner, controls));
}

/// Ends `owner`'s ownership of the object.
pub fn remove(object: &mut impl ApiObject, owner: &impl ApiObject) {
    let reference = reference_to(owner, false);
    retain(object.metadata_mut(), |other| !same_owner(other, &reference));
}

pub fn set(metadata: &mut ObjectMeta, reference: OwnerReference) {
    let is_current = |other: &OwnerReference| {
        same_owner(other, &reference)
            && other.uid == reference.uid
            && other.controller.unwrap_or(false) == reference.controller.unwrap_or(false)
    };
    if let Some(current) = metadata.owner_references.iter_mut().flatten().find(|other| is_current(other)) {
        // The garbage collector cannot follow a reference at a version that is no longer served.
        current.api_version.clone_from(&reference.api_version);
        let mut waiting = set_aside(metadata);
        waiting.retain(|other| !same_owner(other, &reference));
        store_set_aside(metadata, &waiting);
        return;
    }
    let displaced =
        |other: &OwnerReference| reference.controller == Some(true) && other.controller == Some(true);
    retain(metadata, |other| !same_owner(other, &reference) && !displaced(other));
    metadata.owner_references.get_or_insert_default().push(reference);
}

fn retain(metadata: &mut ObjectMeta, keep: impl Fn(&OwnerReference) -> bool) {
    if let Some(references) = &mut metadata.owner_references {
        references.retain(&keep);
    }
    let remaining: Vec<_> = set_aside(metadata).into_iter().filter(keep).collect();
    store_set_aside(metadata, &remaining);
}

pub fn set_aside(metadata: &ObjectMeta) -> Vec<OwnerReference> {
    let text = metadata.annotations.as_ref().and_then(|annotations| annotations.get(SET_ASIDE));
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

pub fn store_set_aside(metadata: &mut ObjectMeta, references: &[OwnerReference]) {
    if !references.is_empty() {
        let text = serde_json::to_string(references).unwrap_or_default();
        metadata.annotations.get_or_insert_default().insert(SET_ASIDE.to_owned(), text);
    } else if let Some(annotations) = &mut metadata.annotations {
        annotations.remove(SET_ASIDE);
    }
}

fn reference_to(owner: &impl ApiObject, controls: bool) -> OwnerReference {
    let resource = owner.resource();
    OwnerReference {
        api_version: resource.api_version(),
        kind: resource.kind.into_owned(),
        name: owner.name().to_owned(),
        uid: owner.uid().to_owned(),
        controller: controls.then_some(true),
        block_owner_deletion: controls.then_some(true),
    }
}

pub fn group_of(reference: &OwnerReference) -> &str {
    reference.api_version.split_once('/').map_or("", |(group, _)| group)
}

pub fn is_cluster_api_group(group: &str) -> bool {
    group == "cluster.x-k8s.io" || group.ends_with(".cluster.x-k8s.io") || group == metal3::GROUP
}

fn names_kind(reference: &OwnerReference, resource: &Resource) -> bool {
    group_of(reference) == resource.group && reference.kind == resource.kind
}

fn same_owner(a: &OwnerReference, b: &OwnerReference) -> bool {
    group_of(a) == group_of(b) && a.kind == b.kind && a.name == b.name
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    fn object(name: &str, uid: &str) -> ConfigMap {
        let metadata = ObjectMeta { name: Some(name.into()), uid: Some(uid.into()), ..ObjectMeta::default() };
        ConfigMap { metadata, ..ConfigMap::default() }
    }

    #[test]
    fn an_owner_with_a_new_uid_takes_back_a_reference_that_was_set_aside() {
        let mut child = object("child", "c");
        store_set_aside(&mut child.metadata, &[reference_to(&object("owner", "old"), true)]);
        let owner = object("owner", "new");
        assert!(is_controlled_by(&child, &owner));

        add(&mut child, &owner);
        assert_eq!(child.annotation(SET_ASIDE), None);
        assert_eq!(child.metadata.owner_references, Some(vec![reference_to(&owner, true)]));
    }

    #[test]
    fn a_new_controller_displaces_the_old_one_and_no_other_owner() {
        let mut child = object("child", "c");
        add(&mut child, &object("sharer", "s"));
        set_controller(&mut child, &object("first", "1"));
        set_controller(&mut child, &object("second", "2"));
        let names: Vec<_> = all(&child.metadata).into_iter().map(|owner| owner.name).collect();
        assert_eq!(names, ["sharer", "second"]);
    }

    #[test]
    fn a_reference_at_another_api_version_is_brought_up_to_date_in_its_place() {
        let owner = object("owner", "o");
        let mut child = object("child", "c");
        let older = OwnerReference { api_version: "v1beta1".into(), ..reference_to(&owner, true) };
        child.metadata.owner_references = Some(vec![older]);
        add(&mut child, &object("sharer", "s"));
        set_controller(&mut child, &owner);
        let current = [reference_to(&owner, true), reference_to(&object("sharer", "s"), false)];
        assert_eq!(all(&child.metadata), current);
    }
}
