//! ClusterResourceSet: manifests that are applied to every matching cluster.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::CustomResource;

use crate::{meta::*, schema::*};

impl ClusterResourceSet {
    pub const FINALIZER: &str = "addons.cluster.x-k8s.io";
    /// Only a Secret of this type is sent to a cluster, so that a set cannot read any other.
    pub const SECRET_TYPE: &str = "addons.cluster.x-k8s.io/resource-set";
}

choices! {
    /// Whether a resource is applied again when it changes.
    pub enum ResourceStrategy { ApplyOnce, Reconcile }

    /// What holds manifests.
    pub enum ResourceKind { Secret, ConfigMap }
}

objects! {
    /// What to apply, and to which clusters.
    #[derive(CustomResource)]
    #[kube(group = "addons.cluster.x-k8s.io", version = "v1beta2", kind = "ClusterResourceSet")]
    #[kube(namespaced, status = "ClusterResourceSetStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "Manifests, such as those of a pod network, that are applied to every matching cluster.")]
    pub struct ClusterResourceSetSpec {
        required {
            /// Picks Clusters of this namespace by their labels. It cannot be empty, or be changed.
            cluster_selector: LabelSelector where atomic(),
            /// The holders of the manifests, in the order in which they are applied.
            resources: Vec<ResourceRef> where list(100),
        }
        optional {
            /// ApplyOnce, the default, creates the objects that a cluster lacks and never returns. Reconcile also
            /// overwrites them, and does so again whenever their holder changes. It cannot be changed.
            strategy: Option<ResourceStrategy>,
        }
    }

    /// A ConfigMap or Secret of this namespace, each of whose values is YAML or JSON.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct ResourceRef {
        required {
            /// ConfigMap, or Secret for one of the type addons.cluster.x-k8s.io/resource-set.
            kind: ResourceKind,
            /// Its name.
            name: String where text(253),
        }
    }

    /// How far the set has got.
    pub struct ClusterResourceSetStatus where (not_empty()) {
        optional {
            /// ResourcesApplied is true while every matching cluster has had every resource.
            conditions: Conditions,
            /// The generation of the spec that this status describes.
            observed_generation: Option<i64> where at_least(1),
            /// Fields for clients of older API versions.
            deprecated: Deprecated<LegacyConditions>,
        }
    }

    /// What one cluster has been given.
    #[derive(CustomResource)]
    #[kube(group = "addons.cluster.x-k8s.io", version = "v1beta2", kind = "ClusterResourceSetBinding")]
    #[kube(namespaced, derive = "Default", derive = "PartialEq")]
    #[kube(doc = "The record of what ClusterResourceSets have applied to the Cluster of the same name.")]
    pub struct ClusterResourceSetBindingSpec {
        required {
            /// The Cluster's name.
            cluster_name: String where text(63).immutable(),
        }
        optional {
            /// An entry for each set that has matched the Cluster.
            bindings: Vec<SetRecord> where list(100).or_empty(),
        }
    }

    /// What one set has applied to a cluster.
    pub struct SetRecord {
        required {
            /// The set's name.
            cluster_resource_set_name: String where text(253),
        }
        optional {
            /// An entry for each resource that has been tried.
            resources: Vec<ResourceRecord> where list(100).or_empty(),
        }
    }

    /// The last try at one resource.
    pub struct ResourceRecord {
        required {
            /// The resource's kind.
            kind: ResourceKind,
            /// The resource's name.
            name: String where text(253),
            /// Whether all its objects were applied.
            applied: bool,
        }
        optional {
            /// A digest of the resource's values.
            hash: Option<String> where text(256),
            /// When it was applied.
            last_applied_time: Option<Time>,
        }
    }
}

impl std::fmt::Display for ResourceRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}
