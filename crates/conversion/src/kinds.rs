//! What has changed in each kind since each of its older versions.

mod addons;
mod addresses;
mod classes;
mod clusters;
mod common;
mod dev;
mod kubeadm;
mod openstack;

use crate::change::Change;

pub(crate) struct History {
    pub(crate) group: &'static str,
    pub(crate) kind: String,
    pub(crate) version: &'static str,
    pub(crate) changes: Vec<Change>,
    /// Whether an empty value counts as absent in this version, where the stored one refuses it.
    pub(crate) takes_blanks: bool,
}

impl History {
    fn v1beta1(group: &'static str, kind: &str, changes: impl Into<Vec<Change>>) -> Self {
        Self { group, kind: kind.into(), version: "v1beta1", changes: changes.into(), takes_blanks: true }
    }
}

pub(crate) fn all() -> Vec<History> {
    let groups = [
        clusters::all(),
        addons::all(),
        classes::all(),
        kubeadm::all(),
        dev::all(),
        addresses::all(),
        openstack::all(),
    ];
    groups.into_iter().flatten().collect()
}
