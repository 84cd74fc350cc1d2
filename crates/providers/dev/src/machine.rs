//! The DevMachine controller: what the backends have in common.

use std::fmt;

use crate::reasons;
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::cluster::{Cluster, Machine, MachinePool};
use keelwright_api::dev::{DevCluster, DevMachine, DevMachineStatus};
use keelwright_contract::membership::is_control_plane;
use keelwright_contract::owners;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, Wait};
use keelwright_object::{ApiObject, Key, Resource};

use crate::{docker, in_memory, pool, ready};

pub(crate) type MachinePlan = Plan<DevMachine, Action>;

pub(crate) struct MachineController {
    pub(crate) docker: docker::Host,
    pub(crate) world: in_memory::World,
}

pub(crate) struct Observed {
    surroundings: Surroundings,
    backend: Backend,
}

enum Backend {
    Docker(Result<docker::machine::Observed, docker::Unreachable>),
    InMemory(in_memory::machine::Observed),
}

/// The objects around a DevMachine.
#[derive(Default)]
pub(crate) struct Surroundings {
    pub(crate) machine: Option<Machine>,
    pub(crate) dev_cluster: Option<DevCluster>,
    pub(crate) bootstrap_data: Option<Vec<u8>>,
    /// The Machine's MachinePool, whose bootstrap data it boots from.
    pub(crate) pool: Option<MachinePool>,
}

/// All that must exist before a host is made.
pub(crate) struct Prerequisites<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) machine: &'a Machine,
    pub(crate) dev_cluster: &'a DevCluster,
    pub(crate) bootstrap_data: &'a [u8],
}

#[derive(Debug)]
pub(crate) enum Action {
    Docker(docker::Action),
    InMemory(in_memory::Action),
}

impl From<docker::Action> for Action {
    fn from(action: docker::Action) -> Self {
        Self::Docker(action)
    }
}

impl From<in_memory::Action> for Action {
    fn from(action: in_memory::Action) -> Self {
        Self::InMemory(action)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Docker(action) => action.fmt(f),
            Self::InMemory(action) => action.fmt(f),
        }
    }
}

impl Controller for MachineController {
    type Object = DevMachine;
    type Observed = Observed;
    type Action = Action;

    const FINALIZER: Option<&'static str> = Some(DevMachine::FINALIZER);

    async fn observe(&self, object: &DevMachine, context: &Context, view: &View) -> Result<Observed, Error> {
        let surroundings = Surroundings::observe(object, context, view).await?;
        let backend = match &object.spec.backend.docker {
            Some(_) => Backend::Docker(
                docker::machine::observe(&self.docker, object, &surroundings, context, view).await?,
            ),
            None => Backend::InMemory(in_memory::machine::observe(
                &self.world,
                object,
                &surroundings,
                context,
                view,
            )),
        };
        Ok(Observed { surroundings, backend })
    }

    /// A backend sets its conditions, the addresses and, once the host exists, the provider ID. It releases
    /// the object when nothing of it is left.
    fn plan(object: &DevMachine, observed: &Observed, context: &Context) -> MachinePlan {
        let Observed { surroundings, backend } = observed;
        let mut plan = Plan::new(object, context);
        let parts: &[&str] = match backend {
            Backend::Docker(observed) => {
                docker::machine::plan(&mut plan, surroundings, observed, context);
                &docker::machine::CONDITIONS
            }
            Backend::InMemory(observed) => {
                in_memory::machine::plan(&mut plan, surroundings, observed, context);
                &in_memory::machine::CONDITIONS
            }
        };
        let provisioned = plan.object.spec.provider_id.is_some();
        let status = status(&mut plan);
        status.conditions.set(ready(&status.conditions, parts));
        if provisioned {
            status.initialization.provisioned = Some(true);
        }
        if let Some(machine) = &surroundings.machine {
            let placed = || object.annotation(pool::FAILURE_DOMAIN).map(str::to_owned);
            status.failure_domain = machine.spec.failure_domain.clone().or_else(placed);
        }
        plan
    }

    async fn act(&self, action: Action, _: &Effects) -> Result<(), Error> {
        match action {
            Action::Docker(action) => self.docker.perform(action).await,
            Action::InMemory(action) => self.world.perform(action).map_err(Error::other),
        }
    }

    fn forget(&self, key: &Key) {
        self.docker.forget(key);
        self.world.forget_machine(key);
    }
}

