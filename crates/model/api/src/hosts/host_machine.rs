//! The kinds HostMachine and HostMachineTemplate.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;

use super::HostInitialization;
use crate::{meta::*, schema::*};

impl HostMachine {
    pub const FINALIZER: &str = "infrastructure.cluster.x-k8s.io/host-machine";
}

objects! {
    /// The Host that the Machine should run on.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "HostMachine")]
    #[kube(namespaced, status = "HostMachineStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "One Machine's use of a Host. The Host is cleaned when this is deleted.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct HostMachineSpec {
        optional {
            /// The Hosts of this namespace that may be chosen. If left out, all may.
            host_selector: Option<LabelSelector>,
            /// The Host that was chosen. It is filled in for you.
            host_ref: Option<ContractRef>,
            /// The identifier that the Node carries too. It is filled in for you.
            #[serde(rename = "providerID")]
            provider_id: Option<String> where text(512),
            /// The Node that ran on the Host before it was imported. Such a Host is taken as it is.
            imported_node: Option<String> where dns_name(253).immutable(),
        }
    }

    /// The Host as last observed.
    pub struct HostMachineStatus {
        optional {
            /// What is known about the Host. Ready is true once it has been bootstrapped.
            conditions: Conditions,
            /// The milestones of creation that have been passed. They are never taken back.
            initialization: HostInitialization,
            /// The Host's addresses.
            addresses: Vec<MachineAddress>,
            /// The Host's failure domain.
            failure_domain: Option<String> where text(256),
        }
    }

    /// The HostMachines to make.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "HostMachineTemplate")]
    #[kube(namespaced, derive = "Default", derive = "PartialEq")]
    #[kube(doc = "What the HostMachines of a group of Machines are made from.")]
    pub struct HostMachineTemplateSpec {
        required {
            /// What each HostMachine is made from.
            template: HostMachineTemplateResource,
        }
    }

    /// What a HostMachine is made from.
    pub struct HostMachineTemplateResource {
        required {
            /// The spec of each HostMachine. It cannot be changed: make a new template and refer to that.
            spec: HostMachineSpec,
        }
        optional {
            /// Labels and annotations for each HostMachine.
            metadata: TemplateMeta,
        }
    }
}
