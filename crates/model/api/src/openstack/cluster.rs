//! The kinds OpenStackCluster and OpenStackClusterTemplate.

use kube::CustomResource;

use super::*;
use crate::meta::*;

impl OpenStackCluster {
    pub const FINALIZER: &str = "openstackcluster.infrastructure.cluster.x-k8s.io";
}

impl OpenStackClusterSpec {
    /// The load balancer's settings, if the cluster has one.
    pub fn load_balancer(&self) -> Option<&ManagedLoadBalancer> {
        self.api_server.managed_load_balancer.as_ref().filter(|balancer| balancer.enabled != Some(false))
    }

    /// The bastion's settings, if the cluster has one.
    pub fn enabled_bastion(&self) -> Option<&Bastion> {
        self.bastion.as_ref().filter(|bastion| bastion.enabled != Some(false))
    }
}

choices! {
    /// Which way traffic flows, seen from the server.
    pub enum RuleDirection { Ingress = "ingress", Egress = "egress" }

    /// A version of IP.
    pub enum EtherType { Ipv4 = "IPv4", Ipv6 = "IPv6" }

    /// One of the security groups that are made for a cluster.
    pub enum ManagedGroup { Bastion = "bastion", ControlPlane = "controlplane", Worker = "worker" }
}

fn floating_ips_need_an_external_network() -> Bounds {
    let connected = "!has(self.enableExternalNetwork) || self.enableExternalNetwork";
    let api_is_private =
        "has(self.apiServer) && has(self.apiServer.enableFloatingIP) && !self.apiServer.enableFloatingIP";
    rule(
        &format!("{connected} || !has(self.bastion) || !has(self.bastion.floatingIP)"),
        "bastion.floatingIP needs an external network, but enableExternalNetwork is false",
    )
    .rule(
        &format!("{connected} || ({api_is_private})"),
        "set apiServer.enableFloatingIP to false, since enableExternalNetwork is false",
    )
}

