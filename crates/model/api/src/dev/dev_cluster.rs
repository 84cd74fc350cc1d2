//! The kinds DevCluster and DevClusterTemplate.

use kube::CustomResource;

use super::{DevInitialization, one_backend};
use crate::{meta::*, schema::*};

impl DevCluster {
    pub const FINALIZER: &str = "dockercluster.infrastructure.cluster.x-k8s.io";
}

objects! {
    /// The infrastructure that should exist.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "DevCluster")]
    #[kube(namespaced, status = "DevClusterStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "What the machines of a development cluster share, in Docker or in memory.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct DevClusterSpec {
        required {
            /// Where the cluster runs.
            backend: DevClusterBackend,
        }
        optional {
            /// Where the cluster's API server is reached. It is filled in for you.
            control_plane_endpoint: ApiEndpoint,
        }
    }

    /// Where a development cluster runs. Give exactly one.
    pub struct DevClusterBackend where (one_backend()) {
        optional {
            /// Real Kubernetes nodes in Docker containers.
            docker: Option<DockerCluster>,
            /// Simulated nodes that run no workloads.
            in_memory: Option<InMemoryCluster>,
        }
    }

    /// A cluster of Docker containers.
    pub struct DockerCluster {
        optional {
            /// Failure domains to offer. They are only names, for trying out placement.
            failure_domains: Vec<FailureDomain> where failure_domains(),
            /// The container that spreads requests over the API servers.
            load_balancer: DockerLoadBalancer,
        }
    }

    /// The load balancer in front of the API servers.
    pub struct DockerLoadBalancer {
        optional {
            /// The registry and path that the HAProxy image comes from.
            image_repository: Option<String>,
            /// The tag of the HAProxy image.
            image_tag: Option<String>,
            /// A ConfigMap whose key "value" holds a Go template to use as HAProxy's configuration.
            #[serde(rename = "customHAProxyConfigTemplateRef")]
            custom_ha_proxy_config_template_ref: Option<ConfigMapRef>,
        }
    }

    /// Names a ConfigMap in the same namespace.
    pub struct ConfigMapRef where (atomic()) {
        optional {
            /// The ConfigMap's name.
            name: Option<String> where defaults_to(""),
        }
    }

    /// A simulated cluster. It has no settings.
    pub struct InMemoryCluster {}

    /// The infrastructure as last observed.
    pub struct DevClusterStatus {
        optional {
            /// What is known about the infrastructure. Ready sums up the rest.
            conditions: Conditions,
            /// The milestones of creation that have been passed. They are never taken back.
            initialization: DevInitialization,
            /// The failure domains that Machines may ask for.
            failure_domains: Vec<FailureDomain> where failure_domains(),
            /// Fields for clients of older API versions.
            deprecated: Deprecated<LegacyConditions>,
        }
    }

    /// What the DevClusters of a class's clusters are made from.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "DevClusterTemplate")]
    #[kube(namespaced, derive = "Default", derive = "PartialEq")]
    #[kube(doc = "What a ClusterClass makes each cluster's DevCluster from.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct DevClusterTemplateSpec {
        required {
            /// What each DevCluster is made from.
            template: DevClusterTemplateResource,
        }
    }

    /// What a DevCluster is made from.
    pub struct DevClusterTemplateResource {
        required {
            /// The spec of each DevCluster. It cannot be changed: make a new template and refer to that.
            spec: DevClusterSpec,
        }
        optional {
            /// Labels and annotations for each DevCluster.
            metadata: TemplateMeta,
        }
    }
}
