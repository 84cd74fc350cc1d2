//! The part of a Cluster that shapes it from a ClusterClass.

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::Time, util::intstr::IntOrString};

use super::*;
use crate::{meta::*, schema::*};

fn variables() -> Bounds {
    list(1000).keyed_by(&["name"])
}

impl ControlPlaneTopologyHealthCheck {
    /// Whether the Cluster has a check of its own, which replaces the class's as a whole.
    pub fn is_defined(&self) -> bool {
        !is_default(&self.checks) || !is_default(&self.remediation)
    }
}

impl MachineDeploymentTopologyHealthCheck {
    /// Whether the Cluster has a check of its own, which replaces the class's as a whole.
    pub fn is_defined(&self) -> bool {
        !is_default(&self.checks) || !is_default(&self.remediation)
    }
}

objects! {
    /// A cluster described as an instance of a ClusterClass.
    pub struct Topology {
        required {
            /// The ClusterClass to build from.
            class_ref: ClusterClassRef,
            /// The Kubernetes version of the whole cluster.
            version: String where text(256),
        }
        optional {
            /// The control plane's size and settings.
            control_plane: ControlPlaneTopology,
            /// The groups of workers.
            workers: WorkersTopology,
            /// Values for the variables that the class defines.
            variables: Vec<ClusterVariable> where variables(),
        }
    }

    /// Names a ClusterClass.
    pub struct ClusterClassRef {
        required {
            /// The class's name.
            name: String where dns_name(253),
        }
        optional {
            /// The class's namespace. The Cluster's own if left out.
            namespace: Option<String> where dns_label(),
        }
    }

    /// The value of one variable.
    pub struct ClusterVariable {
        required {
            /// The variable's name in the class.
            name: String where text(256),
            /// Any value that fits the variable's schema.
            value: serde_json::Value where any_json(),
        }
    }

    /// Variables that differ for one part of the cluster.
    pub struct VariableOverrides where (not_empty()) {
        optional {
            /// Values that replace the cluster-wide ones.
            overrides: Vec<ClusterVariable> where variables(),
        }
    }

    /// The control plane of a class-based cluster. What is left out comes from the class.
    pub struct ControlPlaneTopology where (not_empty()) {
        optional {
            /// Labels and annotations for the control plane and its Machines.
            metadata: TemplateMeta,
            /// The number of control plane Machines.
            replicas: Option<i32>,
            /// When Machines are replaced.
            rollout: ControlPlaneTopologyRollout,
            /// How the Machines' health is checked.
            health_check: ControlPlaneTopologyHealthCheck,
            /// Time limits for deleting a Machine.
            deletion: MachineDeletion,
            /// Taints for the Nodes.
            taints: Vec<MachineTaint> where machine_taints(),
            /// Further conditions of each Machine that must be good for it to be Ready.
            readiness_gates: Vec<ConditionGate> where gates(),
            /// Variables that differ for the control plane.
            variables: VariableOverrides,
        }
    }

    /// When control plane Machines are replaced.
    pub struct ControlPlaneTopologyRollout where (not_empty()) {
        optional {
            /// Once this time has come, Machines made before it are replaced.
            after: Option<Time>,
        }
    }

    /// The health check of a control plane.
    pub struct ControlPlaneTopologyHealthCheck where (not_empty()) {
        optional {
            /// Turns the check on or off. If left out, it is on when the class or the Cluster defines one.
            enabled: Option<bool>,
            /// What makes a Machine unhealthy.
            checks: HealthChecks,
            /// What is done about unhealthy Machines.
            remediation: HealthCheckRemediation,
        }
    }

    /// The workers of a class-based cluster.
    pub struct WorkersTopology where (not_empty()) {
        optional {
            /// One entry for each MachineDeployment.
            machine_deployments: Vec<MachineDeploymentTopology> where list(2000).keyed_by(&["name"]),
            /// One entry for each MachinePool.
            machine_pools: Vec<MachinePoolTopology> where list(2000).keyed_by(&["name"]),
        }
    }

    /// One MachineDeployment of a class-based cluster. What is left out comes from the class.
    pub struct MachineDeploymentTopology {
        required {
            /// Which of the ClusterClass's machine deployment classes to use.
            class: String where text(256),
            /// Identifies the entry, and goes into the MachineDeployment's name.
            name: String where dns_name(63),
        }
        optional {
            /// Labels and annotations for the MachineDeployment and its Machines.
            metadata: TemplateMeta,
            /// The failure domain to place the Machines in.
            failure_domain: Option<String> where text(256),
            /// The number of Machines. Leave it out to let an autoscaler decide.
            replicas: Option<i32>,
            /// How the Machines' health is checked.
            health_check: MachineDeploymentTopologyHealthCheck,
            /// The order and time limits for deleting Machines.
            deletion: MachineDeploymentTopologyDeletion,
            /// Taints for the Nodes.
            taints: Vec<MachineTaint> where machine_taints(),
            /// How long a Machine must be Ready before it is Available.
            min_ready_seconds: Option<i32> where at_least(0),
            /// Further conditions of each Machine that must be good for it to be Ready.
            readiness_gates: Vec<ConditionGate> where gates(),
            /// When and how Machines are replaced.
            rollout: MachineDeploymentRollout,
            /// Variables that differ for these workers.
            variables: VariableOverrides,
        }
    }

    /// The health check of a MachineDeployment.
    pub struct MachineDeploymentTopologyHealthCheck where (not_empty()) {
        optional {
            /// Turns the check on or off. If left out, it is on when the class or the Cluster defines one.
            enabled: Option<bool>,
            /// What makes a Machine unhealthy.
            checks: HealthChecks,
            /// What is done about unhealthy Machines.
            remediation: MachineDeploymentTopologyRemediation,
        }
    }

    /// What is done about a MachineDeployment's unhealthy Machines.
    pub struct MachineDeploymentTopologyRemediation where (not_empty()) {
        optional {
            /// How many Machines may be under repair at once: a number, or a percentage of the replicas.
            max_in_flight: Option<IntOrString>,
            /// The health check's own settings.
            #[serde(flatten)]
            health_check: HealthCheckRemediation,
        }
    }

    /// The order and time limits for deleting a MachineDeployment's Machines.
    pub struct MachineDeploymentTopologyDeletion where (not_empty()) {
        optional {
            /// Which Machines go first when scaling down. Random if left out.
            order: Option<DeletionOrder>,
            /// The time limits.
            #[serde(flatten)]
            timeouts: MachineDeletion,
        }
    }

    /// One MachinePool of a class-based cluster. What is left out comes from the class.
    pub struct MachinePoolTopology {
        required {
            /// Which of the ClusterClass's machine pool classes to use.
            class: String where text(256),
            /// Identifies the entry, and goes into the MachinePool's name.
            name: String where dns_name(63),
        }
        optional {
            /// Labels and annotations for the MachinePool.
            metadata: TemplateMeta,
            /// The failure domains to spread the machines over.
            failure_domains: Vec<String> where list(100).of(text(256)),
            /// Time limits for deleting a machine.
            deletion: MachineDeletion,
            /// Taints for the Nodes.
            taints: Vec<MachineTaint> where machine_taints(),
            /// How long a machine must be Ready before it is Available.
            min_ready_seconds: Option<i32> where at_least(0),
            /// The number of machines. Leave it out to let an autoscaler decide.
            replicas: Option<i32>,
            /// Variables that differ for these workers.
            variables: VariableOverrides,
        }
    }
}
