//! The usage and overlaps of pools, from their objects alone, so that it also works for other controllers' pools.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_object::Object;

use crate::allocator::{Block, Layout};
use crate::ids::PoolId;
use crate::index::IndexEntry;

pub struct Inspection<'a> {
    pub pool: &'a Object,
    pub used: u128,
    pub total: u128,
    /// The later pools that can give out one of its addresses, each with such an address.
    pub overlaps: Vec<(&'a Object, Block)>,
}

/// Each pool among `objects` whose spec is valid. Its claims and addresses must be among them too.
pub fn inspect(objects: &[Object]) -> Vec<Inspection<'_>> {
    let mut held = BTreeMap::<PoolId, BTreeSet<Block>>::new();
    for entry in objects.iter().filter_map(IndexEntry::of) {
        held.entry(entry.pool).or_default().extend(entry.record.allocated());
    }
    let read = |pool| {
        let id = PoolId::of(pool)?;
        Some((pool, id.kind.layout(&pool.body["spec"]).ok()?, held.remove(&id).unwrap_or_default()))
    };
    let pools: Vec<(&Object, Layout, _)> = objects.iter().filter_map(read).collect();
    let inspections = pools.iter().enumerate().map(|(index, (pool, layout, held))| {
        let later = pools.iter().skip(index + 1);
        Inspection {
            pool,
            used: held.iter().filter(|block| layout.covers(**block)).count() as u128,
            total: layout.total(),
            overlaps: later
                .filter_map(|(other, theirs, _)| Some((*other, layout.shared_with(theirs)?)))
                .collect(),
        }
    });
    inspections.collect()
}
