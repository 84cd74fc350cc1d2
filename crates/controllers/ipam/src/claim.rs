//! The controller of claims, for each [`ClaimApi`](crate::ids::ClaimApi).
//! The work for one claim does not grow with the number of others.

mod address;
mod allocation;
mod plan;
mod reading;

use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::Arc;

use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View};
use keelwright_object::{ApiObject, Key, Object};

use self::address::address_name;
use self::reading::IndexReading;
use crate::allocator::Block;
use crate::claim_api::ClaimApiTypes;
use crate::ids::{ClaimId, PoolId};
use crate::index::{self, IndexEntry, PoolConfig, Record, WatchKey};
use crate::state;

pub(crate) struct ClaimController<S>(pub(crate) PhantomData<S>);

pub(crate) struct Observed {
    id: ClaimId,
    pool: PoolId,
    config: Option<Arc<PoolConfig>>,
    /// Why the pool is paused, if it is.
    pool_pause: Option<String>,
    /// The address in the claim's persisted state.
    stored_address: Option<Block>,
    /// Its IPAddresses. There is one at most, unless another controller made more.
    addresses: Vec<(Block, Object)>,
    /// The address that it already has, by its persisted state or its IPAddress.
    held: Option<Block>,
    index: IndexReading,
    /// Of the names that its reservations would give its IPAddress, those that someone else's has.
    taken_names: Vec<String>,
}

impl<S: ClaimApiTypes> Controller for ClaimController<S> {
    type Object = S::Claim;
    /// `None` if the claim has changed since the cache saw it.
    type Observed = Option<Observed>;
    type Action = Infallible;

    const FINALIZER: Option<&'static str> = Some(S::API.claim_finalizer());
    const STATE: &'static [&'static dyn Declared] = state::OF_CLAIM;
    const NEEDS_CLUSTER: bool = false;

    fn concerns(claim: &Object) -> bool {
        IndexEntry::of(claim).is_some_and(|entry| entry.claim.api == S::API)
    }

    async fn observe(&self, claim: &S::Claim, _: &Context, view: &View) -> Result<Option<Observed>, Error> {
        let Some(IndexEntry { pool, claim: id, record }) = IndexEntry::of(&Object::of(claim)) else {
            return Ok(None);
        };
        let config =
            index::read(view, &pool, &[WatchKey::PoolConfig(pool.clone())], |index| index.config.clone())?;
        let layout = config.as_ref().and_then(|config| config.layout.as_ref().ok());
        let name_for = |block| Some(address_name(&id, layout?, block));

        let stored_address = record.allocated();
        let mut addresses = addresses_of::<S>(view, &pool, &id).await?;
        // Another process may have made the IPAddress just now, or have released the claim.
        if addresses.is_empty()
            && let Some(name) = stored_address.and_then(name_for)
        {
            view.refresh(&S::API.address_kind(), &Key::new(claim.namespace(), name)).await?;
            view.refresh(&claim.resource(), &id.key).await?;
            let current = view.get::<S::Claim>(claim.namespace(), claim.name()).await?;
            if current.and_then(|current| current.metadata().resource_version.clone())
                != claim.metadata().resource_version
            {
                return Ok(None);
            }
            addresses = addresses_of::<S>(view, &pool, &id).await?;
        }

        let held = stored_address.or(addresses.first().map(|(block, _)| *block));
        let index = IndexReading::observe(claim, &id, &pool, held, view).await?;
        let mut taken_names = Vec::new();
        if addresses.is_empty() {
            for name in index.reservations.iter().filter_map(|reserved| name_for(reserved.block)) {
                taken_names.extend(view.get::<S::Address>(claim.namespace(), &name).await?.map(|_| name));
            }
        }
        let pool_pause = match &config {
            Some(config) => view.pause_of(&config.pool).await?,
            None => None,
        };
        Ok(Some(Observed {
            id,
            pool,
            config,
            pool_pause,
            stored_address,
            addresses,
            held,
            index,
            taken_names,
        }))
    }

    fn plan(claim: &S::Claim, observed: &Option<Observed>, context: &Context) -> Plan<S::Claim> {
        let mut plan = Plan::new(claim, context);
        match observed {
            Some(observed) => plan::plan(&mut plan, observed, context),
            None => plan.defer_finalizer_and_state(),
        }
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

async fn addresses_of<S: ClaimApiTypes>(
    view: &View,
    pool: &PoolId,
    id: &ClaimId,
) -> Result<Vec<(Block, Object)>, Error> {
    let mut addresses = Vec::new();
    for record in index::read(view, pool, &[WatchKey::Claim(id.clone())], |index| index.records(id).to_vec())?
    {
        if let Record::Address { name, block, .. } = record {
            let address = view.get::<S::Address>(&id.key.namespace, &name).await?;
            addresses.extend(address.map(|address| (block, Object::of(&address))));
        }
    }
    Ok(addresses)
}
