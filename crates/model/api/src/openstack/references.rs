//! How a spec names resources that already exist in the cloud.

use crate::{ipam::NameRef, schema::*};

fn one_way() -> Bounds {
    not_empty().at_most_fields(1)
}

fn uuid() -> Bounds {
    Bounds::default().format("uuid")
}

// Neutron's filters join tags with commas.
fn tags() -> Bounds {
    set().of(matching("[^,]+"))
}

objects! {
    /// An existing network, router or security group. Give id or filter.
    pub struct NeutronParam where (one_way()) {
        optional {
            /// Its ID.
            id: Option<String> where uuid(),
            /// A search for it.
            filter: Option<NeutronFilter> where not_empty(),
        }
    }

    /// A search in Neutron. A resource must meet every part.
    pub struct NeutronFilter {
        optional {
            /// The exact name.
            name: Option<String>,
            /// The exact description.
            description: Option<String>,
            /// The project that owns it.
            #[serde(rename = "projectID")]
            project_id: Option<String>,
            /// It has all of these tags.
            tags: Vec<String> where tags(),
            /// It has at least one of these tags.
            tags_any: Vec<String> where tags(),
            /// It lacks at least one of these tags.
            not_tags: Vec<String> where tags(),
            /// It has none of these tags.
            not_tags_any: Vec<String> where tags(),
        }
    }

    /// An existing subnet. Give id or filter.
    pub struct SubnetParam where (one_way()) {
        optional {
            /// Its ID.
            id: Option<String> where uuid(),
            /// A search that finds only this subnet.
            filter: Option<SubnetFilter> where not_empty(),
        }
    }

    /// A search for subnets. A subnet must meet every part.
    pub struct SubnetFilter {
        required {
            #[serde(flatten)]
            common: NeutronFilter,
        }
        optional {
            /// Its range of addresses, such as 10.6.0.0/24.
            cidr: Option<String>,
            /// The address of its gateway.
            #[serde(rename = "gatewayIP")]
            gateway_ip: Option<String>,
            /// 4 or 6.
            ip_version: Option<i32>,
            /// How its ports get IPv6 addresses: slaac, dhcpv6-stateful or dhcpv6-stateless.
            ipv6_address_mode: Option<String>,
            /// What its router advertises: slaac, dhcpv6-stateful or dhcpv6-stateless.
            #[serde(rename = "ipv6RAMode")]
            ipv6_ra_mode: Option<String>,
        }
    }

    /// An existing flavor or server group. Give id or filter.
    pub struct NovaParam where (one_way()) {
        optional {
            /// Its ID.
            id: Option<String>,
            /// A search that finds only this one.
            filter: Option<NameFilter>,
        }
    }

    /// A search by name.
    pub struct NameFilter where (not_empty()) {
        optional {
            /// The exact name.
            name: Option<String>,
        }
    }

    /// An image in Glance. Give one of id, filter and imageRef.
    pub struct ImageParam where (one_way()) {
        optional {
            /// Its ID.
            id: Option<String> where uuid(),
            /// A search that finds only this image.
            filter: Option<ImageFilter>,
            /// An Image object of the OpenStack Resource Controller, in the same namespace.
            image_ref: Option<NameRef>,
        }
    }

    /// A search for images. An image must meet every part.
    pub struct ImageFilter where (not_empty()) {
        optional {
            /// The exact name.
            name: Option<String>,
            /// It has all of these tags.
            tags: Vec<String> where set(),
        }
    }
}
