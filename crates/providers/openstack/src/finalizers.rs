//! The finalizers that we keep on other objects: Secrets, IPAddressClaims and IPAddresses.

use keelwright_object::Kind;

pub(crate) fn add(object: &mut impl Kind, name: &str) {
    object.meta_mut().finalizers.get_or_insert_default().push(name.to_owned());
}

pub(crate) fn remove(object: &mut impl Kind, name: &str) {
    if let Some(finalizers) = &mut object.meta_mut().finalizers {
        finalizers.retain(|other| other != name);
    }
}
