//! How pools and claims are identified, whichever API they belong to.

use std::fmt;
use std::net::IpAddr;

use keelwright_api::ipam::{
    AddressReservation, AddressReservationSpec, GlobalInClusterIPPool, GlobalInClusterPrefixPool, IPAddress,
    IPAddressClaim, InClusterIPPool, InClusterPrefixPool, Party, metal3,
};
use keelwright_object::{ApiObject, Key, Object, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::allocator::{Block, Layout, SpecError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum PoolKind {
    Addresses,
    GlobalAddresses,
    Prefixes,
    GlobalPrefixes,
    Metal3,
}

impl PoolKind {
    pub(crate) const ALL: [Self; 5] =
        [Self::Addresses, Self::GlobalAddresses, Self::Prefixes, Self::GlobalPrefixes, Self::Metal3];

    /// `None` for another provider's kind.
    pub(crate) fn named(group: &str, kind: &str) -> Option<Self> {
        Self::of_kind(kind).filter(|found| found.resource().group == group)
    }

    pub(crate) fn of_kind(kind: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|each| each.resource().kind == kind)
    }

    pub(crate) fn resource(self) -> Resource {
        match self {
            Self::Addresses => Resource::of::<InClusterIPPool>(),
            Self::GlobalAddresses => Resource::of::<GlobalInClusterIPPool>(),
            Self::Prefixes => Resource::of::<InClusterPrefixPool>(),
            Self::GlobalPrefixes => Resource::of::<GlobalInClusterPrefixPool>(),
            Self::Metal3 => Resource::of::<metal3::IPPool>(),
        }
    }

    pub(crate) fn is_global(self) -> bool {
        matches!(self, Self::GlobalAddresses | Self::GlobalPrefixes)
    }

    pub(crate) fn gives_prefixes(self) -> bool {
        matches!(self, Self::Prefixes | Self::GlobalPrefixes)
    }

    pub(crate) fn layout(self, spec: &Value) -> Result<Layout, SpecError> {
        fn read<S: DeserializeOwned>(spec: &Value) -> Result<S, SpecError> {
            S::deserialize(spec).map_err(|error| SpecError::Unreadable(error.to_string()))
        }
        match self {
            Self::Addresses | Self::GlobalAddresses => Layout::of_addresses(&read(spec)?),
            Self::Prefixes | Self::GlobalPrefixes => Layout::of_prefixes(&read(spec)?),
            Self::Metal3 => Layout::of_metal3(&read(spec)?),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PoolId {
    pub(crate) kind: PoolKind,
    pub(crate) key: Key,
}

impl PoolId {
    /// The pool that an object in `namespace` means by `name`.
    pub(crate) fn new(kind: PoolKind, namespace: &str, name: &str) -> Self {
        Self { kind, key: Key::new(if kind.is_global() { "" } else { namespace }, name) }
    }

    pub(crate) fn of(pool: &Object) -> Option<Self> {
        Some(Self { kind: PoolKind::named(&pool.resource.group, &pool.resource.kind)?, key: pool.key() })
    }

    pub(crate) fn reservation(&self, block: Block, claim: &ClaimId, claim_uid: &str) -> AddressReservation {
        let party = |resource: Resource, key: &Key| Party {
            kind: resource.kind.into_owned(),
            name: key.name.clone(),
            namespace: key.namespace.clone(),
        };
        let spec = AddressReservationSpec {
            address: block.to_string(),
            pool: party(self.kind.resource(), &self.key),
            claim: party(claim.api.claim_kind(), &claim.key),
            claim_uid: claim_uid.to_owned(),
        };
        AddressReservation::new(&self.reservation_name(block), spec)
    }

    /// Part of the ledger's format: processes that disagreed on it could give one address to two claims.
    fn reservation_name(&self, block: Block) -> String {
        let address = match block.address() {
            IpAddr::V4(address) => address.to_string().replace('.', "-"),
            IpAddr::V6(address) => format!("{:032x}", address.to_bits()),
        };
        let digest = keelwright_pki::sha256_hex(format!("{}/{}", self.kind.resource().kind, self.key));
        format!("{address}.{digest:.32}")
    }
}

impl fmt::Display for PoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.resource().kind, self.key)
    }
}

/// The ways to ask for an address. They differ in kinds, names, finalizers and status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum ClaimApi {
    /// An IPClaim on an IPPool.
    Metal3,
    /// An IPAddressClaim on an IPPool.
    Metal3Contract,
    /// An IPAddressClaim on an in-cluster pool.
    InCluster,
}

