//! The OpenStackCluster controller.
//!
//! A plan goes through its stages in order. Each returns what the later ones need, or `None` after it has asked
//! for what is missing or named what it waits for.

mod balancer;
mod bastion;
mod checks;
mod deletion;
mod endpoint;
mod estate;
mod floating;
mod groups;
mod network;
mod observe;
mod rules;
#[cfg(test)]
mod tests;
mod zones;

use keelwright_api::annotations;
use keelwright_api::meta::{Condition, Conditions};
use keelwright_api::openstack::{IdentityRef, NamedResource, OpenStackCluster, OpenStackClusterStatus};
use keelwright_engine::{Context, Error, View, Wait};
use keelwright_object::{ApiObject, Object};

pub(crate) use self::endpoint::wants_floating_ip;
use self::observe::Observed;
use crate::client::{Cloud, CloudError, Record};
use crate::controller::{CloudController, READY};
use crate::estate::Estate;
use crate::plan::CloudPlan;

const NETWORK_READY: &str = "NetworkReady";
const ROUTER_READY: &str = "RouterReady";
const GROUPS_READY: &str = "SecurityGroupsReady";
const ENDPOINT_READY: &str = "APIEndpointReady";

type ClusterPlan = CloudPlan<OpenStackCluster>;

pub(crate) struct ClusterController;

impl CloudController for ClusterController {
    type Object = OpenStackCluster;
    type Observed = Observed;

    const FINALIZER: Option<&'static str> = Some(OpenStackCluster::FINALIZER);

    fn concerns(object: &Object) -> bool {
        object.annotation(annotations::MANAGED_BY).is_none()
    }

    async fn credentials(
        object: &OpenStackCluster,
        _: &Context,
        _: &View,
    ) -> Result<Result<IdentityRef, Wait>, Error> {
        Ok(Ok(object.spec.identity_ref.clone()))
    }

    async fn estate(object: &OpenStackCluster, cloud: &Cloud) -> Result<Estate, CloudError> {
        estate::read(object, cloud).await
    }

    async fn observe(
        object: &OpenStackCluster,
        context: &Context,
        view: &View,
        cloud: &Cloud,
    ) -> Result<Observed, Error> {
        Observed::read(object, context, view, cloud).await
    }

    fn plan(object: &OpenStackCluster, observed: &Observed, _: &Context, plan: &mut ClusterPlan) {
        plan.owns(&observed.bastion, 0);
        observed.made.record(plan);
        if object.is_deleting() {
            deletion::plan(plan, observed);
            return status(plan).conditions.set(Condition::new(READY, false, "Deleting"));
        }
        if stage(plan, READY, |plan| provision(plan, object, observed)).is_some() {
            status(plan).initialization.provisioned = Some(true);
        }
    }

    fn conditions(object: &mut OpenStackCluster) -> &mut Conditions {
        &mut object.status.get_or_insert_default().conditions
    }
}

fn provision(plan: &mut ClusterPlan, object: &OpenStackCluster, observed: &Observed) -> Option<()> {
    let spec = &object.spec;
    if observed.made.is_nothing() {
        checks::before_spending(plan, spec, observed)?;
    }
    let site = stage(plan, NETWORK_READY, |plan| network::plan(plan, spec, observed))?;
    let routed = stage(plan, ROUTER_READY, |plan| network::plan_router(plan, spec, observed, &site));
    let guarded = stage(plan, GROUPS_READY, |plan| groups::plan(plan, spec, observed, &site));
    routed?;
    let reachable = stage(plan, ENDPOINT_READY, |plan| endpoint::plan(plan, spec, observed, &site));
    let zoned = zones::plan(plan, spec, observed);
    guarded?;
    // The cluster works without its bastion, so that has no part in being ready.
    bastion::plan(plan, spec, observed, &site);
    reachable.and(zoned)
}

/// Runs a stage, and sets its condition by how far it got.
fn stage<T>(
    plan: &mut ClusterPlan,
    condition: &str,
    run: impl FnOnce(&mut ClusterPlan) -> Option<T>,
) -> Option<T> {
    let earlier = plan.waits().len();
    let outcome = run(plan);
    let condition = match (&outcome, plan.waits().get(earlier)) {
        (Some(_), _) => Condition::new(condition, true, READY),
        (None, Some(wait)) => Condition::new(condition, false, wait.reason).with_message(&wait.message),
        (None, None) => Condition::new(condition, false, "Provisioning"),
    };
    status(plan).conditions.set(condition);
    outcome
}

fn status(plan: &mut ClusterPlan) -> &mut OpenStackClusterStatus {
    plan.object.status.get_or_insert_default()
}

fn named<T>(record: &Record<T>) -> NamedResource {
    NamedResource { id: record.id.clone(), name: record.name.clone(), tags: sorted(&record.tags) }
}

/// The services list things in no fixed order, which must not show as a change.
fn sorted(items: &[String]) -> Vec<String> {
    std::collections::BTreeSet::from_iter(items).into_iter().cloned().collect()
}

/// These are upstream's names, because users' filters and cloud controller settings refer to them.
fn resource_name(observed: &Observed) -> String {
    format!("k8s-clusterapi-cluster-{}", observed.full_name)
}

fn set(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}
