//! What a cluster's spec asks of its API endpoint.

use keelwright_api::openstack::{OpenStackCluster, OpenStackClusterSpec};
use keelwright_contract::DEFAULT_API_PORT;

use super::non_empty;
use super::roles::api;
use crate::entities::FloatingIp;
use crate::ownership::Owned;

pub(super) fn port(spec: &OpenStackClusterSpec) -> u16 {
    let given = [spec.control_plane_endpoint.port, spec.api_server.port].into_iter().flatten();
    given.filter_map(|port| u16::try_from(port).ok()).find(|port| *port != 0).unwrap_or(DEFAULT_API_PORT)
}

/// Without a load balancer, an endpoint that the user has set is the user's to provide. If it is a floating IP, the
/// machines attach it all the same.
pub(crate) fn wants_floating_ip(object: &OpenStackCluster) -> bool {
    let spec = &object.spec;
    spec.api_server.enable_floating_ip != Some(false)
        && (spec.load_balancer().is_some()
            || non_empty(&spec.control_plane_endpoint.host).is_none()
            || non_empty(&spec.api_server.floating_ip).is_some()
            || Owned::<FloatingIp>::was_kept(object, &api()))
}
