//! The kind Cluster.

use kube::CustomResource;

use super::Topology;
use crate::{meta::*, schema::*};

impl Cluster {
    pub const FINALIZER: &str = "cluster.cluster.x-k8s.io";
    /// The condition that says whether the Cluster's objects are in line with its topology and class.
    pub const TOPOLOGY_RECONCILED: &str = "TopologyReconciled";

    /// The namespace and name of the Cluster's class, if it has one.
    pub fn class(&self) -> Option<(&str, &str)> {
        let class = &self.spec.topology.as_ref()?.class_ref;
        let namespace = class.namespace.as_ref().or(self.metadata.namespace.as_ref());
        Some((namespace.map_or("", String::as_str), &class.name))
    }
}

objects! {
    /// The cluster that should exist.
    #[derive(CustomResource)]
    #[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "Cluster", shortname = "cl")]
    #[kube(namespaced, status = "ClusterStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "A Kubernetes cluster. It ties together infrastructure, a control plane and Machines.")]
    pub struct ClusterSpec where (not_empty()) {
        optional {
            /// While true, nothing that belongs to the cluster is created, changed or deleted.
            paused: Option<bool>,
            /// Address ranges and names inside the cluster.
            cluster_network: ClusterNetwork,
            /// Where the cluster's API server is reached. If left out, a provider supplies it.
            control_plane_endpoint: ApiEndpoint,
            /// The object that runs the control plane, such as a KubeadmControlPlane.
            control_plane_ref: Option<ContractRef>,
            /// The object that provides what all machines share, such as a network and a load balancer.
            infrastructure_ref: Option<ContractRef>,
            /// Builds the cluster from a ClusterClass.
            topology: Option<Topology>,
            /// Further conditions of the Cluster that must be good for it to be Available.
            availability_gates: Vec<ConditionGate> where gates(),
        }
    }

    /// Address ranges and names inside a cluster.
    pub struct ClusterNetwork where (not_empty()) {
        optional {
            /// The port that each API server binds. 6443 if left out.
            api_server_port: Option<i32> where port(),
            /// The ranges that Services get their addresses from.
            services: Option<NetworkRanges>,
            /// The ranges that Pods get their addresses from.
            pods: Option<NetworkRanges>,
            /// The DNS domain of Services, such as cluster.local.
            service_domain: Option<String> where text(253),
        }
    }

    /// Ranges of IP addresses.
    pub struct NetworkRanges {
        required {
            /// The ranges in CIDR notation, such as 192.168.0.0/16.
            cidr_blocks: Vec<String> where list(100).of(text(43)),
        }
    }

    /// The cluster as last observed.
    pub struct ClusterStatus where (not_empty()) {
        optional {
            /// What is known about the cluster. Available sums up the rest.
            conditions: Conditions,
            /// The milestones of creation that have been passed. They are never taken back.
            initialization: ClusterInitialization,
            /// Counts of control plane Machines.
            control_plane: ClusterReplicas,
            /// Counts of worker Machines.
            workers: ClusterReplicas,
            /// The failure domains that the infrastructure offers.
            failure_domains: Vec<FailureDomain> where failure_domains(),
            /// The stage of the cluster's life, for display. Programs should read the conditions.
            phase: Option<ClusterPhase>,
            /// The metadata.generation that this status was computed from.
            observed_generation: Option<i64> where at_least(1),
            /// Fields for clients of older API versions.
            deprecated: Deprecated<LegacyStatus>,
        }
    }

    /// Milestones in a cluster's creation.
    pub struct ClusterInitialization where (not_empty()) {
        optional {
            /// The shared infrastructure exists, so machines can be made.
            infrastructure_provisioned: Option<bool>,
            /// The API server has answered, so more nodes can join.
            control_plane_initialized: Option<bool>,
        }
    }

    /// Counts for one part of a cluster.
    pub struct ClusterReplicas {
        optional {
            /// How many Machines there should be.
            desired_replicas: Option<i32>,
            /// How many Machines there are.
            replicas: Option<i32>,
            /// How many Machines are UpToDate.
            up_to_date_replicas: Option<i32>,
            /// How many Machines are Ready.
            ready_replicas: Option<i32>,
            /// How many Machines are Available.
            available_replicas: Option<i32>,
            /// The Kubernetes versions in use, oldest first.
            versions: Vec<VersionCount> where list(32),
            /// The versions that an upgrade has yet to pass through, in order.
            upgrade_plan: Vec<UpgradeStep> where list(32),
        }
    }

    /// One stop on the way to a new Kubernetes version.
    pub struct UpgradeStep {
        required {
            /// The Kubernetes version.
            version: String where text(256),
        }
    }
}

choices! {
    /// The stage of a cluster's life.
    pub enum ClusterPhase { Pending, Provisioning, Provisioned, Deleting, Failed, Unknown }
}
