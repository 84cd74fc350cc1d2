//! The result of a preview. Its JSON form is public: `docs/reference/plan.md` describes it.

use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Preview {
    pub summary: Summary,
    /// Those that belong to no single cluster, such as a class and its templates.
    pub objects: Vec<ObjectChange>,
    /// Every cluster that the edits reach, even if nothing changes in it.
    pub clusters: Vec<ClusterPreview>,
    pub unforeseen: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub clusters: usize,
    pub clusters_changed: usize,
    pub clusters_waiting: usize,
    /// In place.
    pub machines_updated: usize,
    pub machines_replaced: usize,
    pub machines_created: usize,
    pub machines_deleted: usize,
    /// How many MachinePools change. Their Machines are in none of the counts above.
    pub pools_changed: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ClusterPreview {
    pub namespace: String,
    pub name: String,
    pub objects: Vec<ObjectChange>,
    /// In the order in which they can begin.
    pub rollouts: Vec<Rollout>,
    /// The MachinePools that change. Their providers decide what that does to their Machines.
    pub pools: Vec<String>,
    /// What is still blocked once everything else has happened.
    pub waiting: Vec<Blocker>,
    /// What may follow that no planner of ours can tell.
    pub unforeseen: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Change,
    /// Of a Machine, in place.
    Update,
    Replace,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectChange {
    pub action: Action,
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// Only for a change.
    pub fields: Vec<FieldChange>,
}

/// A value is absent where the field is, and hidden where it may be a secret.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FieldChange {
    pub action: Action,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
}

/// What happens to the Machines of one control plane, MachineDeployment or MachineSet.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub kind: String,
    pub name: String,
    /// It was replacing Machines before the edits.
    pub under_way: bool,
    /// The present Machines that are updated, and then those that go, each in order.
    pub machines: Vec<MachineChange>,
    /// How many new Machines replace none.
    pub created: usize,
    /// How many new Machines are replaced in their turn, as in an upgrade over several versions.
    pub interim: usize,
    pub templates: Vec<TemplateChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MachineChange {
    pub action: Action,
    pub name: String,
    /// Fields of its owner.
    pub because: Vec<String>,
}

/// A reference that comes to name another template, and how the two differ.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TemplateChange {
    pub reference: String,
    pub kind: String,
    pub before: String,
    pub after: String,
    pub fields: Vec<FieldChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Blocker {
    pub kind: String,
    pub name: String,
    pub reason: String,
    pub message: String,
}

impl Preview {
    pub(crate) fn new(
        objects: Vec<ObjectChange>,
        clusters: Vec<ClusterPreview>,
        unforeseen: Vec<String>,
    ) -> Self {
        Self { summary: Summary::of(&clusters), objects, clusters, unforeseen }
    }

    pub fn has_changes(&self) -> bool {
        !self.objects.is_empty() || self.summary.clusters_changed > 0
    }
}

impl ClusterPreview {
    pub fn has_changes(&self) -> bool {
        !self.objects.is_empty() || !self.rollouts.is_empty()
    }

    /// Whether its class could not be applied to it until the user corrects something.
    pub fn is_blocked(&self) -> bool {
        let is_of_topology = |blocker: &&Blocker| blocker.kind == "Cluster";
        self.waiting
            .iter()
            .filter(is_of_topology)
            .any(|blocker| keelwright_topology::needs_correction(&blocker.reason))
    }
}

impl Summary {
    pub fn of(clusters: &[ClusterPreview]) -> Self {
        let rollouts = || clusters.iter().flat_map(|cluster| &cluster.rollouts);
        let machines = |action| {
            rollouts()
                .flat_map(|rollout| &rollout.machines)
                .filter(|machine| machine.action == action)
                .count()
        };
        Self {
            clusters: clusters.len(),
            clusters_changed: clusters.iter().filter(|cluster| cluster.has_changes()).count(),
            clusters_waiting: clusters.iter().filter(|cluster| !cluster.waiting.is_empty()).count(),
            machines_updated: machines(Action::Update),
            machines_replaced: machines(Action::Replace),
            machines_created: rollouts().map(|rollout| rollout.created).sum(),
            machines_deleted: machines(Action::Delete),
            pools_changed: clusters.iter().map(|cluster| cluster.pools.len()).sum(),
        }
    }
}
