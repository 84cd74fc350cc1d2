//! Whether a target can take the objects, and which of them it lacks.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_api::cluster::{Cluster, ClusterClass};
use keelwright_engine::manager::Superseded;
use keelwright_engine::state::{self, STATE_ANNOTATION};
use keelwright_object::{ApiObject, Object};
use semver::Version;

use super::{ObjectsToCopy, Origin, key_pairs, target_copy};
use crate::catalog::Catalog;
use crate::graph::{Graph, Position, Positions, Vertex};
use crate::hold::HELD_BY;
use crate::{Id, LeftBehind, MOST_OBJECTS, kinds};

/// By the names that `clusterctl` gives them, with a version if it installed them.
pub(crate) type Providers = BTreeMap<String, Option<Version>>;

/// Counts as a provider, because our controllers can be run without it.
pub(crate) const TOPOLOGY: &str = "cluster-api (topology)";

pub(crate) fn missing_kinds(to_copy: &ObjectsToCopy, target: &Catalog) -> Vec<String> {
    let count = to_copy.graph.positions().len();
    let excess =
        (count > MOST_OBJECTS).then(|| format!("these are {count} objects, and the limit is {MOST_OBJECTS}"));
    let lacks =
        to_copy.graph.vertices().filter_map(|Vertex { id, object, .. }| match target.kind_of(object) {
            None => Some(format!(
                "the target has no CRD for {}.{}; install its provider there",
                id.kind, id.group
            )),
            Some(kind) if kind.at(&object.resource.version).is_none() => Some(format!(
                "the target does not serve {} at {}; upgrade its provider there",
                id.kind,
                object.resource.api_version()
            )),
            Some(kind) if kind.is_namespaced == id.namespace.is_empty() => {
                Some(format!("the CRD for {}.{} has another scope in the target", id.kind, id.group))
            }
            Some(_) => None,
        });
    lacks.chain(excess).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Each provider that looks after some of the objects in the source must be in the target, and no older.
pub(crate) fn missing_providers(
    to_copy: &ObjectsToCopy,
    catalog: &Catalog,
    source: &Providers,
    target: &Providers,
) -> Vec<String> {
    let needed: BTreeSet<_> =
        to_copy.graph.vertices().filter_map(|vertex| catalog.provider_of(&vertex.object)).collect();
    let lack = |name: &str| match (source.get(name)?, target.get(name)) {
        (_, None) => Some(format!(
            "no controller of the provider {name} runs in the target; install or start it there"
        )),
        (Some(here), Some(Some(there))) if there < here => {
            Some(format!("the provider {name} is at v{there} in the target, and needs at least v{here}"))
        }
        _ => None,
    };
    let has_a_class = to_copy.graph.vertices().any(|vertex| vertex.object.resource.is::<ClusterClass>());
    needed.into_iter().chain(has_a_class.then_some(TOPOLOGY)).filter_map(lack).collect()
}

#[derive(Default)]
pub(crate) struct Placement {
    /// What the transfer is to make, or has made.
    pub(crate) to_make: Positions,
    pub(crate) already_there: Vec<Id>,
    /// What a restore leaves out because the Cluster or pool that it was part of still exists without it.
    pub(crate) outdated: Vec<LeftBehind>,
    pub(crate) warnings: Vec<String>,
    pub(crate) obstacles: Vec<String>,
}

/// Nothing that the target had before the transfer, which is whatever is not in `made`, is ever changed.
pub(crate) fn place(to_copy: &ObjectsToCopy, live: &BTreeMap<Id, Object>, made: &BTreeSet<Id>) -> Placement {
    let graph = &to_copy.graph;
    // Someone else may have taken a name between its entry in the journal and its use.
    let is_copy = |cluster: &Position| {
        let id = &graph[*cluster].id;
        live.get(id).is_none_or(|there| made.contains(id) && there.annotation(HELD_BY).is_some())
    };
    let is_made = |position: Position| {
        made.contains(&graph[position].id) && graph[position].clusters.iter().all(is_copy)
    };
    let existing = |position: Position| if is_made(position) { None } else { live.get(&graph[position].id) };
    let is_restore = to_copy.origin != Origin::Move;
    let is_cluster = |position: &Position| graph[*position].object.resource.is::<Cluster>();
    let brings_a_cluster = graph.positions().filter(is_cluster).any(|position| existing(position).is_none());
    let mut placement = Placement::default();
    for position in graph.positions() {
        let vertex = &graph[position];
        let Vertex { id, object, clusters, .. } = vertex;
        let still_exists = |other: &Position| is_restore && existing(*other).is_some();
        let existing_cluster = if clusters.iter().all(still_exists) { clusters.first() } else { None };
        let existing_pool = pool_of(graph, position).filter(still_exists);
        let Some(there) = existing(position) else {
            match (existing_cluster, existing_pool) {
                (None, None) => _ = placement.to_make.insert(position),
                (Some(&cluster), _) if key_pairs::is_irreplaceable(object, &graph[cluster].id) => {
                    match key_pairs::obstacle(graph, cluster, live) {
                        None => _ = placement.to_make.insert(position),
                        Some(reason) => placement.outdated.push(LeftBehind { object: id.clone(), reason }),
                    }
                }
                (None, Some(pool)) if !clusters.is_empty() => placement.obstacles.push(format!(
                    "{id} cannot come back into {}, which is in use and may have given its address away",
                    graph[pool].id
                )),
                (Some(&whole), _) | (None, Some(whole)) => placement.outdated.push(LeftBehind {
                    object: id.clone(),
                    reason: format!("{} is there already, without it", graph[whole].id),
                }),
            }
            continue;
        };
        placement.already_there.push(id.clone());
        if existing_cluster.is_some() && !is_cluster(&position) {
            continue;
        }
        if let Some(superseded) = Superseded::of(there) {
            placement.obstacles.push(format!("the target has a stale {id}. {superseded}"));
        } else if vertex.is_exclusive() {
            if !is_restore || !has_same_identity(object, there) {
                placement.obstacles.push(format!("the target already has another {id}"));
            }
        } else if there.is_deleting() {
            placement.obstacles.push(format!("{id} is being deleted in the target"));
        } else if target_copy::content(object) != target_copy::content(there) {
            // The target may have its own credentials. Another class or template would replace machines.
            let is_credential =
                id.namespace.is_empty() || (kinds::is_built_in(&object.resource) && clusters.is_empty());
            let is_kept_elsewhere = is_restore || to_copy.shared.contains(id);
            if (is_credential && is_kept_elsewhere) || (is_restore && !brings_a_cluster) {
                placement.warnings.push(format!("the target keeps its own {id}, which differs"));
            } else {
                placement.obstacles.push(format!(
                    "the target already has a different {id}; make them equal or delete that one"
                ));
            }
        }
    }
    placement
}

fn pool_of(graph: &Graph, position: Position) -> Option<Position> {
    let kind = &graph[position].object.resource;
    let uses_a_pool = kinds::is_claim(kind) || kinds::is_address(kind);
    graph[position].referents.iter().copied().find(|other| uses_a_pool && graph[*other].is_pool)
}

/// Another controller's objects have no identity but their name.
fn has_same_identity(saved: &Object, there: &Object) -> bool {
    saved.annotation(STATE_ANNOTATION).is_none() || state::identity(saved) == state::identity(there)
}
