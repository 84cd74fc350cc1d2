//! Which Machines go first when a set shrinks. MachineDeployments rely on it to know what a step will cost.

use keelwright_api::cluster::{DeletionOrder, Machine, MachineSet};
use keelwright_api::condition_types::{AVAILABLE, HEALTH_CHECK_SUCCEEDED, NODE_HEALTHY};
use keelwright_api::{annotations, replicas};
use keelwright_contract::age::created;
use keelwright_contract::in_place;
use keelwright_object::ApiObject;

use crate::members::{has_joined, has_reported, is_marked};

/// A set that shrinks deletes the Machines of the lowest priority first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum KeepPriority {
    Marked,
    Unhealthy,
    Unavailable,
    Available,
}

impl KeepPriority {
    pub(crate) fn of(machine: &Machine, set: &MachineSet) -> Self {
        if is_marked(machine, &set.spec.template, annotations::DELETE_MACHINE) {
            Self::Marked
        } else if is_available(machine) {
            Self::Available
        } else if is_healthy(machine) {
            Self::Unavailable
        } else {
            Self::Unhealthy
        }
    }
}

pub(crate) fn is_available(machine: &Machine) -> bool {
    has_reported(machine)
        && replicas::is_true(machine, AVAILABLE)
        && !has_failed_check(machine)
        && !in_place::is_updating(machine)
}

fn is_healthy(machine: &Machine) -> bool {
    has_joined(machine) && !replicas::is_false(machine, NODE_HEALTHY) && !has_failed_check(machine)
}

fn has_failed_check(machine: &Machine) -> bool {
    replicas::is_false(machine, HEALTH_CHECK_SUCCEEDED)
}

/// The Machines that are not being deleted yet, the first to go first.
pub(crate) fn deletion_order<'a>(set: &MachineSet, machines: &'a [Machine]) -> Vec<&'a Machine> {
    let mut living: Vec<_> = machines.iter().filter(|machine| !machine.is_deleting()).collect();
    living.sort_by_cached_key(|&machine| {
        let by_age = match set.spec.deletion.order.unwrap_or_default() {
            DeletionOrder::Oldest => created(machine).as_second(),
            DeletionOrder::Newest => -created(machine).as_second(),
            // Names end in random characters, so their order is random and yet the same after a crash.
            DeletionOrder::Random => 0,
        };
        (KeepPriority::of(machine, set), by_age, machine.name())
    });
    living
}
