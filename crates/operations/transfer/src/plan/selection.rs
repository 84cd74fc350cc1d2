//! Which objects go, which of them also stay, and which related ones are left behind.

use std::collections::BTreeSet;
use std::fmt;

use keelwright_api::cluster::{Cluster, MachineDrainRule};
use keelwright_api::labels::{CLUSTERCTL, MOVE, MOVE_HIERARCHY};
use keelwright_object::Resource;
use serde::{Deserialize, Serialize};

use super::{ObjectsToCopy, Origin};
use crate::catalog::Catalog;
use crate::graph::{Graph, Position, Positions, Vertex};
use crate::{Id, LeftBehind, kinds};

/// What a move is asked to take: one Cluster, or all of a namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub namespace: String,
    pub cluster: Option<String>,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cluster {
            Some(cluster) => write!(f, "Cluster {}/{cluster}", self.namespace),
            None => write!(f, "namespace {}", self.namespace),
        }
    }
}

pub(crate) struct Selection {
    pub(crate) to_copy: ObjectsToCopy,
    /// What stays, and would be collected as garbage with an owner that goes.
    pub(crate) orphaned: BTreeSet<Id>,
    pub(crate) left_behind: Vec<LeftBehind>,
    pub(crate) obstacles: Vec<String>,
}

impl Selection {
    /// What leaves the source.
    pub(crate) fn moving(&self) -> impl Iterator<Item = &Vertex> {
        self.to_copy.graph.vertices().filter(|vertex| !self.to_copy.shared.contains(&vertex.id))
    }
}

struct Selector<'a> {
    graph: &'a Graph,
    catalog: &'a Catalog,
    subject: &'a Subject,
    /// The Clusters that go.
    leaving: Positions,
    /// Whether any Cluster or claim stays.
    has_staying_users: bool,
}

pub(crate) fn for_move(graph: &Graph, catalog: &Catalog, subject: &Subject) -> Selection {
    let is_cluster = |position: &Position| graph[*position].object.resource.is::<Cluster>();
    let is_asked_for = |position: &Position| {
        let id = &graph[*position].id;
        id.namespace == subject.namespace && subject.cluster.as_ref().is_none_or(|name| *name == id.name)
    };
    let mut users = graph
        .positions()
        .filter(|position| is_cluster(position) || kinds::is_claim(&graph[*position].object.resource));
    let selector = Selector {
        graph,
        catalog,
        subject,
        leaving: graph.positions().filter(is_cluster).filter(is_asked_for).collect(),
        has_staying_users: users.any(|position| !is_asked_for(&position)),
    };
    let taken =
        Graph::reachable(graph.positions().filter(|position| selector.is_root(*position)), |position| {
            selector.must_go_with(position)
        });
    let shared = selector.shared(&taken);
    let moving: Positions = taken.difference(&shared).copied().collect();
    let ids = |positions: &Positions| positions.iter().map(|position| graph[*position].id.clone()).collect();
    let children = moving.iter().flat_map(|position| &graph[*position].children);
    let left_behind = graph.positions().filter(|position| !taken.contains(position)).filter_map(|position| {
        Some(LeftBehind { reason: selector.why_left(position, &moving)?, object: graph[position].id.clone() })
    });
    Selection {
        to_copy: ObjectsToCopy { graph: graph.part(&taken), shared: ids(&shared), origin: Origin::Move },
        orphaned: ids(&children.copied().filter(|child| !moving.contains(child)).collect()),
        left_behind: left_behind.collect(),
        obstacles: taken.iter().filter_map(|position| selector.obstacle(*position, &taken)).collect(),
    }
}

