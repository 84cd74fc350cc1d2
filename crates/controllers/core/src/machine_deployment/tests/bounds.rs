//! The surge and availability bounds, under any order of reconciles, failures, crashes and edits.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` give a longer or a different search.

use keelwright_api::cluster::Machine;
use keelwright_api::condition_types::UP_TO_DATE;
use keelwright_api::{annotations, replicas};
use keelwright_engine::machine_parts;
use keelwright_object::ApiObject;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::{on_delete, rolling};
use crate::machine_deployment::world::World;
use crate::samples::mark_deleted;

#[derive(Clone, Copy, Debug)]
enum Amount {
    Count(usize),
    Percent(usize),
}

/// Surge and unavailable, or `None` for `OnDelete`.
type Rolling = Option<(Amount, Amount)>;

#[derive(Clone, Debug)]
enum Event {
    /// With the number of steps before a crash.
    DeploymentPass(usize),
    SetPass(Index, usize),
    Joins(Index),
    DeletionFinishes(Index),
    Fails(Index),
    FailsHealthCheck(Index),
    IsDeleted(Index),
    IsMarked(Index),
    Template(u8),
    Restart,
    Scale(usize),
    Strategy(Rolling),
    Pause(bool),
}

fn strategies() -> impl Strategy<Value = Rolling> {
    let amount = || {
        prop_oneof![
            (0..4_usize).prop_map(Amount::Count),
            select(&[0, 10, 34, 50, 100]).prop_map(Amount::Percent)
        ]
    };
    prop::option::weighted(0.8, (amount(), amount()))
}

fn events() -> impl Strategy<Value = Event> {
    let crash = || prop_oneof![4 => Just(usize::MAX), 1 => 0..4_usize];
    prop_oneof![
        30 => crash().prop_map(Event::DeploymentPass),
        50 => (any::<Index>(), crash()).prop_map(|(set, crash)| Event::SetPass(set, crash)),
        20 => any::<Index>().prop_map(Event::Joins),
        20 => any::<Index>().prop_map(Event::DeletionFinishes),
        3 => any::<Index>().prop_map(Event::Fails),
        2 => any::<Index>().prop_map(Event::FailsHealthCheck),
        2 => any::<Index>().prop_map(Event::IsDeleted),
        1 => any::<Index>().prop_map(Event::IsMarked),
        3 => (0..3_u8).prop_map(Event::Template),
        1 => Just(Event::Restart),
        3 => (0..9_usize).prop_map(Event::Scale),
        1 => strategies().prop_map(Event::Strategy),
        2 => prop::bool::weighted(0.3).prop_map(Event::Pause),
    ]
}

struct Run {
    world: World,
    replicas: usize,
    rolling: Rolling,
}

fn is_available(machine: &Machine) -> bool {
    !machine.is_deleting() && replicas::is_true(machine, "Available")
}

impl Run {
    /// The most Machines and the fewest available ones that the user allows.
    fn bounds(&self) -> (usize, usize) {
        let resolve = |amount, bias| match amount {
            Amount::Count(count) => count,
            Amount::Percent(percent) => (self.replicas * percent + bias) / 100,
        };
        let (surge, unavailable) =
            match self.rolling.map(|(surge, unavailable)| (resolve(surge, 99), resolve(unavailable, 0))) {
                None => (0, 0),
                Some((0, 0)) => (0, 1),
                Some(amounts) => amounts,
            };
        (self.replicas + surge, self.replicas.saturating_sub(unavailable))
    }

    /// The most Machines and the fewest available ones that the sets can come to with no further order.
    /// These enclose the actual numbers, so a bound on them is a bound on what exists.
    fn reach(&self) -> (usize, usize) {
        self.world.sets.values().fold((0, 0), |(most, fewest), set| {
            let wanted = usize::try_from(set.spec.replicas.unwrap()).unwrap();
            let machines = self.world.machines_of(set);
            let existing = machines.len() + machine_parts::unfinished_names(set, &machines).len();
            let available = machines.iter().filter(|machine| is_available(machine)).count();
            (most + wanted.max(existing), fewest + wanted.min(available))
        })
    }

    /// An edit or a failure may put the Machines out of bounds. A reconcile may neither do that nor make it worse.
    fn reconcile(&mut self, crash_after: usize, reconcile: impl FnOnce(&mut World) -> bool) {
        let ((most, fewest), before) = (self.bounds(), self.reach());
        let marked = self.world.names(|machine| {
            is_available(machine) && machine.annotation(annotations::DELETE_MACHINE).is_some()
        });
        self.world.crash_after = crash_after;
        reconcile(&mut self.world);
        self.world.crash_after = usize::MAX;
        let after = self.reach();
        assert!(after.0 <= most.max(before.0), "surge: from {} to {}, at most {most}", before.0, after.0);
        // The user has given up the Machines that are marked.
        assert!(
            after.1 + marked.len() >= fewest.min(before.1),
            "available: from {} to {}, at least {fewest}",
            before.1,
            after.1
        );
    }

