//! Promises 1 and 4: the Cluster's notes list what was made for it, before it is made.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use crate::reasons;
use keelwright_api::cluster::{Cluster, GROUP, Topology};
use keelwright_api::meta::ContractRef;
use keelwright_api::replicas::listed;
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_engine::{Plan, Wait, state};
use keelwright_object::ApiObject;

use super::current::{Current, Members, reference_to};

/// The Cluster's UID when all that is listed was last there. Another UID means that it was restored.
const UID: &str = "topology-uid";
/// Followed by `Kind.group`: the names, separated by spaces. A kind stays when its last name goes, so that
/// its templates are still looked for.
const MADE: &str = "topology-made/";
/// The objects of the latest removal, as `Kind/name`. They leave the list above before they are deleted, so that no
/// restore waits for them, and a deletion that is interrupted must still be finished.
const REMOVED: &str = "topology-removed";

/// The objects that were made for a Cluster. Labels cannot tell, because they come along when a user copies one.
pub(super) struct Made {
    /// `None` until the first list is stored. Then the labels are all that there is to go by.
    listed: Option<BTreeSet<ContractRef>>,
    removed: String,
}

impl Made {
    pub(super) fn of(cluster: &Cluster) -> Self {
        let listed = state::note(cluster, UID).map(|_| made(cluster).into_iter().collect());
        Self { listed, removed: state::note(cluster, REMOVED).unwrap_or_default() }
    }

    pub(super) fn includes(&self, object: &ContractRef) -> bool {
        self.listed.as_ref().is_none_or(|listed| listed.contains(object)) || self.was_removed(object)
    }

    fn was_removed(&self, object: &ContractRef) -> bool {
        self.removed.split_whitespace().any(|name| name == draft_name(object))
    }
}

pub(super) fn record_removal(plan: &mut Plan<Cluster>, made: &Made, removed: &BTreeSet<ContractRef>) {
    // Clearing it would cost a write, and a name that lingers does no harm.
    if !removed.iter().all(|object| made.was_removed(object)) {
        plan.set_note(REMOVED, removed.iter().map(draft_name).collect::<Vec<_>>().join(" "));
    }
}

/// Whether the user has said that what is missing will not come, and may be made anew.
pub(super) fn is_waived(cluster: &Cluster) -> bool {
    restore::is_overridden(cluster)
}

pub(super) fn remedy() -> String {
    format!("annotate the Cluster with {RESTORE_COMPLETE}=true")
}

/// Whether the object's name was noted, and the object has not been seen since.
pub(super) fn is_unfinished(cluster: &Cluster, object: &ContractRef) -> bool {
    state::unfinished(cluster).contains(&draft_name(object))
}

/// The group and kind of each sort of template that was ever made.
pub(super) fn template_kinds(cluster: &Cluster) -> Vec<(String, String)> {
    let kinds = state::notes_under(cluster, MADE).into_keys().filter_map(|kind| split(&kind));
    kinds.filter(|(_, kind)| kind.ends_with("Template")).collect()
}

/// The same for the parts of MachinePools: what is left beside templates and the Cluster's own parts.
pub(super) fn pool_part_kinds(cluster: &Cluster) -> Vec<(String, String)> {
    let own = Vec::from_iter(cluster.spec.infrastructure_ref.iter().chain(&cluster.spec.control_plane_ref));
    let kinds = state::notes_under(cluster, MADE).into_keys().filter_map(|kind| split(&kind));
    let is_part = |(group, kind): &(String, String)| {
        group != GROUP && !kind.ends_with("Template") && own.iter().all(|own| own.kind != *kind)
    };
    kinds.filter(is_part).collect()
}

