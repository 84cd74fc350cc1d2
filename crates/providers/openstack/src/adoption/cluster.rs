//! The inherited resources of a cluster. Its status also names what the user provided, which the spec tells apart.

use keelwright_api::openstack::{ManagedGroup, OpenStackCluster};

use super::{Adoptable, InheritedResources};
use crate::client::{Cloud, CloudError};
use crate::cluster::non_empty;
use crate::cluster::roles::{self, api, bastion, nodes};
use crate::entities::{LoadBalancer, Network, Router, SecurityGroup, Subnet};
use crate::state;

impl Adoptable for OpenStackCluster {
    async fn inherited_resources(&self, cloud: &Cloud) -> Result<InheritedResources, CloudError> {
        let spec = &self.spec;
        let mut inherited = InheritedResources::default();
        let Some(status) =
            self.status.as_ref().filter(|status| status.initialization.provisioned == Some(true))
        else {
            inherited.lacks("status.initialization.provisioned");
            return Ok(inherited);
        };
        if let (None, Some(external)) = (&spec.external_network, &status.external_network) {
            inherited.add_id(state::CHOSEN_EXTERNAL, &external.id);
        }
        if !spec.managed_subnets.is_empty() {
            let network = status.network.as_ref();
            let router = status.router.as_ref().map(|router| &router.id);
            let subnet = network.and_then(|network| network.subnets.first()).map(|subnet| &subnet.id);
            inherited
                .look_up::<Network>(&nodes(), "status.network", network.map(|network| &network.id), cloud)
                .await?;
            inherited.look_up::<Subnet>(&nodes(), "status.network.subnets", subnet, cloud).await?;
            match (&spec.router, router) {
                (Some(_), Some(given)) => inherited.add_id(state::JOINED_ROUTER, given),
                (None, _) if status.external_network.is_some() => {
                    inherited.look_up::<Router>(&nodes(), "status.router", router, cloud).await?;
                }
                _ => {}
            }
        }
        for group in roles::wanted_groups(spec) {
            let (field, found) = match group {
                ManagedGroup::ControlPlane => {
                    ("status.controlPlaneSecurityGroup", &status.control_plane_security_group)
                }
                ManagedGroup::Worker => ("status.workerSecurityGroup", &status.worker_security_group),
                ManagedGroup::Bastion => ("status.bastionSecurityGroup", &status.bastion_security_group),
            };
            let id = found.as_ref().map(|group| &group.id);
            inherited.look_up::<SecurityGroup>(&roles::group(group), field, id, cloud).await?;
        }

        let mut endpoint = non_empty(&spec.control_plane_endpoint.host);
        if spec.load_balancer().is_some() {
            let balancer = status.api_server_managed_load_balancer.as_ref();
            let id = balancer.map(|balancer| &balancer.id);
            inherited
                .look_up::<LoadBalancer>(&api(), "status.apiServerManagedLoadBalancer", id, cloud)
                .await?;
            endpoint = balancer.map(|balancer| balancer.ip.as_str());
        }
        // An address that the spec names is the user's, whoever allocated it.
        if non_empty(&spec.api_server.floating_ip).is_none()
            && spec.api_server.enable_floating_ip != Some(false)
        {
            inherited.look_up_address(&api(), endpoint, cloud).await?;
        }
        if spec.bastion.as_ref().is_none_or(|bastion| non_empty(&bastion.floating_ip).is_none()) {
            let address = status.bastion.as_ref().and_then(|bastion| non_empty(&bastion.floating_ip));
            inherited.look_up_address(&bastion(), address, cloud).await?;
        }
        Ok(inherited)
    }
}
