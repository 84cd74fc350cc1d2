//! The API's load balancer. Its listeners are known by their ports, and its pools and monitors by their parents.
//! Each control plane machine looks after its own members.

use std::collections::BTreeSet;

use ipnet::IpNet;
use keelwright_api::openstack::{LoadBalancerStatus, ManagedLoadBalancer, OpenStackCluster};
use keelwright_engine::Wait;
use serde_json::{Value, json};

use super::floating::WantedFloatingIp;
use super::network::{ExistingNetwork, NetworkPlacement, Reference};
use super::owned::OwnedResources;
use super::roles::{api, bastion};
use super::{ClusterPlan, dns, endpoint_spec, non_empty, parse_range, sorted, status};
use crate::client::{Cloud, CloudError, Record, Request, Service};
use crate::entities::{BalancerFlavor, Listener, LoadBalancer, Monitor, Network, Pool};
use crate::lookup::only;
use crate::reasons;

const OVN: &str = "ovn";

pub(super) struct Observed {
    /// Its own network, if it is not on the nodes'.
    pub(super) own: Reference<ExistingNetwork>,
    /// Read only while there is no load balancer.
    pub(super) flavor_id: Reference<String>,
    pub(super) address: Reference<String>,
    pub(super) listeners: Vec<(Record<Listener>, Option<Record<Monitor>>)>,
}

impl Default for Observed {
    fn default() -> Self {
        Self { own: Ok(None), flavor_id: Ok(None), address: Ok(None), listeners: Vec::new() }
    }
}

impl Observed {
    pub(super) async fn read(
        object: &OpenStackCluster,
        owned: &OwnedResources,
        cloud: &Cloud,
    ) -> Result<Self, CloudError> {
        let spec = &object.spec;
        let mut observed = Self::default();
        let Some(wanted) = spec.load_balancer() else { return Ok(observed) };
        if !cloud.offers(Service::LoadBalancer).await? {
            let message =
                "The cloud has no Octavia; create the cluster without spec.apiServer.managedLoadBalancer";
            return Ok(Self {
                own: Err(Wait { reason: reasons::NO_LOAD_BALANCER_SERVICE, message: message.into() }),
                ..observed
            });
        }
        let field = "spec.apiServer.managedLoadBalancer";
        observed.own = ExistingNetwork::read(field, wanted.network.as_ref(), &wanted.subnets, cloud).await?;
        if let Some(balancer) = owned.balancers.chosen(object, &api()) {
            for listener in cloud.list::<Listener>(&[("load_balancer_id", &balancer.id)]).await? {
                let monitor = read_monitor(&listener, cloud).await?;
                observed.listeners.push((listener, monitor));
            }
            return Ok(observed);
        }
        if let Some(name) = non_empty(&wanted.flavor) {
            let mut flavors = cloud.list::<BalancerFlavor>(&[]).await?;
            flavors.retain(|flavor| flavor.enabled && flavor.name == name);
            observed.flavor_id = only(&format!("{field}.flavor"), flavors).map(|flavor| Some(flavor.id));
        }
        observed.address =
            match (non_empty(&spec.api_server.fixed_ip), non_empty(&spec.control_plane_endpoint.host)) {
                (None, Some(host)) if !endpoint_spec::wants_floating_ip(object) => {
                    dns::resolve(host).await.map(Some)
                }
                (fixed, _) => Ok(fixed.map(str::to_owned)),
            };
        Ok(observed)
    }

    pub(super) fn own_network(&self) -> Option<&Record<Network>> {
        Some(&self.own.as_ref().ok()?.as_ref()?.network)
    }
}

async fn read_monitor(listener: &Listener, cloud: &Cloud) -> Result<Option<Record<Monitor>>, CloudError> {
    let Some(pool) = &listener.default_pool_id else { return Ok(None) };
    let monitor = cloud.get::<Pool>(pool).await?.and_then(|pool| pool.fields.healthmonitor_id);
    match non_empty(&monitor) {
        Some(id) => cloud.get(id).await,
        None => Ok(None),
    }
}

