//! How the API endpoint reaches a control plane machine: as a member of the cluster's load balancer, or by the
//! cluster's floating IP on its port. The cluster makes and deletes both of those.

use std::net::IpAddr;

use keelwright_api::cluster::Machine;
use keelwright_api::openstack::{OpenStackCluster, OpenStackMachine, OpenStackServer};
use keelwright_contract::membership::is_control_plane;
use keelwright_engine::{Context, Error, View};
use keelwright_object::ApiObject;
use serde_json::json;

use super::{MachinePlan, Observed};
use crate::client::{Cloud, CloudError, Entity, Record, Request};
use crate::cluster::wants_floating_ip;
use crate::entities::{FloatingIp, Listener, LoadBalancer, Member, Pool, Port};
use crate::reasons;
use crate::state::{self, Membership, slot_of};

#[derive(Clone, Default)]
pub(super) enum Ingress {
    /// The user provides the endpoint, or the machine has no address yet.
    #[default]
    None,
    Balanced(Box<Balanced>),
    Floating(Box<Floating>),
}

#[derive(Clone)]
pub(super) struct Balanced {
    pub(super) membership: Membership,
    pub(super) balancer: Option<Record<LoadBalancer>>,
    pub(super) pools: Vec<Backend>,
}

/// The pool behind one listener.
#[derive(Clone)]
pub(super) struct Backend {
    pub(super) pool: Record<Pool>,
    pub(super) port: u16,
    pub(super) members: Vec<Record<Member>>,
}

impl Backend {
    fn slot(&self) -> String {
        slot_of::<Member>(&format!("port-{}", self.port))
    }
}

#[derive(Clone)]
pub(super) struct Floating {
    pub(super) address: String,
    pub(super) ip: Option<Record<FloatingIp>>,
    /// The port that it is on.
    pub(super) holder: Option<Record<Port>>,
    pub(super) own_port: String,
    pub(super) control_planes: Vec<Machine>,
}

/// A server's address on the cluster's network.
struct PortAddress {
    port: String,
    subnet: String,
    address: String,
}

impl PortAddress {
    /// On the first of the cluster's subnets that it is on, or else its first address of all.
    fn of(server: &OpenStackServer, cluster: &OpenStackCluster) -> Option<Self> {
        let instance = &server.status.as_ref()?.instance;
        let network = cluster.status.as_ref()?.network.as_ref()?;
        let ports = instance.resources.ports.iter().zip(&instance.resolved.as_ref()?.ports);
        let addresses = ports.flat_map(|(port, resolved)| {
            resolved.fixed_ips.iter().filter_map(|ip| {
                Some(Self {
                    port: port.id.clone(),
                    subnet: ip.subnet.clone()?,
                    address: ip.ip_address.clone()?,
                })
            })
        });
        let rank = |own: &Self| network.subnets.iter().position(|subnet| subnet.id == own.subnet);
        addresses.min_by_key(|own| rank(own).unwrap_or(usize::MAX))
    }
}

/// The address that may be the endpoint's floating IP, in a cluster without a load balancer.
pub(super) fn floating_address(cluster: &OpenStackCluster) -> Option<&str> {
    if cluster.spec.api_server.enable_floating_ip == Some(false) {
        return None;
    }
    let spec = &cluster.spec;
    let named = [&spec.api_server.floating_ip, &spec.control_plane_endpoint.host].into_iter().flatten();
    named.map(String::as_str).find(|name| name.parse::<IpAddr>().is_ok())
}