/// Every custom object, and the Secrets and ConfigMaps that have to do with one.
pub(crate) fn for_backup(graph: &Graph, catalog: &Catalog, namespace: Option<&str>) -> Positions {
    let is_root = |position: &Position| {
        let Vertex { id, object, clusters, is_pool, .. } = &graph[*position];
        let is_labelled = is_labelled(catalog, &graph[*position]);
        let is_wanted = !kinds::is_built_in(&object.resource) || !clusters.is_empty() || is_labelled;
        match namespace {
            Some(_) if id.namespace.is_empty() => is_labelled && !is_pool,
            _ => is_wanted && namespace.is_none_or(|namespace| namespace == id.namespace),
        }
    };
    Graph::reachable(graph.positions().filter(is_root), |position| {
        let Vertex { owners, children, referents, is_pool, .. } = &graph[position];
        // A pool's children and a class's may be those of other namespaces' clusters.
        let own_children = children.iter().filter(|child| !is_pool && graph[**child].clusters.is_empty());
        owners.iter().chain(referents).chain(own_children).copied().collect()
    })
}

fn is_labelled(catalog: &Catalog, vertex: &Vertex) -> bool {
    [MOVE, MOVE_HIERARCHY].iter().any(|label| catalog.is_labelled(&vertex.object, label))
}

