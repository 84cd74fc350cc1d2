//! Which objects go, which of them also stay, and which related ones are left behind.

use std::collections::BTreeSet;
use std::fmt;

use keelwright_api::cluster::{Cluster, MachineDrainRule};
use keelwright_api::labels::{CLUSTERCTL, MOVE, MOVE_HIERARCHY};
use keelwright_object::Resource;
use serde::{Deserialize, Serialize};

use super::{Cargo, Origin};
use crate::catalog::Catalog;
use crate::graph::{Graph, Node, Nodes, Vertex};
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
    pub(crate) cargo: Cargo,
    /// What stays, and would be collected as garbage with an owner that goes.
    pub(crate) bereaved: BTreeSet<Id>,
    pub(crate) left_behind: Vec<LeftBehind>,
    pub(crate) obstacles: Vec<String>,
}

impl Selection {
    /// What leaves the source.
    pub(crate) fn moving(&self) -> impl Iterator<Item = &Vertex> {
        self.cargo.graph.vertices().filter(|vertex| !self.cargo.shared.contains(&vertex.id))
    }
}

struct Chooser<'a> {
    graph: &'a Graph,
    catalog: &'a Catalog,
    subject: &'a Subject,
    /// The Clusters that go.
    leaving: Nodes,
    /// Whether any Cluster or claim stays.
    has_other_tenants: bool,
}

pub(crate) fn for_move(graph: &Graph, catalog: &Catalog, subject: &Subject) -> Selection {
    let is_cluster = |node: &Node| graph[*node].object.resource.is::<Cluster>();
    let is_asked_for = |node: &Node| {
        let id = &graph[*node].id;
        id.namespace == subject.namespace && subject.cluster.as_ref().is_none_or(|name| *name == id.name)
    };
    let mut tenants =
        graph.nodes().filter(|node| is_cluster(node) || kinds::is_claim(&graph[*node].object.resource));
    let chooser = Chooser {
        graph,
        catalog,
        subject,
        leaving: graph.nodes().filter(is_cluster).filter(is_asked_for).collect(),
        has_other_tenants: tenants.any(|node| !is_asked_for(&node)),
    };
    let taken =
        Graph::spread(graph.nodes().filter(|node| chooser.is_seed(*node)), |node| chooser.entourage(node));
    let shared = chooser.shared(&taken);
    let moving: Nodes = taken.difference(&shared).copied().collect();
    let ids = |nodes: &Nodes| nodes.iter().map(|node| graph[*node].id.clone()).collect();
    let children = moving.iter().flat_map(|node| &graph[*node].children);
    let left_behind = graph.nodes().filter(|node| !taken.contains(node)).filter_map(|node| {
        Some(LeftBehind { reason: chooser.why_left(node, &moving)?, object: graph[node].id.clone() })
    });
    Selection {
        cargo: Cargo { graph: graph.part(&taken), shared: ids(&shared), origin: Origin::Move },
        bereaved: ids(&children.copied().filter(|child| !moving.contains(child)).collect()),
        left_behind: left_behind.collect(),
        obstacles: taken.iter().filter_map(|node| chooser.obstacle(*node, &taken)).collect(),
    }
}

/// Every custom object, and the Secrets and ConfigMaps that have to do with one.
pub(crate) fn for_backup(graph: &Graph, catalog: &Catalog, namespace: Option<&str>) -> Nodes {
    let is_seed = |node: &Node| {
        let Vertex { id, object, clusters, is_pool, .. } = &graph[*node];
        let is_labelled = is_labelled(catalog, &graph[*node]);
        let is_wanted = !kinds::is_built_in(&object.resource) || !clusters.is_empty() || is_labelled;
        match namespace {
            Some(_) if id.namespace.is_empty() => is_labelled && !is_pool,
            _ => is_wanted && namespace.is_none_or(|namespace| namespace == id.namespace),
        }
    };
    Graph::spread(graph.nodes().filter(is_seed), |node| {
        let Vertex { owners, children, referents, is_pool, .. } = &graph[node];
        // A pool's children and a class's may be those of other namespaces' clusters.
        let own_children = children.iter().filter(|child| !is_pool && graph[**child].clusters.is_empty());
        owners.iter().chain(referents).chain(own_children).copied().collect()
    })
}

fn is_labelled(catalog: &Catalog, vertex: &Vertex) -> bool {
    [MOVE, MOVE_HIERARCHY].iter().any(|label| catalog.is_labelled(&vertex.object, label))
}