impl Ingress {
    pub(super) async fn observe(
        object: &OpenStackMachine,
        observed: &Observed,
        context: &Context,
        view: &View,
    ) -> Result<Self, Error> {
        let recorded = state::MEMBERSHIP.of(object);
        if object.is_deleting() {
            // The members of a deleted cluster go with its load balancer, which may have failed and accept no change.
            let is_cluster_deleting = context.cluster.as_ref().is_some_and(ApiObject::is_deleting);
            return Ok(match recorded {
                Some(membership) if !is_cluster_deleting => Self::balanced(membership),
                _ => Self::None,
            });
        }
        let machine = observed.machine.as_ref().filter(|machine| is_control_plane(*machine));
        let server = observed
            .own_server(object)
            .filter(|server| server.status.as_ref().is_some_and(|status| status.ready == Some(true)));
        let (Some(machine), Some(server), Some(cluster)) = (machine, server, &observed.cluster) else {
            return Ok(Self::None);
        };
        let Some(own) = PortAddress::of(server, cluster) else { return Ok(Self::None) };
        if cluster.spec.load_balancer().is_some() {
            let balancer =
                cluster.status.as_ref().and_then(|status| status.api_server_managed_load_balancer.as_ref());
            let Some(balancer) = balancer.map(|balancer| balancer.id.clone()) else { return Ok(Self::None) };
            let (address, subnet) =
                recorded.map_or((own.address, own.subnet), |recorded| (recorded.address, recorded.subnet));
            return Ok(Self::balanced(Membership { balancer, address, subnet }));
        }
        let Some(address) = floating_address(cluster) else { return Ok(Self::None) };
        // Reading them also wakes this machine when the one that has the floating IP goes.
        let mut control_planes =
            view.in_cluster::<Machine>(object.namespace(), &machine.spec.cluster_name).await?;
        control_planes.retain(is_control_plane);
        let floating =
            Floating { address: address.into(), ip: None, holder: None, own_port: own.port, control_planes };
        Ok(Self::Floating(floating.into()))
    }

    fn balanced(membership: Membership) -> Self {
        Self::Balanced(Balanced { membership, balancer: None, pools: Vec::new() }.into())
    }

    /// Adds what the cloud says.
    pub(super) async fn read(&mut self, cloud: &Cloud) -> Result<(), CloudError> {
        match self {
            Self::None => Ok(()),
            Self::Balanced(balanced) => balanced.read(cloud).await,
            Self::Floating(floating) => floating.read(cloud).await,
        }
    }

    /// Returns whether nothing is left to do. A floating IP that the machine has is added to `addresses`.
    pub(super) fn join(
        &self,
        observed: &Observed,
        plan: &mut MachinePlan,
        addresses: &mut Vec<String>,
    ) -> bool {
        let is_expected = |cluster: &OpenStackCluster| {
            cluster.spec.load_balancer().is_some() || floating_address(cluster).is_some()
        };
        match (self, &observed.machine) {
            (Self::Balanced(balanced), _) => {
                balanced.join(observed.cluster.as_ref().map_or(&[], |cluster| &cluster.spec.tags), plan)
            }
            // An endpoint that the user has set need not be a floating IP.
            (Self::Floating(floating), _)
                if floating.ip.is_none() && !observed.cluster.as_ref().is_some_and(wants_floating_ip) =>
            {
                true
            }
            (Self::Floating(floating), Some(machine)) => floating.join(machine, plan, addresses),
            _ if observed.cluster.as_ref().is_some_and(is_expected) => {
                plan.wait(
                    reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE,
                    "Waiting for its OpenStackCluster to report the API endpoint",
                );
                false
            }
            _ => true,
        }
    }

    /// Returns whether the load balancer has no member of this machine. A floating IP comes off with the port.
    pub(super) fn leave(&self, plan: &mut MachinePlan) -> bool {
        let Self::Balanced(balanced) = self else { return true };
        balanced.confirm_creates(plan);
        let all = slot_of::<Member>("all");
        let mut members =
            balanced.pools.iter().filter_map(|backend| Some((&backend.pool, balanced.member_of(backend)?)));
        let Some((balancer, (pool, member))) = balanced.balancer.as_ref().zip(members.next()) else {
            plan.record_absence(&all);
            return plan.expects_nothing(&slot_of::<Member>("")) && plan.is_gone(&all);
        };
        plan.expect_absence(&all);
        change(balancer, Request::delete(member).under(pool), plan);
        false
    }
}

impl Balanced {
    async fn read(&mut self, cloud: &Cloud) -> Result<(), CloudError> {
        self.balancer = cloud.get(&self.membership.balancer).await?;
        if self.balancer.is_some() {
            for listener in cloud.list::<Listener>(&[("load_balancer_id", &self.membership.balancer)]).await?
            {
                let Some(id) = &listener.default_pool_id else { continue };
                let Some(pool) = cloud.get::<Pool>(id).await? else { continue };
                let members = cloud.list_at(&["pools", id, "members"], &[]).await?;
                self.pools.push(Backend { pool, port: listener.protocol_port, members });
            }
        }
        Ok(())
    }

