//! The kinds OpenStackMachine and OpenStackMachineTemplate.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::CustomResource;

use super::*;
use crate::meta::*;

impl OpenStackMachine {
    pub const FINALIZER: &str = "openstackmachine.infrastructure.cluster.x-k8s.io";
}

objects! {
    /// The host that should exist. Only its credentials and its ports' allowedAddressPairs can be changed.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "OpenStackMachine")]
    #[kube(namespaced, status = "OpenStackMachineStatus", shortname = "osm", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "The OpenStack server behind one Machine.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct OpenStackMachineSpec {
        required {
            /// The flavor, which sets the server's size.
            flavor: NovaParam,
            #[serde(flatten)]
            options: ServerOptions,
        }
        optional {
            /// The credentials to use. The OpenStackCluster's, if left out.
            identity_ref: Option<IdentityRef>,
            /// The host's identifier, which its Node carries too. It is filled in for you.
            #[serde(rename = "providerID")]
            provider_id: Option<String>,
        }
    }

    /// The host as last observed.
    pub struct OpenStackMachineStatus {
        required {
            #[serde(flatten)]
            instance: InstanceStatus,
        }
        optional {
            /// What is known about the host. Ready sums up the rest.
            conditions: Conditions,
            /// The milestones of creation that have been passed. They are never taken back.
            initialization: OpenStackInitialization,
            /// The availability zone that the server is in.
            failure_domain: Option<String> where text(256),
        }
    }

    /// The OpenStackMachines to make.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "OpenStackMachineTemplate")]
    #[kube(namespaced, status = "OpenStackMachineTemplateStatus", shortname = "osmt")]
    #[kube(derive = "Default", derive = "PartialEq")]
    #[kube(doc = "What the OpenStackMachines of a group of Machines are made from.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct OpenStackMachineTemplateSpec {
        required {
            /// What each OpenStackMachine is made from.
            template: OpenStackMachineTemplateResource,
        }
    }

    /// What an OpenStackMachine is made from.
    pub struct OpenStackMachineTemplateResource {
        required {
            /// The spec of each OpenStackMachine. Only its ports' allowedAddressPairs can be changed.
            spec: OpenStackMachineSpec,
        }
        optional {
            /// Labels and annotations for each OpenStackMachine.
            metadata: TemplateMeta,
        }
    }

    /// What is known about the hosts that a template gives.
    pub struct OpenStackMachineTemplateStatus {
        optional {
            /// Ready says whether the flavor and the image were found.
            conditions: Conditions,
            /// The resources of one host, which an autoscaler needs to scale up from zero.
            capacity: BTreeMap<String, Quantity>,
            /// What the hosts' Nodes will report.
            node_info: TemplateNodeInfo,
        }
    }

    /// What a Node will report.
    pub struct TemplateNodeInfo where (not_empty()) {
        optional {
            /// The operating system, from the image's property os_type.
            operating_system: Option<String>,
        }
    }
}
