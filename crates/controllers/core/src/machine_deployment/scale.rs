//! How many Machines each set is to have next.
//!
//! The sums rest on the Machines themselves, not on the sets' counters, which lag.

use std::collections::VecDeque;

use keelwright_api::cluster::Machine;
use keelwright_engine::machine_parts;
use keelwright_object::ApiObject;

use super::Member;
use super::limits::Limits;
use crate::machine_set::order::{KeepPriority, deletion_order, is_available};

/// One set as it will be once it has reached its `spec.replicas`. A place is one of those replicas.
#[derive(Default)]
pub(super) struct SetScale {
    /// The priority and availability of the Machines that stay, in the order of deletion.
    staying: VecDeque<(KeepPriority, bool)>,
    available: usize,
    /// Places with no Machine, or with one that is being deleted.
    vacant: usize,
    deleting: usize,
    /// Machines that the set is about to delete.
    surplus: usize,
    /// The most Machines that can exist before the set sees another change.
    peak: usize,
    /// Growing the set now would keep a Machine that was marked for deletion.
    is_deleting_marked: bool,
}

impl SetScale {
    pub(super) fn of(member: &Member) -> Self {
        let Member { set, machines } = member;
        let slot = |machine: &Machine| (KeepPriority::of(machine, set), is_available(machine));
        let mut surplus: VecDeque<_> = deletion_order(set, machines).into_iter().map(slot).collect();
        let staying = surplus.split_off(surplus.len().saturating_sub(member.size()));
        Self {
            available: staying.iter().filter(|(_, is_available)| *is_available).count(),
            vacant: member.size() - staying.len(),
            deleting: machines.iter().filter(|machine| machine.is_deleting()).count(),
            surplus: surplus.len(),
            peak: member.size().max(machines.len() + machine_parts::unfinished_names(set, machines).len()),
            is_deleting_marked: surplus.iter().any(|(priority, _)| *priority == KeepPriority::Marked),
            staying,
        }
    }

    pub(super) fn size(&self) -> usize {
        self.staying.len() + self.vacant
    }

    /// What shrinking would cost, least first. A vacancy costs less than any Machine that is not marked.
    fn cost(&self) -> Option<(KeepPriority, bool)> {
        match self.staying.front() {
            Some((KeepPriority::Marked, _)) => Some((KeepPriority::Marked, false)),
            _ if self.vacant > 0 => Some((KeepPriority::Unhealthy, false)),
            next => next.map(|(priority, _)| (*priority, true)),
        }
    }

    fn has_marked(&self) -> bool {
        self.staying.front().is_some_and(|(priority, _)| *priority == KeepPriority::Marked)
    }

    /// Gives up one Machine, or up to `limit` vacancies.
    fn shrink(&mut self, limit: usize) {
        if self.has_marked() {
            // A set deletes a Machine only when it has no vacancy left. It gets those back afterwards.
            self.vacant = 0;
            self.is_deleting_marked = true;
        }
        if self.vacant > 0 {
            self.vacant = self.vacant.saturating_sub(limit);
        } else if let Some((_, was_available)) = self.staying.pop_front() {
            self.available -= usize::from(was_available);
        }
    }

    fn grow(&mut self, places: usize) {
        if !self.is_deleting_marked {
            self.vacant += places;
        }
    }
}

/// All the sets of a MachineDeployment.
pub(super) struct Scales {
    /// Oldest first.
    pub(super) old: Vec<SetScale>,
    pub(super) current: SetScale,
    pub(super) limits: Limits,
}

