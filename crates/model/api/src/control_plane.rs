//! The group `controlplane.cluster.x-k8s.io` and its kind KubeadmControlPlane.

mod template;

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::Time, util::intstr::IntOrString};
use kube::CustomResource;
pub use template::*;

use crate::{
    bootstrap::KubeadmConfigSpec,
    cluster::{MachineDeletion, MachineNaming, MachineTaint, machine_taints},
    meta::*,
    schema::*,
};

pub const GROUP: &str = "controlplane.cluster.x-k8s.io";

impl KubeadmControlPlane {
    pub const FINALIZER: &str = "kubeadm.controlplane.cluster.x-k8s.io";
}

impl ControlPlaneRollout {
    /// How many Machines a rollout may add. As in Cluster API, text that is no number counts as 0.
    pub fn max_surge(&self) -> i32 {
        match self.given_max_surge() {
            None => 1,
            Some(IntOrString::Int(number)) => *number,
            Some(IntOrString::String(text)) => text.parse().unwrap_or(0),
        }
    }

    pub(crate) fn given_max_surge(&self) -> Option<&IntOrString> {
        self.strategy.as_ref()?.rolling_update.max_surge.as_ref()
    }
}

/// These rules are CEL rather than admission so that they also hold for the scale subresource.
fn safe_replicas() -> Bounds {
    rule(
        "self.?replicas.orValue(1) % 2 == 1 \
         || self.?kubeadmConfigSpec.?clusterConfiguration.?etcd.?external.hasValue()",
        "replicas must be odd, because each Machine runs an etcd member",
    )
    .rule(
        "self.?replicas.orValue(1) >= 3 \
         || !self.?rollout.?strategy.?rollingUpdate.?maxSurge.hasValue() \
         || (type(self.rollout.strategy.rollingUpdate.maxSurge) == int \
         ? self.rollout.strategy.rollingUpdate.maxSurge != 0 \
         : self.rollout.strategy.rollingUpdate.maxSurge == '1')",
        "replicas must be at least 3 while rollout.strategy.rollingUpdate.maxSurge is 0",
    )
}

