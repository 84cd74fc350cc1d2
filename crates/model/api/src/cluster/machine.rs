//! The kind Machine.

use k8s_openapi::{api::core::v1::NodeSystemInfo, apimachinery::pkg::apis::meta::v1::Time};
use kube::CustomResource;

use crate::{meta::*, schema::*};

impl Machine {
    pub const FINALIZER: &str = "machine.cluster.x-k8s.io";
}

impl MachineDeletion {
    /// Admission stores this in a Machine that gives none, but not in a template.
    pub const DEFAULT_NODE_DELETION_TIMEOUT_SECONDS: i32 = 10;

    /// As admission stores it in a Machine. A write without the default would be repeated for ever.
    #[must_use]
    pub fn with_defaults(&self) -> Self {
        let timeout =
            self.node_deletion_timeout_seconds.unwrap_or(Self::DEFAULT_NODE_DELETION_TIMEOUT_SECONDS);
        Self { node_deletion_timeout_seconds: Some(timeout), ..self.clone() }
    }
}

pub(crate) fn machine_taints() -> Bounds {
    list(64).keyed_by(&["key", "effect"])
}

objects! {
    /// The machine that should exist.
    #[derive(CustomResource)]
    #[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "Machine", shortname = "ma")]
    #[kube(namespaced, status = "MachineStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "One host that becomes a Node of a cluster.")]
    pub struct MachineSpec {
        required {
            /// The name of the Cluster that the Machine belongs to.
            cluster_name: String where text(63).immutable(),
            /// Where the data comes from that turns the host into a Node on its first boot.
            bootstrap: Bootstrap,
            /// The provider's object for the host. In a template, the provider's template for such objects.
            infrastructure_ref: ContractRef,
        }
        optional {
            /// The Kubernetes version to run, such as v1.34.3.
            version: Option<String> where text(256),
            /// The provider's identifier of the host. It is filled in for you, and finds the matching Node.
            #[serde(rename = "providerID")]
            provider_id: Option<String> where text(512),
            /// The failure domain to place the host in, from the Cluster's status.failureDomains.
            failure_domain: Option<String> where text(256),
            /// How long the Machine must be Ready before it is Available. 0 if left out.
            min_ready_seconds: Option<i32> where at_least(0),
            /// Further conditions of the Machine that must be good for it to be Ready.
            readiness_gates: Vec<ConditionGate> where gates(),
            /// Time limits for the steps of deletion.
            deletion: MachineDeletion,
            /// Taints for the Node. Taints that others put there are left alone.
            taints: Vec<MachineTaint> where machine_taints(),
        }
    }

    /// The source of a Machine's first-boot data.
    pub struct Bootstrap {
        optional {
            /// The object that generates the data, such as a KubeadmConfig. In a template, a template of it.
            config_ref: Option<ContractRef>,
            /// The Secret that holds the data. Set it yourself to do without a configRef.
            data_secret_name: Option<String> where text(253).or_empty(),
        }
    }

    /// Time limits for the steps of deleting a Machine.
    pub struct MachineDeletion where (not_empty()) {
        optional {
            /// How long to spend draining the Node before going on. No limit if 0 or left out.
            node_drain_timeout_seconds: Option<i32> where at_least(0),
            /// How long to wait for volumes to detach before going on. No limit if 0 or left out.
            node_volume_detach_timeout_seconds: Option<i32> where at_least(0),
            /// How long to keep trying to delete the Node object. No limit if 0; 10 if left out.
            node_deletion_timeout_seconds: Option<i32> where at_least(0),
        }
    }

    /// A taint for a Machine's Node.
    pub struct MachineTaint {
        required {
            /// The taint's key, which has the form of a label key.
            key: String where qualified_name(317),
            /// What happens to Pods that do not tolerate the taint.
            effect: TaintEffect,
            /// Always keeps the taint on the Node. OnInitialization sets it once, for others to remove.
            propagation: TaintPropagation,
        }
        optional {
            /// The taint's value.
            value: Option<String> where label_value(),
        }
    }

    /// The machine as last observed.
    pub struct MachineStatus where (not_empty()) {
        optional {
            /// What is known about the Machine. Ready and Available sum up the rest.
            conditions: Conditions,
            /// The milestones of creation that have been passed. They are never taken back.
            initialization: MachineInitialization,
            /// The Node that the host has become.
            node_ref: Option<NodeRef>,
            /// What the Node reports about its system.
            node_info: Option<NodeSystemInfo>,
            /// When the phase last changed.
            last_updated: Option<Time>,
            /// The host's addresses, from the infrastructure provider.
            addresses: Vec<MachineAddress> where list(256).or_empty(),
            /// The failure domain that the host was placed in.
            failure_domain: Option<String> where text(256),
            /// The stage of the Machine's life, for display. Programs should read the conditions.
            phase: Option<MachinePhase>,
            /// When the certificates on a control plane Machine expire.
            certificates_expiry_date: Option<Time>,
            /// The metadata.generation that this status was computed from.
            observed_generation: Option<i64> where at_least(1),
            /// When each step of deletion began.
            deletion: MachineDeletionStatus,
            /// Fields for clients of older API versions.
            deprecated: Deprecated<LegacyStatus>,
        }
    }

    /// Milestones in a Machine's creation.
    pub struct MachineInitialization where (not_empty()) {
        optional {
            /// The host exists.
            infrastructure_provisioned: Option<bool>,
            /// The Secret with the first-boot data exists.
            bootstrap_data_secret_created: Option<bool>,
        }
    }

    /// Names a Node in the workload cluster.
    pub struct NodeRef {
        required {
            /// The Node's name.
            name: String where dns_name(253),
        }
    }

    /// When each step of a Machine's deletion began. The time limits count from here.
    pub struct MachineDeletionStatus {
        optional {
            /// When the wait for pre-drain hooks began.
            wait_for_pre_drain_hook_start_time: Option<Time>,
            /// When the drain began.
            node_drain_start_time: Option<Time>,
            /// When the wait for volumes to detach began.
            wait_for_node_volume_detach_start_time: Option<Time>,
            /// When the wait for pre-terminate hooks began.
            wait_for_pre_terminate_hook_start_time: Option<Time>,
        }
    }
}

choices! {
    /// What a taint does to Pods that do not tolerate it.
    pub enum TaintEffect { NoSchedule, PreferNoSchedule, NoExecute }

    /// When a Machine's taint is put on its Node.
    pub enum TaintPropagation { Always, OnInitialization }

    /// The stage of a Machine's life.
    pub enum MachinePhase {
        Pending, Provisioning, Provisioned, Running, Updating, Deleting, Deleted, Failed, Unknown,
    }
}
