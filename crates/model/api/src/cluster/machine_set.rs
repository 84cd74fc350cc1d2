//! The kind MachineSet.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;

use super::MachineSpec;
use crate::{meta::*, schema::*};

impl MachineSet {
    pub const FINALIZER: &str = "cluster.x-k8s.io/machineset";
    pub const TOPOLOGY_FINALIZER: &str = "machineset.topology.cluster.x-k8s.io";
}

objects! {
    /// The Machines that should exist.
    #[derive(CustomResource)]
    #[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "MachineSet", shortname = "ms")]
    #[kube(namespaced, status = "MachineSetStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "Keeps a number of like Machines in being. A MachineDeployment usually manages it.")]
    pub struct MachineSetSpec {
        required {
            /// The name of the Cluster that the Machines belong to.
            cluster_name: String where text(63).immutable(),
            /// Finds the set's Machines. It must match the template's labels.
            selector: LabelSelector where atomic(),
            /// What new Machines are made from.
            template: MachineTemplate,
        }
        optional {
            /// The number of Machines. If left out, it is kept within the autoscaler's minimum and maximum
            /// size annotations when both are present, and is 1 otherwise.
            replicas: Option<i32>,
            /// How new Machines are named.
            machine_naming: MachineNaming,
            /// How Machines are chosen for deletion.
            deletion: MachineSetDeletion,
        }
    }

    /// What Machines are made from.
    pub struct MachineTemplate {
        required {
            /// The spec of each Machine. Its references name templates, which are cloned for each Machine.
            spec: MachineSpec,
        }
        optional {
            /// Labels and annotations for each Machine. Changes reach existing Machines too.
            metadata: TemplateMeta,
        }
    }

    /// How Machines are named.
    pub struct MachineNaming where (not_empty()) {
        optional {
            /// A Go template that must use {{ .random }}, which gives five characters. It may also use
            /// .cluster.name, and .machineSet.name for workers or .kubeadmControlPlane.name for a control
            /// plane. A name over 63 characters is cut to 58 and given five random ones. If left out, names
            /// are the owner's name, a dash and five random characters.
            template: Option<String> where text(256),
        }
    }

    /// How Machines are chosen for deletion.
    pub struct MachineSetDeletion where (not_empty()) {
        optional {
            /// Which Machines go first when scaling down, after those that are marked for deletion or
            /// unhealthy. Random if left out.
            order: Option<DeletionOrder>,
        }
    }

    /// The set as last observed.
    pub struct MachineSetStatus where (not_empty()) {
        optional {
            /// What is known about the set and its Machines.
            conditions: Conditions,
            /// How many Machines there are.
            replicas: Option<i32>,
            /// How many Machines are Ready.
            ready_replicas: Option<i32>,
            /// How many Machines are Available.
            available_replicas: Option<i32>,
            /// How many Machines are UpToDate.
            up_to_date_replicas: Option<i32>,
            /// The Kubernetes versions in use, oldest first.
            versions: Vec<VersionCount> where version_counts(),
            /// The label selector of the Machines as a query string, for the scale subresource.
            selector: Option<String> where text(4096),
            /// The metadata.generation that this status was computed from.
            observed_generation: Option<i64> where at_least(1),
            /// Fields for clients of older API versions.
            deprecated: Deprecated<LegacyMachineSetStatus>,
        }
    }

    /// The v1beta1 status of a MachineSet.
    pub struct LegacyMachineSetStatus {
        optional {
            /// Conditions and failures.
            #[serde(flatten)]
            common: LegacyStatus,
            /// How many Machines have all of the template's labels.
            fully_labeled_replicas: Option<i32>,
            /// How many Machines have a Ready Node.
            ready_replicas: Option<i32>,
            /// How many Machines have had a Ready Node for minReadySeconds.
            available_replicas: Option<i32>,
        }
    }
}

choices! {
    /// Which Machines go first when scaling down.
    pub enum DeletionOrder { Random, Newest, Oldest }
}
