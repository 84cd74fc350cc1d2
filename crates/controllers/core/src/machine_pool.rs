//! MachinePool: workers whose number a provider regulates. This controller makes no host, and only follows.
//!
//! A provider that has an object for each host gets a Machine for each ([`machines`]), which looks after the
//! Node. For any other, the pool does that itself ([`nodes`]).

mod deletion;
mod machines;
mod nodes;
mod status;
#[cfg(test)]
mod tests;

use std::convert::Infallible;

use k8s_openapi::api::core::v1::Node;
use keelwright_api::cluster::{Machine, MachinePool};
use keelwright_api::condition_types::{DELETING, INFRASTRUCTURE_READY, READY};
use keelwright_api::meta::Condition;
use keelwright_client::Scope;
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View};
use keelwright_object::{ApiObject, Object};

use crate::legacy_status;
use crate::machine::{cluster_is_deleting, report_bootstrap};
use crate::machine_set::budget;
use crate::members;
use crate::provider::{Milestone, Part};
use crate::restore::{self, UnownedData};

pub(crate) struct MachinePoolController;

type PoolPlan = Plan<MachinePool>;

pub(crate) struct Observed {
    bootstrap: Option<Part>,
    infrastructure: Part,
    machines: Vec<Machine>,
    /// The provider's objects for single hosts.
    hosts: Vec<Object>,
    /// All of the cluster's Nodes, or why they cannot be read.
    nodes: Result<Vec<Node>, String>,
    unowned_data: Option<UnownedData>,
}

impl Observed {
    fn has_machines(&self) -> bool {
        machines::host_kind(&self.infrastructure).is_some() || !self.machines.is_empty()
    }
}

impl Controller for MachinePoolController {
    type Object = MachinePool;
    type Observed = Observed;
    type Action = Infallible;

    const FINALIZER: Option<&'static str> = Some(MachinePool::FINALIZER);
    const STATE: &'static [&'static dyn Declared] =
        &[&restore::PARTS_AWAITED, &restore::OVERRIDDEN, &deletion::NODES_SINCE, &budget::ROUNDS];

    async fn observe(&self, pool: &MachinePool, context: &Context, view: &View) -> Result<Observed, Error> {
        let spec = &pool.spec.template.spec;
        let infrastructure = Part::observe(pool, &spec.infrastructure_ref, view).await?;
        let (machines, hosts) = machines::observe(pool, &infrastructure, view).await?;
        let needs_no_nodes = pool.is_deleting() && cluster_is_deleting(context);
        Ok(Observed {
            bootstrap: Part::observe_optional(pool, spec.bootstrap.config_ref.as_ref(), view).await?,
            infrastructure,
            machines,
            hosts,
            nodes: if needs_no_nodes { Ok(Vec::new()) } else { all_nodes(pool, view).await? },
            unowned_data: restore::unowned_data(pool, &spec.bootstrap, view).await?,
        })
    }

    fn plan(pool: &MachinePool, observed: &Observed, context: &Context) -> PoolPlan {
        let mut plan = Plan::new(pool, context);
        members::join_cluster(&mut plan.object, context.cluster.as_ref());
        for part in observed.bootstrap.iter().chain([&observed.infrastructure]) {
            part.label(&mut plan, &pool.spec.cluster_name);
            if let Some(object) = part.object() {
                plan.adopt(object);
            }
        }
        take_bootstrap(&mut plan.object, observed.bootstrap.as_ref());
        let is_listed = take_infrastructure(&mut plan.object, &observed.infrastructure);
        machines::plan(&mut plan, observed, context.now);
        let deleting = if pool.is_deleting() {
            deletion::plan(&mut plan, observed, context)
        } else {
            deletion::reset(&mut plan);
            if is_listed
                && !observed.has_machines()
                && let Ok(nodes) = &observed.nodes
            {
                nodes::plan(&mut plan, nodes);
            }
            Condition::new(DELETING, false, "NotDeleting")
        };
        plan.object.status.get_or_insert_default().conditions.set(deleting);
        status::plan(&mut plan, observed, context.now);
        legacy_status::of_pool(&mut plan.object, observed.bootstrap.as_ref(), &observed.infrastructure);
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

/// A failure to list them must not fail the reconcile: hosts need their Machines before any Node exists.
async fn all_nodes(pool: &MachinePool, view: &View) -> Result<Result<Vec<Node>, String>, Error> {
    let workload = view.workload(pool.namespace(), &pool.spec.cluster_name).await?;
    match workload.map(|workload| workload.list(&Scope::default())) {
        Ok(Err(Error::Loading)) => Err(Error::Loading),
        Ok(listed) => Ok(listed.map_err(|error| error.to_string())),
        Err(unreachable) => Ok(Err(unreachable.to_string())),
    }
}

/// Unlike a Machine, a pool follows its config to other data, which its future hosts boot from.
fn take_bootstrap(pool: &mut MachinePool, config: Option<&Part>) {
    let ready = config.filter(|config| config.has_reached(Milestone::DataSecretCreated));
    let name = ready.and_then(|config| config.text("/status/dataSecretName"));
    if name.is_some() && !pool.is_deleting() {
        pool.spec.template.spec.bootstrap.data_secret_name = name;
    }
    let bootstrap = &pool.spec.template.spec.bootstrap;
    let status = pool.status.get_or_insert_default();
    report_bootstrap(bootstrap, config, &mut status.initialization, &mut status.conditions);
}

/// Returns whether `spec.providerIDList` now holds the provider's current list of hosts.
fn take_infrastructure(pool: &mut MachinePool, infrastructure: &Part) -> bool {
    // Some providers take `ready` back while they scale.
    let was_provisioned = pool.status.as_ref().is_some_and(status::is_provisioned);
    let is_provisioned = infrastructure.has_reached(Milestone::PoolProvisioned)
        || (was_provisioned && infrastructure.object().is_some());
    let mut listed: Vec<String> = infrastructure.field("/spec/providerIDList").unwrap_or_default();
    listed.retain(|id| !id.is_empty());
    let replicas: Option<i32> = infrastructure.field("/status/replicas");
    // A provider whose cloud gave no answer may report no hosts. That counts only if none is wanted either.
    let may_be_empty = pool.spec.replicas == Some(0) && replicas.is_none_or(|count| count <= 0);
    let is_listed = is_provisioned && (may_be_empty || !listed.is_empty());
    if is_listed && !pool.is_deleting() {
        pool.spec.provider_id_list = listed;
    }
    let status = pool.status.get_or_insert_default();
    status.replicas = replicas.or(i32::try_from(pool.spec.provider_id_list.len()).ok());
    if is_provisioned {
        status.initialization.infrastructure_provisioned = Some(true);
    }
    let passed = status::is_provisioned(status);
    status.conditions.set(infrastructure.mirror(READY, INFRASTRUCTURE_READY, passed, &status.conditions));
    is_listed
}
