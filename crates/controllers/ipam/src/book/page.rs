//! All that is known about one pool.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use keelwright_engine::manager::MANAGED_ELSEWHERE;
use keelwright_engine::restore;
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_object::{ApiObject, Key, Object};
use serde_json::json;

use super::Sign;
use crate::allocator::{Block, Holdings, Layout};
use crate::arrivals::accounted_until;
use crate::names::{ClaimId, PoolKind};
use crate::roll::Roll;

/// What claims depend on in a pool. It stays the same while the pool's roll and status change.
#[derive(Debug, PartialEq)]
pub(crate) struct Terms {
    /// Enough of the pool to refer to it and to tell whether it is paused.
    pub(crate) head: Object,
    pub(crate) layout: Result<Layout, String>,
    /// Its controller has found that no holder is still to arrive, and that no other management cluster has it.
    pub(crate) is_open: bool,
    /// A holder that arrives later is one that the pool did not know of.
    pub(crate) accounted_until: Timestamp,
}

impl Terms {
    pub(super) fn of(kind: PoolKind, pool: &Object) -> Self {
        let spec = &pool.body["spec"];
        let body = json!({ "spec": { "clusterName": spec["clusterName"] } });
        let mut head = Object { resource: pool.resource(), metadata: pool.metadata.clone(), body };
        head.metadata.resource_version = None;
        head.remove_annotation(STATE_ANNOTATION);
        let mut conditions = pool.body["status"]["conditions"].as_array().into_iter().flatten();
        let is_managed_elsewhere = conditions.any(|condition| condition["reason"] == MANAGED_ELSEWHERE);
        Self {
            head,
            layout: kind.layout(spec),
            is_open: Roll::of(pool).is_some() && !restore::is_pending(pool) && !is_managed_elsewhere,
            accounted_until: accounted_until(pool),
        }
    }
}

/// How far a claim that is not being deleted has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Waiting,
    /// It came from another controller without its IPAddress, so any address may be its.
    Unplaced,
    Reserved,
    Holding,
}

#[derive(Debug, Default)]
pub(crate) struct Census {
    pub(crate) stages: BTreeMap<ClaimId, Stage>,
    /// Also those whose claim is being deleted, or has not arrived.
    pub(crate) holders: BTreeSet<(Block, ClaimId)>,
    /// The Clusters of the claims.
    pub(crate) clusters: BTreeSet<Key>,
    /// Of each claim at [`Stage::Reserved`], since when it is, and its Cluster.
    pub(crate) reserved: BTreeMap<ClaimId, (Timestamp, Option<Key>)>,
}

#[derive(Default)]
pub(crate) struct Page {
    pub(crate) terms: Option<Arc<Terms>>,
    pub(crate) roll: Roll,
    pub(crate) holdings: Holdings<ClaimId>,
    pub(crate) unplaced: BTreeSet<ClaimId>,
    /// The holders that were served elsewhere, and when each came here.
    pub(crate) arrivals: BTreeMap<ClaimId, Timestamp>,
    /// What Nodes have and no claim holds.
    pub(crate) on_nodes: BTreeSet<Block>,
    signs: BTreeMap<ClaimId, Vec<Sign>>,
}

impl Page {
    pub(super) fn is_blank(&self) -> bool {
        self.terms.is_none() && self.signs.is_empty()
    }

    pub(super) fn add(&mut self, claim: &ClaimId, sign: &Sign) {
        sign.taken().into_iter().for_each(|block| self.holdings.add(block, claim.clone()));
        self.signs.entry(claim.clone()).or_default().push(sign.clone());
    }

    pub(super) fn remove(&mut self, claim: &ClaimId, sign: &Sign) {
        sign.taken().into_iter().for_each(|block| self.holdings.remove(block, claim));
        let Some(signs) = self.signs.get_mut(claim) else { return };
        if let Some(position) = signs.iter().position(|other| other == sign) {
            signs.remove(position);
        }
        if signs.is_empty() {
            self.signs.remove(claim);
        }
    }

