//! What reaches existing Machines without replacing them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use keelwright_api::cluster::{Machine, MachineSet, MachineSpec};
use keelwright_api::{labels, naming};
use keelwright_contract::age;
use keelwright_engine::{Plan, inherit};
use keelwright_object::{ApiObject, Object};

use crate::members;

/// The labels, annotations and in-place fields that a set propagates to its Machines and their parts.
pub(super) struct PropagatedMetadata<'a> {
    set: &'a MachineSet,
    labels: BTreeMap<String, String>,
    now: Timestamp,
}

impl<'a> PropagatedMetadata<'a> {
    pub(super) fn of(set: &'a MachineSet, now: Timestamp) -> Self {
        let mut labels = set.spec.template.metadata.labels.clone();
        labels.insert(labels::CLUSTER_NAME.into(), set.spec.cluster_name.clone());
        labels.insert(labels::SET_NAME.into(), naming::label_value(set.name()));
        labels.extend(
            set.label(labels::DEPLOYMENT_NAME).map(|name| (labels::DEPLOYMENT_NAME.into(), name.into())),
        );
        Self { set, labels, now }
    }

    pub(super) fn apply_metadata(&self, child: &mut impl ApiObject) {
        inherit(child, &self.labels, &self.set.spec.template.metadata.annotations);
    }

    pub(super) fn apply_to_machine(&self, machine: &mut Machine) {
        self.apply_metadata(machine);
        age::note_creation(machine, self.now);
        copy_in_place_fields(&self.set.spec.template.spec, &mut machine.spec);
        machine.spec.deletion = machine.spec.deletion.with_defaults();
    }

    /// Machines that are being deleted are included: a shorter timeout is how a user ends a stuck drain.
    pub(super) fn propagate(&self, plan: &mut Plan<MachineSet>, machines: &[Machine], parts: &[Object]) {
        let written = members::written::<Machine>(plan);
        for machine in machines.iter().filter(|machine| !written.contains(machine.name())) {
            plan.update(machine, |machine| self.apply_to_machine(machine));
        }
        for part in parts.iter().filter(|part| !part.is_deleting()) {
            plan.update(part, |part| self.apply_metadata(part));
        }
    }
}

pub(crate) fn copy_in_place_fields(from: &MachineSpec, to: &mut MachineSpec) {
    to.min_ready_seconds = from.min_ready_seconds;
    to.readiness_gates.clone_from(&from.readiness_gates);
    to.deletion.clone_from(&from.deletion);
    to.taints.clone_from(&from.taints);
}
