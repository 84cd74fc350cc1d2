//! The controller of claims, in all dialects. The work for one claim does not grow with the number of others.

mod plan;
mod prospect;

use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::reasons;
use keelwright_engine::Reason;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View};
use keelwright_object::{ApiObject, Key, Object};

use self::prospect::{Prospect, Seeker};
use crate::allocator::Block;
use crate::book::{self, Fact, Sign, Terms, Topic};
use crate::dialect::{Speaker, address_name};
use crate::names::{ClaimId, PoolId};

// The first three are the contract's reasons for a claim that is not ready.
pub(crate) const EXHAUSTED: Reason = reasons::POOL_EXHAUSTED;
pub(crate) const FAILED: Reason = reasons::ALLOCATION_FAILED;
const NOT_READY: Reason = reasons::POOL_NOT_READY;
const ARRIVING: Reason = reasons::ADDRESS_NOT_ARRIVED;

pub(crate) struct ClaimController<S>(pub(crate) PhantomData<S>);

pub(crate) struct Observed {
    id: ClaimId,
    pool: PoolId,
    terms: Option<Arc<Terms>>,
    pool_pause: Option<String>,
    noted: Option<Block>,
    /// Its IPAddresses. There is one at most, unless another controller made more.
    addresses: Vec<(Block, Object)>,
    prospect: Prospect,
    /// Someone else's IPAddress has the name that this claim's needs.
    is_name_taken: bool,
}

impl<S: Speaker> Controller for ClaimController<S> {
    type Object = S::Claim;
    /// `None` if the claim has changed since the cache saw it.
    type Observed = Option<Observed>;
    type Action = Infallible;

    const FINALIZER: Option<&'static str> = Some(S::DIALECT.claim_finalizer());
    const NEEDS_CLUSTER: bool = false;

    fn concerns(claim: &Object) -> bool {
        Fact::of(claim).is_some_and(|fact| fact.claim.dialect == S::DIALECT)
    }

    async fn observe(
        &self,
        claim: &S::Claim,
        context: &Context,
        view: &View,
    ) -> Result<Option<Observed>, Error> {
        let Some(Fact { pool, claim: id, sign }) = Fact::of(&Object::of(claim)) else { return Ok(None) };
        let terms = book::read(view, &pool, &[Topic::Terms(pool.clone())], |page| page.terms.clone())?;
        let layout = terms.as_ref().and_then(|terms| terms.layout.as_ref().ok());
        let name_for = |block| Some(address_name(&id, layout?, block));

        let noted = sign.held();
        let mut addresses = addresses_of::<S>(view, &pool, &id).await?;
        // Another process may have made the IPAddress just now, or have released the claim.
        if let Some(name) = noted.filter(|_| addresses.is_empty()).and_then(name_for) {
            view.refresh(&S::DIALECT.address_kind(), &Key::new(claim.namespace(), name)).await?;
            view.refresh(&claim.resource(), &id.key).await?;
            let current = view.get::<S::Claim>(claim.namespace(), claim.name()).await?;
            if current.and_then(|current| current.metadata().resource_version.clone())
                != claim.metadata().resource_version
            {
                return Ok(None);
            }
            addresses = addresses_of::<S>(view, &pool, &id).await?;
        }

        let held = noted.or(addresses.first().map(|(block, _)| *block));
        let prospect = look_ahead(view, &Seeker { claim, id: &id, pool: &pool, held, context }).await?;
        let is_name_taken = match prospect {
            Prospect::Certain(block) if addresses.is_empty() => match name_for(block) {
                Some(name) => view.get::<S::Address>(claim.namespace(), &name).await?.is_some(),
                None => false,
            },
            _ => false,
        };
        let pool_pause = match &terms {
            Some(terms) => view.pause_of(&terms.head).await?,
            None => None,
        };
        Ok(Some(Observed { id, pool, terms, pool_pause, noted, addresses, prospect, is_name_taken }))
    }

    fn plan(claim: &S::Claim, observed: &Option<Observed>, context: &Context) -> Plan<S::Claim> {
        let mut plan = Plan::new(claim, context);
        match observed {
            Some(observed) => plan::plan(&mut plan, observed, context),
            None => plan.provisional(),
        }
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

async fn addresses_of<S: Speaker>(
    view: &View,
    pool: &PoolId,
    id: &ClaimId,
) -> Result<Vec<(Block, Object)>, Error> {
    let mut addresses = Vec::new();
    for sign in book::read(view, pool, &[Topic::Claim(id.clone())], |page| page.signs(id).to_vec())? {
        if let Sign::Address { name, block, .. } = sign {
            let address = view.get::<S::Address>(&id.key.namespace, &name).await?;
            addresses.extend(address.map(|address| (block, Object::of(&address))));
        }
    }
    Ok(addresses)
}

/// Subscribes to no more than can change the answer: a claim that has its reservation ignores releases.
async fn look_ahead<C: crate::dialect::Claim>(
    view: &View,
    seeker: &Seeker<'_, C>,
) -> Result<Prospect, Error> {
    let pool = seeker.pool;
    let look = |topics: &[Topic]| book::read(view, pool, topics, |page| seeker.prospect(page));
    let newcomer = [Topic::Admission(seeker.id.to_string()), Topic::Arrivals(pool.clone())];
    match look(if seeker.held.is_none() { &newcomer } else { &[] })? {
        reserved @ (Prospect::Certain(_) | Prospect::Unadmitted(_) | Prospect::AwaitingNodes(_)) => {
            return Ok(reserved);
        }
        // Passes that ran side by side would all try for the same address.
        Prospect::Unreserved(_) if seeker.held.is_none() => view.lock(&pool.to_string()).await,
        Prospect::Unreserved(_) | Prospect::Blocked(_) | Prospect::Idle(_) => {}
    }
    look(&[Topic::Release(pool.clone())])
}
