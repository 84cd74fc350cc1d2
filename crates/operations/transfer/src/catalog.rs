//! The kinds that a management cluster serves, as its CRDs describe them.

use std::collections::BTreeMap;

use keelwright_api::ipam::{AddressReservation, metal3};
use keelwright_api::labels;
use keelwright_contract::inventory;
use keelwright_object::{ApiObject, Object, Resource};

use crate::{Id, kinds};

#[derive(Clone, Debug)]
pub(crate) struct Definition {
    /// At the stored version or, if that is not served, at one that is.
    pub(crate) resource: Resource,
    pub(crate) is_namespaced: bool,
    /// False for kinds that are not Cluster API's business, and for those that describe one management cluster.
    pub(crate) is_transferable: bool,
    pub(crate) labels: BTreeMap<String, String>,
    /// The served versions, and whether each has a status subresource.
    versions: BTreeMap<String, bool>,
}

#[derive(Clone, Debug)]
pub(crate) struct Catalog(BTreeMap<(String, String), Definition>);

impl Catalog {
    pub(crate) fn of(crds: &[Object]) -> Self {
        let built_in = |resource: Resource, is_transferable| Definition {
            versions: [(resource.version.to_string(), false)].into(),
            resource,
            is_namespaced: true,
            is_transferable,
            labels: BTreeMap::new(),
        };
        let all = (crds.iter().filter_map(Definition::of))
            .chain(kinds::built_in().map(|resource| built_in(resource, true)))
            .chain(kinds::built_in_dependents().into_iter().map(|resource| built_in(resource, false)));
        Self(
            all.map(|kind| ((kind.resource.group.to_string(), kind.resource.kind.to_string()), kind))
                .collect(),
        )
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Definition> {
        self.0.values()
    }

    pub(crate) fn find(&self, group: &str, kind: &str) -> Option<&Definition> {
        self.0.get(&(group.to_owned(), kind.to_owned()))
    }

    pub(crate) fn kind_of(&self, object: &Object) -> Option<&Definition> {
        self.find(&object.resource.group, &object.resource.kind)
    }

    pub(crate) fn resource_of(&self, id: &Id) -> Option<&Resource> {
        self.find(&id.group, &id.kind).map(|kind| &kind.resource)
    }

    /// Whether the object, or its whole kind, has this label.
    pub(crate) fn is_labelled(&self, object: &Object, label: &str) -> bool {
        object.label(label).is_some()
            || self.kind_of(object).is_some_and(|kind| kind.labels.contains_key(label))
    }

    pub(crate) fn provider_of(&self, object: &Object) -> Option<&str> {
        self.kind_of(object)?.labels.get(labels::PROVIDER).map(String::as_str)
    }
}

impl Definition {
    fn of(crd: &Object) -> Option<Self> {
        let listed = crd.body["spec"]["versions"].as_array()?;
        let served = || listed.iter().filter(|version| version["served"] == true);
        let resource = Resource::stored_by(crd).or_else(|| Resource::defined_by(crd, served().next()?))?;
        // A provider's CRD that lacks the label would otherwise lose its objects to the garbage collector.
        let is_cluster_api = crd.label(labels::CLUSTERCTL).is_some()
            || format!(".{}", resource.group).ends_with(".cluster.x-k8s.io")
            || resource.group == metal3::GROUP;
        let is_local = resource.is::<AddressReservation>() || resource.group == inventory::GROUP;
        let versions = served().filter_map(|version| {
            Some((version["name"].as_str()?.to_owned(), version["subresources"]["status"].is_object()))
        });
        Some(Self {
            is_namespaced: crd.body["spec"]["scope"] == "Namespaced",
            is_transferable: is_cluster_api && !is_local,
            labels: crd.metadata.labels.clone().unwrap_or_default(),
            versions: versions.collect(),
            resource,
        })
    }

    /// The kind at `version`, if that is served.
    pub(crate) fn at(&self, version: &str) -> Option<Resource> {
        let resource = || Resource { version: version.to_owned().into(), ..self.resource.clone() };
        self.versions.contains_key(version).then(resource)
    }

    pub(crate) fn has_status_subresource(&self, version: &str) -> bool {
        self.versions.get(version) == Some(&true)
    }
}