impl ClaimApi {
    /// The API of an IPAddressClaim on a pool of this kind.
    pub(crate) fn of_contract(pool: PoolKind) -> Self {
        if pool == PoolKind::Metal3 { Self::Metal3Contract } else { Self::InCluster }
    }

    pub(crate) fn claim_kind(self) -> Resource {
        if self == Self::Metal3 {
            Resource::of::<metal3::IPClaim>()
        } else {
            Resource::of::<IPAddressClaim>()
        }
    }

    pub(crate) fn address_kind(self) -> Resource {
        if self == Self::Metal3 { Resource::of::<metal3::IPAddress>() } else { Resource::of::<IPAddress>() }
    }

    pub(crate) const fn claim_finalizer(self) -> &'static str {
        match self {
            Self::InCluster => "ipam.cluster.x-k8s.io/ReleaseAddress",
            Self::Metal3Contract => "ipam.metal3.io/ipaddressclaim",
            Self::Metal3 => "ipclaim.ipam.metal3.io",
        }
    }

    pub(crate) const fn address_finalizer(self) -> &'static str {
        match self {
            Self::InCluster => "ipam.cluster.x-k8s.io/ProtectAddress",
            Self::Metal3Contract => "ipam.metal3.io/ipaddress",
            Self::Metal3 => "ipaddress.ipam.metal3.io",
        }
    }

    /// Metal3's own IPAddresses may have been stored with the finalizer that it uses for Cluster API's.
    pub(crate) const fn other_address_finalizer(self) -> &'static str {
        if matches!(self, Self::Metal3) { Self::Metal3Contract } else { self }.address_finalizer()
    }

    pub(crate) fn is_address_finalizer(self, name: &str) -> bool {
        [self.address_finalizer(), self.other_address_finalizer()].contains(&name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClaimId {
    pub(crate) api: ClaimApi,
    pub(crate) key: Key,
}

impl fmt::Display for ClaimId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.api.claim_kind().kind, self.key)
    }
}

/// Such as "2 addresses in use: 10.0.0.2 (IPClaim ns/a), 10.0.0.3 (IPClaim ns/b)".
pub(crate) fn in_use<'a>(holders: impl ExactSizeIterator<Item = &'a (Block, ClaimId)>) -> String {
    const MOST_NAMED: usize = 5;
    let count = holders.len();
    let mut named: Vec<_> =
        holders.take(MOST_NAMED).map(|(block, claim)| format!("{block} ({claim})")).collect();
    if count > MOST_NAMED {
        named.push(format!("and {} more", count - MOST_NAMED));
    }
    format!("{count} address{} in use: {}", if count == 1 { "" } else { "es" }, named.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_has_one_name_in_every_release_however_its_address_is_spelled() {
        let pool = PoolId::new(PoolKind::Metal3, "ns", "pool");
        let name = |text| pool.reservation_name(Block::parse(text).unwrap());
        assert_eq!(name("10.0.0.5"), "10-0-0-5.0c62327cd65570fc39692f4efdafa41c");
        assert_eq!(name("::ffff:a00:5"), name("10.0.0.5"));
        assert_eq!(name("FD00:0::0005"), "fd000000000000000000000000000005.0c62327cd65570fc39692f4efdafa41c");
    }
}