objects! {
    /// The infrastructure that should exist.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "OpenStackCluster")]
    #[kube(namespaced, status = "OpenStackClusterStatus", shortname = "osc", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "What the machines of a cluster on OpenStack share: networks, security groups and the API endpoint.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct OpenStackClusterSpec where (floating_ips_need_an_external_network()) {
        required {
            /// The credentials for the cluster, and for machines that name none.
            identity_ref: IdentityRef,
        }
        optional {
            /// A subnet to make, along with a network and a router for it.
            managed_subnets: Vec<ManagedSubnet> where list(1).or_empty(),
            /// Settings for the network that is made for managedSubnets.
            managed_network: Option<ManagedNetwork>,
            /// Settings for the router that is made for managedSubnets.
            managed_router: Option<ManagedRouter>,
            /// An existing router to join managedSubnets to, so that none is made.
            router: Option<NeutronParam>,
            /// An existing network, for a cluster without managedSubnets.
            network: Option<NeutronParam>,
            /// Existing subnets of one network. All of the network's, if left out.
            subnets: Vec<SubnetParam>,
            /// The subnet for the load balancer and for new machines. The first, if left out.
            primary_subnet: Option<SubnetParam>,
            /// The network for floating IPs and the router's gateway. It may be left out unless the cloud
            /// has several.
            external_network: Option<NeutronParam>,
            /// False keeps the cluster off every external network.
            enable_external_network: Option<bool>,
            /// How the API server is reached.
            api_server: ApiServerAccess,
            /// Has security groups made, with the rules that Kubernetes needs. {} is enough.
            managed_security_groups: Option<ManagedSecurityGroups>,
            /// Tags for all that is made for the cluster and takes tags.
            tags: Vec<String> where set(),
            /// Where the cluster's API server is reached. It is filled in for you, unless you give it.
            control_plane_endpoint: ApiEndpoint,
            /// The availability zones for control plane machines. All, if left out.
            control_plane_availability_zones: Vec<String> where set(),
            /// Lets Nova choose the availability zones of control plane machines.
            control_plane_omit_availability_zone: Option<bool>,
            /// A server through which to reach the machines over SSH.
            bastion: Option<Bastion>,
        }
    }

    /// A subnet to make.
    pub struct ManagedSubnet {
        required {
            /// Its range of addresses, such as 10.6.0.0/24.
            cidr: String where not_blank(),
        }
        optional {
            /// The name servers that its machines are told to use. These can be changed.
            dns_nameservers: Vec<String>,
            /// The parts of the range that Neutron gives to ports. All of it, if left out.
            allocation_pools: Vec<AllocationPool>,
        }
    }

    /// A run of addresses.
    pub struct AllocationPool {
        required {
            /// The first address.
            start: String where not_blank(),
            /// The last address.
            end: String where not_blank(),
        }
    }

    /// Settings for a network that is made.
    pub struct ManagedNetwork where (not_empty()) {
        optional {
            /// The size of its largest packet, in bytes. The cloud's default, if left out.
            mtu: Option<i32>,
            /// False turns off security groups and address checks on its ports.
            enable_port_security: Option<bool>,
        }
    }

    /// Settings for a router that is made.
    pub struct ManagedRouter where (rule("has(self.externalIPs)", "give externalIPs")) {
        optional {
            /// Its addresses on the external network.
            #[serde(rename = "externalIPs")]
            external_ips: Vec<RouterExternalIp> where list(256),
        }
    }

    /// One address of a router on the external network.
    pub struct RouterExternalIp {
        required {
            /// The subnet to take it from.
            subnet: SubnetParam,
        }
        optional {
            /// The address. Any free one, if left out.
            #[serde(rename = "fixedIP")]
            fixed_ip: Option<String>,
        }
    }

    /// How the API server is reached.
    pub struct ApiServerAccess {
        optional {
            /// The TCP port. 6443 if left out.
            port: Option<i32> where at_least(0).at_most(65535),
            /// The load balancer's private address. With neither a load balancer nor a floating IP, it is
            /// the endpoint, and you see to it that a control plane machine answers there.
            #[serde(rename = "fixedIP")]
            fixed_ip: Option<String>,
            /// The floating IP to use. One is allocated, if left out.
            #[serde(rename = "floatingIP")]
            floating_ip: Option<String>,
            /// False gives the endpoint no floating IP.
            #[serde(rename = "enableFloatingIP")]
            enable_floating_ip: Option<bool>,
            /// An Octavia load balancer in front of the control plane machines.
            managed_load_balancer: Option<ManagedLoadBalancer>,
        }
    }

    /// An Octavia load balancer.
    pub struct ManagedLoadBalancer {
        optional {
            /// Whether to make it.
            enabled: Option<bool> where defaults_to(true),
            /// Further TCP ports to forward to the control plane machines.
            additional_ports: Vec<i32> where set(),
            /// The ranges that may connect, besides the cluster itself. All, if left out.
            #[serde(rename = "allowedCIDRs")]
            allowed_cidrs: Vec<String> where set(),
            /// The Octavia provider, such as amphora or ovn.
            provider: Option<String>,
            /// The network of its private address. The cluster's, if left out.
            network: Option<NeutronParam>,
            /// Subnets of that network. The private address comes from the first.
            subnets: Vec<SubnetParam>,
            /// Its availability zone in Octavia.
            availability_zone: Option<String>,
            /// The name of its Octavia flavor.
            flavor: Option<String>,
            /// How it checks the machines.
            monitor: LoadBalancerMonitor,
        }
    }

    /// How a load balancer checks its members.
    pub struct LoadBalancerMonitor {
        optional {
            /// The seconds between checks.
            delay: Option<i32> where at_least(0),
            /// The seconds that a check may take.
            timeout: Option<i32> where at_least(0),
            /// How many checks must pass before a member gets traffic.
            max_retries: Option<i32> where at_least(0).at_most(10),
            /// How many checks must fail before a member gets no more.
            max_retries_down: Option<i32> where at_least(1).at_most(10),
        }
    }

    /// Additions to the security groups that are made.
    pub struct ManagedSecurityGroups {
        optional {
            /// Lets the cluster's machines reach each other on every port.
            allow_all_in_cluster_traffic: Option<bool> where defaults_to(false),
            /// Further rules for control plane machines and workers alike.
            cluster_nodes_security_group_rules: Vec<SecurityGroupRule> where named_items(),
            /// Further rules for control plane machines.
            control_plane_nodes_security_group_rules: Vec<SecurityGroupRule> where named_items(),
            /// Further rules for workers.
            worker_nodes_security_group_rules: Vec<SecurityGroupRule> where named_items(),
        }
    }

    /// Traffic to allow. Give at most one of the remote fields; with none, any peer is allowed.
    pub struct SecurityGroupRule {
        required {
            /// A name for this entry. It is not sent.
            name: String where not_blank(),
            /// Whether the traffic comes in or goes out.
            direction: RuleDirection,
        }
        optional {
            /// The rule's description in Neutron.
            description: Option<String>,
            /// The version of IP. IPv4 if left out.
            ether_type: Option<EtherType>,
            /// The protocol's name or number. Any, if left out.
            protocol: Option<String>,
            /// The first port.
            port_range_min: Option<i32>,
            /// The last port.
            port_range_max: Option<i32>,
            /// The peers are the members of the security group with this ID.
            #[serde(rename = "remoteGroupID")]
            remote_group_id: Option<String>,
            /// The peers are the addresses in this CIDR.
            #[serde(rename = "remoteIPPrefix")]
            remote_ip_prefix: Option<String>,
            /// The peers are these parts of the cluster.
            remote_managed_groups: Vec<ManagedGroup> where set(),
        }
    }

    /// A server through which to reach the machines over SSH.
    pub struct Bastion where (rule("!self.enabled || has(self.spec)", "an enabled bastion needs a spec")) {
        optional {
            /// Whether to make it. Set this to false before you remove the bastion from the spec.
            enabled: Option<bool> where defaults_to(true),
            /// What the server is like.
            spec: Option<OpenStackMachineSpec>,
            /// Its availability zone. Nova chooses, if left out.
            availability_zone: Option<String>,
            /// The floating IP to use. One is allocated, if left out.
            #[serde(rename = "floatingIP")]
            floating_ip: Option<String> where Bounds::default().format("ipv4"),
        }
    }

    /// What the OpenStackClusters of a class's clusters are made from.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "OpenStackClusterTemplate")]
    #[kube(namespaced, shortname = "osct", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "What a ClusterClass makes each cluster's OpenStackCluster from.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct OpenStackClusterTemplateSpec {
        required {
            /// What each OpenStackCluster is made from.
            template: OpenStackClusterTemplateResource,
        }
    }

    /// What an OpenStackCluster is made from.
    pub struct OpenStackClusterTemplateResource {
        required {
            /// The spec of each OpenStackCluster. It cannot be changed: make a new template and refer to that.
            spec: OpenStackClusterSpec,
        }
        optional {
            /// Labels and annotations for each OpenStackCluster.
            metadata: TemplateMeta,
        }
    }
}
