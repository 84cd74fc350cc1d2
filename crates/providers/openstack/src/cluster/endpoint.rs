//! The API endpoint: a load balancer, a floating IP, or an address that the user provides.

use keelwright_api::openstack::{OpenStackCluster, OpenStackClusterSpec};
use keelwright_engine::Wait;

use super::dns::resolve;
use super::endpoint_spec::{port, wants_floating_ip};
use super::floating::{RequestedAddress, WantedFloatingIp};
use super::network::NetworkPlacement;
use super::roles::api;
use super::{ClusterPlan, Observed, balancer, non_empty};
use crate::client::{Cloud, CloudError};
use crate::reasons;

pub(super) const WITHOUT_FLOATING_IP: &str =
    "create the cluster with spec.apiServer.enableFloatingIP set to false";

pub(super) async fn read_address(
    object: &OpenStackCluster,
    observed: &Observed,
    cloud: &Cloud,
) -> Result<RequestedAddress, CloudError> {
    if !wants_floating_ip(object) || observed.owned.floating_ips.chosen(object, &api()).is_some() {
        return Ok(RequestedAddress::Any);
    }
    let spec = &object.spec;
    let (None, Some(host)) =
        (non_empty(&spec.api_server.floating_ip), non_empty(&spec.control_plane_endpoint.host))
    else {
        return RequestedAddress::read(non_empty(&spec.api_server.floating_ip), cloud).await;
    };
    // Once an address is attached, it is kept whatever DNS says.
    let balancer = observed.owned.balancers.chosen(object, &api());
    if let Some(port) = balancer.map(|balancer| balancer.vip_port_id.as_str()).filter(|id| !id.is_empty())
        && let Some(attached) = cloud.list(&[("port_id", port)]).await?.pop()
    {
        return Ok(RequestedAddress::Held(attached));
    }
    match resolve(host).await {
        Ok(address) => RequestedAddress::read(Some(&address), cloud).await,
        Err(wait) => Ok(RequestedAddress::Unresolved(wait)),
    }
}

pub(super) fn plan(
    plan: &mut ClusterPlan,
    spec: &OpenStackClusterSpec,
    observed: &Observed,
    placement: &NetworkPlacement,
) -> Option<()> {
    let own_placement = plan.require(&observed.balancer.own)?.as_ref().map(|own| own.placement());
    let address = wants_floating_ip(&plan.object).then(|| WantedFloatingIp {
        role: api(),
        request: &observed.api_address,
        placement: own_placement.as_ref().unwrap_or(placement),
        alternative: WITHOUT_FLOATING_IP,
    });
    let host = match (spec.load_balancer(), address) {
        (Some(wanted), address) => balancer::plan(plan, wanted, observed, placement, address)?,
        (None, Some(address)) => address.ensure(plan, observed, None)?,
        (None, None) => (*plan.require(&given_host(spec))?).to_owned(),
    };
    let endpoint = &mut plan.object.spec.control_plane_endpoint;
    if non_empty(&endpoint.host).is_none() {
        endpoint.host = Some(host);
    }
    endpoint.port = Some(port(spec).into());
    Some(())
}

pub(super) fn given_host(spec: &OpenStackClusterSpec) -> Result<&str, Wait> {
    non_empty(&spec.control_plane_endpoint.host).or(non_empty(&spec.api_server.fixed_ip)).ok_or_else(|| Wait {
        reason: reasons::NO_ENDPOINT,
        message: "With neither a load balancer nor a floating IP, set spec.apiServer.fixedIP or spec.controlPlaneEndpoint".into(),
    })
}
