//! The nodes' network, its subnets and its router: made by us, or found.

use keelwright_api::openstack::{
    NetworkStatus, NeutronParam, OpenStackCluster, OpenStackClusterSpec, RouterStatus, SubnetParam,
    SubnetStatus,
};
use keelwright_engine::Wait;
use serde_json::{Value, json};

use super::roles::nodes;
use super::{ClusterPlan, Observed, named, non_empty, sorted, status};
use crate::client::{Cloud, CloudError, Record, Request};
use crate::entities::{Network, Router, Subnet};
use crate::lookup::only;
use crate::{reasons, state};

/// What a field refers to, if it is set, or why that was not found.
pub(super) type Reference<T> = Result<Option<T>, Wait>;

pub(super) struct References {
    pub(super) external: Reference<Record<Network>>,
    pub(super) existing: Reference<ExistingNetwork>,
    pub(super) router: Reference<Record<Router>>,
    pub(super) router_ips: Result<Vec<Value>, Wait>,
    /// All that match `primarySubnet`, on any network.
    pub(super) primary: Vec<Record<Subnet>>,
}

impl Default for References {
    fn default() -> Self {
        Self {
            external: Ok(None),
            existing: Ok(None),
            router: Ok(None),
            router_ips: Ok(Vec::new()),
            primary: Vec::new(),
        }
    }
}

/// A network that someone else made, with at least one subnet.
pub(super) struct ExistingNetwork {
    pub(super) network: Record<Network>,
    pub(super) subnets: Vec<Record<Subnet>>,
}

/// A network and the subnets to use there. There is at least one, and the first is the primary.
pub(super) struct NetworkPlacement<'a> {
    pub(super) network: &'a Record<Network>,
    pub(super) subnets: Vec<&'a Record<Subnet>>,
}

impl References {
    pub(super) async fn read(object: &OpenStackCluster, cloud: &Cloud) -> Result<Self, CloudError> {
        let spec = &object.spec;
        let mut references = Self { external: external(object, cloud).await?, ..Self::default() };
        references.existing =
            ExistingNetwork::read("spec", spec.network.as_ref(), &spec.subnets, cloud).await?;
        if let Some(router) = &spec.router {
            references.router = cloud.find("spec.router", router, &[]).await?.map(Some);
        }
        if let Some(primary) = &spec.primary_subnet {
            references.primary = cloud.find_all(primary, &[]).await?;
        }
        let mut router_ips = Vec::new();
        for (index, ip) in spec.managed_router.iter().flat_map(|router| &router.external_ips).enumerate() {
            let field = format!("spec.managedRouter.externalIPs[{index}].subnet");
            let subnet = cloud.find::<Subnet>(&field, &ip.subnet, &[]).await?;
            router_ips.push(
                subnet.map(|subnet| json!({ "subnet_id": subnet.id, "ip_address": non_empty(&ip.fixed_ip) })),
            );
        }
        references.router_ips = router_ips.into_iter().collect();
        Ok(references)
    }
}

async fn external(
    object: &OpenStackCluster,
    cloud: &Cloud,
) -> Result<Reference<Record<Network>>, CloudError> {
    if object.spec.enable_external_network == Some(false) {
        return Ok(Ok(None));
    }
    let chosen = state::CHOSEN_EXTERNAL.of(object).map(|id| NeutronParam { id: Some(id), filter: None });
    let reference = object.spec.external_network.clone().or(chosen);
    let mut found = cloud.find_all::<Network>(&reference, &[("router:external", "true")]).await?;
    found.retain(|network| network.is_external);
    Ok(if found.is_empty() && reference.is_none() {
        Ok(None)
    } else {
        only("spec.externalNetwork", found).map(Some)
    })
}

impl ExistingNetwork {
    /// `None` if neither a network nor subnets are named. `parent` is the path of the two fields.
    pub(super) async fn read(
        parent: &str,
        network: Option<&NeutronParam>,
        subnets: &[SubnetParam],
        cloud: &Cloud,
    ) -> Result<Reference<Self>, CloudError> {
        let mut found_network: Option<Record<Network>> = None;
        let mut found: Vec<Record<Subnet>> = Vec::new();
        if let Some(reference) = network {
            match cloud.find(&format!("{parent}.network"), reference, &[]).await? {
                Ok(network) => found_network = Some(network),
                Err(wait) => return Ok(Err(wait)),
            }
        }
        for (index, reference) in subnets.iter().enumerate() {
            let network = found_network.as_ref().map(|network| &network.id);
            let network = network.or(found.first().map(|subnet| &subnet.network_id));
            let mut matches = cloud.find_all::<Subnet>(reference, &[]).await?;
            matches.retain(|subnet| network.is_none_or(|id| *id == subnet.network_id));
            match only(&format!("{parent}.subnets[{index}]"), matches) {
                Ok(subnet) => found.push(subnet),
                Err(wait) => return Ok(Err(wait)),
            }
        }
        match (&found_network, found.first()) {
            (None, Some(first)) => found_network = cloud.get(&first.network_id).await?,
            (Some(network), None) => {
                found = cloud.list(&[("network_id", &network.id)]).await?;
                found.sort_by(|a, b| {
                    (a.ip_version, &a.created_at, &a.id).cmp(&(b.ip_version, &b.created_at, &b.id))
                });
            }
            _ => {}
        }
        Ok(match found_network {
            Some(network) if found.is_empty() => Err(Wait {
                reason: reasons::REFERENCE_NOT_FOUND,
                message: format!("The {network} has no subnet; create one"),
            }),
            network => Ok(network.map(|network| Self { network, subnets: found })),
        })
    }

