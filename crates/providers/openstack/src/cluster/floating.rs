//! The floating IPs of the endpoint and the bastion, and the route that they need.

use keelwright_engine::Wait;
use serde_json::json;

use super::network::NetworkPlacement;
use super::roles::probe;
use super::{ClusterPlan, Observed, dns};
use crate::client::{Cloud, CloudError, Record, Request};
use crate::entities::{FloatingIp, Network, Port, ROUTER_INTERFACES, Router, Subnet};
use crate::ownership::ResourceRole;
use crate::reasons;

/// The routers on the cluster's networks, as far as the project can see them.
#[derive(Default)]
pub(super) struct Routes(pub(super) Vec<(Record<Port>, Option<Record<Router>>)>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Present,
    Absent,
    /// Another project's router or network hides the answer.
    Unknown,
}

impl Routes {
    pub(super) async fn read(networks: Vec<&Record<Network>>, cloud: &Cloud) -> Result<Self, CloudError> {
        let mut routes = Vec::new();
        for network in networks {
            let mut query = ROUTER_INTERFACES.map(|owner| ("device_owner", owner)).to_vec();
            query.push(("network_id", &network.id));
            for port in cloud.list::<Port>(&query).await? {
                let router = match cloud.get(&port.device_id).await {
                    Err(error) if error.is_refusal() => None,
                    router => router?,
                };
                routes.push((port, router));
            }
        }
        Ok(Self(routes))
    }

    pub(super) fn joins(&self, router: &Record<Router>, subnet: &Record<Subnet>) -> bool {
        self.0.iter().any(|(port, _)| port.device_id == router.id && port.is_on(&subnet.id))
    }

    fn between(&self, subnet: &Record<Subnet>, external: &Record<Network>, sees_all_ports: bool) -> Route {
        let routers = || self.0.iter().filter(|(port, _)| port.is_on(&subnet.id)).map(|(_, router)| router);
        if routers().flatten().any(|router| router.leads_to(&external.id)) {
            Route::Present
        } else if sees_all_ports && routers().all(Option::is_some) {
            Route::Absent
        } else {
            Route::Unknown
        }
    }
}

/// The address that the user asks for.
#[derive(Default)]
pub(super) enum RequestedAddress {
    #[default]
    Any,
    /// The project does not have it, so it is ours to allocate and to delete.
    New(String),
    Held(Record<FloatingIp>),
    Unresolved(Wait),
}

impl RequestedAddress {
    pub(super) async fn read(address: Option<&str>, cloud: &Cloud) -> Result<Self, CloudError> {
        let Some(address) = address else { return Ok(Self::Any) };
        let held = cloud.list_in_project(&[("floating_ip_address", address)]).await?.pop();
        Ok(held.map_or_else(|| Self::New(address.to_owned()), Self::Held))
    }

    pub(super) fn address(&self) -> Option<&str> {
        match self {
            Self::New(address) => Some(address),
            Self::Held(held) => Some(&held.address),
            Self::Any | Self::Unresolved(_) => None,
        }
    }
}

/// One floating IP that the cluster needs.
pub(super) struct WantedFloatingIp<'a> {
    pub(super) role: ResourceRole,
    pub(super) request: &'a RequestedAddress,
    pub(super) placement: &'a NetworkPlacement<'a>,
    /// How to do without it.
    pub(super) alternative: &'static str,
}

impl WantedFloatingIp<'_> {
    /// The external network, and whether it is certain that a floating IP there can reach the subnet.
    pub(super) fn check<'o>(
        &self,
        plan: &mut ClusterPlan,
        observed: &'o Observed,
    ) -> Option<(&'o Record<Network>, bool)> {
        let subnet = self.placement.subnets.first()?;
        let alternative = self.alternative;
        if let RequestedAddress::Unresolved(wait) = self.request {
            plan.wait(wait.reason, &wait.message);
            plan.recheck_in(dns::RETRY);
            return None;
        }
        let Some(external) = plan.require(&observed.references.external)? else {
            plan.blocked(reasons::NO_EXTERNAL_NETWORK, no_external_network(alternative));
            return None;
        };
        let route =
            observed.routes.between(subnet, external, self.placement.network.project_id == observed.project);
        if route == Route::Absent {
            let message = format!(
                "No router joins {subnet} to the external {external}, so a floating IP could not be attached. \
                 Add such a router, or {alternative}"
            );
            plan.blocked(reasons::NO_ROUTE_TO_EXTERNAL_NETWORK, message);
            return None;
        }
        Some((external, route == Route::Present))
    }

    /// The address, once it leads to `port`. With no port yet, it is only set aside.
    pub(super) fn ensure(
        &self,
        plan: &mut ClusterPlan,
        observed: &Observed,
        port: Option<&str>,
    ) -> Option<String> {
        let ours = plan.keep(&observed.owned.floating_ips, &self.role);
        if let Some(ours) = ours {
            let tags = plan.object.spec.tags.clone();
            plan.tag(ours, &tags);
        }
        let given = if let RequestedAddress::Held(held) = self.request { Some(held) } else { None };
        let Some(found) = ours.or(given) else {
            self.allocate(plan, observed, port);
            return None;
        };
        if !plan.remove_role(&observed.owned.probes, &probe()) {
            return None;
        }
        match (port, found.port_id.as_deref()) {
            (Some(port), attached) if attached == Some(port) => return Some(found.address.clone()),
            (None, attached) if ours.is_some() || attached.is_some() => return Some(found.address.clone()),
            (None, _) => return self.check(plan, observed).map(|_| found.address.clone()),
            // Neutron would move it from that port without an error.
            (Some(_), Some(other)) if ours.is_none() => {
                let message =
                    format!("Floating IP {} is in use on port {other}; detach it there", found.address);
                plan.blocked(reasons::FLOATING_IP_IN_USE, message);
            }
            (Some(port), _) => {
                self.check(plan, observed)?;
                plan.send(Request::update(found, json!({ "port_id": port })));
            }
        }
        None
    }

    /// Neutron refuses to create a floating IP on a port that it cannot reach, so none is allocated in vain. If there
    /// is no port yet and the route cannot be seen, a temporary port tests it.
    fn allocate(&self, plan: &mut ClusterPlan, observed: &Observed, port: Option<&str>) -> Option<()> {
        let (external, is_routed) = self.check(plan, observed)?;
        let mut port = port;
        if port.is_none() && !is_routed {
            let fields = json!({
                "name": format!("{}-route-probe", observed.names.network()),
                "network_id": self.placement.network.id,
                "fixed_ips": [{ "subnet_id": self.placement.subnets.first()?.id }],
                "security_groups": [],
            });
            port = Some(&plan.ensure(&observed.owned.probes, &probe(), fields)?.id);
        }
        let fields = json!({ "floating_network_id": external.id, "floating_ip_address": self.request.address(), "port_id": port });
        plan.ensure(&observed.owned.floating_ips, &self.role, fields).map(drop)
    }
}

pub(super) fn no_external_network(alternative: &str) -> String {
    format!(
        "The project sees no external network to take a floating IP from. Have one shared with it, or {alternative}"
    )
}
