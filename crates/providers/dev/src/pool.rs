//! The DevMachinePool controller: keeps as many DevMachines as its MachinePool asks for, in either backend.
//!
//! The MachinePool gives each a Machine. A host is removed by deleting that Machine, so that its Node is drained.

mod member;
mod scaling;
#[cfg(test)]
mod tests;

use std::convert::Infallible;

use keelwright_api::cluster::MachinePool;
use keelwright_api::dev::{DevCluster, DevMachinePool};
use keelwright_api::meta::Condition;
use keelwright_api::replicas::listed;
use keelwright_contract::owners;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, Wait};
use keelwright_object::ApiObject;

use self::member::Member;
use self::scaling::DesiredHosts;
use crate::related::dev_cluster_name;
use crate::{ready, reasons};

const REPLICAS_READY: &str = "ReplicasReady";

pub(crate) struct PoolController;

type PoolPlan = Plan<DevMachinePool>;

#[derive(Default)]
pub(crate) struct Observed {
    pool: Option<MachinePool>,
    dev_cluster: Option<DevCluster>,
    members: Vec<Member>,
}

impl Controller for PoolController {
    type Object = DevMachinePool;
    type Observed = Observed;
    type Action = Infallible;

    const FINALIZER: Option<&'static str> = Some(DevMachinePool::FINALIZER);

    async fn observe(
        &self,
        object: &DevMachinePool,
        context: &Context,
        view: &View,
    ) -> Result<Observed, Error> {
        let mut observed = Observed::default();
        if let Some(name) = owners::name_of::<MachinePool>(object) {
            observed.pool = view.get(object.namespace(), &name).await?;
        }
        if let Some(name) = context.cluster.as_ref().and_then(dev_cluster_name) {
            observed.dev_cluster = view.get(object.namespace(), name).await?;
        }
        observed.members = member::observe(object, observed.pool.as_ref(), view).await?;
        Ok(observed)
    }

    fn plan(object: &DevMachinePool, observed: &Observed, context: &Context) -> PoolPlan {
        let mut plan = Plan::new(object, context);
        let members = &observed.members;
        members.iter().for_each(|member| plan.share(&member.host));
        members.iter().for_each(|member| plan.abandon(member.name()));
        let staying = members.iter().filter(|member| !member.is_leaving());
        plan.count_children(staying.map(|member| &member.host), object.spec.provider_id_list.len());

        let outcome = if object.is_deleting() {
            delete(&mut plan, members)
        } else {
            DesiredHosts::of(object, observed).and_then(|desired| desired.reconcile(&mut plan, members))
        };
        report(&mut plan, members, outcome);
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

fn delete(plan: &mut PoolPlan, members: &[Member]) -> Result<(), Wait> {
    if members.is_empty() {
        plan.release();
        return Ok(());
    }
    for Member { host, machine } in members {
        match machine {
            Some(machine) => plan.delete(machine),
            None => plan.delete(host),
        }
    }
    let message = format!("{} must be deleted first", listed("DevMachine", members.iter().map(Member::name)));
    Err(Wait { reason: reasons::DELETING, message })
}

fn report(plan: &mut PoolPlan, members: &[Member], outcome: Result<(), Wait>) {
    let object = &mut plan.object;
    if !object.is_deleting() {
        let own_id = format!("dev:////{}", object.key());
        object.spec.provider_id.get_or_insert(own_id);
        object.spec.provider_id_list =
            members.iter().filter_map(|one| one.host.spec.provider_id.clone()).collect();
    }
    let status = object.status.get_or_insert_default();
    status.infrastructure_machine_kind = Some("DevMachine".into());
    status.replicas = i32::try_from(members.len()).ok();
    status.instances = members.iter().map(Member::instance).collect();
    status.ready = status.ready.filter(|was| *was).or(Some(outcome.is_ok()));
    status.conditions.set(match &outcome {
        Ok(()) => Condition::new(REPLICAS_READY, true, "Ready"),
        Err(wait) => Condition::new(REPLICAS_READY, false, wait.reason).with_message(&wait.message),
    });
    status.conditions.set(ready(&status.conditions, &[REPLICAS_READY]));
    if let Err(wait) = outcome {
        plan.wait(wait.reason, wait.message);
    }
}
