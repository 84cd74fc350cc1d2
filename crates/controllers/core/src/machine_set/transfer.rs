//! Moving Machines to a MachineDeployment's new set, which updates them in place.
//!
//! The MachineDeployment names the successor on an old set, which then moves the Machines that it would have deleted.
//! A moved Machine takes none of the new set's replicas until the MachineDeployment has added one and says so.

use std::collections::BTreeSet;

use jiff::Timestamp;
use keelwright_api::cluster::{Machine, MachineSet};
use keelwright_api::condition_types::HEALTH_CHECK_SUCCEEDED;
use keelwright_api::replicas;
use keelwright_contract::{in_place, owners};
use keelwright_engine::state::Field;
use keelwright_engine::{Error, Plan, View};
use keelwright_object::ApiObject;

use super::order::KeepPriority;
use super::propagate::PropagatedMetadata;
use crate::members;

/// On an old set: the name of its successor.
pub(crate) const MOVE_TO: &str = "in-place-updates.internal.cluster.x-k8s.io/move-machines-to-machineset";
/// On a set: the moved Machines that its replicas include, separated by commas.
const ACKNOWLEDGED: &str = "in-place-updates.internal.cluster.x-k8s.io/acknowledged-move";
/// On a moved Machine, until its new set has seen it among the [`ACKNOWLEDGED`].
const PENDING: &str = "in-place-updates.internal.cluster.x-k8s.io/pending-acknowledge-move";

/// The Machines that this set has moved, and that no other set may have counted yet. After a restore it waits for them.
pub(super) const MOVED: Field<BTreeSet<String>> = Field::json("moved");

#[derive(Default)]
pub(crate) struct Transfers {
    pub(crate) successor: Option<MachineSet>,
    /// Those of [`MOVED`] that exist.
    pub(super) in_transit: Vec<Machine>,
}

impl Transfers {
    pub(super) async fn observe(set: &MachineSet, view: &View) -> Result<Self, Error> {
        let mut transfers = Self::default();
        if let Some(name) = set.annotation(MOVE_TO) {
            transfers.successor = view.get(set.namespace(), name).await?;
        }
        for name in MOVED.of(set).unwrap_or_default() {
            transfers.in_transit.extend(view.get(set.namespace(), &name).await?);
        }
        Ok(transfers)
    }

    pub(crate) fn to(successor: Option<MachineSet>) -> Self {
        Self { successor, in_transit: Vec::new() }
    }

    /// The Machines that count for a restore beside the set's own. Forgets those that the new set has counted.
    pub(super) fn track(&self, plan: &mut Plan<MachineSet>) -> impl Iterator<Item = &Machine> + use<'_> {
        let pending = self.in_transit.iter().filter(|machine| is_pending(machine));
        store(plan, pending.map(|machine| machine.name().to_owned()).collect());
        self.in_transit.iter()
    }

    /// Moves a Machine that the set has no place for, and says whether it did.
    pub(super) fn try_move(&self, plan: &mut Plan<MachineSet>, machine: &Machine, now: Timestamp) -> bool {
        let set = &plan.object;
        let successor = self.successor.as_ref().filter(|next| !next.is_deleting() && !set.is_deleting());
        let Some((successor, version)) =
            successor.and_then(|next| Some((next, next.spec.template.spec.version.as_deref()?)))
        else {
            return false;
        };
        let is_unwanted = KeepPriority::of(machine, set) == KeepPriority::Marked
            || replicas::is_false(machine, HEALTH_CHECK_SUCCEEDED);
        if is_unwanted || !in_place::can_reach(machine, version) {
            return false;
        }
        let mut moved = plan.state(&MOVED).unwrap_or_default();
        moved.insert(machine.name().to_owned());
        store(plan, moved);
        plan.update(machine, |machine| {
            owners::set_controller(machine, successor);
            PropagatedMetadata::of(successor, now).apply_to_machine(machine);
            machine.set_annotation(PENDING, "");
            in_place::begin(machine, version);
        });
        true
    }
}

fn store(plan: &mut Plan<MachineSet>, moved: BTreeSet<String>) {
    if moved.is_empty() { plan.clear_state(&MOVED) } else { plan.set_state(&MOVED, &moved) }
}

/// Whether other sets have counted all the Machines that this one has moved.
pub(crate) fn is_finished(set: &MachineSet) -> bool {
    MOVED.of(set).is_none()
}

fn is_pending(machine: &Machine) -> bool {
    machine.annotation(PENDING).is_some()
}

/// The MachineDeployment's part: names the set's successor, and says that its replicas include all of `machines`.
pub(crate) fn direct(set: &mut MachineSet, successor: Option<&MachineSet>, machines: &[Machine]) {
    let pending: Vec<_> =
        machines.iter().filter(|machine| is_pending(machine)).map(ApiObject::name).collect();
    for (name, value) in
        [(MOVE_TO, successor.map_or("", ApiObject::name)), (ACKNOWLEDGED, &pending.join(","))]
    {
        if value.is_empty() { set.remove_annotation(name) } else { set.set_annotation(name, value) }
    }
}

fn acknowledged(set: &MachineSet) -> impl Iterator<Item = &str> {
    set.annotation(ACKNOWLEDGED).unwrap_or_default().split_terminator(',')
}

/// Whether the Machine has moved to this set, whose replicas do not include it yet.
pub(crate) fn is_unacknowledged(set: &MachineSet, machine: &Machine) -> bool {
    is_pending(machine) && !set.is_deleting() && !acknowledged(set).any(|name| name == machine.name())
}

/// Tells the MachineDeployment which Machines the set has counted.
pub(super) fn confirm(plan: &mut Plan<MachineSet>, machines: &[Machine]) {
    let written = members::written::<Machine>(plan);
    for machine in machines.iter().filter(|machine| is_pending(machine) && !written.contains(machine.name()))
    {
        if !is_unacknowledged(&plan.object, machine) {
            plan.update(machine, |machine| machine.remove_annotation(PENDING));
        }
    }
}

/// How many of the set's replicas are kept for Machines that have yet to come back from a restore.
pub(super) fn awaited(set: &MachineSet, machines: &[Machine]) -> usize {
    acknowledged(set).filter(|name| machines.iter().all(|machine| machine.name() != *name)).count()
}
