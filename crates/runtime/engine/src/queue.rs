//! The work queue of one controller. No object is reconciled twice at once, wake-ups are coalesced, and failures back
//! off.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use keelwright_client::jittered;
use keelwright_metrics::METRICS;
use keelwright_object::{Key, Resource};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::reconcile::{self, Memory, Outcome};
use crate::shared::Shared;
use crate::store::Store;
use crate::{Controller, View, Waker};

/// Not counting those that wait for a workload cluster, an answer or an action.
const MOST_CONCURRENT_RECONCILES: usize = 64;
const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// A change may fix a failure, so it shortens the back-off to this. Some delay stays, because the failing reconcile
/// may itself have caused the change.
const SLOWEST_WAKE: Duration = Duration::from_secs(1);
/// After a reconcile that read many objects, changes are debounced in proportion. Otherwise each of a thousand
/// Machines would make their owner read all of them again.
const DEBOUNCE_PER_OBJECT: Duration = Duration::from_millis(1);
const OBJECTS_WITHOUT_DEBOUNCE: usize = 50;
const LONGEST_DEBOUNCE: Duration = Duration::from_secs(10);
/// How often a busy controller drops what it no longer needs to remember.
const BETWEEN_SWEEPS: Duration = Duration::from_secs(20);

pub(crate) async fn run<C: Controller>(controller: Arc<C>, shared: Shared) {
    let resource = Resource::of::<C::Object>();
    let (sender, mut wakes) = tokio::sync::mpsc::unbounded_channel();
    let table = shared.store.table(&resource, &Store::usual_scope(&resource));
    table.listen(sender.clone());

    let mut queue = Queue { pace: C::MIN_INTERVAL, ..Queue::default() };
    let mut running = JoinSet::new();
    let permits = Arc::new(Semaphore::new(MOST_CONCURRENT_RECONCILES));
    let mut swept = Instant::now();
    loop {
        let next_due = queue.next_due();
        let permit_when_due = async {
            let due = next_due?;
            // Even a sleep that is over would wait for the timer's next tick.
            if due > Instant::now() {
                tokio::time::sleep_until(due).await;
            }
            permits.clone().acquire_owned().await.ok()
        };
        let permit = tokio::select! {
            biased;
            Some(Ok((key, memory, outcome))) = running.join_next() => {
                queue.finish(key, memory, outcome, Instant::now());
                continue;
            }
            Some(key) = wakes.recv() => {
                queue.wake(key, Instant::now());
                continue;
            }
            Some(permit) = permit_when_due => permit,
        };
        let start = Instant::now();
        if start >= swept + BETWEEN_SWEEPS {
            let now = shared.clock.now();
            for slot in queue.slots.values_mut() {
                slot.memory.sweep(now);
            }
            swept = start;
        }
        let Some((key, mut memory)) = queue.start_next(start) else { continue };
        let delay = start.saturating_duration_since(next_due.unwrap_or(start));
        let view = View::new(&shared, Waker::new(key.clone(), sender.clone()), permit);
        let (controller, shared) = (controller.clone(), shared.clone());
        running.spawn(async move {
            // A bug that one object triggers must not stop the reconciles of all others.
            let guarded = AssertUnwindSafe(reconcile::run(&*controller, &shared, &key, view, &mut memory));
            let outcome = guarded.catch_unwind().await.unwrap_or(Outcome::Failed);
            METRICS.reconciled(
                &Resource::of::<C::Object>().kind,
                outcome == Outcome::Failed,
                delay,
                start.elapsed(),
            );
            (key, memory, outcome)
        });
    }
}

#[derive(Default)]
struct Queue {
    slots: BTreeMap<Key, Slot>,
    due: BTreeSet<(Instant, Key)>,
    pace: Duration,
}

#[derive(Default)]
struct Slot {
    memory: Memory,
    due: Option<Instant>,
    not_before: Option<Instant>,
    /// Until then a change triggers no reconcile.
    debounce_ends: Option<Instant>,
    is_running: bool,
    woken_while_running: bool,
    failures: u32,
}

impl Slot {
    fn back_off(&self) -> Duration {
        let doublings = self.failures.checked_sub(1);
        doublings.map_or(Duration::ZERO, |doublings| {
            FIRST_RETRY.saturating_mul(1 << doublings.min(20)).min(SLOWEST_RETRY)
        })
    }
}

impl Queue {
    fn wake(&mut self, key: Key, now: Instant) {
        let slot = self.slots.entry(key.clone()).or_default();
        if slot.is_running {
            slot.woken_while_running = true;
        } else {
            let time = (now + slot.back_off().min(SLOWEST_WAKE)).max(slot.debounce_ends.unwrap_or(now));
            self.schedule(key, time);
        }
    }

    fn schedule(&mut self, key: Key, time: Instant) {
        let slot = self.slots.entry(key.clone()).or_default();
        let time = slot.not_before.map_or(time, |earliest| earliest.max(time));
        if slot.due.is_none_or(|due| time < due) {
            if let Some(later) = slot.due.replace(time) {
                self.due.remove(&(later, key.clone()));
            }
            self.due.insert((time, key));
        }
    }

