//! The kind KubeadmControlPlaneTemplate.

use kube::CustomResource;

use super::{ControlPlaneRemediation, ControlPlaneRollout};
use crate::{
    bootstrap::KubeadmConfigSpec,
    cluster::{MachineDeletion, MachineNaming, MachineTaint, machine_taints},
    meta::*,
    schema::*,
};

objects! {
    /// What the control planes of a class's clusters are made from.
    #[derive(CustomResource)]
    #[kube(group = "controlplane.cluster.x-k8s.io", version = "v1beta2", kind = "KubeadmControlPlaneTemplate")]
    #[kube(namespaced, derive = "Default", derive = "PartialEq")]
    #[kube(doc = "What a ClusterClass makes each cluster's KubeadmControlPlane from.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct KubeadmControlPlaneTemplateSpec {
        required {
            /// What each KubeadmControlPlane is made from.
            template: KubeadmControlPlaneTemplateResource,
        }
    }

    /// What a KubeadmControlPlane is made from.
    pub struct KubeadmControlPlaneTemplateResource {
        optional {
            /// Labels and annotations for each KubeadmControlPlane.
            metadata: TemplateMeta,
            /// The spec of each KubeadmControlPlane. It cannot be changed: make a new template and refer to
            /// that.
            spec: KubeadmControlPlaneTemplateResourceSpec,
        }
    }

    /// A KubeadmControlPlane's spec without its version, replicas and hosts, which the topology supplies.
    pub struct KubeadmControlPlaneTemplateResourceSpec {
        optional {
            /// What the Machines are made from.
            machine_template: TemplateMachines,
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

    /// What control plane Machines are made from, apart from their hosts.
    pub struct TemplateMachines where (not_empty()) {
        optional {
            /// Labels and annotations for each Machine.
            metadata: TemplateMeta,
            /// The part of each Machine's spec that the template chooses.
            spec: TemplateMachineSpec,
        }
    }

    /// The part of a control plane Machine's spec that a template chooses.
    pub struct TemplateMachineSpec where (not_empty()) {
        optional {
            /// Time limits for the steps of deleting a Machine.
            deletion: MachineDeletion,
            /// Taints for the Nodes.
            taints: Vec<MachineTaint> where machine_taints(),
        }
    }
}
