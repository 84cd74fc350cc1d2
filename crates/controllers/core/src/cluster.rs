//! The Cluster controller: ties infrastructure, control plane and workers together, and deletes them in order.

mod deletion;
mod initialization;
mod status;
#[cfg(test)]
mod tests;

use std::fmt;

use k8s_openapi::api::core::v1::{Node, Secret};
use keelwright_api::addons::ClusterResourceSetBinding;
use keelwright_api::cluster::{Cluster, ClusterClass, Machine, MachineDeployment, MachinePool, MachineSet};
use keelwright_api::condition_types::DELETING;
use keelwright_api::meta::{Condition, ConditionGate};
use keelwright_contract::membership::is_control_plane;
use keelwright_engine::kubeconfig::{Issue, Secrets};
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, Unreachable, View};
use keelwright_object::ApiObject;

use crate::nodes::BestEffortWrite;
use crate::provider::Part;
use crate::{leftover_nodes, legacy_status, restore};

pub(crate) struct ClusterController;

type ClusterPlan = Plan<Cluster, Action>;

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    IssueKubeconfig(Issue),
    DeleteNode(BestEffortWrite),
}

impl From<Issue> for Action {
    fn from(issue: Issue) -> Self {
        Self::IssueKubeconfig(issue)
    }
}

impl From<BestEffortWrite> for Action {
    fn from(deletion: BestEffortWrite) -> Self {
        Self::DeleteNode(deletion)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IssueKubeconfig(issue) => issue.fmt(f),
            Self::DeleteNode(deletion) => deletion.fmt(f),
        }
    }
}

#[derive(Default)]
pub(crate) struct Observed {
    infrastructure: Option<Part>,
    control_plane: Option<Part>,
    deployments: Vec<MachineDeployment>,
    pools: Vec<MachinePool>,
    sets: Vec<MachineSet>,
    control_plane_machines: Vec<Machine>,
    worker_machines: Vec<Machine>,
    /// They count unless the Cluster has availability gates of its own.
    class_gates: Vec<ConditionGate>,
    /// Why the cluster's API server is out of reach, if it is.
    outage: Option<Unreachable>,
    /// Only if it falls to the Cluster to keep the kubeconfig, because no control plane does.
    secrets: Option<Secrets>,
    /// All Secrets with the cluster's label, once a deleted Cluster has no Machines left.
    remaining_secrets: Vec<Secret>,
    /// Likewise only then.
    binding: Option<ClusterResourceSetBinding>,
    /// Only while the Nodes of deleted owners are left to the Cluster.
    nodes: Option<Vec<Node>>,
}

impl Controller for ClusterController {
    type Object = Cluster;
    type Observed = Observed;
    type Action = Action;

    const FINALIZER: Option<&'static str> = Some(Cluster::FINALIZER);
    const STATE: &'static [&'static dyn Declared] =
        &[&restore::PARTS_AWAITED, &restore::OVERRIDDEN, &initialization::STARTED_STANDALONE];

    async fn observe(&self, cluster: &Cluster, _: &Context, view: &View) -> Result<Observed, Error> {
        let namespace = cluster.namespace();
        let name = cluster.name();
        let spec = &cluster.spec;
        let machines: Vec<Machine> = view.in_cluster(namespace, name).await?;
        let is_emptied = cluster.is_deleting() && machines.is_empty();
        let (control_plane_machines, worker_machines) = machines.into_iter().partition(is_control_plane);
        let keeps_kubeconfig = has_standalone_control_plane(cluster) && !cluster.is_deleting();
        let class: Option<ClusterClass> = match cluster.class() {
            Some((namespace, name)) if spec.availability_gates.is_empty() => {
                view.get(namespace, name).await?
            }
            _ => None,
        };
        Ok(Observed {
            infrastructure: Part::observe_optional(cluster, spec.infrastructure_ref.as_ref(), view).await?,
            control_plane: Part::observe_optional(cluster, spec.control_plane_ref.as_ref(), view).await?,
            deployments: view.in_cluster(namespace, name).await?,
            pools: view.in_cluster(namespace, name).await?,
            sets: view.in_cluster(namespace, name).await?,
            control_plane_machines,
            worker_machines,
            class_gates: class.map(|class| class.spec.availability_gates).unwrap_or_default(),
            outage: view.workload(namespace, name).await?.err(),
            secrets: if keeps_kubeconfig { Some(Secrets::observe(cluster, view).await?) } else { None },
            nodes: leftover_nodes::observe(cluster, view).await?,
            remaining_secrets: if is_emptied { view.in_cluster(namespace, name).await? } else { Vec::new() },
            binding: if is_emptied { view.get(namespace, name).await? } else { None },
        })
    }

    fn plan(cluster: &Cluster, observed: &Observed, context: &Context) -> ClusterPlan {
        let mut plan = Plan::new(cluster, context);
        if cluster.spec.topology.is_some() {
            plan.keep_restore_override();
        }
        initialization::plan(&mut plan, observed, context);
        let deleting = if cluster.is_deleting() {
            deletion::plan(&mut plan, observed, context)
        } else {
            restore::reset(&mut plan);
            if let Some(nodes) = &observed.nodes {
                let machines = observed.control_plane_machines.iter().chain(&observed.worker_machines);
                leftover_nodes::plan(&mut plan, nodes, machines, &observed.pools);
            }
            Condition::new(DELETING, false, "NotDeleting")
        };
        plan.object.status.get_or_insert_default().conditions.set(deleting);
        status::plan(&mut plan, observed);
        legacy_status::of_cluster(
            &mut plan.object,
            observed.infrastructure.as_ref(),
            observed.control_plane.as_ref(),
        );
        if status::is_interim(cluster, &plan.object) {
            plan.mark_status_interim();
        }
        plan
    }

    async fn act(&self, action: Action, effects: &Effects) -> Result<(), Error> {
        match action {
            Action::IssueKubeconfig(issue) => issue.run(effects).await?,
            Action::DeleteNode(deletion) => deletion.run(effects).await,
        }
        Ok(())
    }
}

/// Whether the control plane is nothing but Machines. A topology fills in its references later.
fn has_standalone_control_plane(cluster: &Cluster) -> bool {
    cluster.spec.control_plane_ref.is_none() && cluster.spec.topology.is_none()
}
