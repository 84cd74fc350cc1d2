//! The kinds DevMachine and DevMachineTemplate.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::CustomResource;

use super::{DevInitialization, one_backend};
use crate::{meta::*, schema::*};

impl DevMachine {
    pub const FINALIZER: &str = "dockermachine.infrastructure.cluster.x-k8s.io";
}

fn duration() -> Bounds {
    matching(r"\+?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(h|m|s|ms|us|µs|μs|ns))+)")
}

objects! {
    /// The host that should exist.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "DevMachine")]
    #[kube(namespaced, status = "DevMachineStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "The host behind one Machine of a development cluster: a Docker container or a simulation.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct DevMachineSpec {
        required {
            /// What the host is. It must be of the same sort as the DevCluster's backend.
            backend: DevMachineBackend,
        }
        optional {
            /// The host's identifier, which its Node carries too. It is filled in for you.
            #[serde(rename = "providerID")]
            provider_id: Option<String> where text(512),
        }
    }

    /// What a development host is. Give exactly one.
    pub struct DevMachineBackend where (one_backend()) {
        optional {
            /// A Docker container that runs a real Kubernetes node.
            docker: Option<DockerMachine>,
            /// A simulated node that runs no workloads.
            in_memory: Option<InMemoryMachine>,
        }
    }

    /// A node in a Docker container.
    pub struct DockerMachine where (
        rule("has(self.customImage) == has(oldSelf.customImage)", "customImage cannot be changed")
    ) {
        optional {
            /// The node image. If left out, it is chosen by the Machine's Kubernetes version.
            custom_image: Option<String> where text(1024).or_empty().immutable(),
            /// Images to copy from the host's Docker into the node before it boots.
            pre_load_images: Vec<String>,
            /// Paths of the host to mount into the container.
            extra_mounts: Vec<Mount>,
            /// How long the first-boot commands may take, such as 10m. 5m if left out.
            bootstrap_timeout: Option<String> where duration(),
        }
    }

    /// A path of the host that is mounted into a container.
    pub struct Mount {
        optional {
            /// The path in the container.
            container_path: Option<String>,
            /// The path on the host.
            host_path: Option<String>,
            /// Forbids writing to it.
            read_only: Option<bool>,
        }
    }

    /// A simulated node. Its parts start at once unless told otherwise.
    pub struct InMemoryMachine {
        optional {
            /// The simulated virtual machine.
            vm: InMemoryComponent,
            /// The simulated kubelet and its Node.
            node: InMemoryComponent,
            /// The simulated API server of a control plane Machine.
            api_server: InMemoryComponent,
            /// The simulated etcd member of a control plane Machine.
            etcd: InMemoryComponent,
        }
    }

    /// One part of a simulated node.
    pub struct InMemoryComponent {
        optional {
            /// How long the part takes to start.
            provisioning: Option<Provisioning>,
        }
    }

    /// How long a simulated part takes to start.
    pub struct Provisioning {
        required {
            /// The least time that it takes, such as 30s.
            startup_duration: String where duration(),
        }
        optional {
            /// The most that is added at random, as a fraction of startupDuration, such as "0.2".
            startup_jitter: Option<String> where matching(r"([0-9]+\.?[0-9]*|\.[0-9]+)?"),
        }
    }

    /// The host as last observed.
    pub struct DevMachineStatus {
        optional {
            /// What is known about the host. Ready sums up the rest.
            conditions: Conditions,
            /// The milestones of creation that have been passed. They are never taken back.
            initialization: DevInitialization,
            /// The host's addresses.
            addresses: Vec<MachineAddress>,
            /// The failure domain that the host was placed in.
            failure_domain: Option<String> where text(256),
            /// Fields for clients of older API versions.
            deprecated: Deprecated<LegacyConditions>,
        }
    }

    /// The DevMachines to make.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "DevMachineTemplate")]
    #[kube(namespaced, status = "DevMachineTemplateStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "What the DevMachines of a group of Machines are made from.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct DevMachineTemplateSpec {
        required {
            /// What each DevMachine is made from.
            template: DevMachineTemplateResource,
        }
    }

    /// What a DevMachine is made from.
    pub struct DevMachineTemplateResource {
        required {
            /// The spec of each DevMachine. It cannot be changed: make a new template and refer to that.
            spec: DevMachineSpec,
        }
        optional {
            /// Labels and annotations for each DevMachine.
            metadata: TemplateMeta,
        }
    }

    /// What is known about the hosts that a template gives.
    pub struct DevMachineTemplateStatus {
        optional {
            /// The resources of one host, which an autoscaler needs to scale up from zero.
            capacity: BTreeMap<String, Quantity>,
        }
    }
}