/// Returns the address of the endpoint, once every port is served.
pub(super) fn plan(
    plan: &mut ClusterPlan,
    wanted: &ManagedLoadBalancer,
    observed: &super::Observed,
    nodes: &NetworkPlacement,
    address: Option<WantedFloatingIp>,
) -> Option<String> {
    let own = plan.require(&observed.balancer.own)?.as_ref().map(ExistingNetwork::placement);
    let placement = own.as_ref().unwrap_or(nodes);
    let given_cidrs = given_cidrs(wanted);
    let given_cidrs = plan.require(&given_cidrs)?;
    let Some(balancer) = plan.keep(&observed.owned.balancers, &api()) else {
        create(plan, wanted, observed, placement, address);
        return None;
    };
    if balancer.provisioning_status == "ERROR" {
        let remedy = "Have it failed over, or delete it and another is made with the same address";
        plan.blocked(
            reasons::LOAD_BALANCER_FAILED,
            format!("The {balancer} is in the state ERROR. {remedy}"),
        );
        return None;
    }
    if balancer.vip_port_id.is_empty() || balancer.provisioning_status == "PENDING_CREATE" {
        wait_for(plan, balancer);
        return None;
    }
    // The cloud's default provider shows only now, which is still before a floating IP is spent.
    if plan.require(&can_restrict(wanted, &balancer.provider)).is_none()
        && observed.balancer.listeners.is_empty()
    {
        return None;
    }
    let given_cidrs = if balancer.provider == OVN { &[][..] } else { given_cidrs };
    let floating_ip = address.map(|address| address.ensure(plan, observed, Some(&balancer.vip_port_id)));
    let allowed = allowed_cidrs(plan, given_cidrs, observed, nodes, balancer);
    let is_serving = serve(plan, wanted, observed, balancer, &allowed);
    status(plan).api_server_managed_load_balancer = Some(LoadBalancerStatus {
        id: balancer.id.clone(),
        name: balancer.name.clone(),
        ip: floating_ip.clone().flatten().unwrap_or_default(),
        internal_ip: balancer.vip_address.clone(),
        tags: sorted(&balancer.tags),
        allowed_cidrs: allowed,
        load_balancer_network: Some(placement.status()),
    });
    if !is_serving {
        return None;
    }
    floating_ip.unwrap_or_else(|| Some(balancer.vip_address.clone()))
}

fn create(
    plan: &mut ClusterPlan,
    wanted: &ManagedLoadBalancer,
    observed: &super::Observed,
    placement: &NetworkPlacement,
    floating_ip: Option<WantedFloatingIp>,
) -> Option<()> {
    if let Some(floating_ip) = floating_ip {
        floating_ip.check(plan, observed)?;
    }
    if observed.balancer.address.is_err() {
        plan.recheck_in(dns::RETRY);
    }
    let further = placement.subnets.iter().take(wanted.subnets.len()).skip(1);
    let further: Vec<Value> = further.map(|subnet| json!({ "subnet_id": subnet.id })).collect();
    let fields = json!({
        "name": observed.names.balancer(),
        "vip_subnet_id": placement.subnets.first()?.id,
        "vip_address": plan.require(&observed.balancer.address)?,
        "additional_vips": Some(further).filter(|vips| !vips.is_empty()),
        "flavor_id": plan.require(&observed.balancer.flavor_id)?,
        "provider": non_empty(&wanted.provider),
        "availability_zone": non_empty(&wanted.availability_zone),
        "tags": plan.object.spec.tags,
    });
    plan.ensure(&observed.owned.balancers, &api(), fields).map(drop)
}

