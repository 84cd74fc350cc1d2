//! What differs between the ways to ask for an address: kinds, names, finalizers and status.

use keelwright_api::ipam::{IPAddress, IPAddressClaim, IPAddressSpec, NameRef, metal3};
use keelwright_api::labels;
use keelwright_api::meta::{Condition, ContractRef};
use keelwright_object::{ApiObject, Kind, Object, Resource};

use crate::allocator::{Block, Layout, Network};
use crate::names::{ClaimId, PoolId, PoolKind};

pub(crate) const READY: &str = "Ready";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Dialect {
    /// An IPClaim on an IPPool.
    Metal3,
    /// An IPAddressClaim on an IPPool.
    Metal3Contract,
    /// An IPAddressClaim on an in-cluster pool.
    InCluster,
}

impl Dialect {
    /// The dialect of an IPAddressClaim.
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
            Self::Metal3Contract | Self::Metal3 => "ipam.metal3.io/ipaddress",
        }
    }
}

/// The name of the IPAddress that gives `block` to `claim`.
pub(crate) fn address_name(claim: &ClaimId, layout: &Layout, block: Block) -> String {
    if claim.dialect == Dialect::InCluster {
        return claim.key.name.clone();
    }
    let address = block.address().to_string().replace(['.', ':'], "-");
    format!("{}-{address}", layout.name_prefix).trim_end_matches('-').to_owned()
}

/// An IPAddress with its name and spec.
pub(crate) fn new_address(
    name: &str,
    claim: &ClaimId,
    pool: &PoolId,
    block: Block,
    network: &Network,
) -> Object {
    let Network { prefix, gateway, dns_servers } = network.clone();
    let (address, namespace) = (block.address().to_string(), &claim.key.namespace);
    let mut object = if claim.dialect == Dialect::Metal3 {
        let [claim, pool] = [&claim.key.name, &pool.key.name].map(|name| reference(namespace, name));
        let spec = metal3::IPAddressSpec { claim, pool, address, prefix, gateway, dns_servers };
        Object::of(&metal3::IPAddress::new(name, spec))
    } else {
        let Resource { group, kind, .. } = pool.kind.resource();
        let spec = IPAddressSpec {
            claim_ref: NameRef { name: claim.key.name.clone() },
            pool_ref: ContractRef { api_group: group.into(), kind: kind.into(), name: pool.key.name.clone() },
            address,
            prefix: prefix.and_then(|length| length.try_into().ok()).unwrap_or(0),
            gateway,
        };
        Object::of(&IPAddress::new(name, spec))
    };
    object.metadata.namespace = Some(namespace.clone());
    object
}

/// Gives an IPAddress the labels of its claim that its API passes on.
pub(crate) fn pass_on_labels(dialect: Dialect, claim: &impl ApiObject, address: &mut Object) {
    for (name, value) in claim.metadata().labels.iter().flatten() {
        if dialect != Dialect::InCluster || name == labels::CLUSTER_NAME {
            address.set_label(name, value);
        }
    }
}

fn reference(namespace: &str, name: &str) -> metal3::Reference {
    metal3::Reference { name: Some(name.into()), namespace: Some(namespace.into()), ..Default::default() }
}

pub(crate) trait Claim: Kind {
    /// Sets the Ready condition and, if there is one, the name of the IPAddress.
    fn report(&mut self, ready: Condition, address: Option<&str>);

    /// A field that asks for something which no pool can do.
    fn unsupported_field(&self) -> Option<&'static str> {
        None
    }
}

impl Claim for IPAddressClaim {
    fn report(&mut self, ready: Condition, address: Option<&str>) {
        let status = self.status.get_or_insert_default();
        status.conditions.set(ready);
        status.address_ref = address.map(|name| NameRef { name: name.into() }).or(status.address_ref.take());
    }
}

impl Claim for metal3::IPClaim {
    fn report(&mut self, ready: Condition, address: Option<&str>) {
        let address = address.map(|name| reference(self.namespace(), name));
        let status = self.status.get_or_insert_default();
        // Metal3's infrastructure provider takes any message here for a failure, so mere waits stay out.
        let has_failed = ready.reason == crate::claim::EXHAUSTED || ready.reason == crate::claim::FAILED;
        status.error_message = has_failed.then(|| ready.message.clone());
        status.conditions.set(ready);
        status.address = address.or(status.address.take());
    }

    fn unsupported_field(&self) -> Option<&'static str> {
        let (pool, kind) = (&self.spec.pool, Resource::of::<metal3::IPPool>());
        let fields = [
            ("spec.pool.namespace", &pool.namespace, self.namespace()),
            ("spec.pool.kind", &pool.kind, &kind.kind),
            ("spec.pool.apiVersion", &pool.api_version, &kind.api_version()),
            ("spec.pool.uid", &pool.uid, ""),
            ("spec.pool.resourceVersion", &pool.resource_version, ""),
            ("spec.pool.fieldPath", &pool.field_path, ""),
        ];
        fields.into_iter().find_map(|(path, given, usual)| {
            given.as_deref().is_some_and(|given| !given.is_empty() && given != usual).then_some(path)
        })
    }
}

/// A [`Dialect`] as a type, since each needs controllers of its own for its finalizers.
pub(crate) trait Speaker: Send + Sync + 'static {
    type Claim: Claim;
    type Address: Kind;
    const DIALECT: Dialect;
}

pub(crate) struct InCluster;
pub(crate) struct Metal3Contract;
pub(crate) struct Metal3;

impl Speaker for InCluster {
    type Claim = IPAddressClaim;
    type Address = IPAddress;
    const DIALECT: Dialect = Dialect::InCluster;
}

impl Speaker for Metal3Contract {
    type Claim = IPAddressClaim;
    type Address = IPAddress;
    const DIALECT: Dialect = Dialect::Metal3Contract;
}

impl Speaker for Metal3 {
    type Claim = metal3::IPClaim;
    type Address = metal3::IPAddress;
    const DIALECT: Dialect = Dialect::Metal3;
}
