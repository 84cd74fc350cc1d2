//! The HostMachine controller: claims a Host, bootstraps or imports it, updates it in place, and releases it.

mod bootstrap;
mod claiming;
mod import;
mod observed;
mod planner;
mod update;

use std::sync::Arc;

use keelwright_api::condition_types::READY;
use keelwright_api::hosts::HostMachine;
use keelwright_api::meta::{Condition, MachineAddress, MachineAddressType};
use keelwright_contract::in_place;
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, Reason, View, Wait};
use keelwright_object::ApiObject;

pub use self::bootstrap::provider_id;
use self::observed::{Observed, READY_AT};
use self::planner::{MachinePlan, Planner, Stop};
use crate::action::Action;
use crate::reasons;
use crate::remote::Remote;

/// Health checks read this condition, and its reason `Failed`.
const BOOTSTRAP_COMPLETED: &str = "BootstrapCompleted";

pub(crate) struct MachineController(pub(crate) Arc<dyn Remote>);

impl Controller for MachineController {
    type Object = HostMachine;
    type Observed = Observed;
    type Action = Action;

    const FINALIZER: Option<&'static str> = Some(HostMachine::FINALIZER);
    const STATE: &'static [&'static dyn Declared] = &[&READY_AT, &claiming::RELEASED_AT];
    const WARNINGS: &'static [Reason] = &[reasons::FAILED, reasons::UPDATE_FAILED, reasons::TOO_FEW_HOSTS];

    async fn observe(&self, object: &HostMachine, context: &Context, view: &View) -> Result<Observed, Error> {
        Observed::read(self.0.clone(), object, context, view).await
    }

    fn plan(object: &HostMachine, observed: &Observed, context: &Context) -> MachinePlan {
        let mut plan = Plan::new(object, context);
        let planner = Planner { object, observed, context };
        if object.is_deleting() {
            claiming::release(&mut plan, planner);
            return plan;
        }
        // A running node is Ready whether or not SSH works, or a health check could replace it for that.
        if plan.state(&READY_AT).is_none() {
            let outcome = if object.spec.imported_node.is_some() {
                import::plan(&mut plan, planner)
            } else {
                bootstrap::plan(&mut plan, planner)
            };
            conclude(&mut plan, &[READY, BOOTSTRAP_COMPLETED], outcome);
        } else {
            conclude(&mut plan, &[READY, BOOTSTRAP_COMPLETED], Ok(()));
            if let Some(outcome) = update::plan(&mut plan, planner) {
                conclude(&mut plan, &[in_place::CONDITION], outcome);
            }
        }
        report(&mut plan, observed);
        plan
    }

    async fn act(&self, action: Action, _: &Effects) -> Result<(), Error> {
        self.0.perform(action).await
    }
}

fn conclude(plan: &mut MachinePlan, types: &[&str], outcome: Result<(), Stop>) {
    let (holds, reason, message) = match outcome {
        Ok(()) => (true, "Completed", String::new()),
        Err(Stop::Asked) => return,
        Err(Stop::Waits(Wait { reason, message })) => {
            plan.wait(reason, &message);
            (false, reason.as_str(), message)
        }
    };
    let conditions = types.iter().map(|type_| Condition::new(*type_, holds, reason).with_message(&message));
    plan.object.status.get_or_insert_default().conditions.extend(conditions);
}

fn report(plan: &mut MachinePlan, observed: &Observed) {
    let (Some(address), Some(host)) = (plan.state(&READY_AT), plan.object.spec.host_ref.clone()) else {
        return plan.mark_status_interim();
    };
    let name = plan.object.spec.imported_node.clone().unwrap_or(host.name);
    let status = plan.object.status.get_or_insert_default();
    status.initialization.provisioned = Some(true);
    status.addresses = vec![
        MachineAddress { type_: MachineAddressType::Hostname, address: name },
        MachineAddress { type_: MachineAddressType::InternalIp, address: address.to_string() },
    ];
    if let Some(host) = &observed.host {
        status.failure_domain.clone_from(&host.spec.failure_domain);
    }
}
