//! The kinds through which infrastructure providers ask any IPAM provider for addresses.

use kube::CustomResource;

use crate::{meta::*, schema::*};

objects! {
    /// Which pool to ask. It cannot be changed.
    #[derive(CustomResource)]
    #[kube(group = "ipam.cluster.x-k8s.io", version = "v1beta2", kind = "IPAddressClaim")]
    #[kube(namespaced, status = "IPAddressClaimStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "A request for one address from a pool.")]
    pub struct IPAddressClaimSpec where (Bounds::default().immutable()) {
        required {
            /// The pool to take the address from.
            pool_ref: ContractRef,
        }
        optional {
            /// The Cluster that the claim belongs to. While that is paused, so is the claim.
            cluster_name: Option<String> where text(63),
        }
    }

    /// What has come of the request.
    pub struct IPAddressClaimStatus where (not_empty()) {
        optional {
            /// Ready is true once the claim has its address, and otherwise says why it has none.
            conditions: Conditions,
            /// The IPAddress that answers the claim.
            address_ref: Option<NameRef>,
            /// Fields for clients of older API versions.
            deprecated: Deprecated<LegacyConditions>,
        }
    }

    /// The address and its network. None of it can be changed.
    #[derive(CustomResource)]
    #[kube(group = "ipam.cluster.x-k8s.io", version = "v1beta2", kind = "IPAddress", plural = "ipaddresses")]
    #[kube(namespaced, derive = "Default", derive = "PartialEq")]
    #[kube(doc = "An address that a pool has given to an IPAddressClaim.")]
    pub struct IPAddressSpec where (Bounds::default().immutable()) {
        required {
            /// The claim that holds the address.
            claim_ref: NameRef,
            /// The pool that the address comes from.
            pool_ref: ContractRef,
            /// The IPv4 or IPv6 address. From a prefix pool, the first address of the prefix.
            address: String where text(39),
            /// The length of the network's prefix, in bits.
            prefix: i32 where at_least(0).at_most(128),
        }
        optional {
            /// The network's router.
            gateway: Option<String> where text(39),
        }
    }

    /// Names an object in the same namespace.
    pub struct NameRef {
        required {
            /// The object's name.
            name: String where dns_name(253),
        }
    }
}