    /// Returns whether the claim has joined or left the unplaced ones.
    pub(super) fn review_placement(&mut self, claim: &ClaimId) -> bool {
        if self.stage(claim) == Some(Stage::Unplaced) {
            self.unplaced.insert(claim.clone())
        } else {
            self.unplaced.remove(claim)
        }
    }

    /// Returns whether the claim's entry among the arrivals has changed. An IPAddress without its claim counts.
    pub(super) fn review_arrival(&mut self, claim: &ClaimId) -> bool {
        let signs = self.signs(claim);
        let has_claim = signs.iter().any(|sign| matches!(sign, Sign::Claim { .. }));
        let arrival = signs.iter().find_map(|sign| match sign {
            Sign::Claim { arrived_at, .. } => *arrived_at,
            Sign::Address { created_at, .. } if !has_claim => *created_at,
            _ => None,
        });
        let before = match arrival {
            Some(time) => self.arrivals.insert(claim.clone(), time),
            None => self.arrivals.remove(claim),
        };
        before != arrival
    }

    pub(crate) fn signs(&self, claim: &ClaimId) -> &[Sign] {
        self.signs.get(claim).map_or(&[], Vec::as_slice)
    }

    /// The reservations, by UID, that the claim with this UID uses or still may. One that has dropped out never
    /// comes back: a UID is not used again, and a claim takes back neither its address nor a renunciation.
    pub(crate) fn reserved(&self, claim: &ClaimId, claim_uid: &str) -> Vec<(&String, Block)> {
        let signs = self.signs(claim);
        let is_wanted = |reservation: &String, block: Block| {
            signs.iter().any(|sign| {
                matches!(sign, Sign::Claim { uid, noted, renounced, .. }
                    if uid == claim_uid && noted.is_none_or(|noted| noted == block) && !renounced.contains(reservation))
            })
        };
        let reservations = signs.iter().filter_map(|sign| match sign {
            Sign::Reservation { uid, claim_uid: holder, block, .. } if holder == claim_uid => {
                Some((uid, *block))
            }
            _ => None,
        });
        reservations.filter(|(uid, block)| is_wanted(uid, *block)).collect()
    }

    /// A claim with a sign that `counts`, on any part of `block`.
    pub(crate) fn find(&self, block: Block, counts: impl Fn(&ClaimId, &Sign) -> bool) -> Option<&ClaimId> {
        let has_sign = |(block, claim): &(Block, &ClaimId)| {
            self.signs(claim).iter().any(|sign| sign.taken() == Some(*block) && counts(claim, sign))
        };
        self.holdings.overlapping(block).find(has_sign).map(|(_, claim)| claim)
    }

    fn stage(&self, claim: &ClaimId) -> Option<Stage> {
        let signs = self.signs(claim);
        signs.iter().find_map(|sign| match sign {
            Sign::Claim { is_deleting: false, uid, is_foreign, .. } => {
                Some(if signs.iter().any(|sign| sign.held().is_some()) {
                    Stage::Holding
                } else if *is_foreign {
                    Stage::Unplaced
                } else if !self.reserved(claim, uid).is_empty() {
                    Stage::Reserved
                } else {
                    Stage::Waiting
                })
            }
            _ => None,
        })
    }

    /// Visits every claim, so it is for the pool's own paced pass and not for those of claims.
    pub(crate) fn census(&self) -> Census {
        let mut census = Census::default();
        for (claim, signs) in &self.signs {
            let stage = self.stage(claim);
            let cluster =
                signs.iter().find_map(Sign::cluster).map(|name| Key::new(&claim.key.namespace, name));
            if stage == Some(Stage::Reserved) {
                let times = signs.iter().filter_map(|sign| match sign {
                    Sign::Reservation { created_at, .. } => *created_at,
                    _ => None,
                });
                census.reserved.extend(times.min().map(|since| (claim.clone(), (since, cluster.clone()))));
            }
            census.clusters.extend(cluster);
            census.stages.extend(stage.map(|stage| (claim.clone(), stage)));
            census.holders.extend(signs.iter().filter_map(|sign| Some((sign.held()?, claim.clone()))));
        }
        census
    }
}
