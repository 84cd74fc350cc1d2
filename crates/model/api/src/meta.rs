//! Types that several API groups share.

mod conditions;
mod deprecated;
mod summary;

use std::collections::BTreeMap;

pub use conditions::{Condition, ConditionStatus, Conditions};
pub use deprecated::{Deprecated, LegacyCondition, LegacyConditions, LegacyStatus};
pub use summary::Summary;

use crate::schema::*;

objects! {
    /// Names an object in the same namespace. Its API version comes from the contract label on its CRD.
    #[derive(Eq, Hash, PartialOrd, Ord)]
    pub struct ContractRef {
        required {
            /// The object's API group, without a version.
            api_group: String where dns_name(253),
            /// The object's kind.
            kind: String where kind_name(),
            /// The object's name.
            name: String where dns_name(253),
        }
    }

    /// Where a Kubernetes API server listens.
    #[derive(Eq)]
    pub struct ApiEndpoint where (not_empty()) {
        optional {
            /// A DNS name or IP address.
            host: Option<String> where text(512),
            /// The TCP port.
            port: Option<i32> where port(),
        }
    }

    /// A part of the infrastructure that can fail on its own, such as a zone or rack.
    #[derive(Eq)]
    pub struct FailureDomain {
        required {
            /// The name by which Machines ask for it.
            name: String where text(256),
        }
        optional {
            /// Whether control plane Machines may be placed here.
            control_plane: Option<bool>,
            /// Details that only the infrastructure provider interprets.
            attributes: BTreeMap<String, String>,
        }
    }

    /// One way to reach a machine.
    #[derive(Eq)]
    pub struct MachineAddress {
        required {
            /// What sort of address this is.
            type_: MachineAddressType,
            /// The IP address or name.
            address: String where text(256),
        }
    }

    /// Metadata for the objects that are made from a template.
    #[derive(Eq)]
    pub struct TemplateMeta where (not_empty()) {
        optional {
            /// Labels to put on each object.
            labels: BTreeMap<String, String>,
            /// Annotations to put on each object.
            annotations: BTreeMap<String, String>,
        }
    }

    /// An extra condition that counts towards readiness or availability.
    #[derive(Eq)]
    pub struct ConditionGate {
        required {
            /// The type of the condition, which some other controller sets.
            condition_type: String where qualified_name(316),
        }
        optional {
            /// Positive, the default, if True is the good state; Negative if False is.
            polarity: Option<Polarity>,
        }
    }

    /// How many Machines run one Kubernetes version.
    #[derive(Eq)]
    pub struct VersionCount {
        required {
            /// The Kubernetes version.
            version: String where text(256),
        }
        optional {
            /// The number of Machines that run it.
            replicas: Option<i32> where at_least(1),
        }
    }
}

choices! {
    /// The sort of a machine's address.
    pub enum MachineAddressType {
        Hostname,
        ExternalIp = "ExternalIP",
        InternalIp = "InternalIP",
        ExternalDns = "ExternalDNS",
        InternalDns = "InternalDNS",
    }

    /// Which status of a condition is the good one.
    pub enum Polarity { Positive, Negative }
}

impl ApiEndpoint {
    pub fn new(host: impl Into<String>, port: i32) -> Self {
        Self { host: Some(host.into()), port: Some(port) }
    }

    /// `host:port`, with an IPv6 address in brackets, once both parts are known.
    pub fn authority(&self) -> Option<String> {
        let (host, port) = (self.host.as_deref()?, self.port?);
        let bare_ipv6 = host.parse::<std::net::Ipv6Addr>().is_ok();
        Some(if bare_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
    }
}

pub(crate) fn gates() -> Bounds {
    list(32).keyed_by(&["conditionType"])
}

pub(crate) fn failure_domains() -> Bounds {
    list(100).keyed_by(&["name"])
}

pub(crate) fn version_counts() -> Bounds {
    list(100).keyed_by(&["version"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_has_an_authority_only_when_complete() {
        assert_eq!(ApiEndpoint::new("api.test", 6443).authority().unwrap(), "api.test:6443");
        assert_eq!(ApiEndpoint::new("fd00::1", 443).authority().unwrap(), "[fd00::1]:443");
        assert_eq!(ApiEndpoint { host: None, port: Some(6443) }.authority(), None);
    }
}
