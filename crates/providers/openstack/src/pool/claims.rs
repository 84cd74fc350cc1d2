//! The pool's side of the IPAM contract: what is written to claims and their IPAddresses.

use keelwright_api::condition_types::READY;
use keelwright_api::ipam::{IPAddress, IPAddressClaim, IPAddressSpec, NameRef};
use keelwright_api::labels;
use keelwright_api::meta::Condition;
use keelwright_api::openstack::OpenStackFloatingIPPool;
use keelwright_contract::owners;
use keelwright_object::ApiObject;

use super::{PoolPlan, reference_to};
use crate::finalizers;

// The reasons of a claim's `Ready` condition.
pub(super) const POOL_NOT_READY: &str = "PoolNotReady";
pub(super) const POOL_EXHAUSTED: &str = "PoolExhausted";
pub(super) const ALLOCATION_FAILED: &str = "AllocationFailed";

/// On a claim, it makes sure that the pool sees the deletion.
pub(super) const FINALIZER: &str = OpenStackFloatingIPPool::FINALIZER;

/// On an IPAddress that Cluster API's own provider made. It stays until deletion, in case that provider returns.
const INHERITED_FINALIZER: &str =
    "openstackfloatingippool.infrastructure.cluster.x-k8s.io/delete-floating-ip";

/// On a claim, `NAMESPACE/NAME=ADDRESS`. It lets a pool that has lost its state find the holder without the IPAddress.
const ADDRESS: &str = "keelwright.io/floating-ip";

/// The address that the claim was given. A copy under another name has none.
pub(super) fn address(claim: &IPAddressClaim) -> Option<&str> {
    claim.annotation(ADDRESS)?.strip_prefix(&format!("{}=", claim.key()))
}

pub(super) fn delete_ip_address(ip_address: &IPAddress, plan: &mut PoolPlan) {
    plan.update(ip_address, |ip_address| finalizers::remove(ip_address, INHERITED_FINALIZER));
    plan.delete(ip_address);
}

pub(super) fn add_finalizer(claim: &IPAddressClaim, plan: &mut PoolPlan) {
    if !claim.has_finalizer(FINALIZER) && !claim.is_deleting() {
        plan.update(claim, |claim| finalizers::add(claim, FINALIZER));
    }
}

pub(super) fn remove_finalizer(claim: &IPAddressClaim, plan: &mut PoolPlan) {
    plan.update(claim, |claim| finalizers::remove(claim, FINALIZER));
}

/// Any other finalizer means that the address is still in use, except the garbage collector's, which waits for ours.
pub(super) fn is_released(claim: &IPAddressClaim) -> bool {
    let mut finalizers = claim.metadata.finalizers.iter().flatten();
    claim.is_deleting() && finalizers.all(|name| name == FINALIZER || name == "foregroundDeletion")
}

/// Makes the IPAddress, and points the claim to it once it exists.
pub(super) fn fulfil(
    claim: &IPAddressClaim,
    address: &str,
    ip_address: Option<&IPAddress>,
    plan: &mut PoolPlan,
) {
    plan.update(claim, |claim| claim.set_annotation(ADDRESS, format!("{}={address}", claim.key())));
    let pool = plan.object.clone();
    let complete = |ip_address: &mut IPAddress| {
        owners::set_controller(ip_address, claim);
        if !pool.is_deleting() {
            owners::add(ip_address, &pool);
        }
        if let Some(cluster) = claim.spec.cluster_name.as_deref().or(claim.label(labels::CLUSTER_NAME)) {
            ip_address.set_label(labels::CLUSTER_NAME, cluster);
        }
    };
    let Some(ip_address) = ip_address else {
        let claim_ref = NameRef { name: claim.name().into() };
        let spec = IPAddressSpec {
            claim_ref,
            pool_ref: reference_to(&pool),
            address: address.into(),
            prefix: 32,
            gateway: None,
        };
        let mut ip_address = IPAddress::new(claim.name(), spec);
        ip_address.metadata.namespace = Some(claim.namespace().into());
        complete(&mut ip_address);
        return plan.create(ip_address);
    };
    plan.update(ip_address, complete);
    report(claim, Condition::new(READY, true, READY), Some(ip_address.name()), plan);
}

pub(super) fn refuse(claim: &IPAddressClaim, reason: &str, message: &str, plan: &mut PoolPlan) {
    report(claim, Condition::new(READY, false, reason).with_message(message), None, plan);
}

fn report(claim: &IPAddressClaim, ready: Condition, ip_address: Option<&str>, plan: &mut PoolPlan) {
    plan.update_status(claim, |claim| {
        let status = claim.status.get_or_insert_default();
        status.conditions.set(ready);
        status.address_ref = ip_address.map(|name| NameRef { name: name.into() });
    });
}