impl Scales {
    /// One step of a rollout, or plain scaling if there is nothing old. `may_choose` allows for comparing
    /// the Machines of different sets.
    pub(super) fn roll(&mut self, may_choose: bool) {
        if self.limits.is_on_delete {
            // A place passes to the current set once the Machine that held it is gone.
            for scale in &mut self.old {
                scale.vacant = scale.vacant.min(scale.deleting);
            }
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
        let is_mid_rollout = self.all().filter(|scale| scale.size() > 0).count() > 1;
        if may_choose || !is_mid_rollout {
            self.trim_to(if is_mid_rollout { self.limits.most } else { self.limits.replicas });
        }
    }

    /// Follows `spec.replicas` and replaces nothing.
    pub(super) fn hold(&mut self, may_choose: bool) {
        self.trim(may_choose);
        let total = self.size();
        let missing = self.limits.replicas.saturating_sub(total);
        let mut rest = missing.min(self.room());
        let shared = missing.min(self.free());
        if !self.limits.is_on_delete {
            // In proportion, because a rollout that was stopped has not shown which template is the good one.
            for scale in &mut self.old {
                let part = shared.saturating_mul(scale.size()).checked_div(total).unwrap_or(0);
                scale.grow(part);
                rest -= part;
            }
        }
        self.current.grow(rest);
    }

    /// Shrinks the old sets as far as availability allows.
    ///
    /// Each place of an old set counts as available, and the one of the lowest priority goes first. So an old
    /// Machine is deleted only when a new one has become available, and never because a status is missing or
    /// out of date.
    fn retire(&mut self) {
        if self.old.iter().all(|scale| scale.peak == 0) {
            return;
        }
        loop {
            let covered = self.old.iter().map(SetScale::size).sum::<usize>() + self.current.available;
            let spare = covered.saturating_sub(self.limits.fewest_available);
            // A mark says which Machine goes in a scale-down. At other times it must not go for a vacancy, which
            // may never be filled.
            let is_scaling_down = self.size() > self.limits.most;
            if let Some(scale) = self.old.iter_mut().find(|scale| scale.vacant > 0)
                && spare > 0
                && !is_scaling_down
            {
                scale.vacant = scale.vacant.saturating_sub(spare);
                continue;
            }
            let current = Some(&mut self.current).filter(|scale| scale.has_marked());
            match cheapest(self.old.iter_mut().chain(current)) {
                Some(scale) if spare > 0 => scale.shrink(spare),
                _ => return,
            }
        }
    }

    fn trim_to(&mut self, most: usize) {
        while let excess @ 1.. = self.size().saturating_sub(most)
            && let Some(scale) = cheapest(self.old.iter_mut().chain([&mut self.current]))
        {
            scale.shrink(excess);
        }
    }

    /// How many places the current set may gain. Keeping a Machine that it was about to delete takes no room.
    fn room(&self) -> usize {
        let kept_surplus = self.current.surplus.min(self.limits.most.saturating_sub(self.size()));
        self.free().max(kept_surplus)
    }

    fn free(&self) -> usize {
        self.limits.most.saturating_sub(self.all().map(|scale| scale.peak).sum())
    }

    pub(super) fn size(&self) -> usize {
        self.all().map(SetScale::size).sum()
    }

    fn all(&self) -> impl Iterator<Item = &SetScale> {
        self.old.iter().chain([&self.current])
    }
}

/// Among equals, the first.
fn cheapest<'a>(scales: impl Iterator<Item = &'a mut SetScale>) -> Option<&'a mut SetScale> {
    scales.filter(|scale| scale.size() > 0).min_by_key(|scale| scale.cost())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_only_machine_outlasts_a_rollback_although_it_is_marked() {
        let marked = [(KeepPriority::Marked, true)].into();
        let mut scales = Scales {
            old: vec![SetScale { vacant: 1, peak: 1, ..SetScale::default() }],
            current: SetScale { staying: marked, available: 1, peak: 1, ..SetScale::default() },
            limits: Limits {
                replicas: 1,
                most: 2,
                surge: 1,
                fewest_available: 1,
                is_on_delete: false,
                remediations_in_flight: 1,
            },
        };
        scales.roll(true);
        assert_eq!((scales.old[0].size(), scales.current.available), (0, 1));
    }
}
