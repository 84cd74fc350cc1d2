//! A server's spec with each reference resolved to an ID.

use keelwright_api::openstack::ResolvedFixedIp;

#[derive(Clone, Default)]
pub(super) struct ResolvedSpec {
    pub(super) image: String,
    pub(super) flavor: String,
    pub(super) server_group: Option<String>,
    /// In base64.
    pub(super) user_data: Option<String>,
    pub(super) ports: Vec<PortTarget>,
    /// Newer clouds take `trusted` as an attribute of the port, and refuse it in the binding profile.
    pub(super) has_trusted_attribute: bool,
}

/// The IDs that a port's spec leads to.
#[derive(Clone, Default)]
pub(super) struct PortTarget {
    pub(super) network: String,
    pub(super) fixed_ips: Vec<ResolvedFixedIp>,
    pub(super) security_groups: Vec<String>,
}