    fn with_machine(
        &mut self,
        index: Index,
        among: fn(&Machine) -> bool,
        change: impl FnOnce(&mut World, &str),
    ) {
        let names = self.world.names(among);
        if !names.is_empty() {
            change(&mut self.world, index.get::<String>(&names));
        }
    }

    fn happen(&mut self, event: Event) {
        let living = |machine: &Machine| !machine.is_deleting();
        self.world.pass_time(7);
        match event {
            Event::DeploymentPass(crash) => self.reconcile(crash, World::reconcile_deployment),
            Event::SetPass(index, crash) => {
                let name = self.world.sets.keys().nth(index.index(self.world.sets.len())).unwrap().clone();
                self.reconcile(crash, |world| world.reconcile_set(&name));
            }
            Event::Joins(index) => self.with_machine(
                index,
                |machine| !is_available(machine),
                |world, name| world.set_health(name, true),
            ),
            Event::DeletionFinishes(index) => {
                self.with_machine(index, ApiObject::is_deleting, World::finish_deletion)
            }
            Event::Fails(index) => {
                self.with_machine(index, living, |world, name| world.set_health(name, false))
            }
            Event::FailsHealthCheck(index) => self.with_machine(index, living, World::mark_unhealthy),
            Event::IsDeleted(index) => {
                self.with_machine(index, living, |world, name| mark_deleted(world.machine(name)))
            }
            Event::IsMarked(index) => self.with_machine(index, living, |world, name| {
                world.machine(name).set_annotation(annotations::DELETE_MACHINE, "");
            }),
            Event::Template(zone) => {
                self.world.edit_machine_spec(&json!({ "failureDomain": zone.to_string() }))
            }
            Event::Restart => self.world.edit(&json!({ "spec": { "rollout": { "after": self.world.now } } })),
            Event::Scale(replicas) => {
                self.replicas = replicas;
                self.world.scale(replicas);
            }
            Event::Strategy(strategy) => {
                let value = |amount| match amount {
                    Amount::Count(count) => Value::from(count),
                    Amount::Percent(percent) => format!("{percent}%").into(),
                };
                self.rolling = strategy;
                self.world.strategy(&strategy.map_or_else(on_delete, |(surge, unavailable)| {
                    rolling(value(surge), value(unavailable))
                }));
            }
            Event::Pause(paused) => self.world.edit(&json!({ "spec": { "paused": paused } })),
        }
    }

    /// Ends the faults and edits, and requires that all comes to rest as the spec asks.
    fn finish(mut self) {
        self.happen(Event::Pause(false));
        for name in self.world.names(|_| true).iter() {
            self.world.set_health(name, true);
        }
        self.world.converge();
        if self.rolling.is_none() {
            let outdated = self.world.names(|machine| replicas::is_false(machine, UP_TO_DATE));
            for name in outdated.iter() {
                mark_deleted(self.world.machine(name));
            }
            self.world.converge();
        }

        let Self { world, replicas, .. } = self;
        let wanted = &world.deployment.as_ref().unwrap().spec.template.spec.failure_domain;
        let good = world.names(|machine| is_available(machine) && machine.spec.failure_domain == *wanted);
        assert_eq!(
            (good.len(), world.machines.len(), world.made_parts().len()),
            (replicas, replicas, 2 * replicas)
        );
        assert_eq!((world.sets.len(), world.status().up_to_date_replicas), (1, replicas.try_into().ok()));
        let deployment = world.plan_deployment().unwrap();
        let set = world.plan_set(world.sets.keys().next().unwrap()).unwrap();
        assert!(
            deployment.steps().is_empty() && deployment.waits().is_empty() && deployment.recheck().is_none()
        );
        assert!(set.steps().is_empty() && set.waits().is_empty());
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn rollouts_keep_their_bounds_and_converge(
        replicas in 0..9_usize,
        strategy in strategies(),
        events in prop::collection::vec(events(), 0..120),
    ) {
        let mut run = Run { world: World::with_deployment(replicas).running(), replicas, rolling: None };
        for event in [Event::Strategy(strategy), Event::Template(0)].into_iter().chain(events) {
            run.happen(event);
        }
        run.finish();
    }
}
