//! The IPAddress of a claim, in the form that the claim's API prescribes.

use keelwright_api::ipam::{IPAddress, IPAddressSpec, NameRef, metal3};
use keelwright_api::labels;
use keelwright_api::meta::ContractRef;
use keelwright_object::{ApiObject, Object, Resource};

use crate::allocator::{Block, Layout, Network};
use crate::claim_api::reference;
use crate::ids::{ClaimApi, ClaimId, PoolId};

/// The name of the IPAddress that gives `block` to `claim`.
pub(super) fn address_name(claim: &ClaimId, layout: &Layout, block: Block) -> String {
    if claim.api == ClaimApi::InCluster {
        return claim.key.name.clone();
    }
    let address = block.address().to_string().replace(['.', ':'], "-");
    format!("{}-{address}", layout.name_prefix).trim_end_matches('-').to_owned()
}

/// An IPAddress with its name and spec.
pub(super) fn new_address(
    name: &str,
    claim: &ClaimId,
    pool: &PoolId,
    block: Block,
    network: &Network,
) -> Object {
    let Network { prefix, gateway, dns_servers } = network.clone();
    let address = block.address().to_string();
    let namespace = &claim.key.namespace;
    let mut object = if claim.api == ClaimApi::Metal3 {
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

/// Metal3 propagates all labels of a claim, and the in-cluster API only the name of the Cluster.
pub(super) fn propagate_labels(api: ClaimApi, claim: &impl ApiObject, address: &mut Object) {
    for (name, value) in claim.metadata().labels.iter().flatten() {
        if api != ClaimApi::InCluster || name == labels::CLUSTER_NAME {
            address.set_label(name, value);
        }
    }
}
