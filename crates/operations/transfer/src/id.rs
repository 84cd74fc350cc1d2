//! What names an object in any management cluster and at any API version.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use keelwright_object::{ApiObject, Key, Object, Resource};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id {
    pub group: String,
    pub kind: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub(crate) fn new(resource: &Resource, namespace: &str, name: &str) -> Self {
        let (group, kind) = (resource.group.to_string(), resource.kind.to_string());
        Self { group, kind, namespace: namespace.into(), name: name.into() }
    }

    pub(crate) fn of(object: &Object) -> Self {
        Self::new(&object.resource, object.namespace(), object.name())
    }

    /// An owner is beside its dependent or cluster-scoped, and the reference does not say which.
    pub(crate) fn of_owner(reference: &OwnerReference, namespace: &str) -> [Self; 2] {
        let resource = Resource::named(&reference.api_version, &reference.kind);
        [namespace, ""].map(|namespace| Self::new(&resource, namespace, &reference.name))
    }

    pub(crate) fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key())
    }
}
