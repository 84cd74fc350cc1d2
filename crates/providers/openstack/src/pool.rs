//! The OpenStackFloatingIPPool controller, which also serves the pool's IPAddressClaims.
//!
//! Who holds which address is noted on the pool. The engine stores that note, conditionally on the version that
//! the planner saw, before it makes any IPAddress, and uniqueness rests on nothing else. A holder leaves the note
//! only when its claim is seen being deleted: one that is merely missing may have been moved, or be on its way.

mod claims;
mod plan;
mod recovery;
#[cfg(test)]
mod tests;

use keelwright_api::ipam::{IPAddress, IPAddressClaim};
use keelwright_api::meta::{Conditions, ContractRef};
use keelwright_api::openstack::{IdentityRef, OpenStackFloatingIPPool};
use keelwright_engine::manager::Superseded;
use keelwright_engine::{Context, Error, View, Wait};
use keelwright_object::{ApiObject, Object};

use crate::client::{Cloud, CloudError, Record};
use crate::controller::CloudController;
use crate::entities::{FloatingIp, Network};
use crate::estate::Estate;
use crate::lookup::Found;
use crate::plan::CloudPlan;

type PoolPlan = CloudPlan<OpenStackFloatingIPPool>;

pub(crate) struct PoolController;

pub(crate) struct Observed {
    network: Found<Network>,
    /// All of the project's.
    floating_ips: Vec<Record<FloatingIp>>,
    /// Oldest first.
    claims: Vec<Claim>,
    /// All of the namespace's.
    addresses: Vec<IPAddress>,
    /// Another management cluster has one of the claims' Clusters, and so this pool too.
    takeover: Option<Wait>,
}

struct Claim {
    object: IPAddressClaim,
    /// It is paused or being moved, so neither it nor its IPAddress may be changed.
    is_paused: bool,
}

fn reference_to(pool: &OpenStackFloatingIPPool) -> ContractRef {
    let resource = pool.resource();
    ContractRef { api_group: resource.group.into(), kind: resource.kind.into(), name: pool.name().into() }
}

impl CloudController for PoolController {
    type Object = OpenStackFloatingIPPool;
    type Observed = Observed;

    const FINALIZER: Option<&'static str> = Some(OpenStackFloatingIPPool::FINALIZER);
    const NEEDS_CLUSTER: bool = false;

    async fn credentials(
        pool: &Self::Object,
        _: &Context,
        _: &View,
    ) -> Result<Result<IdentityRef, Wait>, Error> {
        Ok(Ok(pool.spec.identity_ref.clone()))
    }

    /// Whatever the pool lists and was not given, it has allocated.
    async fn estate(pool: &Self::Object, cloud: &Cloud) -> Result<Estate, CloudError> {
        let mut estate = Estate::default();
        let Some(status) = &pool.status else {
            estate.lacks("status");
            return Ok(estate);
        };
        let listed = || status.claimed_ips.iter().chain(&status.available_ips).flatten();
        let mut made = cloud.list_in_project::<FloatingIp>(&[]).await?;
        made.retain(|ip| {
            listed().any(|address| *address == ip.address)
                && !pool.spec.pre_allocated_floating_ips.contains(&ip.address)
        });
        made.iter().enumerate().for_each(|(slot, ip)| estate.include(&plan::role(slot), ip));
        Ok(estate)
    }

    async fn observe(
        pool: &Self::Object,
        _: &Context,
        view: &View,
        cloud: &Cloud,
    ) -> Result<Observed, Error> {
        let (reference, mut claims, mut takeover) = (reference_to(pool), Vec::new(), None);
        for object in view.in_namespace::<IPAddressClaim>(pool.namespace()).await? {
            if object.spec.pool_ref == reference {
                let untyped = Object::of(&object);
                let cluster = view.cluster_of(&untyped).await?;
                takeover = takeover.or_else(|| Superseded::of_pool_serving(&cluster?));
                claims.push(Claim { is_paused: view.pause_of(&untyped).await?.is_some(), object });
            }
        }
        claims.sort_by_key(|claim| claim.object.metadata.creation_timestamp.clone());
        let external = [("router:external", "true")];
        Ok(Observed {
            claims,
            takeover,
            addresses: view.in_namespace(pool.namespace()).await?,
            network: cloud.find("floatingIPNetwork", &pool.spec.floating_ip_network, &external).await?,
            floating_ips: cloud.list_in_project(&[]).await?,
        })
    }

    fn plan(pool: &Self::Object, seen: &Observed, _: &Context, plan: &mut PoolPlan) {
        plan::plan(pool, seen, plan);
    }

    fn conditions(pool: &mut Self::Object) -> &mut Conditions {
        &mut pool.status.get_or_insert_default().conditions
    }
}
