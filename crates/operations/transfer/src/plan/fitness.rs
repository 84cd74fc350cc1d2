//! Whether a target can take a cargo, and how much of it the target lacks.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_api::cluster::{Cluster, ClusterClass};
use keelwright_engine::manager::Superseded;
use keelwright_engine::state::{self, STATE_ANNOTATION};
use keelwright_object::{ApiObject, Object};
use semver::Version;

use super::{Cargo, Origin, key_pairs, replica};
use crate::catalog::Catalog;
use crate::graph::{Graph, Node, Nodes, Vertex};
use crate::hold::HELD_BY;
use crate::{Id, LeftBehind, MOST_OBJECTS, kinds};

/// By the names that `clusterctl` gives them, with a version if it installed them.
pub(crate) type Providers = BTreeMap<String, Option<Version>>;

/// Counts as a provider, because our controllers can be run without it.
pub(crate) const TOPOLOGY: &str = "cluster-api (topology)";

pub(crate) fn missing_kinds(cargo: &Cargo, target: &Catalog) -> Vec<String> {
    let count = cargo.graph.nodes().len();
    let excess =
        (count > MOST_OBJECTS).then(|| format!("these are {count} objects, and the limit is {MOST_OBJECTS}"));
    let lacks = cargo.graph.vertices().filter_map(|Vertex { id, object, .. }| match target.kind_of(object) {
        None => {
            Some(format!("the target has no CRD for {}.{}; install its provider there", id.kind, id.group))
        }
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

/// Each provider that looks after part of the cargo in the source must be in the target, and no older.
pub(crate) fn missing_providers(
    cargo: &Cargo,
    catalog: &Catalog,
    source: &Providers,
    target: &Providers,
) -> Vec<String> {
    let needed: BTreeSet<_> =
        cargo.graph.vertices().filter_map(|vertex| catalog.provider_of(&vertex.object)).collect();
    let lack = |name: &str| match (source.get(name)?, target.get(name)) {
        (_, None) => Some(format!(
            "no controller of the provider {name} runs in the target; install or start it there"
        )),
        (Some(here), Some(Some(there))) if there < here => {
            Some(format!("the provider {name} is at v{there} in the target, and needs at least v{here}"))
        }
        _ => None,
    };
    let has_a_class = cargo.graph.vertices().any(|vertex| vertex.object.resource.is::<ClusterClass>());
    needed.into_iter().chain(has_a_class.then_some(TOPOLOGY)).filter_map(lack).collect()
}

#[derive(Default)]
pub(crate) struct Placement {
    /// What the transfer is to make, or has made.
    pub(crate) to_make: Nodes,
    pub(crate) already_there: Vec<Id>,
    /// What a restore leaves out because the Cluster or pool that it was part of has lived on without it.
    pub(crate) outdated: Vec<LeftBehind>,
    pub(crate) warnings: Vec<String>,
    pub(crate) obstacles: Vec<String>,
}

/// Nothing that the target had before the transfer, which is whatever is not in `made`, is ever changed.
pub(crate) fn place(cargo: &Cargo, live: &BTreeMap<Id, Object>, made: &BTreeSet<Id>) -> Placement {
    let graph = &cargo.graph;
    // Someone else may have taken a name between its entry in the journal and its use.
    let is_copy = |cluster: &Node| {
        let id = &graph[*cluster].id;
        live.get(id).is_none_or(|there| made.contains(id) && there.annotation(HELD_BY).is_some())
    };
    let is_made = |node: Node| made.contains(&graph[node].id) && graph[node].clusters.iter().all(is_copy);
    let native = |node: Node| live.get(&graph[node].id).filter(|_| !is_made(node));
    let is_restore = cargo.origin != Origin::Move;
    let is_cluster = |node: &Node| graph[*node].object.resource.is::<Cluster>();
    let brings_a_cluster = graph.nodes().filter(is_cluster).any(|node| native(node).is_none());
    let mut placement = Placement::default();
    for node in graph.nodes() {
        let vertex = &graph[node];
        let Vertex { id, object, clusters, .. } = vertex;
        let lives_on = |other: &Node| is_restore && native(*other).is_some();
        let living_cluster = clusters.first().filter(|_| clusters.iter().all(lives_on));
        let living_pool = pool_of(graph, node).filter(lives_on);
        let Some(there) = native(node) else {
            match (living_cluster, living_pool) {
                (None, None) => _ = placement.to_make.insert(node),
                (Some(&cluster), _) if key_pairs::is_irreplaceable(object, &graph[cluster].id) => {
                    match key_pairs::objection(graph, cluster, live) {
                        None => _ = placement.to_make.insert(node),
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
        if living_cluster.is_some() && !is_cluster(&node) {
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
        } else if replica::content(object) != replica::content(there) {
            // The target may have its own credentials. Another class or template would replace machines.
            let is_credential =
                id.namespace.is_empty() || (kinds::is_built_in(&object.resource) && clusters.is_empty());
            let is_kept_elsewhere = is_restore || cargo.shared.contains(id);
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

fn pool_of(graph: &Graph, node: Node) -> Option<Node> {
    let kind = &graph[node].object.resource;
    let draws_on_one = kinds::is_claim(kind) || kinds::is_address(kind);
    graph[node].referents.iter().copied().find(|other| draws_on_one && graph[*other].is_pool)
}

/// Another controller's objects have no identity but their name.
fn has_same_identity(saved: &Object, there: &Object) -> bool {
    saved.annotation(STATE_ANNOTATION).is_none() || state::identity(saved) == state::identity(there)
}
