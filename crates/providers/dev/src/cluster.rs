//! The DevCluster controller: what the backends have in common.

use keelwright_api::annotations;
use keelwright_api::condition_types::READY;
use keelwright_api::dev::DevCluster;
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View};
use keelwright_object::{ApiObject, Key};

use crate::backend::{Action, Backends, ClusterPlan, cluster_status, docker, in_memory};
use crate::ready;

pub(crate) struct ClusterController {
    pub(crate) backends: Backends,
}

pub(crate) enum Observed {
    /// Someone else provides the infrastructure and reports on it.
    ExternallyManaged,
    Docker(Box<docker::cluster::Inspection>),
    InMemory(in_memory::cluster::Observed),
}

impl Controller for ClusterController {
    type Object = DevCluster;
    type Observed = Observed;
    type Action = Action;

    const FINALIZER: Option<&'static str> = Some(DevCluster::FINALIZER);
    const STATE: &'static [&'static dyn Declared] = &[&docker::USED_DOCKER, &in_memory::state::BUILT_FOR];

    fn simulates_cluster(object: &DevCluster) -> bool {
        object.spec.backend.docker.is_none()
    }

    async fn observe(&self, object: &DevCluster, context: &Context, view: &View) -> Result<Observed, Error> {
        if object.annotation(annotations::MANAGED_BY).is_some() {
            return Ok(Observed::ExternallyManaged);
        }
        match &object.spec.backend.docker {
            Some(spec) => docker::cluster::observe(&self.backends.docker, object, spec, context, view)
                .await
                .map(|found| Observed::Docker(found.into())),
            None => in_memory::cluster::observe(&self.backends.world, object, context, view)
                .await
                .map(Observed::InMemory),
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
            Observed::Docker(inspection) => {
                let Some(observed) = plan.ask(*inspection.clone(), context) else { return plan };
                docker::cluster::plan(&mut plan, observed, context);
                &docker::cluster::CONDITIONS
            }
            Observed::InMemory(observed) => {
                in_memory::cluster::plan(&mut plan, observed, context);
                &in_memory::cluster::CONDITIONS
            }
        };
        let status = cluster_status(&mut plan);
        status.conditions.set(ready(&status.conditions, parts));
        if status.conditions.is_true(READY) {
            status.initialization.provisioned = Some(true);
        }
        plan
    }

    async fn act(&self, action: Action, _: &Effects) -> Result<(), Error> {
        self.backends.perform(action).await
    }

    fn forget(&self, key: &Key) {
        self.backends.docker.forget(key);
        self.backends.world.forget_cluster(key);
    }
}
