//! The pool's side of the IPAM contract: what is written to claims and their IPAddresses.

use keelwright_api::ipam::{IPAddress, IPAddressClaim, IPAddressSpec, NameRef};
use keelwright_api::labels;
use keelwright_api::meta::Condition;
use keelwright_api::openstack::OpenStackFloatingIPPool;
use keelwright_contract::owners;
use keelwright_object::ApiObject;

use super::{PoolPlan, reference_to};
use crate::controller::READY;

/// On a claim, it makes sure that the pool sees the deletion.
pub(super) const FINALIZER: &str = OpenStackFloatingIPPool::FINALIZER;

/// On an IPAddress that Cluster API's own provider made. It stays for as long as that one could come back for it.
const INHERITED_FINALIZER: &str =
    "openstackfloatingippool.infrastructure.cluster.x-k8s.io/delete-floating-ip";

/// On a claim, `NAMESPACE/NAME=ADDRESS`. It lets a pool that has lost its notes find the holder without the IPAddress.
const ADDRESS: &str = "keelwright.io/floating-ip";

/// The address that the claim was given. A copy under another name has none.
pub(super) fn address(claim: &IPAddressClaim) -> Option<&str> {
    claim.annotation(ADDRESS)?.strip_prefix(&format!("{}=", claim.key()))
}

pub(super) fn withdraw(answer: &IPAddress, plan: &mut PoolPlan) {
    plan.update(answer, |answer| {
        answer.metadata.finalizers.iter_mut().for_each(|all| all.retain(|name| name != INHERITED_FINALIZER));
    });
    plan.delete(answer);
}

pub(super) fn watch(claim: &IPAddressClaim, plan: &mut PoolPlan) {
    if !claim.has_finalizer(FINALIZER) && !claim.is_deleting() {
        plan.update(claim, |claim| claim.metadata.finalizers.get_or_insert_default().push(FINALIZER.into()));
    }
}

pub(super) fn let_go(claim: &IPAddressClaim, plan: &mut PoolPlan) {
    plan.update(claim, |claim| {
        claim.metadata.finalizers.iter_mut().for_each(|all| all.retain(|name| name != FINALIZER));
    });
}

/// Another's finalizer says that the address is still in use. The collector's waits for ours.
pub(super) fn is_released(claim: &IPAddressClaim) -> bool {
    let mut finalizers = claim.metadata.finalizers.iter().flatten();
    claim.is_deleting() && finalizers.all(|name| name == FINALIZER || name == "foregroundDeletion")
}

/// Makes the IPAddress, and points the claim to it once it exists.
pub(super) fn answer(claim: &IPAddressClaim, address: &str, answer: Option<&IPAddress>, plan: &mut PoolPlan) {
    plan.update(claim, |claim| claim.set_annotation(ADDRESS, format!("{}={address}", claim.key())));
    let pool = plan.object.clone();
    let complete = |answer: &mut IPAddress| {
        owners::set_controller(answer, claim);
        if !pool.is_deleting() {
            owners::add(answer, &pool);
        }
        if let Some(cluster) = claim.spec.cluster_name.as_deref().or(claim.label(labels::CLUSTER_NAME)) {
            answer.set_label(labels::CLUSTER_NAME, cluster);
        }
    };
    let Some(answer) = answer else {
        let claim_ref = NameRef { name: claim.name().into() };
        let spec = IPAddressSpec {
            claim_ref,
            pool_ref: reference_to(&pool),
            address: address.into(),
            prefix: 32,
            gateway: None,
        };
        let mut answer = IPAddress::new(claim.name(), spec);
        answer.metadata.namespace = Some(claim.namespace().into());
        complete(&mut answer);
        return plan.create(answer);
    };
    plan.update(answer, complete);
    report(claim, Condition::new(READY, true, READY), Some(answer.name()), plan);
}

pub(super) fn refuse(claim: &IPAddressClaim, reason: &str, message: &str, plan: &mut PoolPlan) {
    report(claim, Condition::new(READY, false, reason).with_message(message), None, plan);
}

fn report(claim: &IPAddressClaim, ready: Condition, answer: Option<&str>, plan: &mut PoolPlan) {
    plan.update_status(claim, |claim| {
        let status = claim.status.get_or_insert_default();
        status.conditions.set(ready);
        status.address_ref = answer.map(|name| NameRef { name: name.into() });
    });
}
