//! What an OpenStackCluster reports.

use super::*;
use crate::meta::*;

objects! {
    /// The infrastructure as last observed.
    pub struct OpenStackClusterStatus {
        optional {
            /// What is known about the infrastructure. Ready sums up the rest.
            conditions: Conditions,
            /// The milestones of creation that have been passed. They are never taken back.
            initialization: OpenStackInitialization,
            /// The machines' network.
            network: Option<NetworkStatus>,
            /// The network for floating IPs and the router's gateway.
            external_network: Option<NamedResource>,
            /// The router between the two.
            router: Option<RouterStatus>,
            /// The load balancer in front of the API servers.
            api_server_managed_load_balancer: Option<LoadBalancerStatus>,
            /// The availability zones that Machines may ask for.
            failure_domains: Vec<FailureDomain> where failure_domains(),
            /// The security group that was made for control plane machines.
            control_plane_security_group: Option<NamedResource>,
            /// The security group that was made for workers.
            worker_security_group: Option<NamedResource>,
            /// The security group that was made for the bastion.
            bastion_security_group: Option<NamedResource>,
            /// The bastion.
            bastion: Option<BastionStatus>,
        }
    }

    /// A resource in the cloud.
    pub struct NamedResource {
        required {
            /// Its ID.
            id: String,
            /// Its name.
            name: String,
        }
        optional {
            /// Its tags.
            tags: Vec<String> where set(),
        }
    }

    /// A network.
    pub struct NetworkStatus {
        required {
            /// Its ID.
            id: String,
            /// Its name.
            name: String,
        }
        optional {
            /// Its tags.
            tags: Vec<String> where set(),
            /// Those of its subnets that the cluster uses.
            subnets: Vec<SubnetStatus>,
        }
    }

    /// A subnet.
    pub struct SubnetStatus {
        required {
            /// Its ID.
            id: String,
            /// Its name.
            name: String,
            /// Its range of addresses.
            cidr: String,
        }
        optional {
            /// Its tags.
            tags: Vec<String> where set(),
        }
    }

    /// A router.
    pub struct RouterStatus {
        required {
            /// Its ID.
            id: String,
            /// Its name.
            name: String,
        }
        optional {
            /// Its tags.
            tags: Vec<String> where set(),
            /// Its addresses on the external network.
            ips: Vec<String> where set(),
        }
    }

    /// A load balancer.
    pub struct LoadBalancerStatus {
        required {
            /// Its ID.
            id: String,
            /// Its name.
            name: String,
            /// Its floating IP. Empty if it has none.
            ip: String,
            /// Its private address.
            #[serde(rename = "internalIP")]
            internal_ip: String,
        }
        optional {
            /// Its tags.
            tags: Vec<String> where set(),
            /// The ranges that may connect. All, if there are none.
            #[serde(rename = "allowedCIDRs")]
            allowed_cidrs: Vec<String> where set(),
            /// The network of its private address.
            load_balancer_network: Option<NetworkStatus>,
        }
    }

    /// The bastion as last observed.
    pub struct BastionStatus {
        optional {
            /// The server's ID in Nova.
            id: Option<String>,
            /// The server's name.
            name: Option<String>,
            /// The key pair that it was given.
            ssh_key_name: Option<String>,
            /// Its status in Nova, such as BUILD, ACTIVE or ERROR.
            state: Option<String>,
            /// Its private address.
            ip: Option<String>,
            /// Its floating IP.
            #[serde(rename = "floatingIP")]
            floating_ip: Option<String>,
            /// What the names and searches in its spec led to.
            resolved: Option<ResolvedServer>,
            /// What was made for it.
            resources: ServerResources,
        }
    }
}
