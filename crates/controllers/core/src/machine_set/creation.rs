//! Making a set's Machines, many at a time.

use std::cmp::Reverse;

use keelwright_api::cluster::MachineSet;
use keelwright_api::labels;
use keelwright_contract::provider;
use keelwright_engine::machine_parts::{self, PartSource, UnfinishedMachine};
use keelwright_engine::{Plan, Wait};
use keelwright_object::{ApiObject, Object};
use serde_json::json;

use super::dependencies::{MachineDependencies, part_refs};
use super::propagate::PropagatedMetadata;
use crate::reasons;

const DEFAULT_NAMING: &str = "{{ .machineSet.name }}-{{ .random }}";
/// Bounds the set's persisted state and the length of one reconcile, however many replicas are asked for.
const MOST_UNFINISHED: usize = 50;

pub(super) fn part_source(set: &MachineSet) -> PartSource {
    PartSource {
        templates: part_refs(&set.spec.template.spec).cloned().collect(),
        owner_label: labels::SET_NAME,
    }
}

/// Keeps at most `room` unfinished Machines, discards the others, and returns those that are kept.
pub(super) fn discard_beyond<'a>(
    plan: &mut Plan<MachineSet>,
    unfinished: &'a [UnfinishedMachine],
    room: usize,
) -> Vec<&'a UnfinishedMachine> {
    let source = part_source(&plan.object);
    // The most advanced come first, so that a create that keeps failing leaves only one half made.
    let mut unfinished: Vec<_> = unfinished.iter().collect();
    unfinished.sort_by_key(|machine| Reverse(machine.parts.len()));
    let mut kept = Vec::new();
    for machine in unfinished {
        if kept.len() < room && source.can_finish(plan, machine) {
            kept.push(machine);
            continue;
        }
        for part in source.discard(plan, machine) {
            let message = format!("The unused {} {} is being deleted", part.resource.kind, part.name());
            plan.wait(reasons::PARTS_DELETING, message);
        }
    }
    machine_parts::forget_unused_templates(plan);
    kept
}

/// Finishes the Machines that were kept, and begins new ones until `room` is filled.
pub(super) fn create(
    plan: &mut Plan<MachineSet>,
    kept: &[&UnfinishedMachine],
    room: usize,
    dependencies: &MachineDependencies,
    propagated: &PropagatedMetadata<'_>,
) -> Result<(), Wait> {
    let set = plan.object.clone();
    let source = part_source(&set);
    if source.has_changed(plan) {
        return Ok(());
    }
    for machine in kept {
        finish(plan, &machine.name, &machine.parts, dependencies, propagated);
    }
    let naming = set.spec.machine_naming.template.as_deref().unwrap_or(DEFAULT_NAMING);
    for _ in kept.len()..room.min(MOST_UNFINISHED) {
        let values =
            json!({ "cluster": { "name": set.spec.cluster_name }, "machineSet": { "name": set.name() } });
        let name =
            source.begin(plan, naming, values).map_err(|error| Wait::new(reasons::INVALID_SPEC, error))?;
        finish(plan, &name, &[], dependencies, propagated);
    }
    Ok(())
}

/// Creates the parts that are not among `made`, and then the Machine.
fn finish(
    plan: &mut Plan<MachineSet>,
    name: &str,
    made: &[Object],
    dependencies: &MachineDependencies,
    propagated: &PropagatedMetadata<'_>,
) {
    for template in dependencies.templates.iter().flatten() {
        let mut part = provider::instantiate(template, name);
        if made.iter().all(|made| made.resource != part.resource) {
            propagated.apply_metadata(&mut part);
            plan.create(part);
        }
    }
    let set = &plan.object;
    let mut machine = machine_parts::new_machine(set, name, set.spec.template.spec.clone());
    let spec = &mut machine.spec;
    spec.cluster_name.clone_from(&set.spec.cluster_name);
    for reference in spec.bootstrap.config_ref.iter_mut().chain([&mut spec.infrastructure_ref]) {
        *reference = provider::instance_of(reference, name);
    }
    propagated.apply_to_machine(&mut machine);
    plan.create(machine);
}
