//! A set of objects, and the relations between them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Secret;
use keelwright_api::cluster::Cluster;
use keelwright_api::labels;
use keelwright_contract::{membership, owners, secrets};
use keelwright_object::{ApiObject, Object, Resource};

use crate::references::{self, Reference};
use crate::{Id, kinds};

/// An object's position in its [`Graph`].
pub(crate) type Position = usize;
pub(crate) type Positions = BTreeSet<Position>;

pub(crate) struct Vertex {
    pub(crate) id: Id,
    pub(crate) object: Object,
    pub(crate) owners: Positions,
    pub(crate) children: Positions,
    /// What its spec names.
    pub(crate) referents: Positions,
    pub(crate) referrers: Positions,
    /// The Clusters that it belongs to. Only what several of them own has more than one.
    pub(crate) clusters: Positions,
    /// Whether it is one of our address pools, or what some claim refers to as its pool.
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
            owners: Positions::new(),
            children: Positions::new(),
            referents: Positions::new(),
            referrers: Positions::new(),
            clusters: Positions::new(),
        });
        let mut graph = Self(vertices.collect());
        graph.link();
        graph.assign_clusters();
        graph
    }

    pub(crate) fn positions(&self) -> std::ops::Range<Position> {
        0..self.0.len()
    }

    pub(crate) fn vertices(&self) -> std::slice::Iter<'_, Vertex> {
        self.0.iter()
    }

    pub(crate) fn into_objects(self) -> impl Iterator<Item = Object> {
        self.0.into_iter().map(|vertex| vertex.object)
    }

    pub(crate) fn find(&self, id: &Id) -> Option<Position> {
        self.0.binary_search_by(|vertex| vertex.id.cmp(id)).ok()
    }

    /// The graph of some of the objects.
    pub(crate) fn part(&self, positions: &Positions) -> Self {
        Self::new(positions.iter().map(|position| self[*position].object.clone()))
    }

    /// The roots, and whatever `next` leads to from them.
    pub(crate) fn reachable(
        roots: impl IntoIterator<Item = Position>,
        next: impl Fn(Position) -> Vec<Position>,
    ) -> Positions {
        let mut reached = Positions::new();
        let mut frontier: Vec<_> = roots.into_iter().collect();
        while let Some(position) = frontier.pop() {
            if reached.insert(position) {
                frontier.extend(next(position));
            }
        }
        reached
    }

    /// Orders objects so that each comes in a later wave than its owners, its Cluster, and its class or pool. Created
    /// in this order or deleted in the reverse, no object is ever exposed to a controller or the garbage collector.
    pub(crate) fn waves(&self, positions: &Positions) -> Vec<Vec<Position>> {
        let mut waves = Vec::new();
        let mut left = positions.clone();
        while !left.is_empty() {
            let is_ready =
                |position: &Position| self.predecessors(*position).all(|other| !left.contains(&other));
            let mut wave: Vec<_> = left.iter().copied().filter(is_ready).collect();
            if wave.is_empty() {
                // The API server allows a cycle of owners. A Cluster still goes before its members.
                let is_cluster = |position: &Position| self[*position].object.resource.is::<Cluster>();
                wave.extend(left.iter().copied().find(is_cluster).or(left.first().copied()));
            }
            for position in &wave {
                left.remove(position);
            }
            waves.push(wave);
        }
        waves
    }

    pub(crate) fn ids_in_waves(&self, positions: &Positions) -> Vec<Vec<Id>> {
        let ids = |wave: Vec<Position>| wave.into_iter().map(|position| self[position].id.clone()).collect();
        self.waves(positions).into_iter().map(ids).collect()
    }

    fn predecessors(&self, position: Position) -> impl Iterator<Item = Position> {
        let Vertex { object, owners, clusters, referents, .. } = &self[position];
        let is_needed = |other: &&Position| {
            kinds::is_reusable(&self[**other].object.resource)
                || (self[**other].is_pool && kinds::is_claim(&object.resource))
        };
        owners
            .iter()
            .chain(clusters)
            .chain(referents.iter().filter(is_needed))
            .copied()
            .filter(move |other| *other != position)
    }

    fn link(&mut self) {
        let kinds: BTreeSet<_> =
            self.vertices().map(|Vertex { id, .. }| (id.group.clone(), id.kind.clone())).collect();
        for position in self.positions() {
            let object = &self[position].object;
            let is_claim = kinds::is_claim(&object.resource);
            let owner =
                |reference| Id::of_owner(reference, object.namespace()).iter().find_map(|id| self.find(id));
            let owners: Positions = owners::all(&object.metadata).iter().filter_map(owner).collect();
            let referents: Positions = references::of(object)
                .iter()
                .filter_map(|reference| self.resolve(reference, &kinds))
                .collect();
            for owner in &owners {
                self.0[*owner].children.insert(position);
            }
            for referent in &referents {
                self.0[*referent].referrers.insert(position);
                self.0[*referent].is_pool |= is_claim;
            }
            self.0[position].owners = owners;
            self.0[position].referents = referents;
        }
    }

    fn resolve(&self, reference: &Reference, kinds: &BTreeSet<(String, String)>) -> Option<Position> {
        let fits = |(group, kind): &&(String, String)| {
            *kind == reference.kind && reference.group.as_ref().is_none_or(|wanted| wanted == group)
        };
        kinds.iter().filter(fits).cloned().find_map(|(group, kind)| {
            let id = Id { group, kind, namespace: reference.namespace.clone(), name: reference.name.clone() };
            self.find(&id).or_else(|| self.find(&Id { namespace: String::new(), ..id }))
        })
    }

    /// An object that names no Cluster belongs to its owners' Clusters.
    fn assign_clusters(&mut self) {
        let named: Vec<_> = self.positions().map(|position| self.cluster_named_by(position)).collect();
        for (position, cluster) in
            named.iter().enumerate().filter_map(|(position, cluster)| Some((position, (*cluster)?)))
        {
            let dependents = |owner: Position| {
                self[owner].children.iter().copied().filter(|child| named[*child].is_none()).collect()
            };
            for member in Self::reachable([position], dependents) {
                self.0[member].clusters.insert(cluster);
            }
        }
    }

    fn cluster_named_by(&self, position: Position) -> Option<Position> {
        let object = &self[position].object;
        if object.resource.is::<Cluster>() {
            return Some(position);
        }
        let by_name = if object.resource.is::<Secret>() { secrets::cluster_of(object.name()) } else { None };
        // The label still counts where the spec names a Cluster that is not in the graph.
        let names = [
            membership::cluster_named_by(&object.metadata, &object.body["spec"]),
            object.label(labels::CLUSTER_NAME),
            by_name,
        ];
        let cluster = |name| self.find(&Id::new(&Resource::of::<Cluster>(), object.namespace(), name));
        names.into_iter().flatten().find_map(cluster)
    }
}

impl std::ops::Index<Position> for Graph {
    type Output = Vertex;

    fn index(&self, position: Position) -> &Vertex {
        &self.0[position]
    }
}

impl Vertex {
    /// Whether two management clusters that both had it would act against each other.
    pub(crate) fn is_exclusive(&self) -> bool {
        let kind = &self.object.resource;
        let has_controller =
            kinds::reports_pause(&self.object) || kinds::is_claim(kind) || kinds::is_address(kind);
        self.is_pool || (has_controller && !kinds::is_reusable(kind) && !self.id.namespace.is_empty())
    }

    /// Whether it needs a pause of its own, because that of no Cluster is sure to stop its controller.
    pub(crate) fn needs_hold(&self) -> bool {
        let kind = &self.object.resource;
        let has_controller =
            kinds::reports_pause(&self.object) || kinds::is_claim(kind) || kinds::is_reusable(kind);
        kind.is::<Cluster>() || self.is_pool || (has_controller && self.clusters.is_empty())
    }
}
