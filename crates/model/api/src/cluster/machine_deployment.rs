//! The kind MachineDeployment.

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{LabelSelector, Time},
    util::intstr::IntOrString,
};
use kube::CustomResource;

use super::{MachineNaming, MachineSetDeletion, MachineTemplate};
use crate::{meta::*, schema::*};

impl MachineDeployment {
    pub const FINALIZER: &str = "cluster.x-k8s.io/machinedeployment";
    pub const TOPOLOGY_FINALIZER: &str = "machinedeployment.topology.cluster.x-k8s.io";
}

objects! {
    /// The Machines that should exist, and how they are replaced.
    #[derive(CustomResource)]
    #[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "MachineDeployment", shortname = "md")]
    #[kube(namespaced, status = "MachineDeploymentStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "A group of worker Machines that are replaced step by step when their template changes.")]
    pub struct MachineDeploymentSpec {
        required {
            /// The name of the Cluster that the Machines belong to.
            cluster_name: String where text(63).immutable(),
            /// Finds the deployment's MachineSets and Machines. It must match the template's labels.
            selector: LabelSelector where atomic(),
            /// What new Machines are made from.
            template: MachineTemplate,
        }
        optional {
            /// The number of Machines. If left out, it is kept within the autoscaler's minimum and maximum
            /// size annotations when both are present, and is 1 otherwise.
            replicas: Option<i32>,
            /// When and how Machines are replaced.
            rollout: MachineDeploymentRollout,
            /// How new Machines are named.
            machine_naming: MachineNaming,
            /// Limits on the repair of unhealthy Machines.
            remediation: MachineDeploymentRemediation,
            /// How Machines are chosen for deletion.
            deletion: MachineSetDeletion,
            /// While true, no rollout starts or goes on. Scaling still works.
            paused: Option<bool>,
        }
    }

    /// When and how a MachineDeployment's Machines are replaced.
    pub struct MachineDeploymentRollout where (not_empty()) {
        optional {
            /// Once this time has come, Machines made before it are replaced although nothing changed.
            after: Option<Time>,
            /// How Machines are replaced. A rolling update if left out.
            strategy: Option<RolloutStrategy>,
        }
    }

    /// How a MachineDeployment's Machines are replaced.
    pub struct RolloutStrategy where (not_empty()) {
        required {
            /// RollingUpdate replaces Machines by itself. OnDelete replaces each one when you delete it.
            type_: RolloutStrategyType,
        }
        optional {
            /// The pace of a rolling update.
            rolling_update: RollingUpdate,
        }
    }

    /// The pace of a rolling update. The two limits cannot both be 0.
    pub struct RollingUpdate where (not_empty()) {
        optional {
            /// How far available Machines may fall short of the replicas: a number, or a percentage that is
            /// rounded down. 0 if left out.
            max_unavailable: Option<IntOrString>,
            /// How many Machines may exist beyond the replicas: a number, or a percentage that is rounded
            /// up. 1 if left out.
            max_surge: Option<IntOrString>,
        }
    }

    /// Limits on the repair of a MachineDeployment's Machines.
    pub struct MachineDeploymentRemediation where (not_empty()) {
        optional {
            /// How many Machines may be under repair at once: a number, or a percentage of the replicas.
            /// No limit if left out.
            max_in_flight: Option<IntOrString>,
        }
    }

    /// The deployment as last observed.
    pub struct MachineDeploymentStatus where (not_empty()) {
        optional {
            /// What is known about the deployment and its Machines.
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
            /// What the deployment is doing, for display. Programs should read the conditions.
            phase: Option<MachineDeploymentPhase>,
            /// Fields for clients of older API versions.
            deprecated: Deprecated<LegacyMachineDeploymentStatus>,
        }
    }

    /// The v1beta1 status of a MachineDeployment.
    pub struct LegacyMachineDeploymentStatus {
        optional {
            /// Conditions in the form of v1beta1.
            conditions: Vec<LegacyCondition>,
            /// How many Machines match the current template.
            updated_replicas: Option<i32>,
            /// How many Machines have a Ready Node.
            ready_replicas: Option<i32>,
            /// How many Machines have had a Ready Node for minReadySeconds.
            available_replicas: Option<i32>,
            /// How many of the desired Machines are not available.
            unavailable_replicas: Option<i32>,
        }
    }
}

choices! {
    /// Who starts the replacement of an outdated Machine.
    pub enum RolloutStrategyType { RollingUpdate, OnDelete }

    /// What a MachineDeployment is doing.
    pub enum MachineDeploymentPhase { ScalingUp, ScalingDown, Running, Failed, Unknown }
}
