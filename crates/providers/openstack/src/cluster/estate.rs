//! The [`Estate`] of a cluster. Its status also names what the user provided, which the spec tells apart.

use keelwright_api::openstack::{ManagedGroup, OpenStackCluster};

use super::network::{CHOSEN_EXTERNAL, JOINED_ROUTER};
use super::observe::{api, bastion, nodes};
use super::{groups, set};
use crate::client::{Cloud, CloudError};
use crate::entities::{LoadBalancer, Network, Router, SecurityGroup, Subnet};
use crate::estate::Estate;

pub(super) async fn read(object: &OpenStackCluster, cloud: &Cloud) -> Result<Estate, CloudError> {
    let (spec, mut estate) = (&object.spec, Estate::default());
    let Some(status) =
        object.status.as_ref().filter(|status| status.initialization.provisioned == Some(true))
    else {
        estate.lacks("status.initialization.provisioned");
        return Ok(estate);
    };
    if let (None, Some(external)) = (&spec.external_network, &status.external_network) {
        estate.note(CHOSEN_EXTERNAL, &external.id);
    }
    if !spec.managed_subnets.is_empty() {
        let (network, router) = (status.network.as_ref(), status.router.as_ref().map(|router| &router.id));
        let subnet = network.and_then(|network| network.subnets.first()).map(|subnet| &subnet.id);
        estate
            .look_up::<Network>(&nodes(), "status.network", network.map(|network| &network.id), cloud)
            .await?;
        estate.look_up::<Subnet>(&nodes(), "status.network.subnets", subnet, cloud).await?;
        match (&spec.router, router) {
            (Some(_), Some(given)) => estate.note(JOINED_ROUTER, given),
            (None, _) if status.external_network.is_some() => {
                estate.look_up::<Router>(&nodes(), "status.router", router, cloud).await?;
            }
            _ => {}
        }
    }
    for group in groups::wanted(spec) {
        let (field, found) = match group {
            ManagedGroup::ControlPlane => {
                ("status.controlPlaneSecurityGroup", &status.control_plane_security_group)
            }
            ManagedGroup::Worker => ("status.workerSecurityGroup", &status.worker_security_group),
            ManagedGroup::Bastion => ("status.bastionSecurityGroup", &status.bastion_security_group),
        };
        let id = found.as_ref().map(|group| &group.id);
        estate.look_up::<SecurityGroup>(&groups::role(group), field, id, cloud).await?;
    }

    let mut endpoint = set(&spec.control_plane_endpoint.host);
    if spec.load_balancer().is_some() {
        let balancer = status.api_server_managed_load_balancer.as_ref();
        let id = balancer.map(|balancer| &balancer.id);
        estate.look_up::<LoadBalancer>(&api(), "status.apiServerManagedLoadBalancer", id, cloud).await?;
        endpoint = balancer.map(|balancer| balancer.ip.as_str());
    }
    // An address that the spec names is the user's, whoever allocated it.
    if set(&spec.api_server.floating_ip).is_none() && spec.api_server.enable_floating_ip != Some(false) {
        estate.look_up_address(&api(), endpoint, cloud).await?;
    }
    if spec.bastion.as_ref().is_none_or(|bastion| set(&bastion.floating_ip).is_none()) {
        let address = status.bastion.as_ref().and_then(|bastion| set(&bastion.floating_ip));
        estate.look_up_address(&bastion(), address, cloud).await?;
    }
    Ok(estate)
}
