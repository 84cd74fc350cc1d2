//! The DevMachine controller: what the backends have in common.

use keelwright_api::dev::DevMachine;
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View};
use keelwright_object::{ApiObject, Key};

use crate::backend::{Action, Backends, MachinePlan, docker, in_memory, machine_status};
use crate::related::RelatedObjects;
use crate::{annotations, ready};

pub(crate) struct MachineController {
    pub(crate) backends: Backends,
}

pub(crate) struct Observed {
    related: RelatedObjects,
    backend: Backend,
}

enum Backend {
    Docker(Box<docker::machine::Inspection>),
    InMemory(in_memory::machine::Observed),
}

impl Controller for MachineController {
    type Object = DevMachine;
    type Observed = Observed;
    type Action = Action;

    const FINALIZER: Option<&'static str> = Some(DevMachine::FINALIZER);
    const STATE: &'static [&'static dyn Declared] = &[
        &docker::USED_DOCKER,
        &in_memory::state::STARTED,
        &in_memory::state::STAGE,
        &in_memory::state::VERSION,
        &in_memory::state::CONTROL_PLANE,
    ];

    async fn observe(&self, object: &DevMachine, context: &Context, view: &View) -> Result<Observed, Error> {
        let related = RelatedObjects::observe(object, context, view).await?;
        let backend = match &object.spec.backend.docker {
            Some(_) => Backend::Docker(
                docker::machine::observe(&self.backends.docker, object, &related, context, view).into(),
            ),
            None => Backend::InMemory(in_memory::machine::observe(
                &self.backends.world,
                object,
                &related,
                context,
                view,
            )),
        };
        Ok(Observed { related, backend })
    }

    /// A backend sets its conditions, the addresses and, once the host exists, the provider ID. It releases
    /// the object when nothing of it is left.
    fn plan(object: &DevMachine, observed: &Observed, context: &Context) -> MachinePlan {
        let Observed { related, backend } = observed;
        let mut plan = Plan::new(object, context);
        let parts: &[&str] = match backend {
            Backend::Docker(inspection) => {
                let Some(observed) = plan.ask(*inspection.clone(), context) else { return plan };
                docker::machine::plan(&mut plan, related, observed, context);
                &docker::machine::CONDITIONS
            }
            Backend::InMemory(observed) => {
                in_memory::machine::plan(&mut plan, related, observed, context);
                &in_memory::machine::CONDITIONS
            }
        };
        let provisioned = plan.object.spec.provider_id.is_some();
        let status = machine_status(&mut plan);
        status.conditions.set(ready(&status.conditions, parts));
        if provisioned {
            status.initialization.provisioned = Some(true);
        }
        if let Some(machine) = &related.machine {
            let placed = || object.annotation(annotations::FAILURE_DOMAIN).map(str::to_owned);
            status.failure_domain = machine.spec.failure_domain.clone().or_else(placed);
        }
        plan
    }

    async fn act(&self, action: Action, _: &Effects) -> Result<(), Error> {
        self.backends.perform(action).await
    }

    fn forget(&self, key: &Key) {
        self.backends.docker.forget(key);
        self.backends.world.forget_machine(key);
    }
}
