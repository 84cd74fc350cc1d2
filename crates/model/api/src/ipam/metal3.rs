//! Metal3's kinds, in the group `ipam.metal3.io`.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;

use crate::{meta::*, schema::*};

pub const GROUP: &str = "ipam.metal3.io";

objects! {
    /// The addresses to give out, and the settings that go with them.
    #[derive(CustomResource)]
    #[kube(group = "ipam.metal3.io", version = "v1alpha1", kind = "IPPool")]
    #[kube(namespaced, status = "IPPoolStatus", derive = "Default", derive = "PartialEq")]
    #[kube(shortname = "ipp", shortname = "ippool", shortname = "m3ipp", shortname = "m3ippool")]
    #[kube(shortname = "m3ippools", shortname = "metal3ipp", shortname = "metal3ippool")]
    #[kube(shortname = "metal3ippools")]
    #[kube(doc = "A pool of addresses for the IPClaims and IPAddressClaims in its namespace.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct IPPoolSpec {
        required {
            /// What the names of the pool's IPAddresses start with. It cannot be changed.
            name_prefix: String where text(253).immutable(),
        }
        optional {
            /// The Cluster that owns the pool. The pool is paused, moved and deleted with it.
            cluster_name: Option<String>,
            /// The ranges, which are used up in this order.
            pools: Vec<AddressRange>,
            /// Addresses that are kept for one claim each, by the claim's name.
            pre_allocations: BTreeMap<String, String>,
            /// Which free address of a range comes next: the lowest, or any. It cannot be changed.
            allocation_strategy: Option<AllocationStrategy> where defaults_to("sequential").immutable(),
            /// The length of the network's prefix in bits, for ranges that give none.
            prefix: Option<i64> where Bounds::default().at_most(128),
            /// The router, for ranges that give none.
            gateway: Option<String>,
            /// The name servers, for ranges that give none.
            dns_servers: Vec<String>,
        }
    }

    /// Consecutive addresses. Give start, subnet or both.
    pub struct AddressRange {
        optional {
            /// The first address. Without it, the one after the address written in subnet.
            start: Option<String>,
            /// The last address. Without it, the last host address of subnet.
            end: Option<String>,
            /// A CIDR that the range stays within.
            subnet: Option<String>,
            /// The length of the network's prefix in bits, in place of the pool's.
            prefix: Option<i64> where Bounds::default().at_most(128),
            /// The router, in place of the pool's.
            gateway: Option<String>,
            /// The name servers, in place of the pool's.
            dns_servers: Vec<String>,
        }
    }

    /// The pool as last observed.
    pub struct IPPoolStatus {
        optional {
            /// Ready is true while the pool takes new claims.
            conditions: Conditions,
            /// The address of each claim, by the claim's name.
            indexes: BTreeMap<String, String>,
            /// When indexes last changed.
            last_updated: Option<Time>,
        }
    }

    /// Which pool to ask.
    #[derive(CustomResource)]
    #[kube(group = "ipam.metal3.io", version = "v1alpha1", kind = "IPClaim")]
    #[kube(namespaced, status = "IPClaimStatus", derive = "Default", derive = "PartialEq")]
    #[kube(shortname = "ipc", shortname = "ipclaim", shortname = "m3ipc", shortname = "m3ipclaim")]
    #[kube(shortname = "m3ipclaims", shortname = "metal3ipc", shortname = "metal3ipclaim")]
    #[kube(shortname = "metal3ipclaims")]
    #[kube(doc = "A request for one address from an IPPool.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct IPClaimSpec {
        required {
            /// The IPPool, which must be in the claim's namespace. Its name cannot be changed.
            pool: Reference where rule(
                "has(self.name) && (!has(oldSelf.name) || self.name == oldSelf.name)",
                "the pool's name cannot be changed",
            ),
        }
    }

    /// What has come of the request.
    pub struct IPClaimStatus {
        optional {
            /// Ready is true once the claim has its address, and otherwise says why it has none.
            conditions: Conditions,
            /// The IPAddress that answers the claim.
            address: Option<Reference>,
            /// Why the pool cannot answer the claim. It is cleared once the pool can.
            error_message: Option<String>,
        }
    }

    /// The address and its network. None of it can be changed.
    #[derive(CustomResource)]
    #[kube(group = "ipam.metal3.io", version = "v1alpha1", kind = "IPAddress", plural = "ipaddresses")]
    #[kube(namespaced, category = "metal3", derive = "Default", derive = "PartialEq")]
    #[kube(shortname = "ipa", shortname = "ipaddress", shortname = "m3ipa", shortname = "m3ipaddress")]
    #[kube(shortname = "m3ipaddresses", shortname = "metal3ipa", shortname = "metal3ipaddress")]
    #[kube(shortname = "metal3ipaddresses")]
    #[kube(doc = "An address that an IPPool has given to an IPClaim.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct IPAddressSpec where (Bounds::default().immutable()) {
        required {
            /// The claim that holds the address.
            claim: Reference,
            /// The pool that the address comes from.
            pool: Reference,
            /// The IPv4 or IPv6 address.
            address: String where text(45),
        }
        optional {
            /// The length of the network's prefix, in bits.
            prefix: Option<i64> where Bounds::default().at_most(128),
            /// The network's router.
            gateway: Option<String>,
            /// The network's name servers.
            dns_servers: Vec<String>,
        }
    }

    /// Names an object.
    pub struct Reference where (atomic()) {
        optional {
            /// The object's name.
            name: Option<String> where text(253).or_empty(),
            /// The object's namespace.
            namespace: Option<String>,
            /// The object's kind.
            kind: Option<String>,
            /// The object's API group and version.
            api_version: Option<String>,
            /// The object's UID. A claim must leave it out, since it changes in a move.
            uid: Option<String>,
            /// One version of the object. A claim must leave it out.
            resource_version: Option<String>,
            /// A part of the object. A claim must leave it out.
            field_path: Option<String>,
        }
    }
}

choices! {
    /// Which free address comes next.
    pub enum AllocationStrategy { Sequential = "sequential", Random = "random" }
}
