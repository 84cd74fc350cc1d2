//! Promises 1 and 4: a Cluster's persisted state lists the objects that were created for it, before they are created.

use std::collections::BTreeSet;
use std::convert::Infallible;

use keelwright_api::cluster::{Cluster, GROUP};
use keelwright_api::meta::ContractRef;
use keelwright_engine::Plan;
use keelwright_engine::state::{self, Declared, Family, Field};
use keelwright_object::ApiObject;

pub(super) const STATE: &[&dyn Declared] = &[&UID, &CREATED, &REMOVED];

/// The Cluster's UID when every listed object last existed. Another UID means that it was restored.
pub(super) const UID: Field<String> = Field::text("topology-uid");
/// The objects' names, by `Kind.group`. A kind stays when its last name goes, so that its objects are still listed.
const CREATED: Family<Vec<String>> = Family::new(names("topology-made/"));
/// The objects of the latest removal, as `Kind/name`. They leave [`CREATED`] before they are deleted, so that no
/// restore waits for them. This list lets an interrupted deletion finish.
const REMOVED: Field<Vec<String>> = names("topology-removed");

/// Stored with spaces between the names.
const fn names(field: &'static str) -> Field<Vec<String>> {
    Field::new(field, |names| names.join(" "), |text| Some(text.split_whitespace().map(Into::into).collect()))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupKind {
    pub(super) group: String,
    pub(super) kind: String,
}

impl GroupKind {
    pub(super) fn of(reference: &ContractRef) -> Self {
        Self { group: reference.api_group.clone(), kind: reference.kind.clone() }
    }

    /// From `Kind.group`.
    fn parse(text: &str) -> Option<Self> {
        let (kind, group) = text.split_once('.')?;
        Some(Self { group: group.to_owned(), kind: kind.to_owned() })
    }
}

/// The objects that were created for a Cluster. Labels cannot tell, because a user's copy of an object has them too.
pub(super) struct Inventory {
    /// `None` until the first list is stored. Until then, every object with the labels counts.
    created: Option<BTreeSet<ContractRef>>,
    removed: Vec<String>,
}

impl Inventory {
    pub(super) fn of(cluster: &Cluster) -> Self {
        let created = UID.of(cluster).map(|_| created_objects(cluster).into_iter().collect());
        Self { created, removed: REMOVED.of(cluster).unwrap_or_default() }
    }

    pub(super) fn includes(&self, object: &ContractRef) -> bool {
        self.created.as_ref().is_none_or(|created| created.contains(object)) || self.was_removed(object)
    }

    fn was_removed(&self, object: &ContractRef) -> bool {
        self.removed.contains(&kind_and_name(object))
    }
}

pub(super) fn created_objects(cluster: &Cluster) -> Vec<ContractRef> {
    let mut objects = Vec::new();
    for (kind, names) in CREATED.of(cluster) {
        let Some(GroupKind { group, kind }) = GroupKind::parse(&kind) else { continue };
        for name in names {
            objects.push(ContractRef { api_group: group.clone(), kind: kind.clone(), name });
        }
    }
    objects
}

/// Whether the object's name was stored, and the object has not been seen since.
pub(super) fn is_unfinished(cluster: &Cluster, object: &ContractRef) -> bool {
    state::unfinished(cluster).contains(&kind_and_name(object))
}

/// Each kind of template that was ever created for the Cluster.
pub(super) fn template_kinds(cluster: &Cluster) -> impl Iterator<Item = GroupKind> {
    created_kinds(cluster).filter(|created| created.kind.ends_with("Template"))
}

/// Each kind that was ever created for a MachinePool: a provider's kind that is neither a template, nor the
/// infrastructure cluster, nor the control plane.
pub(super) fn pool_part_kinds(cluster: &Cluster) -> impl Iterator<Item = GroupKind> {
    created_kinds(cluster).filter(|GroupKind { group, kind }| {
        let mut own = cluster.spec.infrastructure_ref.iter().chain(&cluster.spec.control_plane_ref);
        group != GROUP && !kind.ends_with("Template") && own.all(|own| own.kind != *kind)
    })
}

fn created_kinds(cluster: &Cluster) -> impl Iterator<Item = GroupKind> {
    CREATED.of(cluster).into_keys().filter_map(|kind| GroupKind::parse(&kind))
}

/// Stores the objects that the Cluster has once the plan is applied, and which of them are `new`.
pub(super) fn record(plan: &mut Plan<Cluster>, all: &BTreeSet<ContractRef>, new: &BTreeSet<ContractRef>) {
    let mut by_kind = CREATED.of(&plan.object);
    by_kind.values_mut().for_each(Vec::clear);
    for ContractRef { api_group, kind, name } in all {
        by_kind.entry(format!("{kind}.{api_group}")).or_default().push(name.clone());
    }
    for (kind, names) in by_kind {
        plan.set_state(&CREATED.at(kind), &names);
    }
    let uid = plan.object.uid().to_owned();
    plan.set_state(&UID, &uid);

    let reserved: BTreeSet<String> = plan.unfinished().into_iter().collect();
    let needed: BTreeSet<String> = new.iter().map(kind_and_name).collect();
    for name in reserved.difference(&needed) {
        plan.abandon(name);
    }
    for name in needed.difference(&reserved) {
        let Ok(_) = plan.reserve(|_| Ok::<_, Infallible>(name.clone()));
    }
}

pub(super) fn record_removal(
    plan: &mut Plan<Cluster>,
    inventory: &Inventory,
    removed: &BTreeSet<ContractRef>,
) {
    // The list is never cleared: that would cost a write, and an old name does no harm.
    if !removed.iter().all(|object| inventory.was_removed(object)) {
        plan.set_state(&REMOVED, &removed.iter().map(kind_and_name).collect());
    }
}

fn kind_and_name(object: &ContractRef) -> String {
    format!("{}/{}", object.kind, object.name)
}
