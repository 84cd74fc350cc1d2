//! A set of objects, and how they hang together.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Secret;
use keelwright_api::cluster::Cluster;
use keelwright_api::labels;
use keelwright_contract::{owners, secrets};
use keelwright_object::{ApiObject, Object, Resource};

use crate::references::{self, Reference};
use crate::{Id, kinds};

/// An object's position in its [`Graph`].
pub(crate) type Node = usize;
pub(crate) type Nodes = BTreeSet<Node>;

pub(crate) struct Vertex {
    pub(crate) id: Id,
    pub(crate) object: Object,
    pub(crate) owners: Nodes,
    pub(crate) children: Nodes,
    /// What its spec names.
    pub(crate) referents: Nodes,
    pub(crate) referrers: Nodes,
    /// The Clusters that it belongs to. Only what several of them own has more than one.
    pub(crate) clusters: Nodes,
    /// Whether it is one of our address pools, or what some claim takes for one.
    pub(crate) is_pool: bool,
}

/// Its vertices are ordered by [`Id`]. Relations to objects that are not among them are left out.
pub(crate) struct Graph(Vec<Vertex>);

impl Graph {
    pub(crate) fn new(objects: impl IntoIterator<Item = Object>) -> Self {
        let by_id: BTreeMap<_, _> = objects.into_iter().map(|object| (Id::of(&object), object)).collect();
        let vertices = by_id.into_iter().map(|(id, object)| Vertex {
            is_pool: kinds::is_our_pool(&object.resource),
            id,
            object,
            owners: Nodes::new(),
            children: Nodes::new(),
            referents: Nodes::new(),
            referrers: Nodes::new(),
            clusters: Nodes::new(),
        });
        let mut graph = Self(vertices.collect());
        graph.link();
        graph.assign_clusters();
        graph
    }

    pub(crate) fn nodes(&self) -> std::ops::Range<Node> {
        0..self.0.len()
    }

