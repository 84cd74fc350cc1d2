//! The network ports of a server, as asked for and as resolved.

use super::{NeutronParam, SubnetParam, named_items};
use crate::schema::*;

objects! {
    /// A port to make for a server.
    pub struct PortSpec {
        required {
            #[serde(flatten)]
            options: PortOptions,
        }
        optional {
            /// Its network. If left out, that of the first subnet in fixedIPs, or else the cluster's.
            network: Option<NeutronParam>,
            /// What follows the server's name in the port's name. Its position in the list, if left out.
            name_suffix: Option<String>,
            /// Its addresses. Neutron chooses, if left out.
            #[serde(rename = "fixedIPs")]
            fixed_ips: Vec<FixedIp>,
            /// Its security groups.
            security_groups: Vec<NeutronParam>,
        }
    }

    /// One address of a port.
    pub struct FixedIp {
        optional {
            /// The subnet to take it from.
            subnet: Option<SubnetParam>,
            /// The address. Any free one, if left out.
            ip_address: Option<String>,
        }
    }

    /// The settings of a port that name no other resource.
    pub struct PortOptions {
        optional {
            /// Text for the port's description. The mark of its owner is added after it.
            description: Option<String>,
            /// Tags for the port and its trunk, besides the server's.
            tags: Vec<String> where set(),
            /// Whether the port is the parent of a trunk. As the server's trunk says, if left out.
            trunk: Option<bool>,
            /// False makes a port that passes no traffic.
            admin_state_up: Option<bool>,
            /// Its MAC address. Neutron chooses, if left out.
            mac_address: Option<String>,
            /// Further addresses that it may send from. These can be changed on a running server.
            allowed_address_pairs: Vec<AddressPair>,
            /// The host to bind it to.
            #[serde(rename = "hostID")]
            host_id: Option<String>,
            /// The sort of virtual NIC, such as normal, direct or baremetal.
            vnic_type: Option<String>,
            /// Settings for the driver that binds it. Clouds usually keep these for administrators.
            profile: BindingProfile,
            /// Whether security groups and address checks apply. As on its network, if left out.
            enable_port_security: Option<bool>,
            /// Whether a virtual function's link follows that of its physical device.
            propagate_uplink_status: Option<bool>,
            /// Further attributes to send to Neutron, for extensions that have no field here.
            value_specs: Vec<ValueSpec> where named_items(),
        }
    }

    /// An address that a port may send from.
    pub struct AddressPair {
        required {
            /// An IP address or CIDR.
            ip_address: String where not_blank(),
        }
        optional {
            /// The MAC address that goes with it. The port's own, if left out.
            mac_address: Option<String>,
        }
    }

    /// Settings for the driver that binds a port.
    pub struct BindingProfile {
        optional {
            /// Asks Open vSwitch to offload the port's flows to the NIC.
            #[serde(rename = "ovsHWOffload")]
            ovs_hw_offload: Option<bool>,
            /// Makes an SR-IOV virtual function trusted.
            #[serde(rename = "trustedVF")]
            trusted_vf: Option<bool>,
        }
    }

    /// One further attribute of a port.
    pub struct ValueSpec {
        required {
            /// A name for this entry. It is not sent.
            name: String where not_blank(),
            /// The attribute.
            key: String where not_blank(),
            /// Its value.
            value: String where not_blank(),
        }
    }

    /// A port, with IDs in place of searches.
    pub struct ResolvedPort {
        required {
            /// The port's name.
            name: String,
            /// The ID of its network.
            #[serde(rename = "networkID")]
            network_id: String,
            #[serde(flatten)]
            options: PortOptions,
        }
        optional {
            /// Its addresses.
            #[serde(rename = "fixedIPs")]
            fixed_ips: Vec<ResolvedFixedIp>,
            /// The IDs of its security groups.
            security_groups: Vec<String>,
        }
    }

    /// One address of a port.
    pub struct ResolvedFixedIp {
        optional {
            /// The ID of its subnet.
            subnet: Option<String>,
            /// The address.
            ip_address: Option<String>,
        }
    }
}
