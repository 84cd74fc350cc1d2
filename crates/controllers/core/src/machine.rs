//! The Machine controller: joins a bootstrap config, a host and a Node, and takes them apart again.

mod deletion;
mod drain;
#[cfg(test)]
mod fixture;
mod node;
mod node_sync;
mod provisioning;
mod readiness;
#[cfg(test)]
mod tests;
mod update;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::labels;
use keelwright_contract::{in_place, owners};
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, Unreachable, View};
use keelwright_object::ApiObject;

pub(crate) use self::deletion::cluster_is_deleting;
use self::deletion::stage;
use self::node::NodeLookup;
pub(crate) use self::node_sync::sync_taints;
pub use self::node_sync::{KeyPattern, NodeSync};
pub(crate) use self::provisioning::report_bootstrap;
use crate::legacy_status;
use crate::members::has_joined;
use crate::nodes::BestEffortWrite;
use crate::provider::Part;
use crate::restore;

pub(crate) struct MachineController {
    pub(crate) node_sync: Arc<NodeSync>,
}

type MachinePlan = Plan<Machine, BestEffortWrite>;

pub(crate) struct Observed {
    bootstrap: Option<Part>,
    infrastructure: Part,
    /// The Nodes with the Machine's provider ID.
    nodes: Result<Vec<Node>, Unreachable>,
    /// Empty unless the Machine is being deleted.
    unowned_data: Option<restore::UnownedData>,
    deletion_inputs: deletion::DeletionInputs,
    /// `None` unless the Machine is being updated, and has a Node to drain for that.
    update_contents: Option<drain::NodeContents>,
    node_sync: Arc<NodeSync>,
}

impl Controller for MachineController {
    type Object = Machine;
    type Observed = Observed;
    type Action = BestEffortWrite;

    const FINALIZER: Option<&'static str> = Some(Machine::FINALIZER);
    const STATE: &'static [&'static dyn Declared] = &[
        &restore::PARTS_AWAITED,
        &restore::OVERRIDDEN,
        &stage::PRE_DRAIN_HOOKS_BEGAN,
        &stage::DRAIN_BEGAN,
        &stage::VOLUME_DETACH_BEGAN,
        &stage::PRE_TERMINATE_HOOKS_BEGAN,
        &stage::NODE_DELETION_BEGAN,
        &update::DRAIN_BEGAN,
    ];

    async fn observe(&self, machine: &Machine, context: &Context, view: &View) -> Result<Observed, Error> {
        let mut observed = Observed {
            bootstrap: Part::observe_optional(machine, machine.spec.bootstrap.config_ref.as_ref(), view)
                .await?,
            infrastructure: Part::observe(machine, &machine.spec.infrastructure_ref, view).await?,
            unowned_data: restore::unowned_data(machine, &machine.spec.bootstrap, view).await?,
            nodes: Ok(Vec::new()),
            deletion_inputs: deletion::DeletionInputs::default(),
            update_contents: None,
            node_sync: self.node_sync.clone(),
        };
        let Some(provider_id) = provisioning::provider_id(machine, &observed.infrastructure) else {
            return Ok(observed);
        };
        if cluster_is_deleting(context) && machine.is_deleting() {
            return Ok(observed);
        }
        let workload = view.workload(machine.namespace(), &machine.spec.cluster_name).await?;
        observed.nodes = match workload.as_ref().map(|workload| workload.nodes_with_provider_id(&provider_id))
        {
            Ok(Ok(nodes)) => Ok(nodes),
            // A failed reconcile has no plan, and only a plan can notice that a time limit has run out.
            Ok(Err(error)) if machine.is_deleting() => {
                Err(Unreachable::NoAnswer { since: context.now, cause: error.to_string() })
            }
            Ok(Err(error)) => return Err(error),
            Err(unreachable) => Err(unreachable.clone()),
        };
        let node = workload.as_ref().ok().zip(NodeLookup::of(machine, &observed.nodes).node());
        if machine.is_deleting() {
            observed.deletion_inputs =
                deletion::DeletionInputs::observe(machine, node, context, view).await?;
        } else if let Some(node) = node.filter(|_| in_place::is_updating(machine)) {
            observed.update_contents = update::observe_contents(machine, node, view).await?;
        }
        Ok(observed)
    }

    fn plan(machine: &Machine, observed: &Observed, context: &Context) -> MachinePlan {
        let mut plan = Plan::new(machine, context);
        // A copied manifest has the original's provider ID, and must leave the original's Node alone.
        let node_lookup = if observed.infrastructure.is_foreign {
            NodeLookup::Absent
        } else {
            NodeLookup::of(machine, &observed.nodes)
        };
        provisioning::plan(&mut plan, observed);
        if machine.is_deleting() {
            deletion::plan(&mut plan, observed, &node_lookup, context);
        } else {
            join_cluster(&mut plan.object, context.cluster.as_ref());
            deletion::reset(&mut plan);
            node::report(&mut plan, &node_lookup, context.now);
            if let Some(node) = node_lookup.node() {
                node_sync::plan(&mut plan, node, &observed.infrastructure, &observed.node_sync);
            }
        }
        update::plan(&mut plan, observed, &node_lookup, context);
        readiness::plan(&mut plan, observed, context.now);
        legacy_status::of_machine(&mut plan.object, observed.bootstrap.as_ref(), &observed.infrastructure);
        if !machine.is_deleting() && !has_joined(&plan.object) {
            plan.mark_status_interim();
        }
        plan
    }

    async fn act(&self, action: BestEffortWrite, effects: &Effects) -> Result<(), Error> {
        action.run(effects).await;
        Ok(())
    }
}

fn join_cluster(machine: &mut Machine, cluster: Option<&Cluster>) {
    machine.set_label(labels::CLUSTER_NAME, machine.spec.cluster_name.clone());
    if let Some(cluster) = cluster.filter(|cluster| !cluster.is_deleting())
        && (is_standalone(machine) || owners::name_of::<Cluster>(machine).is_some())
    {
        owners::add(machine, cluster);
    }
}

/// Whether no MachineSet, pool or control plane manages the Machine. Labels count as well as owners,
/// because a restore may drop the owners.
pub(crate) fn is_standalone(machine: &Machine) -> bool {
    let managers = [labels::SET_NAME, labels::POOL_NAME, labels::CONTROL_PLANE_NAME];
    owners::controller(machine).is_none() && managers.iter().all(|label| machine.label(label).is_none())
}