impl Selector<'_> {
    fn is_ours(&self, position: Position) -> bool {
        !self.graph[position].clusters.is_disjoint(&self.leaving)
    }

    fn is_theirs(&self, position: Position) -> bool {
        !self.graph[position].clusters.is_empty() && !self.is_ours(position)
    }

    fn is_transferable(&self, position: Position) -> bool {
        self.catalog.kind_of(&self.graph[position].object).is_some_and(|kind| kind.is_transferable)
    }

    fn is_root(&self, position: Position) -> bool {
        let vertex = &self.graph[position];
        let (kind, is_global) = (&vertex.object.resource, vertex.id.namespace.is_empty());
        if !self.is_transferable(position) || !vertex.clusters.is_empty() {
            return self.is_transferable(position) && self.is_ours(position);
        }
        if !is_global && vertex.id.namespace != self.subject.namespace {
            return false;
        }
        let is_ipam = vertex.is_pool || kinds::is_claim(kind) || kinds::is_address(kind);
        match &self.subject.cluster {
            None if is_ipam => !is_global || !self.has_staying_users,
            None => kinds::is_reusable(kind) || is_labelled(self.catalog, vertex),
            // A label on a kind such as BareMetalHost covers the whole namespace, and not only this cluster's hosts.
            Some(_) => {
                // A credential that is referred to moves only with what refers to it.
                let may_serve_it = (is_global || kinds::is_built_in(kind)) && vertex.referrers.is_empty();
                let is_concerned = may_serve_it || vertex.referents.iter().any(|other| self.is_ours(*other));
                !self.leaving.is_empty() && !is_ipam && is_concerned && is_labelled(self.catalog, vertex)
            }
        }
    }

    /// What must go if `position` does.
    fn must_go_with(&self, position: Position) -> Vec<Position> {
        let vertex = &self.graph[position];
        let label = |label| self.catalog.is_labelled(&vertex.object, label);
        // A pool's addresses go with their claims, or not at all.
        let goes_alone = vertex.is_pool || (label(MOVE) && !label(MOVE_HIERARCHY) && !self.is_ours(position));
        let no_children = Positions::new();
        let children = if goes_alone { &no_children } else { &vertex.children };
        let relatives = children.iter().chain(&vertex.owners).filter(|other| !self.is_theirs(**other));
        // Another cluster's template or Secret can be shared. Its pool is selected so that `obstacle` refuses the move.
        let referents = vertex.referents.iter().filter(|other| {
            !self.is_theirs(**other) || self.graph[**other].is_pool || !self.graph[**other].is_exclusive()
        });
        relatives.chain(referents).copied().filter(|other| self.is_transferable(*other)).collect()
    }

    fn shared(&self, taken: &Positions) -> Positions {
        let can_be_shared =
            |position: &Position| taken.contains(position) && !self.graph[*position].is_exclusive();
        let is_needed_here = |position: &Position| {
            let vertex = &self.graph[*position];
            let kind = &vertex.object.resource;
            let serves_any_cluster = kinds::is_reusable(kind)
                || (kinds::is_built_in(kind)
                    && vertex.clusters.is_empty()
                    && is_labelled(self.catalog, vertex));
            vertex.id.namespace != self.subject.namespace
                || (self.subject.cluster.is_some() && serves_any_cluster)
                || !vertex.clusters.is_subset(&self.leaving)
                || !vertex.referrers.is_subset(taken)
        };
        Graph::reachable(self.graph.positions().filter(can_be_shared).filter(is_needed_here), |position| {
            let Vertex { children, referents, .. } = &self.graph[position];
            let parts = children.iter().filter(|child| !self.is_ours(**child));
            parts.chain(referents).copied().filter(can_be_shared).collect()
        })
    }

    fn obstacle(&self, position: Position, taken: &Positions) -> Option<String> {
        let vertex = &self.graph[position];
        let has_crd = |position: Position| {
            !kinds::built_in_dependents().contains(&self.graph[position].object.resource)
        };
        let is_stranded =
            |other: &&Position| !self.is_transferable(**other) && self.is_ours(**other) && has_crd(**other);
        if let Some(part) = vertex.referents.iter().find(is_stranded).map(|part| &self.graph[*part].id) {
            return Some(format!(
                "{} needs {part}, whose kind is not moved. Give its CRD the label {}",
                vertex.id, CLUSTERCTL
            ));
        }
        if !vertex.is_pool {
            return None;
        }
        let users = vertex.referrers.iter().chain([&position]);
        let staying_user = users.copied().find_map(|user| {
            let is_claim = kinds::is_claim(&self.graph[user].object.resource);
            let cluster = self.graph[user].clusters.difference(&self.leaving).next().copied();
            cluster.or((is_claim && !taken.contains(&user)).then_some(user))
        })?;
        Some(format!(
            "{} also serves {}, which stays behind. Two management clusters must never allocate from one range, \
             so move them together or give each a pool of its own",
            vertex.id, self.graph[staying_user].id
        ))
    }

    /// `None` if the object has nothing to do with this move.
    fn why_left(&self, position: Position, moving: &Positions) -> Option<String> {
        let vertex = &self.graph[position];
        let kind = &vertex.object.resource;
        let among_moving =
            |positions: &Positions| positions.intersection(moving).next().map(|other| &self.graph[*other].id);
        let is_here = vertex.id.namespace == self.subject.namespace;
        let is_whole = self.subject.cluster.is_none();
        if self.is_theirs(position) || moving.is_empty() {
            None
        } else if let Some(owner) = among_moving(&vertex.owners) {
            Some(format!("it is not of a kind or under a label that moves, and loses its owner {owner}"))
        } else if let Some(referrer) = among_moving(&vertex.referrers) {
            Some(format!("{referrer} refers to it, but its kind is not moved"))
        } else if let Some(referent) = among_moving(&vertex.referents) {
            Some(format!("it refers to {referent}, but nothing that moves needs it"))
        } else if self.is_ours(position) {
            Some("it belongs to a cluster that moves, but its kind is not moved".into())
        } else if vertex.is_pool && vertex.id.namespace.is_empty() && is_whole {
            Some("nothing that moves uses it, and what stays may".into())
        } else if !is_here || !self.is_transferable(position) {
            None
        } else if kinds::is_built_in(kind) {
            let mut parts = vertex.id.name.match_indices('-').map(|(end, _)| &vertex.id.name[..end]);
            let cluster =
                |name| self.graph.find(&Id::new(&Resource::of::<Cluster>(), &vertex.id.namespace, name));
            let same_name =
                parts.find_map(|name| cluster(name).filter(|cluster| self.leaving.contains(cluster)))?;
            Some(format!(
                "only its name suggests {}; the label {MOVE} would take it along",
                self.graph[same_name].id
            ))
        } else {
            // A spare host is of no use without the credentials that it owns.
            let label = if vertex.children.is_empty() { MOVE } else { MOVE_HIERARCHY };
            (is_whole || kind.is::<MachineDrainRule>())
                .then(|| format!("no cluster owns it or refers to it; the label {label} would take it along"))
        }
    }
}