impl Surroundings {
    async fn observe(object: &DevMachine, context: &Context, view: &View) -> Result<Self, Error> {
        let namespace = object.namespace();
        let mut found = Self::default();
        if let Some(name) = owners::name_of::<Machine>(object) {
            found.machine = view.get(namespace, &name).await?;
        }
        if let Some(name) = context.cluster.as_ref().and_then(dev_cluster_name) {
            found.dev_cluster = view.get(namespace, name).await?;
        }
        if let Some(name) = found.machine.as_ref().and_then(owners::name_of::<MachinePool>) {
            found.pool = view.get(namespace, &name).await?;
        }
        if let Some(name) = found.data_secret_name() {
            let secret = view.get::<Secret>(namespace, name).await?;
            found.bootstrap_data = secret.and_then(|secret| Some(secret.data?.remove("value")?.0));
        }
        Ok(found)
    }

    fn data_secret_name(&self) -> Option<&str> {
        let of_pool = self.pool.as_ref().map(|pool| &pool.spec.template.spec);
        let spec = of_pool.or(self.machine.as_ref().map(|machine| &machine.spec))?;
        spec.bootstrap.data_secret_name.as_deref().filter(|name| !name.is_empty())
    }

    /// The Kubernetes version that the host is to run.
    pub(crate) fn version<'a>(&'a self, object: &'a DevMachine) -> Option<&'a str> {
        self.machine.as_ref()?.spec.version.as_deref().or_else(|| object.annotation(pool::VERSION))
    }

    /// What a new host needs, or the first thing that it must wait for.
    pub(crate) fn prerequisites<'a>(
        &'a self,
        object: &DevMachine,
        context: &'a Context,
    ) -> Result<Prerequisites<'a>, Wait> {
        let wait = |reason, message: String| Wait { reason, message };
        let (Some(cluster), Some(machine)) = (&context.cluster, &self.machine) else {
            return Err(wait(
                reasons::WAITING_FOR_MACHINE,
                format!("No Machine owns DevMachine {} yet", object.name()),
            ));
        };
        let milestones =
            cluster.status.as_ref().map(|status| status.initialization.clone()).unwrap_or_default();
        let Some(dev_cluster) =
            self.dev_cluster.as_ref().filter(|_| milestones.infrastructure_provisioned == Some(true))
        else {
            let message = match dev_cluster_name(cluster) {
                Some(name) => format!("Waiting for DevCluster {name} to be provisioned"),
                None => {
                    format!("Cluster {} must name a DevCluster in spec.infrastructureRef", cluster.name())
                }
            };
            return Err(wait(reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE_READY, message));
        };
        if dev_cluster.spec.backend.docker.is_some() != object.spec.backend.docker.is_some() {
            let message =
                format!("spec.backend must be of the same sort as that of DevCluster {}", dev_cluster.name());
            return Err(wait(reasons::BACKEND_MISMATCH, message));
        }
        if machine.is_deleting() {
            return Err(wait(reasons::DELETING, format!("Machine {} is being deleted", machine.name())));
        }
        let Some(bootstrap_data) = &self.bootstrap_data else {
            return Err(match self.data_secret_name() {
                Some(name) => wait(
                    reasons::WAITING_FOR_BOOTSTRAP_DATA,
                    format!("Waiting for the key value in Secret {name}"),
                ),
                None if !is_control_plane(machine) && milestones.control_plane_initialized != Some(true) => {
                    let message = format!(
                        "Waiting for the control plane of Cluster {} to be initialized",
                        cluster.name()
                    );
                    wait(reasons::WAITING_FOR_CONTROL_PLANE_INITIALIZED, message)
                }
                None => {
                    let message = format!("Waiting for the bootstrap data of Machine {}", machine.name());
                    wait(reasons::WAITING_FOR_BOOTSTRAP_DATA, message)
                }
            });
        };
        Ok(Prerequisites { cluster, machine, dev_cluster, bootstrap_data })
    }
}

pub(crate) fn dev_cluster_name(cluster: &Cluster) -> Option<&str> {
    let (reference, wanted) = (cluster.spec.infrastructure_ref.as_ref()?, Resource::of::<DevCluster>());
    (reference.api_group == wanted.group && reference.kind == wanted.kind).then_some(&reference.name)
}

pub(crate) fn status(plan: &mut MachinePlan) -> &mut DevMachineStatus {
    plan.object.status.get_or_insert_default()
}
