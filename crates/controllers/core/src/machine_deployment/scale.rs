//! How many Machines each set is to have next.
//!
//! The sums rest on the Machines themselves, not on the sets' counters, which lag.

use std::collections::VecDeque;

use keelwright_api::cluster::Machine;
use keelwright_object::ApiObject;

use super::Member;
use super::limits::Limits;
use crate::machine_set::drafts;
use crate::machine_set::order::{Worth, deletion_order, is_available};

/// One set's places: what it would have if it reached its `spec.replicas` now.
#[derive(Default)]
pub(super) struct Pool {
    /// The worth and availability of the Machines that stay, the first to go first.
    staying: VecDeque<(Worth, bool)>,
    available: usize,
    /// Places with no Machine, or with one that is being deleted.
    vacant: usize,
    deleting: usize,
    /// Machines that the set is about to delete.
    doomed: usize,
    /// The most Machines that can exist before the set sees another change.
    footprint: usize,
    /// Growing the set now would reprieve a Machine that was marked for deletion.
    is_shedding_marked: bool,
}

impl Pool {
    pub(super) fn of(member: &Member) -> Self {
        let Member { set, machines } = member;
        let slot = |machine: &Machine| (Worth::of(machine, set), is_available(machine));
        let mut doomed: VecDeque<_> = deletion_order(set, machines).into_iter().map(slot).collect();
        let staying = doomed.split_off(doomed.len().saturating_sub(member.size()));
        Self {
            available: staying.iter().filter(|(_, is_available)| *is_available).count(),
            vacant: member.size() - staying.len(),
            deleting: machines.iter().filter(|machine| machine.is_deleting()).count(),
            doomed: doomed.len(),
            footprint: member.size().max(machines.len() + drafts::names(set, machines).len()),
            is_shedding_marked: doomed.iter().any(|(worth, _)| *worth == Worth::Marked),
            staying,
        }
    }

    pub(super) fn size(&self) -> usize {
        self.staying.len() + self.vacant
    }

    /// What shrinking would cost, least first. A vacancy costs less than any Machine that is not marked.
    fn cost(&self) -> Option<(Worth, bool)> {
        match self.staying.front() {
            Some((Worth::Marked, _)) => Some((Worth::Marked, false)),
            _ if self.vacant > 0 => Some((Worth::Unhealthy, false)),
            next => next.map(|(worth, _)| (*worth, true)),
        }
    }

    fn has_marked(&self) -> bool {
        self.staying.front().is_some_and(|(worth, _)| *worth == Worth::Marked)
    }

    /// Gives up one Machine, or up to `limit` vacancies.
    fn shrink(&mut self, limit: usize) {
        if self.has_marked() {
            // A set deletes a Machine only when it has no vacancy left. It gets those back afterwards.
            (self.vacant, self.is_shedding_marked) = (0, true);
        }
        if self.vacant > 0 {
            self.vacant = self.vacant.saturating_sub(limit);
        } else if let Some((_, was_available)) = self.staying.pop_front() {
            self.available -= usize::from(was_available);
        }
    }

    fn grow(&mut self, places: usize) {
        if !self.is_shedding_marked {
            self.vacant += places;
        }
    }
}

/// All the sets of a MachineDeployment.
pub(super) struct Pools {
    /// Oldest first.
    pub(super) old: Vec<Pool>,
    pub(super) current: Pool,
    pub(super) limits: Limits,
}

impl Pools {
    /// One step of a rollout, or plain scaling if there is nothing old. `may_choose` allows for comparing
    /// the Machines of different sets.
    pub(super) fn roll(&mut self, may_choose: bool) {
        if self.limits.is_on_delete {
            // A place passes to the current set once the Machine that held it is gone.
            self.old.iter_mut().for_each(|pool| pool.vacant = pool.vacant.min(pool.deleting));
        }
        while let excess @ 1.. = self.current.size().saturating_sub(self.limits.replicas) {
            self.current.shrink(excess);
        }
        if may_choose {
            if !self.limits.is_on_delete {
                self.retire();
            }
            self.trim_to(self.limits.most);
        }
        let missing = self.limits.replicas.saturating_sub(self.current.size());
        self.current.grow(missing.min(self.room()));
    }

    /// Follows `spec.replicas` downwards only.
    pub(super) fn trim(&mut self, may_choose: bool) {
        let is_mid_rollout = self.all().filter(|pool| pool.size() > 0).count() > 1;
        if may_choose || !is_mid_rollout {
            self.trim_to(if is_mid_rollout { self.limits.most } else { self.limits.replicas });
        }
    }

    /// Follows `spec.replicas` and replaces nothing.
    pub(super) fn hold(&mut self, may_choose: bool) {
        self.trim(may_choose);
        let total = self.size();
        let missing = self.limits.replicas.saturating_sub(total);
        let (mut rest, shared) = (missing.min(self.room()), missing.min(self.free()));
        if !self.limits.is_on_delete {
            // In proportion, because a rollout that was stopped has not shown which template is the good one.
            for pool in &mut self.old {
                let part = shared.saturating_mul(pool.size()).checked_div(total).unwrap_or(0);
                pool.grow(part);
                rest -= part;
            }
        }
        self.current.grow(rest);
    }

    /// Shrinks the old sets as far as availability allows.
    ///
    /// An old place counts as if its Machine were available, and the least valuable goes first. So only
    /// an available new Machine earns a deletion, and a status that is missing or too gloomy never does.
    fn retire(&mut self) {
        if self.old.iter().all(|pool| pool.footprint == 0) {
            return;
        }
        loop {
            let covered = self.old.iter().map(Pool::size).sum::<usize>() + self.current.available;
            let spare = covered.saturating_sub(self.limits.fewest_available);
            let current = Some(&mut self.current).filter(|pool| pool.has_marked());
            match cheapest(self.old.iter_mut().chain(current)) {
                Some(pool) if spare > 0 => pool.shrink(spare),
                _ => return,
            }
        }
    }

    fn trim_to(&mut self, most: usize) {
        while let excess @ 1.. = self.size().saturating_sub(most)
            && let Some(pool) = cheapest(self.old.iter_mut().chain([&mut self.current]))
        {
            pool.shrink(excess);
        }
    }

    /// How many places the current set may gain. Keeping a Machine that it was about to delete takes no room.
    fn room(&self) -> usize {
        let reprieved = self.current.doomed.min(self.limits.most.saturating_sub(self.size()));
        self.free().max(reprieved)
    }

    fn free(&self) -> usize {
        self.limits.most.saturating_sub(self.all().map(|pool| pool.footprint).sum())
    }

    pub(super) fn size(&self) -> usize {
        self.all().map(Pool::size).sum()
    }

    fn all(&self) -> impl Iterator<Item = &Pool> {
        self.old.iter().chain([&self.current])
    }
}

/// Among equals, the first.
fn cheapest<'a>(pools: impl Iterator<Item = &'a mut Pool>) -> Option<&'a mut Pool> {
    pools.filter(|pool| pool.size() > 0).min_by_key(|pool| pool.cost())
}
