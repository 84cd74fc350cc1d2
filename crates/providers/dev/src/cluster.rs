//! The DevCluster controller: what the backends have in common.

use std::fmt;

use keelwright_api::annotations;
use keelwright_api::dev::{DevCluster, DevClusterStatus};
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View};
use keelwright_object::{ApiObject, Key};

use crate::{READY, docker, in_memory, ready};

pub(crate) type ClusterPlan = Plan<DevCluster, Action>;

pub(crate) struct ClusterController {
    pub(crate) docker: docker::Host,
    pub(crate) world: in_memory::World,
}

pub(crate) enum Observed {
    /// Someone else provides the infrastructure and reports on it.
    ExternallyManaged,
    Docker(Box<Result<docker::cluster::Observed, docker::Unreachable>>),
    InMemory(in_memory::cluster::Observed),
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

impl Controller for ClusterController {
    type Object = DevCluster;
    type Observed = Observed;
    type Action = Action;

    const FINALIZER: Option<&'static str> = Some(DevCluster::FINALIZER);

    fn simulates_cluster(object: &DevCluster) -> bool {
        object.spec.backend.docker.is_none()
    }

    async fn observe(&self, object: &DevCluster, context: &Context, view: &View) -> Result<Observed, Error> {
        if object.annotation(annotations::MANAGED_BY).is_some() {
            return Ok(Observed::ExternallyManaged);
        }
        match &object.spec.backend.docker {
            Some(spec) => docker::cluster::observe(&self.docker, object, spec, context, view)
                .await
                .map(|found| Observed::Docker(found.into())),
            None => {
                in_memory::cluster::observe(&self.world, object, context, view).await.map(Observed::InMemory)
            }
        }
    }

    /// A backend sets its conditions and the endpoint, and releases the object when nothing of it is left.
    fn plan(object: &DevCluster, observed: &Observed, context: &Context) -> ClusterPlan {
        let mut plan = Plan::new(object, context);
        let parts: &[&str] = match observed {
            Observed::ExternallyManaged => {
                if object.is_deleting() {
                    plan.release();
                }
                return plan;
            }
            Observed::Docker(observed) => {
                docker::cluster::plan(&mut plan, observed, context);
                &docker::cluster::CONDITIONS
            }
            Observed::InMemory(observed) => {
                in_memory::cluster::plan(&mut plan, observed, context);
                &in_memory::cluster::CONDITIONS
            }
        };
        let status = status(&mut plan);
        status.conditions.set(ready(&status.conditions, parts));
        if status.conditions.is_true(READY) {
            status.initialization.provisioned = Some(true);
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
        self.world.forget_cluster(key);
    }
}

pub(crate) fn status(plan: &mut ClusterPlan) -> &mut DevClusterStatus {
    plan.object.status.get_or_insert_default()
}
