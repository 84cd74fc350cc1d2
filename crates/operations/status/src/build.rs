//! Arranges a snapshot's objects under their clusters.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_api::meta::ContractRef;
use keelwright_contract::membership::is_control_plane;
use keelwright_contract::owners;
use keelwright_object::{ApiObject, Key, Object};
use serde_json::Value;

use crate::node::{Status, TreeNode, TreeRole};
use crate::snapshot::{GroupKind, Snapshot};
use crate::tree::Tree;

/// The kinds that name their cluster, owners before what they own.
const MEMBERS: [(&str, TreeRole); 4] = [
    ("MachineDeployment", TreeRole::Workers),
    (POOL, TreeRole::Workers),
    ("MachineSet", TreeRole::MachineSet),
    ("Machine", TreeRole::Machine),
];

const INFRASTRUCTURE: &str = "/spec/infrastructureRef";
const CONTROL_PLANE: &str = "/spec/controlPlaneRef";
const BOOTSTRAP: &str = "/spec/bootstrap/configRef";
/// Templates, except in a MachinePool.
const WORKER_PARTS: [&str; 2] =
    ["/spec/template/spec/bootstrap/configRef", "/spec/template/spec/infrastructureRef"];
const TEMPLATES: [&str; 3] =
    ["/spec/machineTemplate/spec/infrastructureRef", WORKER_PARTS[0], WORKER_PARTS[1]];
const POOL: &str = "MachinePool";

fn bindings() -> GroupKind {
    GroupKind::new("addons.cluster.x-k8s.io", "ClusterResourceSetBinding")
}

/// The kinds that trees are made of, as far as this snapshot reveals them.
pub fn kinds(snapshot: &Snapshot) -> BTreeSet<GroupKind> {
    let referring =
        ["Cluster", "Machine"].into_iter().flat_map(|kind| snapshot.of_kind(&GroupKind::core(kind)));
    let references =
        referring.flat_map(|object| [INFRASTRUCTURE, CONTROL_PLANE, BOOTSTRAP].map(|at| object.field(at)));
    let of_pools =
        snapshot.of_kind(&GroupKind::core(POOL)).flat_map(|pool| WORKER_PARTS.map(|at| pool.field(at)));
    let referred =
        references.chain(of_pools).flatten().map(|reference: ContractRef| GroupKind::from(&reference));
    let members = MEMBERS.map(|(kind, _)| GroupKind::core(kind));
    referred.chain(members).chain([GroupKind::core("Cluster"), bindings()]).collect()
}

/// The trees of those `clusters` that exist.
pub fn build(snapshot: &Snapshot, clusters: &[Key]) -> Vec<Tree> {
    let mut members: BTreeMap<Key, Vec<(TreeRole, &Object)>> = BTreeMap::new();
    for (kind, role) in MEMBERS {
        for object in snapshot.of_kind(&GroupKind::core(kind)) {
            let cluster: String = object.field("/spec/clusterName").unwrap_or_default();
            members.entry(Key::new(object.namespace(), cluster)).or_default().push((role, object));
        }
    }
    let trees = clusters.iter().filter_map(|key| {
        let cluster = snapshot.get(&GroupKind::core("Cluster"), key)?;
        Some(Builder { snapshot, cluster }.tree(members.remove(key).unwrap_or_default()))
    });
    trees.collect()
}

struct Builder<'a> {
    snapshot: &'a Snapshot,
    cluster: &'a Object,
}

impl Builder<'_> {
    fn tree(&self, members: Vec<(TreeRole, &Object)>) -> Tree {
        let mut control_plane = self.referred(TreeRole::ControlPlane, self.cluster, CONTROL_PLANE);
        let mut others = Vec::new();
        // In reverse order, children are built before their owners. They are kept here, by owner, until then.
        let mut owned: BTreeMap<String, Vec<TreeNode>> = BTreeMap::new();
        let mut unplaced: BTreeSet<_> = members.iter().map(|(_, object)| id(object)).collect();
        for (role, object) in members.into_iter().rev() {
            let mut node = self.node(role, object);
            unplaced.remove(&node.id());
            node.children.extend(owned.remove(&node.id()).into_iter().flatten().rev());
            let owner = owners::controller(object).map(|owner| format!("{}/{}", owner.kind, owner.name));
            match (owner.filter(|owner| unplaced.contains(owner)), &mut control_plane) {
                (Some(owner), _) => owned.entry(owner).or_default().push(node),
                (None, Some(parent)) if is_control_plane(object) => parent.children.insert(0, node),
                (None, _) => others.push(node),
            }
        }

        let mut root = TreeNode::of(TreeRole::Cluster, self.cluster);
        root.children.extend(self.referred(TreeRole::Infrastructure, self.cluster, INFRASTRUCTURE));
        root.children
            .extend(control_plane.into_iter().chain(others.into_iter().rev()).chain(self.resource_sets()));
        let infrastructure = self.cluster.field(INFRASTRUCTURE).and_then(|reference| self.target(&reference));
        Tree {
            namespace: self.cluster.namespace().into(),
            simulated: infrastructure
                .is_some_and(|object| object.body.pointer("/spec/backend/inMemory").is_some()),
            settled: root.is_settled(),
            waiting_for: root.blockers(),
            cluster: root,
        }
    }

    fn node(&self, role: TreeRole, object: &Object) -> TreeNode {
        let mut node = TreeNode::of(role, object);
        if role == TreeRole::Machine {
            let parts =
                [BOOTSTRAP, INFRASTRUCTURE].map(|at| self.referred(TreeRole::MachinePart, object, at));
            node.children.extend(parts.into_iter().flatten());
        }
        if object.resource.kind == POOL {
            let parts = WORKER_PARTS.map(|at| self.referred(TreeRole::MachinePart, object, at));
            node.children.extend(parts.into_iter().flatten());
        } else if matches!(role, TreeRole::ControlPlane | TreeRole::Workers) {
            let templates = TEMPLATES.into_iter().filter_map(|at| object.field::<ContractRef>(at));
            node.children.extend(templates.map(|to| TreeNode::named(TreeRole::Template, &to.kind, &to.name)));
        }
        node
    }

    /// The node for the reference at `pointer`. An object that is being deleted may lack it.
    fn referred(&self, role: TreeRole, from: &Object, pointer: &str) -> Option<TreeNode> {
        let reference: ContractRef = from.field(pointer)?;
        match self.target(&reference) {
            Some(object) => Some(self.node(role, object)),
            None if from.is_deleting() => None,
            None => {
                let mut missing = TreeNode::named(role, &reference.kind, &reference.name);
                missing.status = Some(Status::Missing);
                Some(missing)
            }
        }
    }

    fn target(&self, reference: &ContractRef) -> Option<&Object> {
        self.snapshot.get(&reference.into(), &Key::new(self.cluster.namespace(), &reference.name))
    }

    fn resource_sets(&self) -> Vec<TreeNode> {
        let binding = self.snapshot.get(&bindings(), &self.cluster.key());
        let entries: Vec<Value> =
            binding.and_then(|binding| binding.field("/spec/bindings")).unwrap_or_default();
        let names = entries.iter().filter_map(|entry| entry["clusterResourceSetName"].as_str());
        names.map(|name| TreeNode::named(TreeRole::ResourceSet, "ClusterResourceSet", name)).collect()
    }
}

fn id(object: &Object) -> String {
    format!("{}/{}", object.resource.kind, object.name())
}
