//! The floating IP that a server claims from a pool, through the IPAM contract.

use keelwright_api::condition_types::READY;
use keelwright_api::ipam::{IPAddress, IPAddressClaim, IPAddressClaimSpec};
use keelwright_api::labels;
use keelwright_api::meta::ContractRef;
use keelwright_api::openstack::{FloatingIpPoolRef, OpenStackFloatingIPPool, OpenStackServer};
use keelwright_engine::{Error, View};
use keelwright_object::{ApiObject, Resource};
use serde_json::json;

use super::{ServerPlan, ports};
use crate::client::{Cloud, CloudError, Record, Request};
use crate::entities::{FloatingIp, Port, Router};
use crate::ownership::Owned;
use crate::{finalizers, reasons};

/// Keeps the pool from giving the address to another while the server has it.
pub(super) const IN_USE: &str = "openstackmachine.infrastructure.cluster.x-k8s.io/ip-claim";

#[derive(Clone, Default)]
pub(super) struct Claim {
    pub(super) object: Option<IPAddressClaim>,
    pub(super) address: Option<String>,
    pub(super) floating_ip: Option<Record<FloatingIp>>,
    /// Of several ports, the first from which a router is seen to lead to the floating IP's network.
    pub(super) routed_port: Option<String>,
}

fn claim_name(object: &OpenStackServer) -> String {
    format!("{}-floating-ip-address", object.name())
}

impl Claim {
    pub(super) async fn observe(object: &OpenStackServer, view: &View) -> Result<Self, Error> {
        let mut claim = Self::default();
        if object.spec.options.floating_ip_pool_ref.is_none() {
            return Ok(claim);
        }
        claim.object = view.get(object.namespace(), &claim_name(object)).await?;
        if object.is_deleting() {
            return Ok(claim);
        }
        let address_ref = claim.object.as_ref().and_then(|claim| claim.status.as_ref()?.address_ref.as_ref());
        let Some(address_ref) = address_ref else { return Ok(claim) };
        let address = view.get::<IPAddress>(object.namespace(), &address_ref.name).await?;
        Ok(Self { address: address.map(|address| address.spec.address), ..claim })
    }

    /// Adds what the cloud says of the claim's address.
    pub(super) async fn read(
        mut self,
        object: &OpenStackServer,
        ports: &Owned<Port>,
        cloud: &Cloud,
    ) -> Result<Self, CloudError> {
        let Some(address) = &self.address else { return Ok(self) };
        self.floating_ip = cloud.list(&[("floating_ip_address", address)]).await?.pop();
        let unattached = self.floating_ip.as_ref().filter(|ip| ip.port_id.is_none());
        if let Some(ip) = unattached
            && object.spec.options.ports.len() > 1
        {
            for port in ports::roles(object).iter().filter_map(|role| ports.chosen(object, role)) {
                if is_routed(port, &ip.floating_network_id, cloud).await? {
                    self.routed_port = Some(port.id.clone());
                    break;
                }
            }
        }
        Ok(self)
    }

    /// Asks for the floating IP, and returns it once it is there.
    pub(super) fn request(
        &self,
        object: &OpenStackServer,
        pool: &FloatingIpPoolRef,
        plan: &mut ServerPlan,
    ) -> Option<&Record<FloatingIp>> {
        let name = claim_name(object);
        let Some(claim) = &self.object else {
            plan.create(new_claim(object, pool));
            return None;
        };
        if !claim.has_finalizer(IN_USE) && !claim.is_deleting() {
            plan.update(claim, |claim| finalizers::add(claim, IN_USE));
        }
        match &self.address {
            Some(address) if self.floating_ip.is_none() => plan.blocked(
                reasons::FLOATING_IP_NOT_FOUND,
                format!("IPAddressClaim {name} holds {address}, which is no floating IP of this project"),
            ),
            Some(_) => {}
            None => {
                let refusal = claim.status.as_ref().and_then(|status| status.conditions.get(READY));
                let why =
                    refusal.filter(|ready| ready.is_false()).map(|ready| format!(": {}", ready.message));
                let message =
                    format!("Waiting for {} {} to answer IPAddressClaim {name}", pool.kind, pool.name);
                plan.wait(reasons::WAITING_FOR_IP_ADDRESS_CLAIM, message + &why.unwrap_or_default());
            }
        }
        self.floating_ip.as_ref()
    }

    /// Returns whether it is on one of the ports.
    pub(super) fn attach(
        &self,
        ip: &Record<FloatingIp>,
        ports: &[&Record<Port>],
        plan: &mut ServerPlan,
    ) -> bool {
        match &ip.port_id {
            Some(holder) if ports.iter().any(|port| port.id == *holder) => return true,
            // Neutron would move it without complaint.
            Some(holder) => plan.blocked(
                reasons::FLOATING_IP_IN_USE,
                format!(
                    "The floating IP {} is on the port {holder} of something else; detach it",
                    ip.address
                ),
            ),
            None => {
                let port = self.routed_port.as_ref().or(ports.first().map(|port| &port.id));
                plan.send(Request::update(ip, json!({ "port_id": port })));
            }
        }
        false
    }

    pub(super) fn release(&self, plan: &mut ServerPlan) {
        let Some(claim) = &self.object else { return };
        plan.update(claim, |claim| finalizers::remove(claim, IN_USE));
        plan.delete(claim);
    }
}

async fn is_routed(port: &Record<Port>, external: &str, cloud: &Cloud) -> Result<bool, CloudError> {
    let neighbours = cloud.list::<Port>(&[("network_id", &port.network_id)]).await?;
    let is_on_its_subnet = |other: &Port| port.fixed_ips.iter().any(|ip| other.is_on(&ip.subnet_id));
    for interface in neighbours.iter().filter(|other| other.is_router_interface() && is_on_its_subnet(other))
    {
        let router = cloud.get::<Router>(&interface.device_id).await?;
        if router.is_some_and(|router| router.gateway.network_id == external) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn new_claim(object: &OpenStackServer, pool: &FloatingIpPoolRef) -> IPAddressClaim {
    let own_group = || Resource::of::<OpenStackFloatingIPPool>().group.into_owned();
    let api_group = pool.api_group.clone().filter(|group| !group.is_empty()).unwrap_or_else(own_group);
    let cluster = object.label(labels::CLUSTER_NAME);
    let spec = IPAddressClaimSpec {
        pool_ref: ContractRef { api_group, kind: pool.kind.clone(), name: pool.name.clone() },
        cluster_name: cluster.map(str::to_owned),
    };
    let mut claim = IPAddressClaim::new(&claim_name(object), spec);
    claim.metadata.namespace = Some(object.namespace().into());
    claim.metadata.finalizers = Some(vec![IN_USE.into()]);
    if let Some(cluster) = cluster {
        claim.set_label(labels::CLUSTER_NAME, cluster);
    }
    claim
}
