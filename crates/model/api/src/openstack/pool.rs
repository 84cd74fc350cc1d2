//! The kind OpenStackFloatingIPPool.

use kube::CustomResource;

use super::*;
use crate::meta::*;

impl OpenStackFloatingIPPool {
    pub const FINALIZER: &str = "openstackfloatingippool.infrastructure.cluster.x-k8s.io";
}

choices! {
    /// What becomes of a floating IP when its claim goes.
    pub enum ReclaimPolicy { Retain, Delete }
}

objects! {
    /// Where the floating IPs come from.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "OpenStackFloatingIPPool")]
    #[kube(namespaced, status = "OpenStackFloatingIPPoolStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "Gives OpenStack floating IPs to IPAddressClaims.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct OpenStackFloatingIPPoolSpec {
        required {
            /// The credentials to use.
            identity_ref: IdentityRef,
            /// Retain keeps a released floating IP for the next claim, until the pool is deleted. Delete
            /// gives it back to the cloud at once.
            reclaim_policy: ReclaimPolicy,
        }
        optional {
            /// The external network to allocate from. It may be left out if the cloud has only one.
            #[serde(rename = "floatingIPNetwork")]
            floating_ip_network: Option<NeutronParam>,
            /// Nothing more is allocated while this many are claimed, pre-allocated ones included.
            #[serde(rename = "maxIPs")]
            max_ips: Option<i64>,
            /// Floating IPs that the project already has. They are given out first, and never deleted.
            #[serde(rename = "preAllocatedFloatingIPs")]
            pre_allocated_floating_ips: Vec<String>,
        }
    }

    /// The pool as last observed.
    pub struct OpenStackFloatingIPPoolStatus {
        optional {
            /// Ready says whether the pool can reach its cloud and its network.
            conditions: Conditions where unkeyed,
            /// The floating IPs that wait for a claim.
            #[serde(rename = "availableIPs")]
            available_ips: Option<Vec<String>> where defaults_to([0; 0]),
            /// The floating IPs that claims hold.
            #[serde(rename = "claimedIPs")]
            claimed_ips: Option<Vec<String>> where defaults_to([0; 0]),
            /// The pre-allocated floating IPs that cannot be given out.
            #[serde(rename = "failedIPs")]
            failed_ips: Vec<String>,
            /// The external network that the pool allocates from.
            #[serde(rename = "floatingIPNetwork")]
            floating_ip_network: Option<NamedResource>,
        }
    }
}
