//! The OpenStackCluster controller.
//!
//! A plan goes through its phases in order. Each returns what the later ones need, or `None` after it has asked
//! for what is missing or named what it waits for.

mod balancer;
mod bastion;
mod checks;
mod deletion;
mod dns;
mod endpoint;
mod endpoint_spec;
mod floating;
mod groups;
pub(crate) mod names;
mod network;
mod observe;
mod owned;
pub(crate) mod roles;
mod rules;
#[cfg(test)]
mod tests;
mod zones;

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use keelwright_api::annotations;
use keelwright_api::condition_types::READY;
use keelwright_api::meta::{Condition, Conditions};
use keelwright_api::openstack::{
    IdentityRef, NamedResource, OpenStackCluster, OpenStackClusterStatus, OpenStackServer,
};
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Error, View, Wait};
use keelwright_object::{ApiObject, Object};

pub(crate) use self::endpoint_spec::wants_floating_ip;
use self::names::Names;
use self::observe::Cached;
use self::owned::OwnedResources;
use crate::client::{Cloud, CloudError, Record};
use crate::controller::CloudController;
use crate::entities::Port;
use crate::plan::CloudPlan;
use crate::state;

const NETWORK_READY: &str = "NetworkReady";
const ROUTER_READY: &str = "RouterReady";
const GROUPS_READY: &str = "SecurityGroupsReady";
const ENDPOINT_READY: &str = "APIEndpointReady";

type ClusterPlan = CloudPlan<OpenStackCluster>;

pub(crate) struct ClusterController;

#[derive(Default)]
pub(crate) struct Observed {
    names: Names,
    project: String,
    owned: OwnedResources,
    bastion: Option<OpenStackServer>,

    // Read unless the object is being deleted: no reference has to resolve for a deletion to finish.
    references: network::References,
    balancer: balancer::Observed,
    routes: floating::Routes,
    api_address: floating::RequestedAddress,
    bastion_address: floating::RequestedAddress,
    quota: checks::Quota,
    zones: Vec<String>,

    // Read only while the object is being deleted.
    machines: Vec<String>,
    /// Those on the networks that we made.
    ports: Vec<Record<Port>>,
}

impl CloudController for ClusterController {
    type Object = OpenStackCluster;
    type Cached = Cached;
    type Observed = Observed;

    const FINALIZER: Option<&'static str> = Some(OpenStackCluster::FINALIZER);
    /// Magnum shows its users the latest event that names this version.
    const EVENT_API_VERSION: Option<&'static str> = Some("infrastructure.cluster.x-k8s.io/v1beta1");
    const STATE: &'static [&'static dyn Declared] =
        &[&state::CHOSEN_EXTERNAL, &state::JOINED_ROUTER, &state::ZONES];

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

    async fn observe(object: &OpenStackCluster, context: &Context, view: &View) -> Result<Cached, Error> {
        Cached::observe(object, context, view).await
    }

    async fn read(object: &OpenStackCluster, cached: &Cached, cloud: &Cloud) -> Result<Observed, CloudError> {
        Observed::read(object, cached.clone(), cloud).await
    }

    fn plan(object: &OpenStackCluster, observed: &Observed, _: &Context, plan: &mut ClusterPlan) {
        plan.adopt_and_count(&observed.bastion, 0);
        observed.owned.record(plan);
        if object.is_deleting() {
            deletion::plan(plan, observed);
            return status(plan).conditions.set(Condition::new(READY, false, "Deleting"));
        }
        if phase(plan, READY, |plan| provision(plan, object, observed)).is_some() {
            status(plan).initialization.provisioned = Some(true);
        }
    }

    fn conditions(object: &mut OpenStackCluster) -> &mut Conditions {
        &mut object.status.get_or_insert_default().conditions
    }
}

fn provision(plan: &mut ClusterPlan, object: &OpenStackCluster, observed: &Observed) -> Option<()> {
    let spec = &object.spec;
    if observed.owned.is_empty() {
        checks::preflight(plan, spec, observed)?;
    }
    let placement = phase(plan, NETWORK_READY, |plan| network::plan(plan, spec, observed))?;
    let routed = phase(plan, ROUTER_READY, |plan| network::plan_router(plan, spec, observed, &placement));
    let secured = phase(plan, GROUPS_READY, |plan| groups::plan(plan, spec, observed, &placement));
    routed?;
    let reachable = phase(plan, ENDPOINT_READY, |plan| endpoint::plan(plan, spec, observed, &placement));
    let zoned = zones::plan(plan, spec, observed);
    secured?;
    // The cluster works without its bastion, so that has no part in being ready.
    bastion::plan(plan, spec, observed, &placement);
    reachable.and(zoned)
}

/// Runs a phase, and sets its condition by how far it got.
fn phase<T>(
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
    items.iter().collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

/// A range in CIDR notation without its host bits, or a single address.
fn parse_range(text: &str) -> Option<IpNet> {
    text.parse::<IpNet>().map(|net| net.trunc()).or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()
}

pub(crate) fn non_empty(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}
