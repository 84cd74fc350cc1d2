//! The kinds DevMachinePool and DevMachinePoolTemplate.

use kube::CustomResource;

use super::Mount;
use crate::{meta::*, schema::*};

impl DevMachinePool {
    pub const FINALIZER: &str = "dockermachinepool.infrastructure.cluster.x-k8s.io";
}

objects! {
    /// The hosts that should exist. Their number and Kubernetes version are the MachinePool's.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "DevMachinePool")]
    #[kube(namespaced, status = "DevMachinePoolStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "The hosts behind one MachinePool of a development cluster, each with a DevMachine.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct DevMachinePoolSpec {
        optional {
            /// What the hosts are. If left out, they are of the DevCluster's sort: in Docker or in memory.
            backend: DevMachinePoolBackend,
            /// The pool's identifier. It is filled in for you.
            #[serde(rename = "providerID")]
            provider_id: Option<String>,
            /// The hosts' identifiers, which their Nodes carry too. It is filled in for you.
            #[serde(rename = "providerIDList")]
            provider_id_list: Vec<String>,
        }
    }

    /// What the hosts of a development pool are.
    pub struct DevMachinePoolBackend {
        optional {
            /// Docker containers that run real Kubernetes nodes. A change replaces them.
            docker: Option<DockerMachinePool>,
        }
    }

    /// Nodes in Docker containers.
    pub struct DockerMachinePool {
        optional {
            /// The node image. If left out, it is chosen by the MachinePool's Kubernetes version.
            custom_image: Option<String> where text(1024).or_empty(),
            /// Images to copy from the host's Docker into each node before it boots.
            pre_load_images: Vec<String>,
            /// Paths of the host to mount into each container.
            extra_mounts: Vec<Mount>,
        }
    }

    /// The hosts as last observed.
    pub struct DevMachinePoolStatus {
        optional {
            /// What is known about the pool. Ready sums up the rest.
            conditions: Conditions,
            /// The pool has reached its size once. It is never taken back.
            ready: Option<bool>,
            /// How many hosts there are.
            replicas: Option<i32>,
            /// One entry for each host.
            instances: Vec<DevInstance>,
            /// The kind of the objects that stand for single hosts: DevMachine.
            infrastructure_machine_kind: Option<String>,
            /// The metadata.generation that this status was computed from.
            observed_generation: Option<i64>,
        }
    }

    /// One host of a pool.
    pub struct DevInstance {
        optional {
            /// The name of its DevMachine.
            instance_name: Option<String>,
            /// Its identifier.
            #[serde(rename = "providerID")]
            provider_id: Option<String>,
            /// The Kubernetes version that it was made for.
            version: Option<String>,
            /// Its addresses.
            addresses: Vec<MachineAddress>,
            /// Whether its DevMachine is Ready.
            ready: Option<bool>,
        }
    }

    /// The DevMachinePools to make.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "DevMachinePoolTemplate")]
    #[kube(namespaced, derive = "Default", derive = "PartialEq")]
    #[kube(doc = "What a ClusterClass makes the DevMachinePool of each MachinePool from.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct DevMachinePoolTemplateSpec {
        required {
            /// What each DevMachinePool is made from.
            template: DevMachinePoolTemplateResource,
        }
    }

    /// What a DevMachinePool is made from.
    pub struct DevMachinePoolTemplateResource {
        required {
            /// The spec of each DevMachinePool.
            spec: DevMachinePoolSpec,
        }
        optional {
            /// Labels and annotations for each DevMachinePool.
            metadata: TemplateMeta,
        }
    }
}