/// Returns whether every port has its listener and pool. Octavia takes one change at a time.
fn serve(
    plan: &mut ClusterPlan,
    wanted: &ManagedLoadBalancer,
    observed: &super::Observed,
    balancer: &Record<LoadBalancer>,
    allowed: &[String],
) -> bool {
    let spec = &plan.object.spec;
    let (mut missing, mut outdated) = (Vec::new(), Vec::new());
    let probing = monitor(wanted);
    for port in ports(wanted, endpoint_spec::port(spec)) {
        let name = format!("{}-{port}", balancer.name);
        let found = observed
            .balancer
            .listeners
            .iter()
            .find(|(listener, _)| i32::from(listener.protocol_port) == port);
        let Some((listener, monitor)) = found else {
            let fields = json!({
                "name": name,
                "loadbalancer_id": balancer.id,
                "protocol": "TCP",
                "protocol_port": port,
                "allowed_cidrs": Some(allowed).filter(|cidrs| !cidrs.is_empty()),
                "tags": spec.tags,
            });
            missing.push(Request::create_child::<Listener>(format!("listener {name}"), fields));
            continue;
        };
        if sorted(&listener.allowed_cidrs) != allowed {
            outdated.push(Request::update(listener, json!({ "allowed_cidrs": allowed })));
        }
        match (&listener.default_pool_id, monitor) {
            (None, _) => {
                // OVN supports no other algorithm.
                let algorithm = if balancer.provider == OVN { "SOURCE_IP_PORT" } else { "ROUND_ROBIN" };
                let fields = json!({
                    "name": name, "listener_id": listener.id, "protocol": "TCP", "lb_algorithm": algorithm, "tags": spec.tags,
                });
                missing.push(Request::create_child::<Pool>(format!("pool {name}"), fields));
            }
            (Some(pool), None) => {
                let mut fields = json!(probing);
                fields["name"] = json!(name);
                fields["pool_id"] = json!(pool);
                fields["type"] = json!("TCP");
                // The API is served without one, and some providers have none.
                let request = Request::create_child::<Monitor>(format!("monitor {name}"), fields);
                outdated.extend(plan.history.is_implemented(&request).then_some(request));
            }
            (Some(_), Some(monitor)) if monitor.fields != probing => {
                outdated.push(Request::update(monitor, json!(probing)))
            }
            (Some(_), Some(_)) => {}
        }
    }
    let is_serving = missing.is_empty();
    match missing.into_iter().chain(outdated).next() {
        Some(_) if balancer.provisioning_status != "ACTIVE" => wait_for(plan, balancer),
        Some(request) => plan.send(request),
        None => {}
    }
    is_serving
}

fn wait_for(plan: &mut ClusterPlan, balancer: &Record<LoadBalancer>) {
    plan.poll(
        reasons::WAITING_FOR_LOAD_BALANCER,
        format!("The {balancer} is {}", balancer.provisioning_status),
    );
}

fn ports(wanted: &ManagedLoadBalancer, api_port: u16) -> BTreeSet<i32> {
    wanted.additional_ports.iter().copied().chain([api_port.into()]).collect()
}

fn monitor(wanted: &ManagedLoadBalancer) -> Monitor {
    let or = |given: Option<i32>, default| given.filter(|value| *value != 0).unwrap_or(default);
    Monitor {
        delay: or(wanted.monitor.delay, 10),
        timeout: or(wanted.monitor.timeout, 5),
        max_retries: or(wanted.monitor.max_retries, 5),
        max_retries_down: or(wanted.monitor.max_retries_down, 3),
    }
}

/// To ignore the list would open the API to everyone.
pub(super) fn can_restrict(wanted: &ManagedLoadBalancer, provider: &str) -> Result<(), Wait> {
    if provider != OVN || wanted.allowed_cidrs.is_empty() {
        return Ok(());
    }
    let message = "Octavia's OVN provider cannot restrict a load balancer to some addresses. Take out \
                   spec.apiServer.managedLoadBalancer.allowedCIDRs, or create the cluster with another provider";
    Err(Wait::new(reasons::INVALID_SPEC, message))
}

pub(super) fn given_cidrs(wanted: &ManagedLoadBalancer) -> Result<Vec<IpNet>, Wait> {
    let invalid = |text| Wait {
        reason: reasons::INVALID_SPEC,
        message: format!(
            "spec.apiServer.managedLoadBalancer.allowedCIDRs has {text:?}, which is no address or range"
        ),
    };
    wanted.allowed_cidrs.iter().map(|text| parse_range(text).ok_or_else(|| invalid(text))).collect()
}

/// A list that is not empty also admits the nodes, directly and through their router, and the bastion.
fn allowed_cidrs(
    plan: &ClusterPlan,
    given: &[IpNet],
    observed: &super::Observed,
    nodes: &NetworkPlacement,
    balancer: &LoadBalancer,
) -> Vec<String> {
    let bastion =
        observed.owned.floating_ips.chosen(&plan.object, &bastion()).map(|ours| ours.address.as_str());
    let routers = observed.routes.0.iter().filter_map(|(_, router)| router.as_ref());
    let implied = (nodes.subnets.iter().map(|subnet| subnet.cidr.as_str()))
        .chain(routers.flat_map(|router| &router.gateway.external_fixed_ips).map(|ip| ip.ip_address.as_str()))
        .chain(bastion.or(observed.bastion_address.address()));
    // Octavia refuses ranges of another family than the load balancer's address.
    let implied =
        implied.filter(|text| !given.is_empty() && text.contains(':') == balancer.vip_address.contains(':'));
    let all: Vec<String> =
        given.iter().copied().chain(implied.filter_map(parse_range)).map(|net| net.to_string()).collect();
    sorted(&all)
}
