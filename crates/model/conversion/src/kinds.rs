//! What has changed in each kind since each of its older versions.

mod addons;
mod addresses;
mod classes;
mod clusters;
mod common;
mod dev;
mod kubeadm;
mod openstack;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use crate::change::{self, Change};
use crate::schema;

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

    /// One for each older version of the kind that `crd` defines.
    pub(crate) fn all_of(crd: &CustomResourceDefinition) -> Vec<Self> {
        let mut histories = all();
        histories.retain(|history| history.group == crd.spec.group && history.kind == crd.spec.names.kind);
        histories
    }

    /// Turns the stored version's schema into this version's.
    pub(crate) fn older_schema(&self, mut schema: Value) -> Value {
        // They speak of the stored version's fields.
        schema::walk(&mut schema, true, &|keywords, _| drop(keywords.remove("description")));
        change::undo_in_schema(&self.changes, &mut schema);
        if self.takes_blanks {
            schema::walk(&mut schema, true, &schema::allow_blanks);
        }
        schema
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