    fn next_due(&self) -> Option<Instant> {
        self.due.first().map(|(time, _)| *time)
    }

    fn start_next(&mut self, now: Instant) -> Option<(Key, Memory)> {
        if self.next_due()? > now {
            return None;
        }
        let (_, key) = self.due.pop_first()?;
        let slot = self.slots.get_mut(&key)?;
        slot.due = None;
        slot.is_running = true;
        Some((key, std::mem::take(&mut slot.memory)))
    }

    fn finish(&mut self, key: Key, memory: Memory, outcome: Outcome, now: Instant) {
        let Some(finished) = self.slots.remove(&key) else { return };
        let failures = if outcome == Outcome::Failed { finished.failures.saturating_add(1) } else { 0 };
        let not_before = now.checked_add(self.pace);
        let debounce_ends = Some(now + debounce(memory.objects_read));
        let slot = Slot { memory, failures, not_before, debounce_ends, ..Slot::default() };
        let delay = match outcome {
            Outcome::Gone => None,
            Outcome::Done { again_in } => again_in,
            Outcome::Failed => Some(jittered(slot.back_off(), &(&key, failures))),
        };
        if outcome != Outcome::Gone {
            self.slots.insert(key.clone(), slot);
        }
        if let Some(time) = delay.and_then(|delay| now.checked_add(delay)) {
            self.schedule(key.clone(), time);
        }
        if finished.woken_while_running {
            self.wake(key, now);
        }
    }
}

fn debounce(objects_read: usize) -> Duration {
    let excess = u32::try_from(objects_read.saturating_sub(OBJECTS_WITHOUT_DEBOUNCE)).unwrap_or(u32::MAX);
    DEBOUNCE_PER_OBJECT.saturating_mul(excess).min(LONGEST_DEBOUNCE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key() -> Key {
        Key::new("ns", "a")
    }

    fn run_reconcile(queue: &mut Queue, outcome: Outcome) -> Instant {
        let now = queue.next_due().unwrap();
        let (key, memory) = queue.start_next(now).unwrap();
        queue.finish(key, memory, outcome, now);
        now
    }

    #[test]
    fn wakes_during_a_reconcile_give_one_more_reconcile_after_it() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        queue.wake(key(), now);
        let (_, memory) = queue.start_next(now).unwrap();
        (0..3).for_each(|_| queue.wake(key(), now));
        assert!(queue.start_next(now).is_none());

        queue.finish(key(), memory, Outcome::Done { again_in: None }, now);
        assert_eq!(run_reconcile(&mut queue, Outcome::Gone), now);
        assert!(queue.slots.is_empty() && queue.due.is_empty());
    }

    #[test]
    fn a_pace_delays_every_reconcile_but_the_first() {
        let (pace, now) = (Duration::from_secs(1), Instant::now());
        let mut queue = Queue { pace, ..Queue::default() };
        queue.wake(key(), now);
        assert_eq!(run_reconcile(&mut queue, Outcome::Done { again_in: Some(Duration::ZERO) }), now);
        queue.wake(key(), now);
        assert_eq!(queue.next_due(), Some(now + pace));
    }

    #[test]
    fn a_reconcile_that_read_much_holds_up_changes_and_not_its_own_next_step() {
        let cases =
            [(50, None, 0), (1_050, None, 1), (1_000_000, None, 10), (1_050, Some(Duration::ZERO), 0)];
        for (objects_read, again_in, seconds) in cases {
            let (mut queue, now) = (Queue::default(), Instant::now());
            queue.wake(key(), now);
            let (_, mut memory) = queue.start_next(now).unwrap();
            memory.objects_read = objects_read;
            queue.wake(key(), now);
            queue.finish(key(), memory, Outcome::Done { again_in }, now);
            assert_eq!(queue.next_due(), Some(now + Duration::from_secs(seconds)), "{objects_read} objects");
        }
    }

    #[test]
    fn failures_back_off_to_a_limit_and_a_change_cuts_that_short() {
        let mut queue = Queue::default();
        queue.wake(key(), Instant::now());
        let last = (0..100).map(|_| run_reconcile(&mut queue, Outcome::Failed)).max().unwrap();
        assert!((last + SLOWEST_RETRY / 2..=last + SLOWEST_RETRY).contains(&queue.next_due().unwrap()));
        queue.wake(key(), last);
        assert_eq!(queue.next_due(), Some(last + SLOWEST_WAKE));
    }

    #[test]
    fn objects_that_fail_together_are_retried_apart() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        (0..100).for_each(|index| queue.wake(Key::new("ns", index.to_string()), now));
        while let Some((key, memory)) = queue.start_next(now) {
            queue.finish(key, memory, Outcome::Failed, now);
        }
        let times: BTreeSet<Instant> = queue.due.iter().map(|(time, _)| *time).collect();
        assert!(times.len() > 80, "{} different times", times.len());
    }
}
