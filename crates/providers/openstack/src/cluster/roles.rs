//! The roles of a cluster's resources. Their names are in marks and in stored state, and must never change.

use keelwright_api::openstack::{ManagedGroup, OpenStackClusterSpec};

use crate::ownership::ResourceRole;

/// The role of the network, subnet and router.
pub(crate) fn nodes() -> ResourceRole {
    ResourceRole::new("nodes")
}

/// The role of the load balancer, and of the endpoint's floating IP.
pub(crate) fn api() -> ResourceRole {
    ResourceRole::new("api")
}

pub(crate) fn bastion() -> ResourceRole {
    ResourceRole::new("bastion")
}

/// The role of the port that tries out a route.
pub(crate) fn probe() -> ResourceRole {
    ResourceRole::new("route-probe")
}

pub(crate) const GROUPS: [ManagedGroup; 3] =
    [ManagedGroup::ControlPlane, ManagedGroup::Worker, ManagedGroup::Bastion];

pub(crate) fn group_name(group: ManagedGroup) -> &'static str {
    match group {
        ManagedGroup::ControlPlane => "controlplane",
        ManagedGroup::Worker => "worker",
        ManagedGroup::Bastion => "bastion",
    }
}

pub(crate) fn group(group: ManagedGroup) -> ResourceRole {
    ResourceRole::new(group_name(group))
}

pub(crate) fn wanted_groups(spec: &OpenStackClusterSpec) -> impl Iterator<Item = ManagedGroup> {
    let is_managed = spec.managed_security_groups.is_some();
    let has_bastion = spec.enabled_bastion().is_some();
    GROUPS.into_iter().filter(move |group| is_managed && (*group != ManagedGroup::Bastion || has_bastion))
}
