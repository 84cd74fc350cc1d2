//! The OpenStackMachine controller. An OpenStackServer of the same name does the work in Nova; this one fills in
//! what the cluster provides, reports by the Machine contract, and leads the API endpoint to control planes.

mod ingress;
mod plan;
mod server_spec;
#[cfg(test)]
mod tests;

use crate::reasons;
use keelwright_api::cluster::Machine;
use keelwright_api::meta::Conditions;
use keelwright_api::openstack::{
    IdentityRef, OpenStackCluster, OpenStackMachine, OpenStackMachineTemplate, OpenStackServer,
};
use keelwright_api::{annotations, labels};
use keelwright_contract::owners;
use keelwright_engine::{Context, Error, View, Wait, state};
use keelwright_object::{ApiObject, Resource};

use self::ingress::Ingress;
pub(crate) use self::server_spec::server_spec;
use crate::client::Cloud;
use crate::controller::CloudController;
use crate::plan::CloudPlan;

/// The cluster's credentials as last used, so that a machine can be deleted after its OpenStackCluster.
const CREDENTIALS: &str = "inherited-credentials";

type MachinePlan = CloudPlan<OpenStackMachine>;

pub(crate) struct MachineController;

#[derive(Default)]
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
    type Observed = Observed;

    const FINALIZER: Option<&'static str> = Some(OpenStackMachine::FINALIZER);

    async fn credentials(
        object: &OpenStackMachine,
        context: &Context,
        view: &View,
    ) -> Result<Result<IdentityRef, Wait>, Error> {
        let found = credentials_of(object.spec.identity_ref.as_ref(), context, view).await?;
        let noted =
            || serde_json::from_str(&state::note(object, CREDENTIALS).filter(|_| object.is_deleting())?).ok();
        Ok(found.or_else(|wait| noted().ok_or(wait)))
    }

    async fn observe(
        object: &OpenStackMachine,
        context: &Context,
        view: &View,
        cloud: &Cloud,
    ) -> Result<Observed, Error> {
        let namespace = object.namespace();
        let mut seen = Observed {
            cluster: openstack_cluster(context, view).await?,
            server: view.get(namespace, object.name()).await?,
            ..Observed::default()
        };
        if let Some(name) = owners::name_of::<Machine>(object) {
            seen.machine = view.get(namespace, &name).await?;
        }
        if let Some(name) = object.annotation(annotations::CLONED_FROM_NAME) {
            seen.template = view.get(namespace, name).await?;
        }
        seen.ingress = Ingress::observe(object, &seen, context, view, cloud).await?;
        Ok(seen)
    }

    fn plan(object: &OpenStackMachine, seen: &Observed, context: &Context, plan: &mut MachinePlan) {
        plan::plan(object, seen, context, plan);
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