impl Chooser<'_> {
    fn is_ours(&self, node: Node) -> bool {
        !self.graph[node].clusters.is_disjoint(&self.leaving)
    }

    fn is_theirs(&self, node: Node) -> bool {
        !self.graph[node].clusters.is_empty() && !self.is_ours(node)
    }

    fn is_transferable(&self, node: Node) -> bool {
        self.catalog.kind_of(&self.graph[node].object).is_some_and(|kind| kind.is_transferable)
    }

    fn is_seed(&self, node: Node) -> bool {
        let vertex = &self.graph[node];
        let (kind, is_global) = (&vertex.object.resource, vertex.id.namespace.is_empty());
        if !self.is_transferable(node) || !vertex.clusters.is_empty() {
            return self.is_transferable(node) && self.is_ours(node);
        }
        if !is_global && vertex.id.namespace != self.subject.namespace {
            return false;
        }
        let is_ipam = vertex.is_pool || kinds::is_claim(kind) || kinds::is_address(kind);
        match &self.subject.cluster {
            None if is_ipam => !is_global || !self.has_other_tenants,
            None => kinds::is_library(kind) || is_labelled(self.catalog, vertex),
            // A label on a kind such as BareMetalHost speaks of the namespace, and not of this cluster's hosts.
            Some(_) => {
                // A credential that something names goes only with that.
                let may_serve_it = (is_global || kinds::is_built_in(kind)) && vertex.referrers.is_empty();
                let is_concerned = may_serve_it || vertex.referents.iter().any(|other| self.is_ours(*other));
                !self.leaving.is_empty() && !is_ipam && is_concerned && is_labelled(self.catalog, vertex)
            }
        }
    }

    /// What must go if `node` does.
    fn entourage(&self, node: Node) -> Vec<Node> {
        let vertex = &self.graph[node];
        let label = |label| self.catalog.is_labelled(&vertex.object, label);
        // A pool's addresses go with their claims, or not at all.
        let goes_alone = vertex.is_pool || (label(MOVE) && !label(MOVE_HIERARCHY) && !self.is_ours(node));
        let children = vertex.children.iter().filter(|_| !goes_alone);
        let relatives = children.chain(&vertex.owners).filter(|other| !self.is_theirs(**other));
        // Another cluster's template or Secret can be shared. Its pool is taken only to be objected to.
        let referents = vertex.referents.iter().filter(|other| {
            !self.is_theirs(**other) || self.graph[**other].is_pool || !self.graph[**other].is_exclusive()
        });
        relatives.chain(referents).copied().filter(|other| self.is_transferable(*other)).collect()
    }

    fn shared(&self, taken: &Nodes) -> Nodes {
        let can_be_shared = |node: &Node| taken.contains(node) && !self.graph[*node].is_exclusive();
        let is_needed_here = |node: &Node| {
            let vertex = &self.graph[*node];
            let kind = &vertex.object.resource;
            let serves_any_cluster = kinds::is_library(kind)
                || (kinds::is_built_in(kind)
                    && vertex.clusters.is_empty()
                    && is_labelled(self.catalog, vertex));
            vertex.id.namespace != self.subject.namespace
                || (self.subject.cluster.is_some() && serves_any_cluster)
                || !vertex.clusters.is_subset(&self.leaving)
                || !vertex.referrers.is_subset(taken)
        };
        Graph::spread(self.graph.nodes().filter(can_be_shared).filter(is_needed_here), |node| {
            let Vertex { children, referents, .. } = &self.graph[node];
            let parts = children.iter().filter(|child| !self.is_ours(**child));
            parts.chain(referents).copied().filter(can_be_shared).collect()
        })
    }

    fn obstacle(&self, node: Node, taken: &Nodes) -> Option<String> {
        let vertex = &self.graph[node];
        let has_crd = |node: Node| !kinds::built_in_dependents().contains(&self.graph[node].object.resource);
        let is_stranded =
            |other: &&Node| !self.is_transferable(**other) && self.is_ours(**other) && has_crd(**other);
        if let Some(part) = vertex.referents.iter().find(is_stranded).map(|part| &self.graph[*part].id) {
            return Some(format!(
                "{} needs {part}, whose kind is not moved. Give its CRD the label {}",
                vertex.id, CLUSTERCTL
            ));
        }
        let users = vertex.referrers.iter().chain([&node]).filter(|_| vertex.is_pool);
        let tenant = users.copied().find_map(|user| {
            let is_claim = kinds::is_claim(&self.graph[user].object.resource);
            let cluster = self.graph[user].clusters.difference(&self.leaving).next().copied();
            cluster.or((is_claim && !taken.contains(&user)).then_some(user))
        })?;
        Some(format!(
            "{} also serves {}, which stays behind. Two management clusters must never allocate from one range, \
             so move them together or give each a pool of its own",
            vertex.id, self.graph[tenant].id
        ))
    }

    /// `None` if the object has nothing to do with this move.
    fn why_left(&self, node: Node, moving: &Nodes) -> Option<String> {
        let vertex = &self.graph[node];
        let kind = &vertex.object.resource;
        let among_moving =
            |nodes: &Nodes| nodes.intersection(moving).next().map(|other| &self.graph[*other].id);
        let is_here = vertex.id.namespace == self.subject.namespace;
        let is_whole = self.subject.cluster.is_none();
        if self.is_theirs(node) || moving.is_empty() {
            None
        } else if let Some(owner) = among_moving(&vertex.owners) {
            Some(format!("it is not of a kind or under a label that moves, and loses its owner {owner}"))
        } else if let Some(referrer) = among_moving(&vertex.referrers) {
            Some(format!("{referrer} refers to it, but its kind is not moved"))
        } else if let Some(referent) = among_moving(&vertex.referents) {
            Some(format!("it refers to {referent}, but nothing that moves needs it"))
        } else if self.is_ours(node) {
            Some("it belongs to a cluster that moves, but its kind is not moved".into())
        } else if vertex.is_pool && vertex.id.namespace.is_empty() && is_whole {
            Some("nothing that moves uses it, and what stays may".into())
        } else if !is_here || !self.is_transferable(node) {
            None
        } else if kinds::is_built_in(kind) {
            let mut parts = vertex.id.name.match_indices('-').map(|(end, _)| &vertex.id.name[..end]);
            let cluster =
                |name| self.graph.find(&Id::new(&Resource::of::<Cluster>(), &vertex.id.namespace, name));
            let namesake =
                parts.find_map(|name| cluster(name).filter(|cluster| self.leaving.contains(cluster)))?;
            Some(format!(
                "only its name suggests {}; the label {MOVE} would take it along",
                self.graph[namesake].id
            ))
        } else {
            (is_whole || kind.is::<MachineDrainRule>())
                .then(|| format!("no cluster owns it or refers to it; the label {MOVE} would take it along"))
        }
    }
}
