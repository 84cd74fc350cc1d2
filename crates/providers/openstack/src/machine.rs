//! The OpenStackMachine controller. An OpenStackServer of the same name does the work in Nova; this one fills in
//! what the cluster provides, reports by the Machine contract, and routes the API endpoint to control planes.

mod ingress;
mod plan;

#[cfg(test)]
mod tests;

use keelwright_api::cluster::Machine;
use keelwright_api::meta::Conditions;
use keelwright_api::openstack::{
    IdentityRef, OpenStackCluster, OpenStackMachine, OpenStackMachineTemplate, OpenStackServer,
};
use keelwright_api::{annotations, labels};
use keelwright_contract::owners;
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Error, View, Wait};
use keelwright_object::{ApiObject, Resource};

use self::ingress::Ingress;
use crate::client::{Cloud, CloudError};
use crate::controller::CloudController;
use crate::plan::CloudPlan;
use crate::{reasons, state};

type MachinePlan = CloudPlan<OpenStackMachine>;

pub(crate) struct MachineController;

#[derive(Clone, Default)]
pub(crate) struct Observed {
    machine: Option<Machine>,
    cluster: Option<OpenStackCluster>,
    template: Option<OpenStackMachineTemplate>,
    /// The one of the same name, which may be someone else's.
    server: Option<OpenStackServer>,
    ingress: Ingress,
}

impl CloudController for MachineController {
    type Object = OpenStackMachine;
    type Cached = Observed;
    type Observed = Observed;

    const FINALIZER: Option<&'static str> = Some(OpenStackMachine::FINALIZER);
    const STATE: &'static [&'static dyn Declared] =
        &[&state::CLUSTER_CREDENTIALS, &state::HAD_SERVER, &state::TEMPLATE_PAIRS, &state::MEMBERSHIP];

    async fn credentials(
        object: &OpenStackMachine,
        context: &Context,
        view: &View,
    ) -> Result<Result<IdentityRef, Wait>, Error> {
        let found = credentials_of(object.spec.identity_ref.as_ref(), context, view).await?;
        if object.is_deleting() {
            return Ok(found.or_else(|wait| state::CLUSTER_CREDENTIALS.of(object).ok_or(wait)));
        }
        Ok(found)
    }

    async fn observe(object: &OpenStackMachine, context: &Context, view: &View) -> Result<Observed, Error> {
        let namespace = object.namespace();
        let mut observed = Observed {
            cluster: openstack_cluster(context, view).await?,
            server: view.get(namespace, object.name()).await?,
            ..Observed::default()
        };
        if let Some(name) = owners::name_of::<Machine>(object) {
            observed.machine = view.get(namespace, &name).await?;
        }
        if let Some(name) = object.annotation(annotations::CLONED_FROM_NAME) {
            observed.template = view.get(namespace, name).await?;
        }
        observed.ingress = Ingress::observe(object, &observed, context, view).await?;
        Ok(observed)
    }

    async fn read(_: &OpenStackMachine, cached: &Observed, cloud: &Cloud) -> Result<Observed, CloudError> {
        let mut observed = cached.clone();
        observed.ingress.read(cloud).await?;
        Ok(observed)
    }

    fn plan(object: &OpenStackMachine, observed: &Observed, context: &Context, plan: &mut MachinePlan) {
        plan::plan(object, observed, context, plan);
    }

    fn conditions(object: &mut OpenStackMachine) -> &mut Conditions {
        &mut object.status.get_or_insert_default().conditions
    }
}

impl Observed {
    /// A server that names no owner is taken to have lost it in a restore, if it is of the same cluster.
    fn own_server(&self, object: &OpenStackMachine) -> Option<&OpenStackServer> {
        self.server.as_ref().filter(|server| match owners::name_of::<OpenStackMachine>(*server) {
            Some(owner) => owner == object.name(),
            None => {
                owners::all(&server.metadata).is_empty()
                    && server.label(labels::CLUSTER_NAME) == object.label(labels::CLUSTER_NAME)
            }
        })
    }
}

async fn openstack_cluster(context: &Context, view: &View) -> Result<Option<OpenStackCluster>, Error> {
    let (Some(cluster), wanted) = (&context.cluster, Resource::of::<OpenStackCluster>()) else {
        return Ok(None);
    };
    match &cluster.spec.infrastructure_ref {
        Some(named) if named.api_group == wanted.group && named.kind == wanted.kind => {
            view.get(cluster.namespace(), &named.name).await
        }
        _ => Ok(None),
    }
}

/// Those that a machine or template names, or else its cluster's.
pub(crate) async fn credentials_of(
    own: Option<&IdentityRef>,
    context: &Context,
    view: &View,
) -> Result<Result<IdentityRef, Wait>, Error> {
    Ok(match own {
        Some(own) => Ok(own.clone()),
        None => {
            openstack_cluster(context, view).await?.map(|cluster| cluster.spec.identity_ref).ok_or(Wait {
                reason: reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE,
                message: "It has no identityRef, and its Cluster has no OpenStackCluster yet".into(),
            })
        }
    })
}