    fn member_of<'a>(&self, backend: &'a Backend) -> Option<&'a Record<Member>> {
        backend
            .members
            .iter()
            .find(|member| member.address == self.membership.address && member.protocol_port == backend.port)
    }

    /// Octavia keeps members unique, so one that is there confirms every create for it.
    fn confirm_creates(&self, plan: &mut MachinePlan) {
        for backend in self.pools.iter().filter(|backend| self.member_of(backend).is_some()) {
            plan.edit_creates(|creates| creates.retain(|create| create.slot != backend.slot()));
        }
    }

    fn join(&self, tags: &[String], plan: &mut MachinePlan) -> bool {
        let Membership { balancer: id, address, subnet } = &self.membership;
        let (Some(balancer), [_, ..]) = (&self.balancer, &self.pools[..]) else {
            plan.blocked(
                reasons::WAITING_FOR_LOAD_BALANCER,
                format!("The load balancer {id} is missing, or has no pool yet"),
            );
            return false;
        };
        plan.set_state(&state::MEMBERSHIP, &self.membership);
        self.confirm_creates(plan);
        let Some(backend) = self.pools.iter().find(|backend| self.member_of(backend).is_none()) else {
            return true;
        };
        let fields = json!({
            "name": plan.object.name(),
            "address": address,
            "protocol_port": backend.port,
            "subnet_id": Some(subnet).filter(|subnet| **subnet != balancer.vip_subnet_id),
            "tags": Some(tags).filter(|tags| !tags.is_empty()),
        });
        let request =
            Request::create_child::<Member>(format!("member {address} for port {}", backend.port), fields);
        change(balancer, request.under(&backend.pool).for_slot(backend.slot()), plan);
        false
    }
}

/// Octavia takes one change at a time.
fn change(balancer: &Record<LoadBalancer>, request: Request, plan: &mut MachinePlan) {
    match balancer.busy_with() {
        Some(state) => plan.poll(reasons::WAITING_FOR_LOAD_BALANCER, format!("The {balancer} is {state}")),
        None => plan.send(request),
    }
}

impl Floating {
    async fn read(&mut self, cloud: &Cloud) -> Result<(), CloudError> {
        self.ip = cloud.list(&[("floating_ip_address", &self.address)]).await?.pop();
        if let Some(port) = self.ip.as_ref().and_then(|ip| ip.port_id.as_ref()) {
            self.holder = cloud.get(port).await?;
        }
        Ok(())
    }

    /// A machine without a Node cannot serve the API yet, so it takes the floating IP only if no other could.
    fn join(&self, machine: &Machine, plan: &mut MachinePlan, addresses: &mut Vec<String>) -> bool {
        let Some(ip) = &self.ip else {
            let message = format!("The API endpoint {} is no floating IP of this project", self.address);
            plan.blocked(reasons::FLOATING_IP_NOT_FOUND, message);
            return false;
        };
        if ip.port_id.as_ref() == Some(&self.own_port) {
            addresses.push(ip.address.clone());
            return true;
        }
        let serves = |machine: &Machine| {
            !machine.is_deleting() && machine.status.as_ref().is_some_and(|status| status.node_ref.is_some())
        };
        let is_on = |other: &Machine| {
            let server = other.spec.provider_id.as_ref().and_then(|id| id.rsplit('/').next());
            self.holder.as_ref().is_some_and(|port| server == Some(&port.device_id))
        };
        let takes_it = match ip.port_id {
            None => serves(machine) || !(machine.is_deleting() || self.control_planes.iter().any(serves)),
            // Its API server stops when its etcd member is removed, well before its port is deleted.
            Some(_) => {
                serves(machine) && self.control_planes.iter().any(|other| other.is_deleting() && is_on(other))
            }
        };
        if takes_it {
            plan.send(Request::update(ip, json!({ "port_id": self.own_port })));
        }
        !takes_it
    }
}