/// Fails while a restored Cluster lacks something that it had.
pub(super) fn has_arrived(
    cluster: &Cluster,
    topology: &Topology,
    members: &Members,
    current: &Current,
) -> Result<(), Wait> {
    let mut awaited = BTreeMap::<String, Vec<String>>::new();
    match state::note(cluster, UID) {
        _ if is_waived(cluster) => {}
        Some(uid) if uid == cluster.uid() => {}
        Some(_) => {
            let present = present(members, current);
            for missing in made(cluster).into_iter().filter(|object| !present.contains(object)) {
                awaited.entry(missing.kind).or_default().push(missing.name);
            }
        }
        // Other controllers made its objects and left no list, so it waits for what its topology asks.
        None if cluster.spec.control_plane_ref.is_some() => {
            let entries = topology.workers.machine_deployments.iter().map(|entry| &entry.name);
            for entry in entries.filter(|entry| members.deployment(entry).is_none()) {
                awaited.entry("worker group".into()).or_default().push(entry.clone());
            }
            let entries = topology.workers.machine_pools.iter().map(|entry| &entry.name);
            for entry in entries.filter(|entry| members.pool(entry).is_none()) {
                awaited.entry("pool".into()).or_default().push(entry.clone());
            }
        }
        None => {}
    }
    if awaited.is_empty() {
        return Ok(());
    }
    let awaited = awaited.iter().map(|(kind, names)| listed(kind, names.iter().map(String::as_str)));
    let message = format!(
        "It was restored or moved, and still lacks {}. If no more will come, {}",
        Vec::from_iter(awaited).join("; "),
        remedy()
    );
    Err(Wait { reason: reasons::RESTORE_INCOMPLETE, message })
}

/// The topology's objects that are here to stay, as far as their own metadata tells.
pub(super) fn present(members: &Members, current: &Current) -> BTreeSet<ContractRef> {
    fn staying(object: &impl ApiObject) -> Option<ContractRef> {
        (!object.is_deleting()).then(|| reference_to(object))
    }
    let foreign = current.infrastructure.iter().chain(&current.control_plane).chain(&members.templates);
    (foreign.chain(&members.pool_parts).filter_map(staying))
        .chain(members.managed_pools().filter_map(|(_, pool)| staying(pool)))
        .chain(members.managed().filter_map(|(_, deployment)| staying(deployment)))
        .chain(members.health_checks.iter().filter_map(staying))
        .collect()
}

/// Notes the objects that the Cluster has once the plan is carried out, and which of them are `new`.
pub(super) fn record(plan: &mut Plan<Cluster>, all: &BTreeSet<ContractRef>, new: &BTreeSet<ContractRef>) {
    let mut names = state::notes_under(&plan.object, MADE);
    names.values_mut().for_each(String::clear);
    for ContractRef { api_group, kind, name } in all {
        let list = names.entry(format!("{kind}.{api_group}")).or_default();
        list.extend([if list.is_empty() { "" } else { " " }, name]);
    }
    names.into_iter().for_each(|(kind, names)| plan.set_note(&format!("{MADE}{kind}"), names));
    plan.set_note(UID, plan.object.uid().to_owned());

    let (noted, drafts) =
        (BTreeSet::from_iter(plan.unfinished()), BTreeSet::from_iter(new.iter().map(draft_name)));
    noted.difference(&drafts).for_each(|name| plan.abandon(name));
    for name in drafts.difference(&noted) {
        let Ok(_) = plan.reserve(|_| Ok::<_, Infallible>(name.clone()));
    }
}

fn made(cluster: &Cluster) -> Vec<ContractRef> {
    let mut made = Vec::new();
    for (kind, names) in state::notes_under(cluster, MADE) {
        let Some((api_group, kind)) = split(&kind) else { continue };
        let named =
            |name: &str| ContractRef { api_group: api_group.clone(), kind: kind.clone(), name: name.into() };
        made.extend(names.split_whitespace().map(named));
    }
    made
}

fn split(kind_and_group: &str) -> Option<(String, String)> {
    kind_and_group.split_once('.').map(|(kind, group)| (group.to_owned(), kind.to_owned()))
}

fn draft_name(object: &ContractRef) -> String {
    format!("{}/{}", object.kind, object.name)
}
