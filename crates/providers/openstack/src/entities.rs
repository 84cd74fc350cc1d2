//! The resources of Neutron and Octavia, with the fields that planners read.

use serde::Deserialize;

use crate::client::Service::{LoadBalancer as Octavia, Network as Neutron};
use crate::client::{Collection, Entity, Record};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Network {
    #[serde(rename = "router:external")]
    pub(crate) is_external: bool,
}

impl Entity for Network {
    const COLLECTION: Collection = Collection::new(Neutron, "network", "networks");
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Subnet {
    pub(crate) network_id: String,
    pub(crate) cidr: String,
    pub(crate) ip_version: u8,
    pub(crate) dns_nameservers: Vec<String>,
}

impl Entity for Subnet {
    const COLLECTION: Collection = Collection::new(Neutron, "subnet", "subnets");
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Router {
    #[serde(rename = "external_gateway_info")]
    pub(crate) gateway: Gateway,
    /// All of them, where a router may have several.
    external_gateways: Vec<Gateway>,
}

impl Router {
    pub(crate) fn leads_to(&self, network: &str) -> bool {
        self.external_gateways.iter().chain([&self.gateway]).any(|gateway| gateway.network_id == network)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Gateway {
    pub(crate) network_id: String,
    pub(crate) external_fixed_ips: Vec<FixedIp>,
}

impl Entity for Router {
    const COLLECTION: Collection = Collection::new(Neutron, "router", "routers");
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Port {
    pub(crate) network_id: String,
    pub(crate) device_id: String,
    pub(crate) device_owner: String,
    pub(crate) fixed_ips: Vec<FixedIp>,
    pub(crate) mac_address: String,
    pub(crate) security_groups: Vec<String>,
    pub(crate) allowed_address_pairs: Vec<PortAddressPair>,
}

#[derive(Clone, Debug, Default, Deserialize, serde::Serialize)]
#[serde(default)]
pub(crate) struct PortAddressPair {
    pub(crate) ip_address: String,
    pub(crate) mac_address: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct FixedIp {
    pub(crate) subnet_id: String,
    pub(crate) ip_address: String,
}

/// The `device_owner` of a router's port on a subnet: plain, distributed or highly available.
pub(crate) const ROUTER_INTERFACES: [&str; 3] = [
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
];

impl Port {
    pub(crate) fn is_on(&self, subnet: &str) -> bool {
        self.fixed_ips.iter().any(|ip| ip.subnet_id == subnet)
    }

    pub(crate) fn is_router_interface(&self) -> bool {
        ROUTER_INTERFACES.contains(&self.device_owner.as_str())
    }
}

impl Entity for Port {
    const COLLECTION: Collection = Collection::new(Neutron, "port", "ports");
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Trunk {}

impl Entity for Trunk {
    const COLLECTION: Collection = Collection::new(Neutron, "trunk", "trunks");
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct FloatingIp {
    #[serde(rename = "floating_ip_address")]
    pub(crate) address: String,
    pub(crate) floating_network_id: String,
    pub(crate) port_id: Option<String>,
}

impl Entity for FloatingIp {
    const COLLECTION: Collection =
        Collection::new(Neutron, "floatingip", "floatingips").called("floating IP");
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct SecurityGroup {
    #[serde(rename = "security_group_rules")]
    pub(crate) rules: Vec<Record<Rule>>,
}

impl Entity for SecurityGroup {
    const COLLECTION: Collection = Collection::new(Neutron, "security_group", "security_groups")
        .at("security-groups")
        .called("security group");
}

/// All of a rule but its description, which is what Neutron keeps unique within a group.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, serde::Serialize)]
#[serde(default)]
pub(crate) struct Rule {
    pub(crate) direction: String,
    pub(crate) ethertype: String,
    pub(crate) protocol: Option<String>,
    pub(crate) port_range_min: Option<i32>,
    pub(crate) port_range_max: Option<i32>,
    pub(crate) remote_group_id: Option<String>,
    pub(crate) remote_ip_prefix: Option<String>,
    pub(crate) remote_address_group_id: Option<String>,
}

impl Entity for Rule {
    const COLLECTION: Collection = Collection::new(Neutron, "security_group_rule", "security_group_rules")
        .at("security-group-rules")
        .called("security group rule");
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct LoadBalancer {
    pub(crate) provisioning_status: String,
    pub(crate) vip_address: String,
    pub(crate) vip_port_id: String,
    pub(crate) vip_subnet_id: String,
    pub(crate) provider: String,
}

impl Entity for LoadBalancer {
    const COLLECTION: Collection =
        Collection::new(Octavia, "loadbalancer", "loadbalancers").called("load balancer");
    const DELETION_QUERY: &'static [(&'static str, &'static str)] = &[("cascade", "true")];

    /// Octavia then refuses every change to it and to its listeners, pools, members and monitors.
    fn busy_with(&self) -> Option<&str> {
        Some(self.provisioning_status.as_str()).filter(|status| status.starts_with("PENDING_"))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct BalancerFlavor {
    pub(crate) enabled: bool,
}

impl Entity for BalancerFlavor {
    const COLLECTION: Collection =
        Collection::new(Octavia, "flavor", "flavors").called("load balancer flavor");
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Listener {
    pub(crate) protocol_port: u16,
    pub(crate) default_pool_id: Option<String>,
    pub(crate) allowed_cidrs: Vec<String>,
}

impl Entity for Listener {
    const COLLECTION: Collection = Collection::new(Octavia, "listener", "listeners");
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Pool {
    pub(crate) healthmonitor_id: Option<String>,
}

impl Entity for Pool {
    const COLLECTION: Collection = Collection::new(Octavia, "pool", "pools");
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Member {
    pub(crate) address: String,
    pub(crate) protocol_port: u16,
}

impl Entity for Member {
    const COLLECTION: Collection = Collection::new(Octavia, "member", "members");
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(default)]
pub(crate) struct Monitor {
    pub(crate) delay: i32,
    pub(crate) timeout: i32,
    pub(crate) max_retries: i32,
    pub(crate) max_retries_down: i32,
}

impl Entity for Monitor {
    const COLLECTION: Collection =
        Collection::new(Octavia, "healthmonitor", "healthmonitors").called("monitor");
}
