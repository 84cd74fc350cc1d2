//! Making Machines. A draft is a reserved name whose Machine does not exist yet, though its parts may.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::reasons;
use keelwright_api::cluster::{Machine, MachineSet};
use keelwright_api::meta::ContractRef;
use keelwright_api::{labels, naming};
use keelwright_contract::{owners, provider};
use keelwright_engine::{Error, Plan, View, Wait, state};
use keelwright_object::{ApiObject, Object};
use serde_json::json;

use super::blueprint::{self, Blueprint, part_refs};
use super::propagate::Heritage;

const DEFAULT_NAMING: &str = "{{ .machineSet.name }}-{{ .random }}";
/// Bounds the set's notes and the length of one pass, however many replicas are asked for.
const MOST_DRAFTS: usize = 50;
/// The note that lists the drafts' templates, so that their parts are still found after the spec has changed.
const DRAFTED_FROM: &str = "drafted-from";

#[derive(Clone, Debug)]
pub(crate) struct Draft {
    pub(crate) name: String,
    pub(crate) parts: Vec<Object>,
    /// Whether some other Machine has this name.
    pub(crate) is_taken: bool,
}

/// The set's reserved names that none of its Machines has.
pub(crate) fn names(set: &MachineSet, machines: &[Machine]) -> BTreeSet<String> {
    let mut names = state::unfinished(set);
    for machine in machines {
        names.remove(machine.name());
    }
    names
}

pub(super) async fn observe(
    view: &View,
    set: &MachineSet,
    machines: &[Machine],
) -> Result<Vec<Draft>, Error> {
    let templates = drafted_from(set);
    let mut drafts = Vec::new();
    for name in names(set, machines) {
        let mut parts = Vec::new();
        for template in &templates {
            parts.extend(
                blueprint::find(view, set.namespace(), &provider::instance_of(template, &name)).await?,
            );
        }
        let namesake = view.get::<Machine>(set.namespace(), &name).await?;
        let is_taken = namesake.is_some_and(|machine| !owners::is_controlled_by(&machine, set));
        drafts.push(Draft { name, parts, is_taken });
    }
    Ok(drafts)
}

fn templates_of(set: &MachineSet) -> Vec<ContractRef> {
    part_refs(&set.spec.template.spec).cloned().collect()
}

fn drafted_from(set: &MachineSet) -> Vec<ContractRef> {
    let noted = state::note(set, DRAFTED_FROM).and_then(|text| serde_json::from_str(&text).ok());
    noted.unwrap_or_else(|| templates_of(set))
}

/// Keeps at most `room` drafts, removes what there is of the others, and returns those that are kept.
pub(super) fn discard_beyond<'a>(
    plan: &mut Plan<MachineSet>,
    drafts: &'a [Draft],
    room: usize,
) -> Vec<&'a Draft> {
    let set = plan.object.clone();
    let room = if drafted_from(&set) == templates_of(&set) { room } else { 0 };
    // The most advanced come first, so that a create that keeps failing leaves only one half made.
    let mut drafts = Vec::from_iter(drafts);
    drafts.sort_by_key(|draft| Reverse(draft.parts.len()));
    let mut kept = Vec::new();
    for draft in drafts {
        let is_free = !draft.is_taken && !plan.may_be_taken(&draft.name);
        if kept.len() < room && is_free && !draft.parts.iter().any(ApiObject::is_deleting) {
            kept.push(draft);
            continue;
        }
        let ours: Vec<_> = draft.parts.iter().filter(|part| is_made_by(part, &set)).collect();
        if ours.is_empty() {
            plan.abandon(&draft.name);
        }
        for part in ours {
            plan.delete(part);
            plan.wait(
                reasons::PARTS_DELETING,
                format!("The unused {} {} is being deleted", part.resource.kind, part.name()),
            );
        }
    }
    if plan.unfinished().is_empty() {
        plan.remove_note(DRAFTED_FROM);
    }
    kept
}

/// A restore may have dropped the owner.
fn is_made_by(part: &Object, set: &MachineSet) -> bool {
    let has_our_label = part.label(labels::SET_NAME) == Some(&naming::label_value(set.name()));
    owners::is_controlled_by(part, set) || (owners::controller(part).is_none() && has_our_label)
}

/// Finishes the drafts that were kept, and starts new ones until `room` is filled.
pub(super) fn create(
    plan: &mut Plan<MachineSet>,
    kept: &[&Draft],
    room: usize,
    blueprint: &Blueprint,
    heritage: &Heritage<'_>,
) -> Result<(), Wait> {
    let set = plan.object.clone();
    let templates = serde_json::to_string(&templates_of(&set)).unwrap_or_default();
    if plan.note(DRAFTED_FROM).is_some_and(|noted| noted != templates) {
        // The note must lead to the parts from the earlier templates until those are gone.
        return Ok(());
    }
    for draft in kept {
        finish(plan, &draft.name, &draft.parts, blueprint, heritage);
    }
    for _ in kept.len()..room.min(MOST_DRAFTS) {
        let name = plan.reserve(|random| machine_name(&set, random))?;
        plan.set_note(DRAFTED_FROM, &templates);
        finish(plan, &name, &[], blueprint, heritage);
    }
    Ok(())
}

fn machine_name(set: &MachineSet, random: &str) -> Result<String, Wait> {
    let template = set.spec.machine_naming.template.as_deref().unwrap_or(DEFAULT_NAMING);
    let values = json!({
        "cluster": { "name": set.spec.cluster_name },
        "machineSet": { "name": set.name() },
        "random": random,
    });
    let problem = match naming::render(template, &values) {
        Ok(name) if name.contains(random) => return Ok(name),
        Ok(_) => "it must use {{ .random }}".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Wait {
        reason: reasons::INVALID_SPEC,
        message: format!("spec.machineNaming.template is unusable: {problem}"),
    })
}

/// The Machine comes last, so a Machine that exists has all its parts.
fn finish(
    plan: &mut Plan<MachineSet>,
    name: &str,
    made: &[Object],
    blueprint: &Blueprint,
    heritage: &Heritage<'_>,
) {
    for template in blueprint.templates.iter().flatten() {
        let mut part = provider::instantiate(template, name);
        if made.iter().all(|made| made.resource != part.resource) {
            heritage.give_metadata(&mut part);
            plan.create(part);
        }
    }
    let set = &plan.object;
    let mut machine = Machine::new(name, set.spec.template.spec.clone());
    machine.metadata.namespace.clone_from(&set.metadata.namespace);
    // Deleted before its first pass, a Machine without this would leave its parts behind.
    machine.metadata.finalizers = Some(vec![Machine::FINALIZER.into()]);
    let spec = &mut machine.spec;
    spec.cluster_name.clone_from(&set.spec.cluster_name);
    for reference in spec.bootstrap.config_ref.iter_mut().chain([&mut spec.infrastructure_ref]) {
        *reference = provider::instance_of(reference, name);
    }
    heritage.give(&mut machine);
    plan.create(machine);
}
