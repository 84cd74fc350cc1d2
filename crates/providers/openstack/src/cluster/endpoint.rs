//! The API endpoint: a load balancer, a floating IP, or an address that the user provides.

use std::net::IpAddr;
use std::time::Duration;

use crate::reasons;
use jiff::SignedDuration;
use keelwright_api::openstack::{OpenStackCluster, OpenStackClusterSpec};
use keelwright_engine::Wait;

use super::floating::{Need, Request};
use super::network::Site;
use super::observe::{Observed, api};
use super::{ClusterPlan, balancer, set};
use crate::client::{Cloud, CloudError};
use crate::entities::FloatingIp;
use crate::ownership::Owned;

pub(super) const DEFAULT_PORT: u16 = 6443;
pub(super) const DNS_RETRY: SignedDuration = SignedDuration::from_secs(10);
const DNS_DEADLINE: Duration = Duration::from_secs(10);
pub(super) const WITHOUT_FLOATING_IP: &str =
    "create the cluster with spec.apiServer.enableFloatingIP set to false";

pub(super) fn port(spec: &OpenStackClusterSpec) -> u16 {
    let given = [spec.control_plane_endpoint.port, spec.api_server.port].into_iter().flatten();
    given.filter_map(|port| u16::try_from(port).ok()).find(|port| *port != 0).unwrap_or(DEFAULT_PORT)
}

/// Without a load balancer, an endpoint that the user has set is the user's to provide.
pub(crate) fn wants_floating_ip(object: &OpenStackCluster) -> bool {
    let spec = &object.spec;
    spec.api_server.enable_floating_ip != Some(false)
        && (spec.load_balancer().is_some()
            || set(&spec.control_plane_endpoint.host).is_none()
            || set(&spec.api_server.floating_ip).is_some()
            || Owned::<FloatingIp>::was_kept(object, &api()))
}

pub(super) async fn read_address(
    object: &OpenStackCluster,
    observed: &Observed,
    cloud: &Cloud,
) -> Result<Request, CloudError> {
    if !wants_floating_ip(object) || observed.made.floating_ips.chosen(object, &api()).is_some() {
        return Ok(Request::Any);
    }
    let spec = &object.spec;
    let (None, Some(host)) = (set(&spec.api_server.floating_ip), set(&spec.control_plane_endpoint.host))
    else {
        return Request::read(set(&spec.api_server.floating_ip), cloud).await;
    };
    // Once the address is attached, DNS has no say any more.
    let balancer = observed.made.balancers.chosen(object, &api());
    if let Some(port) = balancer.map(|balancer| balancer.vip_port_id.as_str()).filter(|id| !id.is_empty())
        && let Some(attached) = cloud.list(&[("port_id", port)]).await?.pop()
    {
        return Ok(Request::Held(attached));
    }
    match resolve(host).await {
        Ok(address) => Request::read(Some(&address), cloud).await,
        Err(wait) => Ok(Request::Unresolved(wait)),
    }
}

/// The address that the endpoint's host stands for, IPv4 if it has one.
pub(super) async fn resolve(host: &str) -> Result<String, Wait> {
    let found = tokio::time::timeout(DNS_DEADLINE, tokio::net::lookup_host((host, 0))).await;
    let addresses = found.into_iter().flatten().flatten().map(|socket| socket.ip());
    addresses.min().as_ref().map(IpAddr::to_string).ok_or_else(|| Wait {
        reason: reasons::ENDPOINT_UNRESOLVED,
        message: format!("spec.controlPlaneEndpoint.host {host} does not resolve to an address"),
    })
}

pub(super) fn plan(
    plan: &mut ClusterPlan,
    spec: &OpenStackClusterSpec,
    observed: &Observed,
    site: &Site,
) -> Option<()> {
    let own_site = plan.require(&observed.balancer.own)?.as_ref().map(|own| own.site());
    let address = wants_floating_ip(&plan.object).then(|| Need {
        role: api(),
        request: &observed.api_address,
        site: own_site.as_ref().unwrap_or(site),
        alternative: WITHOUT_FLOATING_IP,
    });
    let host = match (spec.load_balancer(), address) {
        (Some(wanted), address) => balancer::plan(plan, wanted, observed, site, address)?,
        (None, Some(address)) => address.ensure(plan, observed, None)?,
        (None, None) => (*plan.require(&given_host(spec))?).to_owned(),
    };
    let endpoint = &mut plan.object.spec.control_plane_endpoint;
    if set(&endpoint.host).is_none() {
        endpoint.host = Some(host);
    }
    endpoint.port = Some(port(spec).into());
    Some(())
}

pub(super) fn given_host(spec: &OpenStackClusterSpec) -> Result<&str, Wait> {
    set(&spec.control_plane_endpoint.host).or(set(&spec.api_server.fixed_ip)).ok_or_else(|| Wait {
        reason: reasons::NO_ENDPOINT,
        message: "With neither a load balancer nor a floating IP, set spec.apiServer.fixedIP or spec.controlPlaneEndpoint".into(),
    })
}
