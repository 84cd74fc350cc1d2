//! The OpenStackFloatingIPPool controller, which also serves the pool's IPAddressClaims.
//!
//! The pool's state says which claim holds which address. The engine stores it before it creates any IPAddress, and
//! only if the pool has not changed since the planner read it. That write alone keeps addresses unique. A holder is
//! removed only when its claim is seen being deleted: a missing claim may have been moved, or may yet be restored.

mod claims;
mod plan;
mod recovery;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use keelwright_api::ipam::{IPAddress, IPAddressClaim};
use keelwright_api::meta::{Conditions, ContractRef};
use keelwright_api::openstack::{IdentityRef, OpenStackFloatingIPPool};
use keelwright_engine::manager::Superseded;
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Error, View, Wait};
use keelwright_object::{ApiObject, Object};

use crate::client::{Cloud, CloudError, Record};
use crate::controller::CloudController;
use crate::entities::{FloatingIp, Network};
use crate::lookup::Found;
use crate::ownership::ResourceRole;
use crate::plan::CloudPlan;
use crate::state;

const ROLE_PREFIX: &str = "ip-";

type PoolPlan = CloudPlan<OpenStackFloatingIPPool>;

pub(crate) struct PoolController;

/// The fields of [`Observed`] that come from the management cluster.
#[derive(Clone)]
pub(crate) struct Cached {
    claims: Vec<Claim>,
    addresses: Vec<IPAddress>,
    takeover: Option<Wait>,
    pool_identities: BTreeSet<String>,
}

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
    /// Those of all pools in any namespace. Read only while the pool has [predecessors](state::PREDECESSORS).
    pool_identities: BTreeSet<String>,
}

#[derive(Clone)]
struct Claim {
    object: IPAddressClaim,
    /// It is paused or being moved, so neither it nor its IPAddress may be changed.
    is_paused: bool,
}

/// The role of a floating IP that the pool allocated.
pub(crate) fn role(index: usize) -> ResourceRole {
    ResourceRole::new(format!("{ROLE_PREFIX}{index}"))
}

fn reference_to(pool: &OpenStackFloatingIPPool) -> ContractRef {
    let resource = pool.resource();
    ContractRef { api_group: resource.group.into(), kind: resource.kind.into(), name: pool.name().into() }
}

impl CloudController for PoolController {
    type Object = OpenStackFloatingIPPool;
    type Cached = Cached;
    type Observed = Observed;

    const FINALIZER: Option<&'static str> = Some(OpenStackFloatingIPPool::FINALIZER);
    const NEEDS_CLUSTER: bool = false;
    const STATE: &'static [&'static dyn Declared] =
        &[&state::HOLDERS, &state::LAST_UNKNOWN_HOLDER, &state::PREDECESSORS];

    async fn credentials(
        pool: &Self::Object,
        _: &Context,
        _: &View,
    ) -> Result<Result<IdentityRef, Wait>, Error> {
        Ok(Ok(pool.spec.identity_ref.clone()))
    }

    async fn observe(pool: &Self::Object, _: &Context, view: &View) -> Result<Cached, Error> {
        let reference = reference_to(pool);
        let mut claims = Vec::new();
        let mut takeover = None;
        for object in view.in_namespace::<IPAddressClaim>(pool.namespace()).await? {
            if object.spec.pool_ref == reference {
                let untyped = Object::of(&object);
                let cluster = view.cluster_of(&untyped).await?;
                takeover = takeover.or_else(|| Superseded::of_pool_serving(&cluster?));
                claims.push(Claim { is_paused: view.pause_of(&untyped).await?.is_some(), object });
            }
        }
        claims.sort_by_key(|claim| claim.object.metadata.creation_timestamp.clone());
        // Every pool's writes would wake this one, so they are read only for one that has found unknown holders.
        let pools: Vec<OpenStackFloatingIPPool> =
            if state::PREDECESSORS.of(pool).is_some() { view.all().await? } else { Vec::new() };
        let pool_identities = pools.iter().map(keelwright_engine::state::identity).collect();
        Ok(Cached {
            claims,
            takeover,
            addresses: view.in_namespace(pool.namespace()).await?,
            pool_identities,
        })
    }

    async fn read(pool: &Self::Object, cached: &Cached, cloud: &Cloud) -> Result<Observed, CloudError> {
        let Cached { claims, addresses, takeover, pool_identities } = cached.clone();
        let external = [("router:external", "true")];
        Ok(Observed {
            claims,
            addresses,
            takeover,
            pool_identities,
            network: cloud.find("floatingIPNetwork", &pool.spec.floating_ip_network, &external).await?,
            floating_ips: cloud.list_in_project(&[]).await?,
        })
    }

    fn plan(pool: &Self::Object, observed: &Observed, _: &Context, plan: &mut PoolPlan) {
        plan::plan(pool, observed, plan);
    }

    fn conditions(pool: &mut Self::Object) -> &mut Conditions {
        &mut pool.status.get_or_insert_default().conditions
    }
}
