//! This process's picture of all pools. It says which address to try, and may be out of date: the ledger in
//! the API server says who gets it.
//!
//! An address counts as taken wherever it turns up: in a reservation, in an IPAddress, or in the notes of a
//! claim, paused or not.

mod fact;
mod page;

use std::collections::BTreeMap;
use std::sync::Arc;

use keelwright_api::ipam::AddressReservation;
use keelwright_engine::{Error, Index, View};
use keelwright_object::{Object, Resource};

pub(crate) use self::fact::{ADDRESS_NOTE, CLUSTER_ANNOTATION, Fact, POOL_NOTE, RENOUNCED_NOTE, Sign};
pub(crate) use self::page::{Census, Page, Stage, Terms};
use crate::dialect::Dialect;
use crate::names::{ClaimId, PoolId, PoolKind};
use crate::nodes::NodeAddresses;
use crate::roll::Roll;

/// Fine enough that serving one claim wakes no other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Topic {
    /// The signs of one claim.
    Claim(ClaimId),
    /// Whether a roll admits this claim.
    Admission(String),
    Terms(PoolId),
    /// What only new claims depend on: which claims are unplaced or have arrived, and what is known of Nodes.
    Arrivals(PoolId),
    /// Someone let go of an address.
    Release(PoolId),
    /// The signs of all the pool's claims.
    Census(PoolId),
}

#[derive(Default)]
struct Book {
    pages: BTreeMap<PoolId, Page>,
    blank: Page,
}

/// Reads a pool's page. A change to one of `topics` brings another pass.
pub(crate) fn read<T>(
    view: &View,
    pool: &PoolId,
    topics: &[Topic],
    read: impl FnOnce(&Page) -> T,
) -> Result<T, Error> {
    view.read_index(topics, |book: &Book| read(book.pages.get(pool).unwrap_or(&book.blank)))
}

impl Index for Book {
    type Topic = Topic;

    fn kinds() -> Vec<Resource> {
        let mut kinds = Vec::from(PoolKind::ALL.map(PoolKind::resource));
        for dialect in [Dialect::InCluster, Dialect::Metal3] {
            kinds.extend([dialect.claim_kind(), dialect.address_kind()]);
        }
        kinds.push(Resource::of::<AddressReservation>());
        kinds
    }

    fn replace(&mut self, old: Option<&Object>, new: Option<&Object>) -> Vec<Topic> {
        match old.or(new).and_then(PoolId::of) {
            Some(pool) => self.replace_pool(pool, new),
            None => self.replace_fact(old.and_then(Fact::of), new.and_then(Fact::of)),
        }
    }
}

impl Book {
    fn replace_pool(&mut self, id: PoolId, pool: Option<&Object>) -> Vec<Topic> {
        let terms = pool.map(|pool| Arc::new(Terms::of(id.kind, pool)));
        let roll = pool.and_then(Roll::of).unwrap_or_default();
        let on_nodes = pool.map(|pool| NodeAddresses::of(pool).blocks()).unwrap_or_default();
        self.edit(&id, |page| {
            let changed = page.roll.admitted.symmetric_difference(&roll.admitted);
            let mut topics: Vec<_> = changed.cloned().map(Topic::Admission).collect();
            topics.extend((page.terms != terms).then(|| Topic::Terms(id.clone())));
            let has_news_of_nodes = page.on_nodes != on_nodes || page.roll.unread != roll.unread;
            topics.extend(has_news_of_nodes.then(|| Topic::Arrivals(id.clone())));
            (page.terms, page.roll, page.on_nodes) = (terms, roll, on_nodes);
            topics
        })
    }

    fn replace_fact(&mut self, old: Option<Fact>, new: Option<Fact>) -> Vec<Topic> {
        let mut topics = Vec::new();
        if old == new {
            return topics;
        }
        if let Some(Fact { pool, claim, sign }) = &new {
            self.edit(pool, |page| page.add(claim, sign));
        }
        if let Some(Fact { pool, claim, sign }) = &old {
            self.edit(pool, |page| page.remove(claim, sign));
            topics.extend(sign.taken().map(|_| Topic::Release(pool.clone())));
        }
        for Fact { pool, claim, .. } in old.into_iter().chain(new) {
            if self.edit(&pool, |page| page.review_placement(&claim) | page.review_arrival(&claim)) {
                topics.push(Topic::Arrivals(pool.clone()));
            }
            topics.extend([Topic::Claim(claim), Topic::Census(pool)]);
        }
        topics
    }

    fn edit<T>(&mut self, pool: &PoolId, edit: impl FnOnce(&mut Page) -> T) -> T {
        let page = self.pages.entry(pool.clone()).or_default();
        let answer = edit(page);
        if page.is_blank() {
            self.pages.remove(pool);
        }
        answer
    }
}
