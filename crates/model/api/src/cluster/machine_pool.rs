//! The kind MachinePool.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::CustomResource;

use super::{MachineInitialization, MachineTemplate};
use crate::{meta::*, schema::*, version::KubernetesVersion};

impl MachinePool {
    pub const FINALIZER: &str = "machinepool.cluster.x-k8s.io";
    /// The schema's limit on provider IDs and on references to Nodes.
    pub const MOST_HOSTS: u32 = 10_000;

    /// Whether a kubelet of this version is not what the pool asks for. Managed pools add a suffix, and
    /// choose later patch releases by themselves.
    pub fn is_outdated(&self, kubelet_version: &str) -> bool {
        let parse = |text: &str| KubernetesVersion::parse(text).ok();
        let wanted = self.spec.template.spec.version.as_deref().and_then(parse);
        wanted.zip(parse(kubelet_version)).is_some_and(|(wanted, running)| {
            (wanted.major(), wanted.minor()) != (running.major(), running.minor())
                || running.patch() < wanted.patch()
        })
    }

    /// Whether it last reported a kubelet that [is outdated](Self::is_outdated) now.
    pub fn has_outdated_hosts(&self) -> bool {
        self.status.iter().flat_map(|status| &status.versions).any(|count| self.is_outdated(&count.version))
    }
}

objects! {
    /// The pool that should exist.
    #[derive(CustomResource)]
    #[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "MachinePool", shortname = "mp")]
    #[kube(namespaced, status = "MachinePoolStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "Workers that an infrastructure provider makes and replaces as one group.")]
    pub struct MachinePoolSpec {
        required {
            /// The name of the Cluster that the pool belongs to.
            cluster_name: String where text(63).immutable(),
            /// What the hosts are to be. Its references name no templates, but the provider's pool and the
            /// one bootstrap config that all hosts share.
            template: MachineTemplate,
        }
        optional {
            /// The number of hosts. If left out, it is kept within the autoscaler's minimum and maximum size
            /// annotations when both are present, and is 1 otherwise.
            replicas: Option<i32>,
            /// The provider's identifiers of the hosts. It is filled in for you, and finds their Nodes.
            #[serde(rename = "providerIDList")]
            provider_id_list: Vec<String> where list(MachinePool::MOST_HOSTS).or_empty().of(text(512)),
            /// The failure domains that the provider is to spread the hosts over.
            failure_domains: Vec<String> where list(100).or_empty().of(text(256)),
        }
    }

    /// The pool as last observed.
    pub struct MachinePoolStatus where (not_empty()) {
        optional {
            /// What is known about the pool and its hosts.
            conditions: Conditions,
            /// The milestones of creation that have been passed. They are never taken back.
            initialization: MachineInitialization,
            /// The Nodes that the hosts have become.
            node_refs: Vec<ObjectReference> where list(MachinePool::MOST_HOSTS).or_empty().of(atomic()),
            /// How many hosts the provider reports.
            replicas: Option<i32>,
            /// How many hosts are Ready.
            ready_replicas: Option<i32>,
            /// How many hosts have been Ready for minReadySeconds.
            available_replicas: Option<i32>,
            /// How many hosts run the wanted Kubernetes version.
            up_to_date_replicas: Option<i32>,
            /// The Kubernetes versions in use, oldest first.
            versions: Vec<VersionCount> where version_counts(),
            /// The stage of the pool's life, for display. Programs should read the conditions.
            phase: Option<MachinePoolPhase>,
            /// The metadata.generation that this status was computed from.
            observed_generation: Option<i64> where at_least(1),
            /// Fields for clients of older API versions.
            deprecated: Deprecated<LegacyMachinePoolStatus>,
        }
    }

    /// The v1beta1 status of a MachinePool.
    pub struct LegacyMachinePoolStatus {
        optional {
            /// Conditions and failures.
            #[serde(flatten)]
            common: LegacyStatus,
            /// How many hosts have a Ready Node.
            ready_replicas: Option<i32>,
            /// How many hosts have had a Ready Node for minReadySeconds.
            available_replicas: Option<i32>,
            /// How many hosts have not.
            unavailable_replicas: Option<i32>,
        }
    }
}

choices! {
    /// The stage of a MachinePool's life.
    pub enum MachinePoolPhase {
        Pending, Provisioning, Provisioned, Running, ScalingUp, ScalingDown, Scaling, Deleting, Failed, Unknown,
    }
}
