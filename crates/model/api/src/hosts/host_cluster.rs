//! The kinds HostCluster and HostClusterTemplate.

use kube::CustomResource;

use super::HostInitialization;
use crate::{meta::*, schema::*};

fn fixed_at_bootstrap() -> Bounds {
    rule("has(self.virtualIP) == has(oldSelf.virtualIP)", "virtualIP cannot be added or removed")
        .rule("has(self.podNetwork) == has(oldSelf.podNetwork)", "podNetwork cannot be added or removed")
}

objects! {
    /// What the cluster's hosts share.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "HostCluster")]
    #[kube(namespaced, status = "HostClusterStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "The endpoint, pod network and software of a cluster that runs on Hosts.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct HostClusterSpec where (fixed_at_bootstrap()) {
        optional {
            /// Where the cluster's API server is reached. With a virtualIP, it is filled in for you.
            control_plane_endpoint: ApiEndpoint,
            /// An unused IPv4 address on the control plane hosts' network, which one of them always holds.
            #[serde(rename = "virtualIP")]
            virtual_ip: Option<String> where text(15).format("ipv4").immutable(),
            /// Routed connects pods by routes between hosts on one network segment. With None, the default,
            /// you install a network add-on.
            pod_network: Option<PodNetwork> where Bounds::default().immutable(),
            /// The http, https or file URL of a mirror of the programs that are installed on the hosts. If left
            /// out, they come from their projects' own sites.
            software_source: Option<String> where text(1024).or_empty().matching(r"((https?://[^/@?#\s]+|file://)(/[^?#]*)?)?"),
        }
    }

    /// The cluster's hosts as last observed.
    pub struct HostClusterStatus {
        optional {
            /// What is known about them. Ready is true once Machines can be made.
            conditions: Conditions,
            /// The milestones of creation that have been passed. They are never taken back.
            initialization: HostInitialization,
            /// The failure domains of the namespace's Hosts.
            failure_domains: Vec<FailureDomain> where failure_domains(),
        }
    }

    /// What the HostClusters of a class's clusters are made from.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "HostClusterTemplate")]
    #[kube(namespaced, derive = "Default", derive = "PartialEq")]
    #[kube(doc = "What a ClusterClass makes each cluster's HostCluster from.")]
    pub struct HostClusterTemplateSpec {
        required {
            /// What each HostCluster is made from.
            template: HostClusterTemplateResource,
        }
    }

    /// What a HostCluster is made from.
    pub struct HostClusterTemplateResource {
        required {
            /// The spec of each HostCluster. It cannot be changed: make a new template and refer to that.
            spec: HostClusterSpec,
        }
        optional {
            /// Labels and annotations for each HostCluster.
            metadata: TemplateMeta,
        }
    }
}

choices! {
    /// What connects the pods of different hosts.
    pub enum PodNetwork { None, Routed }
}
