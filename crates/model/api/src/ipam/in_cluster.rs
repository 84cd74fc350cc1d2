//! Pools of addresses and of IPv6 prefixes, each for one namespace or for all.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{meta::*, schema::*};

objects! {
    /// The addresses to give out, all in one network.
    #[derive(CustomResource)]
    #[kube(group = "ipam.cluster.x-k8s.io", version = "v1alpha2", kind = "InClusterIPPool")]
    #[kube(namespaced, status = "InClusterPoolStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "A pool of addresses for the claims in its namespace.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct InClusterIPPoolSpec {
        required {
            /// Single addresses, ranges such as 10.0.0.5-10.0.0.9, and CIDRs.
            addresses: Vec<String>,
            /// The length of the network's prefix, in bits.
            prefix: i64 where at_least(0).at_most(128),
        }
        optional {
            /// The network's router. Its address is never given out.
            gateway: Option<String>,
            /// Addresses, ranges and CIDRs that are never given out.
            excluded_addresses: Vec<String>,
            /// Also gives out the network's first address and, in IPv4, its last.
            #[serde(rename = "allocateReservedIPAddresses")]
            allocate_reserved_ip_addresses: Option<bool>,
            /// For how long a deleted claim stays and keeps its address from others.
            address_reuse_grace_period_seconds: Option<i32> where at_least(0),
        }
    }

    /// The IPv6 networks to divide, and the size of the parts.
    #[derive(CustomResource)]
    #[kube(group = "ipam.cluster.x-k8s.io", version = "v1alpha2", kind = "InClusterPrefixPool")]
    #[kube(namespaced, status = "InClusterPoolStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "A pool that gives a whole IPv6 prefix to each claim in its namespace.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct InClusterPrefixPoolSpec {
        required {
            /// IPv6 CIDRs, each written with its first address.
            prefixes: Vec<String>,
        }
        optional {
            /// The length of the prefix that each claim gets, in bits.
            allocation_prefix_length: Option<i64> where at_least(1).at_most(128).with_default(64),
            /// A router, which is copied to each IPAddress. It keeps no prefix from being given out.
            gateway: Option<String>,
            /// Addresses, ranges and CIDRs. No prefix that touches one of them is given out.
            excluded_prefixes: Vec<String>,
        }
    }

    /// The pool as last observed.
    pub struct InClusterPoolStatus {
        optional {
            /// Ready is true while the pool takes new claims.
            conditions: Conditions,
            /// How much of the pool is in use.
            ip_addresses: Option<PoolUsage>,
        }
    }

    /// Counts of addresses, or of prefixes. They stop at the largest signed 64-bit number.
    pub struct PoolUsage {
        required {
            /// How many the pool can give out in all.
            total: i64,
            /// How many are left.
            free: i64,
            /// How many are held.
            used: i64,
            /// How many are held although the pool's spec does not cover them.
            out_of_range: i64,
        }
    }
}

/// The addresses to give out, all in one network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "ipam.cluster.x-k8s.io", version = "v1alpha2", kind = "GlobalInClusterIPPool")]
#[kube(status = "InClusterPoolStatus", derive = "Default", derive = "PartialEq")]
#[kube(doc = "A pool of addresses for claims in any namespace.")]
#[kube(attr = "cfg_attr(true, serde(default))")]
pub struct GlobalInClusterIPPoolSpec(pub InClusterIPPoolSpec);

/// The IPv6 networks to divide, and the size of the parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "ipam.cluster.x-k8s.io", version = "v1alpha2", kind = "GlobalInClusterPrefixPool")]
#[kube(status = "InClusterPoolStatus", derive = "Default", derive = "PartialEq")]
#[kube(doc = "A pool that gives a whole IPv6 prefix to each claim, in any namespace.")]
#[kube(attr = "cfg_attr(true, serde(default))")]
pub struct GlobalInClusterPrefixPoolSpec(pub InClusterPrefixPoolSpec);