    pub(super) fn placement(&self) -> NetworkPlacement<'_> {
        NetworkPlacement { network: &self.network, subnets: self.subnets.iter().collect() }
    }
}

impl<'a> NetworkPlacement<'a> {
    /// Where the nodes go, once that exists.
    pub(super) fn of(object: &OpenStackCluster, observed: &'a Observed) -> Option<Self> {
        if object.spec.managed_subnets.is_empty() {
            return Some(observed.references.existing.as_ref().ok()?.as_ref()?.placement());
        }
        let network = observed.owned.networks.chosen(object, &nodes())?;
        let subnet = observed.owned.subnets.chosen(object, &nodes())?;
        Some(Self { network, subnets: vec![subnet] })
    }

    pub(super) fn status(&self) -> NetworkStatus {
        let subnet = |subnet: &&Record<Subnet>| SubnetStatus {
            id: subnet.id.clone(),
            name: subnet.name.clone(),
            cidr: subnet.cidr.clone(),
            tags: sorted(&subnet.tags),
        };
        let Record { id, name, tags, .. } = self.network;
        let subnets = self.subnets.iter().map(subnet).collect();
        NetworkStatus { id: id.clone(), name: name.clone(), tags: sorted(tags), subnets }
    }
}

pub(super) fn plan<'a>(
    plan: &mut ClusterPlan,
    spec: &OpenStackClusterSpec,
    observed: &'a Observed,
) -> Option<NetworkPlacement<'a>> {
    let external = plan.require(&observed.references.external)?;
    if let (Some(chosen), None) = (external, &spec.external_network) {
        plan.set_state(&state::CHOSEN_EXTERNAL, &chosen.id);
    }
    status(plan).external_network = external.as_ref().map(named);
    plan.require(&observed.references.existing)?;
    plan_managed(plan, spec, observed);
    let mut placement = NetworkPlacement::of(&plan.object, observed)?;
    if spec.primary_subnet.is_some() {
        let matches = observed
            .references
            .primary
            .iter()
            .filter(|one| placement.subnets.iter().any(|ours| ours.id == one.id));
        let primary = only("spec.primarySubnet, among the cluster's subnets,", matches.cloned().collect());
        let primary = plan.require(&primary)?;
        placement.subnets.sort_by_key(|subnet| subnet.id != primary.id);
    }
    status(plan).network = Some(placement.status());
    Some(placement)
}

fn plan_managed(plan: &mut ClusterPlan, spec: &OpenStackClusterSpec, observed: &Observed) -> Option<()> {
    let wanted = spec.managed_subnets.first()?;
    let name = observed.names.network();
    let options = spec.managed_network.clone().unwrap_or_default();
    let fields = json!({
        "name": name,
        "mtu": options.mtu.filter(|mtu| *mtu != 0),
        "port_security_enabled": options.enable_port_security,
    });
    let network = plan.ensure(&observed.owned.networks, &nodes(), fields)?;
    plan.tag(network, &spec.tags);
    let fields = json!({
        "name": name,
        "network_id": network.id,
        "cidr": wanted.cidr,
        "ip_version": if wanted.cidr.contains(':') { 6 } else { 4 },
        "dns_nameservers": wanted.dns_nameservers,
        "allocation_pools": Some(&wanted.allocation_pools).filter(|pools| !pools.is_empty()),
    });
    let subnet = plan.ensure(&observed.owned.subnets, &nodes(), fields)?;
    plan.tag(subnet, &spec.tags);
    if subnet.dns_nameservers != wanted.dns_nameservers {
        plan.send(Request::update(subnet, json!({ "dns_nameservers": wanted.dns_nameservers })));
    }
    Some(())
}

pub(super) fn plan_router(
    plan: &mut ClusterPlan,
    spec: &OpenStackClusterSpec,
    observed: &Observed,
    placement: &NetworkPlacement,
) -> Option<()> {
    let is_managed = !spec.managed_subnets.is_empty();
    let router =
        match (plan.require(&observed.references.router)?, plan.require(&observed.references.external)?) {
            (Some(given), _) => given,
            (None, Some(external)) if is_managed => ensure_router(plan, spec, observed, external)?,
            (None, _) => return Some(()),
        };
    let ips: Vec<_> = router.gateway.external_fixed_ips.iter().map(|ip| ip.ip_address.clone()).collect();
    let Record { id, name, tags, .. } = router;
    status(plan).router =
        Some(RouterStatus { id: id.clone(), name: name.clone(), tags: sorted(tags), ips: sorted(&ips) });
    let subnet = placement.subnets.first()?;
    if !is_managed || observed.routes.joins(router, subnet) {
        return Some(());
    }
    if spec.router.is_some() {
        plan.set_state(&state::JOINED_ROUTER, id);
    }
    let text = format!("add {subnet} to {router}");
    plan.send(Request::put(router, "add_router_interface", json!({ "subnet_id": subnet.id }), text));
    None
}

fn ensure_router<'a>(
    plan: &mut ClusterPlan,
    spec: &OpenStackClusterSpec,
    observed: &'a Observed,
    external: &Record<Network>,
) -> Option<&'a Record<Router>> {
    let ips = Some(plan.require(&observed.references.router_ips)?).filter(|ips| !ips.is_empty());
    let mut gateway = json!({ "network_id": external.id, "external_fixed_ips": ips });
    keelwright_object::json::drop_nulls(&mut gateway);
    let fields = json!({ "name": observed.names.network(), "external_gateway_info": gateway });
    let router = plan.ensure(&observed.owned.routers, &nodes(), fields)?;
    plan.tag(router, &spec.tags);
    if router.gateway.network_id != external.id {
        plan.send(Request::update(router, json!({ "external_gateway_info": gateway })));
        return None;
    }
    Some(router)
}