objects! {
    /// The control plane that should exist.
    #[derive(CustomResource)]
    #[kube(group = "controlplane.cluster.x-k8s.io", version = "v1beta2")]
    #[kube(kind = "KubeadmControlPlane", shortname = "kcp")]
    #[kube(namespaced, status = "KubeadmControlPlaneStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "A cluster's control plane: Machines set up by kubeadm, their etcd and their certificates.")]
    pub struct KubeadmControlPlaneSpec where (safe_replicas()) {
        required {
            /// The Kubernetes version, such as v1.34.3. An upgrade may not skip a minor release.
            version: String where text(256),
            /// What the Machines are made from.
            machine_template: ControlPlaneMachineTemplate,
        }
        optional {
            /// The number of Machines, which must be odd unless etcd is external. 1 if left out.
            replicas: Option<i32> where at_least(1),
            /// How each host is prepared and how kubeadm runs on it.
            kubeadm_config_spec: KubeadmConfigSpec,
            /// When and how Machines are replaced.
            rollout: ControlPlaneRollout,
            /// How often the repair of an unhealthy Machine is tried.
            remediation: ControlPlaneRemediation,
            /// How new Machines are named.
            machine_naming: MachineNaming,
        }
    }

    /// What control plane Machines are made from.
    pub struct ControlPlaneMachineTemplate {
        required {
            /// The part of each Machine's spec that you choose.
            spec: ControlPlaneMachineSpec,
        }
        optional {
            /// Labels and annotations for each Machine. Changes reach existing Machines too.
            metadata: TemplateMeta,
        }
    }

    /// The part of a control plane Machine's spec that the user chooses.
    pub struct ControlPlaneMachineSpec {
        required {
            /// The provider's machine template, which is cloned for each Machine.
            infrastructure_ref: ContractRef,
        }
        optional {
            /// Further conditions of each Machine that must be good for it to be Ready.
            readiness_gates: Vec<ConditionGate> where gates(),
            /// Time limits for the steps of deleting a Machine.
            deletion: MachineDeletion,
            /// Taints for the Nodes.
            taints: Vec<MachineTaint> where machine_taints(),
        }
    }

    /// When and how control plane Machines are replaced.
    pub struct ControlPlaneRollout where (not_empty()) {
        optional {
            /// Replaces Machines ahead of a deadline.
            before: RolloutBefore,
            /// Once this time has come, Machines made before it are replaced although nothing changed.
            after: Option<Time>,
            /// How Machines are replaced.
            strategy: Option<ControlPlaneRolloutStrategy>,
        }
    }

    /// Deadlines that Machines are replaced ahead of.
    pub struct RolloutBefore where (not_empty()) {
        optional {
            /// Replaces a Machine when its certificates expire within this many days.
            certificates_expiry_days: Option<i32> where at_least(7),
        }
    }

    /// How control plane Machines are replaced.
    pub struct ControlPlaneRolloutStrategy where (not_empty()) {
        required {
            /// RollingUpdate, which replaces one Machine at a time, is the only strategy.
            type_: ControlPlaneRolloutStrategyType,
        }
        optional {
            /// The order of adding and removing.
            rolling_update: ControlPlaneRollingUpdate,
        }
    }

    /// The order of adding and removing in a rolling update.
    pub struct ControlPlaneRollingUpdate where (not_empty()) {
        optional {
            /// 1, the default, adds a Machine before it removes one. 0 removes first, and needs at least
            /// three replicas.
            max_surge: Option<IntOrString>,
        }
    }

    /// How often a repair is tried. It counts as a retry when the replacement turns unhealthy too.
    pub struct ControlPlaneRemediation where (not_empty()) {
        optional {
            /// The most retries for one failure. No limit if left out.
            max_retry: Option<i32>,
            /// How long to wait before a retry. 0 if left out.
            retry_period_seconds: Option<i32> where at_least(0),
            /// After this long, a failure of the replacement counts as a new one. 3600 if left out.
            min_healthy_period_seconds: Option<i32> where at_least(0),
        }
    }

    /// The control plane as last observed.
    pub struct KubeadmControlPlaneStatus where (not_empty()) {
        optional {
            /// What is known about the control plane. Available says whether it can serve requests.
            conditions: Conditions,
            /// The milestones of creation that have been passed. They are never taken back.
            initialization: ControlPlaneInitialization,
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
            /// The oldest Kubernetes version among the Machines.
            version: Option<String> where text(256),
            /// The latest repair.
            last_remediation: Option<LastRemediation>,
            /// Fields for clients of older API versions.
            deprecated: Deprecated<LegacyControlPlaneStatus>,
        }
    }

    /// Milestones in a control plane's creation.
    pub struct ControlPlaneInitialization where (not_empty()) {
        optional {
            /// kubeadm init has finished and the API server has answered.
            control_plane_initialized: Option<bool>,
        }
    }

    /// A repair of a control plane Machine.
    pub struct LastRemediation where (stored_with(&["time"])) {
        required {
            /// The name of the Machine that was unhealthy.
            machine: String where text(253),
            /// How many repairs of the same failure came before.
            retry_count: i32 where at_least(0),
        }
        optional {
            /// When the repair began.
            time: Option<Time>,
        }
    }

    /// The v1beta1 status of a KubeadmControlPlane.
    pub struct LegacyControlPlaneStatus {
        optional {
            /// Conditions and failures.
            #[serde(flatten)]
            common: LegacyStatus,
            /// How many Machines match the current spec.
            updated_replicas: Option<i32>,
            /// How many Machines have a Ready Node.
            ready_replicas: Option<i32>,
            /// How many of the desired Machines are not available.
            unavailable_replicas: Option<i32>,
        }
    }
}

choices! {
    /// How control plane Machines are replaced.
    pub enum ControlPlaneRolloutStrategyType { RollingUpdate }
}