    pub(crate) fn vertices(&self) -> std::slice::Iter<'_, Vertex> {
        self.0.iter()
    }

    pub(crate) fn into_objects(self) -> impl Iterator<Item = Object> {
        self.0.into_iter().map(|vertex| vertex.object)
    }

    pub(crate) fn find(&self, id: &Id) -> Option<Node> {
        self.0.binary_search_by(|vertex| vertex.id.cmp(id)).ok()
    }

    /// The graph of some of the objects.
    pub(crate) fn part(&self, nodes: &Nodes) -> Self {
        Self::new(nodes.iter().map(|node| self[*node].object.clone()))
    }

    /// The seeds, and whatever `next` leads to from them.
    pub(crate) fn spread(seeds: impl IntoIterator<Item = Node>, next: impl Fn(Node) -> Vec<Node>) -> Nodes {
        let (mut reached, mut frontier) = (Nodes::new(), Vec::from_iter(seeds));
        while let Some(node) = frontier.pop() {
            if reached.insert(node) {
                frontier.extend(next(node));
            }
        }
        reached
    }

    /// Orders nodes so that each comes in a later wave than its owners, its Cluster, and its class or pool. Created
    /// in this order or deleted in the reverse, no object is ever exposed to a controller or the garbage collector.
    pub(crate) fn waves(&self, nodes: &Nodes) -> Vec<Vec<Node>> {
        let (mut waves, mut left) = (Vec::new(), nodes.clone());
        while !left.is_empty() {
            let is_ready = |node: &Node| self.predecessors(*node).all(|other| !left.contains(&other));
            let mut wave: Vec<_> = left.iter().copied().filter(is_ready).collect();
            if wave.is_empty() {
                // The API server allows a cycle of owners. A Cluster still goes before its members.
                let is_cluster = |node: &Node| self[*node].object.resource.is::<Cluster>();
                wave.extend(left.iter().copied().find(is_cluster).or(left.first().copied()));
            }
            wave.iter().for_each(|node| _ = left.remove(node));
            waves.push(wave);
        }
        waves
    }

    pub(crate) fn ids_in_waves(&self, nodes: &Nodes) -> Vec<Vec<Id>> {
        let ids = |wave: Vec<Node>| wave.into_iter().map(|node| self[node].id.clone()).collect();
        self.waves(nodes).into_iter().map(ids).collect()
    }

    fn predecessors(&self, node: Node) -> impl Iterator<Item = Node> {
        let Vertex { object, owners, clusters, referents, .. } = &self[node];
        let is_needed = |other: &&Node| {
            kinds::is_library(&self[**other].object.resource)
                || (self[**other].is_pool && kinds::is_claim(&object.resource))
        };
        owners
            .iter()
            .chain(clusters)
            .chain(referents.iter().filter(is_needed))
            .copied()
            .filter(move |other| *other != node)
    }

    fn link(&mut self) {
        let kinds: BTreeSet<_> =
            self.vertices().map(|Vertex { id, .. }| (id.group.clone(), id.kind.clone())).collect();
        for node in self.nodes() {
            let object = &self[node].object;
            let is_claim = kinds::is_claim(&object.resource);
            let owner =
                |reference| Id::of_owner(reference, object.namespace()).iter().find_map(|id| self.find(id));
            let owners: Nodes = owners::all(&object.metadata).iter().filter_map(owner).collect();
            let referents: Nodes = references::of(object)
                .iter()
                .filter_map(|reference| self.resolve(reference, &kinds))
                .collect();
            owners.iter().for_each(|owner| _ = self.0[*owner].children.insert(node));
            for referent in &referents {
                self.0[*referent].referrers.insert(node);
                self.0[*referent].is_pool |= is_claim;
            }
            (self.0[node].owners, self.0[node].referents) = (owners, referents);
        }
    }

    fn resolve(&self, reference: &Reference, kinds: &BTreeSet<(String, String)>) -> Option<Node> {
        let fits = |(group, kind): &&(String, String)| {
            *kind == reference.kind && reference.group.as_ref().is_none_or(|wanted| wanted == group)
        };
        kinds.iter().filter(fits).cloned().find_map(|(group, kind)| {
            let id = Id { group, kind, namespace: reference.namespace.clone(), name: reference.name.clone() };
            self.find(&id).or_else(|| self.find(&Id { namespace: String::new(), ..id }))
        })
    }

    /// What names no Cluster itself belongs where its owners do.
    fn assign_clusters(&mut self) {
        let named: Vec<_> = self.nodes().map(|node| self.cluster_named_by(node)).collect();
        for (node, cluster) in
            named.iter().enumerate().filter_map(|(node, cluster)| Some((node, (*cluster)?)))
        {
            let heirs = |owner: Node| {
                self[owner].children.iter().copied().filter(|child| named[*child].is_none()).collect()
            };
            for member in Self::spread([node], heirs) {
                self.0[member].clusters.insert(cluster);
            }
        }
    }

    fn cluster_named_by(&self, node: Node) -> Option<Node> {
        let object = &self[node].object;
        if object.resource.is::<Cluster>() {
            return Some(node);
        }
        let by_name = if object.resource.is::<Secret>() { secrets::cluster_of(object.name()) } else { None };
        let names =
            [object.body["spec"]["clusterName"].as_str(), object.label(labels::CLUSTER_NAME), by_name];
        let cluster = |name| self.find(&Id::new(&Resource::of::<Cluster>(), object.namespace(), name));
        names.into_iter().flatten().find_map(cluster)
    }
}

impl std::ops::Index<Node> for Graph {
    type Output = Vertex;

    fn index(&self, node: Node) -> &Vertex {
        &self.0[node]
    }
}

impl Vertex {
    /// Whether two management clusters that both had it would act against each other.
    pub(crate) fn is_exclusive(&self) -> bool {
        let kind = &self.object.resource;
        let has_controller =
            kinds::reports_pause(&self.object) || kinds::is_claim(kind) || kinds::is_address(kind);
        self.is_pool || (has_controller && !kinds::is_library(kind) && !self.id.namespace.is_empty())
    }

    /// Whether it needs a pause of its own, because that of no Cluster is sure to stop its controller.
    pub(crate) fn needs_hold(&self) -> bool {
        let kind = &self.object.resource;
        let has_controller =
            kinds::reports_pause(&self.object) || kinds::is_claim(kind) || kinds::is_library(kind);
        kind.is::<Cluster>() || self.is_pool || (has_controller && self.clusters.is_empty())
    }
}
